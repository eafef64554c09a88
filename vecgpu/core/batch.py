"""Spaces as flat lists of leaves, and the one batch of buffers that every engine fills."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

Path = tuple[Hashable, ...]
Mask = np.ndarray[Any, np.dtype[np.bool_]]
Layout = tuple[tuple[int, ...], np.dtype[Any]]
AnyArray = Any  # NumPy or CuPy inside an engine

# Up to here, float64 holds every integer.
EXACT_IN_FLOAT = 2**53

NUMERIC_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Leaf:
    """A space that is neither a Dict nor a Tuple. One that is not numeric travels as objects."""

    def __init__(self, path: Path, space: spaces.Space[Any]) -> None:
        self.path = path
        self.space = space
        self.is_numeric = isinstance(space, NUMERIC_SPACES)
        self.dtype: np.dtype[Any] = np.dtype(space.dtype if self.is_numeric else object)
        self.shape: tuple[int, ...] = (space.shape or ()) if self.is_numeric else ()

    def name(self, root: str) -> str:
        return path_name(root, self.path)

    def discrete_bounds(self) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]] | None:
        """The least and greatest value of each element, unless this is a Box."""
        space = self.space
        if isinstance(space, spaces.MultiBinary):
            return np.zeros(self.shape, self.dtype), np.ones(self.shape, self.dtype)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            count = space.n if isinstance(space, spaces.Discrete) else space.nvec
            return np.asarray(space.start), np.asarray(space.start + (count - 1))
        return None


def range_of(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The least and greatest value of a numeric dtype."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)


def path_name(root: str, path: Path) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def leaves_of(space: spaces.Space[Any], path: Path = ()) -> list[Leaf]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return [leaf for key, part in parts for leaf in leaves_of(part, (*path, key))]
    return [Leaf(path, space)]


def nest(space: spaces.Space[Any], values: Iterator[Any], make_dict: Any = dict) -> Any:
    """Arrange one value per leaf as the space is arranged."""
    if type(space) in NUMERIC_SPACES:  # quicker than asking about the other two, which are ABCs
        return next(values)
    if isinstance(space, spaces.Dict):
        return make_dict({key: nest(part, values, make_dict) for key, part in space.spaces.items()})
    if isinstance(space, spaces.Tuple):
        return tuple([nest(part, values, make_dict) for part in space.spaces])
    return next(values)


def per_copy(space: spaces.Space[Any], leaves: Sequence[Any], count: int) -> Iterable[Any]:
    """Each copy's value, from one batch per leaf."""
    if isinstance(space, NUMERIC_SPACES) or not isinstance(space, spaces.Dict | spaces.Tuple):
        rows: Iterable[Any] = leaves[0]
        return rows
    if isinstance(space, spaces.Tuple) and all(isinstance(x, NUMERIC_SPACES) for x in space):
        return zip(*leaves, strict=True) if leaves else [()] * count
    return (nest(space, (leaf[index] for leaf in leaves)) for index in range(count))


def flatten(space: spaces.Space[Any], value: Any, name: str) -> list[Any]:
    """One value per leaf. The structure must be the space's."""
    if isinstance(space, NUMERIC_SPACES):
        return [value]
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping) or not value.keys() >= space.spaces.keys():
            found = (
                f"the keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
            )
            raise ValueError(
                f"{name} must be a dict with the keys {list(space.spaces)}, not {found}"
            )
        parts: Any = space.spaces.items()
    elif isinstance(space, spaces.Tuple):
        is_sequence = hasattr(value, "__len__") and getattr(value, "shape", None) != ()
        if not is_sequence or isinstance(value, Mapping) or len(value) != len(space.spaces):
            raise ValueError(f"{name} must be a tuple of {len(space.spaces)} parts, one per space")
        parts = enumerate(space.spaces)
    else:
        return [value]
    return [leaf for key, part in parts for leaf in flatten(part, value[key], f"{name}[{key!r}]")]


def offsets_of(layouts: Sequence[Layout]) -> list[int]:
    """Where arrays start in one block of bytes, each on its own cache line; then where it ends."""
    sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in layouts)
    return list(itertools.accumulate((-(-size // 64) * 64 for size in sizes), initial=0))


class Field(NamedTuple):
    """One info key: who reported it, and its values unless it is a nested dict."""

    mask: AnyArray
    values: AnyArray | None = None


# Parents come before their keys. Values are zero, or None, where masked.
Fields = dict[Path, Field]


def arrays_in_infos(infos: list[Fields]) -> list[AnyArray]:
    """Each key's mask, and then its values."""
    return [x for fields in infos for field in fields.values() for x in field if x is not None]


@dataclass(slots=True)
class Batch:
    """What a step or reset gave, with `num_envs` as every array's first axis."""

    observations: Sequence[AnyArray]
    rewards: AnyArray
    terminations: AnyArray
    truncations: AnyArray
    info: Fields = field(default_factory=dict)
    # Only with same-step autoreset: the copies whose episode ended, and its last step.
    final: Final | None = None
    # Rows that an env gave on the caller's GPU, and that the host arrays lack: by `id` and row.
    gpu_rows: dict[int, dict[int, Any]] = field(default_factory=dict)

    def without_final(self) -> Batch:
        return replace(self, final=None)

    def infos(self) -> list[Fields]:
        """The latest infos and, with same-step autoreset, the final ones."""
        return [self.info, self.final.info] if self.final else [self.info]


class Final(NamedTuple):
    mask: AnyArray
    observations: Sequence[AnyArray]
    info: Fields
