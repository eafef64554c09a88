"""`vecgpu.check`, and the short run against Python that ends a first compile."""

import math
import random
import re

import numpy as np
import pytest
from scipy import ndimage

import vecgpu
from tests.kernel.envs import Base
from vecgpu.compiler.numeric import ufuncs


@pytest.mark.slow_with("exact", "float32")
@pytest.mark.parametrize("precision", ["float64", "exact", "float32"])
def test_a_matching_env_passes(precision):
    report = vecgpu.check("Acrobot-v1", precision=precision, autoreset_mode="SameStep")
    assert report.ok, report
    assert "AcrobotEnv compiles, and matches Python" in str(report)


def test_rounding_in_a_chaotic_env_is_not_a_difference():
    class Env(Base):
        def push(self, action):
            return math.sin(40 * self.x) - self.x

    assert vecgpu.check(Env).ok


def test_an_env_that_does_not_compile_fails_with_the_reason():
    class Env(Base):
        def push(self, action):
            return len(open(__file__).read())

    report = vecgpu.check(Env)
    assert not report.ok
    assert str(report).startswith('By default, this env runs as Python, in "sync" mode.')
    assert str(report).count("open(__file__)") == 1


class Islands(Base):
    """Needs Python for one step in `period`, and on a path that no run takes."""

    def __init__(self, period=100):
        super().__init__()
        self.period = period

    def push(self, action):
        if self.x < 0:
            print("never")
        if self.np_random.integers(self.period) == 0:
            return ndimage.label(np.array([1, 0, random.getrandbits(1)]))[1]
        return 1.0


def test_each_line_that_runs_in_python_is_listed_with_its_share():
    random.seed(0)
    report = vecgpu.check(Islands)
    assert random.random() == random.Random(0).random()
    first, lines, verdict, strict = str(report).split("\n\n")
    assert first == "By default, this env runs as a kernel, with 2 lines that run in Python."
    taken, not_taken = lines.split('  File "')[1:]
    share, calls = re.search(r"([\d.]+)% of the time, in (\d+) calls", taken).groups()
    steps = int(re.match(r"In (\d+) steps of 64 copies", lines)[1])
    assert 0 < float(share) < 100 and 0.5 < int(calls) / (steps * 64 / 100) < 1.5
    assert "ndimage.label(" in taken and "site-packages" not in lines
    assert 'print("never")' in not_taken and "Not reached" in not_taken
    assert report.ok and "matches Python" in verdict
    assert strict == 'With vectorization_mode="kernel", it does not compile.'
    assert not vecgpu.check(Islands, vectorization_mode="kernel").ok


def test_a_run_that_moves_to_python_is_reported_as_python():
    class Env(Base):
        def push(self, action):
            return ndimage.label(np.ones(2))[1] if self.np_random.random() < 0.95 else 1.0

    report = vecgpu.check(Env)
    assert not report.ok
    assert str(report).startswith("By default, after starting as a kernel, this env runs as Python")
    assert str(report).count("Kernels cannot call `scipy.ndimage.label`") == 2


def test_an_illegal_random_action_is_no_line_that_runs_in_python():
    class Env(Base):
        def push(self, action):
            assert self.x < 20, "too far"
            return 1.0

    report = vecgpu.check(Env, autoreset_mode="Disabled")
    assert report.ok and str(report).startswith("By default, this env runs as a kernel.\n")
    assert "AssertionError: too far" in str(report)


@pytest.fixture
def broken_square_root(monkeypatch, tmp_path):
    """A compiler bug that shows from 30 up."""
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path))

    def rule(trace, x):
        return trace.select(trace.op("lt", x, 30), trace.op("sqrt", x), x)

    monkeypatch.setitem(ufuncs.RULES, np.sqrt, rule)


def test_the_report_shows_the_first_difference(broken_square_root):
    class Env(Base):
        def push(self, action):
            self.root = np.sqrt(self.x)
            return 1.0

    report = vecgpu.check(Env)
    assert not report.ok
    assert "at step 31, self.root of copy 0 is" in str(report)


def test_a_first_compile_that_differs_from_python_is_never_used(broken_square_root):
    class Env(Base):
        def push(self, action):
            return np.sqrt(self.x + 100)

    for _ in range(2):
        with pytest.warns(vecgpu.FallbackWarning, match="does not match the Python"):
            assert vecgpu.make_vec(Env, 3).vectorization_mode == "sync"


def test_checking_leaves_global_generators_and_output_alone(capsys):
    class Env(Base):
        def push(self, action):
            print("pushed")
            return np.random.rand()

    np.random.seed(0)
    report = vecgpu.check(Env)
    assert report.ok, report
    assert "runs as Python" in str(report)
    assert "`print` is dropped" in str(report).partition('With vectorization_mode="kernel", ')[2]
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert capsys.readouterr().out == ""
