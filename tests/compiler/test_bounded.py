"""Arrays whose shape is decided at run time, across branches, loops and calls."""

import numpy as np
import pytest
from gymnasium import spaces

import vecgpu
from tests.compiler.toy import Toy, assert_matches, only, refusal


class Views(Toy):
    def start(self):
        self.small, self.large = np.arange(6), np.arange(60.0).reshape(6, 10)

    def play(self, a):
        seen = []
        for array in (self.small, self.large):
            view = array[a : 2 * a] if a % 2 else array[:a]
            view += 1
            array[a] = 3
            seen.append(view.sum())
            picked = array[array > 4]
            picked *= 0
            array[1 : a + 1] = array[:a]
        return {"small": seen[0], "large": seen[1]}


class Loops(Toy):
    def start(self):
        self.x = self.np_random.integers(9, size=12)

    def play(self, a):
        total, at = 0, 0
        while True:
            window = self.x[at : at + 3]
            for value in window[window > 2]:
                total += int(value)
            if window.sum() > 15 or len(window) < 3:
                break
            at += a + 1
        window[:1] = a
        for r, c in zip(*np.nonzero(self.x.reshape(3, 4) == a), strict=False):
            total += int(r * c)
        return {"total": total, "rest": window.size}


class InLanes(Toy):
    PRICES = np.sqrt(np.arange(50.0))

    def start(self):
        self.t, self.x = 0, np.linspace(0, 1, 9)

    def play(self, a):
        self.t += a
        recent = self.PRICES[max(0, self.t - 12) : self.t]
        self.x = np.roll(self.x, a)
        best = recent.max() if len(recent) else -1.0
        return {"sum": recent.sum(), "best": best, "x": self.x[a:].var(), "at": self.x[a:].argmin()}


class Kept(Toy):
    def start(self):
        self.x = np.arange(5)
        self.above = self.x[self.x > 2]

    def play(self, a):
        count = len(self.above)
        self.above = self.x[self.x > a]
        return {"count": count}


class ConstantMask(Toy):
    """What is worked out from large constants is constant too, until it is written."""

    def __init__(self):
        self.maze = np.arange(100).reshape(10, 10) % 7

    def start(self):
        self.free = np.argwhere((self.maze > 0) & (self.maze < 6))

    def play(self, a):
        once, often = self.maze + 1, self.maze * 2
        if a == 2:
            once[a, a] = 50
        total = 0
        for _ in range(a):
            total += (often + 1).sum()
            often[0] += 1
        return {"free": self.free[a], "once": (once - 1).sum(), "total": total}


@pytest.mark.parametrize("env", [Views, Loops, InLanes, Kept, ConstantMask])
def test_equals_python(env):
    assert_matches(env)


class Window(Toy):
    DATA = np.arange(90.0)
    observation_space = spaces.Box(0, 99, (4,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return self.DATA[:4], {}

    def step(self, action):
        self.at += int(action)
        return self.DATA[self.at : self.at + 4], 0.0, False, False, {}


class TiledWindow(Window):
    def step(self, action):
        self.at += int(action)
        return np.tile(self.DATA[self.at : self.at + 2], 2), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("env", "error", "message"),
    [(Window, ValueError, "does not have the shape"), (TiledWindow, IndexError, "passes an end")],
)
def test_a_window_that_is_cut_short_is_a_fault_where_its_width_is_needed(env, error, message):
    with vecgpu.make_vec(env, 19, "kernel") as envs:
        envs.reset()
        envs.state_arrays["at"][:] = 84
        assert envs.step(only(3, 2))[0][3, 0] == 86
        with pytest.raises(error, match=message):
            envs.step(only(3, 3))


class Reshapes(Toy):
    def play(self, a):
        x = self.np_random.random(100)
        return {"x": np.tile(x[x > 0.5], 2).sum()}  # here


class Unbounded(Toy):
    def play(self, a):
        return {"x": np.ones(a).sum()}  # here


@pytest.mark.parametrize(("env", "hint"), [(Reshapes, "as large as"), (Unbounded, "Bound it")])
def test_what_needs_a_fixed_shape_is_refused(env, hint):
    assert hint in refusal(env)
