"""What can be iterated over, as a length and a way to get each item."""

from __future__ import annotations

from functools import partial

from vecgpu.compiler import arrays
from vecgpu.compiler.arrays import MAX_ITEMS
from vecgpu.compiler.diagnostics import Refusal, TooLarge
from vecgpu.compiler.operators import ADD, MUL, operate
from vecgpu.compiler.subscripts import choose, get_item
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import (
    Array,
    Dict,
    Entries,
    Iterator,
    List,
    Scalar,
    Sequence,
    Value,
    describe,
    is_number,
    kind_of,
)


def sequence_of(trace: Trace, value: Value) -> Sequence:
    if isinstance(value, Sequence):
        value.verify()
        return value
    if isinstance(value, Iterator):
        if value in trace.flow.stale:
            raise Refusal("This iterator may have been used up already", "Make a list of it")
        trace.flow.stale[value] = tuple(trace.stack)
        return sequence_of(trace, value.sequence)
    if isinstance(value, range):
        return stepped(trace, len(value), value.start, value.step)
    if isinstance(value, Array) and value.shape:
        return Sequence(value.shape[0], partial(get_item, trace, value))
    if isinstance(value, List):
        return _live_list(trace, value)
    if isinstance(value, Dict):
        return dict_view(trace, value, lambda key: key)
    if isinstance(value, tuple | str):
        items = tuple(value) if isinstance(value, str) else arrays.items_of(trace, value)
        return Sequence(len(items), partial(_item, trace, items))
    if value is None or is_number(value) or isinstance(value, Array):
        trace.throw(TypeError, f"'{kind_of(value).__name__}' object is not iterable")
    raise Refusal(f"Kernels cannot iterate over {describe(value)}")


def stepped(trace: Trace, length: int | Scalar, start: Value, step: int) -> Sequence:
    return Sequence(length, lambda at: operate(trace, ADD, start, operate(trace, MUL, at, step)))


def unpacked(trace: Trace, value: Value) -> tuple[Value, ...]:
    """All items of something whose length is known."""

    def run(case: Value) -> tuple[Value, ...]:
        if isinstance(case, tuple | List):
            return arrays.items_of(trace, case)
        sequence = sequence_of(trace, case)
        return tuple(map(sequence.item, range(known_length(sequence))))

    items = trace.narrowed(trace.dispatch(run, value))
    if type(items) is not tuple:
        raise Refusal("The number of items is not known at compile time")
    return items


def known_length(sequence: Sequence) -> int:
    if not isinstance(sequence.length, int):
        raise Refusal("The number of items is not known at compile time", "Use a `for` loop")
    if sequence.length > MAX_ITEMS:
        raise TooLarge(
            f"This takes {sequence.length:,} items one by one, and the limit is {MAX_ITEMS:,}",
            "Use NumPy arrays",
        )
    return sequence.length


def keys_of(trace: Trace, cell: Dict) -> tuple[Value, ...]:
    entries = trace.contents(cell)
    if not isinstance(entries, Entries):
        raise Refusal("This dict's keys are not known at compile time")
    return entries.keys


def dict_view(trace: Trace, cell: Dict, item_for: Value) -> Sequence:
    keys = keys_of(trace, cell)

    def verify() -> None:
        if keys_of(trace, cell) != keys:
            raise Refusal("This dict changes its keys while it is iterated over")

    return Sequence(len(keys), lambda at: item_for(_item(trace, keys, at)), verify)


def _live_list(trace: Trace, cell: List) -> Sequence:
    length = len(arrays.items_of(trace, cell))

    def unchanged() -> tuple[Value, ...]:
        items = arrays.items_of(trace, cell)
        if len(items) != length:
            raise Refusal("This list changes its length while it is iterated over")
        return items

    return Sequence(length, lambda at: _item(trace, unchanged(), at), unchanged)


def _item(trace: Trace, items: tuple[Value, ...], at: int | Scalar) -> Value:
    return items[at] if isinstance(at, int) else choose(trace, at.var, items)
