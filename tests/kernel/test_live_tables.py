"""Large arrays and frames that the caller holds, and may change between any two steps."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import vecgpu
from tests.kernel.envs import Base, pair, step_both
from tests.parity import assert_same


def program_of(envs):
    assert envs.vectorization_mode == "kernel"
    return envs._engine.recompiler.kernel.program


class Reads(Base):
    def __init__(self, table):
        self.table = table
        self.backwards = table.T[1, ::-3]

    def push(self, action):
        at = int(self.x * 1000) % 50_000
        self.row = self.table[at]
        return self.row[action] + self.table[7, 0] + self.backwards[at // 3] + self.table[:40].max()


def test_a_large_array_is_read_where_it_is():
    table = np.random.default_rng(0).random((50_000, 2)) / 8
    ours, theirs = pair(lambda: Reads(table))
    program = program_of(ours)
    for _ in range(3):
        step_both(ours, theirs)
        table[40:] *= 0.9
    assert program_of(ours) is program
    assert sum(guard.cost for guard in program.step_guards) < 50
    table[:40] += 1
    step_both(ours, theirs)
    rows = ours.get_attr("row")
    assert_same(rows, theirs.get_attr("row"))
    assert all(np.shares_memory(row, table) for row in rows)


class Folds(Base):
    def __init__(self, table):
        self.table = table

    def push(self, action):
        return self.table[action] / np.max(self.table[:100])


def test_what_is_worked_out_once_from_a_large_array_follows_it():
    table = np.linspace(1, 2, 100_000)
    ours, theirs = pair(lambda: Folds(table))
    for at in (99, 1):
        table[at] += 2
        step_both(ours, theirs)
    assert program_of(ours).live_tables


class Remembers(Base):
    def __init__(self, table):
        self.table = table
        self.row = table[0]

    def push(self, action):
        before, self.row = self.row[0], self.table[action + 1]
        return before


def test_a_view_that_is_read_in_a_later_step_follows_the_array():
    table = np.ones((10_000, 2))
    ours, theirs = pair(lambda: Remembers(table))
    for _ in range(2):
        step_both(ours, theirs)
        table *= 0.5
    with pytest.warns(vecgpu.FallbackWarning, match=r"keeps a view of `self\.table`"):
        vecgpu.make_vec(Remembers, 3, table=np.ones((1_000_000, 2)))


class Fails(Folds):
    def push(self, action):
        if self.table[0] < 0 and action:
            raise ValueError("negative")
        return self.table[action]


def test_a_call_is_taken_back_to_steps_that_saw_other_data():
    table = np.ones(100_000)
    ours, theirs = pair(lambda: Fails(table))
    for _ in range(3):
        step_both(ours, theirs)
        table *= 0.5
    table[0] = -1
    for envs in (ours, theirs):
        with pytest.raises(ValueError, match="negative"):
            envs.step(np.arange(19) // 10)
    assert_same(ours.get_attr("x"), theirs.get_attr("x"))


def test_a_narrowed_copy_is_rechecked_while_that_beats_python():
    table = np.ones(20_000)
    ours = vecgpu.make_vec(Fails, 19, precision="float32", table=table)
    before, _ = ours.reset(seed=0)
    table[:] = 4
    np.testing.assert_allclose(ours.step(np.zeros(19, int))[0] - before, 4, rtol=1e-6)
    assert not program_of(ours).live_tables
    with pytest.warns(vecgpu.FallbackWarning, match=r"(?s)self\.table.*next `reset`.*\"kernel\""):
        vecgpu.make_vec(Fails, 3, precision="float32", table=np.ones(200_000))


class Trades(Base):
    def __init__(self, df):
        self.df = df
        self.opens = df["Open"].to_numpy()
        self.own = df.reset_index(drop=True)

    def push(self, action):
        df, at = self.df, int(self.x * 100) % 200
        seen = df.iloc[at]["Close"] + df.loc[at + 5, "Volume"] + self.own["Close"].iloc[at]
        return (seen + self.opens[at] + df[["Open", "Close"]].iloc[at : at + 2].values[1, 0]) / 9


def frame():
    numbers = np.random.default_rng(0).random((2, 20_000))
    return pd.DataFrame({"Open": numbers[0], "Close": numbers[1], "Volume": 1})


def test_a_frame_follows_every_kind_of_write():
    # Each side has its own frame, so one that held a part of it would change where writes go.
    frames = frame(), frame()
    ours = vecgpu.make_vec(Trades, 19, precision="exact", df=frames[0])
    theirs = gym.vector.SyncVectorEnv([lambda: Trades(frames[1])] * 19)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    for change in [
        "df.loc[:, 'Volume'] = 2",
        "df.iloc[:300, :2] = 0.25",
        "df.iloc[:300, :2] = 0.75",
        "df['Close'] *= 2",
        "df.insert(0, 'Day', 'Monday')",
        "df.index -= 3",
        "df.columns = ['Day', 'Close', 'Open', 'Volume']",
    ]:
        for df in frames:
            exec(change, {"df": df})
        step_both(ours, theirs)
        assert program_of(ours).live_tables


class Looks(Base):
    def __init__(self, df):
        self.df = df

    def push(self, action):
        return self.df["Close"].iloc[action] + self.df.values[action, 0]


@pytest.mark.parametrize("columns", [["Open", "Close"], ["Close", "Volume"]])
def test_the_values_of_a_frame_follow_it(columns):
    df = frame()[columns].head(300).copy()
    ours, theirs = pair(lambda: Looks(df))
    for value in (0.5, 0.25):
        df.iloc[1, 0] = value
        step_both(ours, theirs)
    assert ours.vectorization_mode == "kernel"


def test_with_the_opt_in_a_frame_is_rechecked_at_reset():
    df = frame()
    ours, theirs = pair(lambda: Looks(df), vectorization_mode="kernel")
    df.iloc[1, 1] = 3.0
    assert_same(ours.reset(seed=1), theirs.reset(seed=1))
    step_both(ours, theirs)


class Writes(Folds):
    def push(self, action):
        if self.np_random.random() < 0.02:
            self.table[0] += 1
        return self.table[0] / 100


def test_a_write_by_one_copy_in_python_reaches_the_later_ones():
    tables = np.ones(100_000), np.ones(100_000)
    ours = vecgpu.make_vec(Writes, 19, precision="exact", table=tables[0])
    assert (tables[0] == 1).all()
    theirs = gym.vector.SyncVectorEnv([lambda: Writes(tables[1])] * 19)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    step_both(ours, theirs, 20)
    assert program_of(ours).live_tables and tables[0][0] == tables[1][0] > 1


def test_a_search_does_not_check_a_huge_array_for_every_copy():
    class Searches(Folds):
        def push(self, action):
            return float(np.searchsorted(self.table, self.x))

    with pytest.warns(vecgpu.FallbackWarning, match="rechecked for its order"):
        vecgpu.make_vec(Searches, 3, table=np.arange(1e6))
