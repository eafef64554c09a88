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


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("text", ["1.5", '"thanks"', "null", "[1, 2]"])
def test_worlds_that_have_left_their_kernel_report_any_info(text, mode):
    def run(envs):
        envs.reset(seed=0)
        envs.set_attr("tip", lambda agent: json.loads(text) if agent else 7)
        actions = dict.fromkeys(envs.possible_agents, np.zeros(2, int))
        infos = [envs.step(actions)[-1]["agent_1"] for _ in range(5)]
        return [info.get("final_info", info)["tip"].tolist() for info in infos]

    with vecgpu.make_parallel_vec(Tipped, 2, count=3, autoreset_mode=mode) as envs:
        assert envs.vectorization_mode == "kernel"
        with pytest.warns(vecgpu.FallbackWarning):
            assert run(envs) == [[json.loads(text)] * 2] * 5
