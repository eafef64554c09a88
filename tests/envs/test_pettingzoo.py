"""Every built-in class is a PettingZoo env like any other."""

import warnings
from functools import partial

import numpy as np
import pettingzoo
import pytest
import supersuit
from pettingzoo.test import parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec

import vecgpu
from tests.agents.pool.oracle import follow
from vecgpu.envs.mpe import SCENARIOS
from vecgpu.envs.multi_cartpole import MultiCartPole
from vecgpu.envs.tag import Tag

FACTORIES = {
    **SCENARIOS,
    **{f"{id} continuous": partial(cls, continuous_actions=True) for id, cls in SCENARIOS.items()},
    "Tag": partial(Tag, 12, 3, max_cycles=60),
    "MultiCartPole": partial(MultiCartPole, 4),
}
factories = pytest.mark.parametrize("factory", FACTORIES.values(), ids=FACTORIES)


def suited(env):
    env = supersuit.pad_action_space_v0(supersuit.pad_observations_v0(env))
    env = supersuit.frame_stack_v2(supersuit.agent_indicator_v0(env), 2)
    return supersuit.black_death_v3(supersuit.clip_reward_v0(env))


@factories
def test_pettingzoos_own_tests_pass_without_a_warning(factory):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        parallel_api_test(factory(), num_cycles=60)
        parallel_seed_test(factory, num_cycles=30)


@factories
def test_supersuits_wrappers_work(factory):
    plain, wrapped = factory(), suited(factory())
    first = plain.reset(seed=0)[0]
    for agent, observation in wrapped.reset(seed=0)[0].items():
        latest = observation[len(observation) // 2 :]
        np.testing.assert_array_equal(latest[: len(first[agent])], first[agent])
    while wrapped.agents:
        actions = {agent: wrapped.action_space(agent).sample() for agent in wrapped.agents}
        observations, rewards, *_ = wrapped.step(actions)
        assert len({x.shape for x in observations.values()}) == 1
        assert max(map(abs, rewards.values())) <= 1


def test_black_death_keeps_fallen_agents_until_the_world_ends():
    wrappers = [supersuit.black_death_v3]
    envs = vecgpu.make_parallel_vec(MultiCartPole, 1, "sync", wrappers=wrappers)
    envs.reset(seed=0)
    paid = []
    while envs.alive["agent_0"][0]:
        rewards = envs.step({"agent_0": [1], "agent_1": [len(paid) % 2]})[1]
        paid.append((rewards["agent_0"][0], rewards["agent_1"][0]))
    assert list(dict.fromkeys(paid)) == [(1, 1), (0, 1), (0, 0)]


def test_wrapped_classes_run_in_the_pool():
    wrapper = supersuit.pad_observations_v0
    cls = SCENARIOS["mpe/simple_push-v3"]
    with vecgpu.make_parallel_vec(cls, 3, "async", wrappers=[wrapper], num_workers=2) as envs:
        assert follow(envs, lambda: wrapper(cls()), 30) == 3


def test_wrappers_make_the_default_mode_run_python():
    with pytest.warns(vecgpu.FallbackWarning, match="does not compile inside wrappers"):
        envs = vecgpu.make_parallel_vec("vecgpu/Tag-v0", 2, wrappers=[supersuit.black_death_v3])
    assert envs.vectorization_mode == "sync"


def test_pettingzoo_makes_them_by_id_and_converts_them():
    env = parallel_to_aec(pettingzoo.make("parallel", "vecgpu/MultiCartPole-v0", num_agents=3))
    env.reset(seed=0)
    turns = 0
    for _ in env.agent_iter():
        _, _, terminated, truncated, _ = env.last()
        env.step(None if terminated or truncated else 1)
        turns += 1
    assert 3 * 8 < turns < 3 * 14
