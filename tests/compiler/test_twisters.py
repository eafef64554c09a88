"""`np.random`, `random` and an env's own `RandomState` or `Random` draw as they do in Python."""

import random
from random import choice, gauss

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.compiler.toy import Toy
from tests.parity import assert_same
from vecgpu.introspect import rngs
from vecgpu.kernel.host.streams import rewinding

COPIES = 19


def compiled(env, count=COPIES, **keywords):
    """A kernel, by default, with no line that runs in Python."""
    envs = vecgpu.make_vec(env, count, **keywords)
    assert envs.vectorization_mode == "kernel"
    assert not envs._engine.recompiler.kernel.program.exits
    return envs


def in_python(env, count=COPIES, max_episode_steps=2**62, **keywords):
    limited = [lambda: gym.wrappers.TimeLimit(env(), max_episode_steps)] * count
    return gym.vector.SyncVectorEnv(limited, **keywords)


def next_draws(rng):
    if isinstance(rng, random.Random):
        return rng.gauss(0, 1), rng.random()
    return rng.normal(), rng.choice(1000), rng.random()


def agree(scenario, *shared):
    """`scenario(make)` gives what it gives in Python, and leaves the generators as Python does."""

    def outcome(make):
        with rewinding(shared, with_globals=True):
            np.random.seed(1)
            random.seed(2)
            result = scenario(make)
            everyones = rngs.global_rng("numpy"), rngs.global_rng("random")
            return result, [next_draws(rng) for rng in (*shared, *everyones)]

    (ours, our_states), (theirs, their_states) = outcome(compiled), outcome(in_python)
    assert_same(ours, theirs)
    assert our_states == their_states


def played(envs, steps=30, look=lambda envs: None):
    """The caller draws before each step, and so often leaves a normal over."""
    results, count = [envs.reset(seed=3)], envs.num_envs
    for _ in range(steps):
        results += np.random.randn(), random.gauss(0, 1)
        results += envs.step(np.random.randint(envs.single_action_space.n, size=count)), look(envs)
        ended = results[-2][2] | results[-2][3]
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            results.append(envs.reset(options={"reset_mask": ended}))
    return results


def shuffled(rng, items):
    rng.shuffle(items)
    return items


# `randint`'s default, wherever that has 64 bits.
WIDE = int if np.dtype(np.long).itemsize == 8 else np.int64


def numpys_integers(rng, a):
    return {
        "unit": (rng.random(), rng.random_sample(2), rng.rand(), rng.rand(1, 2)),
        "uniform": (rng.uniform(3, -a), rng.uniform([0, 1], 4), rng.uniform(size=2)),
        "randint": (rng.randint(a + 1), rng.randint(-2, 3, size=2), rng.randint([1, 5], 6 + a)),
        "wide": [rng.randint(top, dtype=WIDE) for top in (2**32, 2**32 + 1)],
        "widest": (rng.randint(2**31), rng.randint(-(2**62), 2**62 + a, dtype=WIDE)),
        "narrow": (rng.randint(0, 5, 7, np.uint8), rng.randint(-3, 300, 3, np.int16)),
        "bools": (rng.randint(2, size=35, dtype=bool), rng.randint(9, dtype=np.int32)),
        "choice": (rng.choice(a + 1), rng.choice([0.5, 2, a]), rng.choice(np.arange(40), 3)),
        "words": rng.choice(["up", "down"]) == "up",
        "distinct": (rng.choice(9, 3, replace=False), rng.choice([4, a, 6], (1, 2), False)),
        "some": rng.choice(np.flatnonzero(np.arange(7) >= a), 2, replace=False),
        "weighted": (rng.choice(3, p=[0.2, 0.3, 0.5]), rng.choice(2, 3, p=[a / 5, 1 - a / 5])),
        "weighted and distinct": rng.choice([1, 2, 4], 2, replace=False, p=[0.05, 0.15, 0.8]),
        "permutation": (rng.permutation(4), rng.permutation([a, 2.5]), rng.permutation(np.eye(2))),
        "shuffle": (shuffled(rng, np.arange(35)), shuffled(rng, [a, 7, 8])),
    }


