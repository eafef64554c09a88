"""Clocks, and generators besides `self.np_random`."""

import random
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import seeding

import vecgpu
from tests.compiler.toy import Toy, assert_matches, refusal
from tests.parity import assert_same, run_side_by_side

NOTHING = np.zeros(19, int)


class Timed(Toy):
    def start(self):
        self.began = time.perf_counter()

    def play(self, a):
        return {"age": time.perf_counter() - self.began, "now": time.time(), "up": time.monotonic()}


def test_a_clock_is_read_at_every_call():
    with vecgpu.make_vec(Timed, 19) as envs:
        envs.reset()
        for _ in range(2):
            before = time.time(), time.monotonic()
            info = envs.step(NOTHING)[-1]
            assert before[0] - 1e-6 <= info["now"][0] <= time.time() + 1e-6
            assert before[1] <= info["up"][18] <= time.monotonic()
            assert (info["age"] > 0).all()


class RewardsTime(Timed):
    def step(self, action):
        return 0, time.perf_counter() - self.began, False, False, {}  # here


class EndsInTime(Timed):
    def play(self, a):
        if time.perf_counter() - self.began > 5:  # here
            return {"late": True}


@pytest.mark.parametrize("env", [RewardsTime, EndsInTime])
def test_a_clock_that_steers_the_env_needs_consent(env):
    assert "depend on it" in refusal(env, mode=None)


class OwnGenerators(Toy):
    def __init__(self):
        self.noise = np.random.default_rng(7)
        self.seed()

    def seed(self, seed=None):
        self.np_random, seed = seeding.np_random(seed)
        return [seed]

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.seed(seed)
            self.rng = np.random.default_rng(seed + 1)
        self.layout = np.random.default_rng(3).integers(9, size=2)
        return 0, {"layout": self.layout}

    def play(self, a):
        chosen = self.rng.integers(5, size=40, dtype=np.int8).sum() if a else self.rng.normal()
        return {"a": self.noise.random(), "b": float(chosen), "c": self.np_random.random()}


def test_each_generator_has_its_own_exact_stream():
    assert_matches(OwnGenerators)
    ours, theirs = vecgpu.make_vec(OwnGenerators, 2), gym.vector.SyncVectorEnv([OwnGenerators] * 2)
    run_side_by_side(ours, theirs, 3, tolerance=1e-12)
    assert ours.np_random_seed == theirs.np_random_seed == (-1, -1)
    assert_same(*([rng.random() for rng in x.get_attr("noise")] for x in (ours, theirs)))
    run_side_by_side(ours, theirs, 3, tolerance=1e-12)


class Reseeds(Toy):
    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        return 0, {"x": self.rng.random()}


def test_a_generator_without_a_seed_is_fresh_every_time():
    with vecgpu.make_vec(Reseeds, 19) as envs:
        assert envs.reset(seed=4)[1]["x"][1] == np.random.default_rng(5).random()
        drawn = [envs.reset()[1]["x"] for _ in range(3)]
    with vecgpu.make_vec(Reseeds, 19) as envs:
        drawn.append(envs.reset()[1]["x"])
    assert len(set(np.ravel(drawn))) == 4 * 19


SHARED = np.random.default_rng(0)
SPACE = gym.spaces.Discrete(3)
NESTED = gym.spaces.Dict(x=SPACE)
PAIR = gym.spaces.Tuple([SPACE])


class OldGenerators(Toy):
    def __init__(self):
        self.state = np.random.RandomState()

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.state.seed(seed)
        self.python = random.Random(seed)
        SPACE.seed(seed)
        NESTED.seed(seed)
        PAIR.seed(seed)
        self.fixed = np.random.RandomState(1).rand()
        return 0, {}

    def play(self, a):
        return {
            "die": self.state.randint(1, 7),
            "unit": self.python.uniform(0, 1),
            "shared": SHARED.random(),
            "fixed": self.fixed,
            "inside": NESTED.contains({"x": a}),
        }


@pytest.mark.slow
def test_other_kinds_of_generator_keep_their_distributions_under_consent():
    before = SHARED.bit_generator.state
    with vecgpu.make_vec(OldGenerators, 2000, "kernel") as envs:
        infos = []
        for _ in range(2):
            envs.reset(seed=0)
            infos.append(envs.step(np.zeros(2000, int))[-1])
    assert_same(*infos)
    assert set(infos[0]["die"]) == set(range(1, 7)) and len(set(infos[0]["fixed"])) == 1
    for key in ("unit", "shared"):
        assert len(set(infos[0][key])) == 2000 and abs(infos[0][key].mean() - 0.5) < 0.03
    assert SHARED.bit_generator.state == before


class SeedsSpaces(Toy):
    def __init__(self):
        self.observation_space = gym.spaces.Discrete(9, start=-2)
        self.box = gym.spaces.Box(np.float32([-1, 0, -np.inf]), np.float32([2, np.inf, np.inf]))
        self.counts = gym.spaces.MultiDiscrete([3, 7])

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            for space in (self.observation_space, self.box, self.counts):
                space.seed(seed)
        return self.observation_space.sample(), {"box": self.box.sample()}

    def play(self, a):
        return {"box": self.box.sample(), "counts": self.counts.sample()}


def test_a_space_that_the_env_seeds_samples_as_in_python():
    assert_matches(SeedsSpaces)
    with vecgpu.make_vec(SeedsSpaces, 19, precision="exact") as envs:
        assert len(set(envs.reset()[1]["box"][:, 0])) == 19
