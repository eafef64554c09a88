"""Conversions between number types. Python and NumPy check some and wrap others."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import FLOAT64, INT64, UINT64, Atom
from vecgpu.compiler.numeric.measured import wraps_negative
from vecgpu.compiler.tracing.storage import atom_of, check_dtype, sole_element
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    PYTHON_NUMBERS,
    Array,
    Integer,
    Scalar,
    Union,
    Value,
    describe,
    is_number,
    kind_of,
    number,
)
from vecgpu.introspect.plain import is_plain

INT_OVERFLOW = "a Python int needs more than the 64 bits that a kernel gives it"


def is_python_number(value: Value) -> bool:
    return kind_of(value) in PYTHON_NUMBERS


def require_number(trace: Trace, value: Value) -> Value:
    """The number that `float(value)` and its like would look at."""
    if isinstance(value, enum.IntEnum):
        return int(value)
    if isinstance(value, Array):
        _ask_numpy(trace, float, value)
        return number(sole_element(trace, value))
    if is_number(value):
        return value
    if value is None:
        trace.throw(TypeError, "a number is required, not None")
    raise Unsupported(f"A number is needed here, not {describe(value)}")


def _ask_numpy(trace: Trace, convert: Callable[[Any], object], array: Array) -> None:
    """NumPy's versions disagree on whether an array of one element is a number."""
    trace.python(convert, np.broadcast_to(array.dtype.type(0), array.shape))


def astype(trace: Trace, atom: Atom, dtype: np.dtype[Any]) -> Atom:
    """An array's cast: integers wrap. Where NumPy's result is undefined, the copy faults."""
    check_dtype(dtype)
    if atom.dtype.kind != "f" or dtype.kind not in "iu":
        return trace.cast(atom, dtype)
    if dtype.itemsize < 4:
        low, high = -(2.0**31) if wraps_negative(atom.dtype, dtype) else 0.0, 2.0**31
    else:
        low, high = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max + 1)
    whole = trace.op("trunc", atom)
    fits = trace.all(trace.op("le", low, whole), trace.op("lt", whole, high))
    trace.fault_if(trace.negate(fits), ValueError, f"invalid value in a cast to {dtype}")
    return trace.cast(trace.cast(atom, UINT64 if dtype == UINT64 else INT64), dtype)


def to_int(trace: Trace, value: Value) -> Integer:
    """`int(value)`."""
    if is_plain(value):
        return trace.python(int, value)
    x = atom_of(require_number(trace, value))
    if x.dtype.kind == "f":
        trace.throw_if(trace.is_nan(x), ValueError, "cannot convert float NaN to integer")
        trace.throw_if(trace.is_inf(x), OverflowError, "cannot convert float infinity to integer")
        too_large = trace.any(trace.op("lt", x, -(2.0**63)), trace.op("le", 2.0**63, x))
        trace.fault_if(too_large, OverflowError, INT_OVERFLOW)
    elif x.dtype == UINT64:
        trace.fault_if(trace.op("le", 2**63, x), OverflowError, INT_OVERFLOW)
    return number(trace.cast(x, INT64), int)


def to_float(trace: Trace, value: Value) -> Value:
    """`float(value)`."""
    if is_plain(value):
        return trace.python(float, value)
    return number(trace.cast(atom_of(require_number(trace, value)), FLOAT64), float)


def to_index(trace: Trace, value: Value) -> Integer:
    """`operator.index(value)`, as a Python int."""

    def convert(case: Value) -> Value:
        if isinstance(case, Array):
            _ask_numpy(trace, operator.index, case)
        case = require_number(trace, case)
        if issubclass(kind_of(case), float | np.floating | np.bool_):
            name = kind_of(case).__name__
            trace.throw(TypeError, f"'{name}' object cannot be interpreted as an integer")
        return to_int(trace, case)

    value = trace.narrowed(value)
    cases = value.cases if isinstance(value, Union) else ()
    if cases and all(
        issubclass(kind_of(x), int | np.signedinteger) and is_number(x) for _, x in cases
    ):
        # As from `max(0, i)`. Without a fork, a slice can tell how wide it gets.
        atom = trace.cast(atom_of(cases[0][1]), INT64)
        for guard, case in cases[1:]:
            atom = trace.select(guard, trace.cast(atom_of(case), INT64), atom)
        value = number(atom, int)
    return cast(Integer, trace.dispatch(convert, value))


def as_operand(trace: Trace, value: Value, dtype: np.dtype[Any]) -> Atom:
    """A number as the input of a ufunc's loop, or of a constructor like `np.int8`.

    Python's numbers must fit; NumPy's are cast.
    """
    if is_python_number(value):
        return as_element(trace, value, dtype)
    return astype(trace, atom_of(value), dtype)


def as_element(trace: Trace, value: Value, dtype: np.dtype[Any]) -> Atom:
    """A number as `array[i] = value` stores it."""
    check_dtype(dtype)
    if value is None and dtype.kind in "fb":
        value = np.nan if dtype.kind == "f" else False
    if isinstance(value, Array):
        _ask_numpy(trace, partial(np.zeros(1, dtype).__setitem__, 0), value)
        if value.size != 1:
            raise Unsupported("An array cannot be stored as one element", "Index it first")
        return astype(trace, sole_element(trace, value), dtype)
    value = require_number(trace, value)
    if not isinstance(value, Scalar):
        holder = np.zeros(1, dtype)
        trace.python(holder.__setitem__, 0, value)
        known: Atom = holder[0]
        return known
    source = value.var.dtype
    if dtype.kind == "f" and value.kind is int:
        return trace.cast(trace.cast(value.var, FLOAT64), dtype)
    if dtype.kind in "fb" or np.can_cast(source, dtype):
        return trace.cast(value.var, dtype)
    if dtype.kind == "u" and not is_python_number(value):
        return astype(trace, value.var, dtype)
    whole = atom_of(to_int(trace, value))
    if dtype != INT64:
        limits = np.iinfo(dtype)
        misfit = trace.outside_range(whole, limits.min, min(limits.max, 2**63 - 1))
        trace.throw_if(misfit, OverflowError, f"Python integer out of bounds for {dtype}")
    return trace.cast(whole, dtype)
