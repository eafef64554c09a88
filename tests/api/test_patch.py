"""`patch_gymnasium` gives vecgpu's envs to code that calls `gymnasium.make_vec`."""

import sys
import types

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import vecgpu
from tests.parity import run_side_by_side

pytestmark = pytest.mark.gymnasium_version


class Uncompilable(CartPoleEnv):
    def __init__(self, device=None, timeout=None, label=None, **kwargs):
        super().__init__(**kwargs)
        self.given = device, timeout, label

    def step(self, action):
        return eval("CartPoleEnv.step(self, action)")


UNCOMPILABLE = EnvSpec("Uncompilable-v0", Uncompilable, vector_entry_point=CartPoleVectorEnv)


@pytest.mark.parametrize("mode", [None, "sync", gym.VectorizeMode.SYNC])
def test_default_and_sync_calls_are_compiled_and_equal_sync(mode):
    theirs = gym.make_vec("CartPole-v1", 3, "sync", max_episode_steps=20)
    with vecgpu.patch_gymnasium(precision="exact"):
        ours = gym.make_vec("CartPole-v1", 3, mode, max_episode_steps=20)
    assert ours.vectorization_mode == "kernel"
    assert min(run_side_by_side(ours, theirs, 100)) > 0


def test_a_sync_call_never_falls_back_to_the_vector_entry_point():
    with vecgpu.patch_gymnasium(), pytest.warns(vecgpu.FallbackWarning, match='"sync" mode'):
        ours = gym.make_vec(UNCOMPILABLE, 3, "sync")
    run_side_by_side(ours, gym.make_vec(UNCOMPILABLE, 3, "sync"), 40)


@pytest.mark.parametrize("mode", ["async", "vector_entry_point"])
def test_other_modes_are_kept_unless_the_patch_names_one(mode):
    with vecgpu.patch_gymnasium(num_workers=1), gym.make_vec("CartPole-v1", 2, mode) as envs:
        assert envs.vectorization_mode == mode
    with vecgpu.patch_gymnasium(vectorization_mode="sync"):
        assert gym.make_vec("CartPole-v1", 2, mode).vectorization_mode == "sync"


def test_a_call_takes_precedence_over_the_defaults():
    defaults = {"num_envs": 5, "autoreset_mode": "Disabled", "max_episode_steps": 1}
    with vecgpu.patch_gymnasium(vectorization_mode="sync", **defaults):
        plain = gym.make_vec("CartPole-v1")
        same_step = {"autoreset_mode": AutoresetMode.SAME_STEP}
        own = gym.make_vec("CartPole-v1", 2, vector_kwargs=same_step, max_episode_steps=7)
    for envs, expected in (plain, (5, "Disabled", 1)), (own, (2, "SameStep", 7)):
        limit = envs.get_attr("_max_episode_steps")[0]
        assert (envs.num_envs, envs.autoreset_mode.value, limit) == expected


def test_the_keywords_of_a_call_are_the_envs_as_in_gymnasium():
    defaults = {"timeout": 9, "env_kwargs": {"label": "default"}}
    with vecgpu.patch_gymnasium(vectorization_mode="sync", **defaults):
        envs = gym.make_vec(UNCOMPILABLE, device="abacus", timeout=-1, label="own")
    assert envs.get_attr("given") == (("abacus", -1, "own"),)
    assert isinstance(envs.reset()[0], np.ndarray)


def test_an_entry_point_that_calls_make_vec_gets_gymnasiums():
    inner = []

    def entry_point(num_envs):
        inner.append(gym.make_vec(spec, num_envs, "sync"))
        return inner[0]

    spec = EnvSpec("Nested-v0", CartPoleEnv, vector_entry_point=entry_point)
    with vecgpu.patch_gymnasium(vectorization_mode="vector_entry_point"):
        assert isinstance(gym.make_vec(spec, 2), vecgpu.VecEnv)
    assert [type(envs) for envs in inner] == [SyncVectorEnv]


def test_earlier_imports_are_patched_and_undo_reaches_every_reference(monkeypatch):
    trainer = types.ModuleType("trainer")
    original = trainer.make_vec = gym.make_vec
    monkeypatch.setitem(sys.modules, "trainer", trainer)
    patch = vecgpu.patch_gymnasium(vectorization_mode="sync")
    try:
        kept = gym.make_vec
        with pytest.raises(gym.error.NameNotFound):
            trainer.make_vec("Missing-v0")
        assert isinstance(trainer.make_vec("CartPole-v1"), vecgpu.VecEnv)
    finally:
        patch.undo()
    patch.undo()
    assert trainer.make_vec is gym.make_vec is gym.envs.registration.make_vec is original
    assert type(kept("CartPole-v1", 1, "sync")) is SyncVectorEnv


def test_patches_nest_and_may_be_undone_in_any_order():
    original = gym.make_vec
    with vecgpu.patch_gymnasium(vectorization_mode="sync", num_envs=2) as outer:
        with vecgpu.patch_gymnasium(vectorization_mode="sync", num_envs=3):
            assert gym.make_vec("CartPole-v1").num_envs == 3
        assert gym.make_vec("CartPole-v1").num_envs == 2
        with vecgpu.patch_gymnasium(vectorization_mode="sync", num_envs=4):
            outer.undo()
            assert gym.make_vec("CartPole-v1").num_envs == 4
    assert gym.make_vec is original


def test_an_id_is_refused_and_nothing_is_patched():
    original = gym.make_vec
    with pytest.raises(TypeError, match="takes no id"):
        vecgpu.patch_gymnasium(id="CartPole-v1")
    assert gym.make_vec is original
