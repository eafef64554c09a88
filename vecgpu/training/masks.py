"""Action masks: where an env keeps them, and reading them as one row of flags for each copy."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from vecgpu.core.batch import AnyArray
from vecgpu.factory.env_factory import Env
from vecgpu.training.spaces import Outputs

KEY = "action_mask"
Source = Literal["observation", "info"] | None


class MasksInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Reports `action_masks()` with each step, so that it is compiled or runs in the worker."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        owner: Any = env
        while not hasattr(owner, "action_masks"):
            owner = owner.env
        self.owner = owner

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, _ = self.env.reset(seed=seed, options=options)
        return observation, {KEY: self.owner.action_masks()}

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        # Other trainers never ask once an episode has ended, so the method may fail then.
        info = {} if terminated or truncated else {KEY: self.owner.action_masks()}
        return observation, reward, terminated, truncated, info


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
    flags = as_flags(xp, given, len(ended), outputs)  # lists in infos are always on the host
    return xp.asarray(flags, device=ended.device) | ended[:, None]


def as_flags(xp: ModuleType, masks: Any, count: int, outputs: Outputs) -> AnyArray:
    """`masks` has `count` rows. For several choices, it can be a tuple with an array for each."""
    if isinstance(masks, tuple):
        masks = xp.concatenate([part.reshape(count, -1) for part in masks], 1)
    elif masks.dtype == object:  # lists or tuples in infos, and None where a copy gave nothing
        absent = np.zeros(outputs.width)
        rows = [absent if x is None else np.concatenate([*map(np.ravel, x)]) for x in masks]
        masks = np.concatenate(rows).reshape(count, -1) if len({*map(len, rows)}) == 1 else masks
    if len(masks) != count or masks.reshape(count, -1).shape[1] != outputs.width:
        raise ValueError(
            f"An action mask for {outputs.space} needs {outputs.width} flags, one for each value "
            f"of each choice. The masks for {count} observations have the shape "
            f"{tuple(masks.shape)}."
        )
    return masks.reshape(count, -1) != 0
