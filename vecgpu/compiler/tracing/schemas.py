"""Values as rows of numbers, so that a run-time index can reach them in columns."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from vecgpu.compiler.ir import UINT8, Atom, Var
from vecgpu.compiler.tracing import inferred_types, storage
from vecgpu.compiler.values.flow import NO_FLOW, Flow
from vecgpu.compiler.values.kinds import (
    ROW_OWNER,
    Cell,
    Raised,
    Union,
    Unusable,
    Value,
    dtype_of,
    number,
)
from vecgpu.compiler.values.signatures import (
    Signature,
    assembled,
    assembled_plain,
    cases_of,
    cell_of,
    children,
    signature,
)
from vecgpu.introspect.plain import Dropped

if TYPE_CHECKING:
    from vecgpu.compiler.tracing.trace import Trace

MAX_WIDTH = 64
MAX_CASES = 64
_NOT_IN_ROWS = ("object", "packed", "numeral")

# A row holds a copy of a mutable item. As a twin of this cell, neither can be written.
_IN_A_ROW = Cell(ROW_OWNER)
_IN_A_ROW.may_alias = weakref.WeakSet()  # type: ignore[assignment]


@dataclass(frozen=True)
class Schema:
    """The signatures that an item can have, each with its children's schemas.

    A row is a tag, if there are several, and then the numbers of each in turn.
    """

    cases: tuple[tuple[Signature, tuple[Schema, ...]], ...] = ()

    def __or__(self, other: Schema) -> Schema:
        if self == other:
            return self
        merged = dict(self.cases)
        for key, parts in other.cases:
            merged[key] = tuple(map(Schema.__or__, merged.get(key, parts), parts))
        return Schema(tuple(merged.items()))

    @cached_property
    def segments(self) -> list[list[np.dtype[Any]]]:
        """Each case's columns."""
        return [_columns(key, parts) for key, parts in self.cases]

    @cached_property
    def dtypes(self) -> list[np.dtype[Any]]:
        return [UINT8] * (len(self.cases) > 1) + [x for own in self.segments for x in own]

    @cached_property
    def positions(self) -> dict[Signature, int]:
        return {key: at for at, (key, _) in enumerate(self.cases)}

    def nested(self) -> Iterator[Schema]:
        yield self
        for _, parts in self.cases:
            for part in parts:
                yield from part.nested()


def _columns(key: Signature, parts: tuple[Schema, ...]) -> list[np.dtype[Any]]:
    if key.family == "number":
        return [dtype_of(key.detail)]
    if key.family == "array":
        return [key.detail[0]] * math.prod(key.detail[1])
    return [dtype for part in parts for dtype in part.dtypes]


class _NoRow(Exception):
    pass


def covering(values: Iterable[Value], flow: Flow, known: Schema | None = None) -> Schema | None:
    """A schema for these values and all that is `known`; None if they do not fit in rows."""
    try:
        schema = (known or Schema()) | _merged(values, flow)
    except _NoRow:
        return None
    fits = len(schema.dtypes) <= MAX_WIDTH
    return schema if fits and all(len(x.cases) <= MAX_CASES for x in schema.nested()) else None


def _merged(values: Iterable[Value], flow: Flow) -> Schema:
    return reduce(Schema.__or__, dict.fromkeys(_schema(value, flow) for value in values), Schema())


def _schema(value: Value, flow: Flow) -> Schema:
    """`value` may be a form too."""
    if isinstance(value, inferred_types.InferredType):
        return _merged(value.variants.values(), flow)
    if isinstance(value, Union):
        return _merged((case for _, case in cases_of(value, flow)), flow)
    if isinstance(value, inferred_types.Variant):
        if not value.varies:
            return _schema(value.only, value.first_flow)
        key, parts, is_invalidated = (
            value.signature,
            tuple(value.parts),
            value.invalidated is not None,
        )
    else:
        key, parts = signature(value), children(value, flow)
        is_invalidated = cell_of(value) in flow.invalidated
    is_opaque = isinstance(value, Unusable | Raised | Dropped) or key.family in _NOT_IN_ROWS
    if (
        is_invalidated
        or is_opaque
        or (key.family == "array" and math.prod(key.detail[1]) > MAX_WIDTH)
    ):
        raise _NoRow
    return Schema(((key, tuple(_schema(part, flow) for part in parts)),))


def cells_in(value: Value, flow: Flow) -> Iterator[Cell]:
    for _, case in cases_of(value, flow):
        if cell := cell_of(case):
            yield cell
        for part in children(case, flow):
            yield from cells_in(part, flow)


def freeze(value: Value, flow: Flow) -> None:
    """Refuse later writes to a value that a row holds too."""
    for cell in cells_in(value, flow):
        for alias in (cell, *cell.may_alias):
            if alias.born >= 0:
                alias.may_alias.add(_IN_A_ROW)


def encode(trace: Trace, schema: Schema, value: Value) -> list[Atom]:
    """A value's row, without branching."""
    segments: dict[int, list[Atom]] = {}
    tag: Atom | None = None
    for guard, case in cases_of(value, trace.flow):
        at = schema.positions[signature(case)]
        key, parts = schema.cases[at]
        if key.family == "number":
            atoms = [storage.atom_of(case)]
        elif key.family == "array":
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
    values = []
    for (key, parts), own in zip(schema.cases, schema.segments, strict=True):
        if key.family == "number":
            values.append(number(next(row), key.detail))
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
    return Union(tuple(zip(guards, values, strict=True)))


def encode_plain(schema: Schema, value: Any) -> list[Any]:
    """The row of a Python object."""
    at = schema.positions[signature(value)]
    key, parts = schema.cases[at]
    if key.family in ("number", "array"):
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
    if key.family == "array":
        dtype, shape = key.detail
        return np.array(row[start : start + math.prod(shape)], dtype).reshape(shape)
    if key.family == "constant":
        return key.detail[1]
    inner = []
    for part in parts:
        inner.append(decode_plain(part, row[start : (start := start + len(part.dtypes))]))
    return assembled_plain(key, tuple(inner))
