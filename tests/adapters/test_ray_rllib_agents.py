"""RLlib's multi-agent runners store what plain PettingZoo gives."""

import collections

import numpy as np
import pettingzoo
import pytest
import torch
from gymnasium import spaces

from tests.adapters.games import Scramble, plain_games
from tests.adapters.rllib_tools import (
    SEED,
    configure,
    downloads_in_three_steps,
    in_each_copy,
    new_config,
    new_runner,
    run_example,
)
from tests.array_env.envs import Race
from tests.parity import assert_same
from vecgpu.envs.multi_cartpole import MultiCartPole

pytestmark = [pytest.mark.usefixtures("ray_cluster"), pytest.mark.gymnasium_version]


def shared_policy():
    return new_config().multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")


def policy_each(agents):
    policies = {str(agent) for agent in agents}
    return new_config().multi_agent(policies=policies, policy_mapping_fn=lambda x, *_, **__: str(x))


def steps_by_agent(chunks):
    """One episode's stored steps, as (observation, action, reward, next, flags, next info)."""
    steps = collections.defaultdict(collections.deque)
    for chunk in chunks:
        for agent, part in chunk.agent_episodes.items():
            for at in range(len(part)):
                flags = (part.is_terminated, part.is_truncated) if at == len(part) - 1 else (0, 0)
                seen, following = part.get_observations(at), part.get_observations(at + 1)
                action, reward = part.get_actions(at), part.get_rewards(at)
                steps[agent].append(
                    (seen, action, reward, following, flags, part.get_infos(at + 1))
                )
    return steps


def replay(factory, worlds, first_seed=SEED, shown=lambda observation: observation):
    """Each world's chunks against a plain env. Returns the last flags of each whole episode."""
    endings = []
    for index, chunks in enumerate(worlds):
        env, seed = factory(), first_seed + index
        for id in dict.fromkeys(chunk.id_ for chunk in chunks):
            own = [chunk for chunk in chunks if chunk.id_ == id]
            stored = steps_by_agent(own)
            (before, _), seed = env.reset(seed=seed), None
            for _ in range(own[-1].env_t):
                steps = {agent: stored[agent].popleft() for agent in env.agents}
                after, rewards, *flags, infos = env.step({x: steps[x][1] for x in steps})
                for agent, (seen, _, reward, following, ends, info) in steps.items():
                    assert_same((seen, following), (shown(before[agent]), shown(after[agent])))
                    assert (reward, info) == (rewards[agent], infos[agent])
                    assert ends == (flags[0][agent], flags[1][agent])
                before = after
            assert not any(stored.values())
            assert own[-1].is_done == (not env.agents)
            if own[-1].is_done:
                endings.append({agent: step[4] for agent, step in steps.items()})
    assert endings
    return endings


