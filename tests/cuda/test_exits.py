"""An env with exits steps on the CPU, and its results go to the GPU."""

import importlib

import numpy as np
import pytest

import vecgpu
from tests.conformance.engines import MODES, on_host
from tests.kernel.test_exits import COPIES, Maze, pair
from tests.parity import assert_same


@pytest.mark.parametrize("mode", MODES[:2])
def test_results_on_the_device_equal_pythons(engine, mode):
    cupy, (_, theirs) = importlib.import_module("cupy"), pair(Maze, mode)
    settings = {"max_episode_steps": 30, "autoreset_mode": mode, "device": "cuda"}
    with pytest.warns(vecgpu.FallbackWarning, match="Stepping on the CPU"):
        ours = vecgpu.make_vec(Maze, COPIES, output="cupy", **settings)
    assert_same(on_host(ours.reset(seed=0)), theirs.reset(seed=0))
    for actions in np.random.default_rng(0).integers(3, size=(40, COPIES)):
        result, expected = ours.step(engine.cupy(actions)), theirs.step(actions)
        assert all(isinstance(array, cupy.ndarray) for array in result[:4])
        *arrays, info = on_host(result)
        assert_same(arrays, [x.astype(y.dtype) for x, y in zip(expected[:4], arrays, strict=True)])
        assert_same(
            {key: info[key] for key in ("t", "_t")}, {x: expected[4][x] for x in ("t", "_t")}
        )
    assert ours._engine.exits.tally
    assert ours.vectorization_mode == "kernel"
    assert_same(ours.get_attr("visited"), theirs.get_attr("visited"))
