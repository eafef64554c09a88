"""Timestamps, their fields and their arithmetic, and strings that come from frames."""

import datetime

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import vecgpu
from tests.compiler.toy import Toy, refusal

ROWS = 400

pytestmark = pytest.mark.filterwarnings("ignore:.* is deprecated")


def market():
    """Its times reach both sides of 1970, and the ends of leap years and of centuries."""
    seconds = np.sort(np.random.default_rng(0).integers(-3 * 10**9, 5 * 10**9, ROWS - 4))
    edges = np.array(["1900-03-01", "2000-02-29", "2000-12-31", "2100-12-31"], "M8[s]")
    index = pd.DatetimeIndex(np.sort(np.concatenate([seconds.astype("M8[s]"), edges])))
    columns = {"price": np.arange(ROWS) / 4, "date": index.as_unit("ns")}
    return pd.DataFrame(columns | {"text": index.strftime("%d %B %Y")}, index)


class Calendar(Toy):
    def __init__(self, df):
        self.df = df
        self.local = pd.date_range("2021-03-20", periods=ROWS, freq="h", tz="Europe/Berlin")
        self.days = df.index.to_numpy("M8[D]")

    def start(self):
        self.t = int(self.np_random.integers(ROWS))

    def play(self, a):
        self.t = (self.t + 1) % ROWS
        df, t = self.df, self.t
        now = self.now = df.index[t]
        return {
            "day": (now.year, now.quarter, now.month, now.day, now.dayofyear, now.dayofweek),
            "clock": (now.hour, now.minute, now.second, now.isoweekday(), self.local[t].hour),
            "whole": (df.index.hour[t], df["date"].dt.month.iloc[t], df.index.weekday[-1]),
            "times": [df["date"].iloc[t], df.iloc[t].name, df.iloc[a : a + 2].index[1]],
            "numpy": [self.days[t], df.index.values[t], self.days[t] > self.days[a]],
            "converted": [pd.Timestamp(self.days[t]), self.days[t].astype("M8[h]").astype(int)],
            "now": now,
            "local": self.local[t],
            "text": df.iloc[t]["text"],
            "spelled": [str(now), now.strftime("%H:%M"), now.date()],
            "found": (df.loc[now, "price"], df.index.get_loc(now)),
            "classes": (isinstance(now, datetime.datetime), isinstance(now, tuple)),
        }


class Clock(Toy):
    def __init__(self):
        self.opening = datetime.datetime(2024, 2, 28, 22)
        self.end = pd.Timestamp("2024-03-01", tz="UTC")
        self.lead = pd.Timedelta("4h").as_unit("s")
        self.end = self.end.as_unit("s")  # adding to it gives a finer unit

    def start(self):
        self.now = self.opening
        self.stamp = self.end - self.lead
        self.seen = []

    def play(self, a):
        self.now += datetime.timedelta(hours=a, minutes=15)
        self.stamp = self.stamp + a * pd.Timedelta("20min")
        self.seen.append(self.now.date())
        left, gone = self.end - self.stamp, self.now - self.opening
        return {
            "now": (self.now, self.now.weekday(), self.now.day, self.stamp, left, gone),
            "spans": (left.total_seconds(), left.days, gone.seconds, left / pd.Timedelta("1h")),
            "order": (self.stamp >= self.end, self.seen[0] != self.seen[-1], self.now is None),
        }


def shown(infos):
    return {key: (x.dtype, repr(x.tolist())) for key, x in infos.items()}


def assert_reports_alike(factory, names, steps=25, between=lambda: None):
    theirs = gym.vector.SyncVectorEnv([factory] * 19)
    ours = vecgpu.make_vec(factory, 19)
    assert ours.reset(seed=0)[1] == theirs.reset(seed=0)[1]
    for step, actions in enumerate(np.random.default_rng(0).integers(6, size=(steps, 19))):
        assert shown(ours.step(actions)[-1]) == shown(theirs.step(actions)[-1])
        if step == 5:
            program = ours._engine.recompiler.kernel.program
            assert not getattr(program, "exits", ())
            for name in names:
                assert repr(ours.get_attr(name)) == repr(theirs.get_attr(name))
            between()
        if step == 15:
            ours.load_state_dict(ours.state_dict())
    assert ours.vectorization_mode == "kernel"


def test_the_times_and_strings_of_a_frame():
    df = market()

    def change():
        df.iloc[:, 1] += pd.Timedelta(days=40)
        df.iloc[: ROWS // 2, 2] = "changed"

    assert_reports_alike(lambda: Calendar(df), ["now"], between=change)


def test_times_as_state():
    assert_reports_alike(Clock, ["now", "stamp", "seen"])


class Missing(Toy):
    def __init__(self):
        self.dates = pd.Series(pd.to_datetime(["2020-01-01"] * 5 + [None]))

    def play(self, a):
        date = self.dates[a]
        return {"date": date, "year": -1 if pd.isna(date) else date.year}


def test_a_missing_time():
    assert_reports_alike(Missing, [])


class Dated(Toy):
    def __init__(self):
        self.df = market()
        self.dates = self.df["date"].to_numpy()


class Rounds(Dated):
    def play(self, a):
        return {"x": self.df.index[a].floor("h")}  # here


class Masks(Dated):
    def play(self, a):
        return {"x": self.dates[[a, 1]]}  # here


class Slices(Dated):
    def play(self, a):
        return {"x": self.df["text"].iloc[a][:2]}  # here


class Packs(Dated):
    def play(self, a):
        return {"x": np.array([self.df.index[a]]).shape[-1]}  # here


class Now(Dated):
    def play(self, a):
        return {"x": pd.Timestamp("now")}  # here


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (Rounds, "`.floor` of a time"),
        (Masks, "of a time"),
        (Slices, "string"),
        (Now, "Timestamp"),
        (Packs, "array"),
    ],
)
def test_the_rest_is_named(env, cause):
    assert cause in refusal(env)


class Interrupted(Clock):
    def play(self, a):
        if self.np_random.random() < 0.02:
            self.stamp = self.stamp.floor("h")
            self.now = self.now.replace(minute=0)
        return super().play(a)


def test_times_cross_to_python_and_back():
    theirs, ours = gym.vector.SyncVectorEnv([Interrupted] * 19), vecgpu.make_vec(Interrupted, 19)
    ours.reset(seed=0), theirs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(6, size=(25, 19)):
        assert shown(ours.step(actions)[-1]) == shown(theirs.step(actions)[-1])
        held = ours.apply(lambda env: env.unwrapped.now, [3])
        assert held == (theirs.envs[3].now,)
    assert ours.vectorization_mode == "kernel"
    assert ours._engine.recompiler.kernel.program.exits
