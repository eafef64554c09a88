"""Plain `ParallelEnv`s stay kernels when their values need converting, or are arrays."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import vecgpu
from tests.agents.pool.oracle import follow


class Push(ParallelEnv):
    """Its actions are arrays of two sizes, and it observes float64 for a space of float32."""

    metadata = {"name": "push"}

    def __init__(self):
        self.possible_agents = ["a", "b"]
        self.seen = spaces.Dict(place=spaces.Box(-9, 9, (2,), np.float32))
        self.moves = {"a": spaces.Box(-1, 1, (2,)), "b": spaces.Box(-1, 1, (3,))}

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.moves[agent]

    def reset(self, seed=None, options=None):
        self.agents, self.place, self.steps = self.possible_agents[:], np.zeros(2), 0
        return {x: {"place": self.place} for x in self.agents}, {x: {} for x in self.agents}

    def step(self, actions):
        self.place, self.steps = self.place + actions["a"] - actions["b"][1:], self.steps + 1
        acted, is_over = self.agents, self.steps == 3
        self.agents = [] if is_over else acted
        flags = dict.fromkeys(acted, is_over), dict.fromkeys(acted, False)
        seen = {x: {"place": self.place} for x in acted}
        return seen, dict.fromkeys(acted, 1.0), *flags, {x: {} for x in acted}

    def state(self):
        return self.place.copy()


def test_float64_observations_and_box_actions_stay_in_the_kernel():
    envs = vecgpu.make_parallel_vec(Push, 4)
    assert follow(envs, Push, 9, tolerance=1e-6)
    envs.load_state_dict(envs.state_dict())  # which gives each world an instance of its own
    assert follow(envs, Push, 5, tolerance=1e-6)
    assert envs.vectorization_mode == "kernel"
