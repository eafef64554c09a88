"""Info values that Gymnasium batches as objects: strings, None, and tuples or lists.

A kernel reports such a value as a nested dict, `{pattern: {position: number}}`. The pattern is all
that is known at compile time, and the host puts the value together again.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.numeric.arrays import items_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Value, describe, is_number, kind_of
from vecgpu.introspect.plain import MISSING, is_tuple


@dataclass(frozen=True)
class Pattern:
    """A value's type, with its parts if it is a sequence, or with the value if it is a tag."""

    kind: type
    parts: tuple[Pattern, ...] | None = None
    is_number: bool = False
    tag: Value = None


# Patterns in prefix order. In place of a sequence's, its type and its length.
Seen = list[Pattern | tuple[type, int]]


def is_object(value: Value) -> bool:
    return _is_tag(value) or is_tuple(value) or kind_of(value) is list


def _is_tag(value: Value) -> bool:
    is_named = isinstance(value, enum.Enum) and not isinstance(value, int | float)
    return value is None or type(value) is str or (is_named and value is not MISSING)


def encoded(trace: Trace, value: Value) -> Value:
    return _encoded(trace, [value], [], [])


def _encoded(trace: Trace, pending: list[Value], seen: Seen, numbers: list[Value]) -> Value:
    if not pending:
        return trace.new_dict({_pattern(iter(seen)): trace.new_dict(dict(enumerate(numbers)))})

    def run(case: Value) -> Value:
        rest, kind = pending[1:], kind_of(case)
        if is_number(case):
            # A key for each pattern keeps each number in a column of its own dtype.
            return _encoded(trace, rest, [*seen, Pattern(kind, is_number=True)], [*numbers, case])
        if _is_tag(case):
            return _encoded(trace, rest, [*seen, Pattern(kind, tag=case)], numbers)
        if not is_object(case):
            raise Unsupported(
                f"A list or tuple in a kernel's info cannot hold {describe(case)}",
                "Report a NumPy array",
            )
        items = items_of(trace, case)
        return _encoded(trace, [*items, *rest], [*seen, (kind, len(items))], numbers)

    return trace.dispatch(run, pending[0])


def _pattern(seen: Iterator[Pattern | tuple[type, int]]) -> Pattern:
    first = next(seen)
    if isinstance(first, Pattern):
        return first
    kind, length = first
    return Pattern(kind, tuple(_pattern(seen) for _ in range(length)))
