import os
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.parity import assert_same

pytestmark = pytest.mark.gymnasium_version

MODE = "vector_entry_point"


class Chatty(CartPoleEnv):
    """Cannot be compiled."""

    def step(self, action):
        return *super().step(action)[:4], {"says": os.getcwd()}


CHATTY = replace(gym.spec("CartPole-v1"), entry_point=Chatty)


class Batched(gym.vector.VectorEnv):
    """Returns the infos that it is told to, and has no single env."""

    def __init__(self, num_envs, infos=(), mode=AutoresetMode.NEXT_STEP):
        self.num_envs, self.infos = num_envs, list(infos)
        self.metadata = {"autoreset_mode": mode}
        self.single_action_space = spaces.Discrete(2)
        self.single_observation_space = spaces.Dict(x=spaces.Discrete(9))
        self.observation_space = spaces.Dict(x=spaces.MultiDiscrete([9] * num_envs))

    def reset(self, *, seed=None, options=None):
        return {"x": np.zeros(self.num_envs, int)}, {}

    def step(self, actions):
        return {"x": actions}, actions, actions, actions * 0, self.infos.pop(0)


BATCHED = EnvSpec("Batched-v0", vector_entry_point=Batched)


@pytest.mark.parametrize("kwargs", [{}, {"max_episode_steps": 7}, {"sutton_barto_reward": True}])
def test_cartpoles_own_vector_env_gives_its_results(kwargs):
    ours = vecgpu.make_vec("CartPole-v1", 5, MODE, **kwargs)
    theirs = gym.make_vec("CartPole-v1", 5, MODE, **kwargs)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    for actions in np.random.default_rng(0).integers(2, size=(60, 5)):
        observations, rewards, *rest = theirs.step(actions)
        assert_same(ours.step(actions), (observations, rewards.astype(float), *rest))
    assert ours.np_random_seed == (0,) * 5


def test_keywords_of_gym_make_keep_their_meaning():
    spec = replace(CHATTY, max_episode_steps=1)
    envs = vecgpu.make_vec(spec, 2, MODE, max_episode_steps=None, disable_env_checker=True)
    envs.reset()
    assert envs.step([0, 0])[3].all()


@pytest.mark.parametrize(
    ("arguments", "obstacle"),
    [
        ({"id": "Pendulum-v1"}, "no vector entry point"),
        ({"wrappers": [gym.wrappers.RecordEpisodeStatistics]}, "wrappers"),
        ({"autoreset_mode": "SameStep"}, 'needs autoreset_mode="NextStep"'),
        ({"vector_kwargs": {"observation_mode": "different"}}, "observation_mode"),
        ({"max_episode_steps": -1}, "max_episode_steps=-1"),
        ({"render_mode": "human"}, 'no render mode "human"'),
    ],
)
def test_what_the_vector_class_cannot_do_is_refused_or_runs_sync(arguments, obstacle):
    with pytest.raises(ValueError, match=f'{obstacle}.*"sync"'):
        vecgpu.make_vec(**{"id": CHATTY, **arguments}, vectorization_mode=MODE)
    if "id" not in arguments:
        with pytest.warns(vecgpu.FallbackWarning, match='Running in "sync"'):
            assert vecgpu.make_vec(CHATTY, **arguments).vectorization_mode == "sync"


@pytest.mark.parametrize("spec", [CHATTY, BATCHED])
def test_the_fallback_prefers_the_envs_own_vector_class(spec):
    with pytest.warns(vecgpu.FallbackWarning, match="vectorization_mode=") as caught:
        assert vecgpu.make_vec(spec, 2).vectorization_mode == MODE
    assert len(caught) == 1


def test_a_mask_that_the_vector_class_might_ignore_is_refused():
    envs = vecgpu.make_vec("CartPole-v1", 2, MODE)
    envs.reset()
    with pytest.raises(ValueError, match="may ignore a reset_mask"):
        envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(AttributeError, match=f"{CartPoleVectorEnv.__name__} has no `call`"):
        envs.get_attr("state")
    assert envs.step([0, 0])[1].tolist() == [1, 1]


def test_batched_infos_get_masks_and_are_zero_under_them():
    first = {"stale": np.array([5, 6]), "_stale": np.array([False, True]), "all": 0.5}
    first |= {"ragged": [[1], [2, 3]], "group": {"n": np.ones(2)}, "_group": np.zeros(2, bool)}
    envs = vecgpu.make_vec(BATCHED, 2, MODE, infos=[first, {}], info_space="auto")
    envs.reset()
    infos = envs.step([0, 0])[4]
    assert [infos[key].tolist() for key in ("stale", "all", "_all", "ragged")] == [
        *([0, 6], [0.5, 0.5], [True, True], [[1], [2, 3]])
    ]
    assert infos["group"]["n"].tolist() == [0, 0]
    later = envs.step([0, 0])[4]
    assert later.keys() == infos.keys()
    assert not (later["_stale"].any() or later["all"].any())


@pytest.mark.parametrize("final", [[None, {"x": 7}], {"x": np.array([3, 7])}])
def test_final_observations_may_be_objects_or_a_dense_batch(final):
    mode = AutoresetMode.SAME_STEP
    envs = vecgpu.make_vec(
        BATCHED, 2, MODE, infos=[{"final_obs": final}], mode=mode, autoreset_mode=mode
    )
    envs.reset()
    assert envs.step([0, 1])[4]["final_obs"].tolist() == [None, {"x": 7}]


def test_a_same_step_vector_class_must_report_final_observations():
    mode = AutoresetMode.SAME_STEP
    envs = vecgpu.make_vec(BATCHED, 2, MODE, infos=[{}], mode=mode, autoreset_mode=mode)
    envs.reset()
    with pytest.raises(ValueError, match="final_obs"):
        envs.step([0, 1])


class Bare(gym.vector.VectorEnv):
    def __init__(self, num_envs, **attributes):
        vars(self).update(attributes, num_envs=num_envs)
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def reset(self, *, seed=None, options=None):
        return np.full(self.num_envs, seed), {}

    def step(self, actions):
        ended = np.zeros(self.num_envs, bool)
        return np.array(actions), np.ones(self.num_envs), ended, ended, {}


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")
@pytest.mark.parametrize("mode", [None, MODE])
@pytest.mark.parametrize(
    "given",
    [
        {},
        dict.fromkeys(["observation_space", "action_space"], spaces.MultiDiscrete([9, 9])),
        dict.fromkeys(["single_observation_space", "single_action_space"], spaces.Discrete(9)),
    ],
)
def test_a_vector_class_need_not_have_spaces(given, mode):
    spec = EnvSpec("Bare-v0", vector_entry_point=Bare)
    ours, theirs = (make(spec, 2, mode, **given) for make in (vecgpu.make_vec, gym.make_vec))
    assert_same(*((envs.reset(seed=3), envs.step([4, 5])) for envs in (ours, theirs)))


def test_tensors_need_the_single_spaces():
    with pytest.raises(TypeError, match="Bare has no single_observation_space"):
        vecgpu.make_vec(EnvSpec("Bare-v0", vector_entry_point=Bare), 2, MODE, device="cpu")
