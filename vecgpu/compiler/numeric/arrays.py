"""Arrays from array-likes, broadcasting, and ufuncs over whole arrays."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial, singledispatch
from typing import Any, TypeVar, cast

import numpy as np

from vecgpu.compiler.diagnostics import NotConstant, TooLarge, Unsupported
from vecgpu.compiler.ir import BOOL, FLOAT64, SMALL_ARRAY, Atom, Var
from vecgpu.compiler.ir.builder import as_index
from vecgpu.compiler.numeric import bounded, overlaps, ufuncs
from vecgpu.compiler.numeric.bounded import AnyArray, Extent, capacity_of, extent_of, ndim_of
from vecgpu.compiler.numeric.casts import as_element, as_operand, astype, is_python_number
from vecgpu.compiler.numeric.doubts import uncaught
from vecgpu.compiler.numeric.read_only import original_of
from vecgpu.compiler.tracing import packed, storage
from vecgpu.compiler.tracing.storage import Index, atom_of, element
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    Array,
    Bounded,
    List,
    Packed,
    Shape,
    UnknownLength,
    Value,
    describe,
    forced,
    is_number,
    kind_of,
    number,
)
from vecgpu.compiler.values.signatures import cases_of

DType = np.dtype[Any]
Some = TypeVar("Some", bound=AnyArray)

MAX_ITEMS = 4096


def is_sequence(value: Value) -> bool:
    return isinstance(value, tuple | List | range)


def items_of(trace: Trace, value: Value) -> tuple[Value, ...]:
    """The items of a tuple, list or range whose length is known."""
    items = trace.contents(value) if isinstance(value, List) else value
    if isinstance(items, Packed) and isinstance(items.length, np.integer):
        return tuple(packed.read(trace, items, at) for at in range(int(items.length)))
    if not isinstance(items, tuple | range):
        raise UnknownLength(cast(List, value))
    if isinstance(items, range) and items[MAX_ITEMS:]:
        raise TooLarge(f"This range exceeds the limit of {MAX_ITEMS:,} items taken one by one")
    if type(items) is not tuple and isinstance(items, tuple):
        return tuple(trace.captures.adopt(item, trace.captures.owner_of(value)) for item in items)
    return tuple(map(forced, items))


def new_array(trace: Trace, value: Value, dtype: DType | None = None) -> Value:
    """`np.array(value, dtype)`: a union of arrays if the dtype or shape is decided at run time."""
    return bounded.fixed(trace, _new(bounded.fixed(trace, value), trace, dtype))


def new_any_array(trace: Trace, value: Value, dtype: DType | None = None) -> Value:
    """Like `new_array`, but a bounded array stays one, as in all functions named `any_array`."""
    return trace.dispatch(lambda case: array_of(case, trace, dtype), value)


def _new(value: Value, trace: Trace, dtype: DType | None) -> Value:
    def convert(case: Value, chosen: DType) -> Value:
        if is_sequence(case):
            return _from_sequence(trace, case, chosen)
        if isinstance(case, AnyArray):
            return cast_array(trace, case, chosen)
        atom = (as_operand if is_number(case) else as_element)(trace, case, chosen)
        return storage.in_variables(trace.flow, chosen, (), [atom])

    def discover(case: Value) -> Value:
        return trace.dispatch(convert, case, _dtype(trace, case) if dtype is None else dtype)

    return trace.dispatch(discover, value)


# A new array from one kind of value. `objects/ndarrays.py` adds lists of varying length.
array_of = singledispatch(_new)


def cast_array(trace: Trace, array: Some, dtype: DType) -> Some:
    def value_at(index: Index) -> Atom:
        return astype(trace, element(trace, capacity_of(array), index), dtype)

    return cast(Some, bounded.build(trace, dtype, extent_of(array), value_at))


def with_arrays(trace: Trace, function: Callable[..., Value], *values: Value) -> Value:
    """Call `function` on `np.asarray` of each value."""
    return trace.dispatch(function, *(as_array(trace, value) for value in values))


def with_any_arrays(trace: Trace, function: Callable[..., Value], *values: Value) -> Value:
    return trace.dispatch(function, *(as_any_array(trace, value) for value in values))


def as_array(trace: Trace, value: Value) -> Value:
    return _unless_array(trace, new_array, bounded.fixed(trace, value))


def as_any_array(trace: Trace, value: Value) -> Value:
    return _unless_array(trace, new_any_array, trace.narrowed(value))


def _unless_array(trace: Trace, new: Callable[[Trace, Value], Value], value: Value) -> Value:
    if all(isinstance(case, AnyArray) for _, case in cases_of(value, trace.flow)):
        return value
    return trace.dispatch(lambda x: x if isinstance(x, AnyArray) else new(trace, x), value)


def _dtype(trace: Trace, value: Value) -> Value:
    if isinstance(value, AnyArray):
        return value.dtype
    if is_number(value):
        return np.dtype(kind_of(value))
    if isinstance(value, enum.IntEnum):
        return np.dtype(int)
    if value is None:
        trace.fault(TypeError, "None cannot be an element of a kernel's array")
    if not is_sequence(value):
        raise Unsupported(f"An array cannot be made from {describe(value)}")
    found = [trace.dispatch(partial(_dtype, trace), item) for item in items_of(trace, value)]
    # The dtypes that are certain come first, and often settle those that are not.
    found.sort(key=lambda dtype: not isinstance(dtype, np.dtype))
    result = found[0] if found else FLOAT64
    for dtype in found[1:]:
        result = trace.dispatch(np.promote_types, result, dtype)
    return result


def _from_sequence(trace: Trace, sequence: Value, dtype: DType) -> Value:
    def convert(item: Value) -> Value:
        if is_sequence(item):
            return _from_sequence(trace, item, dtype)
        if isinstance(item, Array) and item.shape:
            return item if item.dtype == dtype else cast_array(trace, item, dtype)
        return number(as_element(trace, item, dtype))

    items = items_of(trace, sequence)
    if items and all(isinstance(x, Bounded) and extent_of(x) == extent_of(items[0]) for x in items):
        return _stacked(trace, items, dtype)
    rows = [trace.narrowed(trace.dispatch(convert, bounded.fixed(trace, x))) for x in items]
    if not all(isinstance(row, Array) or is_number(row) for row in rows):
        raise NotConstant("The shape of this array is not known at compile time")
    shapes = {extent_of(row).capacity for row in rows} or {()}
    if len(shapes) > 1:
        trace.throw(
            ValueError, "setting an array element with a sequence: the rows differ in shape"
        )
    return joined(trace, dtype, (len(rows), *shapes.pop()), rows)


def _stacked(trace: Trace, rows: tuple[Value, ...], dtype: DType) -> AnyArray:
    extent = bounded.chained(Extent.of((len(rows),)), extent_of(rows[0]))
    result = bounded.within(storage.blank(trace, dtype, extent.capacity), extent)
    for at, row in enumerate(rows):
        assign(trace, _row_of(trace, result, at), row)
    return result


def _row_of(trace: Trace, array: AnyArray, at: int) -> AnyArray:
    return bounded.section(trace, array, range(1, ndim_of(array)), [at])


def joined(trace: Trace, dtype: DType, shape: Shape, parts: Sequence[Value]) -> Array:
    """A new array holding the elements of `parts` (numbers or arrays), one after another."""
    if np.prod(shape) <= SMALL_ARRAY:
        atoms = [
            trace.cast(read(trace, part, index), dtype)
            for part in parts
            for index in np.ndindex(extent_of(part).capacity)
        ]
        return storage.in_variables(trace.flow, dtype, shape, atoms)
    result = storage.in_memory(dtype, shape)
    memory, offset = result.buffer.memory, 0
    assert memory is not None
    for part in parts:
        if isinstance(part, Array):
            storage.copy_into_memory(trace, part, memory, offset)
        else:
            trace.store(memory, offset, trace.cast(atom_of(part), dtype))
        offset += part.size if isinstance(part, Array) else 1
    return result


def read(trace: Trace, value: Value, index: Index) -> Atom:
    """One element of a number or array, broadcast to the index's dimensions."""
    if not isinstance(value, AnyArray):
        return atom_of(value)
    capacity = capacity_of(value)
    pairs = list(zip(capacity.shape, index[len(index) - len(capacity.shape) :], strict=True))
    # What lies past a bounded array's capacity is asked for only on paths that never run.
    if not capacity.size or any(not isinstance(i, Var) and int(i) >= n > 1 for n, i in pairs):
        zero: Atom = capacity.dtype.type(0)
        return zero
    return element(trace, capacity, [0 if n == 1 else i for n, i in pairs])


