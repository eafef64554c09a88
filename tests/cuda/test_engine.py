"""The CUDA engine's own behaviour: on the stand-in, and on a GPU where there is one."""

import importlib
import itertools

import numpy as np
import pytest
import torch

import vecgpu
from tests.conformance.engines import MODES, on_host, oracle
from tests.conformance.envs import Echo, ThreeSteps, Walk
from tests.cuda.envs import Board, Everything, GridWorld
from tests.cuda.stand_in import as_tensor
from tests.cuda.test_nvrtc import CLASSIC
from tests.parity import assert_same, run_side_by_side
from vecgpu.device import gpu


@pytest.fixture
def cupy(engine):
    return importlib.import_module("cupy")


@pytest.fixture
def torch_on_gpu():
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")


@pytest.mark.parametrize("env", [*CLASSIC, GridWorld, Board, Everything])
def test_short_episodes_equal_gymnasiums_up_to_rounding(engine, env):
    settings = {"num_envs": 70, "max_episode_steps": 7, "autoreset_mode": MODES[1]}
    ours, theirs = engine.make(env, **settings), oracle(env, **settings)
    assert sum(run_side_by_side(ours, theirs, 16, tolerance=1e-5)) >= 140


def test_a_thread_steps_several_copies_if_their_temporaries_do_not_fit(engine, monkeypatch):
    monkeypatch.setattr(gpu, "_SHARE_FOR_TEMPORARIES", 1e-6)
    run_side_by_side(engine.make(Board, 300), oracle(Board, 300), 4)


def test_float32_stays_close_to_gymnasium(engine):
    ours = engine.make("Pendulum-v1", precision="float32")
    run_side_by_side(ours, oracle("Pendulum-v1"), 10, tolerance=1e-3)


def test_check_runs_on_the_device(engine):
    assert vecgpu.check(ThreeSteps, device="cuda", output="cupy").ok


@pytest.mark.parametrize(
    "bad", [np.int64(2), np.int8(-2), np.uint64(2**64 - 1), 0.5, np.float32("nan"), 2.0**64]
)
def test_bad_actions_on_the_device_are_found_there(engine, bad):
    envs, actions = engine.make(Walk, output="cupy"), np.zeros(4, type(bad))
    actions[2] = bad
    envs.reset(seed=0)
    envs.step(engine.cupy(actions))
    with pytest.raises(ValueError, match=r"copy 2.*out of range for Discrete"):
        envs.synchronize()
    assert envs.get_attr("steps") == (1, 1, 0, 1)


@pytest.mark.parametrize(("push", "bits"), [(np.nan, np.int8(0)), (np.nan, 0), (0.0, 256)])
def test_every_part_of_an_action_on_the_device_is_checked(engine, push, bits):
    envs = engine.make(Echo, 1)
    envs.reset()
    rest = engine.cupy([[0, 0]]), engine.cupy(np.full((1, 3), bits))
    with pytest.raises(ValueError, match="copy 0"):
        envs.step({"push": engine.cupy([[0.0, push]]), "rest": rest})


@pytest.mark.parametrize("output", ["torch", "cupy"])
def test_actions_are_read_in_place_only_if_that_is_right(engine, output):
    ours, theirs = engine.make(Walk, output=output, copy=False), oracle(Walk)
    ours.reset(seed=0), theirs.reset(seed=0)
    give = as_tensor if output == "torch" else lambda array: array
    values = np.array([1, -1, 0, 1, 1, 0, -1, -1])
    for dtype, part in itertools.product("qibd", [np.s_[:4], np.s_[1:5], np.s_[::2]]):
        found = ours.step(give(engine.cupy(values.astype(dtype)))[part])
        assert_same(on_host(found[0]), theirs.step(values[part])[0])
    for wrong in (values, values[:3], values[:4, None]):
        with pytest.raises(ValueError, match=r"must have shape \(4,\)"):
            ours.step(give(engine.cupy(wrong)))


def test_a_new_time_limit_reaches_a_step_with_usual_actions(engine):
    envs = engine.make(ThreeSteps, output="cupy", copy=False, max_episode_steps=9)
    actions = engine.cupy([0] * 4)
    envs.reset()
    assert envs.step(actions)[3].tolist() == [False] * 4
    envs.set_attr("_max_episode_steps", 2)
    assert envs.step(actions)[3].tolist() == [True] * 4


def test_state_arrays_are_live_cupy_arrays(engine, cupy):
    envs = engine.make(ThreeSteps)
    envs.reset()
    count = envs.state_arrays["count"]
    assert (type(count), count.shape) == (cupy.ndarray, (4, 1))
    count[2:] = 1
    assert envs.step([0] * 4)[0].tolist() == count.tolist() == [[1], [1], [2], [2]]


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize("mode", MODES[:2])
def test_a_step_replays_in_a_graph(engine, cupy, mode, dtype):
    settings = {"copy": False, "output": "cupy", "autoreset_mode": mode, "max_episode_steps": 4}
    replayed, stepped = engine.make(Walk, **settings), engine.make(Walk, **settings)
    actions = cupy.zeros(4, dtype)
    replayed.reset(seed=0), stepped.reset(seed=0)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        result = replayed.step(actions)
        graph = stream.end_capture()
        for step in range(12):
            actions.fill(step % 3 - 1)
            graph.launch()
            assert_same(on_host(result), on_host(stepped.step(actions)))