def numpys_distributions(rng, a):
    return {
        "normal": (rng.normal(1, a), rng.normal([0, 5], 0.5), rng.randn(), rng.randn(2, 1)),
        "standard": (rng.standard_normal(2), rng.standard_exponential(), rng.standard_cauchy()),
        "located": (rng.laplace(1, 2), rng.logistic(a, 2), rng.gumbel(1, 2)),
        "scaled": (rng.exponential(a), rng.rayleigh(2), rng.lognormal(1, 2)),
        "shaped": (rng.weibull(a), rng.pareto(2), rng.standard_gamma(a / 2)),
        "gammas": (rng.gamma([0.01, 1.01, 30], 3), rng.chisquare(3), rng.standard_t(3)),
        "beta": rng.beta([1e-200, 0.002, 0.5, 3], [1e-190, 0.001, 1, 0.5]),
        "triangular": rng.triangular(0, a, 6),
        "poisson": (rng.poisson(a), rng.poisson([9.9, 10, 47.5, 1e6])),
        "binomial": (rng.binomial(a, 0.3), rng.binomial([60, 61, 3000], [[0], [0.5], [0.8], [1]])),
        "vast binomial": rng.binomial(2 * 10**9, 0.5, 20),
        "geometric": (rng.geometric([1e-4, 0.33, 0.34, 1]), rng.negative_binomial(3, 0.4)),
        "multinomial": (rng.multinomial(a, [0.2, 0, 0.8]), rng.multinomial(900, [0.5, 0.5], 2)),
        "dirichlet": (rng.dirichlet([1, 2]), rng.dirichlet([0.05, 0.02], 2)),
    }


def pythons_draws(rng, a):
    return {
        "unit": (rng.random(), rng.uniform(1, a), rng.uniform(np.float32(0.1), 2)),
        "bits": (rng.getrandbits(a), rng.getrandbits(32), rng.getrandbits(33), rng.getrandbits(63)),
        "randint": (rng.randint(1, 1 + a), rng.randint(np.int64(0), 3), rng.randint(0, 2**40)),
        "randrange": (rng.randrange(a + 1), rng.randrange(9, 2, -3), rng.randrange(a, 20, 4)),
        "choice": (rng.choice([1, a, 6]), rng.choice(range(a + 1)), rng.choice([(1, 2), (3, a)])),
        "words": rng.choice(["up", "down"]) == "up",
        "choices": (rng.choices([1, 5, 6], [3, a, 0.5], k=2), rng.choices((0.5, 2.0))),
        "totals": rng.choices(range(3), cum_weights=[1, 2, 5]),
        "array of weights": rng.choices(range(2), np.float32([0.1, a])),
        "sample": (rng.sample([a, 7, 8], 2), rng.sample(range(2, 7), a), rng.sample(range(22), a)),
        "range": rng.sample(range(a + 2), 2),
        "large samples": (sum(rng.sample(range(85), 20)), sum(rng.sample(range(86), 20))),
        "shuffle": (shuffled(rng, [1, 2, 4]), shuffled(rng, [a, 7]), shuffled(rng, np.arange(35))),
        "normal": (rng.gauss(1, a), rng.normalvariate(-1, 0.1), rng.lognormvariate(1, 2)),
        "gammas": (rng.gammavariate(a / 2 + 0.5, 3), rng.betavariate(2, 0.3)),
        "tails": (rng.expovariate(3), rng.weibullvariate(2, 3), rng.paretovariate(3)),
        "triangular": (rng.triangular(1, 6, a + 1), rng.triangular()),
    }


TABLES = {
    numpys_integers: (np.random, np.random.RandomState),
    numpys_distributions: (np.random, np.random.RandomState),
    pythons_draws: (random, random.Random),
}


