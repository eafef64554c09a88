"""Changes in place, from outside `reset` and `step`, to an object that has two names."""

import warnings

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.kernel.envs import Base, pair, step_both
from tests.parity import assert_same


@pytest.mark.parametrize(
    "table",
    [lambda: np.ones((2, 2)), lambda: np.random.rand(2, 2), lambda: [[np.random.rand(), 1.0]]],
)
def test_a_row_that_the_constructor_named_follows_its_table(table):
    class Env(Base):
        def __init__(self):
            self.table = table()
            self.row = self.table[0]

        def push(self, action):
            return self.row[action]

        def bump(self):
            self.table[0][1] += 1

    np.random.seed(0)
    ours = vecgpu.make_vec(Env, 3, precision="exact")
    np.random.seed(0)
    theirs = gym.vector.SyncVectorEnv([Env] * 3)
    assert ours.vectorization_mode == "kernel"
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    for _ in range(2):
        assert ours.call("bump") == theirs.call("bump")
        step_both(ours, theirs)


class Homing(Base):
    def __init__(self, home=None):
        self.home = np.ones(2) if home is None else home

    def reset(self, *, seed=None, options=None):
        self.goal = self.home
        return super().reset(seed=seed)

    def push(self, action):
        return self.goal[action]

    def move(self, in_place):
        self.home = np.add(self.home, 1, out=self.home if in_place else None)


@pytest.mark.parametrize("home", [np.ones(2), [1.0, 1.0], {0: 1.0, 1: 1.0}])
def test_a_change_to_the_callers_object_is_a_warning_only_within_an_episode(home):
    ours, theirs = pair(lambda: Homing(home), 3)
    home[1] = 2.0
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same(ours.reset(seed=1), theirs.reset(seed=1))
        step_both(ours, theirs)
    home[1] = 3.0
    with pytest.warns(UserWarning, match="second name"):
        ours.step([1] * 3)


def test_a_call_warns_only_if_it_changes_the_object_in_place():
    ours, theirs = pair(Homing, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ours.call("move", False) == theirs.call("move", False)
    step_both(ours, theirs)
    ours, _ = pair(Homing, 3)
    with pytest.warns(UserWarning, match="`self.home`.*second name"):
        ours.call("move", True)
