"""PettingZoo envs whose agents leave, spelt in the ways that tutorials and users spell them."""

import functools
from copy import copy

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import AgentSelector, parallel_to_aec, wrappers


class Base:
    metadata = {"name": "test_v0"}
    render_mode = None
    count = 5

    def __init__(self):
        self.possible_agents = [f"player_{i}" for i in range(self.count)]
        self.agent_name_mapping = dict(zip(self.possible_agents, range(self.count), strict=True))
        self.agents = []

    @functools.lru_cache(maxsize=None)  # noqa: B019, UP033
    def observation_space(self, agent):
        return spaces.Box(-99, 99, (2,), np.int64)

    @functools.lru_cache(maxsize=None)  # noqa: B019, UP033
    def action_space(self, agent):
        return spaces.Discrete(4)


class Removing(Base, ParallelEnv):
    """Arrays by agent that are written in place, and dicts that lose their keys."""

    def reset(self, seed=None, options=None):
        self.agents = copy(self.possible_agents)
        self.places = {agent: np.array([0, i]) for i, agent in enumerate(self.agents)}
        return {a: self.places[a].copy() for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        if not actions:
            self.agents = []
            return {}, {}, {}, {}, {}
        rewards, terminations, infos = {}, dict.fromkeys(self.agents, False), {}
        for agent, action in actions.items():
            self.places[agent][0] += action
            rewards[agent] = int(agent.split("_")[1]) + self.agent_name_mapping[agent] / 2
            infos[agent] = {"far": self.places[agent][0]} if action else {}
        observations = {agent: place.copy() for agent, place in self.places.items()}
        for agent in list(self.agents):
            if self.places[agent][0] > 7:
                terminations[agent] = True
                self.agents.remove(agent)
                del self.places[agent]
        truncations = dict.fromkeys(terminations, self.num_agents == 1)
        if all(terminations.values()) or any(truncations.values()):
            self.agents = []
        return observations, rewards, terminations, truncations, infos


class Returning(Base, ParallelEnv):
    """Agents come back at the end of the list, and their order there decides their rewards."""

    count = 4

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        return {a: np.zeros(2, int) for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        self.steps += 1
        rewards = {agent: float(place) for place, agent in enumerate(self.agents)}
        terminations = {agent: bool(action == 0) for agent, action in actions.items()}
        absent = [agent for agent in self.possible_agents if agent not in self.agents]
        for agent in self.possible_agents:
            if terminations.get(agent):
                self.agents.remove(agent)
        for agent in absent:
            if self.agents and agent not in self.agents and self.steps % 3 == 0:
                self.agents.append(agent)
                rewards[agent], terminations[agent] = 0.0, False
        observations = {a: np.array([at, len(rewards)]) for at, a in enumerate(rewards)}
        return observations, rewards, terminations, {}, {}


class Shuffling(Base, ParallelEnv):
    """Agents race in a random order, and the first to a number takes it."""

    count = 4

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents = self.possible_agents[:]
        self.scores = dict.fromkeys(self.agents, 0)
        return {a: np.zeros(2, int) for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        order, taken, rewards = self.agents[:], [False] * 4, {}
        self.rng.shuffle(order)
        for agent in order:
            rewards[agent] = -1 if taken[actions[agent]] else 1
            taken[actions[agent]] = True
            self.scores[agent] += rewards[agent]
        observations = {a: np.array([self.scores[a], actions[a]]) for a in self.agents}
        terminations = {a: abs(self.scores[a]) > 3 for a in self.agents}
        self.agents = [agent for agent, is_done in terminations.items() if not is_done]
        return observations, rewards, terminations, dict.fromkeys(rewards, False), {}


class Numbered(Base, ParallelEnv):
    """Its agents are integers."""

    def __init__(self):
        self.possible_agents = list(range(self.count))

    def reset(self, seed=None, options=None):
        self.agents, self.totals = self.possible_agents[:], np.zeros(self.count, int)
        return {a: np.zeros(2, int) for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        for agent, action in actions.items():
            self.totals[agent] += action
        observations = {a: np.array([a, self.totals[a]]) for a in self.agents}
        terminations = {a: bool(self.totals[a] > 7) for a in self.agents}
        rewards, infos = dict.fromkeys(self.agents, 1.0), {a: {} for a in self.agents}
        self.agents = [a for a in self.agents if not terminations[a]]
        return observations, rewards, terminations, dict.fromkeys(rewards, False), infos


class Duel(Base, AECEnv):
    """Four players shoot in turn, until one is left. The info's mask rules out the fallen."""

    count = 4

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {"action_mask": np.ones(4, np.int8)} for agent in self.agents}
        self.lives = dict.fromkeys(self.agents, 2)
        self._agent_selector = AgentSelector(self.agents)
        self.agent_selection = self._agent_selector.next()

    def observe(self, agent):
        return np.array([self.lives[agent], len(self.agents)])

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[agent] = 0
        self._clear_rewards()
        target = f"player_{action}"
        self.lives[target] -= 1
        if self.lives[target] == 0:
            self.terminations[target] = True
            self.rewards[target] = -1
            self.rewards[agent] += 0.5
        if sum(self.terminations.values()) == len(self.agents) - 1:
            self.terminations = {name: True for name in self.agents}  # noqa: C420
        mask = [self.lives[name] > 0 for name in self.possible_agents]
        for name in self.agents:
            self.infos[name]["action_mask"] = np.array(mask, np.int8)
        self.agent_selection = self._agent_selector.next()
        while self.lives[self.agent_selection] <= 0:
            self.agent_selection = self._agent_selector.next()
        self._accumulate_rewards()
        self._deads_step_first()


def duel():
    env = wrappers.TerminateIllegalWrapper(Duel(), illegal_reward=-1)
    return wrappers.OrderEnforcingWrapper(wrappers.AssertOutOfBoundsWrapper(env))


class Threesome(Removing):
    count = 3


def removing_in_turns():
    env = parallel_to_aec(Threesome())
    env.unwrapped.metadata = env.env.metadata = {"name": "in_turns_v0"}
    return env
