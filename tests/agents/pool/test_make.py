"""What `make_parallel_vec` takes, and reaching into its worlds."""

from functools import partial

import gymnasium as gym
import pettingzoo
import pytest
import supersuit
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, ResetNeeded
from mpe2 import simple_push_v3, simple_v3

import vecgpu
from tests.agents.pool.envs import Script, Shifts
from tests.agents.pool.oracle import follow
from vecgpu.errors import HasAgentsError

STAY = {agent: [0, 0] for agent in "abc"}


@pytest.mark.parametrize(
    "id", ["mpe/simple_push_v3", "mpe2:mpe/simple_push-v3", "mpe/simple_push", simple_push_v3.env]
)
def test_ids_and_parallelizable_aec_envs(make, id):
    envs = make(id, max_cycles=3)
    assert follow(envs, partial(simple_push_v3.parallel_env, max_cycles=3), 8) == 4


def test_an_id_registered_only_here_and_only_as_aec_reaches_workers(make_local, monkeypatch):
    spec = pettingzoo.EnvSpec("Mine-v0", lambda **kw: simple_v3.env(**kw), max_cycles=2)
    monkeypatch.setitem(pettingzoo.aec_registry, "Mine-v0", spec)
    assert make_local("Mine-v0", num_workers=1).get_attr("max_cycles") == (2, 2)


class Nameless(pettingzoo.ParallelEnv):
    pass


@pytest.mark.parametrize(
    ("id", "keywords", "kind", "message"),
    [
        ("CartPole-v1", {}, TypeError, "Use make_vec"),
        (partial(gym.make, "CartPole-v1"), {}, TypeError, "Use make_vec"),
        (simple_v3, {}, TypeError, "parallel_env"),
        (Script(), {}, TypeError, "a function that returns a new env"),
        (Nameless, {}, TypeError, "no `possible_agents`"),
        ("mpe/simple_spread_v1", {}, Exception, "Available version: v4"),
        ("mpe/simple_v3", {"max_cycle": 5}, TypeError, "max_cycle"),
        (Script, {"wrappers": [lambda env: None]}, TypeError, "must return a PettingZoo env"),
        (Script, {"max_episode_steps": 0}, ValueError, "max_episode_steps"),
        (Script, {"copy": True, "vector_kwargs": {"copy": False}}, ValueError, "disagrees"),
        (lambda one=Script(): one, {}, ValueError, "one env object"),  # noqa: B008
    ],
)
def test_what_cannot_be_batched_is_refused(make, id, keywords, kind, message):
    with pytest.raises(kind, match=message):
        make(id, **keywords)


def test_an_env_that_no_kernel_can_run_falls_back_with_one_warning():
    class Says(Script):
        def action_space(self, agent):
            return gym.spaces.Text(3)

    with pytest.warns(vecgpu.FallbackWarning, match='"sync" mode') as caught:
        envs = vecgpu.make_parallel_vec(Says, 2)
    assert [warning.filename for warning in caught] == [__file__]
    assert envs.vectorization_mode == "sync"
    with pytest.raises(vecgpu.CompileError):
        vecgpu.make_parallel_vec(Says, 2, "kernel")
    with pytest.raises(ValueError, match="no vector entry point"):
        vecgpu.make_parallel_vec(Script, 2, "vector_entry_point")


def test_attributes_are_reached_through_wrappers(make_any):
    envs = make_any("mpe/simple_v3", wrappers=[partial(supersuit.frame_stack_v1, stack_size=2)])
    envs.set_attr("max_cycles", [1, 2])
    assert envs.get_attr("max_cycles") == (1, 2)
    assert envs.apply(lambda env: env.unwrapped.max_cycles, [1]) == (2,)
    envs.reset()
    assert envs.step({"agent_0": [0, 0]})[3]["agent_0"].tolist() == [True, False]
    assert envs.call("observation_space", "agent_0")[0].shape == (8,)
    with pytest.raises(AttributeError, match="missing"):
        envs.get_attr("missing")


def test_each_world_is_rendered(make):
    envs = make("mpe/simple_v3", render_mode="rgb_array")
    envs.reset(seed=0)
    first, second = envs.render()
    assert envs.render_mode == "rgb_array"
    assert first.shape == (700, 700, 3)
    assert (first != second).any()


def test_keywords_and_env_kwargs_reach_the_env(make):
    envs = make(Shifts, render_mode="ansi", env_kwargs={"pay": 3.0})
    assert [(env.render_mode, env.pay) for env in envs.envs] == [("ansi", 3.0)] * 2


def test_calls_out_of_order_are_refused(make):
    envs = make(Script)
    for early in (lambda: envs.step(STAY), envs.state, lambda: envs.alive):
        with pytest.raises(ResetNeeded):
            early()
    envs.reset(), envs.step_async(STAY)
    for meanwhile in (lambda: envs.step(STAY), envs.as_vector_env().reset, lambda: envs.alive):
        with pytest.raises(AlreadyPendingCallError):
            meanwhile()
    assert envs.step_wait()[1]["a"].tolist() == [1, 1]
    with pytest.raises(KeyError, match="no agent 'z'"):
        envs.single_action_space("z")
    envs.close()
    with pytest.raises(ClosedEnvironmentError):
        envs.step(STAY)


@pytest.mark.parametrize("method", ["reset", "step"])
def test_a_world_cannot_move_behind_the_batchs_back(make, method):
    envs = make(Script)
    envs.reset(), envs.step(STAY)
    for view in (envs, envs.as_vector_env()):
        with pytest.raises(ValueError, match=f"Use the batch's `{method}`"):
            view.call(method)
    assert envs.get_attr("clock") == (1, 1)


def test_a_twin_stands_in_for_no_other_env_under_its_id():
    envs = vecgpu.make_parallel_vec(pettingzoo.EnvSpec("mpe/simple_v3", Script))
    assert envs.possible_agents == ["a", "b", "c"]


def test_make_vec_points_a_pettingzoo_env_here(monkeypatch):
    spec = pettingzoo.EnvSpec("Mine-v0", Script)
    monkeypatch.setitem(pettingzoo.parallel_registry, spec.id, spec)
    for id, mode in ((spec, None), (Script, "sync"), (Script, "async")):
        with pytest.raises(HasAgentsError, match="Use make_parallel_vec"):
            vecgpu.make_vec(id, 1, mode)
    for id in ("Mine-v0", "mpe/simple_spread_v4"):
        with pytest.raises(HasAgentsError, match="Use make_parallel_vec") as caught:
            vecgpu.make_vec(id)
        assert isinstance(caught.value, gym.error.UnregisteredEnv)
    with pytest.raises(gym.error.NameNotFound, match="CartPole"):
        vecgpu.make_vec("CartPol-v1")
