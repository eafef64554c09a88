"""One space that holds the values of several which differ only in size or bounds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecgpu.core.batch import NUMERIC_SPACES, AnyArray, Leaf


def kind_of(space: Space[Any]) -> tuple[Any, ...]:
    """Spaces of one kind can be padded to one space."""
    if isinstance(space, spaces.Dict):
        return dict, *((key, kind_of(part)) for key, part in space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return tuple, *map(kind_of, space.spaces)
    for kind in NUMERIC_SPACES:
        if isinstance(space, kind):
            return kind, len(space.shape or ()), space.dtype
    return type(space), repr(space)


def corner(shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Where a value of this shape lies in a padded one."""
    return tuple(map(slice, shape))


def padded(alike: Sequence[Any], shows_padding: bool) -> Space[Any]:
    """`shows_padding`: the zeros of the padding must be in the space, as they are observed."""
    first: Space[Any] = alike[0]
    if len(alike) == 1:
        return first
    if isinstance(first, spaces.Dict):
        return spaces.Dict([(key, padded([x[key] for x in alike], shows_padding)) for key in first])
    if isinstance(first, spaces.Tuple):
        return spaces.Tuple([padded(parts, shows_padding) for parts in zip(*alike, strict=True)])
    return _padded_leaf([Leaf((), space) for space in alike], shows_padding)


def _padded_leaf(leaves: Sequence[Leaf], shows_padding: bool) -> Space[Any]:
    first, space = leaves[0], leaves[0].space
    if not first.is_numeric:
        return space
    shape = tuple(map(max, zip(*(leaf.shape for leaf in leaves), strict=True)))
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    low, high = np.zeros(shape, first.dtype), np.zeros(shape, first.dtype)
    holders = np.zeros(shape, int)
    for leaf in leaves:
        own, (least, greatest) = corner(leaf.shape), _bounds_within(leaf)
        low[own] = np.where(holders[own], np.minimum(low[own], least), least)
        high[own] = np.where(holders[own], np.maximum(high[own], greatest), greatest)
        holders[own] += 1
    if shows_padding:
        is_padding, zero = holders < len(leaves), np.zeros((), first.dtype)
        np.minimum(low, zero, out=low, where=is_padding)
        np.maximum(high, zero, out=high, where=is_padding)
    dtype: Any = first.dtype
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low), dtype=dtype)
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(high - low + 1, dtype, start=low)
    return spaces.Box(low, high, shape, dtype)


def _bounds_within(leaf: Leaf) -> tuple[AnyArray, AnyArray]:
    """The least and greatest value that a numeric space contains."""
    box: Any = leaf.space
    return leaf.discrete_bounds() or (box.low, box.high)


def nearest_to_zero(leaf: Leaf) -> AnyArray:
    """A value in a numeric space, to stand in for an action that is ignored."""
    return np.clip(np.zeros(leaf.shape, leaf.dtype), *_bounds_within(leaf)).astype(leaf.dtype)
