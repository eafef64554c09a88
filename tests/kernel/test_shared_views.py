"""A view of the caller's array stays a view of it in every copy."""

import gymnasium
import numpy as np

import vecgpu

LEVELS = np.zeros((2, 2))


class ReadsARow(gymnasium.Env):
    def __init__(self):
        self.row = LEVELS[0]
        self.observation_space = gymnasium.spaces.Box(-9, 9, (2,), np.float64)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return self.row.copy(), {}

    def step(self, action):
        return self.row + action, 0.0, False, False, {}


def test_copies_that_get_instances_of_their_own_see_later_writes():
    envs = vecgpu.make_vec(ReadsARow, 4)
    envs.reset()
    envs.apply(lambda env: None)
    LEVELS[:] += 5
    assert (envs.step([0] * 4)[0] == LEVELS[0]).all()
    assert envs.vectorization_mode == "kernel"
