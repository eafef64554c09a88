"""What a pandas frame, series or index is made of. pandas is never imported to find out.

This reads pandas' own blocks. Holding a column as a series would make the caller's next write copy
it, and so cut it off from the arrays that view it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from vecgpu.introspect.plain import ComparedByValue

Array = np.ndarray[Any, Any]


def is_index(data: Any) -> bool:
    return not hasattr(type(data), "iloc")


def columns_of(data: Any) -> list[Any]:
    """Each as the NumPy array or the extension array that pandas writes to."""
    return list(data._iter_column_arrays()) if data.ndim == 2 else [data._values]


def memory_of(column: Any) -> Array | None:
    """A column's numbers or times, if NumPy holds them."""
    array = getattr(column, "_ndarray", column) if column.dtype.kind in "mM" else column
    return array if type(array) is np.ndarray and not array.dtype.hasobject else None


def arrays_of(data: Any) -> list[Array]:
    """The memory of which an env may keep views."""
    labels = [] if is_index(data) else [data.index._values]
    return [x for x in map(memory_of, [*labels, *columns_of(data)]) if x is not None]


def blocks_of(data: Any) -> list[Array]:
    """The arrays of numbers in which a frame or a series keeps its columns."""
    blocks = () if is_index(data) else data._mgr.blocks
    return [block.values for block in blocks if type(block.values) is np.ndarray]


class Identities(ComparedByValue):
    """Equal to another of the very same objects."""

    def __init__(self, things: list[Any]) -> None:
        self.things = things
        self._ids = list(map(id, things))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identities) and self._ids == other._ids


def structure_of(data: Any, _: object) -> Identities:
    """It changes with anything but a write to the memory of a column."""
    return Identities(parts_in_place(data))


def parts_in_place(data: Any) -> list[Any]:
    if is_index(data):
        return [data]
    found = [*data._mgr.axes]
    for block in data._mgr.blocks:
        # A write to one of Arrow's arrays replaces it.
        found += block.values, getattr(block.values, "_pa_array", block.values)
    return found


class _Equals(ComparedByValue):
    def __init__(self, values: Any) -> None:
        self._values = values

    def __eq__(self, other: Any) -> bool:
        ours, theirs = self._values, other._values
        return type(ours) is type(theirs) and ours.dtype == theirs.dtype and ours.equals(theirs)


def is_shallow_copy(data: Any, other: Any) -> bool:
    """Whether two frames have the same labels and the very same memory, which is quick to tell."""
    if is_index(data) or data.ndim == 1:
        return False
    ours, theirs = data._mgr, other._mgr
    if len(ours.blocks) != len(theirs.blocks):
        return False
    axes = zip(ours.axes, theirs.axes, strict=True)
    return all(a.is_(b) and a.names == b.names for a, b in axes) and all(
        _place_of(a) == _place_of(b) for a, b in zip(ours.blocks, theirs.blocks, strict=True)
    )


def _place_of(block: Any) -> object:
    array = getattr(block.values, "_ndarray", block.values)
    is_numpys = type(array) is np.ndarray
    where = array.__array_interface__ if is_numpys else id(getattr(array, "_pa_array", array))
    return where, block.dtype, block.mgr_locs.as_array.tobytes()


def comparable_parts(data: Any) -> list[Any]:
    if is_index(data):
        return [_Equals(data), tuple(data.names)]
    columns = [x if type(x) is np.ndarray else _Equals(x) for x in columns_of(data)]
    labels = [part for axis in data.axes for part in comparable_parts(axis)]
    return [*labels, *columns, data.name if data.ndim == 1 else None]


def copies_on_write() -> bool:
    pandas: Any = sys.modules["pandas"]
    is_recent = int(pandas.__version__.partition(".")[0]) >= 3
    return is_recent or pandas.options.mode.copy_on_write is True


def can_share_memory(data: Any, is_shared: Callable[[Array], bool]) -> bool:
    """Whether a shallow copy is as good as one that is made in the way that `data` was."""
    memories = map(memory_of, columns_of(data))
    return copies_on_write() or all(x is not None and is_shared(x) for x in memories)


def comparable_column(column: Any) -> Any:
    if (memory := memory_of(column)) is not None:
        return memory
    return column if type(column) is np.ndarray else _Equals(column)


def can_differ_in_place(column: Any, other: Any) -> bool:
    """Whether two equal columns can come to differ without a change of structure."""
    ours, theirs = memory_of(column), memory_of(other)
    if ours is None or theirs is None:
        return not hasattr(column, "_pa_array")
    return not np.may_share_memory(ours, theirs)