@pytest.mark.parametrize(("copy", "need"), [(True, "copy=False"), (False, "on its GPU")])
def test_a_capture_that_could_not_replay_is_refused(engine, cupy, copy, need):
    envs = engine.make(Walk, output="cupy", copy=copy)
    actions = cupy.zeros(4, np.int64) if copy else [0] * 4
    envs.reset(seed=0)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match=need):
            envs.step(actions)
        for call in (envs.reset, envs.synchronize, envs.state_dict):
            with pytest.raises(RuntimeError, match="waits for the GPU"):
                call()
        stream.end_capture()
    envs.step(actions)
    assert envs.get_attr("steps") == (1,) * 4


@pytest.mark.cuda
@pytest.mark.usefixtures("torch_on_gpu")
@pytest.mark.parametrize("dtype", [torch.int64, torch.bool], ids=["in-place", "cast"])
@pytest.mark.parametrize("is_warmed_up_there", [True, False])
def test_a_policy_and_a_step_replay_in_torchs_graph(dtype, is_warmed_up_there):
    replayed, stepped = (
        vecgpu.make_vec("CartPole-v1", 512, device="cuda", copy=False) for _ in "ab"
    )
    weights = torch.tensor([0.1, 0.0, 1.0, 0.0], device="cuda")

    def play(envs, observations):
        return envs.step(((observations * weights).sum(1) > 0).to(dtype))

    observations, side = replayed.reset(seed=0)[0], torch.cuda.Stream()
    expected = play(stepped, stepped.reset(seed=0)[0])
    torch.cuda.synchronize()
    # A first step outside the graph loads the kernel that casts actions.
    with torch.cuda.stream(side if is_warmed_up_there else None):
        play(replayed, observations)
    graph, episodes = torch.cuda.CUDAGraph(), 0
    with torch.cuda.graph(graph, stream=side):
        result = play(replayed, observations)
    for _ in range(100):
        graph.replay()
        expected = play(stepped, expected[0])
        assert_same(on_host(result), on_host(expected))
        episodes += int(expected[2].sum())
    assert episodes >= 512


@pytest.mark.cuda
@pytest.mark.usefixtures("torch_on_gpu")
@pytest.mark.parametrize("copy", [True, False])
def test_steps_queue_behind_torchs_work_on_alternating_streams(copy):
    ours, theirs = vecgpu.make_vec(Walk, 4, device="cuda", copy=copy), oracle(Walk)
    ours.reset(seed=0), theirs.reset(seed=0)
    streams, results = [torch.cuda.Stream(), torch.cuda.Stream()], []
    for step in range(8):
        with torch.cuda.stream(streams[step // 2 % 2]):
            actions = torch.zeros(4, dtype=torch.int64, device="cuda")
            torch.cuda._sleep(10**7)
            results.append(ours.step(actions.add_(1))[0]["place"].clone())
    torch.cuda.synchronize()
    for observations in results:
        assert_same(on_host(observations), theirs.step(np.ones(4, int))[0]["place"])


@pytest.mark.cuda
@pytest.mark.usefixtures("torch_on_gpu")
def test_record_stream_protects_a_result_that_another_stream_reads():
    envs, side = vecgpu.make_vec(ThreeSteps, 4, device="cuda"), torch.cuda.Stream()
    actions = torch.zeros(4, dtype=torch.int64, device="cuda")
    envs.reset()
    observations = envs.step(actions)[0]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        read = observations.clone()
    observations.record_stream(side)
    del observations
    envs.step(actions), envs.step(actions)
    torch.cuda.synchronize()
    assert read.tolist() == [[1]] * 4


@pytest.mark.cuda
@pytest.mark.usefixtures("torch_on_gpu")
def test_cupy_results_are_refused_in_torchs_graph():
    envs = vecgpu.make_vec(ThreeSteps, 4, output="cupy", copy=False)
    actions = importlib.import_module("cupy").zeros(4, np.int64)
    envs.reset(), envs.step(actions)
    refusal = pytest.raises(RuntimeError, match="another is being captured")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), refusal:
        envs.step(actions)
    assert envs.get_attr("count") == (1,) * 4


@pytest.mark.cuda
@pytest.mark.usefixtures("torch_on_gpu")
@pytest.mark.parametrize("copy", [True, False])
def test_a_python_env_can_give_tensors_on_the_gpu(copy):
    envs = vecgpu.make_vec(ThreeSteps, 4, "sync", device="cuda", copy=copy)
    envs.reset()
    first, second = (envs.step(torch.zeros(4, device="cuda"))[0] for _ in range(2))
    assert first.is_cuda
    assert (first.tolist(), second.tolist()) == ([[1 if copy else 2]] * 4, [[2]] * 4)
