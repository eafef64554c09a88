"""Fused kernels give NumPy's results, and NVRTC compiles them as CuPy writes them out."""

import numpy as np
import pytest

import vecgpu
from tests.array_env import envs as array_envs
from tests.conformance.engines import CUDA_ENGINES, MODES, engine_fixture
from tests.conformance.envs import Walk
from tests.cuda import fake_kernels, stand_in
from tests.cuda.nvrtc import compile_cuda
from tests.wrappers.helpers import Push, Shifts, everything, run
from vecgpu import wrappers
from vecgpu.core.arrays import Placement
from vecgpu.device.workspace import Workspace

engine = engine_fixture(CUDA_ENGINES)


def arithmetic(x, y):
    return x + y, x - 3, x * y, x / y, np.clip(x, 2, y), np.where(x >= y, x, 0.5), ~(x == y)


@pytest.mark.parametrize(
    "dtypes", [("f4", "f4"), ("f4", "f8"), ("u1", "u1"), ("i1", "u4"), ("i8", "f4")], ids=str
)
def test_a_kernel_promotes_and_rounds_as_numpy_does(engine, dtypes):
    random, work = np.random.default_rng(0), Workspace(Placement("cupy", 0), True)
    x, y = (
        random.uniform(low, 127, shape).astype(dtype)
        for low, shape, dtype in zip((0, 3), ((9, 1), (7,)), dtypes, strict=True)
    )
    outputs = tuple(work.output(k, (9, 7), float) for k in range(7))
    work.run(arithmetic, work.upload(x), work.upload(y), out=outputs)
    for found, expected in zip(outputs, arithmetic(x, y), strict=True):
        np.testing.assert_array_equal(work.read(found), np.broadcast_to(expected, (9, 7)))


class Normal(array_envs.ThreeSteps):
    def reset(self, random, options):
        return {"count": random.normal(shape=1)}, {}


def launch_every_kernel():
    for mode in MODES:
        cuda = {"output": "cupy", "autoreset_mode": mode, "max_episode_steps": 1}
        run(everything(vecgpu.make_vec(Push, 65, **cuda)), 1)
        run(wrappers.FlattenObservation(vecgpu.make_vec(Walk, 2, **cuda)), 1)
        rows = vecgpu.make_parallel_vec(Shifts, 1, "sync", **cuda).as_vector_env()
        run(wrappers.NormalizeReward(rows), 1)
        for env in (array_envs.Walk, array_envs.Echo, Normal):
            run(vecgpu.make_vec(env, 2, library="cupy", **cuda), 1)
    clipped = wrappers.ClipAction(wrappers.RescaleAction(vecgpu.make_vec(Push, **cuda), 0, 1))
    clipped.reset(), clipped.step(clipped._work.upload(np.zeros((1, 2))))


def as_cupy_writes_it(cupy, launch, suffix):
    """The text that CuPy would give NVRTC for a launch. It offers that only in private."""
    fake, dtypes, ranks = launch
    core, (inputs, outputs, operation, name, *_) = cupy._core._kernel, fake.given
    kernel = cupy.ElementwiseKernel(inputs, outputs, operation, f"{name}_{suffix}", **fake.kwargs)
    array, indexer, scalar = 1, 2, 3
    arguments = [
        core._ArgInfo(scalar, cupy._core._scalar.CScalar, dtype, 0, True, True)
        if rank is None
        else core._ArgInfo(array, cupy.ndarray, dtype, 2, False, True)
        for dtype, rank in zip(dtypes, ranks, strict=True)
    ]
    arguments.append(core._ArgInfo(indexer, cupy._core._carray.Indexer, None, 2, True, True))
    types = kernel._decide_params_type(dtypes[: kernel.nin], dtypes[kernel.nin :])[2]
    text = core._get_elementwise_kernel_code(
        tuple(arguments), types, kernel.params, operation, kernel.name, ""
    )
    return f"namespace launch_{suffix} {{{text}}}"


@pytest.mark.slow
def test_nvrtc_compiles_every_elementwise_kernel(monkeypatch):
    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr(fake_kernels, "launched", {})
    with monkeypatch.context() as patch, stand_in.installed(patch):
        launch_every_kernel()
    launches = list(fake_kernels.launched.values())
    written_by_hand = {"vg_pool", "vg_push_frame", "vg_remember_episodes", "vg_check_actions"}
    assert {kernel.name for kernel, *_ in launches} > {*written_by_hand, "vg_normal", "vg_rescale"}

    texts = [as_cupy_writes_it(cupy, launch, k) for k, launch in enumerate(launches)]
    text = "\n".join(["#include <cupy/carray.cuh>", *texts])
    (own,) = {kernel.kwargs["options"] for kernel, *_ in launches}
    headers = f"-I{cupy._core.core._get_header_dir_path()}"
    cubin, _, _ = compile_cuda(
        text, (*own, "--std=c++17", headers, "-arch=sm_90"), cupy.__version__
    )
    assert cubin.startswith(b"\x7fELF")
