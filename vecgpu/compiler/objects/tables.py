"""Choosing among values by a run-time index. Many constants become a table that copies share."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import INT64, Atom, Var
from vecgpu.compiler.tracing import schemas, storage
from vecgpu.compiler.tracing.storage import MAX_SELECTS, atom_of
from vecgpu.compiler.tracing.trace import Case, Trace
from vecgpu.compiler.values.kinds import (
    Array,
    Buffer,
    Cell,
    Container,
    List,
    Packed,
    Union,
    Value,
    dense_strides,
    forced,
    is_number,
    kind_of,
    number,
)
from vecgpu.compiler.values.signatures import cells_in
from vecgpu.compiler.values.structure import RowBuffer
from vecgpu.introspect.plain import is_plain

# Rows of more lengths than this are left in their table, and not read out.
MAX_ROW_LENGTHS = 3


def is_constant(value: Value) -> bool:
    """Whether this existed before the call, and no write to it compiles as things stand."""
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    if isinstance(value, Array):
        return is_constant(value.buffer) and isinstance(value.offset, int)
    return value.born < 0 if isinstance(value, Cell) else is_plain(value)


def column(trace: Trace, at: Atom, atoms: Sequence[Atom]) -> Atom:
    """`atoms[at]`, for an index within bounds."""
    if not isinstance(at, Var):
        return atoms[int(at)]
    if len(atoms) <= MAX_SELECTS or any(isinstance(atom, Var) for atom in atoms):
        return storage.pick(trace, at, atoms)
    data = np.array(atoms)
    if data.tobytes() == data[:1].tobytes() * len(data):
        return atoms[0]
    return trace.load(trace.captures.table(data), at)


def integers(trace: Trace, at: Atom, values: Sequence[int]) -> Atom:
    return column(trace, at, list(np.array(values, INT64)))


def choose(trace: Trace, at: Atom, items: Sequence[Value], to_write: bool = False) -> Value:
    """`items[at]`, for an index within bounds."""
    if not isinstance(at, Var):
        return forced(items[int(at)])
    items = tuple(map(forced, items))
    if len(items) == 1:
        return items[0]
    pick = partial(column, trace, at)
    if not to_write and (view := _in_place(trace, at, items)) is not None:
        return schemas.picked(trace, view, items, pick)
    is_fixed = not to_write and all(map(is_constant, items))
    has_cells = not is_fixed and any(_has_cells(trace, item) for item in items)
    if not has_cells and (schema := schemas.covering(items, trace.flow)):
        rows = [schemas.encode(trace, schema, item) for item in items]
        atoms = (column(trace, at, atoms) for atoms in zip(*rows, strict=True))
        value = _read_only(trace, schemas.decode(trace, schema, atoms), items)
        return schemas.picked(trace, value, items, pick)
    guards = [trace.op("eq", at, k) for k in range(len(items))]
    if all(isinstance(item, Container | Array if to_write else Container) for item in items):
        # Left unmerged, so that `rows[i][j] = x` writes to the row itself.
        return Union(tuple(zip(map(trace.copy, guards), items, strict=True)))
    cases: list[Case] = [
        (partial(guards.__getitem__, k), partial(items.__getitem__, k))
        for k in range(len(items) - 1)
    ]
    return trace.switch(cases, lambda: items[-1])


def either(trace: Trace, condition: Atom, chosen: Value, other: Value) -> Value:
    if is_number(chosen) and kind_of(chosen) is kind_of(other):
        return number(trace.select(condition, atom_of(chosen), atom_of(other)), kind_of(chosen))
    are_numbers = is_number(chosen) and is_number(other) and trace.known(condition) is None
    if are_numbers and atom_of(chosen).dtype == atom_of(other).dtype:
        # One variable for an `int` and an `np.int64`, so that `max(0, i)` still bounds a slice.
        atom = trace.select(condition, atom_of(chosen), atom_of(other))
        guards = [(trace.copy(condition), chosen), (trace.copy(trace.negate(condition)), other)]
        return Union(tuple((guard, number(atom, kind_of(x))) for guard, x in guards))
    is_flat = trace.known(condition) is None and not _has_cells(trace, (chosen, other))
    if not is_flat or not (schema := schemas.covering((chosen, other), trace.flow)):
        return trace.branch(condition, lambda: chosen, lambda: other)
    pairs = zip(*(schemas.encode(trace, schema, x) for x in (chosen, other)), strict=True)
    return schemas.decode(trace, schema, (trace.select(condition, *pair) for pair in pairs))


def are_flat(trace: Trace, values: tuple[Value, ...]) -> bool:
    """Whether these are immutable, and fit in rows."""
    return not _has_cells(trace, values) and bool(schemas.covering(map(forced, values), trace.flow))


def _has_cells(trace: Trace, value: Value) -> bool:
    return any(cells_in(value, trace.flow))


def _read_only(trace: Trace, value: Value, originals: Sequence[Value]) -> Value:
    """A write to what was read from a table is a write to one of the originals."""
    sources = (cell for item in originals for cell in cells_in(item, trace.flow))
    cells = [cell for cell in cells_in(value, trace.flow) if isinstance(cell, Container)]
    owner = next(sources).owner if cells else None
    for cell in cells:
        cell.owner = owner
    return value


def _in_place(trace: Trace, at: Var, items: tuple[Value, ...]) -> Value:
    """Long or ragged constant rows, as a view into one table of them all; or None."""
    arrays = [x for x in items if isinstance(x, Array) and is_constant(x)]
    if len(arrays) == len(items):
        first = arrays[0]
        if first.size > MAX_SELECTS and len({(x.dtype, x.shape) for x in arrays}) == 1:
            parts = [part for x in arrays if (part := storage.known_data(trace, x)) is not None]
            if len(parts) < len(arrays):
                reason = "This chooses among more of your arrays than can be rechecked at each step"
                raise Unsupported(reason, "Pass them as one array")
            data = np.concatenate(parts, axis=None)
            table = trace.captures.table(data)
            buffer = Buffer(data.dtype, data.size, table, owner=first.buffer.owner, initial=data)
            offset = trace.op("mul", at, first.size)
            assert isinstance(offset, Var)
            return Array(buffer, first.shape, dense_strides(first.shape), offset)
    cells = [x for x in items if type(x) is List and is_constant(x)]
    contents = [x.initial for x in cells if isinstance(x.initial, tuple)]
    if len(contents) < len(items):
        return None
    lengths = list(map(len, contents))
    if len(set(lengths)) <= MAX_ROW_LENGTHS and max(lengths) <= MAX_SELECTS:
        return None
    flat = [forced(x) for row in contents for x in row]
    schema = schemas.covering(flat, trace.flow) if all(map(is_constant, flat)) else None
    rows = [schemas.encode(trace, schema, item) for item in flat] if schema else []
    if not schema or any(isinstance(atom, Var) for row in rows for atom in row):
        return None
    columns = tuple(trace.captures.table(np.array(atoms)) for atoms in zip(*rows, strict=True))
    start = integers(trace, at, [0, *itertools.accumulate(lengths[:-1])])
    count, shared = integers(trace, at, lengths), RowBuffer(schema, columns, max(lengths))
    cell = trace.new(List(), Packed(shared, count, shared.capacity, trace.copy(start)))
    cell.owner = cells[0].owner
    return cell
