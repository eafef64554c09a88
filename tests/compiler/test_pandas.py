"""Frames and series that the env only reads."""

import numpy as np
import pandas as pd
import pytest

from tests.compiler.toy import Toy, assert_matches, refusal
from tests.parity import assert_kernel_matches
from vecgpu.introspect.objects import equal


def prices():
    rng = np.random.default_rng(0)
    close = rng.random(60)
    close[4] = np.nan
    columns = {"Open": rng.random(60, np.float32), "Close": close, "Volume": np.arange(60)}
    return pd.DataFrame(columns, index=range(2, 62))


class Trading(Toy):
    def __init__(self):
        self.df = prices()
        self.dated = self.df.assign(Day="Monday").reset_index(drop=True)
        self.closes = self.df["Close"]
        self.fees = pd.Series({"buy": 0.1, "sell": 0.2})
        self.features = ["Open", "Volume"]

    def start(self):
        self.t = 8

    def play(self, a):
        self.t += 1
        df, t = self.df, self.t
        row, mixed = df.iloc[t], self.dated.loc[t]
        self.kinds = row["Volume"], mixed["Volume"], df.loc[t, "Volume"], df.iloc[t, 0], row.Open
        try:
            missing = df.at[a, "Open"]
        except KeyError:
            missing = -1.0
        return {
            "cells": df.iat[t, 1]
            + self.closes[t]
            + self.closes.iloc[-a]
            + df.Open.values[t]
            + missing,
            "row": np.array(row) + df.values[t] + df.loc[t].to_numpy(np.float32),
            "some": mixed["Open"] + df.iloc[t][self.features].values + df.iloc[t, 1:].values,
            "window": df.iloc[t - 3 : t].values + df.loc[t - 2 : t, "Open"].values,
            "named": self.dated.loc[t - 1 : t, self.features].values,
            "mean": df["Close"].iloc[t - 8 : t].mean() + df.Close.max() - df["Volume"].min(),
            "text": self.dated.iloc[a]["Day"] == "Monday",
            "floats": np.array(mixed[self.features], np.float32) + mixed.values[:2].astype(float),
            "label": df.index[t] + df.iloc[a : a + 2].index[1] + row.name,
            "classes": isinstance(df, pd.DataFrame) + 2 * isinstance(row, (list, pd.DataFrame)),
            "missing": pd.isna(df["Close"].iloc[a]),
            "sizes": len(df) + df.shape[1] + len(df.columns) + ("Day" in self.dated.columns),
            "all": sum(row[name] for name in df.columns) + self.fees["sell"] + row.sum(),
        }


@pytest.mark.slow
def test_frames_are_tables():
    assert_matches(Trading)


class Writes(Trading):
    def play(self, a):
        self.df.loc[3, "Open"] = a  # here


class Rolls(Trading):
    def play(self, a):
        return {"x": self.closes.rolling(3).mean().iloc[a]}  # here


class KeepsRow(Trading):
    def play(self, a):
        self.row = self.df.iloc[a]  # here


class Searches(Trading):
    def play(self, a):
        return {"x": a in self.closes}  # here


@pytest.mark.parametrize("env", [Writes, Rolls, KeepsRow, Searches])
def test_the_rest_of_pandas_is_refused(env):
    assert "pandas" in refusal(env)


def test_frames_that_differ_only_in_labels_dates_or_strings_are_not_equal():
    frame = pd.DataFrame({"x": [1.0, 2.0], "name": ["a", "b"]}, pd.date_range("2020", periods=2))
    others = [
        frame.rename(columns={"x": "y"}),
        frame.set_axis(pd.date_range("2021", periods=2)),
        frame.assign(name=["a", "c"]),
        frame.assign(x=[1.0, 3.0]),
    ]
    assert [equal(frame, other) for other in others] == [False] * 4
    assert equal(frame, frame.copy()) and equal(frame, frame.copy(deep=False))


class Idioms(Trading):
    def play(self, a):
        self.t += 1
        window, mixed = self.df.iloc[self.t - 8 : self.t], self.dated.iloc[self.t]
        closes, row = window["Close"], self.df.iloc[self.t]
        return {
            "reduced": (closes.std(), np.std(closes), np.mean(closes), window["Volume"].std()),
            "whole": (self.closes.std(), np.max(self.closes), self.df["Open"].sum()),
            "scaled": (2 * (window["Open"] / row["Volume"] - 1)).copy().values,
            "frame": (window.copy().drop(columns="Close") * 0.5 + a).head(2).values,
            "row": (row.drop(["Close"]) + 1).values + mixed.drop("Day").astype(float).values[0],
            "objects": [mixed.to_dict(), mixed.tolist(), row.to_dict()["Open"]],
            "found": (mixed.get("Volume"), mixed.get("x", 0), "Day" in mixed, "x" in row.index),
            "sizes": (window.size, closes.size, window.empty, self.dated.drop("Day", axis=1).ndim),
        }


@pytest.mark.slow
def test_the_usual_idioms():
    assert_kernel_matches(Idioms, steps=20, vectorization_mode="kernel", tolerance=1e-12)
