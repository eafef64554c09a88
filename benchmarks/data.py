"""Envs with large tables: python benchmarks/data.py

What a table that each copy builds costs to make and to save, and how fast an env steps through a
frame that it is given. Each construction is measured in a process of its own.
"""

import argparse
import os
import pickle
import resource
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pandas as pd

import vecgpu

ROWS, WINDOW = 5000, 8
COLUMNS = ["Open", "High", "Low", "Close", "Volume"]


def market(rng, rows=ROWS):
    prices = 100 * np.exp(np.cumsum(rng.normal(0, 0.001, (rows, len(COLUMNS))), axis=0))
    return pd.DataFrame(prices, pd.date_range("2020-01-01", periods=rows, freq="h"), COLUMNS)


class Trading(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (WINDOW + 1,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, df, is_dated=False):
        self.df = df
        self.is_dated = is_dated

    def observe(self):
        closes = self.df["Close"].values[self.t - WINDOW : self.t]
        return np.append(closes, self.df.index[self.t].hour).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = int(self.np_random.integers(WINDOW, len(self.df) // 2))
        return self.observe(), {}

    def step(self, action):
        before = self.df.iloc[self.t]["Close"]
        self.t += 1
        reward = (action - 1) * (self.df.iloc[self.t]["Close"] - before)
        info = {"date": self.df.index[self.t]} if self.is_dated else {}
        return self.observe(), reward, self.t == len(self.df) - 1, False, info


class Repeatable(Trading):
    """Its constructor is known to give the same env every time."""

    def __init__(self):
        super().__init__(market(np.random.default_rng(0)))


class Numbered(Trading):
    """Its constructor has to run for every copy."""

    def __init__(self):
        super().__init__(market(np.random.default_rng(0)))
        self.name = os.urandom(4).hex()


def construct(env, count):
    vecgpu.make_vec(env, 3)  # so that the kernel is built
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    envs = vecgpu.make_vec(env, count)
    seconds = time.perf_counter() - started
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    assert envs.vectorization_mode == "kernel"
    small = vecgpu.make_vec(env, 256)
    small.reset(seed=0)
    saved = len(pickle.dumps(small.state_dict()))
    megabytes = grown / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"| {env.__name__} | {seconds:.2f} s | {megabytes:.0f} MB | {saved / 1e6:.2f} MB |")


def steps_per_second(envs, seconds):
    envs.reset(seed=0)
    actions, steps, started = envs.action_space.sample(), 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        envs.step(actions)
        steps += 1
    return steps * envs.num_envs / elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--construct", choices=["Repeatable", "Numbered"])
    args = parser.parse_args()
    if args.construct:
        construct(globals()[args.construct], args.copies)
        return
    print(f"| Env | make_vec, {args.copies:,} copies | Memory | Snapshot of 256 |")
    print("|---|---|---|---|", flush=True)
    for name in ("Repeatable", "Numbered"):
        command = [sys.executable, __file__, "--copies", str(args.copies), "--construct", name]
        subprocess.run(command, check=True)
    print(
        "\n| A frame of 40 MB as an argument, 1,024 copies | Steps/s | Over sync |\n|---|---|---|"
    )
    df = market(np.random.default_rng(0), 1_000_000)
    for label, is_dated in [("Numbers only", False), ("A timestamp in the info", True)]:
        ours = vecgpu.make_vec(Trading, 1024, df=df, is_dated=is_dated)
        theirs = gym.vector.SyncVectorEnv([lambda dated=is_dated: Trading(df, dated)] * 1024)
        fast, slow = (steps_per_second(envs, args.seconds) for envs in (ours, theirs))
        assert ours.vectorization_mode == "kernel"
        print(f"| {label} | {fast:,.0f} | {fast / slow:,.0f}x |")


if __name__ == "__main__":
    main()
