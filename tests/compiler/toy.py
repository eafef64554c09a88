"""A base for test envs that are about one piece of Python, and ways to judge them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import vecgpu
from tests.parity import assert_kernel_matches


class Toy(gym.Env):
    """`start` sets the state up, and `play` moves it and returns the info."""

    action_space = spaces.Discrete(6)
    observation_space = spaces.Discrete(1)

    def start(self):
        pass

    def play(self, a):
        pass

    def reset(self, *, seed=None, options=None):
        super(Toy, self).reset(seed=seed)  # noqa: UP008 (both forms occur)
        self.start()
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, self.play(int(action)) or {}


def assert_matches(env):
    """Compiling compares the state too, with its types, so this is more than the infos."""
    assert_kernel_matches(env, steps=50)


def refusal(env, mode="kernel"):
    """Why an env is not compiled. It names the line marked `# here`, and a way out."""
    with pytest.raises((vecgpu.CompileError, vecgpu.FallbackWarning)) as caught:
        vecgpu.make_vec(env, 2, mode)
    message = str(caught.value)
    assert "# here" in message, message
    assert 'vectorization_mode="sync"' in message
    assert "The compiler failed" not in message and "does not match" not in message, message
    return message


def only(copy, action, num_envs=19):
    """Actions that are zero but for one copy's."""
    return np.where(np.arange(num_envs) == copy, action, 0)
