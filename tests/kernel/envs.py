"""Small envs for the kernel engine's tests."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import vecgpu
from tests.parity import assert_same


class Base(gym.Env):
    """Observes one number, `self.x`."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform()
        return np.array([self.x]), {}

    def step(self, action):
        self.x += self.push(action)
        return np.array([self.x]), 1.0, bool(self.x > 50), False, {}

    def push(self, action):
        return float(action)


def pair(factory, num_envs=19, **kwargs):
    """A kernel and Gymnasium's own vector env, both reset."""
    ours = vecgpu.make_vec(factory, num_envs, precision="exact", **kwargs)
    assert ours.vectorization_mode == "kernel"
    theirs = gym.vector.SyncVectorEnv([factory] * num_envs)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    return ours, theirs


def step_both(ours, theirs, steps=3):
    for step in range(steps):
        actions = (np.arange(ours.num_envs) + step) % 2
        if isinstance(ours.single_action_space, spaces.Box):
            actions = actions[:, None].astype(np.float32)
        assert_same(ours.step(actions), theirs.step(actions))
