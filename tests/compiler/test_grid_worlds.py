"""The grid world of Gymnasium's tutorial, in its usual variants, and nested spaces."""

import enum

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from tests.parity import assert_kernel_matches


class GridWorld(gym.Env):
    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 4}

    def __init__(self, render_mode=None, size=3):
        self.size = size
        self.render_mode = render_mode
        self._agent_location = np.array([-1, -1], dtype=np.int32)
        self._target_location = np.array([-1, -1], dtype=np.int32)
        cell = spaces.Box(0, size - 1, shape=(2,), dtype=int)
        self.observation_space = spaces.Dict({"agent": cell, "target": cell})
        self.action_space = spaces.Discrete(4)
        self._action_to_direction = {
            0: np.array([1, 0]),
            1: np.array([0, 1]),
            2: np.array([-1, 0]),
            3: np.array([0, -1]),
        }

    def _get_obs(self):
        return {"agent": self._agent_location, "target": self._target_location}

    def _get_info(self):
        return {"distance": np.linalg.norm(self._agent_location - self._target_location, ord=1)}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._agent_location = self.np_random.integers(0, self.size, size=2, dtype=int)
        self._target_location = self._agent_location
        while np.array_equal(self._target_location, self._agent_location):
            self._target_location = self.np_random.integers(0, self.size, size=2, dtype=int)
        if self.render_mode == "human":
            self._render_frame()
        return self._get_obs(), self._get_info()

    def move(self, action):
        direction = self._action_to_direction[action]
        self._agent_location = np.clip(self._agent_location + direction, 0, self.size - 1)

    def step(self, action):
        self.move(action)
        terminated = np.array_equal(self._agent_location, self._target_location)
        return self._get_obs(), 1 if terminated else 0, terminated, False, self._get_info()


class Actions(enum.Enum):
    RIGHT = 0
    UP = 1
    LEFT = 2
    DOWN = 3


class MovesInPlace(GridWorld):
    def __init__(self):
        super().__init__()
        self.moves = {Actions(key): x for key, x in self._action_to_direction.items()}

    def move(self, action):
        self._agent_location += self.moves[Actions(action)]
        self._agent_location %= self.size


class Walls(gym.Env):
    MOVES = [(0, 1), (1, 0), (0, -1), (-1, 0)]

    def __init__(self):
        self.observation_space = spaces.Box(0, 2, (3, 4), np.uint8)
        self.action_space = spaces.Discrete(4)
        self.walls, self.holes, self.goal = {(1, 1)}, [(2, 0)], (0, 3)

    def observe(self):
        grid = np.zeros(self.observation_space.shape, dtype=np.uint8)
        for wall in self.holes:
            grid[wall] = 2
        grid[tuple(self.position)] = 1
        return grid

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = list(options["start"]) if options and "start" in options else [0, 0]
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is invalid"
        row, column = (x + dx for x, dx in zip(self.position, self.MOVES[action], strict=True))
        if 0 <= row < 3 and 0 <= column < 4 and (row, column) not in self.walls:
            self.position = [row, column]
        here = tuple(self.position)
        return self.observe(), float(here == self.goal), here in [*self.holes, self.goal], False, {}


@pytest.mark.parametrize("env", [GridWorld, MovesInPlace, Walls])
def test_equals_python(env):
    terminations, truncations = assert_kernel_matches(env, steps=150)
    assert terminations and truncations


class Nested(gym.Env):
    action_space = spaces.Dict(
        push=spaces.Box(-1, 1, (2,)),
        keys=spaces.Tuple((spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3]))),
        gear=spaces.Discrete(3, start=-1),
    )
    observation_space = spaces.Tuple(
        (spaces.Discrete(9), spaces.Dict(x=spaces.Box(-99, 99, (2,)), on=spaces.MultiBinary(2)))
    )

    def reset(self, *, seed=None, options=None):
        self.x = np.zeros(2, np.float32)
        return (0, {"x": self.x.copy(), "on": np.zeros(2, np.int8)}), {}

    def step(self, action):
        on, (small, large) = action["keys"]
        self.x += action["push"] * action["gear"]
        return (small + large, {"on": on, "x": self.x.copy()}), self.x[0], False, False, {}


def test_nested_spaces_equal_python():
    assert_kernel_matches(Nested)
