"""A game of turns with everything that a trainer's adapter could get wrong, and plain play."""

from typing import Any, NamedTuple

import numpy as np
import pettingzoo
from gymnasium import spaces


class Scramble(pettingzoo.AECEnv):
    """Anybody may move next, be paid or be knocked out at any move, even before their first."""

    metadata = {"name": "scramble"}

    def __init__(self, masks="info"):
        self.possible_agents = ["ann", "bob_0", "bob_1"]
        self.draws = np.random.default_rng()
        self.masks = masks
        seen = spaces.Box(0, 99, (3,))
        legal = spaces.Box(0, 1, (4,), np.int8)
        self.seen = spaces.Dict(seen=seen, action_mask=legal) if masks == "observation" else seen

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return spaces.Discrete(4)

    def legal(self, agent):
        return np.int8((np.arange(4) + self.time + self.possible_agents.index(agent)) % 3 > 0)

    def observe(self, agent):
        seen = np.float32([self.time, self.possible_agents.index(agent), self.luck])
        if self.masks == "observation":
            return {"seen": seen, "action_mask": self.legal(agent)}
        return seen

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.draws = np.random.default_rng(seed)
        self.time, self.agents = 0, self.possible_agents[:]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.pass_on(self.agents)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        assert self.legal(mover)[action], "an illegal move"
        self.time += 1
        self._cumulative_rewards[mover] = 0.0
        self.rewards = {x: float(self.draws.integers(3) + 4 * action) for x in self.agents}
        self._accumulate_rewards()
        for agent in self.agents:
            self.terminations[agent] = bool(self.draws.random() < 0.15)
            self.truncations[agent] = self.time == 6 and not self.terminations[agent]
        left = [x for x in self.agents if not (self.terminations[x] or self.truncations[x])]
        self.pass_on(left or self.agents)
        self._deads_step_first()

    def pass_on(self, agents):
        self.luck = self.draws.integers(99)
        self.agent_selection = agents[self.draws.integers(len(agents))]
        self.infos = {x: {"time": self.time} for x in self.agents}
        for agent in self.agents if self.masks == "info" else ():
            self.infos[agent]["action_mask"] = self.legal(agent)


def seen_in(observation):
    return observation["seen"] if isinstance(observation, dict) else observation


def choice(seen, mask):
    """A legal move that depends on all that the agent sees."""
    legal = np.flatnonzero(mask)
    return legal[int(seen.sum()) % len(legal)]


class Transition(NamedTuple):
    seen: Any
    action: int
    reward: float
    following: Any
    terminated: bool
    truncated: bool


def plain_games(env, seed, choose=None):
    """Game after game, as each agent's transitions. One that never moved has an empty list."""
    while True:
        env.reset(seed=seed)
        seed, game, started = None, {agent: [] for agent in env.agents}, {}
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            seen = seen_in(observation)
            if agent in started:
                before, action, early = started[agent]
                ending = terminated, truncated
                game[agent].append(Transition(before, action, early + reward, seen, *ending))
                reward = 0.0
            is_done = terminated or truncated
            action = (
                None if is_done else choose(agent) if choose else choice(seen, env.legal(agent))
            )
            started[agent] = seen, action, reward
            env.step(action)
        yield game