class Scripted(pettingzoo.ParallelEnv):
    """`lives` gives each agent's first step, last step, and whether it terminates there."""

    metadata = {"name": "scripted"}

    def __init__(self, lives):
        self.lives, self.possible_agents = lives, list(lives)
        self.draws = np.random.default_rng()

    def observation_space(self, agent):
        return spaces.Box(0, 99, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return np.float32([self.time, self.draws.random()])

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.draws = np.random.default_rng(seed)
        self.time = 0
        self.agents = [agent for agent, life in self.lives.items() if life[0] == 0]
        return {x: self.observe(x) for x in self.agents}, {x: {} for x in self.agents}

    def step(self, actions):
        self.time += 1
        present = {x: life for x, life in self.lives.items() if life[0] <= self.time <= life[1]}
        self.agents = [x for x, life in present.items() if self.time < life[1]]
        return (
            {x: self.observe(x) for x in present},
            {x: float(actions.get(x, 0)) for x in present},
            {x: x not in self.agents and life[2] for x, life in present.items()},
            {x: x not in self.agents and not life[2] for x, life in present.items()},
            {x: {"time": self.time} if self.time % 2 else {} for x in present},
        )


@pytest.mark.parametrize(
    ("lives", "ending"),
    [
        ({"b": (0, 4, True), "a": (0, 4, False)}, {"b": (True, False), "a": (False, True)}),
        ({"b": (0, 3, True), "a": (0, 4, False)}, {"a": (False, True)}),
        ({"b": (0, 2, False), "a": (0, 4, True)}, {"a": (True, False)}),
        ({0: (0, 5, False), 1: (2, 4, True)}, {0: (False, True)}),
        ({0: (0, 2, True), 1: (2, 5, False)}, {1: (False, True)}),
    ],
    ids=["mixed-ending", "survivor-truncates", "survivor-terminates", "visitor", "handover"],
)
def test_episodes_end_with_each_agents_own_flags(lives, ending):
    config = configure(shared_policy(), Scripted, 3, vectorization_mode="sync", lives=lives)
    with new_runner(config, worker_index=1) as runner:
        # Seven steps a call, so that the cuts fall at every place in an episode.
        worlds = in_each_copy(runner, calls=6, num_timesteps=21)
    endings = replay(lambda: Scripted(lives), worlds, SEED + 3)
    assert len(endings) >= 24 and all(each == ending for each in endings)


class Tensors(Scripted):
    def observation_space(self, agent):
        return spaces.Dict({1: spaces.Dict({5: spaces.Box(0, 99, (2,)), 3: spaces.Box(0, 1)})})

    def observe(self, agent):
        time, draw = torch.tensor(super().observe(agent), requires_grad=True)
        return {1: {5: torch.stack([time, draw]), 3: draw[None] / 2}}


def test_tensors_in_nested_dicts_with_integer_keys_are_sampled_and_learnt_from():
    from ray.rllib.connectors.env_to_module import FlattenObservations

    def flat(observation):
        return torch.cat([observation[1][3], observation[1][5]]).detach().numpy()

    lives = {0: (0, 3, True), 1: (0, 5, False)}
    config = configure(policy_each(lives), Tensors, 3, vectorization_mode="sync", lives=lives)
    config.env_runners(env_to_module_connector=lambda *_: FlattenObservations(multi_agent=True))
    with new_runner(config) as runner:
        replay(lambda: Tensors(lives), in_each_copy(runner, calls=2, num_timesteps=21), shown=flat)

    config.env_runners(num_env_runners=1).training(train_batch_size_per_learner=150, num_epochs=1)
    algorithm = config.build_algo()
    try:
        losses = algorithm.train()["learners"]
    finally:
        algorithm.stop()
    assert np.isfinite([losses[policy]["total_loss"] for policy in "01"]).all()


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_unlike_agents_equal_a_replay_in_mpe2(mode):
    factory = pytest.importorskip("mpe2.simple_speaker_listener_v4").parallel_env
    config = policy_each(factory().possible_agents)
    configure(config, factory, 2, vectorization_mode=mode, num_workers=1, max_cycles=4)
    with new_runner(config) as runner:
        replay(lambda: factory(max_cycles=4), in_each_copy(runner, calls=2, num_timesteps=14))


def test_a_kernel_equals_a_replay_of_its_python_class():
    keywords = {"vectorization_mode": "kernel", "precision": "exact", "max_cycles": 20}
    with new_runner(configure(shared_policy(), "vecgpu/MultiCartPole-v0", 4, **keywords)) as runner:
        worlds = in_each_copy(runner, calls=4, num_timesteps=100)
    endings = replay(lambda: MultiCartPole(max_cycles=20), worlds)
    assert {flags for each in endings for flags in each.values()} >= {(True, False), (False, True)}


class Sprint(Race):
    action_space = spaces.Discrete(3)


def test_an_array_env_stores_each_agents_own_life():
    with new_runner(configure(shared_policy(), Sprint, 3)) as runner:
        episodes = runner.sample(num_episodes=6)
    assert len(episodes) == 6
    for episode in episodes:
        for part in episode.agent_episodes.values():
            places = np.ravel(part.get_observations())
            assert np.diff(places).tolist() == list(part.get_actions()) == list(part.get_rewards())
            assert part.is_terminated and places[0] < 4 and places[-2] < 7 <= places[-1]


@pytest.mark.parametrize("id", ["vecgpu/MultiCartPole-v0", Sprint, lambda: MultiCartPole()])
def test_several_agents_need_a_multi_agent_config(id):
    with (
        pytest.raises(ValueError, match=r"Call config\.multi_agent"),
        new_runner(configure(new_config(), id, 2)),
    ):
        pass


def test_a_cuda_kernel_is_sampled_with_one_transfer_a_step(stand_in, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)  # RLlib's model stays put
    config = configure(shared_policy(), "vecgpu/MultiCartPole-v0", 4, device="cuda")
    assert downloads_in_three_steps(config, stand_in) == 3


def test_random_actions_and_whole_episodes_can_be_sampled():
    lives = {"b": (0, 2, True), "a": (0, 4, False)}
    config = configure(shared_policy(), Scripted, 2, vectorization_mode="sync", lives=lives)
    with new_runner(config) as runner:
        worlds = in_each_copy(runner, calls=1, num_episodes=4, random_actions=True)
    assert len(replay(lambda: Scripted(lives), worlds)) == 4


def written_for_rllib(skipped=None):
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    class Native(MultiAgentEnv):
        """It truncates through "__all__" alone."""

        def __init__(self, config):
            super().__init__()
            self.game = game = Scripted(config["lives"])
            self.possible_agents = agents = game.possible_agents
            self.observation_spaces = {agent: game.observation_space(agent) for agent in agents}
            self.action_spaces = {agent: game.action_space(agent) for agent in agents}

        def reset(self, *, seed=None, options=None):
            return self.game.reset(seed)

        def step(self, actions):
            observations, rewards, terminations, _, infos = self.game.step(actions)
            observations.pop(skipped, None)
            truncations = {"__all__": not self.game.agents}
            return observations, rewards, terminations | {"__all__": False}, truncations, infos

    return Native


@pytest.mark.parametrize("kind", ["class", "registered", "registered-pettingzoo"])
def test_envs_written_for_rllib_are_taken_as_they_are(kind):
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
    from ray.tune import register_env

    register_env("registered", written_for_rllib())
    register_env("registered-pettingzoo", lambda x: ParallelPettingZooEnv(Scripted(x["lives"])))
    lives = {"b": (0, 2, True), "a": (0, 4, False), "c": (1, 4, False)}
    config = shared_policy().environment(env_config={"lives": lives})
    id = written_for_rllib() if kind == "class" else kind
    with new_runner(configure(config, id, 2, vectorization_mode="sync")) as runner:
        replay(lambda: Scripted(lives), in_each_copy(runner, calls=2, num_timesteps=14))


class Lenient(Scramble):
    """RLlib's default model knows no masks."""

    def legal(self, agent):
        return np.ones(4, np.int8)


@pytest.mark.parametrize("kind", ["class", "registered"])
def test_a_game_of_turns_stores_each_move_with_the_rewards_until_the_next_turn(kind):
    from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv
    from ray.tune import register_env

    register_env("scramble", lambda _: PettingZooEnv(Lenient()))
    config = policy_each(Lenient().possible_agents)
    configure(config, Lenient if kind == "class" else "scramble", 3, vectorization_mode="sync")
    with new_runner(config) as runner:
        worlds = in_each_copy(runner, calls=20, num_timesteps=21)
    sat_out = 0
    for index, chunks in enumerate(worlds):
        moves = {}
        games = plain_games(Lenient(), SEED + index, lambda x, moves=moves: next(moves[x])[1])
        for id in dict.fromkeys(chunk.id_ for chunk in chunks):
            own = [chunk for chunk in chunks if chunk.id_ == id]
            if not own[-1].is_done:
                assert own[-1] is chunks[-1]
                break
            stored = steps_by_agent(own)
            moves.update({agent: iter(steps) for agent, steps in stored.items()})
            for agent, expected in next(games).items():
                sat_out += not expected
                for ours, step in zip(stored.get(agent, ()), expected, strict=True):
                    assert_same((ours[0], ours[3]), (step.seen, step.following))
                    assert (ours[2], ours[4]) == (step.reward, (step.terminated, step.truncated))
                    assert ours[5]["time"] == step.following[0]
    assert sat_out > 10

    config.training(train_batch_size_per_learner=200, minibatch_size=50, num_epochs=1)
    algorithm = config.build_algo()
    try:
        losses = [algorithm.train()["learners"] for _ in range(2)][-1]
    finally:
        algorithm.stop()
    assert np.isfinite([losses[x]["total_loss"] for x in Lenient().possible_agents]).all()


def test_rllibs_own_kind_of_env_is_refused_if_its_agents_take_turns():
    config = shared_policy().environment(env_config={"lives": dict.fromkeys("ab", (0, 4, True))})
    configure(config, written_for_rllib(skipped="b"), 2, vectorization_mode="sync")
    with new_runner(config) as runner, pytest.raises(RuntimeError) as raised:
        runner.sample(num_timesteps=4)
    assert "take turns" in str(raised.value.__cause__)
    with pytest.raises(ValueError, match=r"Call config\.multi_agent"):
        configure(new_config(), written_for_rllib(), 2)


def test_every_agent_of_the_lstm_example_learns():
    returns = run_example("rllib_lstm.py", 8000)
    assert len(returns) == 4 and min(returns) > 50  # random actions get 22
