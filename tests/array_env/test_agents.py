"""An ArrayEnv with an agent axis equals the same game as a PettingZoo env."""

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv

import vecgpu
from tests.array_env.envs import Race, Stream
from tests.conformance.engines import MODES, on_host
from tests.parity import assert_same
from tests.wrappers.helpers import run


class SingleRace(ParallelEnv):
    metadata = {"name": "race"}
    render_mode = None
    possible_agents = Race.possible_agents

    def observation_space(self, agent):
        return Race.observation_space

    def action_space(self, agent):
        return Race.action_space

    def reset(self, seed=None, options=None):
        self.stream = self.stream if seed is None else Stream(seed)
        self.stream.next_call()
        self.agents = list(self.possible_agents)
        self.at = {agent: self.stream.integers(4) for agent in self.agents}
        return self._observe(), {agent: {"start": at} for agent, at in self.at.items()}

    def step(self, actions):
        self.stream.next_call()
        self.at = {agent: self.at[agent] + int(actions[agent]) for agent in self.agents}
        done = {agent: at >= 7 for agent, at in self.at.items()}
        self.agents = [agent for agent in self.agents if not done[agent]]
        rewards = {agent: float(actions[agent]) for agent in self.at}
        infos = {agent: {"at": at} for agent, at in self.at.items()}
        return self._observe(), rewards, done, dict.fromkeys(done, False), infos

    def _observe(self):
        return {agent: np.float32([at]) for agent, at in self.at.items()}


def races(engine, **kwargs):
    if engine.is_cuda and engine.keywords["library"] == "torch":
        engine.tensor(0)  # skips if this torch has no CUDA
    placement = {"device": engine.device, "output": "numpy"}
    return vecgpu.make_parallel_vec(Race, 5, **placement, **engine.keywords, **kwargs)


@pytest.mark.parametrize("mode", MODES)
def test_rows_equal_those_of_python_worlds(engine, mode):
    settings = {"autoreset_mode": mode, "max_episode_steps": 4}
    ours = races(engine, **settings).as_vector_env()
    theirs = vecgpu.make_parallel_vec(SingleRace, 5, "sync", **settings).as_vector_env()
    assert_same(run(ours, 15), run(theirs, 15))
    assert_same(ours.alive, theirs.alive)


def test_results_come_by_agent_and_an_agent_that_is_out_is_ignored(engine):
    worlds = races(engine)
    worlds.reset(seed=0)
    worlds.set_attr("at", np.array([6, 0, 0]))
    ones = np.ones(5, int)
    assert worlds.step({"a": ones, "b": ones, "c": ones * 2})[2]["a"].all()
    assert on_host(worlds.alive)["b"].all() and not on_host(worlds.alive)["a"].any()
    observations, rewards, *_ = worlds.step({"a": ones * 99, "b": ones, "c": ones})
    assert [observations[agent][0, 0] for agent in "abc"] == [0, 2, 3]
    assert [rewards[agent][0] for agent in "abc"] == [0, 1, 1]
    assert worlds.state()[0, 1:].tolist() == [2, 3]
    with pytest.raises(ValueError, match="copy 3"):
        worlds.step({"a": ones, "b": [1, 1, 1, 99, 1], "c": ones})


def test_an_ended_world_is_not_stepped_without_autoreset(engine):
    worlds = races(engine, autoreset_mode="Disabled", max_episode_steps=1)
    worlds.reset()
    actions = dict.fromkeys("abc", np.ones(5, int))
    worlds.step(actions)
    worlds.reset(options={"reset_mask": np.arange(5) != 3})
    with pytest.raises(ResetNeeded, match="copy 3"):
        worlds.step(actions)
