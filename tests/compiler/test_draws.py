"""The env's own generator is NumPy's. Global ones keep their distributions and types."""

import enum
import random

import numpy as np
import pytest
from gymnasium import spaces

import vecgpu
from tests.compiler.toy import Toy, assert_matches, refusal
from tests.cuda.test_nvrtc import program_of
from vecgpu.kernel.backend.distributions import ziggurat
from vecgpu.kernel.backend.source import generate

pytestmark = pytest.mark.gymnasium_version

DISCRETE = spaces.Discrete(5, start=-1)
BOX = spaces.Box(
    np.float32([-1, 0, -np.inf, -np.inf]), np.float32([2, np.inf, 1, np.inf]), dtype=np.float32
)
INTEGER_BOX = spaces.Box(-1, 2, (2,), np.int8)
MULTI_DISCRETE = spaces.MultiDiscrete([3, 5], start=[0, -2])
MULTI_BINARY = spaces.MultiBinary(2)
NESTED = spaces.Dict(pair=spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]))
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


class DrawsThenLeaves(Toy):
    """Some copies draw in the lanes, and then have to be stepped again alone."""

    def start(self):
        self.counts = np.zeros(40, int)

    def play(self, a):
        x = self.np_random.normal() + self.np_random.poisson(a)
        if x > 4:
            self.counts[a] += 1
        return {"x": x}


def test_a_copy_that_leaves_the_lanes_takes_its_draws_back():
    assert_matches(DrawsThenLeaves)


class Move(enum.Enum):
    LEFT, RIGHT = "l", "r"


class LoadedKernel:
    def __init__(self):
        self.wear = 0


class ChoosesObjects(Toy):
    def __init__(self):
        self.machines = [LoadedKernel(), LoadedKernel(), LoadedKernel()]

    def play(self, a):
        self.np_random.choice(self.machines, p=[0.5, 0.3, 0.2]).wear += a
        is_left = self.np_random.choice(list(Move)) is Move.LEFT
        return {"left": is_left, "wear": np.array([kernel.wear for kernel in self.machines])}


def test_choice_gives_the_object_itself():
    assert_matches(ChoosesObjects)


class Softmax(Toy):
    def play(self, a):
        weights = np.exp(self.np_random.normal(size=7))
        return {"x": self.np_random.choice(7, p=weights / weights.sum())}


def test_probabilities_need_sum_to_one_only_in_the_kernels_precision():
    with vecgpu.make_vec(Softmax, 500, "kernel", precision="float32") as envs:
        envs.reset(seed=0)
        assert set(envs.step(np.zeros(500, int))[-1]["x"]) == set(range(7))


def bulk_draws(rng):
    """Enough of each for the tails and wedges, and for every branch of the rejection methods."""
    n = 500
    return {
        "normal": rng.standard_normal(n),
        "narrow normal": rng.standard_normal(n, np.float32),
        "exponential": rng.standard_exponential(n),
        "narrow exponential": rng.standard_exponential(n, np.float32),
        "poisson": rng.poisson([0.3, 9.9, 10, 47.5, 1e6, 1e15], (n, 6)),
        "binomial": rng.binomial([9, 60, 61, 400, 3000, 10**9], [[0.03], [0.5], [0.8]], (n, 3, 6)),
        "gamma": rng.gamma([0.01, 0.7, 1, 1.01, 30], 2, (n, 5)),
        "beta": rng.beta([1e-200, 0.002, 0.5, 3], [1e-190, 0.001, 1, 0.5], (n, 4)),
        "geometric": rng.geometric([1e-4, 0.33, 0.34, 1], (n, 4)),
    }


class BulkDraws(Toy):
    def play(self, a):
        return bulk_draws(self.np_random)


