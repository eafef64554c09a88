"""Contents whose length varies at run time: rows in memory, and a count.

A shelf belongs to one container at a time, so it is written in place. Where no bound on the count
is proved, a full shelf is a `NoRoom` fault, on which the host makes room and runs the call again.
"""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.ir import Atom, Memory, Var
from vecgpu.compiler.ir.builder import Operand, as_index
from vecgpu.compiler.tracing import schemas
from vecgpu.compiler.values.kinds import Entries, Packed, Value, clock, forced

if TYPE_CHECKING:
    from vecgpu.compiler.tracing.trace import Trace

# What a shelf holds at first, where no bound is proved.
STATE_ROOM = 32
LOCAL_ROOM = 512
# A larger bound is not worth setting memory aside for.
MAX_BOUND = 4096


class NoRoom(MemoryError):
    """A list, deque, set or dict has outgrown what the kernel set aside for it."""


@dataclass(frozen=True)
class Shelf:
    schema: schemas.Schema
    columns: tuple[Memory, ...]
    capacity: int
    # If the host can enlarge it: its attribute's name, or "" for a temporary one.
    grows_with: str | None = None

    def holds(self, schema: schemas.Schema, bound: float) -> bool:
        return schema == self.schema and (self.grows_with is not None or bound <= self.capacity)


def no_room_for(name: str) -> str:
    return f"{f'`self.{name}`' if name else 'a container'} has outgrown the kernel's room for it"


def new_shelf(trace: Trace, schema: schemas.Schema, bound: float) -> Shelf:
    is_proved = bound <= MAX_BOUND
    capacity = max(int(bound), STATE_ROOM) if is_proved else trace.outside.room
    columns = (Memory("local", next(clock), dtype, (capacity,)) for dtype in schema.dtypes)
    return Shelf(schema, tuple(columns), capacity, None if is_proved else "")


def _counting(trace: Trace, count: Operand) -> AbstractContextManager[Var]:
    from vecgpu.compiler.tracing.sweeps import (
        counting,  # it needs the trace, whose joins need this module
    )

    return counting(trace, count)


def rows_in(contents: Value) -> tuple[Value, ...]:
    """The items of contents whose length is known; for a dict, pairs."""
    if isinstance(contents, Entries):
        return tuple(contents.as_dict().items())
    return tuple(map(forced, contents))


def length_of(contents: Value) -> Atom:
    return contents.length if isinstance(contents, Packed) else np.int64(bound_of(contents))


def bound_of(contents: Value) -> float:
    if isinstance(contents, Packed):
        return contents.bound
    return len(contents.keys if isinstance(contents, Entries) else contents)


def read(trace: Trace, packed: Packed, at: Operand) -> Value:
    """An item, at an index within bounds."""
    shelf, index = packed.shelf, trace.op("add", packed.start, at)
    if not shelf.schema.cases:
        trace.fault(IndexError, "the container is always empty")
    item = schemas.decode(trace, shelf.schema, (trace.load(c, index) for c in shelf.columns))
    schemas.freeze(item, trace.flow)
    return item


def write(trace: Trace, shelf: Shelf, at: Operand, item: Value) -> None:
    trace.note_row(item)
    schemas.freeze(item, trace.flow)
    for column, atom in zip(shelf.columns, schemas.encode(trace, shelf.schema, item), strict=True):
        trace.store(column, at, atom)


def _check_room(trace: Trace, shelf: Shelf, length: Atom, bound: float) -> None:
    if bound > shelf.capacity:
        assert shelf.grows_with is not None
        trace.fault_if(
            trace.op("lt", shelf.capacity, length), NoRoom, no_room_for(shelf.grows_with)
        )


def _copy_into(trace: Trace, shelf: Shelf, contents: Value, offset: Operand = 0) -> None:
    """Write all items, from `offset` on. There must be room."""
    if not isinstance(contents, Packed):
        for at, item in enumerate(rows_in(contents)):
            write(trace, shelf, trace.op("add", offset, at), item)
    elif contents.shelf.schema.cases:
        with _counting(trace, contents.length) as index:
            write(trace, shelf, trace.op("add", offset, index), read(trace, contents, index))


