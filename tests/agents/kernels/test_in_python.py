"""Worlds that leave their kernel mid-run go on with the same results."""

import json
from functools import partial

import numpy as np
import pytest

import vecgpu
from tests.agents.kernels.envs import SIZES, Line, Visitors
from tests.agents.pool.oracle import follow
from tests.conformance.engines import MODES


def default_mode(engine, count, **kwargs):
    kwargs |= {"device": engine.device, "output": "numpy", "count": count}
    engine.made.append(vecgpu.make_parallel_vec(Visitors, 19, **kwargs))
    return engine.made[-1]


@pytest.mark.slow_with("stand-in")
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


class Tipped(Line):
    def tip(self, agent):
        return agent

    def info(self, agent):
        return {"tip": self.tip(agent)}


def test_an_info_that_was_whole_in_the_kernel_keeps_its_fraction_in_python():
    with vecgpu.make_parallel_vec(Tipped, 2, count=3) as envs:
        envs.reset(seed=0)
        assert envs.vectorization_mode == "kernel"
        with pytest.warns(vecgpu.FallbackWarning):
            envs.set_attr("tip", lambda agent: json.loads(f"{agent}.5"))
            infos = envs.step(dict.fromkeys(envs.possible_agents, np.zeros(2, int)))[-1]
        assert infos["agent_1"]["tip"].tolist() == [1.5, 1.5]
