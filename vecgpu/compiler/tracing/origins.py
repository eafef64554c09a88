"""Which object a value is, as a number that goes wherever the value goes.

Joins and the state hold copies of cells. Where state may have a second name, the copies carry
their original's number, so that Python gets back one object where it would have had one.

| Number | Object |
|---|---|
| Negative | One that Python code left in the state |
| Below `_EPOCH` | An anchor: one that is no part of the state, such as a constant |
| Others | One that the kernel made. Each call, and each round of a loop, has its own epoch |
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecgpu.compiler.ir import Atom, Memory, Var
from vecgpu.compiler.ir.builder import Builder
from vecgpu.compiler.values.flow import Flow
from vecgpu.compiler.values.kinds import Array, Cell, Origin, Value, clock, dense_strides
from vecgpu.compiler.values.signatures import cases_of, cell_of, children, signature
from vecgpu.compiler.values.structure import Signature
from vecgpu.introspect.guards import Guard

LAST_EPOCH = "<last epoch>"
_EPOCH = 1 << 24

# Chooses one of several numbers at run time.
Pick = Callable[[list[Atom]], Atom]


@dataclass(eq=False)
class Anchor:
    """An object of the caller's, or with an `env`, one of which each copy has its own."""

    thing: Any
    env: Any = None
    # The way from any copy to its own object.
    path: tuple[str, int] | None = None
    # These hold while the caller's object is as the state has it.
    guards: list[Guard] | None = None


def anchor_numbers(taken: Collection[int]) -> defaultdict[Cell, int]:
    """Numbers the cells that existed before the call, as they are asked for."""
    return defaultdict((x for x in itertools.count(1) if x not in taken).__next__)


class Origins:
    def __init__(self, trace: Builder, last_epoch: Memory, anchors: defaultdict[Cell, int]) -> None:
        self._trace = trace
        self._column = last_epoch
        self._anchors = anchors
        self._born = next(clock)
        self._first = trace.op("add", trace.load(last_epoch), _EPOCH)
        self._last = trace.copy(self._first)
        self._is_used = False

    def number(self, cell: Cell) -> Atom:
        if cell.origin:
            return cell.origin.number
        if cell.born < 0:
            return np.int64(self._anchors[cell])
        return self._trace.op("add", self._first, cell.born - self._born)

    def of(self, value: Value, count: int) -> list[Atom]:
        """Its number, and if `count` asks for more, an array's offset and strides in the object."""
        cell = cell_of(value)
        assert cell is not None
        view = self._view(value) if count > 1 and isinstance(value, Array) else ()
        return [self.number(cell), *view]

    def start_round(self) -> None:
        self._trace.move(self._last, self._trace.op("add", self._last, _EPOCH))

    def carried(self, number: Atom, loop_born: int) -> Atom:
        """For the next round of a loop, in which the same lines make other objects."""
        trace = self._trace
        serial = trace.op("sub", number, self._first)
        is_old = trace.outside_range(serial, loop_born - self._born, _EPOCH - 1)
        return trace.select(is_old, number, trace.op("add", serial, self._last))

    def store(self, column: Memory, value: Value) -> None:
        for at, atom in enumerate(self.of(value, column.size)):
            self._trace.store(column, at, atom)
            self._is_used |= at == 0 and isinstance(atom, Var)

    def finish(self) -> None:
        if self._is_used:
            self._trace.store(self._column, 0, self._last)

    def inherit(self, value: Value, originals: Sequence[Value], pick: Pick, flow: Flow) -> None:
        for _, case in cases_of(value, flow):
            key = signature(case)
            # The others are not picked while the value is this case.
            filler = next((x for x in originals if signature(x) == key), None)
            if filler is None:
                continue
            found = [x if signature(x) == key else filler for x in originals]
            if cell_of(case):
                count = width(key, any(isinstance(x, Array) and x.is_view for x in found))
                rows = [self.of(x, count) for x in found]
                assign(case, [pick(list(atoms)) for atoms in zip(*rows, strict=True)])
            columns = zip(*(children(x, flow) for x in found), strict=True)
            for part, column in zip(children(case, flow), columns, strict=True):
                self.inherit(part, column, pick, flow)

    def _view(self, array: Array) -> list[Atom]:
        trace = self._trace
        start = self._address(array, [0] * len(array.shape))
        steps = np.eye(len(array.shape), dtype=int).tolist()
        strides = (
            trace.op("sub", self._address(array, step), start) if length > 1 else np.int64(0)
            for step, length in zip(steps, array.shape, strict=True)
        )
        return [start, *strides]

    def _address(self, array: Array, index: list[int]) -> Atom:
        """Where an element is in the original, counting in C order."""
        trace, origin = self._trace, array.buffer.origin
        at = trace.op("add", array.offset, int(np.dot(array.strides, index)))
        if origin:
            at = trace.op("sub", at, origin.start)
        if not origin or not origin.view or not math.prod(origin.shape):
            return at
        address, *strides = origin.view
        for dense, stride in zip(dense_strides(origin.shape), strides, strict=True):
            along = trace.op("quotient", at, dense) if isinstance(at, Var) else int(at) // dense
            at = trace.op("sub", at, trace.op("mul", along, dense))
            address = trace.op("add", address, trace.op("mul", along, stride))
        return address


def is_new(number: int) -> bool:
    """Whether the kernel made this object."""
    return number >= _EPOCH


def width(key: Signature, is_view: bool) -> int:
    """How many numbers say which object a value is: for a view, an offset and strides too."""
    return 2 + len(key.detail[1]) if is_view else 1


def assign(value: Value, atoms: Sequence[Atom]) -> None:
    cell = cell_of(value)
    assert cell is not None
    place = (value.offset, value.shape) if isinstance(value, Array) else (0, ())
    cell.origin = Origin(atoms[0], tuple(atoms[1:]), *place)
