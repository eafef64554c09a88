"""Values as rows of numbers, so that a run-time index can reach them in columns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from vecgpu.compiler.ir import Atom, Var
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.origins import Pick
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.flow import NO_FLOW, Flow
from vecgpu.compiler.values.heap import CLASSES
from vecgpu.compiler.values.kinds import (
    ROW_OWNER,
    Array,
    Cell,
    Handle,
    Owner,
    Raised,
    Ref,
    Union,
    Unusable,
    Value,
    Watcher,
    clock,
    number,
)
from vecgpu.compiler.values.signatures import (
    assembled,
    assembled_plain,
    cases_of,
    cell_of,
    cells_in,
    children,
    signature,
)
from vecgpu.compiler.values.structure import NONE, Schema, Signature
from vecgpu.introspect.plain import Dropped

MAX_WIDTH = 64
MAX_CASES = 64
_NOT_IN_ROWS = ("object", "packed", "numeral")

# Rows and tables hold copies of mutable items. What may alias one of these cannot be written.
# The two outlive every compilation, so they must not keep its cells alive.
_IN_A_ROW = Cell(owner=ROW_OWNER, may_alias=WeakSet())
_IN_A_TABLE = Cell(owner=Owner("an item of a constant table"), may_alias=WeakSet())


class _NoRow(Exception):
    pass


def covering(values: Iterable[Value], flow: Flow, known: Schema | None = None) -> Schema | None:
    """A schema for these values and all that is `known`; None if they do not fit in rows."""
    distinct = {id(value): value for value in values}.values()
    return joined((of_value(value, flow) for value in distinct), known)


def joined(schemas: Iterable[Schema], known: Schema | None) -> Schema | None:
    """As `covering`, for schemas that are worked out as they are asked for."""
    try:
        schema = (known or Schema()) | Schema.union(schemas)
    except _NoRow:
        return None
    fits = len(schema.dtypes) <= MAX_WIDTH
    return schema if fits and all(len(x.cases) <= MAX_CASES for x in schema.nested()) else None


def of_value(value: Value, flow: Flow) -> Schema:
    if isinstance(value, Union):
        return Schema.union(of_value(case, flow) for _, case in cases_of(value, flow))
    parts = (of_value(part, flow) for part in children(value, flow))
    return of_parts(signature(value), parts, cell_of(value) in flow.invalidated)


def of_parts(key: Signature, parts: Iterable[Schema], is_invalidated: bool) -> Schema:
    is_opaque = key.family == "constant" and isinstance(key.detail[1], Unusable | Raised | Dropped)
    is_wide = key.family == "array" and math.prod(key.detail[1]) > MAX_WIDTH
    if is_invalidated or is_opaque or is_wide or key.family in _NOT_IN_ROWS:
        raise _NoRow
    return Schema(((key.in_rows, tuple(parts)),))


def freeze(value: Value, flow: Flow) -> None:
    """Forbid later writes to a value that a row holds too."""
    for cell in cells_in(value, flow):
        for alias in (cell, *cell.may_alias):
            if isinstance(alias, Watcher):
                alias.before_copying()
            elif alias.born >= 0:
                alias.may_alias.add(_IN_A_ROW)


def picked(trace: Trace, value: Value, originals: Sequence[Value], pick: Pick) -> Value:
    """Say that a value from a table is one of the originals. `pick` chooses among numbers."""
    cells = list(cells_in(value, trace.flow))
    for cell in cells:
        cell.born = next(clock)  # even a view of the table itself is made anew in each pass
        cell.may_alias.add(_IN_A_TABLE)
    if cells and trace.origins:
        trace.origins.inherit(value, originals, pick, trace.flow)
    return value


def encode(trace: Trace, schema: Schema, value: Value) -> list[Atom]:
    """A value's row, without branching."""
    segments: dict[int, list[Atom]] = {}
    tag: Atom | None = None
    for guard, case in cases_of(value, trace.flow):
        at = schema.positions[signature(case).in_rows]
        key, parts = schema.cases[at]
        if key.family == "number":
            atoms = [storage.atom_of(case)]
        elif key.family == "ref":
            atoms = [case.handle if isinstance(case, Ref) else np.int64(0)]
        elif isinstance(case, Array):
            atoms = [storage.element(trace, case, index) for index in np.ndindex(case.shape)]
        else:
            pairs = zip(parts, children(case, trace.flow), strict=True)
            atoms = [atom for part, child in pairs for atom in encode(trace, part, child)]
        others = segments.get(at, atoms)
        segments[at] = [trace.select(guard, *pair) for pair in zip(atoms, others, strict=True)]
        tag = np.uint8(at) if tag is None else trace.select(guard, np.uint8(at), tag)
    return _row(schema, tag, segments)


