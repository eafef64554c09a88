"""SuperSuit's wrappers in kernels, against the same wrappers around plain envs."""

from functools import partial

import numpy as np
import pettingzoo
import pytest
import supersuit
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4

import vecgpu
from tests.agents.pool.oracle import follow
from vecgpu.api.checking import kernel_engine_of

slow = partial(pytest.param, marks=pytest.mark.slow)


class Drifters(pettingzoo.ParallelEnv):
    """Two agents, of which either may leave early."""

    metadata, render_mode = {"name": "drifters"}, None

    def __init__(self, edge=1.2):
        self.possible_agents, self.edge = ["a_0", "b_0"], edge
        self.seen, self.pushes = spaces.Box(-9, 9, (2,)), spaces.Box(-1, 1, (2,))

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.pushes

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.agents, self.steps = self.possible_agents[:], 0
        self.places = {agent: self.np_random.uniform(-1, 1, 2) for agent in self.agents}
        return self.views(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.steps += 1
        for agent in self.agents:
            self.places[agent] = self.places[agent] + actions[agent]
        rewards = {agent: float(self.places[agent][1]) for agent in self.agents}
        fallen = {agent: bool(self.places[agent][0] > self.edge) for agent in self.agents}
        is_late = dict.fromkeys(self.agents, self.steps >= 6)
        result = self.views(), rewards, fallen, is_late, {agent: {} for agent in self.agents}
        self.agents = [agent for agent in self.agents if not (fallen[agent] or is_late[agent])]
        return result

    def views(self):
        return {agent: self.places[agent].astype(np.float32) for agent in self.agents}

    def state(self):
        return np.array([self.steps])


def wrapped(env, wrappers):
    for wrapper in wrappers:
        env = wrapper(env)
    return env


def assert_compiles_and_equals(env, wrappers, steps=20):
    with vecgpu.make_parallel_vec(env, 11, wrappers=wrappers, precision="exact") as envs:
        assert follow(envs, lambda: wrapped(env(), wrappers), steps) >= 11
        assert envs.vectorization_mode == "kernel"
        assert not kernel_engine_of(envs).recompiler.kernel.program.exits


OBSERVING = [
    supersuit.normalize_obs_v0,
    partial(supersuit.reshape_v0, shape=(2, 1)),
    supersuit.flatten_v0,
    supersuit.agent_indicator_v0,
    partial(supersuit.dtype_v0, dtype=np.float64),
]
ACTING = [
    supersuit.clip_actions_v0,
    partial(supersuit.scale_actions_v0, scale=0.5),
    supersuit.nan_zeros_v0,
    partial(supersuit.nan_noop_v0, no_op_action=np.zeros(2, np.float32)),
    supersuit.clip_reward_v0,
]
STACKING = [
    supersuit.nan_random_v0,
    partial(supersuit.frame_skip_v0, num_frames=(1, 2)),
    partial(supersuit.frame_stack_v1, stack_size=2),
    partial(supersuit.frame_stack_v2, stack_size=2),
]


@pytest.mark.parametrize(
    "wrappers", [STACKING[2:], slow(STACKING[:2]), slow(OBSERVING), slow(ACTING)]
)
def test_they_compile_around_a_parallel_env(wrappers):
    assert_compiles_and_equals(Drifters, wrappers)


@pytest.mark.slow
def test_padding_compiles_around_unlike_agents_of_mpe2():
    wrappers = [supersuit.pad_observations_v0, supersuit.pad_action_space_v0]
    assert_compiles_and_equals(simple_speaker_listener_v4.parallel_env, wrappers, 26)


@pytest.mark.slow
def test_black_death_compiles_in_a_factory():
    def factory():
        return supersuit.black_death_v3(Drifters(edge=np.inf))

    with vecgpu.make_parallel_vec(factory, 11) as envs:
        follow(envs, factory, 5)
        assert envs.vectorization_mode == "kernel"


@pytest.mark.slow
def test_sticky_actions_compile():
    """An unseeded reset gives them a fresh generator, so this stays within one episode."""
    wrapper = partial(supersuit.sticky_actions_v0, repeat_action_probability=0.5)
    with vecgpu.make_parallel_vec(Drifters, 11, wrappers=[wrapper], edge=np.inf) as envs:
        follow(envs, lambda: wrapper(Drifters(np.inf)), 6)
        assert envs.vectorization_mode == "kernel"


@pytest.mark.parametrize(
    "wrapper",
    [
        partial(supersuit.delay_observations_v0, delay=2),
        partial(supersuit.max_observation_v0, memory=2),
    ],
)
def test_the_others_run_as_python(wrapper):
    with pytest.warns(vecgpu.FallbackWarning):
        envs = vecgpu.make_parallel_vec(Drifters, 3, wrappers=[wrapper])
        assert follow(envs, lambda: wrapper(Drifters()), 20) >= 3
    assert envs.vectorization_mode == "sync"
