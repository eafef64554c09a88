"""`state_dict`, `load_state_dict`, pickle and deepcopy."""

import copy
import pickle

import numpy as np
import pytest

from tests.conformance.engines import MODES, on_host
from tests.conformance.envs import ThreeSteps, Walk
from tests.parity import assert_same

pytestmark = [pytest.mark.optimised, pytest.mark.slow_with("async")]


@pytest.fixture(autouse=True)
def has_snapshots(engine):
    if engine.mode == "vector_entry_point":
        with pytest.raises(TypeError, match=r'no snapshots.*"sync"'):
            engine.make(Walk).state_dict()
        pytest.skip("refused")


def play(envs, steps=12, ended=None):
    """Its results, through several resets, and the copies that have ended last."""
    results = []
    for step in range(steps):
        if ended is not None and ended.any() and envs.autoreset_mode.value == "Disabled":
            results.append(on_host(envs.reset(options={"reset_mask": ended})))
        results.append(on_host(envs.step((np.arange(envs.num_envs) + step) % 3 - 1)))
        ended = results[-1][2] | results[-1][3]
    return results, ended


def awaiting_a_reset(engine, mode="NextStep"):
    envs = engine.make(Walk, 5, autoreset_mode=mode, max_episode_steps=4)
    envs.reset(seed=3)
    ended = None
    while ended is None or not ended.any():
        ended = play(envs, 1)[1]
    assert not ended.all()
    return envs, ended


@pytest.mark.parametrize("mode", MODES)
def test_a_replay_from_a_snapshot_gives_the_same_results(engine, mode):
    envs, ended = awaiting_a_reset(engine, mode)
    snapshot = envs.state_dict()
    expected = play(envs, ended=ended)
    fresh = engine.make(Walk, 5, autoreset_mode=mode, max_episode_steps=4)
    for target, saved in (envs, snapshot), (envs, snapshot), (fresh, pickle.dumps(snapshot)):
        target.load_state_dict(pickle.loads(saved) if type(saved) is bytes else saved)
        assert_same(play(target, ended=ended), expected)


@pytest.mark.gymnasium_version
@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_running_env_goes_on_alike_and_apart(engine, twin_of):
    envs, _ = awaiting_a_reset(engine)
    with twin_of(envs) as twin:
        assert twin.vectorization_mode == envs.vectorization_mode
        assert_same(play(twin), play(envs))


def test_a_snapshot_of_another_env_or_size_is_refused_with_nothing_changed(engine):
    envs, _ = awaiting_a_reset(engine)
    own = envs.state_dict()

    class Stroll(Walk):
        pass

    others = {
        "num_envs is 4": engine.make(Walk, 4, max_episode_steps=4).state_dict(),
        "observation_space": engine.make(ThreeSteps, 5).state_dict(),
        "class is .*Stroll": engine.make(Stroll, 5, max_episode_steps=4).state_dict(),
        "max_episode_steps is 9": engine.make(Walk, 5, max_episode_steps=9).state_dict(),
        "autoreset_mode": own | {"autoreset_mode": "SameStep"},
        "version 2": own | {"version": 2},
        "shape of ended": own | {"ended": own["ended"][:2]},
        "no 'is_running'": {k: v for k, v in own.items() if k != "is_running"},
        "not a snapshot": {"weights": 1},
    }
    expected = play(envs, 2), play(envs)
    envs.load_state_dict(own)
    play(envs, 2)
    for message, snapshot in others.items():
        with pytest.raises(ValueError, match=message):
            envs.load_state_dict(snapshot)
    assert_same(play(envs), expected[1])


def test_a_snapshot_mends_an_env_that_has_raised(engine):
    envs = engine.make(ThreeSteps)
    envs.reset(seed=0)
    envs.step([0] * 4)
    snapshot = envs.state_dict()
    with pytest.raises(IndexError):
        envs.step([0, 0, 2, 0])
        envs.synchronize()
    with pytest.raises(Exception, match=r"call reset\(\) before state_dict"):
        envs.state_dict()
    envs.load_state_dict(snapshot)
    assert envs.step([0] * 4)[0].tolist() == [[2]] * 4
