"""Snapshots that version 1 wrote still load whole."""

import pickle
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.parity import assert_same
from tests.snapshots.envs import Drawer, Miner, Reader, Walkers
from tests.snapshots.test_stored_pickles import play
from vecgpu import wrappers

pytestmark = pytest.mark.gymnasium_version

# By case, the `state_dict()` of `under_way`, from CPython 3.11. Never write it again.
STORED = Path(__file__).with_name("snapshots-version-1.pickle")


def closing_over(env, held, num_envs):
    return vecgpu.make_vec(lambda: env(held), num_envs, "sync")


def worlds(mode, id=Walkers):
    envs = vecgpu.make_parallel_vec(id, 2, mode, max_episode_steps=6, precision="exact")
    return envs.as_vector_env()


def normalised():
    envs = wrappers.RecordEpisodeStatistics(vecgpu.make_vec("CartPole-v1", 2, "sync"))
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(envs))


RESCALED = [partial(gym.wrappers.RescaleObservation, min_obs=-1.0, max_obs=1.0)]
CASES = {
    "a generator": lambda: closing_over(Drawer, np.random.default_rng(0), 1),
    "a written argument": lambda: vecgpu.make_vec(Miner, 2, "sync", held=np.zeros(2)),
    "a config in a closure": lambda: closing_over(Reader, {"level": 2.0}, 2),
    "a lambda": lambda: vecgpu.make_vec(Reader, 2, "sync", wrappers=RESCALED, held={"level": 2.0}),
    "worlds in a kernel": partial(worlds, "kernel"),
    "worlds in Python": partial(worlds, "sync"),
    "mpe2's worlds": partial(worlds, "sync", "mpe/simple_v3"),
    "statistics": normalised,
}


def under_way(name):
    envs = CASES[name]()
    envs.reset(seed=0)
    play(envs, 3)
    return envs


def stored(name):
    return pickle.loads(STORED.read_bytes())[name]


def results(envs):
    return [step[:4] for step in play(envs, 9)]


@pytest.mark.parametrize("name", CASES)
def test_a_snapshot_of_version_1_goes_on(name):
    if name == "a lambda" and sys.version_info[:2] != (3, 11):
        pytest.skip("Version 1 has only the bytecode")
    envs = CASES[name]()
    envs.load_state_dict(stored(name))
    if name == "a written argument":  # which version 1 left to the caller
        envs.get_attr("held")[0][0] = 6
    assert_same(results(envs), results(under_way(name)), tolerance=1e-6)


@pytest.mark.parametrize(
    ("name", "mode", "id"),
    [
        ("worlds in a kernel", "sync", Walkers),
        ("worlds in Python", "kernel", Walkers),
        ("mpe2's worlds", "kernel", "mpe/simple_v3"),
    ],
)
def test_version_1_worlds_pass_to_the_other_engine(name, mode, id):
    envs = worlds(mode, id)
    envs.load_state_dict(stored(name))
    assert_same(results(envs), results(under_way(name)), tolerance=1e-5)
