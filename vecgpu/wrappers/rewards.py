"""Wrappers that change rewards."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray
from vecgpu.device.workspace import Setting, masked
from vecgpu.vector.vec_env import StepResult
from vecgpu.wrappers.moments import Moments, checked_epsilon
from vecgpu.wrappers.wrapper import Wrapper


class NormalizeReward(Wrapper):
    """Divides rewards by the running standard deviation of a discounted sum of them.

    The sum is Gymnasium 1.4's: it starts again with a terminal step's reward, and from zero at
    a reset, a same-step autoreset or an agent's entry, but not at a next-step autoreset.
    """

    epsilon = Setting()
    _epsilon: AnyArray

    def __init__(self, env: VectorEnv, gamma: float = 0.99, epsilon: float = 1e-8) -> None:
        super().__init__(env, follows_episodes=True)
        self._refuse_turns("Leave that to the trainer: SB3 has VecNormalize for it.")
        if not isinstance(gamma, numbers.Real) or not 0 <= float(gamma) <= 1:
            raise ValueError(f"gamma must be a number from 0 to 1, not {gamma!r}")
        self.epsilon = checked_epsilon(epsilon)
        self._settings["gamma"] = float(gamma)
        self._moments: Moments = Moments(self._work, "returns", (), **self._settings)
        self._returns: AnyArray = self._work.keep(np.zeros(self.num_envs))
        self._arrays |= self._moments.arrays | {"returns": self._returns}
        self._clears: bool = self._rows.is_same_step or self._has_agents

    @property
    def gamma(self) -> float:
        return float(self._settings["gamma"])

    def _after_reset(self, observations: Any, infos: Any) -> tuple[Any, dict[str, Any]]:
        self._work.run(np.where, self._rows.starts, 0.0, self._returns, out=self._returns)
        return observations, infos

    def _after_step(self, result: StepResult) -> StepResult:
        work, rows, returns = self._work, self._rows, self._returns
        rewards = self._take(result[1])
        inputs: Any = rows.acted, self._take(result[2]), returns, self.gamma, rewards
        work.run(_discount, *inputs, out=returns)
        self._moments.update(returns, rows.acted)
        scaled = work.output("rewards", rewards.shape, self._placement.reward_dtype)
        inputs = rewards, self._moments.var, self._epsilon, rows.starts, self._clears, returns
        work.run(_scale, *inputs, out=(scaled, returns))
        return result[0], self._give(scaled), *result[2:]


def _discount(acted: Any, terminated: Any, returns: Any, gamma: Any, rewards: Any) -> Any:
    return np.where(acted, np.where(terminated, 0.0, returns) * gamma + rewards, returns)


def _scale(rewards: Any, var: Any, epsilon: Any, starts: Any, clears: Any, returns: Any) -> Any:
    return rewards / np.sqrt(var + epsilon), np.where(starts & clears, 0.0, returns)


class ClipReward(Wrapper):
    """Clips rewards to one bound or two. A row that took no real step keeps its zero."""

    def __init__(self, env: VectorEnv, min_reward: Any = None, max_reward: Any = None) -> None:
        if min_reward is None and max_reward is None:
            raise ValueError("ClipReward needs min_reward, max_reward or both")
        low = _bound("min_reward", min_reward, -np.inf)
        high = _bound("max_reward", max_reward, np.inf)
        if low > high:
            raise ValueError(f"min_reward, {low}, must not be above max_reward, {high}")
        super().__init__(env, follows_episodes=not low <= 0 <= high)
        if self._follows_episodes:
            self._refuse_turns("Choose bounds that include zero, which is most moves' reward.")
        self._bounds = low, high

    def _after_step(self, result: StepResult) -> StepResult:
        rewards = self._take(result[1])
        acted = self._rows.acted if self._follows_episodes else True
        out = self._work.output("rewards", rewards.shape, self._placement.reward_dtype)
        self._work.run(_clip_rewards, acted, rewards, *self._bounds, out=out)
        return result[0], self._give(out), *result[2:]


def _bound(name: str, value: Any, default: float) -> float:
    array = to_numpy(default if value is None else value)
    if array.size != 1 or array.dtype.kind not in "iuf" or np.isnan(array).any():
        raise ValueError(f"{name} must be one number or None, not {value!r}")
    return float(array.item())


def _clip_rewards(acted: Any, rewards: Any, low: Any, high: Any) -> Any:
    return masked(acted, np.clip(rewards, low, high))
