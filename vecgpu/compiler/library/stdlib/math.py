"""The `math` module, with CPython's domain and range errors."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from vecgpu.compiler.ir import Atom
from vecgpu.compiler.library.arguments import Case
from vecgpu.compiler.library.entries import converting, defines, implements
from vecgpu.compiler.numeric import measured, ufuncs
from vecgpu.compiler.numeric.casts import require_number, to_float, to_int
from vecgpu.compiler.objects.operators import DIV, operate
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Value, kind_of, number
from vecgpu.compiler.values.registry import pure

pure(*(x for x in vars(math).values() if callable(x) and not isinstance(x, type)))

_DOMAIN = "math domain error"
_RANGE = "math range error"


def _double(trace: Trace, value: Value) -> Atom:
    return atom_of(trace.dispatch(lambda case: to_float(trace, require_number(trace, case)), value))


def _checked(trace: Trace, op: str, *args: Atom, can_overflow: bool = False) -> Value:
    result = trace.op(op, *args)
    has_nan = trace.any(*map(trace.is_nan, args))
    trace.throw_if(trace.all(trace.is_nan(result), trace.negate(has_nan)), ValueError, _DOMAIN)
    infinite = trace.all(trace.is_inf(result), *map(trace.is_finite, args))
    trace.throw_if(infinite, *((OverflowError, _RANGE) if can_overflow else (ValueError, _DOMAIN)))
    return number(result, float)


def _unary(op: str, can_overflow: bool, trace: Trace, x: Value, /) -> Value:
    return _checked(trace, op, _double(trace, x), can_overflow=can_overflow)


def _binary(op: str, trace: Trace, x: Value, y: Value, /) -> Value:
    return _checked(trace, op, _double(trace, x), _double(trace, y))


def _periodic(op: str, trace: Trace, x: Value, /) -> Value:
    angle = _double(trace, x)
    trace.throw_if(trace.is_inf(angle), ValueError, _DOMAIN)
    return number(trace.op(op, angle), float)


@converting
def _rounding(op: str, trace: Trace, x: Case, /) -> Value:
    if kind_of(x) in (int, bool):
        return to_int(trace, x)
    if op == "trunc" and not hasattr(kind_of(x), "__trunc__"):
        trace.throw(TypeError, f"type {kind_of(x).__name__} doesn't define __trunc__")
    return to_int(trace, number(trace.op(op, _double(trace, x))))


def _predicate(test: Callable[[Trace, Atom], Atom], trace: Trace, x: Value, /) -> Value:
    return number(test(trace, _double(trace, x)), bool)


def _scaled(factor: float, trace: Trace, x: Value, /) -> Value:
    return number(trace.op("mul", _double(trace, x), factor), float)


for _name in (
    *("sqrt", "log10", "log1p", "erf", "erfc"),
    *("asin", "acos", "atan", "tanh", "asinh", "acosh", "atanh"),
):
    implements(getattr(math, _name))(partial(_unary, _name, False))
for _name in ("exp", "expm1", "sinh", "cosh"):
    implements(getattr(math, _name))(partial(_unary, _name, True))
for _name in ("atan2", "fmod", "copysign"):
    implements(getattr(math, _name))(partial(_binary, _name))
for _name in ("sin", "cos", "tan"):
    implements(getattr(math, _name))(partial(_periodic, _name))
for _name in ("floor", "ceil", "trunc"):
    implements(getattr(math, _name))(partial(_rounding, _name))
implements(math.fabs)(partial(_unary, "abs", False))
implements(math.isnan)(partial(_predicate, Trace.is_nan))
implements(math.isinf)(partial(_predicate, Trace.is_inf))
implements(math.isfinite)(partial(_predicate, Trace.is_finite))
implements(math.radians)(partial(_scaled, math.pi / 180))
implements(math.degrees)(partial(_scaled, 180 / math.pi))


@implements(math.log)
def _log(trace: Trace, x: Value, base: Value = None, /) -> Value:
    result = _unary("log", False, trace, x)
    if base is None:
        return result
    return operate(trace, DIV, result, _unary("log", False, trace, base))


@implements(math.log2)
def _log2(trace: Trace, x: Value, /) -> Value:
    op, whole = trace.op, _double(trace, x)
    usual = _checked(trace, "log2", whole)
    if not measured.log2_is_a_ratio():
        return usual
    # Python takes out the power of two that leaves a rest between 1 and the number.
    power = op("floor", atom_of(usual))
    power = trace.select(op("lt", whole, op("exp2", power)), op("sub", power, 1), power)
    power = trace.select(op("lt", whole, 1), op("add", power, 1), power)
    rest = op("div", op("log", op("div", whole, op("exp2", power))), math.log(2))
    return number(trace.select(trace.is_finite(whole), op("add", rest, power), whole), float)


@implements(math.pow)
def _pow(trace: Trace, x: Value, y: Value, /) -> Value:
    base, exponent = _double(trace, x), _double(trace, y)
    finite = trace.all(trace.is_finite(base), trace.is_finite(exponent))
    pole = trace.all(trace.op("eq", base, 0), trace.op("lt", exponent, 0))
    fractional = trace.op("ne", trace.op("trunc", exponent), exponent)
    undefined = trace.any(pole, trace.all(trace.op("lt", base, 0), fractional))
    trace.throw_if(trace.all(finite, undefined), ValueError, _DOMAIN)
    result = ufuncs.scalar_power(trace, base, exponent)
    trace.throw_if(trace.all(finite, trace.is_inf(result)), OverflowError, _RANGE)
    return number(result, float)


@implements(math.hypot)
def _hypot(trace: Trace, *coordinates: Value) -> Value:
    trace.captures.inexact = True  # CPython has its own algorithm
    first, *others = [_double(trace, x) for x in coordinates or [0]]
    length = reduce(partial(trace.op, "hypot"), others, first)
    return number(length if others else trace.op("abs", first), float)


@defines(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    a, b = float(a), float(b)
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    gap = abs(a - b)
    return gap <= abs(float(rel_tol) * a) or gap <= abs(float(rel_tol) * b) or gap <= float(abs_tol)


@defines(math.dist)
def dist(p: Any, q: Any, /) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return math.hypot(*[float(p[at]) - float(q[at]) for at in range(len(p))])


@defines(math.prod)
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


@defines(math.modf)
def modf(x: Any, /) -> Any:
    whole = float(np.trunc(float(x)))
    return math.copysign(0.0 if math.isinf(whole) else float(x) - whole, x), whole


@defines(math.gcd)
def gcd(a: Any, b: Any, /) -> Any:
    if not isinstance(a, int | np.integer) or not isinstance(b, int | np.integer):
        raise TypeError("gcd takes integers")
    a, b = abs(int(a)), abs(int(b))
    while b:
        a, b = b, a % b
    return a
