"""Arithmetic between Python's own bools, ints and floats, with Python's exceptions."""

from __future__ import annotations

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import FLOAT64, INT64, Atom, Var
from vecgpu.compiler.numeric import ufuncs
from vecgpu.compiler.numeric.casts import INT_OVERFLOW, to_float, to_int
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Value, kind_of, number
from vecgpu.core.batch import EXACT_IN_FLOAT

# Beyond this, a power of ten is not exact as a float.
MAX_DIGITS = 22

_MIN, _MAX = -(2**63), 2**63 - 1
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)


def arithmetic(trace: Trace, ufunc: np.ufunc, *args: Value) -> Value:
    """The operator that corresponds to `ufunc`, on operands whose types it accepts."""
    kinds = {kind_of(arg) for arg in args}
    if ufunc in ufuncs.COMPARISONS:
        return number(_compare(trace, ufunc, *args), bool)
    if kinds == {bool} and ufunc in _BITWISE:
        return number(ufuncs.RULES[ufunc](trace, *map(atom_of, args)), bool)
    if float in kinds:
        floats = [atom_of(to_float(trace, arg)) for arg in args]
        return number(_on_floats(trace, ufunc, *floats), float)
    return _on_ints(trace, ufunc, *(trace.cast(atom_of(arg), INT64) for arg in args))


def rounded(trace: Trace, value: Value, digits: Value) -> Value:
    """`round(value, digits)`. Python rounds the exact decimal value, so 2.675 gives 2.67."""
    op, x = trace.op, atom_of(value)
    if digits is None:
        return to_int(trace, number(op("rint", x) if x.dtype.kind == "f" else x))
    if not isinstance(digits, int) or not 0 <= digits <= MAX_DIGITS:
        raise Unsupported(
            f"Kernels round to a constant number of digits, from 0 to {MAX_DIGITS}",
            "Use `np.round`",
        )
    if x.dtype.kind != "f":
        return to_int(trace, value)
    scaled = op("mul", x, 10.0**digits)
    # A tie may be the product's doing, and then what the product lost decides.
    lost, nearest = op("fma", x, 10.0**digits, op("neg", scaled)), op("rint", scaled)
    is_false_tie = trace.all(
        op("eq", op("abs", op("sub", scaled, nearest)), 0.5), op("ne", lost, 0)
    )
    whole = trace.select(is_false_tie, op("add", scaled, op("copysign", 0.5, lost)), nearest)
    result = op("copysign", op("div", whole, 10.0**digits), x)
    return number(trace.select(op("lt", op("abs", scaled), EXACT_IN_FLOAT), result, x), float)


def _on_floats(trace: Trace, ufunc: np.ufunc, *args: Atom) -> Atom:
    if ufunc is np.power:
        return _float_power(trace, *args)
    if ufunc in _DIVISIONS:
        trace.throw_if(trace.op("eq", args[1], 0), ZeroDivisionError, "float division by zero")
    return ufuncs.RULES[ufunc](trace, *args)


def _float_power(trace: Trace, base: Atom, exponent: Atom) -> Atom:
    finite = trace.all(trace.is_finite(base), trace.is_finite(exponent))
    pole = trace.all(finite, trace.op("eq", base, 0), trace.op("lt", exponent, 0))
    trace.throw_if(pole, ZeroDivisionError, "0.0 cannot be raised to a negative power")
    fractional = trace.op("ne", trace.op("trunc", exponent), exponent)
    is_complex = trace.all(finite, trace.op("lt", base, 0), fractional)
    trace.fault_if(is_complex, ValueError, "a fractional power of a negative number is complex")
    result = ufuncs.scalar_power(trace, base, exponent)
    trace.throw_if(trace.all(finite, trace.is_inf(result)), OverflowError, "result out of range")
    return result


