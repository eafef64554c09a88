"""The rows of `as_vector_env()`, whose agents leave, join late and come back."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.conformance.engines import MODES
from tests.parity import assert_same
from tests.wrappers.helpers import Shifts, run, step
from vecgpu import wrappers

pytestmark = [
    pytest.mark.usefixtures("stand_in"),
    pytest.mark.parametrize("output", ["numpy", "cupy"]),
    pytest.mark.parametrize("mode", MODES),
    pytest.mark.gymnasium_version,
]


def rows(mode, output):
    worlds = vecgpu.make_parallel_vec(Shifts, 2, "sync", autoreset_mode=mode, output=output)
    return worlds.as_vector_env()


def two_episodes(envs):
    return run(envs, 15 if envs.autoreset_mode is AutoresetMode.NEXT_STEP else 14)


def test_an_episode_is_one_life_of_an_agent(mode, output):
    envs = wrappers.RecordEpisodeStatistics(rows(mode, output))
    two_episodes(envs)
    assert envs.length_queue == envs.return_queue == (2, 2, 4, 4, 3, 7, 3, 7) * 2


def test_agents_that_are_out_add_nothing_to_the_statistics(mode, output):
    envs = wrappers.NormalizeReward(wrappers.NormalizeObservation(rows(mode, output)), gamma=1)
    steps = two_episodes(envs)
    seen = [*range(10, 13), *range(14, 18), *range(12, 17), *range(10, 18)] * 4
    seen += [] if mode is AutoresetMode.NEXT_STEP else [10] * 4  # a third episode has begun
    assert envs.obs_rms.count == pytest.approx(len(seen), abs=1e-3)
    assert envs.obs_rms.mean == pytest.approx(np.mean(seen), rel=1e-5)
    returns = [total for length in (2, 3, 4, 7) for total in (*range(1, length), 1)]
    assert envs.return_rms.count == pytest.approx(4 * len(returns), abs=1e-3)
    assert envs.return_rms.mean == pytest.approx(np.mean(returns), rel=1e-5)
    assert steps[1].observations[1] == 0 != steps[1].observations[0]


def test_a_stack_is_zero_while_its_agent_is_out_and_then_starts_afresh(mode, output):
    steps = two_episodes(wrappers.FrameStackObservation(rows(mode, output), 2))
    found = [x.observations[:3, :, 0].tolist() for x in steps if x.ended is not None]
    early, late, _ = zip(*found[:6], strict=True)
    assert early == ([10, 11], [11, 12], [0, 0], [14, 14], [14, 15], [15, 16])
    assert late == ([0, 0], [12, 12], [12, 13], [13, 14], [14, 15], [15, 16])
    if mode is AutoresetMode.SAME_STEP:
        assert steps[2].finals[0].tolist() == [[11], [12]]
    restarted = [x for x in steps if x.observations[2, 1] == 10][1]
    assert restarted.observations[:3, :, 0].tolist() == [[10, 10], [0, 0], [10, 10]]


def test_a_snapshot_knows_who_is_out(mode, output):
    def made():
        return wrappers.RecordEpisodeStatistics(
            wrappers.FrameStackObservation(rows(mode, output), 2)
        )

    envs, other = made(), made()
    run(envs, 3)
    other.load_state_dict(envs.state_dict())
    assert_same(*([step(each, [0] * 6)[:4] for _ in range(4)] for each in (other, envs)))
    assert other.length_queue == (2, 2, 4, 4, 3, 7, 3, 7)
