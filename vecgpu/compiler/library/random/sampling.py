"""`self.np_random`: choosing and shuffling, draw for draw as NumPy does."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import FLOAT32, FLOAT64, INT64, UINT64, Atom, Memory
from vecgpu.compiler.ir.builder import Operand, as_index
from vecgpu.compiler.library.arguments import Case, Known, extent_for, known, known_axis
from vecgpu.compiler.library.entries import inline, intrinsic, method
from vecgpu.compiler.library.numpy.arrays import arange
from vecgpu.compiler.library.numpy.rows import leading, running
from vecgpu.compiler.library.random.distributions import tolerance
from vecgpu.compiler.library.random.generator import (
    Constraint,
    Generator,
    count_dtype,
    drawn,
    is_legacy,
    require,
)
from vecgpu.compiler.numeric import arrays, bounded
from vecgpu.compiler.numeric.arrays import with_any_arrays
from vecgpu.compiler.numeric.bounded import AnyArray, Extent, capacity_of, extent_of, one_array
from vecgpu.compiler.numeric.casts import to_index
from vecgpu.compiler.numeric.indexing import taken
from vecgpu.compiler.objects import ndarrays, tables
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import atom_of, element
from vecgpu.compiler.tracing.sweeps import Register, as_long_as, counting, scratch, when
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    Array,
    Dict,
    List,
    Object,
    Range,
    Value,
    is_number,
    kind_of,
    number,
)
from vecgpu.introspect.plain import is_plain

# NumPy samples without replacement in another way from more than this.
_LARGE_POPULATION = 10_000

_CHANCE = Constraint(
    "{} has a NaN or a negative entry", lambda trace, x: trace.negate(trace.op("le", 0, x))
)


def _up_to(trace: Trace, last: Atom) -> Atom:
    return trace.cast(drawn(trace, "up_to", UINT64, trace.cast(last, UINT64)), INT64)


def _shuffled(trace: Trace, order: Memory, count: Operand, is_masked: bool = True) -> None:
    """Fisher and Yates's shuffle, from the end."""
    last = trace.op("sub", count, 1)
    with counting(trace, last) as done:
        at = trace.op("sub", last, done)
        other = drawn(trace, "masked_up_to", INT64, at) if is_masked else _up_to(trace, at)
        first, second = trace.load(order, at), trace.load(order, other)
        trace.store(order, at, second)
        trace.store(order, other, first)


def _permutation_of(trace: Trace, extent: Extent) -> AnyArray:
    order = scratch(INT64, extent.capacity[0])
    with counting(trace, extent.lengths[0]) as at:
        trace.store(order, at, at)
    _shuffled(trace, order, extent.lengths[0])
    return bounded.within(storage.over(order, extent.capacity), extent)


@method("permutation", Generator)
def _permutation(trace: Trace, generator: Value, x: Case, axis: Value = 0) -> Value:
    def of_array(array: AnyArray) -> Value:
        extent = extent_of(array)
        along = known_axis(trace, axis, len(extent.capacity))
        return taken(trace, array, _permutation_of(trace, extent.along([along])), along)

    if issubclass(kind := kind_of(x), int | np.integer):
        dtype = np.result_type(0 if issubclass(kind, int) else kind, count_dtype(trace))
        x = arange(trace, x, dtype=None if dtype == INT64 else dtype)
    return with_any_arrays(trace, of_array, x)


@method("shuffle", Generator)
def shuffle_in_place(trace: Trace, generator: Value, x: Case, axis: Value = 0) -> None:
    if isinstance(x, AnyArray) and extent_of(x).capacity:
        arrays.assign(trace, x, _permutation(trace, generator, x, axis))
    elif isinstance(x, List) and known(trace, axis, "`axis`") == 0:
        _shuffle_list(trace, x)
    else:
        raise Unsupported("Kernels shuffle lists and arrays")


def _shuffle_list(trace: Trace, cell: List) -> None:
    contents = trace.contents(cell)
    if type(contents) is not tuple or not is_plain(items := arrays.items_of(trace, cell)):
        inline(_swap_all, trace, cell)
        return
    # Constants are looked up in a table, which is faster than swapping them.
    order = capacity_of(_permutation_of(trace, Extent.of((len(items),))))
    places = [element(trace, order, [at]) for at in range(len(items))]
    trace.set_contents(cell, tuple(tables.choose(trace, at, items) for at in places))


