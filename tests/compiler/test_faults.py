"""What goes wrong in one copy is raised in the caller, with the copy and the line."""

import math

import numpy as np
import pytest
from gymnasium import spaces

import vecgpu
from tests.compiler.toy import Toy, only


class Overheated(Exception):
    def __init__(self, text):
        super().__init__(f"{text} at {id(self)}")  # which no kernel can call


class Fragile(Toy):
    action_space = spaces.Discrete(13)

    def start(self):
        self.is_armed = False
        self.count = 2**62
        self.board = np.zeros((8, 8))

    def play(self, a):
        if not self.is_armed:
            return None
        assert a != 1, "no ones"
        if a == 2:
            raise Overheated(f"too hot at {a}")
        if a == 3:
            self.board[a * 1000, 0] = 1
        if a == 4:
            return {"x": (1.0, 2.0)[-a]}
        if a == 5:
            return {"x": 1 / (a - 5)}
        if a == 6:
            while a > 0:
                a = a % 6 + 1
        if a == 7:
            self.count *= 2
        if a == 8:
            return {"x": math.sqrt(-a)}
        if a == 9:
            return {"x": {0: 1.0}[a]}
        if a == 10:
            try:
                self.count += self.count
            except OverflowError:
                self.count = 0
        if a > 11:
            unset = 1.0
        if a >= 11:
            return {"x": unset}
        return {"wrapped": np.int64(self.count) * 2}


@pytest.fixture(scope="module")
def envs():
    with vecgpu.make_vec(Fragile, 19, "kernel") as envs:
        yield envs


def armed(envs):
    envs.reset(seed=0)
    envs.state_arrays["is_armed"][:] = True
    return envs


@pytest.mark.parametrize("copy", [3, 10], ids=["in lanes", "alone"])
@pytest.mark.parametrize(
    ("action", "kind", "line"),
    [
        (1, AssertionError, "assert a != 1"),
        (2, Overheated, "raise Overheated"),
        (3, IndexError, "self.board[a * 1000, 0]"),
        (4, IndexError, "(1.0, 2.0)[-a]"),
        (5, ZeroDivisionError, "1 / (a - 5)"),
        (6, RuntimeError, "while a > 0"),
        (7, OverflowError, "self.count *= 2"),
        (8, ValueError, "math.sqrt(-a)"),
        (9, KeyError, "{0: 1.0}[a]"),
        (10, OverflowError, "self.count += self.count"),
        (11, UnboundLocalError, '{"x": unset}'),
    ],
)
def test_a_fault_names_its_copy_and_line(envs, copy, action, kind, line):
    with pytest.raises(kind, match=f"in copy {copy} ") as caught:
        armed(envs).step(only(copy, action))
    assert line in str(caught.value)
    assert __file__ in str(caught.value)


def test_a_bad_index_writes_nowhere_and_reset_recovers(envs):
    with pytest.raises(IndexError):
        armed(envs).step(np.full(19, 3))
    assert not envs.state_arrays["board"].any()
    assert armed(envs).step(np.full(19, 12))[-1]["x"].tolist() == [1.0] * 19


def test_numpy_ints_wrap(envs):
    assert armed(envs).step(np.zeros(19, int))[-1]["wrapped"].tolist() == [-(2**63)] * 19
