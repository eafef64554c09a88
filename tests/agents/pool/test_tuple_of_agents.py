"""Gymnasium envs with a tuple of agents, against plain Gymnasium."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import vecgpu
from tests.parity import assert_same
from vecgpu.api.checking import maker_for
from vecgpu.errors import HasAgentsError

FORAGING, WAREHOUSE = "lbforaging:Foraging-5x5-2p-1f-v3", "rware:rware-tiny-2ag-v2"

pytestmark = [
    pytest.mark.gymnasium_version,
    pytest.mark.filterwarnings("ignore:.*(reward returned|precision lowered)"),
]


class Relay(gym.Env):
    """Runner k finishes at step k + 2, and the env goes on taking its actions."""

    observation_space = spaces.Tuple([spaces.Box(0, 99, (2,)), spaces.Discrete(9)])
    action_space = spaces.Tuple([spaces.Discrete(2, start=1), spaces.Discrete(3)])
    n_agents = 2

    def __init__(self, gives=list):
        self.gives = gives

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {"time": 0}

    def observe(self):
        return np.float32([self.time, self.np_random.random()]), self.time

    def step(self, actions):
        assert self.action_space.contains(actions)
        self.time += 1
        rewards, finished = [float(actions[0]), 10.0 * actions[1]], [self.time >= 2, self.time >= 3]
        if self.gives is float:
            return self.observe(), sum(rewards), all(finished), False, {"time": self.time}
        infos = ({"time": self.time}, {"time": -self.time}) if self.gives is tuple else {}
        return self.observe(), self.gives(rewards), self.gives(finished), False, infos


def assert_equals_gymnasium(envs, make, steps):
    """Returns the rewards and flags that came up."""
    plains, rng, came_up = [make() for _ in range(envs.num_envs)], np.random.default_rng(0), set()
    observations, _ = envs.reset(seed=3)
    seen = [plain.reset(seed=3 + world)[0] for world, plain in enumerate(plains)]
    agents, is_over = envs.possible_agents, [False] * len(plains)
    for _ in range(steps):
        actions = rng.integers(envs.single_action_space(agents[0]).n, size=(len(plains), 2))
        for world, own in enumerate(seen):
            assert_same([observations[agent][world] for agent in agents], list(own))
        observations, *outcomes, _ = envs.step(dict(zip(agents, actions.T, strict=True)))
        for world, plain in enumerate(plains):
            if is_over[world]:
                seen[world], is_over[world] = plain.reset()[0], False
                continue
            seen[world], rewards, terminated, truncated, _ = plain.step(tuple(actions[world]))
            found = [[part[agent][world] for agent in agents] for part in outcomes]
            assert found == [rewards, [terminated] * 2, [truncated] * 2]
            is_over[world] = terminated or truncated
            came_up |= {x for x, y in [("paid", any(rewards)), ("terminated", terminated)] if y}
            came_up |= {"truncated"} if truncated else set()
    envs.close()
    return came_up


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")
@pytest.mark.parametrize("mode", ["sync", "async", None])
@pytest.mark.slow_with("async", "None")
def test_lbforaging_and_rware_equal_gymnasium(mode):
    for id, keywords, steps, expected in [
        (FORAGING, {}, 120, {"paid", "terminated"}),
        (WAREHOUSE, {"max_steps": 20}, 50, {"terminated"}),
    ]:
        envs = vecgpu.make_parallel_vec(id, 3, mode, num_workers=1, **keywords)
        make = lambda id=id, keywords=keywords: gym.make(id, **keywords)  # noqa: E731
        assert assert_equals_gymnasium(envs, make, steps) == expected


def test_a_time_limit_truncates_every_agent_wherever_it_comes_from():
    def make():
        return gym.make(FORAGING, max_episode_steps=7)

    spec = copy.deepcopy(make().unwrapped.spec)
    spec.max_episode_steps = 7
    for id, keywords in [
        (FORAGING, {"max_episode_steps": 7}),
        (spec, {}),
        (make, {}),
    ]:
        envs = vecgpu.make_parallel_vec(id, 2, "sync", **keywords)
        assert "truncated" in assert_equals_gymnasium(envs, make, 20)


def test_a_class_that_requires_max_episode_steps_gets_it():
    plain = gym.make(FORAGING).unwrapped
    envs = vecgpu.make_parallel_vec(type(plain), 2, "sync", **plain.spec.kwargs)
    assert envs.get_attr("_max_episode_steps") == (50, 50)
    assert_equals_gymnasium(envs, lambda: gym.make(FORAGING, max_episode_steps=50), 55)


@pytest.mark.parametrize("mode", ["sync", None])
@pytest.mark.parametrize("gives", [list, tuple, np.array, float])
@pytest.mark.slow_with("None")
def test_rewards_flags_and_infos_are_for_each_or_for_all(gives, mode):
    envs = vecgpu.make_parallel_vec(Relay, 1, mode, gives=gives)
    _, infos = envs.reset(seed=0)
    assert [infos[agent]["time"][0] for agent in envs.possible_agents] == [0, 0]
    steps = [envs.step({"agent_0": [2], "agent_1": [1]}) for _ in range(3)]
    rewards, ends = ([[x[0] for x in step[at].values()] for step in steps] for at in (1, 2))
    if gives is float:
        assert rewards == [[12, 12]] * 3 and ends == [[0, 0], [0, 0], [1, 1]]
    else:
        assert rewards == [[2, 10], [2, 10], [0, 10]] and ends == [[0, 0], [1, 0], [0, 1]]
    assert envs.vectorization_mode == (mode or "kernel")
    if gives in (tuple, float):
        assert steps[0][4]["agent_1"]["time"][0] == (1 if gives is float else -1)


def test_results_of_the_wrong_length_are_named():
    envs = vecgpu.make_parallel_vec(Relay, 1, "sync", gives=lambda values: values[:1])
    envs.reset(seed=0)
    with pytest.raises(ValueError, match="has 2 agents, and gave 1 rewards"):
        envs.step({"agent_0": [2], "agent_1": [1]})


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")
@pytest.mark.parametrize("mode", ["sync", "async", None])
@pytest.mark.parametrize("id", [FORAGING, WAREHOUSE])
@pytest.mark.slow_with("async", "None")
def test_attributes_snapshots_and_pickles_reach_the_env(id, mode):
    def played(envs):
        moves = np.random.default_rng(1).integers(5, size=(12, 2, 2))
        return [envs.step(dict(zip(envs.possible_agents, x, strict=True)))[:4] for x in moves]

    envs = vecgpu.make_parallel_vec(id, 2, mode, num_workers=1, max_episode_steps=9)
    envs.reset(seed=0)
    played(envs)
    clock = "current_step" if id == FORAGING else "_cur_steps"
    assert envs.get_attr("n_agents") == (2, 2) and envs.get_attr(clock) == (2, 2)
    envs.set_attr(clock, [5, 6])
    assert envs.apply(lambda env: getattr(env.unwrapped, clock)) == (5, 6)
    snapshot, pickled = envs.state_dict(), pickle.dumps(envs)
    expected = played(envs)
    envs.load_state_dict(snapshot)
    for each in (envs, pickle.loads(pickled)):
        assert_same(played(each), expected)
        each.close()


@pytest.mark.parametrize("id", [FORAGING, WAREHOUSE, Relay, lambda: gym.make(WAREHOUSE)])
def test_make_vec_points_here(id):
    assert maker_for(id) is vecgpu.make_parallel_vec
    for mode in (None, "sync"):
        with pytest.raises(HasAgentsError, match=r"tuple of agents\. Use make_parallel_vec"):
            vecgpu.make_vec(id, 2, mode)


def test_trainers_find_the_agents_whatever_the_wrappers():
    from supersuit import clip_reward_v0
    from vecgpu.adapters.sb3 import make_vec_env

    envs = make_vec_env(FORAGING, 3, wrapper_class=clip_reward_v0, vectorization_mode="sync")
    assert envs.reset().shape == (3 * 2, 9)
    assert envs.step(np.zeros(6, int))[1].shape == (6,)


def test_train_finds_the_agents():
    policy = vecgpu.train(FORAGING, 256, seed=0, num_envs=4, vectorization_mode="sync")
    assert list(policy.action_space) == ["agent_0", "agent_1"]


def test_an_env_that_does_not_count_its_agents_is_pointed_here_by_its_rewards():
    class Uncounted(Relay):
        n_agents = None

    envs = vecgpu.make_vec(Uncounted, 1, "sync")
    envs.reset(seed=0)
    with pytest.raises(ValueError, match=r"must be one number.*use make_parallel_vec"):
        envs.step(([1], [1]))


def test_one_policy_may_still_control_a_team_that_has_one_reward():
    def summed(env):
        return gym.wrappers.TransformReward(env, sum)

    for id, keywords in [(Relay, {"gives": float}), (FORAGING, {"wrappers": [summed]})]:
        assert maker_for(id, **keywords) is vecgpu.make_vec
        envs = vecgpu.make_vec(id, 2, "sync", **keywords)
        assert not any(hasattr(env.unwrapped, "time") for env in envs.envs)
        envs.reset(seed=0)
        assert envs.step(([1, 1], [1, 1]))[1].shape == (2,)
