"""mpe2's own classes as kernels, against plain mpe2."""

import importlib
import re
from functools import partial

import pytest

import vecgpu
from tests.agents.pool.oracle import follow
from tests.cuda.test_nvrtc import compiled_text
from tests.parity import assert_same
from tests.snapshots.test_worlds import play
from vecgpu.api.checking import kernel_engine_of
from vecgpu.compiler.env import budget

SPREAD, TAG = "simple_spread_v4", "simple_tag_v4"
CONTINUOUS = {"continuous_actions": True}
slow = partial(pytest.param, marks=pytest.mark.slow)


def module(name):
    return importlib.import_module(f"mpe2.{name}")


def kernel_of(envs):
    """That of mpe2's own class, which must have no exits."""
    assert envs.vectorization_mode == "kernel"
    kernel = kernel_engine_of(envs).recompiler.kernel
    assert type(kernel.program.env.raw).__module__.startswith("mpe2.")
    assert not kernel.program.exits
    return kernel


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        (SPREAD, {}),
        slow(SPREAD, CONTINUOUS),
        slow(TAG, {}),
        slow("simple_speaker_listener_v4", {}),
    ],
)
def test_episodes_equal_mpe2s_bit_for_bit(name, kwargs):
    factory = module(name).parallel_env
    with vecgpu.make_parallel_vec(factory, 11, precision="exact", **kwargs) as envs:
        assert "env_step_lanes" in kernel_of(envs).source.own_text
        assert follow(envs, partial(factory, **kwargs), 52) == 22


@pytest.mark.parametrize(
    ("id", "name", "kwargs"),
    [
        (module("simple_v3").raw_env, "simple_v3", {}),
        slow("mpe/simple_v3", "simple_v3", {"benchmark_data": True}),
        slow(f"mpe/{SPREAD}", SPREAD, {"N": 2, "num_landmark_neighbors": 1, "curriculum": True}),
    ],
)
def test_the_raw_class_compiles_and_so_does_what_a_twin_lacks(id, name, kwargs):
    with vecgpu.make_parallel_vec(id, 11, autoreset_mode="SameStep", **kwargs) as envs:
        kernel_of(envs)
        assert follow(envs, partial(module(name).parallel_env, **kwargs), 26, tolerance=1e-6) == 11


@pytest.mark.slow
def test_one_that_takes_a_norm_is_equal_but_for_its_last_bit():
    plain = partial(module("simple_line_v2").parallel_env, N=2)
    with vecgpu.make_parallel_vec("mpe/simple_line_v2", 11, N=2) as envs:
        kernel_of(envs)
        assert follow(envs, plain, 26, tolerance=1e-6) == 11


@pytest.mark.parametrize("name", ["simple_world_comm_v3", "collect_treasure_v1"])
def test_those_that_do_not_compile_run_as_python(name):
    with pytest.warns(vecgpu.FallbackWarning), vecgpu.make_parallel_vec(f"mpe/{name}", 2) as envs:
        follow(envs, module(name).parallel_env, 3)
        assert envs.vectorization_mode == "sync"


def test_the_twin_takes_over_from_a_class_that_is_too_large(monkeypatch):
    monkeypatch.setattr(budget, "IN_ALL", 2000)
    factory = module("simple_v3").parallel_env
    with vecgpu.make_parallel_vec(factory, 3) as envs:
        assert envs.vectorization_mode == "kernel" and "positions" in envs.state_arrays
        assert follow(envs, factory, 26, tolerance=1e-5) == 3


def test_a_snapshot_of_the_twin_loads_into_a_kernel_of_the_class():
    twin = vecgpu.make_parallel_vec("mpe/simple_v3", 2)
    own = vecgpu.make_parallel_vec(module("simple_v3").parallel_env, 2)
    twin.reset(seed=0)
    play(twin, 3)
    own.load_state_dict(twin.state_dict())
    assert_same(play(own, 30), play(twin, 30), tolerance=1e-5)
    kernel_of(own)


@pytest.mark.slow
def test_nvrtc_compiles_one(stand_in):
    factory = module(SPREAD).parallel_env
    with vecgpu.make_parallel_vec(factory, 2, device="cuda", output="cupy") as envs:
        cubin, ptx = compiled_text(kernel_of(envs).source.text, "sm_90")
    assert cubin.startswith(b"\x7fELF")
    assert set(re.findall(r"\.entry (\w+)", ptx)) >= {"vg_step", "vg_reset"}
