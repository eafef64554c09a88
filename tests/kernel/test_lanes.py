"""Lanes give what a copy gives alone, however the compiler lays out masks, bytes and rows."""

import math
import shutil

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.parity import assert_kernel_matches, assert_same
from vecgpu.compiler import ir
from vecgpu.kernel.backend import build

pytestmark = pytest.mark.optimised

WIDTHS = (2, 3, 4, 7)


class Assorted(gym.Env):
    action_space = gym.spaces.Box(-128, 127, (1,), np.int8)
    observation_space = gym.spaces.Tuple(
        [gym.spaces.Box(-np.inf, np.inf, (width,)) for width in WIDTHS]
        + [gym.spaces.Box(0, 255, (1,), np.uint8), gym.spaces.Box(-128, 127, (1,), np.int8)]
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle, self.best, self.is_odd = self.np_random.uniform(-9, 9), None, False
        self.unsigned, self.signed = np.ones(1, np.uint8), np.ones(1, np.int8)
        return self.seen(0.0), {}

    def step(self, action):
        self.signed = self.signed * action - np.int8(self.angle)
        self.unsigned = ~self.unsigned + self.signed.astype(np.uint8) * (self.signed < action)
        level = int(self.unsigned[0])
        self.is_odd = self.is_odd != (level == 254 or level == 256 or level % 2 == 1)
        if self.best is None or level > 200:
            self.best = int(self.signed[0])
        angle = self.angle + int(action[0]) / 16
        total = math.sin(angle)
        while abs(angle) > 6:
            total += math.cos(angle)
            angle /= 2
        if self.is_odd:
            total += math.sin(angle)
        self.angle = angle
        return self.seen(total + math.cos(angle)), float(self.best), level > 245, False, {}

    def seen(self, total):
        rows = [np.arange(width, dtype=np.float32) + np.float32(total) for width in WIDTHS]
        return (*rows, self.unsigned.copy(), self.signed.copy())


def test_they_equal_python():
    assert_kernel_matches(Assorted, steps=60)


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("compiler", ["g++", "g++ -mno-avx2", "clang++"])
def test_they_equal_copies_alone(compiler, precision, monkeypatch):
    program, *options = compiler.split()
    if not shutil.which(program) or (options and "-march=native" not in build.FLAGS):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CXX", compiler)
    sizes = 16, 3, 3, 3, 3, 3, 1
    batch, *few = (vecgpu.make_vec(Assorted, n, "kernel", precision=precision) for n in sizes)
    assert "env_step_lanes" in batch._engine.recompiler.kernel.source.own_text
    batch.reset(seed=0), batch.action_space.seed(0)
    for at, envs in enumerate(few):
        envs.reset(seed=3 * at)
    for _ in range(60):
        actions = batch.action_space.sample()
        seen, *rest, _ = batch.step(actions)
        for at, envs in enumerate(few):
            own = slice(3 * at, 3 * at + 3)
            their_seen, *their_rest, _ = envs.step(actions[own])
            assert_same([x[own] for x in (*seen, *rest)], [*their_seen, *their_rest])


class Disc:
    def __init__(self, radius):
        self.radius, self.x = radius, 0.0

    @property
    def edge(self):
        return self.x + self.radius


class Crowd(gym.Env):
    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Discrete(1)

    def __init__(self):
        self.discs = [Disc(0.1 * k) for k in range(12)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        for disc in self.discs:
            disc.x = self.np_random.random()
        return 0, {}

    def step(self, action):
        for at, one in enumerate(self.discs):
            for other_at, other in enumerate(self.discs):
                if other_at > at and one is not other:
                    one.x += 0.01 * int(action) * (other.edge - one.edge)
        return 0, self.discs[0].x, False, False, {}


def test_pairs_of_a_few_objects_are_straight_code():
    step = vecgpu.make_vec(Crowd, 19)._engine.recompiler.kernel.program.step
    assert not any(isinstance(x, ir.Loop | ir.Block) for x in ir.walk(step))
    assert_kernel_matches(Crowd, steps=5)
