"""Python's builtins."""

from __future__ import annotations

import enum
import typing
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.compiler import attributes, calls, casts, operators, python_numbers
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.forms import cases_of
from vecgpu.compiler.iteration import known_length, sequence_of, stepped, unpacked
from vecgpu.compiler.library import numpy_math
from vecgpu.compiler.library.table import implements, pure
from vecgpu.compiler.operators import ADD, FLOOR_DIV, MOD, SUB, operate, truth
from vecgpu.compiler.subscripts import either
from vecgpu.compiler.trace import Case, Trace
from vecgpu.compiler.values import (
    Array,
    Dict,
    Entries,
    Iterator,
    List,
    Raised,
    Sequence,
    Symbolic,
    Union,
    Value,
    describe,
    is_number,
    is_plain,
    kind_of,
    number,
)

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
        return numpy_math.rounded(trace, case, digits)

    return trace.dispatch(run, number, ndigits)


def _extreme(better: operators.Operator, trace: Trace, *args: Value) -> Value:
    items = unpacked(trace, args[0]) if len(args) == 1 else args
    if not items:
        trace.throw(ValueError, "min() or max() of an empty sequence")
    best = items[0]
    for item in items[1:]:
        best = either(trace, truth(trace, operate(trace, better, item, best)), item, best)
    return best


implements(min)(partial(_extreme, operators.LT))
implements(max)(partial(_extreme, operators.GT))


@implements(sum)
def _sum(trace: Trace, iterable: Value, /, start: Value = 0) -> Value:
    for item in unpacked(trace, iterable):
        if _SUM_IS_COMPENSATED and any(kind_of(x) is float for _, x in cases_of(item, trace.flow)):
            trace.outside.inexact = True
        start = operate(trace, ADD, start, item)
    return start


_SUM_IS_COMPENSATED = sum([1e16, 1.0, -1e16]) == 1.0  # since Python 3.12


@implements(any)
def _any(trace: Trace, iterable: Value, /) -> Value:
    cases: list[Case] = [
        (partial(truth, trace, x), lambda: True) for x in unpacked(trace, iterable)
    ]
    return trace.switch(cases, lambda: False)


@implements(all)
def _all(trace: Trace, iterable: Value, /) -> Value:
    def fails(item: Value) -> Value:
        return trace.negate(truth(trace, item))

    cases: list[Case] = [(partial(fails, x), lambda: False) for x in unpacked(trace, iterable)]
    return trace.switch(cases, lambda: True)


def _count(contents: Value) -> int:
    return len(contents.keys if isinstance(contents, Entries) else contents)


@implements(len)
def _len(trace: Trace, value: Value, /) -> Value:
    def run(case: Value) -> Value:
        if isinstance(case, List | Dict):
            return trace.dispatch(_count, trace.contents(case))
        if isinstance(case, Sequence):
            return sequence_of(trace, case).length
        if isinstance(case, Array) and case.shape:
            return case.shape[0]
        if isinstance(case, Array) or is_number(case):
            trace.throw(TypeError, f"object of type '{kind_of(case).__name__}' has no len()")
        if isinstance(case, tuple) or is_plain(case):
            return trace.python(len, case)
        if type(case) in (spaces.Dict, spaces.Tuple):
            return _len(trace, trace.outside.member(case, "spaces"))
        raise Refusal(f"Kernels cannot take the length of {describe(case)}")

    return trace.dispatch(run, value)


@implements(range)
def _range(trace: Trace, first: Value, second: Value = None, step: Value = 1, /) -> Value:
    bounds = (0, first, step) if second is None else (first, second, step)
    start, stop, stride = (casts.to_index(trace, bound) for bound in bounds)
    if not isinstance(stride, int):
        raise Refusal("The step of a `range` must be known at compile time")
    if not stride:
        trace.throw(ValueError, "range() arg 3 must not be zero")
    span = operate(trace, SUB, *((stop, start) if stride > 0 else (start, stop)))
    count = operate(trace, FLOOR_DIV, operate(trace, ADD, span, abs(stride) - 1), abs(stride))
    return stepped(trace, _extreme(operators.GT, trace, count, 0), start, stride)


