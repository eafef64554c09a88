"""Stable sorting of one row."""

from __future__ import annotations

import numpy as np

from vecgpu.compiler.ir import INT64, Atom, Memory
from vecgpu.compiler.ir.builder import as_index
from vecgpu.compiler.numeric import bounded
from vecgpu.compiler.numeric.bounded import AnyArray, capacity_of, extent_of
from vecgpu.compiler.numeric.ufuncs import minimum
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import element
from vecgpu.compiler.tracing.sweeps import Register, as_long_as, counting, scratch
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array

# Up to here a row is sorted in variables, by a fixed sequence of exchanges.
LONGEST_NETWORK = 10


def precedes(trace: Trace, a: Atom, b: Atom) -> Atom:
    """NumPy's order, in which NaN is last."""
    return trace.all(trace.negate(trace.op("le", b, a)), trace.negate(trace.is_nan(a)))


def sorted_row(trace: Trace, wants_places: bool, row: AnyArray) -> AnyArray:
    """The elements in order, or the places that they come from."""
    dtype, extent = INT64 if wants_places else row.dtype, extent_of(row)
    if isinstance(row, Array) and row.size <= LONGEST_NETWORK:
        pairs = _by_exchanges(trace, row)
        return storage.in_variables(trace.flow, dtype, row.shape, (x[wants_places] for x in pairs))
    keys, places, start = _by_merging(trace, row)
    result = places if wants_places else keys
    return bounded.build(
        trace, dtype, extent, lambda index: trace.load(result, trace.op("add", start, index[0]))
    )


def _by_exchanges(trace: Trace, row: Array) -> list[tuple[Atom, ...]]:
    pairs: list[tuple[Atom, ...]] = [
        (element(trace, row, [at]), np.int64(at)) for at in range(row.size)
    ]
    for turn in range(row.size):
        for at in range(turn % 2, row.size - 1, 2):
            both = list(zip(pairs[at], pairs[at + 1], strict=True))
            swaps = precedes(trace, pairs[at + 1][0], pairs[at][0])
            pairs[at] = tuple(trace.select(swaps, b, a) for a, b in both)
            pairs[at + 1] = tuple(trace.select(swaps, a, b) for a, b in both)
    return pairs


def _by_merging(trace: Trace, row: AnyArray) -> tuple[Memory, Memory, Atom]:
    """Runs of doubling width go back and forth between two halves. Says where the last are."""
    op, capacity, count = trace.op, capacity_of(row), as_index(extent_of(row).lengths[0])
    # One more, since a run that is used up is still looked at.
    half = capacity.size + 1
    keys, places = scratch(row.dtype, 2 * half), scratch(INT64, 2 * half)
    with counting(trace, count) as at:
        trace.store(keys, at, element(trace, capacity, [at]))
        trace.store(places, at, at)
    for end in (count, op("add", count, half)):
        trace.store(keys, end, row.dtype.type(0))
    source, width = Register(trace, 0), Register(trace, 1)

    def merge(start: Atom, middle: Atom, end: Atom) -> None:
        left, right = Register(trace, start), Register(trace, middle)
        with counting(trace, op("sub", end, start)) as done:
            a, b = left.get(), right.get()
            is_lower = precedes(trace, trace.load(keys, b), trace.load(keys, a))
            takes_right = trace.any(op("eq", a, middle), trace.all(op("lt", b, end), is_lower))
            target = op("add", op("add", start, done), op("sub", half, op("mul", source.get(), 2)))
            for memory in (keys, places):
                trace.store(memory, target, trace.load(memory, trace.select(takes_right, b, a)))
            right.add(trace.cast(takes_right, INT64))
            left.add(trace.cast(trace.negate(takes_right), INT64))

    with as_long_as(trace, lambda: op("lt", width.get(), count)):
        start, end = Register(trace, source.get()), op("add", source.get(), count)
        with as_long_as(trace, lambda: op("lt", start.get(), end)):
            middle = minimum(trace, end, op("add", start.get(), width.get()))
            following = minimum(trace, end, op("add", middle, width.get()))
            merge(start.get(), middle, following)
            start.set(following)
        source.set(op("sub", half, source.get()))
        width.add(width.get())
    return keys, places, source.get()
