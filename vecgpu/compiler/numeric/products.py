"""Sums of products: `@`, `np.dot` and `np.einsum`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.numeric import arrays, bounded, ufuncs
from vecgpu.compiler.numeric.bounded import AnyArray, Extent, extent_of
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Value


def matrix_product(trace: Trace, a: Value, b: Value) -> Value:
    def run(x: AnyArray, y: AnyArray) -> Value:
        left, right = extent_of(x), extent_of(y)
        if not left.capacity or len(right.capacity) not in (1, 2):
            raise Unsupported(
                "In a kernel, the right side of a matrix product is a vector or a matrix"
            )
        is_misfit = trace.op("ne", left.lengths[-1], right.lengths[0])
        trace.throw_if(
            is_misfit, ValueError, f"shapes {left.capacity} and {right.capacity} not aligned"
        )
        dtype, split = np.result_type(x.dtype, y.dtype), len(left.capacity) - 1
        trace.captures.inexact |= dtype.kind == "f"  # BLAS has its own order

        def value_at(index: storage.Index) -> Atom:
            row = bounded.section(trace, x, [split], index[:split])
            column = bounded.section(trace, y, [0], index[split:])
            terms = arrays.call_ufunc(trace, np.multiply, row, column)
            return arrays.fold(trace, np.add, bounded.one_array(terms), dtype.type(0))

        columns = right.along(range(1, len(right.capacity)))
        extent = bounded.chained(left.along(range(split)), columns)
        return arrays.array_or_scalar(trace, dtype, extent, value_at)

    return arrays.with_any_arrays(trace, run, a, b)


def einsum(trace: Trace, subscripts: str, *operands: Array) -> Value:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    labels = inputs.split(",")
    if not arrow:
        output = "".join(sorted(x for x in inputs if x != "," and inputs.count(x) == 1))
    blanks = [np.zeros((1,) * len(x.shape), x.dtype) for x in operands]
    dtype = trace.python(np.einsum, subscripts, *blanks).dtype
    pairs = {
        p
        for name, x in zip(labels, operands, strict=True)
        for p in zip(name, x.shape, strict=False)
    }
    lengths = dict(pairs)
    summed = sorted(lengths.keys() - set(output))
    # With one operand and nothing to add up, NumPy gives a view.
    if "." in inputs or len(pairs) != len(lengths) or (len(operands) == 1 and not summed):
        raise Unsupported(
            "In a kernel, `einsum` takes no `...`, no broadcasting and no mere transpose"
        )
    trace.captures.note_transpose()
    add, multiply = (partial(ufuncs.RULES[ufunc], trace) for ufunc in (np.add, np.multiply))

    def value_at(outer: storage.Index) -> Atom:
        def added(total: Atom, inner: storage.Index) -> Atom:
            at = dict(zip([*output, *summed], [*outer, *inner], strict=True))
            factors = (
                trace.cast(storage.element(trace, x, [at[k] for k in name]), dtype)
                for name, x in zip(labels, operands, strict=True)
            )
            return add(total, reduce(multiply, factors))

        return bounded.accumulate(trace, extent(summed), added, dtype.type(0))

    def extent(names: Iterable[str]) -> Extent:
        return Extent.of(tuple(lengths[name] for name in names))

    return arrays.array_or_scalar(trace, dtype, extent(output), value_at)
