"""One instance stands for all copies only if the constructor is known to be deterministic."""

import argparse
import enum
import functools
import itertools
import random
import time
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import vecgpu
from tests.kernel.envs import Base, pair, step_both
from tests.parity import assert_kernel_matches, run_side_by_side
from vecgpu.factory.env_factory import env_factory_for
from vecgpu.introspect.reach import reach_of

COPIES = 40
made = 0


class Geared(Base):
    def __init__(self, gear=1):
        self.gear = gear

    def push(self, action):
        return self.gear


def gears(factory, **kwargs):
    """Each copy's gear, as the kernel uses it."""
    envs = vecgpu.make_vec(factory, COPIES, **kwargs)
    assert envs.vectorization_mode == "kernel"
    before, _ = envs.reset(seed=0)
    used = np.round(envs.step(np.zeros(COPIES, int))[0] - before)[:, 0].tolist()
    assert list(envs.get_attr("gear")) == used
    return used


def constructions(id):
    envs = vecgpu.make_vec(id, 5000)
    assert envs.vectorization_mode == "kernel"
    return len(envs._engine._factory.built)


# In all of these the first ten copies are alike, so comparing two would not tell.
TENS = [index // 10 for index in range(COPIES)]


def test_a_count_in_a_class_attribute():
    class Env(Geared):
        count = 0

        def __init__(self):
            super().__init__(Env.count // 10)
            Env.count += 1

    assert gears(Env) == TENS
    assert Env.count == COPIES


def test_a_count_in_a_global():
    def factory():
        global made
        made += 1
        return Geared((made - 1) // 10)

    assert gears(factory) == TENS


def test_a_count_in_a_closure():
    count = -1

    def factory():
        nonlocal count
        count += 1
        return Geared(count // 10)

    assert gears(factory) == TENS


def test_a_count_in_an_iterator_or_a_container():
    ids, log, tally = itertools.count(), [], np.zeros(1, int)

    def by_array():
        tally[0] += 1
        return Geared(int(tally[0] - 1) // 10)

    assert gears(lambda: Geared(next(ids) // 10)) == TENS
    assert gears(lambda: Geared(log.append(0) or (len(log) - 1) // 10)) == TENS
    assert gears(by_array) == TENS


@pytest.mark.parametrize(
    ("seed", "draw"),
    [
        (np.random.seed, lambda: int(np.random.rand() < 0.1)),
        (random.seed, lambda: int(random.random() < 0.1)),
    ],
)
def test_draws_from_a_global_generator_are_the_ones_gymnasium_would_get(seed, draw):
    class Env(Geared):
        def __init__(self):
            super().__init__(self.choose())

        def choose(self):
            return draw()

    seed(0)
    expected = [draw() for _ in range(COPIES)]
    assert expected[0] == expected[1] != max(expected)
    seed(0)
    assert gears(Env) == expected


@pytest.mark.parametrize(
    "draw",
    [
        lambda env: env.np_random.integers(2),
        lambda env: gym.spaces.Discrete(2).sample(),
        lambda env: np.random.default_rng().integers(2),
        lambda env: hash(str(time.perf_counter_ns())) % 2,
    ],
)
def test_unseeded_draws_differ_between_copies(draw):
    class Env(Geared):
        def __init__(self):
            super().__init__(int(draw(self)))

    for _ in range(6):
        assert set(gears(Env)) == {0, 1}


def test_a_generator_seeded_in_the_constructor_goes_on():
    class Env(Base):
        def __init__(self):
            self.reset(seed=7)

    ours, theirs = vecgpu.make_vec(Env, 3, "kernel"), gym.vector.SyncVectorEnv([Env] * 3)
    np.testing.assert_array_equal(ours.reset()[0], theirs.reset()[0])


def test_each_copy_keeps_the_map_that_it_drew():
    class Env(Base):
        def __init__(self):
            self.costs = np.random.rand(8, 8)

        def push(self, action):
            return self.costs[int(self.x) % 8, action]

    np.random.seed(0)
    ours = vecgpu.make_vec(Env, 19, precision="exact")
    np.random.seed(0)
    run_side_by_side(ours, gym.vector.SyncVectorEnv([Env] * 19), 30)


def test_four_pendulums_with_four_gravities():
    factories = [functools.partial(gym.make, "Pendulum-v1", g=g) for g in (1.62, 3.7, 9.81, 25)]
    ours = vecgpu.make_vec(factories, precision="exact")
    assert ours.vectorization_mode == "kernel"
    run_side_by_side(ours, gym.vector.SyncVectorEnv(factories), 250)


def test_factories_of_different_classes_run_as_python():
    factories = [Base, Geared, Base]
    with pytest.warns(vecgpu.FallbackWarning, match="different classes"):
        ours = vecgpu.make_vec(factories)
    run_side_by_side(ours, gym.vector.SyncVectorEnv(factories), 5)


def test_factories_with_different_time_limits_run_as_python():
    factories = [functools.partial(gym.make, "CartPole-v1", max_episode_steps=n) for n in (2, 3)]
    with pytest.warns(vecgpu.FallbackWarning, match="different time limits"):
        ours = vecgpu.make_vec(factories)
    run_side_by_side(ours, gym.vector.SyncVectorEnv(factories), 9)


@pytest.mark.parametrize(
    "id", ["CartPole-v1", "Acrobot-v1", Geared, lambda: gym.make("Pendulum-v1", g=5.0)]
)
def test_a_deterministic_constructor_runs_only_twice(id):
    assert constructions(id) == 2


def test_a_lambda_from_the_constructor_sees_its_own_copy():
    class Env(Base):
        def __init__(self):
            self.double = lambda: 2 * self.x

        def push(self, action):
            return self.double() % 1

    assert_kernel_matches(Env)
    ours, theirs = pair(Env)
    step_both(ours, theirs)
    assert ours.call("double") == theirs.call("double")


def test_state_that_cannot_fit_is_refused_with_the_limit():
    class Env(Base):
        def __init__(self):
            self.board = np.zeros((300, 300))

        def push(self, action):
            self.board[action, 0] += 1
            return 1.0

    with pytest.raises(MemoryError, match=r"the limit is this machine's memory, [\d.,]+ GiB"):
        vecgpu.make_vec(Env, 10**8)


def test_a_count_on_a_function():
    def factory():
        factory.calls += 1
        return Geared((factory.calls - 1) // 10)

    factory.calls = 0
    assert gears(factory) == TENS


class Dice:
    def __next__(self):
        return int(random.random() < 0.1)

    def __getitem__(self, key):
        return int(random.random() < 0.1)


class Level(enum.Enum):
    EASY = 0

    def roll(self):
        return int(random.random() < 0.1)


DICE, KINDS = Dice(), (Dice,)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: next(DICE),
        lambda: DICE["gear"],
        lambda: next(KINDS[0]()),
        lambda: Level.EASY.roll(),
    ],
)
def test_draws_behind_special_methods_tuples_and_enums_are_found(draw):
    random.seed(0)
    expected = [draw() for _ in range(COPIES)]
    assert expected[0] == expected[1] != max(expected)
    random.seed(0)
    assert gears(lambda: Geared(draw())) == expected


class Tupled(NamedTuple):
    gear: int


@dataclass(slots=True)
class Slotted:
    gear: int


@dataclass(frozen=True)
class Frozen:
    gear: int


@pytest.mark.parametrize("kind", [Tupled, Slotted, Frozen, SimpleNamespace, argparse.Namespace])
def test_a_config_object_does_not_make_every_copy_be_constructed(kind):
    config = kind(gear=3)

    def factory():
        return Geared(config.gear + Level.EASY.value)

    assert gears(factory) == [3] * COPIES
    assert constructions(factory) == 2


def test_lambdas_in_containers_and_defaults_see_their_own_copy():
    class Env(Base):
        def __init__(self):
            self.moves = {"near": [lambda: self.x % 1]}
            self.moves["far"] = lambda env=self: env.x % 3

        def push(self, action):
            return self.moves["near"][0]() + self.moves["far"]()

    ours, theirs = pair(Env)
    step_both(ours, theirs)
    assert ours.call("push", 0) == theirs.call("push", 0)


def rarely():
    return int(random.random() < 0.1)


class Coin(Geared):
    def __init__(self):
        super().__init__(rarely())


class Rules:
    @staticmethod
    def rule_1():
        return rarely()


RARELY = np.vectorize(lambda _: rarely(), otypes=[int])
COIN = EnvSpec("Coin-v0", Coin)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: getattr(Rules, f"rule_{len('a')}")(),
        lambda: int(RARELY(0)),
        lambda: gym.make("Coin-v0").unwrapped.gear,
    ],
)
def test_draws_that_the_code_does_not_name_are_found(draw, monkeypatch):
    monkeypatch.setitem(gym.registry, COIN.id, COIN)
    random.seed(0)
    expected = [rarely() for _ in range(COPIES)]
    assert expected[0] == expected[1] != max(expected)
    random.seed(0)
    assert gears(lambda: Geared(draw())) == expected


def test_a_constructor_may_reach_numpys_masked_constant():
    class Masked(Base):
        def __init__(self, missing=np.ma.masked):
            super().__init__()

    assert vecgpu.make_vec(Masked, 4).vectorization_mode == "kernel"


def test_a_count_in_a_file(tmp_path):
    path = str(tmp_path / "count.npy")

    def factory():
        count = int(np.load(path))
        np.save(path, count + 1)
        return Geared(count // 10)

    np.save(path, 0)
    assert gears(factory) == TENS


@pytest.mark.parametrize(
    "now", [lambda: np.datetime64("now"), lambda: np.array("today", "M8[D]")[()]]
)
def test_a_constructor_that_reads_numpys_clock_runs_for_every_copy(now):
    envs = vecgpu.make_vec(lambda: Geared(int(now().astype(int) > 0)), COPIES)
    assert len(envs._engine._factory.built) == COPIES


def test_other_registered_envs_are_not_looked_into(monkeypatch):
    """Code that names any `spec` also names `gymnasium.spec`, which leads to the registry."""
    ours, others = {"gear": 1}, {"gear": 2}
    for name, config in [("Ours-v0", ours), ("Others-v0", others)]:
        monkeypatch.setitem(gym.registry, name, EnvSpec(name, Geared, kwargs=config))
    factory = env_factory_for(lambda: Geared(**gym.spec("Ours-v0").kwargs), {})
    factory.instances(1)
    found = reach_of(factory).objects
    assert id(ours) in found
    assert id(others) not in found


def test_installed_packages_other_than_the_envs_are_not_looked_into():
    torch = pytest.importorskip("torch")

    class Env(Geared):
        def __init__(self):
            super().__init__(int(torch.nn.Linear(1, 1).bias > 0))

    factory = env_factory_for(Env, {})
    factory.instances(1)
    assert {code.co_filename for code in reach_of(factory).codes} <= {__file__, gym.core.__file__}
    assert set(gears(Env)) == {0, 1}