def _swap_all(items: list[Any]) -> None:
    for at in range(len(items) - 1, 0, -1):
        other = partner(at)
        items[at], items[other] = items[other], items[at]


@intrinsic
def partner(trace: Trace, at: Value) -> Value:
    return number(drawn(trace, "masked_up_to", INT64, atom_of(at)), int)


@method("choice", Generator)
def _choice(
    trace: Trace,
    generator: Value,
    a: Case,
    size: Value = None,
    replace: Known[bool] = True,
    p: Value = None,
    axis: Value = 0,
    shuffle: Known[bool] = True,
) -> Value:
    extent = extent_for(trace, () if size is None else size)

    def places(count: Atom) -> Value:
        is_wanted = trace.op("lt", 0, bounded.volume(trace, extent))
        is_lacking = trace.all(is_wanted, trace.op("le", count, 0))
        trace.throw_if(is_lacking, ValueError, "there is nothing to choose from")
        return trace.dispatch(partial(_places, trace, count, extent, replace, shuffle), p)

    def of_array(array: AnyArray) -> Value:
        lengths = extent_of(array).lengths
        if not lengths:
            return of_count(arrays.unwrapped(trace, array))
        if len(lengths) > 1 and is_legacy(trace):
            trace.throw(ValueError, "a must be 1-dimensional")
        along = known_axis(trace, axis, len(lengths))
        result = taken(trace, array, one_array(places(as_index(lengths[along]))), along)
        return result if size is not None else arrays.unwrapped(trace, result)

    def of_count(count: Value) -> Value:
        if issubclass(kind_of(count), float | np.floating):
            trace.throw(ValueError, "a must be a sequence or an integer")
        population, dtype = atom_of(to_index(trace, count)), count_dtype(trace)
        if dtype != INT64:
            is_vast = trace.op("lt", 2**31, population)
            trace.fault_if(is_vast, ValueError, f"high is out of bounds for {dtype}")
        chosen = places(population)
        if size is None:
            return number(arrays.read(trace, chosen, ()), int)
        return chosen if dtype == INT64 else arrays.new_any_array(trace, chosen, dtype)

    if is_number(a):
        return of_count(a)
    if isinstance(a, Range) and size is None:
        return number(atom_of(a.item(to_index(trace, of_count(a.length)))))
    is_short = arrays.is_sequence(a) and not ndarrays.is_long(trace, a)
    objects = _as_objects(trace, a) if is_short else None
    if objects is None:
        return with_any_arrays(trace, of_array, a)
    if size is not None:
        raise Unsupported("Kernels have no arrays of strings or objects", "Choose their indices")
    return tables.choose(trace, arrays.read(trace, places(np.int64(len(objects))), ()), objects)


def _as_objects(trace: Trace, sequence: Value) -> tuple[Value, ...] | None:
    """The elements of the array that NumPy would make, if they are not numbers."""
    if isinstance(sequence, range):
        return None
    items = arrays.items_of(trace, sequence)
    if items and all(type(x) in (str, np.str_) for x in items):
        return tuple(np.array(items))
    return items if items and all(map(_is_opaque, items)) else None


def _is_opaque(item: Value) -> bool:
    """Whether NumPy would keep this as an object, and not look into it."""
    if isinstance(item, enum.Enum):
        return not isinstance(item, int | float | str)
    looks_like_array = any(hasattr(kind_of(item), name) for name in ("__getitem__", "__array__"))
    return isinstance(item, Dict) or (isinstance(item, Object) and not looks_like_array)


def _places(
    trace: Trace, count: Atom, extent: Extent, replace: bool, shuffle: bool, p: Value
) -> Value:
    """Indices into a population."""
    wanted = bounded.volume(trace, extent)

    def distinct(draw: Callable[[Memory], None]) -> AnyArray:
        trace.throw_if(trace.op("lt", count, wanted), ValueError, "the population is too small")
        if not extent.along([*range(1, len(extent.capacity))]).is_fixed:
            raise Unsupported("Without replacement, only the first length of `size` can vary")
        sample = scratch(INT64, math.prod(extent.capacity))
        draw(sample)
        return bounded.build(
            trace, INT64, extent, partial(element, trace, storage.over(sample, extent.capacity))
        )

    def weighted(chances: Array) -> AnyArray:
        is_narrow = isinstance(p, AnyArray) and p.dtype == FLOAT32
        totals = _checked_totals(trace, chances, count, is_narrow)
        if replace:
            return bounded.build(trace, INT64, extent, lambda _: _place(trace, totals))
        return distinct(partial(_weighted_sample, trace, chances, wanted))

    if p is not None:
        return trace.dispatch(weighted, arrays.new_array(trace, p, FLOAT64))
    if replace:
        last = trace.op("sub", count, 1)
        return bounded.build(trace, INT64, extent, lambda _: _up_to(trace, last))
    if is_legacy(trace):
        return distinct(partial(_start_of_permutation, trace, count, wanted))
    return distinct(partial(_sample, trace, count, wanted, shuffle))