def broadcast(trace: Trace, *values: Value) -> Extent:
    return bounded.broadcast(trace, *map(extent_of, values))


def array_or_scalar(
    trace: Trace, dtype: DType, extent: Extent, value_at: Callable[[Index], Atom]
) -> Value:
    """A new array; but a scalar in place of one with no dimensions, as ufuncs return."""
    storage.check_dtype(dtype)
    if not extent.capacity:
        return number(value_at(()), dtype.type)
    return bounded.build(trace, dtype, extent, value_at)


def unwrapped(trace: Trace, value: Value) -> Value:
    """An array; but its element, if it has no dimensions."""
    return trace.dispatch(
        lambda x: x if capacity_of(x).shape else number(element(trace, x, ()), x.dtype.type), value
    )


def with_operands(trace: Trace, function: Callable[..., Value], *values: Value) -> Value:
    """Call `function` with numbers as they are, and everything else as any arrays."""

    def convert(*cases: Value) -> Value:
        for case in cases:
            if case is None:
                trace.throw(TypeError, "unsupported operand: None")
        ready = [x if is_number(x) else as_any_array(trace, x) for x in cases]
        return trace.dispatch(function, *ready)

    return trace.dispatch(convert, *values)


def _operand_type(value: Value) -> ufuncs.OperandType:
    if isinstance(value, AnyArray):
        return value.dtype
    kind = kind_of(value)
    return BOOL if kind is bool else kind if is_python_number(value) else np.dtype(kind)


