"""Envs for the SB3 and rlpyt adapters, and plain Gymnasium's account of the same actions."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Corridor(gym.Env):
    """Walk right. Its spaces are those that trainers refuse, and one info comes only at the end."""

    observation_space = spaces.Dict(
        {
            1: spaces.Discrete(9, start=-4),
            2: spaces.Tuple((spaces.Box(0, 99, (), np.float64), spaces.MultiBinary(2))),
        }
    )
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = int(self.np_random.integers(-1, 2))
        if options is not None and "x" in options:
            self.x = int(options["x"])
        self.steps = 0
        return self.observe(), {"start": self.x}

    def step(self, action):
        self.x += int(action)
        self.steps += 1
        info = {"walk": {"steps": self.steps}}
        if abs(self.x) == 3:
            info["is_success"] = self.x > 0
        return self.observe(), self.prize * int(action), abs(self.x) == 3, False, info

    def observe(self):
        sides = np.array([self.x < 0, self.x > 0], np.int8)
        return {1: self.x, 2: (np.array(float(self.steps)), sides)}

    def shift(self, by):
        self.x += by
        return self.x


class Relay(ParallelEnv):
    """Each step pays 1. "early" is done after 2 steps; "late" joins then, and is cut off at 5."""

    metadata = {}
    render_mode = None
    possible_agents = ["early", "late"]

    def observation_space(self, agent):
        return spaces.Discrete(6, start=10)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.steps, self.agents = 0, ["early"]
        return {"early": 10}, {"early": {}}

    def step(self, actions):
        self.steps += 1
        shown = self.possible_agents if self.steps == 2 else self.agents
        self.agents = ["early"] if self.steps < 2 else ["late"] if self.steps < 5 else []
        return (
            dict.fromkeys(shown, 10 + self.steps),
            dict.fromkeys(shown, 1.0),
            {agent: agent == "early" and self.steps == 2 for agent in shown},
            dict.fromkeys(shown, self.steps == 5),
            {agent: {} for agent in shown},
        )


def replay(make_env, seed, actions):
    """For `[T, B]` actions, columns of `[T, B]` values. `next` is before any reset."""
    rows = []
    for index, own in enumerate(np.swapaxes(actions, 0, 1)):
        env, row = make_env(), []
        observation, _ = env.reset(seed=seed + index)
        for action in own:
            after, *outcome = env.step(action)
            row.append((observation, after, *outcome))
            observation = env.reset()[0] if outcome[1] or outcome[2] else after
        rows.append(row)
    names = ("observation", "next", "reward", "terminated", "truncated", "info")
    return {
        name: np.array([[step[at] for step in row] for row in rows]).swapaxes(0, 1)
        for at, name in enumerate(names)
    }
