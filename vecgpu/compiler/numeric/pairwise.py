"""A row of floats added up in NumPy's order, which decides how the sum rounds.

NumPy halves a row until the parts fit a block, and adds a block in eight interleaved sums.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from vecgpu.compiler.ir import INT64, SMALL_ARRAY, Atom
from vecgpu.compiler.ir.builder import Operand, as_index
from vecgpu.compiler.numeric import arrays
from vecgpu.compiler.numeric.bounded import AnyArray, capacity_of, extent_of
from vecgpu.compiler.tracing.storage import element
from vecgpu.compiler.tracing.sweeps import Register, as_long_as, counting, scratch
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array

BLOCK = 128
WAYS = 8
MAX_HALVINGS = 32


def pairwise_sum(trace: Trace, row: AnyArray) -> Atom:
    capacity, zero = capacity_of(row), row.dtype.type(-0.0)
    if capacity.size < WAYS:
        return arrays.fold(trace, np.add, row, zero)
    if isinstance(row, Array) and row.size <= SMALL_ARRAY:
        add, whole = partial(trace.op, "add"), row.size - row.size % WAYS
        items = [element(trace, row, [at]) for at in range(row.size)]
        sums = [reduce(add, items[way:whole:WAYS]) for way in range(WAYS)]
        return reduce(add, items[whole:], _in_pairs(trace, sums))
    count = as_index(extent_of(row).lengths[0])
    block = partial(_block_sum, trace, capacity)
    return block(0, count) if capacity.size <= BLOCK else _by_halves(trace, block, count, zero)


def _in_pairs(trace: Trace, sums: list[Atom]) -> Atom:
    while len(sums) > 1:
        sums = [trace.op("add", a, b) for a, b in zip(sums[::2], sums[1::2], strict=True)]
    return sums[0]


def _block_sum(trace: Trace, row: Array, start: Operand, count: Atom) -> Atom:
    op, sums = trace.op, [Register(trace, row.dtype.type(-0.0)) for _ in range(WAYS)]
    with counting(trace, op("quotient", count, WAYS)) as done:
        first = op("add", start, op("mul", done, WAYS))
        for way, partial_sum in enumerate(sums):
            partial_sum.add(element(trace, row, [op("add", first, way)]))
    total = Register(trace, _in_pairs(trace, [x.get() for x in sums]))
    rest = op("add", start, op("bit_and", count, -WAYS))
    with counting(trace, op("bit_and", count, WAYS - 1)) as done:
        total.add(element(trace, row, [op("add", rest, done)]))
    return total.get()


def _by_halves(trace: Trace, block: Callable[[Atom, Atom], Atom], count: Atom, zero: Atom) -> Atom:
    """The recursion, with a stack: at each depth, a half still to add or the sum of one done."""
    op = trace.op
    counts, sums = scratch(INT64, MAX_HALVINGS), scratch(zero.dtype, MAX_HALVINGS)
    start, depth, total = Register(trace, 0), Register(trace, 0), Register(trace, zero)
    trace.store(counts, 0, count)

    def has_both_halves() -> Atom:
        return trace.all(op("lt", 0, depth.get()), op("eq", trace.load(counts, depth.get()), 0))

    with as_long_as(trace, lambda: op("lt", start.get(), count)):
        part = Register(trace, trace.load(counts, depth.get()))
        trace.store(counts, depth.get(), np.int64(0))
        with as_long_as(trace, lambda: op("lt", BLOCK, part.get())):
            half = op("bit_and", op("shift_right", part.get(), 1), -WAYS)
            depth.add(1)
            trace.store(counts, depth.get(), op("sub", part.get(), half))
            part.set(half)
        total.set(block(start.get(), part.get()))
        start.add(part.get())
        with as_long_as(trace, has_both_halves):
            total.set(op("add", trace.load(sums, depth.get()), total.get()))
            depth.add(-1)
        trace.store(sums, depth.get(), total.get())
    return total.get()