def _start_of_permutation(trace: Trace, count: Atom, wanted: Atom, sample: Memory) -> None:
    order = capacity_of(_permutation_of(trace, extent_for(trace, number(count, int))))
    with counting(trace, wanted) as at:
        trace.store(sample, at, element(trace, order, [at]))


def _checked_totals(trace: Trace, chances: Array, count: Atom, is_narrow: bool) -> Array:
    if not chances.shape:
        trace.throw(TypeError, "p has no len()")
    is_misfit = trace.op("ne", count, chances.size) if len(chances.shape) == 1 else np.True_
    trace.throw_if(is_misfit if chances.size else np.True_, ValueError, "p must be as long as a")
    require(trace, "p", [_CHANCE], chances)
    totals = running(np.add, trace, FLOAT64, chances)
    total = element(trace, totals, [totals.size - 1])
    allowed = tolerance(trace, total, float(np.finfo(FLOAT32 if is_narrow else FLOAT64).eps) ** 0.5)
    error = trace.op("abs", trace.op("sub", total, 1))
    trace.throw_if(trace.op("lt", allowed, error), ValueError, "Probabilities do not sum to 1")
    return totals


def _place(trace: Trace, totals: Array) -> Atom:
    total, level = element(trace, totals, [totals.size - 1]), drawn(trace, "unit", FLOAT64)
    return leading(trace, totals, lambda x: trace.op("le", trace.op("div", x, total), level))


def _weighted_sample(trace: Trace, chances: Array, wanted: Atom, sample: Memory) -> None:
    """Each round draws as many as are missing, and keeps those that are new."""
    possible = one_array(arrays.call_ufunc(trace, np.greater, chances, 0))
    is_short = trace.op("lt", arrays.fold(trace, np.add, possible, np.int64(0)), wanted)
    trace.throw_if(is_short, ValueError, "Fewer non-zero entries in p than size")
    left, found = scratch(FLOAT64, chances.size), Register(trace, 0)
    storage.copy_into_memory(trace, chances, left)

    def keep(at: Atom) -> None:
        trace.store(left, at, np.float64(0))
        trace.store(sample, found.get(), at)
        found.add(1)

    with as_long_as(trace, lambda: trace.op("lt", found.get(), wanted)):
        totals = running(np.add, trace, FLOAT64, storage.over(left, chances.shape))
        with counting(trace, trace.op("sub", wanted, found.get())):
            at = _place(trace, totals)
            when(trace, trace.op("lt", 0, trace.load(left, at)), partial(keep, at))


def _sample(trace: Trace, count: Atom, wanted: Atom, shuffle: bool, sample: Memory) -> None:
    """Floyd's algorithm."""
    share = 50 if shuffle else 20
    is_dense = trace.all(
        trace.op("lt", _LARGE_POPULATION, count),
        trace.op("lt", count, trace.op("mul", wanted, share)),
    )
    trace.fault_if(
        is_dense,
        ValueError,
        f"a kernel takes at most 1 in {share} of more than {_LARGE_POPULATION:,} items without "
        "replacement; take a slice of a permutation",
    )
    with counting(trace, wanted) as done:
        last = trace.op("add", trace.op("sub", count, wanted), done)
        candidate, is_taken = _up_to(trace, last), Register(trace, np.False_)
        with counting(trace, done) as earlier:
            is_same = trace.op("eq", trace.load(sample, earlier), candidate)
            is_taken.set(trace.any(is_taken.get(), is_same))
        trace.store(sample, done, trace.select(is_taken.get(), last, candidate))
    if shuffle:
        _shuffled(trace, sample, wanted, is_masked=False)
