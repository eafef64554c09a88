"""Small multi-agent envs for the trainer."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Turns(AECEnv):
    metadata = {"name": "turns", "render_modes": ["rgb_array"]}
    render_mode = None

    def observation_space(self, agent):
        return self.observed

    def action_space(self, agent):
        return self.acted

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.agent_selection = self.possible_agents[:], self.possible_agents[0]
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self.begin()

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self._cumulative_rewards[agent] = 0.0
        self.move(agent, action)
        self._accumulate_rewards()

    def close(self):
        pass


class Nim(Turns):
    """Take one to three stones, and the last to win. The first player can always win."""

    possible_agents = ["player_0", "player_1"]
    observed, acted = spaces.Discrete(11), spaces.Discrete(3, start=1)

    def begin(self):
        self.leave(10)

    def leave(self, stones):
        self.stones = stones
        self.infos = {agent: {} for agent in self.agents}
        self.infos[self.agent_selection] = {"action_mask": np.arange(1, 4) <= stones}

    def observe(self, agent):
        return self.stones

    def move(self, agent, action):
        assert 1 <= action <= self.stones, "an illegal move"
        self.agent_selection = other = self.agents[agent == self.agents[0]]
        self.leave(self.stones - int(action))
        if not self.stones:
            self.rewards = {agent: 1.0, other: -1.0}
            self.terminations = dict.fromkeys(self.agents, True)

    def render(self):
        return np.full((16, 16, 3), 25 * self.stones, np.uint8)


class Scramble(Turns):
    """Turns come in any order, anybody is paid or put out at any move, and time runs out.

    Each observation starts with a number of its own, under which `moves` has what followed.
    """

    possible_agents = ["red_0", "red_1", "blue_0"]
    observed, acted = spaces.Box(0, np.inf, (2,)), spaces.Discrete(3)

    def __init__(self, moves):
        self.moves, self.seen = moves, {}

    def begin(self):
        self.latest = {}
        self.show(self.agent_selection, "turn")

    def show(self, agent, why):
        number = len(self.moves) + 1
        self.moves[number] = {"agent": agent, "why": why, "reward": 0.0, "next": None}
        if agent in self.latest:
            self.latest[agent]["next"] = number
        self.latest[agent] = self.moves[number]
        self.seen[agent] = np.array([number, self.rng.random()], np.float32)

    def observe(self, agent):
        return self.seen[agent]

    def move(self, agent, action):
        self.latest[agent]["action"] = action
        is_time_up, staying = self.rng.random() < 0.06, []
        self.rewards = {x: self.rng.normal() for x in self.agents}
        for x in self.agents:
            if x in self.latest:
                self.latest[x]["reward"] += self.rewards[x]
            self.terminations[x], self.truncations[x] = self.rng.random() < 0.05, is_time_up
            if self.terminations[x] or is_time_up:
                self.show(x, "terminated" if self.terminations[x] else "truncated")
            else:
                staying.append(x)
        if staying:
            self.agent_selection = staying[self.rng.integers(len(staying))]
            self.show(self.agent_selection, "turn")
        self._deads_step_first()


class Errands(ParallelEnv):
    """Each agent is shown a number, and stays for `3 + its index` steps.

    All see the same kind of thing. The first is paid for saying its number, and the others for
    saying the other one.
    """

    metadata = {"name": "errands"}
    possible_agents = ["agent_0", "agent_1", "agent_2"]

    def __init__(self, seen=10.0):
        self.seen = seen

    def observation_space(self, agent):
        return spaces.Box(10, 11, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = self.possible_agents[:], 0
        return self.shown(), {agent: {} for agent in self.agents}

    def shown(self):
        self.numbers = {agent: self.rng.integers(2) for agent in self.agents}
        return {agent: np.float32([self.seen + x]) for agent, x in self.numbers.items()}

    def step(self, actions):
        self.time += 1
        rewards = {x: float((actions[x] == self.numbers[x]) == (x == "agent_0")) for x in actions}
        ended = {x: self.time == 3 + int(x[-1]) for x in actions}
        observations = self.shown()
        self.agents = [x for x in self.agents if not ended[x]]
        return observations, rewards, ended, dict.fromkeys(ended, False), {x: {} for x in ended}
