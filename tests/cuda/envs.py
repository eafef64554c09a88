"""Envs that between them make the compiler emit everything that it can."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class GridWorld(gym.Env):
    observation_space = spaces.Dict(
        agent=spaces.Box(0, 4, (2,), np.int64), target=spaces.Box(0, 4, (2,), np.int64)
    )
    action_space = spaces.Discrete(4)

    def __init__(self):
        self.moves = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.agent = self.np_random.integers(0, 5, size=2, dtype=int)
        self.target = self.agent
        while np.array_equal(self.target, self.agent):
            self.target = self.np_random.integers(0, 5, size=2, dtype=int)
        return {"agent": self.agent, "target": self.target}, {}

    def step(self, action):
        self.agent = np.clip(self.agent + self.moves[action], 0, 4)
        is_there = np.array_equal(self.agent, self.target)
        info = {"distance": np.abs(self.agent - self.target).sum()}
        return {"agent": self.agent, "target": self.target}, int(is_there), is_there, False, info


class Board(gym.Env):
    observation_space = spaces.Box(0, 3, (32, 32), np.uint8)
    action_space = spaces.MultiDiscrete([32, 32])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = self.np_random.integers(0, 3, (32, 32), dtype=np.uint8)
        return self.board.copy(), {}

    def step(self, action):
        found = int(self.board[action[0], action[1]])
        self.board[action[0], action[1]] = 3
        return self.board.copy(), float(self.board.sum() % 7), found == 0, False, {}


class Everything(gym.Env):
    """Every operation of the IR, and every call of the generator."""

    observation_space = spaces.Dict(
        wide=spaces.Box(-np.inf, np.inf, (30,), np.float64),
        narrow=spaces.Box(-np.inf, np.inf, (30,), np.float32),
        whole=spaces.Box(-(2**62), 2**62, (3, 14), np.int64),
    )
    action_space = spaces.Tuple((spaces.Box(0.1, 0.9, (2,)), spaces.Discrete(5, start=1)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(self.np_random.uniform(0.1, 0.9), np.float32(0.5), 1), {}

    def step(self, action):
        (x, y), n = action
        n, draw = int(n), self.np_random
        reward = (n**n * draw.random() + draw.random(dtype=np.float32)) / float(x) ** 2
        return self._observe(float(x), y, n), reward, n * n * n == 27, False, {}

    def _observe(self, x, y, n):
        draw = self.np_random
        drawn = draw.integers(1, 9), draw.integers(1, 9, dtype=np.int16)
        return {
            "wide": np.array(_real(np.float64(x), np.float64(y))),
            "narrow": np.array(_real(np.float32(x), y)),
            "whole": np.array(
                [
                    _whole(drawn[0], np.int64(n)),
                    _whole(drawn[1], np.int16(n)),
                    _whole(draw.integers(1, 9, dtype=np.uint8), np.uint8(n)),
                ],
                np.int64,
            ),
        }


def _real(x, y):
    return [
        *(np.sin(x), np.cos(x), np.tan(x), np.arcsin(x), np.arccos(x), np.arctan(x)),
        *(np.sinh(x), np.cosh(x), np.tanh(x), np.exp(x), np.expm1(x), np.sqrt(x)),
        *(np.log(x), np.log2(x), np.log10(x), np.log1p(x), np.arctan2(x, y), np.hypot(x, y)),
        *(np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), abs(-x), np.copysign(x, -y)),
        *(x**y, x**2, x % y, x // y, x / y, np.maximum(x, y)),
    ]


def _whole(a, b):
    return [
        *(a + b, a * b, a // b, a % b, a**b, a << b, a >> b, a & b, a | b, a ^ b, ~a),
        *(np.minimum(a, b), np.where(a != b, a, b), np.where(a <= b, a, b)),
    ]
