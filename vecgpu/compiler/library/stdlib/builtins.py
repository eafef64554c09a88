"""Python's builtins."""

from __future__ import annotations

import typing
from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import NotConstant, Unsupported
from vecgpu.compiler.library.arguments import Case, known
from vecgpu.compiler.library.entries import implements, method
from vecgpu.compiler.library.numpy import math
from vecgpu.compiler.numeric import casts, python_numbers
from vecgpu.compiler.objects import attributes, formatting, objects, operators
from vecgpu.compiler.objects.iteration import length_of
from vecgpu.compiler.objects.operators import ABS, FLOOR_DIV, MOD, POW, operate, truth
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
from vecgpu.compiler.values.registry import pure
from vecgpu.compiler.values.stand_ins import Coded, StandIn
from vecgpu.introspect.code import is_library
from vecgpu.introspect.plain import MISSING, is_plain

pure(abs, round, divmod, pow, range, int, float, str, repr, format, ord, chr, bin, hex)
pure(*(getattr(str, name) for name in dir(str) if not name.startswith("_")))


@implements(bool)
def _bool(trace: Trace, value: Value = False, /) -> Value:
    return number(truth(trace, value), bool)


@implements(int)
def _int(trace: Trace, value: Case, /) -> Value:
    return casts.to_int(trace, value)


@implements(float)
def _float(trace: Trace, value: Case, /) -> Value:
    return casts.to_float(trace, value)


implements(abs)(lambda trace, x, /: operate(trace, ABS, x))
implements(pow)(lambda trace, base, exp: operate(trace, POW, base, exp))
implements(divmod)(lambda trace, a, b, /: tuple(operate(trace, x, a, b) for x in (FLOOR_DIV, MOD)))
implements(super)(lambda trace, cls, receiver, /: attributes.Super(cls, receiver))
implements(typing.cast)(lambda trace, typ, val: val)


@implements(round)
def _round(trace: Trace, number: Case, ndigits: Case = None) -> Value:
    if isinstance(number, Array) or kind_of(number) is np.bool_:
        trace.throw(TypeError, f"type {kind_of(number).__name__} doesn't define __round__")
    number = casts.require_number(trace, number)
    if ndigits is None or casts.is_python_number(number):
        places = None if ndigits is None else casts.to_index(trace, ndigits)
        return python_numbers.rounded(trace, number, places)
    return math.rounded(trace, number, ndigits)


@implements(str)
def _str(trace: Trace, value: Value, /) -> Value:
    def run(case: Value) -> Value:
        if isinstance(case, Coded):
            return objects.special(trace, case, "spelled")
        if is_plain(case):
            return trace.python(str, case)
        if kind_of(case) is int or issubclass(kind_of(case), np.integer):
            return Numeral(casts.to_int(trace, case))
        if isinstance(case, Numeral):
            return case
        kept = formatting.deferred(trace, "{!s}", [case])
        return operators.text(operators.template(case)) if kept is None else kept

    return value if isinstance(value, Text) else trace.dispatch(run, value)


@implements(ord)
def _ord(trace: Trace, character: Case, /) -> Value:
    if not is_plain(character):
        raise Unsupported(f"`ord` takes a character, not {describe(character)}")
    return trace.python(ord, character)


@implements(len)
def _len(trace: Trace, value: Case, /) -> Value:
    return length_of(trace, value)


@implements(type)
def _type(trace: Trace, value: Case, /) -> Value:
    kind = value.kind if isinstance(value, Raised) else kind_of(value)
    if issubclass(kind, Symbolic):
        raise Unsupported("Kernels cannot test the type of this value")
    return objects.special(trace, value, "original") if issubclass(kind, StandIn) else kind


@implements(isinstance)
def _isinstance(trace: Trace, value: Case, classes: Value, /) -> Value:
    if not is_plain(classes):
        raise Unsupported("`isinstance` needs a class or a tuple of classes")
    if _has_own_test(classes):
        raise Unsupported("Kernels cannot run a metaclass's `__instancecheck__`")
    if issubclass(kind_of(value), StandIn):
        options = classes if isinstance(classes, tuple) else (classes,)
        own = tuple(x for x in options if isinstance(x, type) and issubclass(x, StandIn))
        if issubclass(kind_of(value), own) or len(own) == len(options):
            return issubclass(kind_of(value), own)
    return trace.python(issubclass, _type(trace, value), classes)


def _has_own_test(classes: Value) -> bool:
    if parts := classes if isinstance(classes, tuple) else typing.get_args(classes):
        return any(map(_has_own_test, parts))
    test = getattr(type(classes), "__instancecheck__", None)
    return not is_library(getattr(test, "__module__", None) or "builtins")


def _name(name: Value) -> str:
    if not isinstance(name, str):
        raise NotConstant("An attribute's name must be known at compile time")
    return name


@implements(getattr)
def _getattr(trace: Trace, value: Value, name: Case, /, *default: Value) -> Value:
    fallback = (lambda: default[0]) if default else None
    return attributes.get_attribute(trace, value, _name(name), fallback)


@implements(setattr)
def _setattr(trace: Trace, thing: Value, name: Case, value: Value, /) -> None:
    attributes.set_attribute(trace, thing, _name(name), value)


@implements(hasattr)
def _hasattr(trace: Trace, value: Value, name: Value, /) -> Value:
    found = attributes.get_attribute(trace, value, _name(name), lambda: MISSING)
    return number(trace.negate(operators.identical(trace, found, MISSING)), bool)


@implements(callable)
def _callable(trace: Trace, thing: Case, /) -> Value:
    is_callable = objects.defining_class(kind_of(thing), "__call__") is not None
    return is_callable or isinstance(thing, calls.CALLABLES)


@implements(slice)
def _slice(trace: Trace, first: Value, /, *others: Value) -> Value:
    given = (first, *others, None)[:3] if others else (None, first, None)
    start, stop, step = (x if x is None else casts.to_index(trace, x) for x in given)
    step = known(trace, step, "A slice's step")
    return slice(start, stop, step) if is_plain((start, stop)) else Span(start, stop, step)


for _part in ("start", "stop", "step"):
    method(_part, slice, is_property=True)(partial(lambda name, trace, x: getattr(x, name), _part))
