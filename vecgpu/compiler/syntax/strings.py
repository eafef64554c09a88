"""F-strings. One whose parts have few values is one of so many constants, and can be a key."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vecgpu.compiler.objects import formatting
from vecgpu.compiler.objects.operators import template, text
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Method, Scalar, Union, Value, is_number, kind_of
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.introspect.plain import is_plain

MAX_SPELLINGS = 32
_SHOWING = ("logging", "_warnings", "gymnasium.logger")

Evaluate = Callable[[ast.expr], Value]


class _Part(NamedTuple):
    value: Value
    spec: Value = ""
    conversion: int = -1
    source: str = ""

    @property
    def pattern(self) -> str:
        conversion = f"!{chr(self.conversion)}" if self.conversion >= 0 else ""
        return "{" + conversion + ":" + (self.spec if type(self.spec) is str else "") + "}"

    def spelled(self, trace: Trace, value: Value) -> str:
        convert = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(self.conversion)
        return trace.python(format, convert(value) if convert else value, self.spec)


def only_shows(trace: Trace, callee: Value) -> bool:
    """Whether this is an exception class, or prints, logs or warns."""
    function = callee.function if isinstance(callee, Method) else callee
    module = str(getattr(function, "__module__", ""))
    is_exception = isinstance(function, type) and issubclass(function, BaseException)
    return is_exception or (function is print and trace.printed is None) or module in _SHOWING


def formatted(trace: Trace, value_of: Evaluate, node: ast.JoinedStr, is_key: bool = False) -> Value:
    parts = [_part(trace, value_of, x) for x in node.values]
    varying = [x for x in parts if not is_plain((x.value, x.spec))]
    if is_key and len(varying) == 1:
        parts = [x._replace(value=_small(trace, x.value)) for x in parts]
    options = [[case for _, case in cases_of(x.value, trace.flow)] for x in parts]
    are_known = all(is_plain((*x, part.spec)) for x, part in zip(options, parts, strict=True))
    is_worthwhile = (
        not formatting.is_message.get() and math.prod(map(len, options)) <= MAX_SPELLINGS
    )

    def joined(*values: Value) -> str:
        return "".join(x.spelled(trace, value) for x, value in zip(parts, values, strict=True))

    if not varying or (are_known and is_worthwhile):
        return trace.dispatch(joined, *(x.value for x in parts))
    kept = formatting.deferred(trace, "".join(x.pattern for x in parts), [x.value for x in parts])
    if kept is not None and all(type(x.spec) is str for x in parts):
        return kept
    return text("".join(_shown(trace, x) for x in parts))


def _part(trace: Trace, value_of: Evaluate, node: ast.expr) -> _Part:
    if not isinstance(node, ast.FormattedValue):
        return _Part(value_of(node))
    value = trace.narrowed(value_of(node.value))
    spec = value_of(node.format_spec) if node.format_spec else ""
    return _Part(value, spec, node.conversion, ast.unparse(node.value))


def _shown(trace: Trace, part: _Part) -> str:
    if is_plain((part.value, part.spec)):
        return part.spelled(trace, part.value)
    # A format that does not suit the type raises, even if nobody sees the string.
    for guard, case in cases_of(part.value, trace.flow) if is_plain(part.spec) else ():
        model = kind_of(case)(1) if is_number(case) else case if is_plain(case) else None
        if part.spec and part.conversion < 0 and not _takes(model, part.spec):
            trace.fault_if(guard, TypeError, f"`{part.source}` may not have this format")
    return template(part.value, part.source)


def _takes(model: object, spec: Value) -> bool:
    try:
        format(model, str(spec))
    except (TypeError, ValueError):
        return False
    return True


def _small(trace: Trace, value: Value) -> Value:
    """A run-time integer as one of the first few. Python takes a call that has another."""
    cases = [case for _, case in cases_of(value, trace.flow)]
    if is_plain(value) or not all(kind_of(x) in (int, np.int64) for x in cases):
        return value
    whole = trace.call(int, [value], {})
    assert isinstance(whole, Scalar | int)
    is_outside = trace.outside_range(atom_of(whole), 0, MAX_SPELLINGS - 1)
    trace.fault_if(
        is_outside, KeyError, f"a key is spelled with numbers below {MAX_SPELLINGS} only"
    )
    guards = (trace.copy(trace.op("eq", atom_of(whole), k)) for k in range(MAX_SPELLINGS))
    return Union(tuple((guard, k) for k, guard in enumerate(guards)))
