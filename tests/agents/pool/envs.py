"""Small PettingZoo envs, written as users write them."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

VECTOR = spaces.Box(-np.inf, np.inf, (2,))


class Base(ParallelEnv):
    metadata = {"name": "test", "render_modes": ["ansi"]}
    render_mode = None

    def observation_space(self, agent):
        return self.observed[agent]

    def action_space(self, agent):
        return self.acted[agent]


class Shifts(Base):
    """Agents leave and return at random, by either flag. They have unlike spaces of one kind."""

    possible_agents = ["tall", "short", "twin"]
    observed = {
        agent: spaces.Dict(
            {7: spaces.Dict({0: spaces.Box(1, 99, shape)}), 3: spaces.Discrete(40, start=1)}
        )
        for agent, shape in zip(possible_agents, [(3, 2), (1, 3), (3, 2)], strict=True)
    }
    acted = {
        "tall": spaces.Discrete(5),
        "short": spaces.Discrete(2, start=1),
        "twin": spaces.Discrete(5),
    }

    def __init__(self, render_mode=None, pay=1.0):
        self.render_mode, self.pay = render_mode, pay
        self.np_random = np.random.default_rng()

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.clock = (options or {}).get("clock", 1)
        self.agents = self.possible_agents[: self.np_random.integers(2, 4)]
        return self.observe(self.agents), {agent: {"fresh": True} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(actions[agent] in self.acted[agent] for agent in actions)
        self.clock += 1
        draw = self.np_random.random
        back = [a for a in self.possible_agents if a not in self.agents and draw() < 0.3]
        terminations = {agent: draw() < 0.25 for agent in actions} | dict.fromkeys(back, False)
        truncations = {agent: draw() < 0.15 for agent in actions} | dict.fromkeys(back, False)
        present = [agent for agent in self.possible_agents if agent in terminations]
        self.agents = [a for a in present if not (terminations[a] or truncations[a])]
        rewards = {agent: self.pay * (int(actions.get(agent, -1)) + 1) for agent in present}
        infos = {
            agent: {"clock": self.clock, "legal": np.ones(self.acted[agent].n, np.int8)}
            | ({"why": {"cause": f"{agent} fell"}} if terminations[agent] else {})
            for agent in present
        }
        return self.observe(present), rewards, terminations, truncations, infos

    def observe(self, agents):
        return {
            agent: {
                7: {0: self.np_random.uniform(1, 99, self.observed[agent][7][0].shape)},
                3: min(self.clock, 40),
            }
            for agent in agents
        }

    def state(self):
        return np.array([self.clock, len(self.agents)], np.float32)

    def render(self):
        return f"clock {self.clock}"


class Script(Base):
    """`a`, `b` and `c` observe the step's number. `change(env, results)` may alter the results."""

    possible_agents = ["a", "b", "c"]

    def __init__(self, change=None, observed=None, acted=None, observe=None, length=6):
        self.observed = dict(zip(self.possible_agents, observed or [VECTOR] * 3, strict=True))
        self.acted = dict(zip("abc", acted or [spaces.Discrete(3)] * 3, strict=True))
        self.observe = observe or (lambda agent, clock: np.full(2, clock + 1, np.float32))
        self.change, self.length = change, length

    def reset(self, seed=None, options=None):
        self.clock, self.agents, self.received = 0, list(self.possible_agents), None
        return {agent: self.observe(agent, 0) for agent in self.agents}, {}

    def step(self, actions):
        self.clock, self.received = self.clock + 1, actions
        results = (
            {agent: self.observe(agent, self.clock) for agent in self.agents},
            dict.fromkeys(self.agents, 1.0),
            dict.fromkeys(self.agents, False),
            dict.fromkeys(self.agents, self.clock == self.length),
            {agent: {} for agent in self.agents},
        )
        if self.clock == self.length:
            self.agents = []
        if self.change:
            self.change(self, results)
        return results


def b_takes_a_break(env, results):
    """It is out at step 2, and back at step 4."""
    observations, rewards, terminations, *_ = results
    if env.clock == 2:
        terminations["b"] = True
        env.agents.remove("b")
    if env.clock == 4:
        env.agents.insert(1, "b")
        observations["b"], rewards["b"], terminations["b"] = env.observe("b", 4), 0.0, False
