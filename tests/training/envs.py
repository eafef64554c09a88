"""Small envs for the trainer, each with another kind of space or mask."""

import importlib.util
import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.scripts import ROOT

_spec = importlib.util.spec_from_file_location("catch", ROOT / "examples/catch.py")
sys.modules["catch"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules["catch"])
Catch = sys.modules["catch"].Catch


class Queue(gym.Env):
    """Six jobs of random lengths. Shortest first wastes least time, and a job runs only once."""

    observation_space = spaces.Box(0, 1, (6,))
    action_space = spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lengths = self.np_random.uniform(0.05, 1, 6).astype(np.float32)
        return self.lengths.copy(), {}

    def step(self, action):
        assert self.lengths[action] > 0, "that job is done"
        cost = float(self.lengths[action]) * int((self.lengths > 0).sum())
        self.lengths[action] = 0
        return self.lengths.copy(), -cost, bool((self.lengths == 0).all()), False, {}

    def action_masks(self):
        assert self.lengths.any(), "the episode is over"
        return self.lengths > 0


class QueueWithList(Queue):
    def action_masks(self):
        return [bool(x > 0) for x in self.lengths]


class _QueueWithoutMethod(gym.Wrapper):
    def __init__(self):
        super().__init__(Queue())

    def has_wrapper_attr(self, name):
        return name != "action_masks" and super().has_wrapper_attr(name)

    def reset(self, *, seed=None, options=None):
        observation, _ = self.env.reset(seed=seed)
        return self.shown(observation)

    def step(self, action):
        observation, *results, _ = self.env.step(action)
        observation, info = self.shown(observation)
        return observation, *results, info


class QueueWithInfo(_QueueWithoutMethod):
    def shown(self, lengths):
        return lengths, {"action_mask": (lengths > 0).astype(np.int8)}


class QueueWithKey(_QueueWithoutMethod):
    observation_space = spaces.Dict(
        lengths=Queue.observation_space, action_mask=spaces.MultiBinary(6)
    )

    def shown(self, lengths):
        return {"lengths": lengths, "action_mask": (lengths > 0).astype(np.int8)}, {}


class Errand(gym.Env):
    """Walk along a street to a shop, and then to the door that a note names."""

    observation_space = spaces.Dict(
        place=spaces.Discrete(11, start=-5),
        note=spaces.MultiDiscrete([11, 11], start=[-5, -5]),
        has_parcel=spaces.MultiBinary(1),
        clock=spaces.Box(0, 30_000, (1,)),
    )
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time, self.has_parcel = 0, 0, False
        self.note = self.np_random.integers(-5, 6, 2)
        return self.observed(), {}

    def step(self, action):
        self.place, self.time = min(max(self.place + int(action), -5), 5), self.time + 1
        is_done = bool(self.has_parcel and self.place == self.note[1])
        self.has_parcel = self.has_parcel or bool(self.place == self.note[0])
        return self.observed(), float(is_done), is_done, self.time == 30, {}

    def observed(self):
        return {
            "place": self.place,
            "note": self.note.copy(),
            "has_parcel": np.array([self.has_parcel], np.int8),
            "clock": np.array([1000 * self.time], np.float32),
        }


class Hover(gym.Env):
    """A drone far from the origin holds a height, with a thrust whose bounds are far from ±1."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(0, 400, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.goal = self.np_random.uniform(990, 1010, 2)
        self.speed, self.time = 0.0, 0
        return self.observed(), {}

    def step(self, action):
        assert 0 <= action[0] <= 400
        self.speed += 0.1 * (float(action[0]) / 10 - 9.8 - self.speed)
        self.height, self.time = self.height + 0.1 * self.speed, self.time + 1
        return self.observed(), -abs(self.height - self.goal), False, self.time == 100, {}

    def observed(self):
        return np.array([self.height, self.goal, self.speed], np.float32)


class Lamp(gym.Env):
    """A large picture, in which the lit quarter is the right action."""

    action_space = spaces.Discrete(4)

    def __init__(self, shape=(32, 32, 3), axes=(0, 1)):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        self.axes = axes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observed(), {}

    def step(self, action):
        reward = float(action == self.lit)
        return self.observed(), reward, False, False, {}

    def observed(self):
        self.lit = self.np_random.integers(4)
        picture = np.zeros(self.observation_space.shape, np.uint8)
        upright = np.moveaxis(picture, self.axes, (0, 1))
        row, column = np.array(divmod(self.lit, 2)) * 16
        upright[row + 4 : row + 12, column + 4 : column + 12] = 255
        return picture


class Any(gym.Env):
    """Random observations, rewards, ends and masks, for any spaces. It insists on legal actions."""

    def __init__(self, observations=None, actions=None, is_masked=False):
        self.observation_space = spaces.Box(-1, 1, (5,)) if observations is None else observations
        self.action_space = spaces.Discrete(3) if actions is None else actions
        self.is_masked = is_masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observed()

    def step(self, action):
        assert action in self.action_space
        if self.is_masked:
            chosen = np.ravel(action - getattr(self.action_space, "start", 0))
            assert all(mask[at] for mask, at in zip(self.masks, chosen, strict=True))
        observation, info = self.observed()
        ends = self.np_random.random(2) < 0.1
        return observation, self.np_random.normal() + np.sum(action), *ends, info

    def observed(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        if not self.is_masked:
            return self.observation_space.sample(), {}
        space = self.action_space
        is_binary = isinstance(space, spaces.MultiBinary)
        sizes = np.full(space.shape, 2) if is_binary else getattr(space, "nvec", None)
        sizes = np.ravel(space.n if sizes is None else sizes)
        self.masks = [
            self.np_random.permutation(size) <= self.np_random.integers(size) for size in sizes
        ]
        return self.observation_space.sample(), {"action_mask": np.concatenate(self.masks)}


ACTION_SPACES = {
    "Discrete": spaces.Discrete(5, start=-2),
    "MultiDiscrete": spaces.MultiDiscrete([[3, 4], [1, 9]], start=[[1, 0], [5, -3]]),
    "MultiBinary": spaces.MultiBinary(3),
    "Box": spaces.Box(np.array([-1, 0, -np.inf], "f4"), np.array([3, np.inf, np.inf], "f4")),
    "integer Box": spaces.Box(2, 7, (2, 1), np.int32),
}
NESTED = spaces.Dict(
    grid=spaces.Box(0, 255, (3, 2, 2), np.uint8),
    parts=spaces.Tuple([spaces.Discrete(4, start=2), spaces.MultiBinary([2, 2])]),
    dials=spaces.MultiDiscrete([[2, 3]], start=[[-1, 4]]),
    scalar=spaces.Box(-5, 5, (), np.float64),
)
