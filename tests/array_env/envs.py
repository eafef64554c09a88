"""The conformance suite's envs as ArrayEnvs, in whichever library `library` names."""

import importlib
import math

import numpy as np
from gymnasium import spaces

import vecgpu
from tests.conformance import envs as single

GAMMA = 0x9E3779B97F4A7C15


def mixed(word):
    word %= 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


class Stream:
    """One copy's draws in plain Python, which pins the numbers that a seed gives."""

    def __init__(self, seed):
        if seed >= 2**64:
            seed = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
        self.position = mixed(seed + GAMMA) - GAMMA

    def next_call(self):
        self.position, self.drawn = self.position + GAMMA, 0

    def bits(self):
        self.drawn += 1
        return mixed(mixed(self.position) + self.drawn * GAMMA)

    def uniform(self, low, high):
        return low + (high - low) * ((self.bits() >> 11) / 2**53)

    def integers(self, count):
        return self.bits() % count


class SingleWalk(single.Walk):
    """The suite's Walk, drawing as an ArrayEnv does, for `SyncVectorEnv` to run."""

    np_random = Stream(0)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.np_random = Stream(seed)
        self.np_random.next_call()
        return super().reset(seed=seed, options=options)

    def step(self, action):
        self.np_random.next_call()
        return super().step(action)


class Portable(vecgpu.ArrayEnv):
    def __init__(self, library="numpy"):
        self.library = library
        self.xp = importlib.import_module(library)

    def full(self, value, dtype="float64", shape=()):
        where = {"device": self.device} if self.library == "torch" and is_real_gpu(self) else {}
        dtype = getattr(self.xp, dtype) if self.library == "torch" else dtype
        return self.xp.zeros((self.num_envs, *shape), dtype=dtype, **where) + value

    def cast(self, array, dtype):
        return array.to(getattr(self.xp, dtype)) if self.library == "torch" else array.astype(dtype)


def is_real_gpu(env):
    return env.device != "cpu" and env.xp.version.cuda


class Walk(Portable):
    observation_space = single.Walk.observation_space
    action_space = single.Walk.action_space

    def reset(self, random, options):
        x = random.uniform(-1, 1)
        x = self.full(options["x"]) if options and "x" in options else x
        return {"x": x, "steps": self.full(0, "int64"), "die": random.integers(0, 5)}, {"start": x}

    def step(self, state, actions, random):
        x = state["x"] + (self.cast(actions, "float64") * 0.5 + random.uniform(-0.5, 0.5))
        state["steps"] += 1
        pair = self.cast(self.xp.stack([x, x * 0 + 1], 1), "float32")
        info = {"steps": state["steps"], "far": {"by": x - 1, "pair": pair}, "_far": x > 1}
        return {**state, "x": x, "die": random.integers(0, 5)}, x * 0.25, abs(x) > 2, False, info

    def observe(self, state):
        place = self.xp.stack([state["x"], -state["x"]], 1)
        return {"place": place, "extra": (state["die"], state["steps"])}


class ThreeSteps(Portable):
    observation_space = single.ThreeSteps.observation_space
    action_space = single.ThreeSteps.action_space

    def reset(self, random, options):
        return {"count": self.full(0, "float32", (1,))}, {}

    def step(self, state, actions, random):
        state["count"] += 1
        return state, 1.0, state["count"][:, 0] == 3, False, {"count": state["count"]}

    def observe(self, state):
        return state["count"]


class Echo(Portable):
    observation_space = single.Echo.observation_space
    action_space = single.Echo.action_space

    def reset(self, random, options):
        return {"seen": self.full(0, shape=(7,))}, {}

    def step(self, state, actions, random):
        parts = [self.cast(part, "float64") for part in (actions["push"], *actions["rest"])]
        return {"seen": self.xp.concatenate(parts, 1)}, 0, False, False, {}

    def observe(self, state):
        return state["seen"]


class Race(Portable):
    """Runners advance by their action, and leave at the line."""

    possible_agents = ["a", "b", "c"]
    observation_space = spaces.Box(0, math.inf, (1,), np.float32)
    action_space = spaces.Discrete(3, start=1)

    def reset(self, random, options):
        at = random.integers(0, 4, shape=3)
        return {"at": at}, {"start": at}

    def step(self, state, actions, random):
        at = state["at"] + actions
        return {"at": at}, actions, at >= 7, False, {"at": at}

    def observe(self, state):
        return state["at"][..., None]

    def global_state(self, state):
        return state["at"]
