"""Objects by reference at run time: taking a row for one, and reading and writing its fields.

A field's array or container is copied in and out, as a row's is. If the code writes to one in
place, the field must be its only lasting name: storing moves it there, and writes are stored too.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import OutOfCapacity, Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.tracing import fields, schemas
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.heap import CLASSES, HEAP, BecomesValues
from vecgpu.compiler.values.kinds import ROW_OWNER, Cell, Keywords, Packed, Ref, Value, Watcher
from vecgpu.compiler.values.signatures import cases_of, cell_of, cells_in, children, signature
from vecgpu.compiler.values.structure import Signature
from vecgpu.introspect.code import Stack
from vecgpu.introspect.plain import MISSING, same
from vecgpu.introspect.records import family_of


class Retrace(Exception):
    """The heap has changed in a way that the code traced so far did not allow for."""


def allocate(trace: Trace, cls: type) -> Ref:
    """A new object. Its fields hold leftovers until `initialise`."""
    arena = trace.captures.heap.arena_for(cls)
    arena.is_many |= trace.loop_depth > 0
    trace.objects.made[cls] += not trace.loop_depth
    if arena.has_rows:
        count = trace.op("sub", trace.load(arena.free_count), 1)
        message = f"there are more `{cls.__name__}` objects than the kernel has capacity for"
        is_full = trace.op("lt", count, 0)
        trace.leave_if(is_full, lambda: trace.fault(OutOfCapacity, message, attribute=arena.name))
        trace.store(arena.free_count, 0, count)
        row: Atom = trace.load(arena.free_rows, count)
    else:
        row = trace.op("add", trace.copy(trace.objects.serial), 1)
        trace.move(trace.objects.serial, row)
    return Ref(cls, trace.copy(trace.op("add", trace.op("mul", row, CLASSES), arena.number)))


def initialise(trace: Trace, ref: Ref, contents: Keywords) -> None:
    heap = trace.captures.heap
    arena = heap.arenas[ref.cls]
    with _unless_better_as_values(trace, ref):
        fields.cover_all(heap, arena, contents, trace.flow)
    heap.reserve(arena, trace.objects.made[ref.cls])
    for name in arena.fields:
        _put(trace, ref, name, contents.get(name, MISSING))


@contextmanager
def _unless_better_as_values(trace: Trace, ref: Ref) -> Iterator[None]:
    """A class whose fields do not fit may go by reference only for speed, or for its relatives."""
    try:
        yield
    except fields.Misfit:
        if ref.cls in trace.captures.heap.needed:
            raise
        raise BecomesValues(ref.cls) from None


def read(trace: Trace, ref: Ref, name: str, guard: Atom = np.True_) -> Value:
    """A field, which is or can be `MISSING`. Where the guard is false, it is any object's."""
    if name not in trace.captures.heap.arenas[ref.cls].fields:
        return MISSING
    value = fields.load(trace, ref.cls, trace.select(guard, ref.handle, 0), name)
    if cells := list(cells_in(value, trace.flow)):
        place = _place(trace, ref, name)
        if not place.is_written:
            schemas.freeze(value, trace.flow)
        reading = _Reading(ref, value, cells)
        place.signatures.update(_mutable_signatures(trace, value))
        for cell in cells:
            place.readings[cell] = reading
            place.may_alias.add(cell)
            cell.may_alias.add(place)
    return value


def write(trace: Trace, ref: Ref, name: str, value: Value) -> None:
    heap, place = trace.captures.heap, _place(trace, ref, name)
    if place.is_written:
        reading = next(map(place.readings.get, cells_in(value, trace.flow)), None)
        if reading and reading.ref == ref and reading.is_live(trace):
            cases = (case for _, case in cases_of(reading.value, trace.flow))
            if any(same(x, value) for x in (reading.value, *cases)):
                return  # as after `thing.position += step`
        _invalidate(trace, (reading.binding for reading in place.readings.values()))
    fields.cover(heap, heap.arenas[ref.cls], name, value, trace.flow)
    _put(trace, ref, name, value)
    trace.last_change[HEAP] = tuple(trace.stack)


def _put(trace: Trace, ref: Ref, name: str, value: Value) -> None:
    cells = list(cells_in(value, trace.flow))
    named = (x for cell in cells for x in (cell, *cell.may_alias))
    has_other_name = any(x.owner or isinstance(x, Watcher) for x in named)
    fields.store(trace, ref, name, value)
    if not cells:
        return
    if not (place := _place(trace, ref, name)).is_written:
        trace.objects.shared_at = tuple(trace.stack) if has_other_name else trace.objects.shared_at
        trace.note_row(value)
        schemas.freeze(value, trace.flow)
        return
    if has_other_name or len(set(cells)) < len(cells):
        raise place.second_name()
    for cell in cells:
        trace.check_fresh(cell)
    _invalidate(trace, (x for cell in cells for x in (cell, *cell.may_alias)))


