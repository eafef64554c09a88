"""Contents whose length varies at run time: rows in memory, and a count.

A row buffer belongs to one container at a time, so it is written in place. Where no bound on the
count is proved, a full one is an `OutOfCapacity` fault: the host enlarges it and calls again.
"""

from __future__ import annotations

import math
from collections.abc import Sized
from dataclasses import replace
from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import OutOfCapacity, Unsupported
from vecgpu.compiler.ir import Atom, Memory, Var
from vecgpu.compiler.ir.builder import Operand, as_index
from vecgpu.compiler.tracing import schemas, sparse
from vecgpu.compiler.tracing.sweeps import counting, when
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Entries, Packed, Value, clock, forced
from vecgpu.compiler.values.sparse import Sparse
from vecgpu.compiler.values.structure import STATE_CAPACITY, RowBuffer, Schema

# A larger bound is not worth setting memory aside for.
MAX_BOUND = 4096


def new_row_buffer(trace: Trace, schema: Schema, bound: float) -> RowBuffer:
    is_proved = bound <= MAX_BOUND
    capacity = max(int(bound), STATE_CAPACITY) if is_proved else trace.captures.capacity
    columns = (Memory("local", next(clock), dtype, (capacity,)) for dtype in schema.dtypes)
    return RowBuffer(schema, tuple(columns), capacity, None if is_proved else "")


def rows_in(contents: Value) -> tuple[Value, ...]:
    """The items of contents whose length is known; for a dict, pairs."""
    if isinstance(contents, Entries):
        return tuple(contents.as_dict().items())
    assert isinstance(contents, tuple)
    return tuple(map(forced, contents))


def possible_rows(contents: Value) -> tuple[Value, ...]:
    return contents.rows if isinstance(contents, Sparse) else rows_in(contents)


def dense(trace: Trace, contents: Value) -> Value:
    """Sparse contents as new rows, which every operation takes. Others stay as they are."""
    if not isinstance(contents, Sparse):
        return contents
    rows = contents.rows
    row_buffer = new_row_buffer(trace, _schema_of(trace, rows), len(rows))
    places = sparse.flags(trace, contents), sparse.indices(trace, contents)
    for item, is_there, at in zip(rows, *places, strict=True):
        schemas.freeze(item, trace.flow)
        when(trace, is_there, partial(write, trace, row_buffer, at, item))
    return Packed(row_buffer, sparse.length(trace, contents), len(rows))


def length_of(contents: Value) -> Atom:
    return contents.length if isinstance(contents, Packed) else np.int64(bound_of(contents))


def bound_of(contents: Value) -> float:
    if isinstance(contents, Packed):
        return contents.bound
    items = contents.keys if isinstance(contents, Entries | Sparse) else contents
    assert isinstance(items, Sized)
    return len(items)


def read(trace: Trace, packed: Packed, at: Operand) -> Value:
    """An item, at an index within bounds."""
    row_buffer, index = packed.row_buffer, trace.op("add", packed.start, at)
    if not row_buffer.schema.cases:
        trace.fault(IndexError, "the container is always empty")
    atoms = (trace.load(column, index) for column in row_buffer.columns)
    item = schemas.decode(trace, row_buffer.schema, atoms)
    schemas.freeze(item, trace.flow)
    return item


def write(trace: Trace, row_buffer: RowBuffer, at: Operand, item: Value) -> None:
    trace.note_row(item)
    schemas.freeze(item, trace.flow)
    atoms = schemas.encode(trace, row_buffer.schema, item)
    for column, atom in zip(row_buffer.columns, atoms, strict=True):
        trace.store(column, at, atom)


def _check_capacity(trace: Trace, row_buffer: RowBuffer, length: Atom, bound: float) -> None:
    if bound > row_buffer.capacity:
        name = row_buffer.grows_with
        assert name is not None
        holder = f"`self.{name}`" if name else "a container"
        message = f"{holder} has outgrown the kernel's capacity for it"
        is_full = trace.op("lt", row_buffer.capacity, length)
        trace.leave_if(is_full, lambda: trace.fault(OutOfCapacity, message, attribute=name))


def copy_into(trace: Trace, row_buffer: RowBuffer, contents: Value, offset: Operand = 0) -> None:
    """Write all items, from `offset` on. They must fit."""
    if not isinstance(contents, Packed):
        for at, item in enumerate(rows_in(contents)):
            write(trace, row_buffer, trace.op("add", offset, at), item)
    elif contents.row_buffer.schema.cases:
        with counting(trace, contents.length) as index:
            _copy_row(trace, row_buffer, trace.op("add", offset, index), contents, index)


