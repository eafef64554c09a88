"""Data that the constructor makes alike for every copy is held once, and stays each one's own."""

import itertools
import pickle
import threading
import tracemalloc

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils import seeding

import vecgpu
from tests.kernel.envs import Base, pair, step_both
from tests.parity import assert_same

ROWS = 20_000
TABLE_BYTES = 8 * ROWS


class Priced(Base):
    def __init__(self):
        rng = np.random.default_rng(0)
        index = pd.date_range("2020-01-01", periods=ROWS, freq="h")
        self.df = pd.DataFrame({"close": rng.random(ROWS)}, index)
        self.closes = self.df["close"].to_numpy()
        self.fees = rng.random(ROWS)
        self.first_fees = self.fees[:2]

    def push(self, action):
        return self.df["close"].iloc[action] + self.closes[action] + self.first_fees[action]

    def spoil(self):
        self.df.iloc[0, 0] = self.fees[0] = 0.0
        return self.push(0)


class Numbered(Priced):
    numbers = itertools.count()

    def __init__(self):
        super().__init__()
        self.number = next(self.numbers)


@pytest.mark.parametrize(("env", "constructions"), [(Priced, 2), (Numbered, 200)])
def test_equal_tables_are_held_and_saved_once(env, constructions):
    vecgpu.make_vec(env, 3)
    tracemalloc.start()
    try:
        envs = vecgpu.make_vec(env, 200)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert envs.vectorization_mode == "kernel"
    assert len(envs._engine._factory.built) == constructions
    assert peak < 200 * TABLE_BYTES  # each copy has three, and the journal takes a hundred
    envs.reset(seed=0)
    assert len(pickle.dumps(envs.state_dict())) < 8 * TABLE_BYTES


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")  # the frames come to differ
@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("env", [Priced, Numbered])
def test_a_write_in_python_changes_only_that_copy(env, is_loaded):
    ours, theirs = pair(env)
    step_both(ours, theirs)
    if is_loaded:
        snapshot = pickle.loads(pickle.dumps(ours.state_dict()))
        ours = vecgpu.make_vec(env, 19, precision="exact")
        ours.load_state_dict(snapshot)
    assert ours.apply(lambda one: one.unwrapped.spoil(), [5]) == (theirs.envs[5].spoil(),)
    assert_same(ours.call("push", 0), theirs.call("push", 0))
    step_both(ours, theirs)


def test_python_gets_whole_copies_if_the_env_does_not_compile():
    class Spoils(Numbered):
        def push(self, action):
            self.df.iloc[0, 0] += action
            self.fees[0] += action
            return self.closes[0] + self.first_fees[0]

    with pytest.warns(vecgpu.FallbackWarning):
        ours = vecgpu.make_vec(Spoils, 6)
    theirs = gym.vector.SyncVectorEnv([Spoils] * 6)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    step_both(ours, theirs)


def test_a_table_with_a_second_name_stays_with_its_copy():
    held = []

    class Gives(Numbered):
        def __init__(self):
            super().__init__()
            self.spare = np.zeros(ROWS)
            held.append(self.spare[1:])

    ours, _ = pair(Gives, 6)
    for view, spare in zip(held, ours.get_attr("spare"), strict=False):
        assert np.shares_memory(view, spare)


def test_a_constructor_that_seeds_the_global_generator_runs_twice():
    class Seeds(Base):
        def __init__(self):
            np.random.seed(3)
            self.noise = np.random.rand(4)

    ours = vecgpu.make_vec(Seeds, 50)
    assert len(ours._engine._factory.built) == 2
    assert np.random.rand() == np.random.RandomState(3).rand(5)[4]


@pytest.mark.parametrize(
    "read", [lambda path: pd.Timestamp.now().year, lambda path: pd.Series([1]).to_csv(path)]
)
def test_one_that_tells_the_time_or_writes_with_pandas_runs_for_every_copy(read, tmp_path):
    path = str(tmp_path / "log.csv")

    class Reads(Base):
        def __init__(self):
            self.found = read(path)

    assert len(vecgpu.make_vec(Reads, 9)._engine._factory.built) == 9


class Endless(list):
    def __iter__(self):
        raise RuntimeError("it cannot be walked")

    def __deepcopy__(self, memo):
        raise RuntimeError("it cannot be cloned")


def test_what_the_kernel_never_reads_does_not_stop_it():
    pygame, figures = pytest.importorskip("pygame"), pytest.importorskip("matplotlib.figure")

    class Cluttered(Base):
        def __init__(self):
            self.seed = seeding.np_random()[1]
            self.things = pygame.Surface((2, 2)), threading.Lock(), Endless()
            self.axes = figures.Figure().subplots()

        def reset(self, *, seed=None, options=None):
            self.seed = seeding.np_random(seed)[1]
            return super().reset(seed=seed)

    ours, theirs = pair(Cluttered, 4)
    step_both(ours, theirs)
    assert ours.get_attr("seed") == theirs.get_attr("seed")
    assert len({id(things[0]) for things in ours.get_attr("things")}) == 4
    step_both(ours, theirs)
    assert ours.vectorization_mode == "kernel"


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")  # the frames come to differ
@pytest.mark.parametrize("env", [Priced, Numbered])
def test_a_write_to_a_frame_is_seen_after_many_exits_without_one(env):
    class Exits(env):
        def push(self, action):
            if self.np_random.random() < 0.3:
                self.df.head().to_dict()
                if self.x > 12:
                    self.df.iloc[:2, 0] = 0.125
            return super().push(action)

    ours, theirs = pair(Exits, 5)
    step_both(ours, theirs, 5)
    assert_same(ours.call("reset", seed=1), theirs.call("reset", seed=1))
    step_both(ours, theirs, 3)
    assert ours.vectorization_mode == "kernel"
    step_both(ours, theirs, 25)
    assert theirs.envs[0].closes[0] == 0.125
