import numpy as np
import pytest

import vecgpu
from tests.array_env import envs
from tests.conformance.engines import MODES
from tests.parity import assert_same
from tests.wrappers.helpers import run, step


def going_on(made, action=1):
    return [step(made, np.full(made.num_envs, action)) for _ in range(8)], made.np_random_seed


@pytest.mark.parametrize("mode", MODES[:2])
def test_a_snapshot_replays_here_and_in_a_new_env_on_the_host(engine, mode):
    settings = {"autoreset_mode": mode, "max_episode_steps": 3}
    walks = engine.make(envs.Walk, **settings)
    run(walks, 3)
    snapshot = walks.state_dict()
    expected = going_on(walks)
    for target in (walks, vecgpu.make_vec(envs.Walk, 4, **settings)):
        target.load_state_dict(snapshot)
        assert_same(going_on(target), expected)


def test_agents_that_are_out_stay_out():
    rows, other = (vecgpu.make_parallel_vec(envs.Race, 4).as_vector_env() for _ in range(2))
    run(rows, 3)
    assert 0 < rows.alive.sum() < 12
    other.load_state_dict(rows.state_dict())
    assert_same(going_on(other), going_on(rows))


class Other(envs.Walk):
    pass


def test_a_snapshot_that_does_not_fit_changes_nothing():
    walks, twin, other = (vecgpu.make_vec(env, 4) for env in (envs.Walk, envs.Walk, Other))
    run(walks, 2), run(twin, 2), other.reset()
    narrow, limited = twin.state_dict(), twin.state_dict()
    narrow["arrays"] |= {"elapsed": np.full(4, 7), "state.x": np.zeros(4, np.float32)}
    limited["env"]["max_episode_steps"] = 3
    for wrong, message in ((other.state_dict(), "Other"), (narrow, "float32"), (limited, "3")):
        with pytest.raises(ValueError, match=message):
            walks.load_state_dict(wrong)
    assert_same(going_on(walks), going_on(twin))


class Paid(envs.ThreeSteps):
    def __init__(self, pay):
        super().__init__()
        self.pay = pay

    def step(self, state, actions, random):
        return state, self.pay, False, False, {}


def test_a_snapshot_brings_what_was_set_and_refuses_other_parameters():
    paid = vecgpu.make_vec(Paid, 1, pay=1.0)
    paid.reset()
    first = paid.state_dict()
    paid.set_attr("pay", 2.0)
    second = paid.state_dict()
    for snapshot, pay in ((first, 1), (second, 2)):
        paid.load_state_dict(snapshot)
        assert paid.step([0])[1] == pay
    with pytest.raises(ValueError, match=r"'pay': 1\.0.*'pay': 3\.0"):
        vecgpu.make_vec(Paid, 1, pay=3.0).load_state_dict(second)


def test_a_version_1_snapshot_always_loads():
    both = np.ones(2, bool)
    counts = np.float32([[1], [2]])
    snapshot = {
        **{"version": 1, "num_envs": 2, "autoreset_mode": "NextStep"},
        **{"observation_space": ["float32[1]"], "action_space": ["int64[]"]},
        **{"is_running": True, "ended": ~both, "observations": [counts]},
        "env": {
            **{"class": "ThreeSteps", "possible_agents": None},
            **{"max_episode_steps": 5, "parameters": {}},
        },
        "assigned": {},
        "arrays": {
            **{"alive": both, "is_shown": both, "elapsed": np.int64([4, 2])},
            **{"streams": np.uint64([7, 8]), "state.count": counts},
        },
        "seeds": [5, 6],
    }
    loaded = vecgpu.make_vec(envs.ThreeSteps, 2, max_episode_steps=5)
    loaded.load_state_dict(snapshot)
    assert_same(loaded.state_dict(), snapshot)
    observations, _, terminations, truncations, _ = loaded.step([0, 0])
    assert observations.tolist() == [[2], [3]]
    assert (terminations.tolist(), truncations.tolist()) == ([False, True], [True, False])