def result_type(*operands: Value) -> DType:
    return np.result_type(
        *(kind_of(x)(0) if is_python_number(x) else _operand_type(x) for x in operands)
    )


def reader(trace: Trace, value: Value, dtype: DType) -> Callable[[Index], Atom]:
    """Reads a broadcast operand in a loop's dtype."""
    storage.check_dtype(dtype)
    if isinstance(value, AnyArray):
        return lambda index: trace.cast(read(trace, value, index), dtype)
    atom = as_operand(trace, value, dtype)
    return lambda index: atom


def _large_constants(trace: Trace, operands: tuple[Value, ...]) -> list[Any] | None:
    """The operands, if all are known and some are in memory, where the builder cannot fold."""
    is_large = any(isinstance(x, Array) and x.size > SMALL_ARRAY for x in operands)
    if not is_large or storage.has_run_time_part(trace, operands):
        return None
    data = [storage.known_data(trace, x) if isinstance(x, Array) else x for x in operands]
    if any(x is None for x in data):
        return None
    size = math.prod(broadcast(trace, *operands).capacity)
    return data if size * FLOAT64.itemsize <= storage.MAX_LOCAL_BYTES else None


def call_ufunc(
    trace: Trace, ufunc: np.ufunc, *values: Value, rule: ufuncs.Rule | None = None
) -> Value:
    def run(*operands: Value) -> Value:
        *inputs, output = ufuncs.loop_dtypes(trace, ufunc, [_operand_type(x) for x in operands])
        readers = [reader(trace, x, dtype) for x, dtype in zip(operands, inputs, strict=True)]
        if (data := _large_constants(trace, operands)) is not None:
            return storage.constant(trace, trace.python(ufunc, *data))
        has_many_exponents = ufunc is np.power and np.prod(extent_of(operands[1]).capacity) > 1

        def value_at(index: Index) -> Atom:
            atoms = [read_at(index) for read_at in readers]
            if has_many_exponents:
                return ufuncs.power_by_elements(trace, *atoms)
            return rule(trace, *atoms) if rule else ufuncs.apply(trace, ufunc, atoms)

        return array_or_scalar(trace, output, broadcast(trace, *operands), value_at)

    return with_operands(trace, run, *values)