def _copy_row(trace: Trace, row_buffer: RowBuffer, at: Atom, source: Packed, index: Atom) -> None:
    schema = source.row_buffer.schema
    if schema == row_buffer.schema and [key.family for key, _ in schema.cases] == ["ref"]:
        handle = trace.load(source.row_buffer.columns[0], trace.op("add", source.start, index))
        trace.store(row_buffer.columns[0], at, handle)
    else:
        write(trace, row_buffer, at, read(trace, source, index))


def move_into(trace: Trace, row_buffer: RowBuffer, contents: Value) -> None:
    """Make a row buffer hold these contents, unless it is their own."""
    source = _home(contents)
    if source != row_buffer:
        bound = 0 if source and source.capacity <= row_buffer.capacity else bound_of(contents)
        _check_capacity(trace, row_buffer, length_of(contents), bound)
        copy_into(trace, row_buffer, contents)


def _home(contents: Value) -> RowBuffer | None:
    return contents.row_buffer if isinstance(contents, Packed) else None


def _schema_of(trace: Trace, *contents: Value) -> Schema:
    schema: Schema | None = Schema()
    for part in contents:
        if isinstance(part, Packed):
            schema = schema and schema | part.row_buffer.schema
        else:
            schema = schema and schemas.covering(rows_in(part), trace.flow, schema)
    if schema is None:
        raise Unsupported(
            "The items of a container whose length varies must be numbers, strings, or small "
            f"arrays, containers and objects of up to {schemas.MAX_WIDTH} numbers",
            "Use a NumPy array and a count",
        )
    return schema


def copied(trace: Trace, contents: Value) -> Packed:
    bound = bound_of(contents)
    row_buffer = new_row_buffer(trace, _schema_of(trace, contents), bound)
    move_into(trace, row_buffer, contents)
    return Packed(row_buffer, length_of(contents), bound)


def _widened(trace: Trace, contents: Value, more: Value, growth: Atom, bound: float) -> Packed:
    """The same items, in a row buffer that can take `growth` others like those in `more`."""
    schema = _schema_of(trace, contents, more)
    home = _home(contents)
    row_buffer = (
        home if home and home.holds(schema, bound) else new_row_buffer(trace, schema, bound)
    )
    is_kept = row_buffer is home
    length = trace.op("add", length_of(contents), growth)
    if not is_kept or isinstance(growth, Var) or growth:
        _check_capacity(trace, row_buffer, length, bound)
    if not is_kept:
        copy_into(trace, row_buffer, contents)
    return Packed(row_buffer, length, bound)


def inserted(trace: Trace, contents: Value, at: Atom, item: Value, limit: float) -> Packed:
    """`limit` is a proved bound on the new length, or infinite."""
    bound = bound_of(contents) + 1 if math.isinf(limit) else max(limit, bound_of(contents))
    old, new = length_of(contents), _widened(trace, contents, (item,), np.int64(1), bound)
    if math.isfinite(limit):
        is_past = trace.op("lt", new.row_buffer.capacity, new.length)
        trace.fault_if(is_past, RuntimeError, "a list grew while a comprehension went through it")
    if at is not old:
        with counting(trace, trace.op("sub", old, at)) as count:
            target = trace.op("sub", old, count)
            _shift(trace, new.row_buffer, trace.op("sub", target, 1), target)
    write(trace, new.row_buffer, at, item)
    return new


def deleted(trace: Trace, packed: Packed, at: Atom) -> Packed:
    last = trace.op("sub", packed.length, 1)
    with counting(trace, trace.op("sub", last, at)) as count:
        target = trace.op("add", at, count)
        _shift(trace, packed.row_buffer, trace.op("add", target, 1), target)
    return replace(packed, length=last)


def replaced(trace: Trace, packed: Packed, at: Atom, item: Value) -> Packed:
    new = _widened(trace, packed, (item,), np.int64(0), packed.bound)
    write(trace, new.row_buffer, at, item)
    return packed if new.row_buffer is packed.row_buffer else new


def extended(trace: Trace, contents: Value, more: Value) -> Packed:
    new = _widened(trace, contents, more, length_of(more), bound_of(contents) + bound_of(more))
    copy_into(trace, new.row_buffer, more, length_of(contents))
    return new


def sliced(
    trace: Trace, packed: Packed, start: Atom, count: Atom, step: int, bound: float
) -> Packed:
    row_buffer = new_row_buffer(trace, packed.row_buffer.schema, bound)
    _check_capacity(trace, row_buffer, count, bound)
    if row_buffer.schema.cases:
        with counting(trace, count) as at:
            source = trace.op("add", as_index(start), trace.op("mul", at, step))
            _copy_row(trace, row_buffer, at, packed, source)
    return Packed(row_buffer, count, bound)


def _shift(trace: Trace, row_buffer: RowBuffer, source: Atom, target: Atom) -> None:
    for column in row_buffer.columns:
        trace.store(column, target, trace.load(column, source))