def _row(schema: Schema, tag: Any, segments: dict[int, list[Any]]) -> list[Any]:
    row = [tag] * (len(schema.cases) > 1)
    for at, dtypes in enumerate(schema.segments):
        row += segments[at] if at in segments else [dtype.type(0) for dtype in dtypes]
    return row


def decode(trace: Trace, schema: Schema, row: Iterator[Atom]) -> Value:
    """The value in a row. Its cells are new."""
    tag = next(row) if len(schema.cases) > 1 else np.uint8(0)
    values: list[Value] = []
    for (key, parts), own in zip(schema.cases, schema.segments, strict=True):
        if key.family == "number":
            values.append(number(next(row), key.detail))
        elif key.family == "ref":
            may_be_none = schema.positions[NONE] == len(values)
            values.append(_referred_to(trace, key.detail, next(row), may_be_none))
        elif key.family == "array":
            dtype, shape = key.detail
            values.append(storage.in_variables(trace.flow, dtype, shape, [next(row) for _ in own]))
        elif key.family == "constant":
            values.append(key.detail[1])
        else:
            inner = tuple(decode(trace, part, row) for part in parts)
            values.append(assembled(key, inner, trace.flow))
    if not isinstance(tag, Var):
        return values[int(tag)]
    guards = [trace.copy(trace.op("eq", tag, at)) for at in range(len(values))]
    cases = ((g, *x) for g, one in zip(guards, values, strict=True) for x in cases_of(one, NO_FLOW))
    return Union(
        tuple((trace.copy(trace.all(g, h)) if isinstance(h, Var) else g, x) for g, h, x in cases)
    )


def _referred_to(trace: Trace, family: type, atom: Atom, may_be_none: bool) -> Value:
    handle = atom if isinstance(atom, Var) else trace.copy(atom)
    class_number = trace.op("bit_and", handle, CLASSES - 1)
    found: list[tuple[int, Value]] = [(0, None)] if may_be_none else []
    found += ((x.number, Ref(x.cls, handle)) for x in trace.captures.heap.arenas_of(family))
    if len(found) == 1:
        return found[0][1]
    return Union(tuple((trace.copy(trace.op("eq", class_number, at)), x) for at, x in found))


def encode_plain(schema: Schema, value: Any) -> list[Any]:
    """The row of a Python object."""
    at = schema.positions[signature(value).in_rows]
    key, parts = schema.cases[at]
    if key.family == "ref":
        return _row(schema, at, {at: [0 if value is None else value.handle]})
    if key.block:
        return _row(schema, at, {at: list(value.flat) if key.family == "array" else [value]})
    pairs = zip(parts, children(value, NO_FLOW), strict=True)
    return _row(schema, at, {at: [x for part, child in pairs for x in encode_plain(part, child)]})


def decode_plain(schema: Schema, row: list[Any]) -> Any:
    """The Python object in a row."""
    has_tag = len(schema.cases) > 1
    at = int(row[0]) if has_tag else 0
    key, parts = schema.cases[at]
    start = has_tag + sum(map(len, schema.segments[:at]))
    if key.family == "number":
        return key.detail(row[start])
    if key.family == "ref":
        return Handle(key.detail, int(row[start])) if row[start] else None
    if key.family == "array":
        dtype, shape = key.detail
        return np.array(row[start : start + math.prod(shape)], dtype).reshape(shape)
    if key.family == "constant":
        return key.detail[1]
    inner = []
    for part in parts:
        inner.append(decode_plain(part, row[start : (start := start + len(part.dtypes))]))
    return assembled_plain(key, tuple(inner))
