"""Small envs, and runs that look the same whatever the results' type and form."""

import copy
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate
from pettingzoo import ParallelEnv

from tests.conformance.engines import on_host, oracle
from tests.parity import assert_same
from vecgpu import wrappers


class Push(gym.Env):
    """Observes its action and a noisy position, and ends at random."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Box(np.float32([-1, 0.3]), np.float32([2, 0.7]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(99, 101)
        return np.array([self.np_random.uniform(), 0.0, self.x], np.float32), {}

    def step(self, action):
        self.x += self.np_random.uniform(-1, 1)
        observation = np.array([action[0], action[1], self.x], np.float32)
        return observation, self.x - 100, self.np_random.uniform() < 0.15, False, {}


class Shifts(ParallelEnv):
    """`early` works steps 1 and 2, and again from 5; `late` works 3 to 6; `all` works 1 to 7."""

    metadata = {"name": "shifts"}
    render_mode = None
    possible_agents = ["early", "late", "all"]
    STEPS = {"early": {1, 2, 5, 6, 7}, "late": {3, 4, 5, 6}, "all": set(range(1, 8))}

    def observation_space(self, agent):
        return spaces.Box(0, 99, (1,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = self._working()
        return self._observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        acted, self.agents = self.agents, self._working()
        shown = [agent for agent in self.possible_agents if agent in acted + self.agents]
        rewards = {agent: float(agent in acted) for agent in shown}
        left = {agent: agent not in self.agents for agent in shown}
        infos = {agent: {} for agent in shown}
        return self._observe(shown), rewards, left, dict.fromkeys(shown, False), infos

    def _working(self):
        return [agent for agent in self.possible_agents if self.time + 1 in self.STEPS[agent]]

    def _observe(self, agents):
        return {agent: np.float32([10 + self.time]) for agent in agents}


class Step(NamedTuple):
    observations: object
    rewards: object = None
    ended: object = None
    finals: object = None  # by row
    infos: object = None


def everything(envs):
    envs = wrappers.ClipAction(wrappers.RescaleAction(envs, -1, 1))
    envs = wrappers.FlattenObservation(wrappers.FrameStackObservation(envs, 2))
    envs = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(envs))
    return wrappers.ClipReward(wrappers.NormalizeReward(envs), -5, 5)


def singly_wrapped(env, wrapper, num_envs=4, max_episode_steps=None, **kwargs):
    """Gymnasium's wrapper around each copy, under `SyncVectorEnv`."""

    def make():
        limited = gym.wrappers.TimeLimit(env(), max_episode_steps or 10**9)
        return wrapper(limited)

    return oracle(make, num_envs, **kwargs)


def run(envs, steps, actions=None, seed=0):
    """A `Step` for each reset and step. With autoreset disabled, it resets the ended rows."""
    space = copy.deepcopy(envs.action_space if actions is None else actions)
    space.seed(seed)
    found = [Step(on_host(envs.reset(seed=seed)[0]))]
    for _ in range(steps):
        found.append(step(envs, space.sample()))
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and found[-1].ended.any():
            found.append(Step(on_host(envs.reset(options={"reset_mask": found[-1].ended})[0])))
    return found


def step(envs, actions):
    result = envs.step(actions)
    observations, rewards, terminated, truncated, infos = on_host(result)
    ended, finals = terminated | truncated, {}
    if "final_obs" in infos:
        rows = infos["final_obs"]
        if getattr(result[4]["final_obs"], "dtype", None) != np.dtype(object):
            rows = list(iterate(envs.observation_space, rows))
            for row in np.flatnonzero(~ended):
                assert not np.concatenate(list(map(np.ravel, _leaves(rows[row])))).any()
        finals = {row: rows[row] for row in np.flatnonzero(ended)}
    return Step(observations, rewards.astype(np.float32), ended, finals, infos)


def _leaves(value):
    if isinstance(value, dict | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in _leaves(part)]
    return [value]


def assert_runs_alike(ours, theirs, steps=25, actions=None, tolerance=0.0):
    assert ours.single_observation_space == theirs.single_observation_space
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    found, expected = run(ours, steps, actions), run(theirs, steps, actions)
    assert_same([x[:4] for x in found], [x[:4] for x in expected], tolerance)
    assert sum(x.ended.sum() for x in expected if x.ended is not None) > 2
    return found, expected
