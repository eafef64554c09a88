"""Observation wrappers, which treat `final_obs` as they treat an observation."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from vecgpu.core.batch import AnyArray, flatten, leaves_of, nest, per_copy
from vecgpu.device.workspace import Setting, across, masked
from vecgpu.vector.vec_env import StepResult
from vecgpu.wrappers.moments import Moments, checked_epsilon
from vecgpu.wrappers.wrapper import Wrapper


class ObservationWrapper(Wrapper):
    def __init__(self, env: VectorEnv, follows_episodes: bool) -> None:
        super().__init__(env, follows_episodes)
        self._inner_space = env.single_observation_space
        self._leaves = leaves_of(self._inner_space)
        for leaf in self._leaves:
            if not leaf.is_numeric:
                raise TypeError(
                    f"{self._name} needs numbers, and {leaf.name('observation')} is {leaf.space}"
                )

    @abstractmethod
    def _transform(self, leaves: list[AnyArray], final: AnyArray | None) -> list[AnyArray]:
        """`final` marks the rows that are real if these are final observations. Others are zero."""

    def _after_reset(self, observations: Any, infos: Any) -> tuple[Any, dict[str, Any]]:
        return self._dense(observations, None), infos

    def _after_step(self, result: StepResult) -> StepResult:
        observations, rewards, terminations, truncations, infos = result
        self._check_infos(infos)
        if "final_obs" in infos:
            transform = self._dense if self._has_dense_infos else self._sparse
            final = transform(infos["final_obs"], self._take(infos["_final_obs"]))
            infos = {**infos, "final_obs": final}
        return self._dense(observations, None), rewards, terminations, truncations, infos

    def _shown(self, final: AnyArray | None) -> Any:
        """The rows that have an observation, or a final one. True stands for all."""
        return (self._rows.is_shown if self._has_agents else True) if final is None else final

    def _dense(self, observations: Any, final: AnyArray | None) -> Any:
        leaves = [self._take(x) for x in flatten(self._inner_space, observations, "observations")]
        for leaf, array in zip(self._leaves, leaves, strict=True):
            if array.shape[1:] != leaf.shape:
                raise ValueError(
                    f"{leaf.name('observation')} has shape {array.shape[1:]}, and its space says "
                    f"{leaf.shape}. A wrapper that changes the shape must change the space."
                )
        return nest(self.single_observation_space, map(self._give, self._transform(leaves, final)))

    def _sparse(self, observations: Any, final: AnyArray) -> Any:
        """Gymnasium's form: an object array, with None for the copies that go on."""
        ended = np.flatnonzero(final)
        leaves = [np.zeros((self.num_envs, *leaf.shape), leaf.dtype) for leaf in self._leaves]
        rows = [flatten(self._inner_space, value, "final_obs") for value in observations[ended]]
        for leaf, values in zip(leaves, zip(*rows, strict=True), strict=False):
            leaf[ended] = values
        results = [leaf[ended] for leaf in self._transform(leaves, final)]
        found = np.full(self.num_envs, None, object)
        each = per_copy(self.single_observation_space, results, len(ended))
        for index, value in zip(ended, each, strict=True):
            found[index] = value
        return found


class NormalizeObservation(ObservationWrapper):
    """Gives float32 observations with a running mean of 0 and variance of 1.

    Every real observation counts once, final ones included.
    """

    epsilon = Setting()
    _epsilon: AnyArray

    def __init__(self, env: VectorEnv, epsilon: float = 1e-8) -> None:
        super().__init__(env, follows_episodes=True)
        self.epsilon = checked_epsilon(epsilon)
        shape = self._inner_space.shape
        if shape is None:
            raise TypeError(
                f"NormalizeObservation needs one array, not {self._inner_space}. "
                "Wrap the env in FlattenObservation first."
            )
        self.single_observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self._moments: Moments = Moments(self._work, "observations", shape)
        self._arrays |= self._moments.arrays

    def _transform(self, leaves: list[AnyArray], final: AnyArray | None) -> list[AnyArray]:
        (values,), moments, work = leaves, self._moments, self._work
        moments.update(values, self._rows.is_new if final is None else final)
        is_shown = across(self._shown(final), values)
        out = work.output(final is None, values.shape, np.float32)
        inputs = values, is_shown, moments.mean, moments.var, self._epsilon
        return [work.run(_normalize, *inputs, out=out)]


def _normalize(values: Any, is_shown: Any, mean: Any, var: Any, epsilon: Any) -> Any:
    return masked(is_shown, (values - mean) / np.sqrt(var + epsilon))
