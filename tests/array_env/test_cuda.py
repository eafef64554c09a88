"""An ArrayEnv on CUDA: the example's raw kernel, streams, and faults that arrive late."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded

import vecgpu
from tests.array_env import envs
from tests.conformance.engines import CUDA_ENGINES, MODES, engine_fixture
from tests.cuda import fake_cupy
from tests.cuda.fake_driver import Stream
from tests.cuda.stand_in import GpuTensor, start_counting, torch_stream

engine = engine_fixture([replace(row, mode="array") for row in CUDA_ENGINES])


def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "array_env.py"))


@pytest.mark.slow
def test_the_examples_pucks_come_to_rest_when_they_are_steered(engine, capsys):
    engine.tensor(0)  # skips if this torch has no CUDA
    example()["main"](num_envs=130)
    drifting, steering = (line.split() for line in capsys.readouterr().out.splitlines())
    assert drifting[4] == "100," and float(drifting[6]) < -100
    assert int(steering[4].strip(",")) < 50 and float(steering[6]) > -5


def test_nvrtc_compiles_the_examples_kernel(stand_in):
    core = pytest.importorskip("cuda.core")
    program = core.Program(example()["SOURCE"], "c++", core.ProgramOptions(arch="sm_90"))
    assert b".text.slide" in program.compile("cubin").code


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", MODES[:2])
@pytest.mark.parametrize("output", ["torch", "cupy"])
def test_a_step_does_not_wait_and_stays_on_the_callers_stream(stand_in, output, mode, copy):
    settings = {"output": output, "autoreset_mode": mode, "copy": copy, "max_episode_steps": 2}
    pucks = vecgpu.make_vec(example()["Puck"], 4, device="cuda", **settings)
    pucks.reset(seed=0)
    with torch_stream(Stream()) if output == "torch" else Stream() as side:
        on_gpu = torch.ones(4, 2).as_subclass(GpuTensor)
        actions = on_gpu if output == "torch" else fake_cupy.zeros((4, 2))
        start_counting()
        for _ in range(3):
            pucks.step(actions), pucks.step(np.zeros((4, 2)))
    assert stand_in.waits == 0
    assert {pointer for _, pointer in stand_in.log} == {side.ptr}


class InPlace(envs.ThreeSteps):
    def reset(self, random, options):
        return {"count": random.uniform(shape=1)}, {}

    def step(self, state, actions, random):
        return state, actions, False, False, {}


def test_a_torch_env_works_on_torchs_stream_and_cupys_waits_for_it(stand_in):
    made = vecgpu.make_vec(InPlace, 4, device="cuda:1", output="cupy", library="torch")
    made.reset()
    with torch_stream(Stream()) as side:
        start_counting()
        rewards = made.step([0, 1, 2, 0])[1]
    assert {pointer for name, pointer in stand_in.log if name != "wait"} == {side.ptr}
    with rewards.device:
        assert rewards.tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("bad", [3, -1, 0.5, np.nan])
def test_a_bad_action_on_the_gpu_is_raised_later_and_needs_a_reset(engine, bad):
    made = engine.make(envs.ThreeSteps, output="cupy", library="cupy")
    made.reset()
    made.step(engine.cupy([0, 0, bad, 0]))
    with pytest.raises(ValueError, match="copy 2 is NaN, fractional or out of range"):
        made.synchronize()
    with pytest.raises(ResetNeeded):
        made.step([0] * 4)
    made.reset()
    assert made.step([0] * 4)[0].tolist() == [[1]] * 4


def test_a_later_step_raises_a_fault_once_it_shows(stand_in):
    made = vecgpu.make_vec(envs.ThreeSteps, 4, output="cupy", library="cupy")
    made.reset(), made.step(fake_cupy.array([0, 7, 0, 0]))
    with pytest.raises(ValueError, match="copy 1"):
        made.step([0] * 4)


def test_a_graph_capture_is_refused(stand_in):
    made = vecgpu.make_vec(envs.ThreeSteps, 4, output="cupy", library="cupy", copy=False)
    made.reset()
    with Stream() as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="cannot be captured"):
            made.step([0] * 4)
        stream.end_capture()


def test_a_numpy_env_can_give_results_on_the_gpu(engine):
    made = engine.make(envs.ThreeSteps, output="cupy", library="numpy")
    made.reset()
    assert made.step(engine.cupy([0] * 4))[0].get().tolist() == [[1]] * 4
