"""Python's builtins."""

from __future__ import annotations

import enum
import typing
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import NotConstant, Unsupported
from vecgpu.compiler.library.arguments import known
from vecgpu.compiler.library.numpy import math
from vecgpu.compiler.numeric import casts, python_numbers
from vecgpu.compiler.objects import attributes, objects, operators
from vecgpu.compiler.objects.iteration import length_of
from vecgpu.compiler.objects.operators import FLOOR_DIV, MOD, operate, truth
from vecgpu.compiler.syntax import calls
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    Array,
    Numeral,
    Raised,
    Span,
    Symbolic,
    Text,
    Value,
    describe,
    kind_of,
    number,
)
from vecgpu.compiler.values.registry import implements, method, pure
from vecgpu.introspect.plain import is_plain

pure(abs, round, divmod, pow, range, int, float, str, repr, format, ord, chr)
pure(*(getattr(str, name) for name in dir(str) if not name.startswith("_")))


@implements(bool)
def _bool(trace: Trace, value: Value = False, /) -> Value:
    return number(truth(trace, value), bool)


@implements(int)
def _int(trace: Trace, value: Value, /) -> Value:
    return trace.dispatch(partial(casts.to_int, trace), value)


@implements(float)
def _float(trace: Trace, value: Value, /) -> Value:
    return trace.dispatch(partial(casts.to_float, trace), value)


@implements(abs)
def _abs(trace: Trace, value: Value, /) -> Value:
    return operate(trace, operators.ABS, value)


@implements(pow)
def _pow(trace: Trace, base: Value, exp: Value) -> Value:
    return operate(trace, operators.POW, base, exp)


@implements(divmod)
def _divmod(trace: Trace, a: Value, b: Value, /) -> Value:
    return tuple(operate(trace, op, a, b) for op in (FLOOR_DIV, MOD))


@implements(round)
def _round(trace: Trace, number: Value, ndigits: Value = None) -> Value:
    def run(case: Value, digits: Value) -> Value:
        if isinstance(case, Array) or kind_of(case) is np.bool_:
            trace.throw(TypeError, f"type {kind_of(case).__name__} doesn't define __round__")
        case = casts.require_number(trace, case)
        if digits is None or casts.is_python_number(case):
            places = digits if digits is None else casts.to_index(trace, digits)
            return python_numbers.rounded(trace, case, places)
        return math.rounded(trace, case, digits)

    return trace.dispatch(run, number, ndigits)


@implements(str)
def _str(trace: Trace, value: Value, /) -> Value:
    def run(case: Value) -> Value:
        if is_plain(case):
            return trace.python(str, case)
        if kind_of(case) is int or issubclass(kind_of(case), np.integer):
            return Numeral(casts.to_int(trace, case))
        return case if isinstance(case, Numeral) else operators.text(operators.template(case))

    return value if isinstance(value, Text) else trace.dispatch(run, value)


@implements(ord)
def _ord(trace: Trace, character: Value, /) -> Value:
    def run(case: Value) -> Value:
        if not is_plain(case):
            raise Unsupported(f"`ord` takes a character, not {describe(case)}")
        return trace.python(ord, case)

    return trace.dispatch(run, character)


@implements(len)
def _len(trace: Trace, value: Value, /) -> Value:
    return trace.dispatch(partial(length_of, trace), value)


def _type_of(value: Value) -> type:
    kind = value.kind if isinstance(value, Raised) else kind_of(value)
    if issubclass(kind, Symbolic):
        raise Unsupported("Kernels cannot test the type of this value")
    return kind


@implements(type)
def _type(trace: Trace, value: Value, /) -> Value:
    return trace.dispatch(_type_of, value)


@implements(isinstance)
def _isinstance(trace: Trace, value: Value, classes: Any, /) -> Value:
    if not is_plain(classes):
        raise Unsupported("`isinstance` needs a class or a tuple of classes")
    return trace.dispatch(lambda case: trace.python(issubclass, _type_of(case), classes), value)


def _name(name: Value) -> str:
    if not isinstance(name, str):
        raise NotConstant("An attribute's name must be known at compile time")
    return name


@implements(getattr)
def _getattr(trace: Trace, value: Value, name: Value, /, *default: Value) -> Value:
    fallback = (lambda: default[0]) if default else None
    return trace.dispatch(
        lambda x: attributes.get_attribute(trace, value, _name(x), fallback), name
    )


@implements(setattr)
def _setattr(trace: Trace, thing: Value, name: Value, value: Value, /) -> None:
    trace.dispatch(lambda case: attributes.set_attribute(trace, thing, _name(case), value), name)


@implements(hasattr)
def _hasattr(trace: Trace, value: Value, name: Value, /) -> Value:
    found = attributes.get_attribute(trace, value, _name(name), lambda: _Absent.ATTRIBUTE)
    return number(trace.negate(operators.identical(trace, found, _Absent.ATTRIBUTE)), bool)


class _Absent(enum.Enum):
    ATTRIBUTE = enum.auto()


@implements(callable)
def _callable(trace: Trace, thing: Value, /) -> Value:
    def run(case: Value) -> bool:
        is_callable = objects.defining_class(kind_of(case), "__call__") is not None
        return is_callable or isinstance(case, calls.CALLABLES)

    return trace.dispatch(run, thing)


@implements(slice)
def _slice(trace: Trace, first: Value, /, *others: Value) -> Value:
    given = (first, *others, None)[:3] if others else (None, first, None)
    start, stop, step = (x if x is None else casts.to_index(trace, x) for x in given)
    step = known(trace, step, "A slice's step")
    return slice(start, stop, step) if is_plain((start, stop)) else Span(start, stop, step)


def _slice_part(name: str, trace: Trace, span: Value) -> Value:
    return getattr(span, name)


for _part in ("start", "stop", "step"):
    method(_part, slice, is_property=True)(partial(_slice_part, _part))


@implements(super)
def _super(trace: Trace, cls: Value, receiver: Value, /) -> Value:
    return attributes.Super(cls, receiver)


@implements(typing.cast)
def _cast(trace: Trace, typ: Value, val: Value) -> Value:
    return val
