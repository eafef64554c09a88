import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import vecgpu
from tests.conformance.engines import on_host
from tests.conformance.envs import Walk
from tests.conformance.test_actions import FORMS
from tests.parity import assert_same
from tests.wrappers.helpers import Push, assert_runs_alike, singly_wrapped
from vecgpu import wrappers

pytestmark = pytest.mark.gymnasium_version

WIDE = spaces.Box(-3, 3, (4, 2), np.float32)
PAIRS = {
    "clip": (wrappers.ClipAction, gym.wrappers.ClipAction),
    "rescale": (
        lambda envs: wrappers.RescaleAction(envs, -0.1, [1.3, 7]),
        lambda env: gym.wrappers.RescaleAction(env, -0.1, np.array([1.3, 7])),
    ),
}


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("name", PAIRS)
def test_actions_equal_gymnasiums_bit_for_bit(engine, make, name):
    wrap, single = PAIRS[name]
    ours, theirs = wrap(make(Push)), singly_wrapped(Push, single)
    assert_runs_alike(ours, theirs, actions=WIDE)
    for actions in (WIDE.sample() for _ in range(10)):
        given = engine.tensor(actions.copy())
        assert_same(on_host(ours.step(given)[0]), theirs.step(actions)[0])
        assert_same(on_host(given), actions)


@pytest.mark.parametrize("form", FORMS)
def test_actions_may_come_in_any_form(engine, form):
    envs = wrappers.RescaleAction(engine.make(Push), 0, 1)
    for wrapped, expected in ((wrappers.ClipAction(envs.env), [1, 0.3]), (envs, [2, 0.3])):
        wrapped.reset(seed=0)
        found = wrapped.step(FORMS[form](engine, np.array([[1, 0]] * 4)))[0]
        np.testing.assert_allclose(found[:, :2], [expected] * 4, 1e-6)


@pytest.mark.parametrize("name", PAIRS)
def test_bad_actions_are_still_refused(engine, make, name):
    envs = PAIRS[name][0](make(Push))
    envs.reset()
    with pytest.raises(ValueError, match=r"\(4, 2\).*\(2,\)"):
        envs.step(engine.tensor([0.0, 0.0]))
    with pytest.raises(ValueError, match="NaN"):
        envs.step(engine.tensor(np.full((4, 2), np.nan, np.float32)))
        envs.synchronize()


class Levels(Push):
    action_space = spaces.Box(0, 5, (2,), np.int32)


def test_whole_actions_are_clipped_but_not_rounded():
    envs = wrappers.ClipAction(vecgpu.make_vec(Levels, 1, "sync"))
    envs.reset(seed=0)
    assert envs.step([[-(2**40), 9]])[0][0, :2].tolist() == [0, 5]
    envs.reset()
    with pytest.raises(ValueError, match="fractional"):
        envs.step([[1.5, 1]])


class HalfOpen(Push):
    action_space = spaces.Box(np.float32([1, -np.inf]), np.float32([np.inf, 2]))


def test_an_axis_with_one_bound_is_shifted():
    envs = vecgpu.make_vec(HalfOpen, 1, "sync")
    envs = wrappers.RescaleAction(envs, [0, -np.inf], [np.inf, 0])
    envs.reset(seed=0)
    assert envs.step([[3, -3]])[0][0, :2].tolist() == [4, -1]


@pytest.mark.parametrize(
    ("env", "bounds", "message"),
    [
        (Walk, (0, 1), "Box actions"),
        (Levels, (0, 1), "floating-point"),
        (Push, (1, 1), "must be below"),
        (Push, (np.nan, 1), "must be below"),
        (Push, (0, [1, 2, 3]), r"shape \(2,\)"),
        (HalfOpen, (0, 1), "infinite where"),
    ],
)
def test_a_rescaling_that_makes_no_sense_is_refused(env, bounds, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wrappers.RescaleAction(vecgpu.make_vec(env, 2, "sync"), *bounds)
