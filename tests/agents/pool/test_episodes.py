"""Worlds in the pool do what plain PettingZoo envs do."""

from functools import partial

import numpy as np
import pytest
import supersuit
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from mpe2 import simple_spread_v4, simple_tag_v4, simple_world_comm_v3

from tests.agents.pool.envs import VECTOR, Script, Shifts, b_takes_a_break
from tests.agents.pool.oracle import follow
from tests.conformance.engines import MODES

STAY = {agent: [0, 0] for agent in "abc"}


@pytest.mark.parametrize("mode", MODES)
def test_agents_that_come_and_go_match_plain_envs(make_any, mode):
    assert follow(make_any(Shifts, 5, autoreset_mode=mode), Shifts, 40) > 8


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "keywords",
    [{"device": "cpu"}, {"device": "cpu", "copy": False}, {"copy": False}, {"info_space": "auto"}],
    ids=str,
)
def test_every_output_has_the_same_values(make, mode, keywords):
    assert follow(make(Shifts, 3, autoreset_mode=mode, **keywords), Shifts, 30) > 3


@pytest.mark.parametrize("local_ratio", [0.25, 0.9])
def test_simple_spread_pays_each_agent_for_its_own_collisions(make, local_ratio):
    def collide(env):
        first, second, third = env.unwrapped.world.agents
        second.state.p_pos, third.state.p_pos = first.state.p_pos + 0.01, first.state.p_pos + 2

    envs = make("mpe/simple_spread_v4", local_ratio=local_ratio)
    single = simple_spread_v4.parallel_env(local_ratio=local_ratio)
    envs.reset(seed=0), single.reset(seed=1)
    envs.apply(collide), collide(single)
    rewards = envs.step({agent: [0, 0] for agent in single.agents})[1]
    expected = single.step(dict.fromkeys(single.agents, 0))[1]
    assert {agent: own[1] for agent, own in rewards.items()} == expected
    assert expected["agent_2"] - expected["agent_0"] == pytest.approx(local_ratio)


@pytest.mark.parametrize("is_continuous", [False, True])
def test_unlike_mpe_agents_keep_their_own_spaces(make, is_continuous):
    keywords = {"max_cycles": 4, "continuous_actions": is_continuous}
    factory = partial(simple_world_comm_v3.parallel_env, **keywords)
    envs, single = make("mpe/simple_world_comm_v3", **keywords), factory()
    for agent in single.possible_agents:
        assert envs.single_observation_space(agent) == single.observation_space(agent)
        assert envs.single_action_space(agent) == single.action_space(agent)
    assert follow(envs, factory, 11) == 4


def test_supersuit_wrappers_run_inside_the_pool(make_local):
    wrappers = [
        supersuit.pad_observations_v0,
        supersuit.agent_indicator_v0,
        partial(supersuit.frame_stack_v1, stack_size=3),
        partial(supersuit.clip_reward_v0, lower_bound=-0.5, upper_bound=0.5),
    ]

    def wrapped():
        env = simple_tag_v4.parallel_env(max_cycles=5)
        for wrapper in wrappers:
            env = wrapper(env)
        return env

    envs = make_local("mpe/simple_tag_v4", wrappers=wrappers, max_cycles=5)
    assert envs.single_observation_space("agent_0").shape == ((16 + 4) * 3,)
    assert follow(envs, wrapped, 12) == 4


def test_an_agent_is_out_at_step_2_and_back_at_step_4(make):
    envs = make(
        Script,
        change=b_takes_a_break,
        observed=[spaces.Dict(x=VECTOR)] * 3,
        observe=lambda agent, clock: {"x": [clock + 1, 0]},
    )
    envs.reset()
    history = []
    for _ in range(7):
        observations, rewards, terminations, truncations, _ = envs.step(STAY)
        own = rewards, terminations, truncations, envs.alive
        history.append((observations["b"]["x"][1, 0], *(each["b"][1] for each in own)))
    assert history == [
        (2, 1, False, False, True),
        (3, 1, True, False, False),
        (0, 0, False, False, False),
        (5, 0, False, False, True),
        (6, 1, False, False, True),
        (7, 1, False, True, False),
        (1, 0, False, False, True),
    ]


def test_the_time_limit_truncates_whoever_is_in(make):
    def a_falls_last(env, results):
        b_takes_a_break(env, results)
        results[2]["a"] = env.clock == 4

    envs = make(Script, change=a_falls_last, max_episode_steps=4)
    envs.reset(), envs.step(STAY), envs.reset()
    *_, terminations, truncations, _ = [envs.step(STAY) for _ in range(4)][-1]
    assert [terminations[agent][0] for agent in "abc"] == [True, False, False]
    assert [truncations[agent][0] for agent in "abc"] == [True, False, True]
    assert not np.any(list(envs.alive.values()))


def test_an_agent_that_vanishes_without_a_flag_is_terminated(make):
    envs = make(Script, change=lambda env, _: env.agents.pop())
    envs.reset()
    assert [own[0] for own in envs.step(STAY)[2].values()] == [False, False, True]


def test_an_agent_that_is_done_and_still_listed_is_out(make):
    def keep_listing(env, results):
        results[2].update(a=True, b=env.clock >= 3, c=env.clock >= 3)

    envs = make(Script, change=keep_listing, acted=[spaces.Discrete(2, start=5)] * 3)
    envs.reset()
    assert envs.step({agent: [6, 6] for agent in "abc"})[2]["a"].all()
    actions = {"a": [-1, -1], "b": [6, 6], "c": [6, 6]}
    observations, rewards, terminations, *_ = envs.step(actions)
    assert not (observations["a"].any() or rewards["a"].any() or terminations["a"].any())
    assert envs.get_attr("received")[0] == {"a": 5, "b": 6, "c": 6}
    envs.step(actions), envs.step(actions)
    assert envs.get_attr("clock") == (0, 0)


def test_an_ended_world_needs_a_reset_if_autoreset_is_disabled(make):
    envs = make([partial(Script, length=1), Script], autoreset_mode="Disabled")
    envs.reset()
    *_, terminations, truncations, _ = envs.step(STAY)
    with pytest.raises(ResetNeeded, match="copy 0"):
        envs.step(STAY)
    with pytest.raises(TypeError, match=r"one flag for each world.*envs.alive"):
        envs.reset(options={"reset_mask": terminations | truncations})
    observations, _ = envs.reset(options={"reset_mask": sum(envs.alive.values()) == 0})
    assert observations["c"][:, 0].tolist() == [1, 2]


def test_seeds_may_be_listed_and_options_reach_the_env(make):
    envs = make(Shifts, 3)
    counted = envs.reset(seed=5)[0]["tall"][7][0]
    listed = envs.reset(seed=[7, 5, 6], options={"clock": 9})[0]["tall"]
    np.testing.assert_array_equal(listed[7][0], counted[[2, 0, 1]])
    assert listed[3].tolist() == [9, 9, 9]
