"""Wrappers that change Box actions, on the GPU if that is where the actions are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from vecgpu.core.actions import ActionReader
from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import range_of
from vecgpu.vector.vec_env import StepResult
from vecgpu.wrappers.wrapper import Wrapper


class _ActionWrapper(Wrapper):
    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        if not isinstance(env.single_action_space, spaces.Box):
            raise TypeError(f"{self._name} needs Box actions, not {env.single_action_space}")
        self._box: spaces.Box = env.single_action_space
        self._reader = ActionReader(self._box, self.num_envs)

    def _transform_with(
        self, function: Callable[..., Any], *constants: np.ndarray[Any, Any]
    ) -> None:
        self._function, self._constants = function, constants
        self._gpu_constants = list(map(self._work.keep, constants))

    def _before_step(self, actions: Any) -> Any:
        work, gpu = self._work, self._work.gpu
        if not gpu or not gpu.holds(actions):
            (array,) = self._reader.shaped(actions)
            with np.errstate(over="ignore"):
                return self._function(array, *self._constants)
        with gpu.borrowing([actions]):
            (array,) = self._reader.shaped(actions, gpu.take)
            # Not cast to the space's dtype, so that the env still refuses what is fractional.
            out = work.buffer("actions", array.shape, np.result_type(array.dtype, self._box.dtype))
            return self._give(work.run(self._function, array, *self._gpu_constants, out=out))

    def _stepped(self, result: StepResult, paused: Any = None) -> StepResult:
        return result  # without entering the workspace


class ClipAction(_ActionWrapper):
    """Clips actions to the env's bounds, and so takes any."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        dtype: Any = self._box.dtype
        self.single_action_space = spaces.Box(*range_of(dtype), self._box.shape, dtype)
        self._transform_with(np.clip, self._box.low, self._box.high)


class RescaleAction(_ActionWrapper):
    """Takes actions from `min_action` to `max_action`, and maps them onto the env's bounds."""

    def __init__(self, env: VectorEnv, min_action: Any, max_action: Any) -> None:
        super().__init__(env)
        box: Any = self._box
        if box.dtype.kind != "f":
            raise TypeError(f"RescaleAction needs floating-point actions, not {box}")
        low, high = self._bound("min_action", min_action), self._bound("max_action", max_action)
        if not (low < high).all():
            raise ValueError(f"min_action, {min_action}, must be below max_action, {max_action}")
        if not np.array_equal(np.isinf([low, high]), np.isinf([box.low, box.high])):
            raise ValueError(
                f"min_action and max_action must be infinite where {box} is, and nowhere else"
            )
        if (box.low == box.high).any():
            raise ValueError(f"RescaleAction needs bounds that differ, and the space is {box}")
        self.single_action_space = spaces.Box(
            low.astype(box.dtype), high.astype(box.dtype), dtype=box.dtype
        )
        # Rounded as Gymnasium rounds. An axis with one bound is shifted, and one with none is kept.
        with np.errstate(invalid="ignore"):
            slope = (high - low) / (box.high.astype(np.longdouble) - box.low)
            slope = np.where(np.isfinite(high - low), slope, 1).astype(box.dtype)
            offset = np.where(np.isfinite(high), high - box.high, 0)
            offset = np.where(np.isfinite(low), low - slope * box.low, offset).astype(box.dtype)
        self._transform_with(_rescale, offset, slope)

    def _bound(self, name: str, value: Any) -> np.ndarray[Any, Any]:
        array, shape = to_numpy(value), self._box.shape
        if array.shape not in ((), shape) or array.dtype.kind not in "iuf":
            raise ValueError(f"{name} must be a number or numbers of shape {shape}, not {value!r}")
        return np.full(shape, array, array.dtype if array.dtype.kind == "f" else float)


def _rescale(actions: Any, offset: Any, slope: Any) -> Any:
    return (actions.astype(slope.dtype) - offset) / slope
