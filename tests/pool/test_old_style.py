"""Envs written for gym, or for no library at all."""

from collections import namedtuple

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

import vecgpu
from tests.parity import run_side_by_side
from tests.pool.envs import Scripted

pytestmark = pytest.mark.gymnasium_version

EnvInfo = namedtuple("EnvInfo", ["steps"])


class Modern(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.random(2), {}

    def step(self, action):
        self.steps += 1
        seen = self.np_random.random(2)
        return seen, float(action), bool(seen[0] < 0.2), False, {"steps": self.steps}


class Plain:
    """No base class, a `seed` method, and a namedtuple for its info."""

    observation_space, action_space = Modern.observation_space, Modern.action_space
    gear = 1

    def seed(self, seed=None):
        self.random = np.random.default_rng(seed)

    def reset(self):
        self.steps = 0
        return self.random.random(2)

    def step(self, action):
        self.steps += 1
        seen = self.random.random(2)
        return seen, float(action) * self.gear, seen[0] < 0.2, EnvInfo(self.steps)


class HalfPorted(Modern):
    def reset(self):
        return super().reset()[0]


class FourValues(Modern):
    def step(self, action):
        seen, reward, done, _, info = super().step(action)
        return seen, reward, done, info


def with_gyms_spaces():
    import gym

    class Old(Plain, gym.Env):
        observation_space = gym.spaces.Box(0, 1, (2,), np.float64)
        action_space = gym.spaces.Discrete(2)

    return Old()


def oracle(**kwargs):
    return gymnasium.make_vec(EnvSpec("Modern-v0", Modern), 3, "sync", **kwargs)


@pytest.mark.slow_with("async")
@pytest.mark.parametrize(
    "id",
    [Plain, HalfPorted, FourValues, with_gyms_spaces]
    + [EnvSpec("Old-v0", cls) for cls in (Plain, HalfPorted, FourValues, with_gyms_spaces)],
    ids=lambda id: getattr(id, "__name__", "registered"),
)
def test_an_old_style_env_equals_its_modern_twin(make, id):
    ours = make(id, 3, max_episode_steps=4)
    assert all(run_side_by_side(ours, oracle(max_episode_steps=4), 40))


def test_gyms_own_cartpole_with_its_time_limit(make):
    def cartpole():
        import gym

        return gym.make("CartPole-v1", max_episode_steps=15, disable_env_checker=True)

    theirs = gymnasium.make_vec("CartPole-v1", 3, "sync", max_episode_steps=15)
    assert all(run_side_by_side(make(cartpole, 3), theirs, 100, tolerance=1e-6))


@pytest.mark.parametrize(
    ("info", "flags"),
    [
        (None, [True, False]),
        ({"TimeLimit.truncated": True}, [False, True]),
        (namedtuple("Info", "timeout")(True), [False, True]),
    ],
)
def test_done_is_split_as_gym_meant_it(info, flags):
    class Env(Plain):
        def step(self, action):
            return np.zeros(2), 0, 1, info

    envs = vecgpu.make_vec(Env, 1, "sync")
    envs.reset(seed=0)
    assert [flag[0] for flag in envs.step([0])[2:4]] == flags


def test_a_pair_that_is_one_observation_is_not_split():
    class Env(Plain):
        observation_space = spaces.Tuple([spaces.Discrete(5), spaces.Dict(a=spaces.Discrete(5))])

        def reset(self):
            return 3, {"a": 4}

    (first, second), infos = vecgpu.make_vec(Env, 1, "sync").reset(seed=0)
    assert (first.tolist(), second["a"].tolist(), infos) == ([3], [4], {})


def test_attributes_reach_the_old_object(make):
    envs = make(Plain, 2, max_episode_steps=9)
    envs.reset(seed=0)
    envs.set_attr("gear", [2, 3])
    assert envs.step([1, 1])[1].tolist() == [2, 3]
    assert envs.get_attr("steps") == (1, 1)


def test_what_an_old_env_cannot_do_is_said():
    class Unseedable(Plain):
        seed, random = None, np.random.default_rng()

    envs = vecgpu.make_vec(Unseedable, 1, "sync")
    with pytest.warns(UserWarning, match="cannot be seeded"):
        envs.reset(seed=0)
    with pytest.raises(TypeError, match="takes no options"):
        envs.reset(options={"level": 2})


def test_the_default_mode_runs_it_as_python():
    with pytest.warns(vecgpu.FallbackWarning, match=r"(?s)Plain cannot be compiled.*five-value"):
        assert vecgpu.make_vec(Plain, 3).vectorization_mode == "sync"


class Disguised(Modern):
    """Nothing in the class shows that it is old-style."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], None

    def step(self, action):
        result = super().step(action)
        return result[:3] + result[4:]


@pytest.mark.parametrize("id", [Disguised, EnvSpec("Old-v0", Disguised)], ids=["class", "spec"])
def test_old_style_results_pass_through_gymnasiums_wrappers(make, id):
    assert all(run_side_by_side(make(id, 3, max_episode_steps=4), oracle(max_episode_steps=4), 40))


def test_a_registered_env_may_report_no_info(make):
    envs = make(EnvSpec("Quiet-v0", Scripted), 2, observation=np.zeros(2, np.float32))
    envs.reset()
    assert [envs.step([0, 0])[4] for _ in range(3)] == [{}] * 3


def test_a_modern_env_is_left_as_it_was():
    envs = vecgpu.make_vec(Modern, 1, "sync", max_episode_steps=4)
    envs.reset()
    envs.step([0])
    assert not {"reset", "step"} & {*vars(envs.envs[0]), *vars(envs.envs[0].unwrapped)}


def test_an_envs_calls_to_itself_are_not_translated():
    class Env(Disguised):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            seen, _, _, info = self.step(0)
            return seen, info

    envs = vecgpu.make_vec(Env, 1, "sync", max_episode_steps=4)
    envs.reset(seed=0)
    envs.step([0])
    assert envs.reset()[1]["steps"] == 1
