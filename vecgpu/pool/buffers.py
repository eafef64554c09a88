"""The arrays of a host batch, wherever they are allocated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode

from vecgpu.core.batch import AnyArray, Batch, Final, Layout, leaves_of
from vecgpu.core.engine import Settings


def layouts_for(space: Space[Any], count: int) -> list[Layout]:
    return [((count, *leaf.shape), leaf.dtype) for leaf in leaves_of(space)]


def batch_layouts(space: Space[Any], settings: Settings, count: int) -> list[Layout]:
    """Rewards, the two flags, observations and, with same-step autoreset, final ones."""
    flags: Layout = (count,), np.dtype(bool)
    sets = 2 if settings.autoreset_mode is AutoresetMode.SAME_STEP else 1
    rewards = (count,), settings.placement.reward_dtype
    return [rewards, flags, flags, *layouts_for(space, count) * sets]


def batch_from(arrays: Sequence[AnyArray], settings: Settings) -> Batch:
    rewards, terminations, truncations, *observations = arrays
    batch = Batch(observations, rewards, terminations, truncations)
    if settings.autoreset_mode is AutoresetMode.SAME_STEP:
        half = len(observations) // 2
        batch.observations = observations[:half]
        batch.final = Final(np.zeros(len(rewards), bool), observations[half:], {})
    return batch


def blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    return np.full(shape, None) if dtype.hasobject else np.zeros(shape, dtype)


def new_batch(space: Space[Any], settings: Settings) -> Batch:
    layouts = batch_layouts(space, settings, settings.num_envs)
    return batch_from([blank(*layout) for layout in layouts], settings)
