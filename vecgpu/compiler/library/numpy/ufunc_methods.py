"""NumPy: `reduce`, `accumulate`, `outer` and `at` of the ufuncs."""

from __future__ import annotations

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.library.numpy.reductions import REDUCERS, reduced
from vecgpu.compiler.library.numpy.rows import accumulated
from vecgpu.compiler.numeric import arrays, indexing, ufuncs
from vecgpu.compiler.numeric.arrays import call_ufunc, with_any_arrays
from vecgpu.compiler.numeric.bounded import AnyArray, extent_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Value
from vecgpu.compiler.values.registry import method

_REDUCTIONS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_or: "any",
    np.logical_and: "all",
}


def _require(ufunc: np.ufunc, name: str, is_supported: bool) -> None:
    if not is_supported or ufunc.nin != 2:
        raise Unsupported(f"Kernels do not support `np.{ufunc.__name__}.{name}`")


@method("reduce", np.ufunc)
def _reduce(trace: Trace, ufunc: np.ufunc, array: Value, axis: Value = 0) -> Value:
    _require(ufunc, "reduce", ufunc in _REDUCTIONS)
    return reduced(REDUCERS[_REDUCTIONS[ufunc]], trace, array, axis)


@method("accumulate", np.ufunc)
def _accumulate(trace: Trace, ufunc: np.ufunc, array: Value, axis: Value = 0) -> Value:
    _require(ufunc, "accumulate", ufunc in _REDUCTIONS)
    return accumulated(ufunc, trace, array, axis)


@method("outer", np.ufunc)
def _outer(trace: Trace, ufunc: np.ufunc, a: Value, b: Value, /) -> Value:
    def run(rows: AnyArray, columns: AnyArray) -> Value:
        spread = indexing.get_item(trace, rows, (..., *[None] * len(extent_of(columns).capacity)))
        return call_ufunc(trace, ufunc, spread, columns)

    _require(ufunc, "outer", ufunc in ufuncs.RULES)
    return with_any_arrays(trace, run, a, b)


@method("at", np.ufunc)
def _at(trace: Trace, ufunc: np.ufunc, a: Value, indices: Value, b: Value, /) -> None:
    def run(array: Value, operand: AnyArray) -> None:
        _require(ufunc, "at", ufunc in ufuncs.RULES and isinstance(array, AnyArray))
        *inputs, output = ufuncs.loop_dtypes(trace, ufunc, [array.dtype, operand.dtype])
        if not np.can_cast(output, array.dtype, "same_kind"):
            raise Unsupported(f"This would store {output} in an array of {array.dtype}")

        def combine(*atoms: Value) -> Value:
            args = list(map(trace.cast, atoms, inputs))
            return trace.cast(ufuncs.apply(trace, ufunc, args), array.dtype)

        indexing.update(trace, array, indices, operand, combine)

    trace.dispatch(run, a, arrays.as_any_array(trace, b))
