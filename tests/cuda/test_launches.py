"""What a step queues and waits for, as counted by the stand-in."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded

import vecgpu
from tests.array_env import envs as array_envs
from tests.conformance.engines import MODES, each_array
from tests.conformance.envs import ThreeSteps, Walk
from tests.cuda import fake_cupy as cupy
from tests.cuda.envs import Board
from tests.cuda.fake_driver import Device, Stream
from tests.cuda.stand_in import (
    GpuTensor,
    as_tensor,
    heeds_record_stream,
    start_counting,
    torch_stream,
)
from tests.pool.envs import Scripted
from vecgpu import wrappers
from vecgpu.core.arrays import to_numpy
from vecgpu.core.devices import on_gpu

pytestmark = pytest.mark.usefixtures("stand_in")


def tensor(values):
    return torch.tensor(values).as_subclass(GpuTensor)


def plain_tensor(values):
    return as_tensor(cupy.array(values))


USUAL = [("torch", plain_tensor), ("cupy", cupy.array)]
TALK = "mpe/simple_speaker_listener_v4"
DECLARED = spaces.Dict(start=spaces.Box(0, 9, ()), never=spaces.Discrete(2))


def running(env=Walk, **kwargs):
    envs = vecgpu.make_vec(env, 4, **{"device": "cuda", **kwargs})
    envs.reset(seed=0)
    return envs


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", MODES[:2])
@pytest.mark.parametrize(("output", "give"), [("torch", tensor), *USUAL])
def test_a_step_is_one_launch_and_no_waiting(stand_in, output, give, mode, copy):
    envs = running(output=output, autoreset_mode=mode, copy=copy, max_episode_steps=3)
    actions = give([1, 0, -1, 1])
    start_counting()
    for _ in range(10):
        envs.step(actions)
    assert (stand_in.log, stand_in.waits) == ([("vg_step", 0)] * 10, 0)


def test_actions_that_need_a_cast_or_an_upload_do_not_wait_either(stand_in):
    envs = running()
    start_counting()
    envs.step(tensor([1.0, 0, 0, 0]))
    envs.step([1, 0, 0, 0])
    assert [name for name, _ in stand_in.log] == ["assign", "vg_step", "upload", "vg_step"]
    assert stand_in.waits == 0


def test_tensors_are_the_kernels_own_memory(monkeypatch):
    envs, actions, addresses = running(), tensor([1, 0, 0, 0]), set()
    launch = cupy.RawKernel.__call__

    def spy(kernel, grid, block, args):
        addresses.update(args[0].view(np.int64).tolist())
        launch(kernel, grid, block, args)

    monkeypatch.setattr(cupy.RawKernel, "__call__", spy)
    assert {x.data_ptr() for x in [actions, *each_array(envs.step(actions))]} <= addresses


@pytest.mark.parametrize(("output", "give"), USUAL)
def test_usual_actions_need_no_dlpack_and_no_change_of_stream(monkeypatch, output, give):
    envs, actions = running(output=output, copy=False), give([[1] * 4, [0] * 4])
    envs.step(actions[0])
    with monkeypatch.context() as patch:
        for holder, name in ((cupy, "from_dlpack"), (Stream, "use"), (Stream, "from_external")):
            patch.delattr(holder, name)
        envs.step(actions[1])
    assert envs.get_attr("steps") == (2,) * 4


@pytest.mark.parametrize(("output", "give"), USUAL)
def test_usual_actions_work_while_another_gpu_is_current(output, give):
    envs, actions = running(output=output, copy=False), give([0] * 4)
    with Device(1):
        envs.step(actions)
    assert envs.get_attr("steps") == (1,) * 4


@pytest.mark.parametrize(("give", "copy"), [(tensor, True), (plain_tensor, False)])
def test_work_follows_torchs_stream_and_each_new_one_waits_for_the_last(stand_in, give, copy):
    envs, actions = running(copy=copy), give([0] * 4)
    start_counting()
    envs.step(actions)
    with torch_stream(Stream()) as side:
        envs.step(actions), envs.step(actions)
    envs.step(actions)
    on_side = [("wait", side.ptr), ("vg_step", side.ptr), ("vg_step", side.ptr)]
    assert stand_in.log == [("vg_step", 0), *on_side, ("wait", 0), ("vg_step", 0)]
    assert stand_in.waits == 0


@pytest.mark.parametrize("output", ["torch", "cupy"])
def test_the_other_librarys_stream_is_ordered_on_both_sides_of_the_launch(stand_in, output):
    envs = running(output=output)
    with torch_stream(Stream()) as torchs, Stream() as cupys:
        ours, theirs = (torchs, cupys) if output == "torch" else (cupys, torchs)
        envs.synchronize()
        actions = cupy.array([0] * 4) if output == "torch" else tensor([0] * 4)
        start_counting()
        envs.step(actions)
    assert stand_in.log == [("wait", ours.ptr), ("vg_step", ours.ptr), ("wait", theirs.ptr)]


def test_a_cast_on_torchs_stream_is_waited_for_too(stand_in):
    envs, actions = running(output="cupy"), tensor([0.0] * 4).bfloat16()
    start_counting()
    with torch_stream(Stream()):
        envs.step(actions)
    assert [name for name, _ in stand_in.log] == ["wait", "wait", "assign", "vg_step", "wait"]


def test_downloads_of_strided_state_stay_on_torchs_stream(stand_in):
    envs = running("CartPole-v1")
    start_counting()
    with torch_stream(Stream()) as side:
        envs.get_attr("state"), envs.state_dict()
    assert {pointer for _, pointer in stand_in.log} == {side.ptr}


@pytest.mark.parametrize("is_warmed_up_there", [True, False])
def test_a_step_is_captured_on_torchs_stream_as_one_launch(stand_in, is_warmed_up_there):
    envs, actions, side = running(ThreeSteps, copy=False), plain_tensor([0] * 4), Stream()
    with torch_stream(side if is_warmed_up_there else Stream.null):
        envs.step(actions)
        envs.synchronize()
    start_counting()
    with torch_stream(side):
        side.begin_capture()
        observations = envs.step(actions)[0]
        graph = side.end_capture()
    graph.launch(), graph.launch()
    assert (stand_in.log, stand_in.waits) == ([("vg_step", 0)] * 2, 0)
    assert observations.tolist() == [[3]] * 4


@pytest.mark.parametrize("copy", [True, False])
def test_everything_else_is_on_torchs_stream_too(stand_in, copy):
    envs = running(info_space=DECLARED, copy=copy, autoreset_mode="Disabled")
    start_counting()
    with torch_stream(Stream()) as side:
        envs.step([0] * 4), envs.info_struct(), envs.get_attr("x"), envs.set_attr("x", 0.5)
        envs.reset(options={"x": 1.0, "reset_mask": tensor([True, False, False, True])})
    assert {pointer for _, pointer in stand_in.log} == {side.ptr}


@pytest.mark.parametrize("output", ["numpy", "torch", "cupy"])
def test_the_callers_device_and_stream_are_left_as_they_were(stand_in, output):
    on_first_gpu, chosen = cupy.array([1] * 4), Stream()
    with Device(1):
        chosen.use()
    envs = running(device="cuda:1", output=output, copy=False)
    envs.step(on_first_gpu)
    assert envs.get_attr("steps") == (1,) * 4
    assert envs.state_arrays["x"].device.id == 1
    assert stand_in.device == 0
    assert cupy.cuda.get_current_stream(1) is chosen


def test_a_faulty_copy_freezes_while_the_host_runs_ahead(stand_in):
    envs = running(ThreeSteps)
    stand_in.is_behind = True
    envs.step(tensor([0] * 4))
    envs.step(tensor([0, 0, 2, 0]))
    observations, rewards, terminated, _, infos = envs.step(tensor([0, 2, 0, 0]))
    assert observations.flatten().tolist() == [3, 2, 1, 3]
    assert rewards.tolist() == [1, 0, 0, 1]
    assert terminated.tolist() == infos["_count"].tolist() == [True, False, False, True]
    with pytest.raises(IndexError, match=r"copy 2 .*after 1 steps"):
        envs.synchronize()


RAISERS = {
    "synchronize": lambda envs: envs.synchronize(),
    "reset": lambda envs: envs.reset(),
    "close": lambda envs: envs.close(),
    "get_attr": lambda envs: envs.get_attr("count"),
    "set_attr": lambda envs: envs.set_attr("name", 1),
    "step": lambda envs: envs.step(tensor([0] * 4)),
}


@pytest.mark.parametrize("call", RAISERS)
def test_a_recorded_fault_is_raised_once_and_then_a_reset_is_needed(call):
    envs = running(ThreeSteps)
    envs.step(tensor([0, 2, 0, 0]))
    with pytest.raises(IndexError, match="copy 1"):
        RAISERS[call](envs)
    assert envs.closed == (call == "close")
    if not envs.closed:
        with pytest.raises(ResetNeeded):
            envs.step(tensor([0] * 4))
        envs.reset()
        envs.step(tensor([0, 0, 0, 2]))
        with pytest.raises(IndexError, match="copy 3"):
            envs.synchronize()


@pytest.mark.gymnasium_version
@pytest.mark.parametrize("output", ["torch", "cupy"])
@pytest.mark.parametrize("made_current", [torch_stream, lambda stream: stream])
def test_a_dropped_env_keeps_its_memory_until_its_kernels_are_done(stand_in, made_current, output):
    dropped, dropped_in_capture = (running(output=output)._engine for _ in range(2))
    memory = weakref.ref(dropped_in_capture.state_arrays()["x"].memory)
    start_counting()
    with made_current(Stream()) as side:
        side.begin_capture()
        del dropped_in_capture
        gc.collect()
        side.end_capture()
    assert stand_in.waits == 0 and memory() is not None
    del dropped
    gc.collect()
    assert stand_in.waits == 1 and memory() is None


def test_an_env_that_is_left_open_is_silent_at_exit():
    script = (
        "import pytest, vecgpu; from tests.cuda.stand_in import installed\n"
        "with installed(pytest.MonkeyPatch()):\n"
        "    envs = vecgpu.make_vec('CartPole-v1', 4, device='cuda')\n"
        "    pytest.kept = envs.itself = envs"
    )
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_state_that_cannot_fit_on_the_gpu_is_refused():
    with pytest.raises(MemoryError, match=r"the GPU's memory, 8\.0 GiB"):
        vecgpu.make_vec("CartPole-v1", 10**9, device="cuda")


@pytest.mark.parametrize("num_envs", [3, 300])
def test_large_temporaries_take_memory_by_the_copy_and_only_a_share(stand_in, num_envs):
    stand_in.total_memory = 1 << 22
    envs = vecgpu.make_vec(Board, num_envs, "kernel", device="cuda", output="numpy")
    kernel = envs._engine.recompiler.kernel
    each, taken = kernel.source.temporary_bytes, kernel._memory[0]["temporaries"].size
    assert 0 < taken <= min(num_envs * each, stand_in.total_memory / 16)
    assert (taken < num_envs * each) == (num_envs == 300)


RESULTS = {
    "kernel": lambda **x: vecgpu.make_vec(Walk, 4, **x),
    "declared": lambda **x: vecgpu.make_vec(Walk, 4, info_space=DECLARED, **x),
    "wrapped": lambda **x: wrappers.RecordEpisodeStatistics(
        wrappers.FlattenObservation(vecgpu.make_vec(Walk, 4, **x))
    ),
    "array": lambda **x: vecgpu.make_vec(array_envs.ThreeSteps, 4, library="cupy", **x),
    "agents": lambda **x: vecgpu.make_parallel_vec(TALK, 2, **x).as_vector_env(True),
}


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("kind", RESULTS)
def test_torch_owns_the_memory_of_tensors(kind, copy):
    envs = RESULTS[kind](device="cuda", copy=copy, autoreset_mode="SameStep")
    results = [envs.reset(seed=0), envs.step([0] * 4), envs.info_struct()]
    results += [envs.reset(options={"x": 0.5}), getattr(envs, "alive", None)]
    assert all(map(heeds_record_stream, each_array(results)))


@pytest.mark.parametrize("output", ["torch", "cupy"])
@pytest.mark.parametrize("kind", RESULTS)
def test_an_env_on_the_second_gpu_starts_nothing_on_the_first(stand_in, kind, output):
    envs = RESULTS[kind](device="cuda:1", output=output, autoreset_mode="Disabled")
    envs.reset(seed=0), envs.step([0] * 4), envs.state_dict(), envs.close()
    del envs
    gc.collect()
    assert (stand_in.started, stand_in.device) == ({1}, 0)


@pytest.mark.parametrize("copy", [True, False])
def test_a_python_envs_arrays_stay_on_the_named_gpu(stand_in, copy):
    with on_gpu(1):
        pair = cupy.array(np.array([0.25, 0.75], np.float32))
    settings = {"device": "cuda:1", "output": "cupy", "copy": copy}
    envs = vecgpu.make_vec(lambda: Scripted(pair), 2, "sync", **settings)
    envs.reset()
    observations = envs.step([0, 0])[0]
    assert observations.device.id == 1 and to_numpy(observations).tolist() == [[0.25, 0.75]] * 2
    assert stand_in.started == {1}


@pytest.mark.parametrize("copy", [True, False])
def test_a_python_env_can_give_cupy_results_on_any_gpu(copy):
    envs = running(ThreeSteps, vectorization_mode="sync", device="cuda:1", output="cupy", copy=copy)
    first, second = (envs.step(cupy.array(np.zeros(4)))[0] for _ in range(2))
    with Device(1):
        assert (first.tolist(), second.tolist()) == ([[1 if copy else 2]] * 4, [[2]] * 4)
