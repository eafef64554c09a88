"""NumPy: ufuncs and their methods, other functions that work element by element, and products."""

from __future__ import annotations

from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import BOOL, Atom
from vecgpu.compiler.library.arguments import (
    ARRAY_TYPES,
    ArrayLike,
    Case,
    FixedArray,
    delivered,
    known,
    known_dtype,
)
from vecgpu.compiler.library.entries import implements, method
from vecgpu.compiler.library.numpy.reductions import REDUCERS, reduced
from vecgpu.compiler.library.numpy.rows import accumulated, nonzero
from vecgpu.compiler.numeric import arrays, bounded, indexing, ufuncs
from vecgpu.compiler.numeric.arrays import as_any_array, call_ufunc, with_operands
from vecgpu.compiler.numeric.bounded import AnyArray, extent_of, ndim_of
from vecgpu.compiler.numeric.casts import to_index
from vecgpu.compiler.numeric.products import einsum, matrix_product
from vecgpu.compiler.numeric.python_numbers import MAX_DIGITS
from vecgpu.compiler.tracing.storage import Index
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Scalar, Value, number
from vecgpu.compiler.values.registry import pure
from vecgpu.introspect.plain import MISSING

pure(np.clip, inputs=3)
pure(np.round, np.around, np.dot, inputs=2)


def _ufunc(
    ufunc: np.ufunc,
    trace: Trace,
    *operands: Value,
    out: Value = None,
    where: Value = True,
    dtype: Value = None,
) -> Value:
    if len(operands) == ufunc.nin + 1 and out is None:
        operands, out = operands[:-1], operands[-1]
    if len(operands) != ufunc.nin or (where is not True and out is None):
        raise Unsupported(
            f"`np.{ufunc.__name__}` takes {ufunc.nin} inputs, and `where` needs `out`"
        )
    if dtype is not None:
        chosen = known_dtype(trace, dtype)
        if chosen.kind != "f" or ufunc.resolve_dtypes((*[chosen] * ufunc.nin, None))[-1] != chosen:
            raise Unsupported("In a kernel, a ufunc's `dtype` must be a float", "Use `.astype`")
        operands = tuple(arrays.new_any_array(trace, x, chosen) for x in operands)
    result = call_ufunc(trace, ufunc, *operands)
    if where is True:
        return delivered(trace, result, out)
    updated = delivered(trace, result, arrays.new_any_array(trace, out))
    return delivered(trace, _where(trace, where, updated, out), out)


for _function in ufuncs.RULES:
    implements(_function)(partial(_ufunc, _function))


def _require(ufunc: np.ufunc, name: str, is_supported: bool) -> None:
    if not is_supported or ufunc.nin != 2:
        raise Unsupported(f"Kernels do not support `np.{ufunc.__name__}.{name}`")


@method("reduce", np.ufunc)
def _reduce(trace: Trace, ufunc: np.ufunc, array: Value, axis: Value = 0) -> Value:
    _require(ufunc, "reduce", ufunc in REDUCERS)
    return reduced(REDUCERS[ufunc], trace, array, axis)


@method("accumulate", np.ufunc)
def _accumulate(trace: Trace, ufunc: np.ufunc, array: Value, axis: Value = 0) -> Value:
    _require(ufunc, "accumulate", ufunc in REDUCERS)
    return accumulated(ufunc, trace, array, axis)


@method("outer", np.ufunc)
def _outer(trace: Trace, ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, /) -> Value:
    _require(ufunc, "outer", ufunc in ufuncs.RULES)
    return call_ufunc(trace, ufunc, indexing.get_item(trace, a, (..., *[None] * ndim_of(b))), b)


@method("at", np.ufunc)
def _at(trace: Trace, ufunc: np.ufunc, a: Case, indices: Value, b: ArrayLike, /) -> None:
    _require(ufunc, "at", ufunc in ufuncs.RULES and isinstance(a, AnyArray))
    a = bounded.one_array(a)
    *inputs, output = ufuncs.loop_dtypes(trace, ufunc, [a.dtype, b.dtype])
    if not np.can_cast(output, a.dtype, "same_kind"):
        raise Unsupported(f"This would store {output} in an array of {a.dtype}")

    def combine(*atoms: Atom) -> Atom:
        return trace.cast(ufuncs.apply(trace, ufunc, list(map(trace.cast, atoms, inputs))), a.dtype)

    indexing.update(trace, a, indices, b, combine)


