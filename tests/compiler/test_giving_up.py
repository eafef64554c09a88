"""By default the compiler tries again only where that may help, and only within a budget."""

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from vecgpu.compiler import Request, compile_env
from vecgpu.compiler.env import budget, passes
from vecgpu.factory.env_factory import env_factory_for
from vecgpu.kernel.host.copies import Copies


class Counting(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed, options=options)
        self.x = self.np_random.random()
        return np.array([self.x]), {}

    def step(self, action):
        self.x += self.gain()
        return np.array([self.x]), 0.0, False, False, {}

    def gain(self):
        return 1.0


class Bulky(Counting):
    def gain(self):
        return np.full(10_000_000, self.x).sum()


class Talking(Counting):
    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed, options=options)
        if self.x < 0.01:
            print("a low start")
        return result


class TalkingOfOptions(Counting):
    def reset(self, *, seed=None, options=None):
        if options is not None:
            print(options)
        return super().reset(seed=seed)


class KeepingAFunction(Counting):
    """That the state cannot hold it shows only once the line has been traced."""

    def gain(self):
        if self.x > 50:
            self.rule = lambda: self.x
        return 1.0


@pytest.fixture
def attempts(monkeypatch):
    """For each attempt, whether it compiled `reset` for options."""
    found, original = [], passes.Passes.run

    def run(self):
        found.append(self._request.takes_empty_options)
        return original(self)

    monkeypatch.setattr(passes.Passes, "run", run)
    return found


def traced(cls, has_opted_in=False):
    copies = Copies(env_factory_for(cls, {}), 3, has_opted_in)
    return compile_env(Request(copies, has_opted_in, takes_exits=not has_opted_in))


@pytest.mark.parametrize("has_opted_in", [False, True])
def test_a_step_that_is_too_large_is_tried_again_only_on_request(attempts, has_opted_in):
    with pytest.raises(vecgpu.CompileError, match="exceeds the limit"):
        traced(Bulky, has_opted_in)
    assert (False in attempts) == has_opted_in


def test_reset_is_traced_without_options_only_if_it_looks_at_them(attempts):
    assert len(traced(Talking).exits) == 1
    assert all(attempts)
    assert not traced(TalkingOfOptions).exits


def test_nothing_is_tried_on_chance_once_the_budget_is_spent(monkeypatch):
    assert traced(KeepingAFunction).in_python
    monkeypatch.setattr(budget, "FOR_RETRIES", 1)
    with pytest.raises(vecgpu.CompileError, match=r"self\.rule"):
        traced(KeepingAFunction)
    assert traced(TalkingOfOptions).exits
    assert not traced(Counting).exits


def test_only_the_default_mode_has_a_limit_on_all_its_work(monkeypatch):
    monkeypatch.setattr(budget, "IN_ALL", 1)
    with pytest.raises(vecgpu.CompileError, match=r'limit of 1 statements.*"kernel" to wait'):
        traced(Counting)
    assert traced(Counting, has_opted_in=True).step
