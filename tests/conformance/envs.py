"""Small envs that compile, and whose arithmetic gives the same bits on every engine."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Walk(gym.Env):
    """A noisy walk with nested observations, options, and infos that come and go."""

    observation_space = spaces.Dict(
        place=spaces.Box(-100, 100, (2,), np.float32),
        extra=spaces.Tuple((spaces.Discrete(5), spaces.Box(0, 1000, (), np.int64))),
    )
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        if options is not None and "x" in options:
            self.x = float(options["x"])
        self.steps = 0
        return self._observe(), {"start": self.x}

    def step(self, action):
        self.x += int(action) * 0.5 + self.np_random.uniform(-0.5, 0.5)
        self.steps += 1
        info = {"steps": self.steps}
        if self.x > 1:
            info["far"] = {"by": self.x - 1, "pair": np.array([self.x, 1.0], np.float32)}
        return self._observe(), self.x * 0.25, abs(self.x) > 2, False, info

    def _observe(self):
        place = np.array([self.x, -self.x], np.float32)
        return {"place": place, "extra": (int(self.np_random.integers(5)), np.array(self.steps))}


class ThreeSteps(gym.Env):
    """Pays 1 for three steps, in one array that it reuses. Action 2 and seed 1300 raise."""

    observation_space = spaces.Box(0, 9, (1,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self):
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None and seed == 1300:
            raise RuntimeError("unlucky seed")
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        if action == 2:
            raise IndexError("off the board")
        self.count[0] += 1
        return self.count, 1.0, bool(self.count[0] == 3), False, {"count": self.count}


class Echo(gym.Env):
    """Observes its action, which has every numeric kind of space."""

    observation_space = spaces.Box(-np.inf, np.inf, (7,), np.float64)
    action_space = spaces.Dict(
        push=spaces.Box(-1, 1, (2,), np.float32),
        rest=spaces.Tuple((spaces.MultiDiscrete([3, 4], start=[0, -2]), spaces.MultiBinary(3))),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(7), {}

    def step(self, action):
        push, (pick, bits) = action["push"], action["rest"]
        seen = [push[0], push[1], pick[0], pick[1], bits[0], bits[1], bits[2]]
        return np.array(seen, np.float64), 0.0, False, False, {}
