"""NumPy's ufuncs on one element. NumPy itself is asked for the dtypes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import BOOL, FLOAT32, INT64, UINT64, Atom, Var
from vecgpu.compiler.ir.builder import Builder
from vecgpu.compiler.numeric import measured
from vecgpu.compiler.tracing.trace import Trace

Rule = Callable[..., Atom]


def _op(name: str, on_bools: str | None = None) -> Rule:
    def rule(trace: Builder, *args: Atom) -> Atom:
        return trace.op(on_bools if on_bools and args[0].dtype == BOOL else name, *args)

    return rule


def _swapped(name: str) -> Rule:
    return lambda trace, a, b: trace.op(name, b, a)


def _rounding(name: str) -> Rule:
    return lambda trace, x: trace.op(name, x) if x.dtype.kind == "f" else x


def _logical(name: str) -> Rule:
    return lambda trace, *args: trace.op(name, *(trace.cast(arg, BOOL) for arg in args))


def _numpys_own(name: str) -> Rule:
    """A function that NumPy may compute with its own SIMD code, not with the C library."""

    def rule(trace: Trace, *args: Atom) -> Atom:
        trace.captures.inexact = True
        return trace.op(name, *args)

    return rule


def _periodic(name: str) -> Rule:
    """NumPy's float32 version depends on the CPU. Kernels match the one for CPUs with FMA."""
    return lambda trace, x: (_numpys_own if x.dtype == FLOAT32 else _op)(name)(trace, x)


def floor_divmod(trace: Builder, a: Atom, b: Atom) -> tuple[Atom, Atom]:
    """`a // b` and `a % b`, rounded towards minus infinity; NumPy's results where b is 0."""
    op, select = trace.op, trace.select
    is_float = a.dtype.kind == "f"
    remainder = op("fmod" if is_float else "remainder", a, b)
    quotient = op("div", op("sub", a, remainder), b) if is_float else op("quotient", a, b)
    exact = op("eq", remainder, 0)
    other_sign = op("ne", op("lt", remainder, 0), op("lt", b, 0))
    overshot = trace.all(trace.negate(exact), other_sign)
    remainder = select(overshot, op("add", remainder, b), remainder)
    quotient = select(overshot, op("sub", quotient, 1), quotient)
    if not is_float:
        return quotient, remainder
    # The quotient is a whole number but for rounding, and zeros have signs.
    below = op("floor", quotient)
    nearest = select(op("lt", 0.5, op("sub", quotient, below)), op("add", below, 1), below)
    ratio = op("div", a, b)
    nearest = select(op("eq", quotient, 0), op("copysign", 0, ratio), nearest)
    return select(op("eq", b, 0), ratio, nearest), select(exact, op("copysign", 0, b), remainder)


def scalar_power(trace: Trace, base: Atom, exponent: Atom) -> Atom:
    """`**` between scalars, which calls the C library even for a square."""
    if base.dtype.kind != "f":
        negative = trace.op("lt", exponent, 0)
        trace.throw_if(negative, ValueError, "Integers to negative integer powers are not allowed")
        return trace.op("integer_power", base, exponent)
    if not isinstance(exponent, Var) and exponent == 2:
        return trace.op("pow_two", base)
    return trace.op("pow", base, exponent)


def power_by_elements(trace: Trace, base: Atom, exponent: Atom) -> Atom:
    trace.captures.inexact |= base.dtype.kind == "f"
    return scalar_power(trace, base, exponent)


def _power(trace: Trace, base: Atom, exponent: Atom) -> Atom:
    """With one exponent for all elements, NumPy takes shortcuts."""
    if base.dtype.kind != "f":
        return scalar_power(trace, base, exponent)
    if not isinstance(exponent, Var) and exponent == 2:
        return trace.op("mul", base, base)
    result = power_by_elements(trace, base, exponent)
    for special, shortcut in [(0.5, trace.op("sqrt", base)), (-1, trace.op("div", 1, base))]:
        result = trace.select(trace.op("eq", exponent, special), shortcut, result)
    return result


def maximum(trace: Builder, a: Atom, b: Atom) -> Atom:
    return trace.select(trace.any(trace.op("lt", b, a), trace.is_nan(a)), a, b)


def minimum(trace: Builder, a: Atom, b: Atom) -> Atom:
    return trace.select(trace.any(trace.op("lt", a, b), trace.is_nan(a)), a, b)


def _breaking_ties(ufunc: np.ufunc, rule: Rule) -> Rule:
    """`rule`, but choosing between 0.0 and -0.0 as this NumPy's `ufunc` does."""

    def chosen(trace: Builder, a: Atom, b: Atom) -> Atom:
        usual, op = rule(trace, a, b), trace.op
        cannot_tie = any(not isinstance(x, Var) and x != 0 for x in (a, b))
        if a.dtype.kind != "f" or cannot_tie or not measured.orders_zeros(ufunc, a.dtype):
            return usual
        # A sum of zeros is negative only if both are.
        is_greatest = ufunc(0, 1) == 1
        zero = op("add", a, b) if is_greatest else op("neg", op("sub", op("neg", a), b))
        return trace.select(trace.all(op("eq", a, 0), op("eq", b, 0)), zero, usual)

    return chosen


def _ignoring_nan(rule: Rule) -> Rule:
    return lambda trace, a, b: trace.select(
        trace.is_nan(a), b, trace.select(trace.is_nan(b), a, rule(trace, b, a))
    )


def _heaviside(trace: Builder, x: Atom, at_zero: Atom) -> Atom:
    step = trace.select(trace.is_nan(x), x, trace.cast(trace.op("lt", 0, x), x.dtype))
    return trace.select(trace.op("eq", x, 0), at_zero, step)


