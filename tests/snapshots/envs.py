"""Envs that stored snapshots name, so they must stay here."""

import gymnasium as gym
import numpy as np

import vecgpu


class Holder(gym.Env):
    """It observes what `use` makes of the thing that it holds."""

    observation_space = gym.spaces.Box(-1e6, 1e6, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, held=None):
        self.held = held

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1), {}

    def step(self, action):
        self.clock += 1
        return np.array([self.use() + self.clock], np.float64), 0.0, False, False, {}


class Drawer(Holder):
    def use(self):
        return self.held.random()


class Miner(Holder):
    def use(self):
        self.held[0] += 1
        return self.held[0]


class Reader(Holder):
    def use(self):
        return self.held["level"] + self.np_random.random()


class Walkers(vecgpu.MultiAgentEnv):
    def __init__(self):
        names = ["slow", "fast"]
        super().__init__(
            dict.fromkeys(names, gym.spaces.Box(-99, 99, (1,), np.float64)),
            dict.fromkeys(names, gym.spaces.Discrete(2)),
        )

    def reset_world(self, options):
        self.place = self.np_random.uniform(0, 1, 2)

    def act(self, agent, action):
        self.place[agent] += action + agent

    def terminated(self, agent):
        return self.place[agent] > 3.5

    def observe(self, agent):
        return [self.place[agent]]

    def reward(self, agent):
        return self.place[agent]
