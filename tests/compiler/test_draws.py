"""The env's own generator is NumPy's. Global ones keep their distributions and types."""

import random

import numpy as np
import pytest
from gymnasium import spaces

import vecgpu
from tests.compiler.toy import Toy, assert_matches, refusal

DISCRETE = spaces.Discrete(5, start=-1)
BOX = spaces.Box(
    np.float32([-1, 0, -np.inf, -np.inf]), np.float32([2, np.inf, 1, np.inf]), dtype=np.float32
)
INTEGER_BOX = spaces.Box(-1, 2, (2,), np.int8)
MULTI_DISCRETE = spaces.MultiDiscrete([3, 5], start=[0, -2])
MULTI_BINARY = spaces.MultiBinary(2)
COUNT = 3000


class OwnDraws(Toy):
    def start(self):
        self.x = self.np_random.uniform(-1, 1, 2)

    def play(self, a):
        rng = self.np_random
        if a == 0 and rng.random() < 0.5:
            self.x += rng.integers(3, size=2)
        tries = 0
        while a == 1 and rng.integers(4):
            tries += 1
        return {"x": self.x.copy(), "tries": tries}


def test_draws_on_some_paths_continue_one_stream_across_episodes():
    assert_matches(OwnDraws)


def global_draws():
    return {
        "random": np.random.random(),
        "random_sample": np.random.random_sample(2),
        "rand": np.random.rand(),
        "rand 2": np.random.rand(1, 2),
        "uniform": np.random.uniform(3, -1),
        "uniform 2": np.random.uniform([0, 1], 4),
        "randint": np.random.randint(4),
        "randint 2": np.random.randint(-2, 3, size=2),
        "choice": np.random.choice(4),
        "choice 2": np.random.choice([0.5, 2, 2]),
        "normal": np.random.normal(1, 2),
        "normal 2": np.random.normal([0, 5], 0.5),
        "standard_normal": np.random.standard_normal(2),
        "randn": np.random.randn(),
        "python random": random.random(),
        "python uniform": random.uniform(1, 3),
        "python randint": random.randint(1, 3),
        "python randrange": random.randrange(1, 3),
        "python choice": random.choice([1, 5, 6]),
        "python gauss": random.gauss(1, 2),
        "python normalvariate": random.normalvariate(-1, 0.1),
        "Discrete": DISCRETE.sample(),
        "Box": BOX.sample(),
        "integer Box": INTEGER_BOX.sample(),
        "MultiDiscrete": MULTI_DISCRETE.sample(),
        "MultiBinary": MULTI_BINARY.sample(),
    }


class GlobalDraws(Toy):
    def play(self, a):
        self.drawn = global_draws()


def distance(a, b):
    """Kolmogorov and Smirnov's: the largest gap between two samples' cumulative distributions."""
    points = np.concatenate([a, b])
    below = [np.searchsorted(np.sort(x), points, "right") / len(x) for x in (a, b)]
    return np.abs(below[0] - below[1]).max()


@pytest.fixture
def seeded_globals():
    saved = np.random.get_state(), random.getstate()
    for seed in (np.random.seed, random.seed):
        seed(0)
    for space in (DISCRETE, BOX, INTEGER_BOX, MULTI_DISCRETE, MULTI_BINARY):
        space.seed(0)
    yield
    np.random.set_state(saved[0])
    random.setstate(saved[1])


def test_global_draws_keep_their_types_and_distributions(seeded_globals):
    theirs = [global_draws() for _ in range(COUNT)]
    with vecgpu.make_vec(GlobalDraws, COUNT, "kernel") as envs:
        envs.reset(seed=0)
        envs.step(np.zeros(COUNT, int))
        ours = envs.get_attr("drawn")
    for name in theirs[0]:
        assert type(ours[0][name]) is type(theirs[0][name]), name
        a, b = (np.array([drawn[name] for drawn in side]) for side in (ours, theirs))
        assert (a.dtype, a.shape) == (b.dtype, b.shape), name
        for pair in zip(a.reshape(COUNT, -1).T, b.reshape(COUNT, -1).T, strict=True):
            assert distance(*pair) < 0.055, name


class SeedsGlobals(Toy):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
            random.seed(seed)
        return 0, {"x": np.random.rand() + random.random()}


def test_seeding_the_global_generator_repeats_an_unseeded_run(seeded_globals):
    def first_draws(global_seed, seed=None):
        np.random.seed(global_seed)
        return envs.reset(seed=seed)[1]["x"].tolist()

    with vecgpu.make_vec(SeedsGlobals, 4, "kernel") as envs:
        assert first_draws(1) == first_draws(1) != first_draws(2)
        assert first_draws(1, seed=7) == first_draws(2, seed=7)
        assert len(set(first_draws(1))) == 4


class Exotic(Toy):
    def play(self, a):
        return {"x": self.np_random.wald(1, 1)}  # here


class KeepsGenerator(Toy):
    def start(self):
        self.rng = self.np_random  # here


def test_keeping_the_generator_in_another_attribute_is_refused():
    assert "keeps the generator" in refusal(KeepsGenerator)


def test_a_draw_that_kernels_lack_is_refused():
    assert "wald" in refusal(Exotic)