@pytest.mark.parametrize("whose", ["global", pytest.param("own", marks=pytest.mark.slow)])
@pytest.mark.parametrize("table", TABLES)
def test_every_draw_has_pythons_value_and_type(table, whose):
    module, kind = TABLES[table]

    class Env(Toy):
        def __init__(self):
            self.rng = module if whose == "global" else kind(random.getrandbits(32))

        def play(self, a):
            self.drawn = table(self.rng, a)

    def look(envs):
        with np.printoptions(floatmode="unique"):
            return repr(envs.get_attr("drawn"))

    agree(lambda make: played(make(Env), 40, look))


def test_a_stream_of_each_copys_own_gives_the_dtypes_of_numpys_global_one():
    def drawn(a):
        rng = np.random
        return {
            "randint": rng.randint(a + 1, size=2),
            "choice": rng.choice(a + 1, 2),
            "items": rng.choice([1, a], 2),
            "permutation": rng.permutation(3),
            "poisson": rng.poisson(a, 2),
            "multinomial": rng.multinomial(a, [0.5, 0.5]),
        }

    class Env(Toy):
        def play(self, a):
            return drawn(a)

    envs = compiled(Env, vectorization_mode="kernel")
    envs.reset(seed=0)
    infos = envs.step(np.ones(COPIES, int))[-1]
    assert all(infos[name].dtype == x.dtype for name, x in drawn(1).items())


class Drifts(Toy):
    """Its constructor draws too. Episodes end at different times."""

    def __init__(self):
        self.home = np.random.rand() + random.random()

    def reset(self, *, seed=None, options=None):
        self.x = self.home * np.random.ranf() + choice([0, 1]) + np.random.sample()
        return 0, {"x": self.x + np.random.randn() + gauss(0, 1)}

    def step(self, action):
        self.x += action + self.wind()
        return 0, self.x, bool(self.x > 12), False, {}

    def wind(self):
        return 0.25


class Gusts(Drifts):
    def wind(self):
        return np.random.normal() + random.random() if self.x > 3 else gauss(0, 1)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("env", [Drifts, Gusts])
def test_the_copies_and_the_caller_draw_in_gymnasiums_order(env, mode):
    agree(lambda make: played(make(env, autoreset_mode=mode, max_episode_steps=6)))


def test_only_a_step_that_draws_gives_up_its_lanes():
    kernels = [compiled(env)._engine.recompiler.kernel for env in (Drifts, Gusts)]
    assert ["env_step_lanes" in kernel.source.own_text for kernel in kernels] == [True, False]


class Seeds(Toy):
    def __init__(self):
        self.kept = np.random.RandomState(), random.Random()

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        random.seed(seed)
        for rng in self.kept:
            rng.seed(seed)
        self.new = np.random.RandomState(seed), random.Random(seed)
        return 0, {"fixed": np.random.RandomState(7).randn() * random.Random(-(2**40)).random()}

    def play(self, a):
        numpys = [np.random.randn(), self.kept[0].randn(), self.new[0].randn()]
        pythons = [random.gauss(0, 1), self.kept[1].gauss(0, 1), self.new[1].gauss(0, 1)]
        return {"x": np.array(numpys + pythons)}


def test_a_seed_restarts_a_generator_and_none_takes_new_entropy():
    agree(lambda make: played(make(Seeds), 5))
    envs, drawn = compiled(Seeds), []
    with rewinding([], with_globals=True):
        for _ in range(3):
            envs.reset(seed=0)
            envs.reset()
            drawn.append(envs.step(np.zeros(COPIES, int))[-1]["x"])
    assert len(np.unique(drawn)) == np.size(drawn)


def test_a_seed_that_numpy_refuses_raises_its_error():
    def scenario(make):
        with pytest.raises(ValueError, match="Seed must be between") as caught:
            make(Seeds).reset(seed=2**32 - 3)
        return str(caught.value.args[0])[:30]

    agree(scenario)
