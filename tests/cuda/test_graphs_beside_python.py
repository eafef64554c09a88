"""Calls that run in Python between the replays of a graph."""

import numpy as np
import pytest

from tests.conformance.engines import oracle
from tests.conformance.envs import ThreeSteps
from tests.cuda import fake_cupy
from tests.cuda.fake_driver import Stream
from tests.cuda.test_graphs import captured, started


class Trail(ThreeSteps):
    def __init__(self):
        super().__init__()
        self.trail, self.wage = np.zeros(2), 1.0

    def step(self, action):
        self.trail += self.wage
        observation, _, *rest = super().step(action)
        return observation, self.trail[0], *rest

    def bump(self):
        self.trail += 10

    def own_trail(self):
        return self.trail

    def fail(self):
        raise KeyError


@pytest.fixture(params=[None, "kernel"])
def replayed(stand_in, request):
    ours, theirs = started(Trail, request.param), oracle(Trail)
    theirs.reset(seed=0)
    actions = fake_cupy.zeros(4, np.int64)
    with Stream() as stream:
        ours.step(actions), theirs.step([0] * 4)
        graph, result = captured(stream, ours.step, actions)
        yield ours, theirs, graph, result


def failing_call(envs):
    with pytest.raises(KeyError):
        envs.call("fail")


def test_replays_follow_what_python_does_to_the_state(replayed):
    ours, theirs, graph, result = replayed
    calls = [
        lambda envs: envs.call("bump"),
        lambda envs: envs.set_attr("trail", [np.full(2, k, float) for k in range(4)]),
        lambda envs: envs.get_attr("trail"),
        failing_call,
    ]
    held = []
    for call in calls * 2:
        held += [call(ours), call(theirs)]
        graph.launch()
        assert result[1].tolist() == theirs.step([0] * 4)[1].tolist()
        assert np.array_equal(ours.get_attr("trail"), theirs.get_attr("trail"))
    assert not ours.get_attr("trail")[0].flags.writeable


@pytest.mark.parametrize(
    "call", [lambda envs: envs.set_attr("wage", 2.0), lambda envs: envs.call("own_trail")]
)
def test_a_replay_that_cannot_follow_is_an_error(replayed, call):
    ours, _, graph, _ = replayed
    held = call(ours)
    graph.launch()
    with pytest.raises(RuntimeError, match="did not step the env"):
        ours.synchronize()
    del held
    assert np.array_equal(ours.get_attr("trail"), np.ones((4, 2)))
