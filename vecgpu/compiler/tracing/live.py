"""Large arrays of the caller's, which a kernel reads where they are.

A change in place then needs neither a guard nor compiling again, as long as no element is taken
for a constant. Where some are, those get a guard.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Memory
from vecgpu.compiler.values.kinds import Array, Buffer, Cell, Owner, dense_strides
from vecgpu.introspect import guards
from vecgpu.introspect.code import Stack
from vecgpu.introspect.guards import CodeGuard, Guard

Data = np.ndarray[Any, Any]

# A smaller array is rechecked in well under a microsecond, and its elements stay constants.
LEAST_BYTES = 4096


class LiveTables:
    def __init__(self) -> None:
        # A flat view of the caller's memory for each.
        self.memories: dict[Memory, Data] = {}
        self.folded: dict[Hashable, Guard] = {}

    def array_for(self, data: Data, owner: Owner) -> Array | None:
        """None if the elements are not laid out as a table's are."""
        if not (span := _span_of(data)):
            return None
        flat, strides, offset = span
        memory = Memory("table", ("live", len(self.memories)), flat.dtype, flat.shape)
        self.memories[memory] = flat
        return Array(
            Buffer(flat.dtype, flat.size, memory, owner=owner), data.shape, strides, offset
        )

    def fold(self, array: Array, budget: float, stack: Stack) -> Data | None:
        """A copy of some elements, if the `budget` of a step allows for a guard on them."""
        memory, owner = array.buffer.memory, array.buffer.owner
        assert memory and owner and isinstance(array.offset, int)
        flat, key = self.memories[memory], (memory, array.offset, array.shape, array.strides)
        strides = [step * flat.itemsize for step in array.strides]
        view = np.lib.stride_tricks.as_strided(flat[array.offset :], array.shape, strides)
        if key not in self.folded:
            if (cost := guards.cost_of(view)) > budget:
                return None
            value = guards.bytes_of(view, None)
            guard = CodeGuard(guards.bytes_of, view, None, value, owner.description, stack, cost)
            self.folded[key] = guard
        return view.copy()

    def check_kept(self, cells: Iterable[Cell], budget: float) -> None:
        """State that is a view of these is a copy, so reading it needs a guard on all of them."""
        for buffer in cells:
            if not isinstance(buffer, Buffer) or buffer.memory not in self.memories:
                continue
            assert buffer.owner
            budget -= guards.cost_of(self.memories[buffer.memory])
            if budget < 0:
                raise Unsupported(
                    f"The env keeps a view of {buffer.owner.description}, and reads it in a later "
                    "call. Rechecking so much data at every step would be slow",
                    "Keep a `.copy()` of that part",
                )


def _span_of(array: Data) -> tuple[Data, tuple[int, ...], int] | None:
    """A flat view of the memory that an array lies in, with its strides and offset there."""
    size, root = array.itemsize, array
    if not array.size or not array.flags.aligned or any(step % size for step in array.strides):
        return None
    if array.flags.c_contiguous:
        return array.reshape(-1), dense_strides(array.shape), 0
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not root.flags.forc:
        return None
    strides = tuple(step // size for step in array.strides)
    reaches = [step * (length - 1) for step, length in zip(strides, array.shape, strict=True)]
    before = -sum(min(reach, 0) for reach in reaches)
    start = array.ctypes.data - root.ctypes.data - before * size
    flat: Data = np.ndarray((1 + sum(map(abs, reaches)),), array.dtype, root, start)
    flat.flags.writeable &= array.flags.writeable
    return flat, strides, before
