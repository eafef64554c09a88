"""`@` and `np.dot`, on vectors and matrices."""

from __future__ import annotations

import numpy as np

from vecgpu.compiler import arrays, storage
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Array, Value


def matrix_product(trace: Trace, a: Value, b: Value) -> Value:
    def run(x: Array, y: Array) -> Value:
        if not {len(x.shape), len(y.shape)} <= {1, 2}:
            raise Refusal("In a kernel, a matrix product takes vectors and matrices")
        if x.shape[-1] != y.shape[0]:
            trace.throw(ValueError, f"shapes {x.shape} and {y.shape} not aligned")
        dtype, split = np.result_type(x.dtype, y.dtype), len(x.shape) - 1
        trace.outside.inexact |= dtype.kind == "f"  # BLAS has its own order

        def value_at(index: storage.Index) -> Atom:
            row = storage.line(trace, x, split, index[:split])
            column = storage.line(trace, y, 0, index[split:])
            terms = arrays.call_ufunc(trace, np.multiply, row, column)
            return arrays.fold(trace, np.add, terms, dtype.type(0))

        return arrays.array_or_scalar(trace, dtype, x.shape[:-1] + y.shape[1:], value_at)

    return arrays.with_arrays(trace, run, a, b)
