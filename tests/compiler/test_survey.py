"""Every line that stops an env from compiling, and no others."""

import os
import re

import numpy as np
import pytest

import vecgpu
from tests.compiler.toy import Toy
from vecgpu.compiler.values.survey import listing_every_line

numbers = eval("lambda: [1]")  # it has no source, and is reported as line 1


class Hopeless(Toy):
    def start(self):
        self.process = os.getpid()  # here
        self.fine = 0

    def size(self):
        return len(os.listdir())  # here

    def play(self, a):
        x, y = os.getloadavg()[:2]  # here
        z = x + self.process
        self.fine += np.zeros(self.size())[0] + z
        if os.path.exists("x"):  # here
            os.remove(y)  # here
        else:
            self.fine = sum(numbers())
        for name in os.environ:  # here
            if name:
                continue
            self.fine += os.getppid()  # here
        with open(__file__) as file:  # here
            self.fine = os.cpu_count() + len(file.read())  # here
        return {"z": z}


def test_each_cause_is_listed_once():
    with pytest.raises(vecgpu.CompileError) as first:
        vecgpu.make_vec(Hopeless, 2, "kernel")
    with pytest.raises(vecgpu.CompileError) as every, listing_every_line():
        vecgpu.make_vec(Hopeless, 2, "kernel")
    reasons = str(every.value).split("\n\n")
    assert reasons[0] == str(first.value)
    with open(__file__) as file:
        marked = [at for at, line in enumerate(file, 1) if line.endswith("# here\n")]
    assert sorted(int(re.findall(r", line (\d+)", x)[-1]) for x in reasons) == [1, *marked]
