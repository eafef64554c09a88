"""Objects by reference at run time: taking a row for one, and reading and writing its fields.

A field's array or container is copied in and out, as a row's is. If the code writes to one in
place, the field must be its only lasting name: storing moves it there, and writes are stored too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from vecgpu.compiler.diagnostics import OutOfCapacity, Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.tracing import schemas
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.flow import NO_FLOW, Flow
from vecgpu.compiler.values.heap import CLASS_BITS, CLASSES, MADE, Arena, Heap
from vecgpu.compiler.values.kinds import Cell, Keywords, Ref, Referent, Value, Watcher
from vecgpu.compiler.values.signatures import cases_of, cells_in, children
from vecgpu.compiler.values.structure import Schema
from vecgpu.introspect.plain import MISSING, same
from vecgpu.introspect.records import family_of

# A list in a field has a layout for each of its lengths.
_MAX_LENGTHS = 8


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
        row = trace.op("add", trace.load(MADE), 1)
        trace.store(MADE, 0, row)
    return Ref(cls, trace.copy(trace.op("add", trace.op("mul", row, CLASSES), arena.number)))


def row_of(trace: Trace, handle: Atom) -> Atom:
    return trace.op("shift_right", handle, CLASS_BITS)


def initialise(trace: Trace, ref: Ref, contents: Keywords) -> None:
    heap = trace.captures.heap
    arena = heap.arenas[ref.cls]
    heap.cover(arena, {x: _schema(arena, x, value, trace.flow) for x, value in contents.items()})
    heap.reserve(arena, trace.objects.made[ref.cls])
    for name in arena.fields:
        _put(trace, ref, name, contents.get(name, MISSING))


def read(trace: Trace, ref: Ref, name: str) -> Value:
    """A field, which is or can be `MISSING`."""
    arena = trace.captures.heap.arenas[ref.cls]
    if name not in arena.fields:
        return MISSING
    rows, row = arena.rows(name), row_of(trace, ref.handle)
    value = schemas.decode(trace, rows.schema, (trace.load(x, row) for x in rows.columns))
    if cells := list(cells_in(value, trace.flow)):
        place = _place(trace, ref, name)
        if not place.is_written:
            schemas.freeze(value, trace.flow)
        reading = _Reading(ref, value, cells)
        for cell in cells:
            place.readings[cell] = reading
            place.may_alias.add(cell)
            cell.may_alias.add(place)
    return value


def write(trace: Trace, ref: Ref, name: str, value: Value) -> None:
    heap, place = trace.captures.heap, _place(trace, ref, name)
    arena = heap.arenas[ref.cls]
    if place.is_written:
        reading = next(map(place.readings.get, cells_in(value, trace.flow)), None)
        if reading and reading.ref == ref and reading.is_live(trace):
            cases = (case for _, case in cases_of(reading.value, trace.flow))
            if any(same(x, value) for x in (reading.value, *cases)):
                return  # as after `thing.position += step`
        rebound = (reading.binding for reading in place.readings.values())
        trace.flow.invalidated.update(dict.fromkeys(rebound, tuple(trace.stack)))
    heap.widen(arena, name, _schema(arena, name, value, trace.flow))
    _put(trace, ref, name, value)


def _put(trace: Trace, ref: Ref, name: str, value: Value) -> None:
    _store(trace, ref, name, value)
    cells = list(cells_in(value, trace.flow))
    if not cells or not (place := _place(trace, ref, name)).is_written:
        trace.note_row(value)
        schemas.freeze(value, trace.flow)
        return
    for cell in cells:
        trace.check_fresh(cell)
        if any(x.owner or isinstance(x, Watcher) for x in (cell, *cell.may_alias)):
            raise place.second_name()
        trace.flow.invalidated.update(dict.fromkeys((cell, *cell.may_alias), tuple(trace.stack)))


def _store(trace: Trace, ref: Ref, name: str, value: Value) -> None:
    rows = trace.captures.heap.arenas[ref.cls].rows(name)
    if rows.columns:
        row = row_of(trace, ref.handle)
        for pair in zip(rows.columns, schemas.encode(trace, rows.schema, value), strict=True):
            trace.store(pair[0], row, pair[1])


def _schema(arena: Arena, name: str, value: Value, flow: Flow) -> Schema:
    schema = schemas.covering([value], flow, arena.fields.get(name))
    nested = schema.nested() if schema else ()
    lengths = (sum(key.family == "tuple" for key, _ in x.cases) for x in nested)
    if not schema or max(lengths) > _MAX_LENGTHS:
        raise Unsupported(
            f"`{arena.cls.__name__}` objects are kept by reference, so `.{name}` must be a number, "
            f"a string, such an object, or a small array or container of up to "
            f"{schemas.MAX_WIDTH} numbers whose length hardly varies",
            "Keep it in the env",
        )
    return schema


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

    @property
    def is_written(self) -> bool:
        return self.key in self.trace.captures.heap.written

    def second_name(self) -> Unsupported:
        return Unsupported(
            f"`{self.key[0].__name__}.{self.key[1]}` is written in place, and here its object "
            "may get a second name",
            "Use a `.copy()`",
        )

    def before_keeping(self) -> None:
        if self.is_written:
            raise self.second_name()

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
        others = (x for x in self.may_alias if self.readings.get(x) is not reading)
        trace.flow.invalidated.update(dict.fromkeys(others, tuple(trace.stack)))
        cell.after_write = partial(self._write_back, reading)

    def _write_back(self, reading: _Reading) -> None:
        trace, name = self.trace, self.key[1]
        arena = trace.captures.heap.arenas[reading.ref.cls]
        for cell in cells_in(reading.value, trace.flow):
            if cell not in reading.cells:
                raise self.second_name()
        trace.captures.heap.widen(arena, name, _schema(arena, name, reading.value, trace.flow))
        _store(trace, reading.ref, name, reading.value)


def _place(trace: Trace, ref: Ref, name: str) -> _Place:
    key = family_of(ref.cls), name
    place = trace.objects.watchers.setdefault(key, _Place(trace, key))
    assert isinstance(place, _Place)
    return place


def admit(heap: Heap, name: str, values: Iterable[Value]) -> bool:
    """Cover the objects that an attribute leads to in Python. Says whether that widened it."""
    before = heap.revision
    try:
        for value in values if heap.families else ():
            _admit(heap, name, referents_in(value))
    except Unsupported as misfit:
        heap.misfit = misfit
        return True
    return heap.revision != before


def _admit(heap: Heap, name: str, referents: list[Referent]) -> None:
    for referent in referents:
        arena, fields = heap.arena_for(referent.cls), referent.fields.items()
        heap.cover(arena, {key: _schema(arena, key, x, NO_FLOW) for key, x in fields})
    for cls, count in Counter(referent.cls for referent in referents).items():
        arena = heap.arenas[cls]
        arena.counts[name] = max(count, arena.counts.get(name, 0))
    for arena in heap.arenas.values():
        if (total := sum(arena.counts.values())) > arena.capacity:
            heap.reserve(arena, total)


def referents_in(value: Value) -> list[Referent]:
    found: dict[Referent, None] = {}
    pending: list[Any] = [value]
    while pending:
        thing = pending.pop()
        if not isinstance(thing, Referent):
            pending += () if thing is None else children(thing, NO_FLOW)
        elif thing not in found:
            found[thing] = None
            pending += thing.fields.values()
    return list(found)