def _sequence(trace: Trace, iterable: Value) -> Sequence:
    iterable = trace.narrowed(iterable)
    if not isinstance(iterable, Union):
        return sequence_of(trace, iterable)

    # Each item is taken when it is due, since the loop may write to the container.
    def ask(question: Callable[[Sequence], Value]) -> Value:
        return trace.dispatch(lambda case: question(sequence_of(trace, case)), iterable)

    def verify() -> None:
        if not isinstance(length, int) or ask(known_length) != length:
            raise Refusal("The number of items is not known at compile time")

    length = ask(known_length)
    verify()
    return Sequence(length, lambda at: ask(lambda items: items.item(at)), verify)


@implements(enumerate)
def _enumerate(trace: Trace, iterable: Value, start: Value = 0) -> Value:
    items, first = _sequence(trace, iterable), casts.to_index(trace, start)

    def pair(at: Value) -> Value:
        return operate(trace, ADD, first, at), items.item(at)

    return Iterator(Sequence(items.length, pair, items.verify))


@implements(zip)
def _zip(trace: Trace, first: Value, /, *others: Value, strict: Value = False) -> Value:
    parts = [_sequence(trace, iterable) for iterable in (first, *others)]
    lengths = tuple(part.length for part in parts)
    if strict is not False and not (is_plain(lengths) and len(set(lengths)) == 1):
        raise Refusal("A strict `zip` needs equal lengths that are known at compile time")
    return Iterator(
        Sequence(
            _extreme(operators.LT, trace, lengths),
            lambda at: tuple(part.item(at) for part in parts),
            lambda: [part.verify() for part in parts],
        )
    )


@implements(map)
def _map(trace: Trace, function: Value, iterable: Value, /) -> Value:
    # Another function may have effects, and they would depend on when its items are taken.
    if not any(function is kind for kind in (bool, int, float, abs, round)):
        raise Refusal("Kernels map only `bool`, `int`, `float`, `abs` and `round`", "Use a loop")
    items = _sequence(trace, iterable)

    def converted(at: Value) -> Value:
        return calls.call(trace, function, [items.item(at)], {})

    return Iterator(Sequence(items.length, converted, items.verify))


@implements(reversed)
def _reversed(trace: Trace, sequence: Value, /) -> Value:
    items = _sequence(trace, sequence)
    last = operate(trace, SUB, items.length, 1)
    return Iterator(
        Sequence(items.length, lambda at: items.item(operate(trace, SUB, last, at)), items.verify)
    )


def _type_of(value: Value) -> type:
    kind = value.kind if isinstance(value, Raised) else kind_of(value)
    if issubclass(kind, Symbolic):
        raise Refusal("Kernels cannot test the type of this value")
    return kind


@implements(type)
def _type(trace: Trace, value: Value, /) -> Value:
    return trace.dispatch(_type_of, value)


@implements(isinstance)
def _isinstance(trace: Trace, value: Value, classes: Any, /) -> Value:
    if not is_plain(classes):
        raise Refusal("`isinstance` needs a class or a tuple of classes")
    return trace.dispatch(lambda case: trace.python(issubclass, _type_of(case), classes), value)


def _name(name: Value) -> str:
    if not isinstance(name, str):
        raise Refusal("An attribute's name must be known at compile time")
    return name


@implements(getattr)
def _getattr(trace: Trace, value: Value, name: Value, /, *default: Value) -> Value:
    fallback = (lambda: default[0]) if default else None
    return attributes.get_attribute(trace, value, _name(name), fallback)


@implements(hasattr)
def _hasattr(trace: Trace, value: Value, name: Value, /) -> Value:
    found = attributes.get_attribute(trace, value, _name(name), lambda: _Absent.ATTRIBUTE)
    return number(trace.negate(operators.identical(trace, found, _Absent.ATTRIBUTE)), bool)


class _Absent(enum.Enum):
    ATTRIBUTE = enum.auto()


@implements(super)
def _super(trace: Trace, cls: Value, receiver: Value, /) -> Value:
    return attributes.Super(cls, receiver)


@implements(typing.cast)
def _cast(trace: Trace, typ: Value, val: Value) -> Value:
    return val
