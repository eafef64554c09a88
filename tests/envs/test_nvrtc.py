"""NVRTC compiles each built-in env's CUDA text. That needs no GPU, and runs nothing."""

import re

import pytest

import vecgpu
from tests.agents.kernels.envs import Visitors
from tests.cuda.test_nvrtc import compiled_text
from vecgpu.api.checking import kernel_engine_of
from vecgpu.envs.mpe import SCENARIOS

pytestmark = pytest.mark.slow

LARGE_TAG = {"num_taggers": 200, "num_runners": 800}
CASES = [
    *((id, {"continuous_actions": False}, "sm_90") for id in SCENARIOS),
    *((id, {"continuous_actions": True}, "sm_75") for id in SCENARIOS),
    ("vecgpu/Tag-v0", {"max_cycles": 9}, "sm_90"),
    *(("vecgpu/Tag-v0", LARGE_TAG, architecture) for architecture in ("sm_75", "sm_90", "sm_120")),
    ("vecgpu/MultiCartPole-v0", {}, "sm_90"),
    ("vecgpu/MultiCartPole-v0", {"num_agents": 40, "precision": "float32"}, "sm_120"),
    (Visitors, {"count": 11}, "sm_90"),
]


@pytest.mark.parametrize(("env", "kwargs", "architecture"), CASES)
def test_nvrtc_compiles_every_launch(stand_in, env, kwargs, architecture):
    with vecgpu.make_parallel_vec(env, 2, "kernel", device="cuda", output="cupy", **kwargs) as envs:
        source = kernel_engine_of(envs).recompiler.kernel.source
    cubin, ptx = compiled_text(source.text, architecture)
    assert cubin.startswith(b"\x7fELF")
    launched = {launch.name for each in source.launches.values() for launch in each}
    assert set(re.findall(r"\.entry (\w+)", ptx)) == launched >= {"vg_step", "vg_reset", "vg_state"}
    assert source.temporary_bytes == 0