def _on_ints(trace: Trace, ufunc: np.ufunc, *args: Atom) -> Value:
    if ufunc in _DIVISIONS:
        trace.throw_if(trace.op("eq", args[1], 0), ZeroDivisionError, "division by zero")
    if ufunc is np.divide:
        huge = [trace.outside_range(arg, -EXACT_IN_FLOAT, EXACT_IN_FLOAT) for arg in args]
        trace.fault_if(trace.any(*huge), OverflowError, "a kernel divides ints only up to 2**53")
        return number(trace.op("div", *(trace.cast(arg, FLOAT64) for arg in args)), float)
    if ufunc is np.power:
        return _int_power(trace, *args)
    if ufunc in (np.left_shift, np.right_shift):
        trace.throw_if(trace.op("lt", args[1], 0), ValueError, "negative shift count")
    result = ufuncs.RULES[ufunc](trace, *args)
    trace.fault_if(overflowed(trace, ufunc, result, *args), OverflowError, INT_OVERFLOW)
    return number(result, int)


def _int_power(trace: Trace, base: Atom, exponent: Atom) -> Value:
    def as_float() -> Value:
        floats = trace.cast(base, FLOAT64), trace.cast(exponent, FLOAT64)
        return number(_float_power(trace, *floats), float)

    def as_int() -> Value:
        if not isinstance(exponent, Var) and exponent == 2:
            return _on_ints(trace, np.multiply, base, base)
        trace.fault_if(trace.op("power_overflows", base, exponent), OverflowError, INT_OVERFLOW)
        return number(trace.op("integer_power", base, exponent), int)

    return trace.branch(trace.op("lt", exponent, 0), as_float, as_int)


def overflowed(trace: Trace, ufunc: np.ufunc, result: Atom, *args: Atom) -> Atom:
    """Whether `result`, which wraps at 64 bits, differs from Python's."""
    op, a, b = trace.op, args[0], args[-1]
    if ufunc is np.add:
        return op("ne", op("lt", result, a), op("lt", b, 0))
    if ufunc is np.subtract:
        return op("ne", op("lt", a, result), op("lt", b, 0))
    if ufunc is np.multiply:
        for factor, other in ((a, b), (b, a)):
            if not isinstance(factor, Var) and int(factor) > 0:
                return trace.outside_range(other, -(-_MIN // int(factor)), _MAX // int(factor))
        return op("mul_overflows", a, b)
    if ufunc in (np.negative, np.absolute):
        return op("eq", a, _MIN)
    if ufunc is np.floor_divide:
        return trace.all(op("eq", a, _MIN), op("eq", b, -1))
    if ufunc is np.left_shift:
        lost_all = trace.all(op("ne", a, 0), op("eq", result, 0))
        return trace.any(op("ne", op("shift_right", result, b), a), lost_all)
    return np.False_


def _compare(trace: Trace, ufunc: np.ufunc, a: Value, b: Value) -> Atom:
    rule = ufuncs.RULES[ufunc]
    if float not in (kind_of(a), kind_of(b)):
        return rule(trace, trace.cast(atom_of(a), INT64), trace.cast(atom_of(b), INT64))
    x, y = atom_of(to_float(trace, a)), atom_of(to_float(trace, b))
    rounded = rule(trace, x, y)
    is_small = any(
        not isinstance(z, Var) and not EXACT_IN_FLOAT <= abs(float(z)) < np.inf for z in (x, y)
    )
    if int not in (kind_of(a), kind_of(b)) or is_small:
        return rounded
    # Python compares exactly. Where the int rounds to the float, the float is a whole number.
    left_is_int = kind_of(a) is int
    whole = atom_of(a if left_is_int else b)
    beyond_ints = trace.op("eq", x, 2.0**63)
    other = trace.cast(x, INT64)
    exact = rule(trace, whole, other) if left_is_int else rule(trace, other, whole)
    exact = trace.select(beyond_ints, ufunc(0, 1) if left_is_int else ufunc(1, 0), exact)
    return trace.select(trace.op("eq", x, y), exact, rounded)