def move_into(trace: Trace, shelf: Shelf, contents: Value) -> None:
    """Make a shelf hold these contents, unless it is their own."""
    if not isinstance(contents, Packed) or contents.shelf != shelf:
        is_smaller = isinstance(contents, Packed) and contents.shelf.capacity <= shelf.capacity
        _check_room(trace, shelf, length_of(contents), 0 if is_smaller else bound_of(contents))
        _copy_into(trace, shelf, contents)


def _schema_of(trace: Trace, *contents: Value) -> schemas.Schema:
    schema: schemas.Schema | None = schemas.Schema()
    for part in contents:
        if isinstance(part, Packed):
            schema = schema and schema | part.shelf.schema
        else:
            schema = schema and schemas.covering(rows_in(part), trace.flow, schema)
    if schema is None:
        raise Refusal(
            "The items of a container whose length varies must be numbers, strings, or small "
            f"arrays, containers and objects of up to {schemas.MAX_WIDTH} numbers",
            "Use a NumPy array and a count",
        )
    return schema


def copied(trace: Trace, contents: Value) -> Packed:
    bound = bound_of(contents)
    shelf = new_shelf(trace, _schema_of(trace, contents), bound)
    move_into(trace, shelf, contents)
    return Packed(shelf, length_of(contents), bound)


def _widened(trace: Trace, contents: Value, more: Value, growth: Atom, bound: float) -> Packed:
    """The same items, on a shelf with room for `growth` others like those in `more`."""
    schema = _schema_of(trace, contents, more)
    is_kept = isinstance(contents, Packed) and contents.shelf.holds(schema, bound)
    shelf = contents.shelf if is_kept else new_shelf(trace, schema, bound)
    length = trace.op("add", length_of(contents), growth)
    if not is_kept or isinstance(growth, Var) or growth:
        _check_room(trace, shelf, length, bound)
    if not is_kept:
        _copy_into(trace, shelf, contents)
    return Packed(shelf, length, bound)


def inserted(trace: Trace, contents: Value, at: Atom, item: Value, limit: float) -> Packed:
    """`limit` is a proved bound on the new length, or infinite."""
    bound = bound_of(contents) + 1 if math.isinf(limit) else max(limit, bound_of(contents))
    old, new = length_of(contents), _widened(trace, contents, (item,), np.int64(1), bound)
    if math.isfinite(limit):
        is_past = trace.op("lt", new.shelf.capacity, new.length)
        trace.fault_if(is_past, RuntimeError, "a list grew while a comprehension went through it")
    if at is not old:
        with _counting(trace, trace.op("sub", old, at)) as count:
            target = trace.op("sub", old, count)
            _shift(trace, new.shelf, trace.op("sub", target, 1), target)
    write(trace, new.shelf, at, item)
    return new


def deleted(trace: Trace, packed: Packed, at: Atom) -> Packed:
    last = trace.op("sub", packed.length, 1)
    with _counting(trace, trace.op("sub", last, at)) as count:
        target = trace.op("add", at, count)
        _shift(trace, packed.shelf, trace.op("add", target, 1), target)
    return replace(packed, length=last)


def replaced(trace: Trace, packed: Packed, at: Atom, item: Value) -> Packed:
    new = _widened(trace, packed, (item,), np.int64(0), packed.bound)
    write(trace, new.shelf, at, item)
    return packed if new.shelf is packed.shelf else new


def extended(trace: Trace, contents: Value, more: Value) -> Packed:
    new = _widened(trace, contents, more, length_of(more), bound_of(contents) + bound_of(more))
    _copy_into(trace, new.shelf, more, length_of(contents))
    return new


def sliced(
    trace: Trace, packed: Packed, start: Atom, count: Atom, step: int, bound: float
) -> Packed:
    shelf = new_shelf(trace, packed.shelf.schema, bound)
    _check_room(trace, shelf, count, bound)
    if shelf.schema.cases:
        with _counting(trace, count) as at:
            source = trace.op("add", as_index(start), trace.op("mul", at, step))
            write(trace, shelf, at, read(trace, packed, source))
    return Packed(shelf, count, bound)


def _shift(trace: Trace, shelf: Shelf, source: Atom, target: Atom) -> None:
    for column in shelf.columns:
        trace.store(column, target, trace.load(column, source))
