"""Wrappers are compiled with the env, as objects like any other."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.parity import assert_same, run_side_by_side

pytestmark = pytest.mark.gymnasium_version


def pair(id, stack, num_envs=19, autoreset_mode=AutoresetMode.NEXT_STEP, mode=None, **kwargs):
    settings = {"vector_kwargs": {"autoreset_mode": autoreset_mode}, "wrappers": stack, **kwargs}
    ours = vecgpu.make_vec(id, num_envs, mode, precision="exact", **settings)
    assert ours.vectorization_mode == "kernel"
    return ours, gym.make_vec(id, num_envs, "sync", **settings)


class Repeat(gym.Wrapper):
    """It sees the time limit within it, which counts the inner steps."""

    def __init__(self, env):
        super().__init__(env)
        self.bonus = 0.5
        self.calls = 0

    def step(self, action):
        total = self.bonus * self.np_random.random() + self.unwrapped.state[0]
        for _ in range(3):
            self.calls += 1
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


CONTINUOUS = [
    lambda env: wrappers.RescaleAction(env, np.float32([-1]), np.float32([3])),
    wrappers.ClipAction,
    lambda env: wrappers.TransformObservation(env, lambda x: 2 * x, env.observation_space),
    lambda env: wrappers.TransformReward(env, lambda reward: 0.1 * reward),
    lambda env: wrappers.ClipReward(env, -1.0, None),
    wrappers.TimeAwareObservation,
    wrappers.NormalizeObservation,
    wrappers.NormalizeReward,
    lambda env: wrappers.FrameStackObservation(env, 3),
    wrappers.FlattenObservation,
]


def test_a_stack_of_gymnasiums_wrappers():
    ours, theirs = pair("Pendulum-v1", CONTINUOUS, max_episode_steps=11)
    assert run_side_by_side(ours, theirs, 30)[1] > 0
    means = [rms.mean for rms in theirs.get_attr("obs_rms")]
    assert_same([rms.mean for rms in ours.get_attr("obs_rms")], means)
    assert_same(ours.state_arrays["NormalizeObservation.obs_rms.mean"], np.array(means))
    for envs in (ours, theirs):
        envs.set_attr("update_running_mean", False)
    run_side_by_side(ours, theirs, 5)


class Parts(gym.Env):
    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        cell=spaces.Discrete(3),
        more=spaces.Tuple([spaces.MultiDiscrete([3, 4]), spaces.Box(0, 1, (2,))]),
    )

    def observe(self, action):
        noise = self.np_random.random(2, np.float32)
        observation = {"cell": action, "more": (np.array([action, 3]), noise)}
        assert observation in self.observation_space
        assert not self.observation_space.contains({"cell": action + 3, "more": ()})
        assert not self.observation_space.contains(action)
        return observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(np.int64(1)), {}

    def step(self, action):
        return self.observe(action), 0.0, bool(action == 2), False, {}


@pytest.mark.parametrize("last", [[], [wrappers.FlattenObservation]], ids=["nested", "flat"])
def test_wrappers_on_nested_spaces(last):
    stack = [
        lambda env: wrappers.TimeAwareObservation(env, flatten=False, normalize_time=True),
        lambda env: wrappers.FrameStackObservation(env, 2, padding_type="zero"),
    ]
    spec = gym.envs.registration.EnvSpec("Parts-v0", Parts, max_episode_steps=4)
    assert all(run_side_by_side(*pair(spec, stack + last), 20))


def test_a_users_wrapper_between_time_limits(compilations):
    stack = [Repeat, lambda env: wrappers.TimeLimit(env, 4)]
    ours, theirs = pair("CartPole-v1", stack, max_episode_steps=8)
    assert run_side_by_side(ours, theirs, 20)[1] > 19
    for values in ([0.25] * 19, list(np.linspace(0, 1, 19).tolist()), [2.0] * 19):
        for envs in (ours, theirs):
            envs.set_attr("bonus", values)
        run_side_by_side(ours, theirs, 5)
    assert len(compilations) == 2
    for name in ("calls", "bonus", "state", "_elapsed_steps", "gravity"):
        assert_same(ours.get_attr(name), theirs.get_attr(name))


def test_an_ids_own_wrappers():
    extra = (wrappers.ClipReward.wrapper_spec(min_reward=0.0, max_reward=0.5),)
    entry_point = gym.spec("CartPole-v1").entry_point
    spec = gym.envs.registration.EnvSpec("Own-v0", entry_point, additional_wrappers=extra)
    ours, theirs = pair(spec, [])
    run_side_by_side(ours, theirs, 20)
    assert ours.step(np.zeros(19, int))[1].max() == 0.5


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_episode_statistics_use_a_real_clock(mode, monkeypatch):
    now = [0]
    ours, theirs = pair("CartPole-v1", [wrappers.RecordEpisodeStatistics], 19, mode)
    clocks = ours._engine.recompiler.kernel.program.clocks
    assert [clock.__name__ for clock in clocks] == ["perf_counter_ns"]
    clocks[lambda: now[0]] = clocks.popitem()[1]
    monkeypatch.setattr(
        wrappers.common, "time", type("Clock", (), {"perf_counter": lambda: now[0] / 1e9})
    )
    monkeypatch.setattr(ours._engine.recompiler.step_guards, "look_unchanged", lambda: True)

    def policy(observations):
        now[0] += 1_234_567
        return np.arange(19) % 2

    assert run_side_by_side(ours, theirs, 40, policy)[0] > 19
    for name in ("return_queue", "length_queue", "time_queue"):
        assert ours.get_attr(name) == theirs.get_attr(name)


def test_wrappers_follow_python_resets_failures_and_copies():
    stack = [Repeat, lambda env: wrappers.TimeLimit(env, 4)]
    ours, theirs = pair("CartPole-v1", stack, mode="kernel", max_episode_steps=8)
    run_side_by_side(ours, theirs, 2)
    with pytest.raises(vecgpu.CompileError):
        ours.set_attr("bonus", object())
    options = {"low": -0.2, "high": -0.1, "reset_mask": np.arange(19) % 2 == 0}
    assert_same(*(envs.reset(options=dict(options)) for envs in (ours, theirs)))
    twin = copy.deepcopy(ours)
    for step in range(6):
        actions = (np.arange(19) + step) % 2
        expected = theirs.step(actions)
        assert_same(ours.step(actions), expected)
        assert_same(twin.step(actions), expected)
