"""Lanes take a step for the usual bookkeeping, and leave other copies to the whole step."""

import gymnasium as gym
import numpy as np
import pytest

from tests.kernel.envs import pair, step_both
from vecgpu.compiler import ir
from vecgpu.compiler.codegen import simd, usual

NAMES = ("a", "b", "c", "d")


class Relay(gym.Env):
    """Runners move in a cycle that a stumble puts out of step, and the view is a large array."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4, 10), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn, self.is_hurt, self.steps = 0, False, 0
        self.places = dict.fromkeys(NAMES, 0.0)
        return self.seen(), {}

    def step(self, action):
        for _ in NAMES:
            name = NAMES[self.turn]
            self.turn = (self.turn + 1) % len(NAMES)
            if self.turn == 0:
                for other in NAMES:
                    self.places[other] += np.logaddexp(0, self.np_random.normal() * 400).item()
            self.places[name] += 0.5 if self.is_hurt else float(action)
        while self.np_random.random() < 0.85:  # now and then, for longer than lanes wait
            self.places["a"] -= 1
        if self.np_random.random() < 0.1:
            self.is_hurt = True
        if self.is_hurt and action:
            self.turn = (self.turn + 1) % len(NAMES)
        self.steps += 1
        return self.seen(), float(self.turn), self.steps == 9, False, {}

    def seen(self):
        rows = np.zeros((4, 10))
        for at, name in enumerate(NAMES):
            rows[at] = np.arange(10) * self.places[name]
        return rows


@pytest.fixture(autouse=True)
def _at_any_length(monkeypatch):
    monkeypatch.setattr(usual, "SHORTEST", 0)
    monkeypatch.setattr(usual, "LEAST_GAIN", 0)


def test_it_has_lanes_where_the_whole_step_has_none_and_equals_python():
    ours, theirs = pair(Relay, 35)
    kernel = ours._engine.recompiler.kernel
    whole, short = kernel.program.step, usual.usual_step(kernel.program.reset, kernel.program.step)
    assert simd.if_converted(whole) is None and "env_step_lanes" in kernel.source.own_text
    counts = [sum(getattr(x, "op", "") == "log1p_exp" for x in ir.walk(y)) for y in (whole, short)]
    assert counts == [16, 4]
    step_both(ours, theirs, 40)
    for name in ("turn", "is_hurt", "places"):
        assert ours.get_attr(name) == theirs.get_attr(name)
