import traceback

import numpy as np
import pytest
from gymnasium import error
from gymnasium.wrappers import vector as wrappers

from tests.conformance.engines import MODES, oracle
from tests.conformance.envs import ThreeSteps, Walk
from tests.parity import assert_same, run_side_by_side

pytestmark = [pytest.mark.optimised, pytest.mark.gymnasium_version]

STAY = np.zeros(4, np.int64)


@pytest.mark.slow_with("async")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_a_fault_names_its_copy_and_line_and_a_reset_recovers(engine, output, mode):
    envs = engine.make(ThreeSteps, output=output, autoreset_mode=mode)
    envs.reset()
    with pytest.raises(IndexError, match="off the board") as caught:
        envs.step([0, 0, 2, 0])
        envs.synchronize()
    assert 'raise IndexError("off the board")' in "".join(traceback.format_exception(caught.value))
    assert "copy 2" in str(caught.value) or engine.mode == "vector_entry_point"
    with pytest.raises(error.ResetNeeded):
        envs.step(STAY)
    with pytest.raises(error.ResetNeeded):
        envs.reset(options={"reset_mask": np.array([False, False, True, False])})
    envs.reset()
    assert envs.step(STAY)[0].tolist() == [[1]] * 4


def test_a_fault_in_a_reset_names_its_copy_and_another_reset_recovers(engine):
    envs = engine.make(ThreeSteps)
    envs.reset()
    with pytest.raises(RuntimeError, match="unlucky seed") as caught:
        envs.reset(seed=1299)
    assert "copy 1" in str(caught.value) or engine.mode == "vector_entry_point"
    with pytest.raises(error.ResetNeeded):
        envs.step(STAY)
    envs.reset(seed=0)
    assert envs.step(STAY)[0].tolist() == [[1]] * 4


def test_step_async_and_step_wait_make_one_step(engine):
    ours, theirs, actions = engine.make(Walk), oracle(Walk), STAY + 1
    ours.reset(seed=0), theirs.reset(seed=0)
    with pytest.raises(error.NoAsyncCallError):
        ours.step_wait()
    ours.step_async(actions)
    actions[:] = -1
    for call in (ours.reset, lambda: ours.step(STAY), lambda: ours.step_async(STAY), ours.render):
        with pytest.raises(error.AlreadyPendingCallError):
            call()
    assert_same(ours.step_wait(), theirs.step(STAY + 1))
    assert_same(ours.step(STAY), theirs.step(STAY))


def test_a_closed_env_refuses_work_and_its_results_live_on(engine):
    with engine.make(ThreeSteps, output="torch", copy=False) as envs:
        envs.reset()
        observations = envs.step(STAY)[0]
        envs.step_async(STAY)
    envs.close()
    assert envs.closed
    calls = (envs.reset, envs.render, envs.synchronize, envs.step_wait, lambda: envs.step(STAY))
    for call in (*calls, lambda: envs.get_attr("count")):
        with pytest.raises(error.ClosedEnvironmentError):
            call()
    assert observations.tolist() == [[2]] * 4


def test_attributes_can_be_read_and_set_mid_episode(engine):
    ours, theirs = engine.make(Walk), oracle(Walk)
    for envs in (ours, theirs):
        envs.reset(seed=0)
        envs.step(STAY)
    assert ours.get_attr("x") == theirs.get_attr("x")
    for envs in (ours, theirs):
        envs.set_attr("x", [0.0, 0.5, 1.0, 1.5])
    assert_same(ours.step(STAY), theirs.step(STAY))


class WithoutTimes(wrappers.RecordEpisodeStatistics):
    def step(self, actions):
        *result, infos = super().step(actions)
        infos.get("episode", {}).pop("t", None)
        return *result, infos


STACKS = {
    "statistics": lambda envs: wrappers.DictInfoToList(WithoutTimes(envs)),
    "rewards": lambda envs: wrappers.ClipReward(wrappers.NormalizeReward(envs), -2.0, 2.0),
    "observations": lambda envs: wrappers.NormalizeObservation(wrappers.FlattenObservation(envs)),
    "actions": lambda envs: wrappers.TransformAction(envs, np.negative),
}


@pytest.mark.slow_with("async")
@pytest.mark.parametrize("stack", STACKS)
def test_gymnasiums_vector_wrappers_work_on_top(engine, stack):
    ours, theirs = engine.make(Walk, max_episode_steps=6), oracle(Walk, max_episode_steps=6)
    assert sum(run_side_by_side(STACKS[stack](ours), STACKS[stack](theirs), 20)) > 4
