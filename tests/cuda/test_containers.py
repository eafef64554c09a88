"""Tables and lists of varying length on CUDA, where their room is final."""

import collections

import numpy as np
import pandas as pd
import pytest

import vecgpu
from tests.compiler.test_containers import Snake, Tables
from tests.compiler.test_references import Buses, Garden
from tests.compiler.toy import Toy
from tests.conformance.engines import oracle
from tests.cuda.test_nvrtc import compiled
from tests.parity import run_side_by_side


class Logs(Toy):
    def __init__(self):
        self.times = pd.date_range("2024-02-28", periods=64, freq="h")

    def start(self):
        self.last = collections.deque(maxlen=5)

    def play(self, a):
        self.last.append(a)
        now = self.times[sum(self.last)]
        return {"now": now, "day": now.day, "odd": [(x, x / 2) for x in self.last if x % 2]}


@pytest.mark.parametrize("env", [Tables, Snake, Garden, Logs])
def test_nvrtc_compiles_them(env):
    assert compiled(env, "float64", "sm_90")[0].startswith(b"\x7fELF")


def test_blackjack_equals_gymnasiums(engine):
    ours, theirs = engine.make("Blackjack-v1", num_envs=70), oracle("Blackjack-v1", num_envs=70)
    assert sum(run_side_by_side(ours, theirs, 8)) >= 70


@pytest.mark.slow
@pytest.mark.parametrize("env", [Garden, Buses])
def test_objects_by_reference_equal_pythons(engine, env):
    keywords = {"num_envs": 5, "max_episode_steps": 50}
    assert sum(run_side_by_side(engine.make(env, **keywords), oracle(env, **keywords), 200)) >= 15


class Hoarder(Toy):
    def start(self):
        self.hoard, self.greed = [], 1

    def play(self, a):
        self.hoard += [a] * (self.greed * a)
        return {"size": len(self.hoard)}


def test_the_room_needs_consent_and_is_a_fault_when_full(engine):
    with pytest.warns(vecgpu.FallbackWarning, match="128 items"):
        vecgpu.make_vec(Hoarder, 2, device="cuda", output="numpy").close()
    envs = engine.make(Hoarder, num_envs=2)
    envs.reset(seed=0)
    envs.set_attr("greed", 25)
    envs.step(np.array([0, 5]))
    with pytest.raises(MemoryError, match=r"`self\.hoard` has outgrown.*copy 1"):
        envs.step(np.array([0, 1]))
        envs.synchronize()


def test_times_and_lists_in_the_info_equal_pythons(engine):
    run_side_by_side(engine.make(Logs, num_envs=5), oracle(Logs, num_envs=5), 12)
