"""Checks the seeds and the mask that `reset` is given."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import EXACT_IN_FLOAT, Mask

# Copy i gets `seeds + i`, or `seeds[i]`.
Seeds = int | list[int | None] | None


def read_seeds(seed: Any, num_envs: int) -> Seeds:
    if hasattr(seed, "tolist"):
        seed = seed.tolist()
    if not isinstance(seed, list | tuple | range):
        return _one_seed(seed)
    if len(seed) != num_envs:
        raise ValueError(
            f"A list of seeds needs one for each of the {num_envs} copies, not {len(seed)}"
        )
    return [_one_seed(item.tolist() if hasattr(item, "tolist") else item) for item in seed]


def _one_seed(seed: Any) -> int | None:
    if seed is None:
        return None
    # A larger float has probably been rounded.
    is_whole = isinstance(seed, float) and seed.is_integer() and abs(seed) < EXACT_IN_FLOAT
    if not isinstance(seed, numbers.Integral) and not is_whole:
        raise TypeError(f"A seed must be an integer or None, not {seed!r}")
    if int(seed) < 0:
        raise ValueError(f"A seed must not be negative, and this is {seed}")
    return int(seed)


def seed_of(seeds: Seeds, index: int) -> int | None:
    if isinstance(seeds, list):
        return seeds[index]
    return None if seeds is None else seeds + index


def split_options(options: Any, num_envs: int) -> tuple[Mask | None, Any]:
    """The `reset_mask`, and the options without it."""
    if not isinstance(options, Mapping) or "reset_mask" not in options:
        return None, options
    mask = to_numpy(options["reset_mask"])
    if mask.dtype != np.bool_:
        raise TypeError(
            f"reset_mask must hold bools, not {mask.dtype}: numbers could also mean indices"
        )
    if mask.shape != (num_envs,):
        raise ValueError(
            f"reset_mask needs the shape ({num_envs},), one flag for each copy, not {mask.shape}"
        )
    return mask, {key: value for key, value in options.items() if key != "reset_mask"}


def selected(mask: Mask | None, num_envs: int) -> list[int]:
    return list(range(num_envs)) if mask is None else np.flatnonzero(mask).tolist()