@implements(np.clip)
def _clip(
    trace: Trace,
    a: Value,
    a_min: Value = MISSING,
    a_max: Value = MISSING,
    out: Value = None,
    *,
    min: Value = MISSING,
    max: Value = MISSING,
) -> Value:
    given = {"a_min": a_min, "a_max": a_max, "min": min, "max": max}
    trace.python(np.clip, 0, **{name: 0 for name, x in given.items() if x is not MISSING})
    if a_min is MISSING:
        a_min, a_max = (None if x is MISSING else x for x in (min, max))

    def limited(array: AnyArray, low: Value, high: Value) -> Value:
        if array.dtype.kind in "iu":
            # NumPy ignores Python bounds that the dtype cannot pass.
            limits = np.iinfo(array.dtype)
            low = None if type(low) is int and low <= limits.min else low
            high = None if type(high) is int and high >= limits.max else high
            if isinstance(low, Scalar) and low.kind is int:
                low = number(ufuncs.maximum(trace, low.var, np.int64(limits.min)), int)
            if isinstance(high, Scalar) and high.kind is int and limits.bits < 64:
                high = number(ufuncs.minimum(trace, high.var, np.int64(limits.max)), int)
        if low is None and high is None:
            return call_ufunc(trace, np.positive, array)
        if low is None or high is None:
            ufunc, bound = (np.minimum, high) if low is None else (np.maximum, low)
            return call_ufunc(trace, ufunc, array, bound)
        return with_operands(trace, between, array, low, high)

    def between(*operands: Value) -> Value:
        dtype = arrays.result_type(*operands)
        readers = [arrays.reader(trace, operand, dtype) for operand in operands]
        # NumPy's loop for single bounds breaks the tie between 0.0 and -0.0 the other way.
        has_many_bounds = any(np.prod(extent_of(x).capacity) > 1 for x in operands[1:])

        def value_at(index: Index) -> Atom:
            x, low, high = (read_at(index) for read_at in readers)
            if has_many_bounds:
                return ufuncs.minimum(trace, ufuncs.maximum(trace, x, low), high)
            x = trace.select(trace.any(trace.op("lt", x, low), trace.is_nan(low)), low, x)
            return trace.select(trace.any(trace.op("lt", high, x), trace.is_nan(high)), high, x)

        return arrays.array_or_scalar(trace, dtype, arrays.broadcast(trace, *operands), value_at)

    return delivered(trace, trace.dispatch(limited, as_any_array(trace, a), a_min, a_max), out)


@method("clip", *ARRAY_TYPES)
def _clip_method(
    trace: Trace, a: Value, min: Value = None, max: Value = None, out: Value = None
) -> Value:
    return _clip(trace, a, min, max, out)


@implements(np.where)
def _where(trace: Trace, condition: Value, /, *choices: Value) -> Value:
    if not choices:
        return nonzero(trace, condition)
    if len(choices) != 2:
        trace.throw(ValueError, "either both or neither of x and y should be given")

    def run(*operands: Value) -> Value:
        dtype = arrays.result_type(*operands[1:])
        test = arrays.reader(trace, operands[0], BOOL)
        chosen, other = (arrays.reader(trace, as_any_array(trace, v), dtype) for v in operands[1:])
        extent = arrays.broadcast(trace, *operands)
        return bounded.build(
            trace, dtype, extent, lambda i: trace.select(test(i), chosen(i), other(i))
        )

    return with_operands(trace, run, condition, *choices)


@implements(np.round, np.around)
@method("round", *ARRAY_TYPES)
def rounded(trace: Trace, a: ArrayLike, decimals: Value = 0) -> Value:
    digits = known(trace, to_index(trace, decimals), "The number of decimals")
    if a.dtype.kind in "iu" and digits >= 0:
        return call_ufunc(trace, np.positive, a)
    if a.dtype.kind != "f" or abs(digits) > MAX_DIGITS:
        raise Unsupported(f"Kernels cannot round {a.dtype} to {digits} decimals")
    if digits == 0:
        return call_ufunc(trace, np.rint, a)
    scale, unscale = (np.multiply, np.divide) if digits > 0 else (np.divide, np.multiply)
    factor = 10.0 ** abs(digits)
    whole = call_ufunc(trace, np.rint, call_ufunc(trace, scale, a, factor))
    return call_ufunc(trace, unscale, whole, factor)


implements(np.matmul)(matrix_product)


@implements(np.dot)
@method("dot", np.ndarray)
def _dot(trace: Trace, a: ArrayLike, b: ArrayLike) -> Value:
    if ndim_of(a) and ndim_of(b):
        return matrix_product(trace, a, b)
    trace.captures.inexact = True  # BLAS may turn -0.0 into 0.0
    return call_ufunc(trace, np.multiply, a, b)


@implements(np.einsum)
def _einsum(trace: Trace, subscripts: Value, /, *operands: FixedArray) -> Value:
    if not isinstance(subscripts, str):
        raise Unsupported("In a kernel, `einsum` takes a constant string of subscripts")
    return einsum(trace, subscripts, *operands)
