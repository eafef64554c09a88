"""The arrays of a host batch, in ordinary memory or in memory that workers share."""

from __future__ import annotations

import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode

from vecgpu.core.batch import AnyArray, Batch, Final, Layout, leaves_of, offsets_of
from vecgpu.core.engine import Settings
from vecgpu.pool.system import system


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


def new_segment(layouts: Sequence[Layout]) -> system.Segment:
    return system.new_segment(offsets_of(layouts)[-1] + 1)


def arrays_in(memory: mmap.mmap, layouts: Sequence[Layout]) -> list[np.ndarray[Any, Any]]:
    """Objects cannot be shared, so each process has its own array for those."""
    return [
        blank(shape, dtype)
        if dtype.hasobject
        else np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)
        for (shape, dtype), offset in zip(layouts, offsets_of(layouts), strict=False)
    ]