def test_the_rare_paths_of_the_distributions_are_numpys():
    copies = 200
    with vecgpu.make_vec(BulkDraws, copies, "kernel") as envs:
        envs.reset(seed=0)
        ours = envs.step(np.zeros(copies, int))[-1]
    theirs = [bulk_draws(np.random.default_rng(seed)) for seed in range(copies)]
    for name in theirs[0]:
        np.testing.assert_array_equal(ours[name], [drawn[name] for drawn in theirs], name)
    for prefix in ("", "narrow "):
        assert ours[prefix + "normal"].min() < -3.66 and ours[prefix + "normal"].max() > 3.66
        assert ours[prefix + "exponential"].max() > 7.7


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", ["normal", "exponential"])
def test_the_measured_ziggurats_have_layers_of_one_area(name, dtype):
    inner, widths, heights = np.array(ziggurat(name, np.dtype(dtype))).T
    steps = 2.0 ** (23 if dtype is np.float32 else 52 + (name == "exponential"))
    areas = widths * steps * np.append(heights[-1], -np.diff(heights))
    np.testing.assert_allclose(areas, areas[0], rtol=1000 * np.finfo(dtype).eps)
    # A layer is certain up to the end of the one above it.
    np.testing.assert_allclose(inner[2:], widths[1:-1] / widths[2:] * steps, rtol=0, atol=4)


def test_only_a_kernel_that_draws_from_a_distribution_compiles_them():
    def text(env):
        return generate(program_of(env), "float64", cuda=False).text

    assert "ziggurat" in text(DrawsThenLeaves) and "ziggurat" not in text(OwnDraws)


def shuffled(items, shuffle):
    shuffle(items)
    return items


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
        "ranf": np.random.ranf() + np.random.sample(),
        "weighted choice": np.random.choice([1, 2, 4], 2, replace=False, p=[0.2, 0.3, 0.5]),
        "shuffle": shuffled(np.arange(3), lambda x: np.random.shuffle(x)),
        "permutation": np.random.permutation(3),
        "counts": (np.random.poisson(3), np.random.binomial(9, 0.3), np.random.geometric(0.2)),
        "located": (np.random.laplace(1, 2), np.random.logistic(1, 2), np.random.gumbel(1, 2)),
        "scaled": (np.random.exponential(2), np.random.rayleigh(2), np.random.lognormal(1, 2)),
        "shaped": (np.random.weibull(2), np.random.pareto(2), np.random.standard_gamma(2)),
        "gammas": (np.random.gamma(2, 3), np.random.beta(2, 3), np.random.chisquare(3)),
        "standard": (np.random.standard_exponential(), np.random.standard_cauchy()),
        "others": (np.random.standard_t(3), np.random.triangular(0, 1, 4)),
        "negative_binomial": np.random.negative_binomial(3, 0.4),
        "multinomial": np.random.multinomial(5, [0.2, 0.3, 0.5]),
        "dirichlet": np.random.dirichlet([1, 2]),
        "multivariate_normal": np.random.multivariate_normal([0, 1], [[2, 1], [1, 3]]),
        "python random": random.random(),
        "python uniform": random.uniform(1, 3),
        "python randint": random.randint(1, 3),
        "python randrange": random.randrange(1, 3),
        "python choice": random.choice([1, 5, 6]),
        "python gauss": random.gauss(1, 2),
        "python normalvariate": random.normalvariate(-1, 0.1),
        "python step": random.randrange(9, 2, -3),
        "python bits": random.getrandbits(2),
        "python choices": np.array(random.choices([1, 5, 6], [3, 0, 1], k=2)),
        "python even choices": random.choices((0.5, 2.0))[0],
        "python totals": random.choices(range(3), cum_weights=[1, 2, 5])[0],
        "python sample": np.array(random.sample(range(2, 7), 2)),
        "python shuffle": np.array(shuffled([1, 2, 4], lambda x: random.shuffle(x))),
        "python lognormvariate": random.lognormvariate(1, 2),
        "python expovariate": random.expovariate(3),
        "python gammavariate": random.gammavariate(2, 3),
        "python betavariate": random.betavariate(2, 3),
        "python weibullvariate": random.weibullvariate(2, 3),
        "python paretovariate": random.paretovariate(3),
        "python triangular": random.triangular(1, 5, 2),
        "masked Discrete": DISCRETE.sample(np.array([0, 1, 1, 0, 1], np.int8)),
        "weighted Discrete": DISCRETE.sample(probability=np.array([0.5, 0, 0.25, 0, 0.25])),
        "nested": NESTED.sample()["pair"][1],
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
    for space in (DISCRETE, BOX, INTEGER_BOX, MULTI_DISCRETE, MULTI_BINARY, NESTED):
        space.seed(0)
    yield
    np.random.set_state(saved[0])
    random.setstate(saved[1])


@pytest.mark.slow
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


def test_a_draw_that_kernels_lack_is_refused():
    assert "wald" in refusal(Exotic)
