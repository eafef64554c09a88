"""`as_vector_env` over a kernel gives what it gives over the same class in Python."""

import importlib

import numpy as np
import pytest
from gymnasium import spaces

import vecgpu
from tests.agents.kernels.engines import make
from tests.agents.kernels.envs import Visitors
from tests.conformance.engines import MODES, on_host
from tests.parity import assert_same

pytestmark = pytest.mark.gymnasium_version

TALK = "mpe/simple_speaker_listener_v4"
INFOS = spaces.Dict(content=spaces.Discrete(2), pair=spaces.Box(0, 99, (2,)))


class Guests(Visitors):
    """The last acts as the others do, so padding can join them all."""

    def __init__(self):
        super().__init__()
        self.action_spaces["guest_2"] = spaces.Discrete(2)


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("id", [Guests, TALK])
def test_padded_and_marked_rows_equal_pythons(engine, id, mode):
    settings = {"autoreset_mode": mode, "info_space": INFOS, "max_episode_steps": 5}
    ours = make(engine, id, 3, **settings).as_vector_env(agent_indicator=True)
    theirs = vecgpu.make_parallel_vec(id, 3, "sync", **settings).as_vector_env(True)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0), 1e-5)
    theirs.action_space.seed(0)
    for _ in range(12):
        actions = theirs.action_space.sample()
        expected = theirs.step(actions)
        result = ours.step(engine.cupy(actions) if engine.is_cuda else actions)
        assert_same((*result, ours.alive), (*expected, theirs.alive), 1e-5)
        if mode.value == "Disabled" and (left := expected[2] | expected[3]).any():
            options = {"reset_mask": left}
            assert_same(ours.reset(options=options)[0], theirs.reset(options=options)[0], 1e-5)


def test_neither_view_waits_for_the_gpu(stand_in):
    cupy = importlib.import_module("cupy")
    envs = vecgpu.make_parallel_vec(TALK, 3, output="cupy", autoreset_mode="SameStep")
    flat = envs.as_vector_env(agent_indicator=True)
    flat.reset(seed=0)
    rows, own = cupy.array(np.full(6, 4)), cupy.array(np.ones(3, int))
    stand_in.waits = 0
    results = flat.step(rows), flat.alive
    envs.step(dict.fromkeys(envs.possible_agents, own)), envs.alive, envs.state()
    assert stand_in.waits == 0
    assert on_host(results)[0][0][1::2, -5:].tolist() == [[1, 0, 0, 0, 1]] * 3
