"""Worlds that leave their kernel mid-run go on with the same results."""

from functools import partial

import numpy as np
import pytest

import vecgpu
from tests.agents.kernels.envs import SIZES, Visitors
from tests.agents.pool.oracle import follow
from tests.conformance.engines import MODES


def default_mode(engine, count, **kwargs):
    kwargs |= {"device": engine.device, "output": "numpy", "count": count}
    engine.made.append(vecgpu.make_parallel_vec(Visitors, 19, **kwargs))
    return engine.made[-1]


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("mode", MODES)
def test_worlds_move_to_python_and_back(engine, count, mode, monkeypatch):
    envs = default_mode(engine, count, autoreset_mode=mode, info_space="auto")
    step, modes = envs.step, []

    def strict_now_and_then(actions):
        with np.errstate(all="raise" if len(modes) % 9 in (1, 2, 3, 6) else "warn"):
            results = step(actions)
        modes.append(envs.vectorization_mode)
        return results

    monkeypatch.setattr(envs, "step", strict_now_and_then)
    assert follow(envs, partial(Visitors, count), 18) >= 2 * envs.num_envs
    assert modes[:2] == ["kernel", "sync"] and "kernel" in modes[2:]