def _invalidate(trace: Trace, cells: Iterable[Cell]) -> None:
    trace.flow.invalidated.update(dict.fromkeys(cells, tuple(trace.stack)))


def _mutable_signatures(trace: Trace, value: Value) -> Iterator[Signature]:
    for _, case in cases_of(value, trace.flow):
        yield from [signature(case)] if cell_of(case) else ()
        for part in children(case, trace.flow):
            yield from _mutable_signatures(trace, part)


@dataclass(eq=False)
class _Reading:
    ref: Ref
    value: Value
    cells: list[Cell]
    # Invalidated once the field may have been given another object.
    binding: Cell = field(default_factory=Cell)

    def is_live(self, trace: Trace) -> bool:
        return trace.flow.invalidated.keys().isdisjoint([self.binding, *self.cells])


@dataclass(eq=False)
class _Place(Watcher):
    """One field of a family's objects. It may alias every cell that was read from it."""

    trace: Trace
    key: tuple[type, str]
    readings: dict[Cell, _Reading] = field(default_factory=dict)
    signatures: set[Signature] = field(default_factory=set)
    # Where such a cell was first copied into a row.
    copied_at: Stack | None = None

    @property
    def is_written(self) -> bool:
        return self.key in self.trace.captures.heap.written

    def second_name(self, stack: Stack = ()) -> Unsupported:
        return Unsupported(
            f"`{self.key[0].__name__}.{self.key[1]}` is written in place, and its object may have "
            "a second name",
            "Give that name a `.copy()`",
            stack,
        )

    def before_copying(self) -> None:
        if self.copied_at is None:
            self.copied_at = tuple(self.trace.stack)

    def check_state(self, cells: Collection[Cell], rows: Collection[Signature]) -> None:
        if not self.is_written:
            return
        if any(self in cell.may_alias for cell in cells):
            raise self.second_name()
        may_have_copy = not self.signatures.isdisjoint(rows) or any(map(_may_be_from_row, cells))
        if self.copied_at is not None and may_have_copy:
            raise self.second_name(self.copied_at)

    def before_write(self, cell: Cell) -> None:
        trace, reading = self.trace, self.readings.get(cell)
        if not self.is_written:
            trace.captures.heap.written.add(self.key)
            trace.captures.heap.revision += 1
            raise Retrace
        if not reading or not reading.is_live(trace):
            raise Unsupported(
                f"This writes in place to what may or may not be an object's `.{self.key[1]}`",
                "Write to it through the object",
            )
        others = [x for x in self.may_alias if self.readings.get(x) is not reading]
        if self.copied_at is not None:
            cells = (x for x in trace.flow.slots if isinstance(x, Cell) and x not in reading.cells)
            others += filter(self._may_hold_copy, cells)
        _invalidate(trace, others)
        cell.after_write = partial(self._write_back, reading)

    def _may_hold_copy(self, cell: Cell) -> bool:
        layouts = (x for _, x in cases_of(self.trace.flow.contents(cell), self.trace.flow))
        in_rows = (x.row_buffer.schema.signatures for x in layouts if isinstance(x, Packed))
        return _may_be_from_row(cell) or not all(map(self.signatures.isdisjoint, in_rows))

    def _write_back(self, reading: _Reading) -> None:
        trace, ref, name = self.trace, reading.ref, self.key[1]
        heap = trace.captures.heap
        with _unless_better_as_values(trace, ref):
            fields.cover(heap, heap.arenas[ref.cls], name, reading.value, trace.flow)
        is_new = not set(cells_in(reading.value, trace.flow)) <= set(reading.cells)
        if is_new and name not in heap.arenas[ref.cls].lists:
            raise self.second_name()
        fields.store(trace, ref, name, reading.value)
        trace.last_change[HEAP] = tuple(trace.stack)


def _may_be_from_row(cell: Cell) -> bool:
    is_from_field = any(isinstance(x, _Place) and cell in x.readings for x in cell.may_alias)
    return not is_from_field and any(x.owner == ROW_OWNER for x in cell.may_alias)


def _place(trace: Trace, ref: Ref, name: str) -> _Place:
    key = family_of(ref.cls), name
    place = trace.objects.watchers.setdefault(key, _Place(trace, key))
    assert isinstance(place, _Place)
    return place