def assign(trace: Trace, target: AnyArray, value: Value) -> None:
    """`target[...] = value`."""

    def run(is_listed: bool, case: Value) -> None:
        if is_listed and ndim_of(case) > ndim_of(target) > 0:
            trace.throw(ValueError, "setting an array element with a sequence")
        if isinstance(case, AnyArray):
            if _is_copied_in_turn(target, case):
                return _copy_in_turn(trace, target, case)
            overlaps.check_aliases(trace, target, case)
        merged, source = storage.merged(target, case)
        bounded.write(trace, merged, source_for(trace, merged, extent_of(merged), source))

    def convert(case: Value) -> None:
        # NumPy has stored the items before one that does not fit, so no handler may go on.
        with uncaught(trace) if trace.handlers and target.dtype.kind in "iu" else nullcontext():
            source = unlisted(trace, case, target.dtype)
        trace.dispatch(partial(run, is_sequence(case)), source)

    trace.dispatch(convert, value)


def _is_copied_in_turn(target: AnyArray, source: AnyArray) -> bool:
    """NumPy does not copy first in `grid[:, j] = grid[i]`, so it may read what it has written."""
    a, b = capacity_of(target), capacity_of(source)
    if a.buffer is not original_of(b.buffer) or not len(a.shape) == len(b.shape) == 1 or b.size < 2:
        return False
    return a.strides != b.strides and a.strides[0] * b.strides[0] > 0


def _copy_in_turn(trace: Trace, target: AnyArray, source: AnyArray) -> None:
    bounded.require_fit(trace, extent_of(source), extent_of(target))
    a, b = capacity_of(target), capacity_of(source)
    gap = number(trace.op("sub", as_index(a.offset), as_index(b.offset)), int)
    trace.call(_copy_each, [target, source, gap, *a.strides, *b.strides], {})


def _copy_each(target: Any, source: Any, gap: int, target_stride: int, stride: int) -> None:
    """A polyfill. NumPy goes up through memory, or down if the target starts within the source."""
    size, falls = len(target), stride < 0
    gap += falls * (size - 1) * (target_stride - stride)
    is_backwards = (0 < gap < size * abs(stride)) != falls
    for turn in range(size):
        at = size - 1 - turn if is_backwards else turn
        target[at] = source[at]


def unlisted(trace: Trace, value: Value, dtype: DType) -> Value:
    """The value, with an array in place of a list, tuple or range."""
    return trace.dispatch(lambda x: new_any_array(trace, x, dtype) if is_sequence(x) else x, value)


def source_for(
    trace: Trace, target: AnyArray, extent: Extent, value: Value, dtype: DType | None = None
) -> Callable[[Index], Atom]:
    """Reads a number or array that is about to be written to this much of the target."""
    dtype = target.dtype if dtype is None else dtype
    if not isinstance(value, AnyArray):
        atom = as_element(trace, value, dtype)
        return lambda index: atom
    while ndim_of(value) > len(extent.capacity) > 0 and extent_of(value).lengths[0] == 1:
        value = _row_of(trace, value, 0)
    given = extent_of(value)
    if given.capacity and not extent.capacity:
        raise Unsupported("An array cannot be stored as one element", "Index it first")
    bounded.require_fit(trace, given, extent)
    # A copy, in case the two overlap. Writing also invalidates what may alias the target.
    ours, theirs = capacity_of(target).buffer, capacity_of(value).buffer
    needs_copy = theirs is ours or theirs in ours.may_alias or value.dtype != dtype
    return partial(read, trace, cast_array(trace, value, dtype) if needs_copy else value)


def store_result(trace: Trace, target: AnyArray, result: Value) -> None:
    """Write a ufunc's result to its `out`."""
    result = bounded.one_array(as_any_array(trace, result))
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        trace.throw(TypeError, f"Cannot cast ufunc output from {result.dtype} to {target.dtype}")
    found, wanted = capacity_of(result).shape, capacity_of(target).shape
    if len(found) > len(wanted):
        trace.throw(ValueError, f"an output of shape {wanted} cannot hold {found}")
    assign(trace, target, result)


def fold(trace: Trace, ufunc: np.ufunc, array: AnyArray, start: Atom) -> Atom:
    """Combine `start` with every element in turn, in `start`'s dtype."""
    array = storage.merged(array, None)[0]

    def combined(total: Atom, index: Index) -> Atom:
        item = trace.cast(element(trace, capacity_of(array), index), start.dtype)
        return ufuncs.RULES[ufunc](trace, total, item)

    return bounded.accumulate(trace, extent_of(array), combined, start)
