"""NumPy: `reduce`, `accumulate`, `outer` and `at` of the ufuncs."""

from __future__ import annotations

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.library.arguments import ArrayLike, Case
from vecgpu.compiler.library.entries import method
from vecgpu.compiler.library.numpy.reductions import REDUCERS, reduced
from vecgpu.compiler.library.numpy.rows import accumulated
from vecgpu.compiler.numeric import indexing, ufuncs
from vecgpu.compiler.numeric.arrays import call_ufunc
from vecgpu.compiler.numeric.bounded import AnyArray, ndim_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Value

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
def _outer(trace: Trace, ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, /) -> Value:
    _require(ufunc, "outer", ufunc in ufuncs.RULES)
    return call_ufunc(trace, ufunc, indexing.get_item(trace, a, (..., *[None] * ndim_of(b))), b)


@method("at", np.ufunc)
def _at(trace: Trace, ufunc: np.ufunc, a: Case, indices: Value, b: ArrayLike, /) -> None:
    _require(ufunc, "at", ufunc in ufuncs.RULES and isinstance(a, AnyArray))
    *inputs, output = ufuncs.loop_dtypes(trace, ufunc, [a.dtype, b.dtype])
    if not np.can_cast(output, a.dtype, "same_kind"):
        raise Unsupported(f"This would store {output} in an array of {a.dtype}")

    def combine(*atoms: Atom) -> Atom:
        return trace.cast(ufuncs.apply(trace, ufunc, list(map(trace.cast, atoms, inputs))), a.dtype)

    indexing.update(trace, a, indices, b, combine)
