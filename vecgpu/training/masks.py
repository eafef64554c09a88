"""Action masks: where an env keeps them, and reading them as one row of flags for each copy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from vecgpu.core.batch import AnyArray
from vecgpu.factory.env_factory import Env
from vecgpu.factory.layers import layers
from vecgpu.factory.legacy import users_own
from vecgpu.training.spaces import Outputs

KEY = "action_mask"
Source = Literal["observation", "info"] | None


class MasksInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Reports `action_masks()` with each step, so that it is compiled or runs in the worker."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        layer = next(x for x in layers(env) if hasattr(users_own(x), "action_masks"))
        self.owner = users_own(layer)
        if not callable(self.owner.action_masks):
            raise TypeError("action_masks must be a method, and not a property or an attribute")
        if layer.action_space != env.action_space:
            raise ValueError(
                f"action_masks() is for {layer.action_space}, which a wrapper changes to "
                f"{env.action_space}. Give that wrapper an action_masks() of its own."
            )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, _ = self.env.reset(seed=seed, options=options)
        return observation, {KEY: self._masks()}

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        # Other trainers never ask once an episode has ended, so the method may fail then.
        info = {} if terminated or truncated else {KEY: self._masks()}
        return observation, reward, terminated, truncated, info

    def _masks(self) -> Any:
        masks = self.owner.action_masks()
        return _one_row(masks) if isinstance(masks, (list, tuple)) else masks


def _one_row(masks: Sequence[Any]) -> AnyArray:
    """From flags, or from a row of them for each choice."""
    return np.concatenate(masks) if len(masks) > 0 and np.ndim(masks[0]) > 0 else np.array(masks)


def with_masks_in_info(env: Env) -> Env:
    is_wanted = env.has_wrapper_attr("action_masks") and not is_observed(env.observation_space)
    return MasksInInfo(env) if is_wanted else env


def is_observed(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Dict) and KEY in space.spaces


def source_of(observation_space: Space[Any], outputs: Outputs, infos: Mapping[str, Any]) -> Source:
    """`infos` are a reset's."""
    if outputs.is_gaussian:
        return None
    return "observation" if is_observed(observation_space) else "info" if KEY in infos else None


def of_step(
    xp: ModuleType,
    source: Source,
    outputs: Outputs,
    observations: Any,
    infos: Mapping[str, Any],
    ended: AnyArray,
) -> AnyArray:
    """An ended episode needs no legal action, so there all are allowed."""
    given = (infos if source == "info" else observations).get(KEY)
    if given is None:
        return xp.broadcast_to(ended[:, None], (len(ended), outputs.width))
    # Lists in infos come in a NumPy array, even where the other results are tensors.
    flags = xp.asarray(as_flags(xp, given, len(ended), outputs), device=ended.device)
    return flags | ended[:, None]


def as_flags(xp: ModuleType, masks: Any, count: int, outputs: Outputs) -> AnyArray:
    """`masks` has `count` rows. For several choices, it can be a tuple with an array for each."""
    if isinstance(masks, tuple):
        masks = xp.concatenate([part.reshape(count, -1) for part in masks], 1)
    elif masks.dtype == object:  # lists or tuples in infos, and None where a copy gave nothing
        absent = np.zeros(outputs.width)
        rows = [absent if x is None else np.ravel(_one_row(x)) for x in masks]
        masks = np.concatenate(rows).reshape(count, -1) if len({*map(len, rows)}) == 1 else masks
    if len(masks) != count or math.prod(masks.shape[1:]) != outputs.width:
        raise ValueError(
            f"An action mask for {outputs.space} needs {outputs.width} flags, one for each value "
            f"of each choice. The masks for {count} observations have the shape "
            f"{tuple(masks.shape)}."
        )
    return masks.reshape(count, outputs.width) != 0
