"""Info values that Gymnasium batches as objects: strings, None, times and containers.

A kernel reports such a value as a nested dict, `{pattern: {position: numbers}}`. The pattern is all
that is known at compile time, and the host puts the value together again.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom, Memory, Var
from vecgpu.compiler.numeric import bounded
from vecgpu.compiler.tracing import packed, schemas
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    Array,
    Bounded,
    Dict,
    Entries,
    List,
    Numeral,
    Packed,
    Set,
    Snapshot,
    Symbolic,
    Text,
    Value,
    describe,
    is_number,
    kind_of,
    number,
)
from vecgpu.compiler.values.signatures import cases_of, cells_in, children, signature
from vecgpu.compiler.values.structure import Schema, Signature
from vecgpu.introspect.plain import Marker, is_plain, is_tuple

# A container whose items can have more combinations of types is reported as rows.
_MOST_PATTERNS = 32
# The key under which a kernel that buffers `print` reports its lines.
PRINTED = "<printed>"


@dataclass(frozen=True)
class Pattern:
    """How to put a value together. It has `parts`, `rows` or a `tag`, or else one column."""

    key: Signature
    parts: tuple[Pattern, ...] | None = None
    # Of contents whose length varies. Their first column is that length.
    rows: Schema | None = None
    capacity: int = 0
    tag: tuple[type, Value] | None = None


# Under a key that holds a number or a dict at one time and an object at another.
MIXED = Pattern(Signature("constant"), tag=(Marker, "mixed"))
# Under a dict whose keys are decided at run time. The host gives each key a column.
SPREAD = Pattern(Signature("constant"), tag=(Marker, "spread"))


@dataclass(frozen=True)
class Items(Symbolic):
    """The part of a row buffer's column that is in use."""

    column: Memory
    start: int | Var
    length: Atom


class NotReported(Unsupported):
    def __init__(self, value: object) -> None:
        what = "a string that is built at run time" if isinstance(value, Text) else describe(value)
        super().__init__(
            f"can hold {what}", "Report numbers, arrays, strings or containers of those"
        )
        self.value = value


# Patterns in prefix order, each with the number of its parts.
Seen = list[tuple[Pattern, int]]


def with_printed(trace: Trace, info: Value) -> Value:
    """The info, and in it the lines that the call has printed, if it can print any."""

    def reported(lines: Value) -> Value:
        return lines if type(lines) is tuple else trace.new(List(), lines)

    lines = trace.contents(trace.printed) if trace.printed else ()
    if type(lines) is tuple and not lines:
        return info
    return trace.call(_with_item, [info, PRINTED, trace.dispatch(reported, lines)], {})


def _with_item(info: Any, key: str, value: Any) -> Any:
    return {key: value} if info is None else {**info, key: value}


def is_object(value: Value) -> bool:
    return _is_tag(value) or is_tuple(value) or isinstance(value, List | Set | Numeral)


def _is_tag(value: Value) -> bool:
    is_named = isinstance(value, enum.Enum) and not isinstance(value, Marker)
    is_constant = type(value) in (str, bytes, range, frozenset) and is_plain(value)
    return value is None or is_constant or is_named


def each_encoding(trace: Trace, value: Value, use: Callable[[Dict], object]) -> None:
    """Call `use` once for each pattern that the value can have, on the paths where it does."""

    def encode(pending: list[Value], seen: Seen, columns: list[Value]) -> None:
        if not pending:
            use(trace.new_dict({_pattern(iter(seen)): trace.new_dict(dict(enumerate(columns)))}))
            return

        def run(case: Value) -> None:
            pattern, parts, own = _taken_apart(trace, case)
            encode([*parts, *pending[1:]], [*seen, (pattern, len(parts))], [*columns, *own])

        first = pending[0]
        for _, case in cases_of(first, trace.flow):
            if isinstance(case, Text):
                raise NotReported(case)
        trace.dispatch(run, bounded.fixed(trace, first) if isinstance(first, Bounded) else first)

    encode([value], [], [])


def _taken_apart(trace: Trace, value: Value) -> tuple[Pattern, tuple[Value, ...], list[Value]]:
    """Its pattern without the parts, the parts, and its own columns."""
    value = packed.dense(trace, value)
    key = signature(value)
    if is_number(value) or isinstance(value, Array):
        # A key for each pattern keeps each number in a column of its own dtype.
        return Pattern(key), (), [value]
    if _is_tag(value):
        return Pattern(Signature("constant"), tag=(kind_of(value), value)), (), []
    if isinstance(value, Packed):
        rows = value.row_buffer
        for part, _ in (case for schema in rows.schema.nested() for case in schema.cases):
            if part.family in ("instance", "ref"):
                raise NotReported(Snapshot(part.detail, {}))
        columns = [Items(column, value.start, value.length) for column in rows.columns]
        pattern = Pattern(key, rows=rows.schema, capacity=rows.capacity)
        return pattern, (), [number(value.length, int), *columns]
    if not (is_tuple(value) or isinstance(value, List | Set | Dict | Entries | Numeral)):
        raise NotReported(value)
    parts = children(value, trace.flow)
    if isinstance(value, List | Set | Dict):
        parts = (trace.contents(value),)
    elif type(value) is tuple and _has_many_patterns(trace, parts):
        parts = (packed.copied(trace, parts),)
        key = Signature("list", tuple)
    return Pattern(key, parts=()), parts, []


def _has_many_patterns(trace: Trace, items: tuple[Value, ...]) -> bool:
    def count(value: Value) -> int:
        cases = cases_of(value, trace.flow)
        return sum(math.prod(map(count, x)) if type(x) is tuple else 1 for _, x in cases)

    if count(items) <= _MOST_PATTERNS or any(cells_in(items, trace.flow)):
        return False
    return bool(schemas.covering(items, trace.flow))


def _pattern(seen: Iterator[tuple[Pattern, int]]) -> Pattern:
    first, count = next(seen)
    return replace(first, parts=tuple(_pattern(seen) for _ in range(count))) if count else first
