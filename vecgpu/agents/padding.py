"""One space that holds the values of several which differ only in size or bounds."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecgpu.batch import AnyArray, Leaf, leaves_of

_KINDS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def kind_of(space: Space[Any]) -> Hashable:
    """Spaces of one kind can be padded to one space."""
    if isinstance(space, spaces.Dict):
        return dict, *((key, kind_of(part)) for key, part in space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return tuple, *map(kind_of, space.spaces)
    for kind in _KINDS:
        if isinstance(space, kind):
            return kind, len(space.shape or ()), space.dtype
    return type(space), repr(space)


def corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Where a value of this shape lies in a padded one."""
    return tuple(map(slice, shape))


def padded(alike: Sequence[Space[Any]], shows_padding: bool) -> Space[Any]:
    """`shows_padding`: the zeros of the padding must be in the space, as they are observed."""
    first = alike[0]
    if len(alike) == 1:
        return first
    leaves = zip(*map(leaves_of, alike), strict=True)
    return with_leaves(first, iter([_padded_leaf(own, shows_padding) for own in leaves]))


def with_leaves(space: Space[Any], leaves: Any) -> Space[Any]:
    """A space that is arranged as this one, with the next of `leaves` for each of its own."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_leaves(part, leaves)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([with_leaves(part, leaves) for part in space.spaces])
    leaf: Space[Any] = next(leaves)
    return leaf


def _padded_leaf(leaves: Sequence[Leaf], shows_padding: bool) -> Space[Any]:
    first, space = leaves[0], leaves[0].space
    if not first.is_numeric:
        return space
    shape = tuple(map(max, zip(*(leaf.shape for leaf in leaves), strict=True)))
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    lows, highs = (np.ma.masked_all((len(leaves), *shape), first.dtype) for _ in range(2))
    for at, leaf in enumerate(leaves):
        own = (at, *corner(leaf.shape))
        lows[own], highs[own] = _bounds(leaf)
    if shows_padding:
        lows, highs = lows.filled(0), highs.filled(0)
    # An element that nobody has, as when 2x3 and 3x2 make 3x3, is zero.
    low, high = np.ma.filled(lows.min(0), 0), np.ma.filled(highs.max(0), 0)
    dtype: Any = first.dtype
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low), dtype=dtype)
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(high - low + 1, dtype, start=low)
    return spaces.Box(low, high, shape, dtype)


def _bounds(leaf: Leaf) -> tuple[AnyArray, AnyArray]:
    box: Any = leaf.space
    return leaf.discrete_bounds() or (box.low, box.high)
