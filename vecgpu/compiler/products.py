"""`@` and `np.dot`, on vectors and matrices."""

from __future__ import annotations

import numpy as np

from vecgpu.compiler import arrays, bounded, storage
from vecgpu.compiler.bounded import AnyArray, extent_of
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Value


def matrix_product(trace: Trace, a: Value, b: Value) -> Value:
    def run(x: AnyArray, y: AnyArray) -> Value:
        left, right = extent_of(x), extent_of(y)
        if not left.room or len(right.room) not in (1, 2):
            raise Refusal("In a kernel, the right side of a matrix product is a vector or a matrix")
        is_misfit = trace.op("ne", left.lengths[-1], right.lengths[0])
        trace.throw_if(is_misfit, ValueError, f"shapes {left.room} and {right.room} not aligned")
        dtype, split = np.result_type(x.dtype, y.dtype), len(left.room) - 1
        trace.outside.inexact |= dtype.kind == "f"  # BLAS has its own order

        def value_at(index: storage.Index) -> Atom:
            row = bounded.section(trace, x, [split], index[:split])
            column = bounded.section(trace, y, [0], index[split:])
            terms = arrays.call_ufunc(trace, np.multiply, row, column)
            return arrays.fold(trace, np.add, terms, dtype.type(0))

        columns = right.along([*range(1, len(right.room))])
        extent = bounded.chained(left.along([*range(split)]), columns)
        return arrays.array_or_scalar(trace, dtype, extent, value_at)

    return arrays.with_any_arrays(trace, run, a, b)