def _log_add_exp(trace: Builder, a: Atom, b: Atom) -> Atom:
    op = trace.op
    rest = op("log1p_exp", op("neg", op("abs", op("sub", a, b))))
    return op("add", maximum(trace, a, b), trace.select(op("eq", a, b), math.log(2), rest))


def _absolute(trace: Builder, x: Atom) -> Atom:
    if x.dtype.kind == "i":
        return trace.select(trace.op("lt", x, 0), trace.op("neg", x), x)
    return trace.op("abs", x) if x.dtype.kind == "f" else x


def _sign(trace: Builder, x: Atom) -> Atom:
    one = x.dtype.type(1)
    negative = trace.select(trace.op("lt", x, 0), trace.op("neg", one), 0)
    return trace.select(trace.is_nan(x), x, trace.select(trace.op("lt", 0, x), one, negative))


def _scaled(numerator: float, denominator: float) -> Rule:
    def rule(trace: Builder, x: Atom) -> Atom:
        return trace.op("mul", x, trace.op("div", x.dtype.type(numerator), denominator))

    return rule


_NUMPYS_OWN = (
    *("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"),
)

RULES: dict[np.ufunc, Rule] = {
    np.add: _op("add", on_bools="bit_or"),
    np.subtract: _op("sub"),
    np.multiply: _op("mul", on_bools="bit_and"),
    np.divide: _op("div"),
    np.floor_divide: lambda trace, a, b: floor_divmod(trace, a, b)[0],
    np.remainder: lambda trace, a, b: floor_divmod(trace, a, b)[1],
    np.power: _power,
    np.negative: _op("neg"),
    np.positive: lambda trace, x: x,
    np.absolute: _absolute,
    np.fabs: _absolute,
    np.sign: _sign,
    np.square: lambda trace, x: trace.op("mul", x, x),
    np.float_power: power_by_elements,
    np.signbit: lambda trace, x: trace.op("lt", trace.op("copysign", 1, x), 0),
    np.sqrt: _op("sqrt"),
    **{getattr(np, name): _rounding(name) for name in ("floor", "ceil", "trunc", "rint")},
    np.copysign: _op("copysign"),
    np.hypot: _op("hypot"),
    np.maximum: _breaking_ties(np.maximum, maximum),
    np.minimum: _breaking_ties(np.minimum, minimum),
    np.fmax: _breaking_ties(np.fmax, _ignoring_nan(maximum)),
    np.fmin: _breaking_ties(np.fmin, _ignoring_nan(minimum)),
    np.fmod: lambda trace, a, b: trace.op("fmod" if a.dtype.kind == "f" else "remainder", a, b),
    np.heaviside: _heaviside,
    np.less: _op("lt"),
    np.less_equal: _op("le"),
    np.greater: _swapped("lt"),
    np.greater_equal: _swapped("le"),
    np.equal: _op("eq"),
    np.not_equal: _op("ne"),
    np.bitwise_and: _op("bit_and"),
    np.bitwise_or: _op("bit_or"),
    np.bitwise_xor: _op("bit_xor"),
    np.invert: _op("invert"),
    np.left_shift: _op("shift_left"),
    np.right_shift: _op("shift_right"),
    np.logical_and: _logical("bit_and"),
    np.logical_or: _logical("bit_or"),
    np.logical_xor: _logical("bit_xor"),
    np.logical_not: _logical("invert"),
    np.isnan: lambda trace, x: trace.is_nan(x),
    np.isinf: lambda trace, x: trace.is_inf(x),
    np.isfinite: lambda trace, x: trace.is_finite(x),
    np.deg2rad: _scaled(math.pi, 180),
    np.radians: _scaled(math.pi, 180),
    np.rad2deg: _scaled(180, math.pi),
    np.degrees: _scaled(180, math.pi),
    np.sin: _periodic("sin"),
    np.cos: _periodic("cos"),
    **{getattr(np, name): _numpys_own(name) for name in _NUMPYS_OWN},
    np.logaddexp: _log_add_exp,
}

COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)

# A dtype, or `int` or `float` for a Python number, which adopts the other operand's dtype.
OperandType = np.dtype[Any] | type


def loop_dtypes(trace: Trace, ufunc: np.ufunc, types: list[OperandType]) -> list[np.dtype[Any]]:
    """The dtypes of the loop that NumPy would run: its inputs, then its output."""
    are_whole = all(np.dtype(kind).kind != "f" for kind in types)
    if ufunc in COMPARISONS and are_whole:
        # Python ints are compared by value, so they need not fit the other operand's dtype.
        types = [INT64 if kind is int else kind for kind in types]
    return list(trace.python(ufunc.resolve_dtypes, (*types, None)))


def apply(trace: Trace, ufunc: np.ufunc, args: list[Atom]) -> Atom:
    if len({arg.dtype for arg in args}) == 1:
        return RULES[ufunc](trace, *args)
    if ufunc not in COMPARISONS:
        raise Unsupported(f"`np.{ufunc.__name__}` cannot mix these dtypes in a kernel")
    # int64 against uint64: a negative one is the smaller, and otherwise both are unsigned.
    signed = [arg.dtype.kind == "i" for arg in args]
    negative = trace.op("lt", args[signed.index(True)], 0)
    unsigned = RULES[ufunc](trace, *(trace.cast(arg, UINT64) for arg in args))
    return trace.select(negative, ufunc(-int(signed[0]), -int(signed[1])), unsigned)
