"""Gymnasium's five classic-control envs, compiled from their installed source."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.parity import assert_same, run_side_by_side

pytestmark = [pytest.mark.optimised, pytest.mark.gymnasium_version]

COPIES, STEPS = 64, 1200


def balance_pole(obs):
    return (obs @ [0.1, 0.5, 10.0, 2.0] > 0).astype(np.int64)


def swing_up(obs):
    cos, sin, speed = obs.T
    energy = speed**2 / 30 + cos - 1
    hold = -10 * np.arctan2(sin, cos) - 2 * speed
    return np.where(cos > 0.9, hold, -4 * energy * np.sign(speed))[:, None].astype(np.float32)


GOAL_REACHING = {
    "CartPole-v1": balance_pole,
    "Pendulum-v1": swing_up,
    "Acrobot-v1": lambda obs: np.where(obs[:, 5] > 0, 2, 0),
    "MountainCar-v0": lambda obs: np.where(obs[:, 1] > 0, 2, 0),
    "MountainCarContinuous-v0": lambda obs: np.where(obs[:, 1:] > 0, 1, -1).astype(np.float32),
}
GOAL_TERMINATES = {"Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"}

every_env = pytest.mark.parametrize("env_id", GOAL_REACHING)
both_policies = pytest.mark.parametrize("reaches_goal", [False, True], ids=["random", "goal"])


def sync(env_id, num_envs, mode=AutoresetMode.NEXT_STEP, **kwargs):
    return gym.make_vec(env_id, num_envs, "sync", {"autoreset_mode": mode}, **kwargs)


@pytest.mark.slow_with("random", "SameStep", "Disabled")
@every_env
@both_policies
@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)
def test_whole_trajectories_are_identical_when_exact(env_id, mode, reaches_goal):
    ours = vecgpu.make_vec(env_id, COPIES, precision="exact", autoreset_mode=mode)
    assert ours.vectorization_mode == "kernel"
    policy = GOAL_REACHING[env_id] if reaches_goal else None
    terminations, truncations = run_side_by_side(ours, sync(env_id, COPIES, mode), STEPS, policy)
    assert terminations + truncations >= COPIES
    if reaches_goal and env_id in GOAL_TERMINATES:
        assert terminations >= 5 * COPIES
    elif reaches_goal:
        assert terminations == 0


@pytest.mark.slow_with("Acrobot-v1")
@pytest.mark.slow_with("random")
@every_env
@both_policies
def test_by_default_draws_are_identical_and_each_step_agrees_within_1e_12(env_id, reaches_goal):
    ours, theirs = vecgpu.make_vec(env_id, COPIES), sync(env_id, COPIES)
    theirs.action_space.seed(1)
    expected = theirs.reset(seed=1)
    assert_same(ours.reset(seed=1), expected)
    state, was_reset = ours.state_arrays["state"], np.zeros(COPIES, bool)
    for _ in range(STEPS):
        policy = GOAL_REACHING[env_id] if reaches_goal else lambda _: theirs.action_space.sample()
        actions = policy(expected[0])
        result, expected = ours.step(actions), theirs.step(actions)
        true_state = np.array([env.unwrapped.state for env in theirs.envs], np.float64)
        np.testing.assert_array_equal(state[was_reset], true_state[was_reset])
        np.testing.assert_allclose(state, true_state, rtol=0, atol=1e-12)
        np.testing.assert_allclose(result[1], expected[1], rtol=0, atol=1e-12)
        # Rounding to float32 can turn a difference of 1e-16 into one float32 ulp.
        np.testing.assert_allclose(result[0], expected[0], rtol=1.2e-7, atol=1e-12)
        assert_same(result[2:], expected[2:])
        state[:] = true_state
        was_reset = expected[2] | expected[3]


@every_env
def test_float32_halves_the_state_and_stays_close(env_id):
    ours = vecgpu.make_vec(env_id, COPIES, precision="float32")
    run_side_by_side(ours, sync(env_id, COPIES), steps=7, tolerance=2e-4)
    assert ours.state_arrays["state"].dtype == np.float32


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("CartPole-v1", {"sutton_barto_reward": True}),
        ("Pendulum-v1", {"g": 1.62}),
        ("MountainCar-v0", {"goal_velocity": 0.04}),
    ],
)
def test_constructor_arguments_reach_the_kernel(env_id, kwargs):
    ours = vecgpu.make_vec(env_id, 19, precision="exact", **kwargs)
    policy = None if env_id == "CartPole-v1" else GOAL_REACHING[env_id]
    run_side_by_side(ours, sync(env_id, 19, **kwargs), 250, policy)


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("CartPole-v1", {"low": 0.1, "high": 0.2}),
        ("Pendulum-v1", {"x_init": 0.1, "y_init": 3}),
        ("Acrobot-v1", {"low": -1, "high": 1}),
    ],
)
def test_reset_options_apply_to_that_reset_only(env_id, options):
    ours = vecgpu.make_vec(env_id, 19, precision="exact", max_episode_steps=4)
    theirs = sync(env_id, 19, max_episode_steps=4)
    assert_same(ours.reset(seed=5, options=options), theirs.reset(seed=5, options=options))
    for _ in range(12):
        actions = theirs.action_space.sample()
        assert_same(ours.step(actions), theirs.step(actions))


def test_bad_reset_options_move_nothing_in_a_named_kernel():
    ours = vecgpu.make_vec("CartPole-v1", 3, "kernel", precision="exact")
    theirs = sync("CartPole-v1", 3)
    ours.reset(seed=0), theirs.reset(seed=0)
    with pytest.raises(ValueError, match=r"must be lower than.*copy 0"):
        ours.reset(seed=9, options={"low": 1, "high": 0})
    assert_same(ours.step([0, 1, 0]), theirs.step([0, 1, 0]))


def test_bad_reset_options_leave_pythons_state_by_default():
    ours, theirs = vecgpu.make_vec("CartPole-v1", 3, precision="exact"), sync("CartPole-v1", 3)
    for envs in (ours, theirs):
        envs.reset(seed=0)
        with pytest.raises(ValueError, match="must be lower than"):
            envs.reset(seed=9, options={"low": 1, "high": 0})
    # Copy 0 was seeded again before it raised.
    assert_same(ours.reset(), theirs.reset())
    assert_same(ours.step([0, 1, 0]), theirs.step([0, 1, 0]))
    assert ours.vectorization_mode == "kernel"


@pytest.mark.parametrize("env_id", ["CartPole-v1", "MountainCar-v0"])
def test_render_draws_each_copy_as_gymnasium_does(env_id):
    ours = vecgpu.make_vec(env_id, 3, precision="exact", render_mode="rgb_array")
    theirs = sync(env_id, 3, render_mode="rgb_array")
    assert ours.vectorization_mode == "kernel"
    ours.reset(seed=0), theirs.reset(seed=0)
    for _ in range(3):
        assert_same(ours.step([0, 1, 1]), theirs.step([0, 1, 1]))
        assert_same(ours.render(), theirs.render())


def test_a_window_at_every_step_runs_python():
    with pytest.warns(vecgpu.FallbackWarning, match='render_mode="human"'):
        envs = vecgpu.make_vec("CartPole-v1", 2, render_mode="human")
    assert envs.vectorization_mode == "sync"
    with pytest.raises(vecgpu.CompileError, match='render_mode="human"'):
        vecgpu.make_vec("CartPole-v1", 2, "kernel", render_mode="human")
