"""An ordinary PettingZoo class whose agents die, as a kernel: `python examples/skirmish.py`."""

import functools

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import vecgpu

SIZE, HEALTH, MAX_STEPS = 7, 3, 50
MOVES = [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)]


class Skirmish(ParallelEnv):
    """Eight knights on a grid. Those who end a step on one square wound each other."""

    metadata = {"name": "skirmish_v0"}  # noqa: RUF012

    def __init__(self):
        self.possible_agents = [f"knight_{i}" for i in range(8)]
        self.rng = None

    @functools.lru_cache(maxsize=None)  # noqa: B019, UP033
    def observation_space(self, agent):
        return spaces.Box(0, MAX_STEPS, (5,), np.float32)

    @functools.lru_cache(maxsize=None)  # noqa: B019, UP033
    def action_space(self, agent):
        return spaces.Discrete(len(MOVES))

    def reset(self, seed=None, options=None):
        if seed is not None or self.rng is None:
            self.rng = np.random.default_rng(seed)
        self.agents = self.possible_agents[:]
        self.squares = {agent: self.random_square() for agent in self.agents}
        self.health = dict.fromkeys(self.agents, HEALTH)
        self.steps = 0
        return {a: self.observe(a) for a in self.agents}, {a: {} for a in self.agents}

    def random_square(self):
        return int(self.rng.integers(SIZE)), int(self.rng.integers(SIZE))

    def observe(self, agent):
        x, y = self.squares[agent]
        return np.array([x, y, self.health[agent], len(self.agents), self.steps], np.float32)

    def step(self, actions):
        self.steps += 1
        for agent, action in actions.items():
            (x, y), (dx, dy) = self.squares[agent], MOVES[action]
            self.squares[agent] = (x + dx) % SIZE, (y + dy) % SIZE

        rewards = dict.fromkeys(self.agents, 0.1)
        for agent in self.agents:
            for other in self.agents:
                if other != agent and self.squares[other] == self.squares[agent]:
                    self.health[other] -= 1
                    rewards[agent] += 1

        observations = {agent: self.observe(agent) for agent in self.agents}
        terminations = {agent: self.health[agent] <= 0 for agent in self.agents}
        truncations = dict.fromkeys(self.agents, self.steps >= MAX_STEPS)
        infos = {agent: {} for agent in self.agents}
        self.agents = [a for a in self.agents if not (terminations[a] or truncations[a])]
        return observations, rewards, terminations, truncations, infos


if __name__ == "__main__":
    envs = vecgpu.make_parallel_vec(Skirmish, 4096)
    envs.reset(seed=0)
    for _ in range(MAX_STEPS - 1):
        envs.step({agent: envs.action_space(agent).sample() for agent in envs.possible_agents})
    share = np.mean(list(envs.alive.values()))
    print(f"In {envs.vectorization_mode} mode, {share:.0%} of the knights are alive")
