"""What holds for any stack of wrappers."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.error import NoAsyncCallError, ResetNeeded

import vecgpu
from tests.conformance.engines import MODES, each_array, on_host, oracle
from tests.conformance.test_results import address
from tests.cuda import fake_cupy
from tests.cuda.fake_driver import Stream
from tests.cuda.stand_in import GpuTensor, start_counting, torch_stream
from tests.parity import assert_same
from tests.wrappers.helpers import Push, Shifts, assert_runs_alike, everything, run
from vecgpu import wrappers

pytestmark = pytest.mark.gymnasium_version

ACTIONS = np.full((4, 2), 0.25, np.float32)
ENDING = {"autoreset_mode": "SameStep", "max_episode_steps": 3}


def without_times(result):
    result = on_host(result)
    result[-1].get("episode", {}).pop("t", None)
    return result


def test_nothing_returned_is_ever_overwritten(make):
    envs = everything(make(Push, **ENDING))
    calls = [envs.reset, *[lambda: envs.step(ACTIONS), envs.info_struct] * 5, envs.reset]
    kept = [(result, on_host(result)) for result in (call() for call in calls)]
    for result, then in kept:
        assert_same(on_host(result), then)


def test_without_copy_every_step_returns_the_same_buffers(make):
    envs = everything(make(Push, copy=False, info_space="auto", **ENDING))
    envs.reset()
    first, second = (list(map(address, each_array(envs.step(ACTIONS)))) for _ in range(2))
    assert first == second


def test_results_keep_their_type(make):
    bare = make(Push, info_space="auto", **ENDING)
    envs = everything(bare)
    envs.reset()
    result, plain = envs.step(ACTIONS), bare.step(ACTIONS)
    assert set(map(type, each_array(result))) == {type(plain[0])}
    assert result[1].dtype == plain[1].dtype


def test_step_async_and_step_wait_make_one_step(make):
    ours, theirs = (everything(make(Push, **ENDING)) for _ in range(2))
    ours.reset(seed=0), theirs.reset(seed=0)
    with pytest.raises(NoAsyncCallError):
        ours.step_wait()
    for _ in range(4):
        ours.step_async(ACTIONS)
        assert_same(without_times(ours.step_wait()), without_times(theirs.step(ACTIONS)))


def test_a_refused_step_changes_nothing(make):
    ours, theirs = (everything(make(Push, **ENDING)) for _ in range(2))
    ours.reset(seed=0), theirs.reset(seed=0)
    with pytest.raises(ValueError, match="NaN"):
        ours.step(ACTIONS * np.nan)
    assert_same(without_times(ours.step(ACTIONS)), without_times(theirs.step(ACTIONS)))


def test_a_wrapped_env_keeps_the_envs_members(make):
    bare = make(Push, autoreset_mode="SameStep")
    with everything(bare) as envs:
        envs.reset(seed=3)
        envs.set_attr("x", 5.0)
        envs.synchronize()
        assert envs.get_attr("x") == envs.call("x") == (5.0,) * 4
        assert envs.np_random_seed == (3, 4, 5, 6)
        assert (envs.device, envs.autoreset_mode) == (bare.device, bare.autoreset_mode)
        assert envs.unwrapped is bare and envs.episode_count == 0
        assert not hasattr(envs, "alive")
    assert bare.closed


def test_episodes_that_began_before_the_wrapper_are_refused():
    bare = vecgpu.make_vec(Push, 4)
    bare.reset()
    envs = wrappers.RecordEpisodeStatistics(bare)
    with pytest.raises(ResetNeeded, match="wrapped env"):
        envs.step(ACTIONS)
    with pytest.raises(ResetNeeded, match="wrapped env"):
        envs.reset(options={"reset_mask": np.arange(4) > 1})


@pytest.mark.parametrize("mode", MODES)
def test_gymnasiums_own_vector_env_can_be_wrapped(mode):
    ours = everything(vecgpu.make_vec(Push, 4, autoreset_mode=mode))
    assert_runs_alike(ours, everything(oracle(Push, autoreset_mode=mode)))


def test_gymnasiums_wrappers_may_stand_between():
    bare = wrappers.NormalizeObservation(vecgpu.make_vec(Push, 4))
    envs = wrappers.ClipReward(gym.wrappers.vector.TransformReward(bare, lambda x: x + 50), 0, 9)
    assert run(envs, 1)[1].rewards.tolist() == [9] * 4
    assert envs.device == "cpu" and envs.obs_rms.count > 8
    with pytest.raises(AttributeError, match="step_async"):
        envs.step_async(ACTIONS)


def test_results_that_another_wrapper_converted_are_refused():
    converted = gym.wrappers.vector.TransformReward(vecgpu.make_vec(Push, 4), torch.tensor)
    with pytest.raises(TypeError, match="convert results outside"):
        run(wrappers.ClipReward(converted, -1, 1), 1)


def test_what_is_not_a_vector_env_is_refused():
    with pytest.raises(TypeError, match="wraps a vector env"):
        wrappers.FlattenObservation(Push())
    with pytest.raises(TypeError, match="as_vector_env"):
        wrappers.FlattenObservation(vecgpu.make_parallel_vec(Shifts, 1, "sync"))


def test_observations_that_left_their_space_are_refused():
    class Narrowed(gym.vector.VectorObservationWrapper):
        def observations(self, observations):
            return observations[:, :1]

    with pytest.raises(ValueError, match=r"shape \(1,\), and its space says \(3,\)"):
        wrappers.NormalizeObservation(Narrowed(vecgpu.make_vec(Push, 4))).reset()


@pytest.mark.slow
@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", MODES[:2])
@pytest.mark.parametrize("output", ["torch", "cupy"])
def test_on_cuda_a_step_is_a_few_launches_and_no_waiting(stand_in, output, mode, copy):
    settings = {"output": output, "autoreset_mode": mode, "copy": copy, "max_episode_steps": 3}
    envs = everything(vecgpu.make_vec(Push, 4, device="cuda", **settings))
    actions = fake_cupy.array(ACTIONS)
    actions = torch.tensor(ACTIONS).as_subclass(GpuTensor) if output == "torch" else actions
    envs.reset(), envs.step(actions)
    start_counting()
    for _ in range(5):
        envs.step(actions)
    names = [name for name, _ in stand_in.log]
    assert stand_in.waits == 0
    assert all(name.startswith("vg_") or name == "cumsum" for name in names)
    assert len(names) <= 5 * (22 if mode is MODES[0] else 27)


def test_on_cuda_all_work_follows_torchs_stream(stand_in):
    envs = everything(vecgpu.make_vec(Push, 4, device="cuda:1", **ENDING))
    envs.reset()
    start_counting()
    with torch_stream(Stream()) as side:
        envs.step(ACTIONS), envs.reset(options={"reset_mask": np.arange(4) > 1}), envs.statistics()
    assert {pointer for _, pointer in stand_in.log} == {side.ptr}
    assert stand_in.device == 0
    envs.step(ACTIONS)  # the stand-in raises if this does not wait for the other stream


def test_on_cuda_a_graph_replays_the_wrappers_too(engine):
    actions = engine.cupy(ACTIONS)
    cupy = pytest.importorskip("cupy")

    def made():
        bare = engine.make(Push, output="cupy", copy=False, **ENDING)
        stacked = wrappers.FrameStackObservation(wrappers.ClipAction(bare), 2)
        return wrappers.NormalizeReward(wrappers.NormalizeObservation(stacked))

    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        ours, theirs, timed = made(), made(), wrappers.RecordEpisodeStatistics(made())
        for envs in (ours, theirs, timed):
            envs.reset(seed=0), envs.step(actions)
        stream.begin_capture()
        result = ours.step(actions)
        with pytest.raises(RuntimeError, match="host's clock"):
            timed.step(actions)
        graph = stream.end_capture()
        for _ in range(5):
            graph.launch()
            assert_same(on_host(result), on_host(theirs.step(actions)))
