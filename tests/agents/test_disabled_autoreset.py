"""The documented ways to reset the worlds that have ended, called after every step."""

import numpy as np
import pytest

import vecgpu
from tests.conformance.engines import on_host
from tests.parity import assert_same
from tests.snapshots.envs import Walkers
from vecgpu import wrappers

ENGINES = [("sync", "numpy"), ("async", "torch"), ("kernel", "numpy"), ("kernel", "torch")]


def make(mode, output):
    keywords = {"output": output, "autoreset_mode": "Disabled", "precision": "exact"}
    return vecgpu.make_parallel_vec(Walkers, 2, mode, **keywords)


def plain(steps):
    """After each step and any reset, what the slow walker of each world sees."""
    worlds, seen = [Walkers(), Walkers()], []
    for seed, world in enumerate(worlds):
        world.reset(seed=seed)
    for _ in range(steps):
        for world in worlds:
            world.step(dict.fromkeys(world.agents, 1))
            if not world.agents:
                world.reset()
        seen.append(np.array([world.observe(0) for world in worlds]))
    return seen


@pytest.mark.parametrize("options", [{}, {"level": "easy"}])
@pytest.mark.parametrize(("mode", "output"), ENGINES)
def test_by_agent(mode, output, options):
    with make(mode, output) as envs:
        envs.reset(seed=0)
        for expected in plain(7):
            envs.step(dict.fromkeys(envs.possible_agents, (1, 1)))
            seen, _ = envs.reset(options={"reset_mask": sum(envs.alive.values()) == 0, **options})
            assert_same(on_host(seen["slow"]), expected)


@pytest.mark.parametrize(("mode", "output"), ENGINES)
def test_by_row(mode, output):
    with make(mode, output) as worlds:
        envs = wrappers.RecordEpisodeStatistics(worlds.as_vector_env())
        envs.reset(seed=0)
        for expected in plain(7):
            _, _, terminations, truncations, _ = envs.step([1] * 4)
            seen, _ = envs.reset(options={"reset_mask": terminations | truncations})
            assert_same(on_host(seen[::2]), expected)
