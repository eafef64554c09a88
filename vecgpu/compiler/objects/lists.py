"""Reading and changing lists, deques and sets, whether or not their length is known."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import SMALL_ARRAY, Atom, Var
from vecgpu.compiler.ir.builder import as_index
from vecgpu.compiler.numeric import slices
from vecgpu.compiler.numeric.bounded import as_length
from vecgpu.compiler.numeric.casts import to_index
from vecgpu.compiler.objects.tables import are_flat, choose, either
from vecgpu.compiler.tracing import packed, sparse
from vecgpu.compiler.tracing.inferred_types import has_many_references
from vecgpu.compiler.tracing.loops import Checkpoint
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Case, Trace, temporarily
from vecgpu.compiler.values.heap import BecomesReferenced
from vecgpu.compiler.values.kinds import (
    Container,
    Contents,
    Deque,
    Integer,
    Items,
    List,
    Packed,
    Span,
    Union,
    UnknownLength,
    Value,
    forced,
    number,
)
from vecgpu.compiler.values.signatures import (
    assembled,
    cases_of,
    cells_in,
    children,
    container,
    nested_cases,
    signature,
)
from vecgpu.compiler.values.sparse import MAX_KEYS, Sparse
from vecgpu.compiler.values.structure import Schema

# What needs a known length is traced once for each that is possible, up to this many.
MAX_FORKS = 63
_ANY_LENGTH = 1 << 40
# Objects in a grid of more places than this go by reference.
_MAX_PLACES, _MAX_PLACES_WITH_GAPS = 32, 16


def with_layouts(trace: Trace, cell: Value, function: Callable[[Any], Value]) -> Value:
    """Call `function` on each layout that a container's contents can have, or on a tuple."""
    return trace.dispatch(function, trace.contents(cell) if isinstance(cell, Container) else cell)


def with_contents(trace: Trace, cell: Value, function: Callable[[Items], Value]) -> Value:
    """The same, for a function that takes sparse contents only as rows."""
    return with_layouts(trace, cell, lambda x: function(cast(Items, packed.dense(trace, x))))


def _change(
    trace: Trace,
    cell: Container,
    function: Callable[[Items], Items],
    if_sparse: Callable[[Sparse], Value] = lambda old: None,
) -> None:
    """`if_sparse` gives None where it leaves the change to `function`."""

    def run(old: Items | Sparse) -> None:
        new = if_sparse(old) if isinstance(old, Sparse) else None
        trace.set_contents(
            cell, function(cast(Items, packed.dense(trace, old))) if new is None else new
        )

    with writing(trace, cell):
        with_layouts(trace, cell, run)


@contextmanager
def writing(trace: Trace, cell: Container) -> Iterator[None]:
    """Around a change. Attributes that may be the same list follow it, where they are.

    So a helper can keep `self.agents` while the env takes agents out of it.
    """
    twins = _twins(trace, cell)
    trace.will_write(cell)
    yield
    origins = trace.origins
    if not origins or not twins or not _is_flat(trace, cell):
        return

    def follow(twin: List) -> None:
        trace.flow.slots[twin] = trace.contents(copied(trace, cell))

    for twin in twins:
        del trace.flow.invalidated[twin]
        trace.mutated.add(twin)
        is_same = trace.op("eq", origins.number(twin), origins.number(cell))
        trace.branch(is_same, partial(follow, twin), lambda: None)


def _twins(trace: Trace, cell: Container) -> list[List]:
    if not trace.origins or type(cell) is not List or not cell.may_alias:
        return []
    flow, attributes = trace.flow, trace.captures.attributes
    state = tuple(x for key, x in flow.slots.items() if type(key) is tuple and key[0] is attributes)
    found = (x for x in cells_in(state, flow) if type(x) is List and x in cell.may_alias)
    return [x for x in dict.fromkeys(found) if x is not cell and x not in flow.invalidated]


def _is_flat(trace: Trace, cell: Container) -> bool:
    """Whether a copy of a list shares nothing that can be written."""
    layouts = [x for _, x in cases_of(trace.contents(cell), trace.flow)]
    return not any(cells_in(tuple(layouts), trace.flow))


def _length_of(trace: Trace, contents: Value) -> Atom:
    if isinstance(contents, Sparse):
        return sparse.length(trace, contents)
    return packed.length_of(contents)


def length(trace: Trace, cell: Value) -> Integer:
    count = with_layouts(trace, cell, lambda x: number(_length_of(trace, x), int))
    return number(atom_of(count), int)


def bound(trace: Trace, cell: Container) -> float:
    return max(packed.bound_of(case) for _, case in cases_of(trace.contents(cell), trace.flow))


def is_fixed(trace: Trace, cell: Value) -> bool:
    return not isinstance(cell, Container) or type(trace.contents(cell)) is tuple


def known_length(trace: Trace, cell: Container) -> int | None:
    contents = trace.contents(cell)
    count = None if isinstance(contents, Union | Sparse) else packed.length_of(contents)
    return int(count) if isinstance(count, np.integer) else None


def checked(trace: Trace, key: Value, count: Atom) -> Atom:
    """An index within bounds, counted from the end if it is negative."""
    index = atom_of(to_index(trace, key))
    at = trace.select(trace.op("lt", index, 0), trace.op("add", index, count), index)
    is_outside = trace.any(trace.op("lt", at, 0), trace.op("le", count, at))
    where = "" if isinstance(count, Var) else f" for a length of {count}"
    which = "" if isinstance(index, Var) else f": {index}"
    trace.throw_if(is_outside, IndexError, f"index out of range{where}{which}")
    return at


def row(trace: Trace, contents: Items, at: Atom, to_write: bool = False) -> Value:
    """An item, at an index within bounds."""
    if isinstance(contents, Packed):
        return packed.read(trace, contents, at)
    if not contents:
        trace.fault(IndexError, "the container is empty")
    return choose(trace, at, contents, to_write)


def get(trace: Trace, cell: Value, key: Value, to_write: bool = False) -> Value:
    def run(contents: Items | Sparse) -> Value:
        at = checked(trace, key, _length_of(trace, contents))
        if isinstance(contents, Sparse):
            return sparse.sweep(trace, contents, lambda name: name).item(number(at, int))
        if isinstance(at, Var) and type(contents) is tuple:
            _check_grid(trace, cell, contents, contents)
        return row(trace, contents, at, to_write)

    return with_layouts(trace, cell, run)


def put(trace: Trace, cell: Container, key: Value, item: Value) -> None:
    def run(old: Items) -> Items:
        at = checked(trace, key, packed.length_of(old))
        _check_grid(trace, cell, old, item)
        if not isinstance(old, Packed):
            # In variables, every item would have to be tested.
            is_costly = isinstance(at, Var) and len(old) * _rows(trace, cell) > SMALL_ARRAY
            is_costly |= has_many_references((*old[1:], item), trace.flow)
            if not (is_costly and are_flat(trace, (*old, item))):
                return replaced(trace, old, at, item)
            old = packed.copied(trace, old)
        return packed.replaced(trace, old, at, item)

    _change(trace, cell, run)


def _check_grid(trace: Trace, cell: Value, old: Items, item: Value) -> None:
    """As values, the objects in a grid would multiply the code or the layouts of every place."""
    if type(old) is not tuple:
        return
    if classes := trace.captures.heap.as_values(nested_cases(item, trace.flow)):
        has_gaps = any(x is None for x in nested_cases(old, trace.flow))
        if len(old) * _rows(trace, cell) > (_MAX_PLACES_WITH_GAPS if has_gaps else _MAX_PLACES):
            raise BecomesReferenced(classes)


def _rows(trace: Trace, cell: Value) -> int:
    """The number of rows in the grid that a list is a row of."""
    grids = (x for x in trace.flow.slots.values() if type(x) is tuple)
    return max((len(rows) for rows in grids if any(row is cell for row in rows)), default=1)


def replaced(trace: Trace, items: tuple[Value, ...], at: Atom, item: Value) -> tuple[Value, ...]:
    if not isinstance(at, Var):
        return (*items[: int(at)], item, *items[int(at) + 1 :])
    return tuple(either(trace, trace.op("eq", at, k), item, forced(x)) for k, x in enumerate(items))


def insert(trace: Trace, cell: Container, key: Integer | None, item: Value) -> None:
    """A `key` of None is the end."""
    limit = cell.maxlen or math.inf if isinstance(cell, Deque) else cell.limit

    def run(old: Items) -> Items:
        at = count = packed.length_of(old)
        if key is not None:
            at = _extent(trace, Span(key, None, None), count)[0]
        if isinstance(old, Packed) or isinstance(at, Var) or math.isfinite(cell.limit):
            return packed.inserted(trace, old, at, item, limit)
        return (*old[: int(at)], item, *old[int(at) :])

    def add_name(old: Sparse) -> Value:
        if key is not None or type(item) is not str or len(old.keys) == MAX_KEYS:
            return None
        is_new = trace.known(sparse.has(trace, old, item)) is False
        return sparse.with_key(trace, old, item) if is_new else None

    _change(trace, cell, run, add_name)


def push(trace: Trace, cell: Container, item: Value, is_left: bool = False) -> None:
    """Add an item at one end. A full deque drops one at the other."""
    add = partial(insert, trace, cell, 0 if is_left else None, item)
    drop = partial(delete, trace, cell, -1 if is_left else 0)
    maxlen = cell.maxlen if isinstance(cell, Deque) else None

    def drop_and_add(is_full: Atom, old: Items) -> None:
        if isinstance(old, Packed):
            trace.branch(is_full, drop, lambda: None)
        elif len(old) == maxlen:
            drop()
        add()

    if maxlen is None:
        add()
    elif maxlen:
        is_full = trace.op("eq", atom_of(length(trace, cell)), maxlen)
        with_contents(trace, cell, partial(drop_and_add, is_full))


def delete(trace: Trace, cell: Container, key: Value) -> None:
    def run(old: Items) -> Items:
        at = checked(trace, key, packed.length_of(old))
        if isinstance(old, Packed):
            return packed.deleted(trace, old, at)
        if not isinstance(at, Var):
            return old[: int(at)] + old[int(at) + 1 :]
        items = packed.rows_in(old)
        return tuple(
            either(trace, trace.op("lt", k, at), items[k], items[k + 1])
            for k in range(len(items) - 1)
        )

    def drop_name(old: Sparse) -> Value:
        return sparse.without(trace, old, cases_of(get(trace, cell, key), trace.flow))

    _change(trace, cell, run, drop_name)


def extend(trace: Trace, cell: Container, other: Value) -> None:
    """Add the items of a list or tuple."""

    def run(more: Items, old: Items) -> Items:
        if isinstance(old, Packed) or isinstance(more, Packed):
            return packed.extended(trace, old, more)
        return (*old, *packed.rows_in(more))

    with_contents(trace, other, lambda more: _change(trace, cell, partial(run, more)))


def copied(trace: Trace, cell: Container, as_list: bool = False) -> Container:
    """A new container with the same items, and by default of the same type."""

    def run(old: Contents) -> Value:
        if isinstance(old, Packed):
            new: Value = packed.copied(trace, old)
        else:
            new = assembled(signature(old), children(old, trace.flow), trace.flow)
        return trace.new(List() if as_list else container(signature(cell)), new)

    return _joined(trace, cell, run)


def _joined(trace: Trace, cell: Value, make: Callable[[Any], Value]) -> Container:
    """Paths that each give a new container join in one."""
    with temporarily(trace.captures, keeps_objects=False):
        value = with_layouts(trace, cell, make)
    assert isinstance(value, Container)
    return value


def sliced(trace: Trace, cell: Value, span: Span | slice) -> Container:
    """`cell[span]`, as a new list."""

    def run(layout: Items | Sparse) -> Value:
        if isinstance(layout, Sparse) and span == slice(None):
            return trace.new(List(), layout)
        contents = cast(Items, packed.dense(trace, layout))
        if isinstance(span, slice) and not isinstance(contents, Packed):
            return trace.new_list(map(forced, trace.python(lambda: contents[span])))
        source = contents if isinstance(contents, Packed) else packed.copied(trace, contents)
        start, count, step, most = _extent(trace, span, source.length)
        most = most if most <= packed.MAX_BOUND else source.bound
        return trace.new(List(), packed.sliced(trace, source, start, count, step, most))

    return _joined(trace, cell, run)


def splice(trace: Trace, cell: Container, span: Span | slice, other: Value) -> None:
    """`cell[span] = other`, for a list or tuple; `del cell[span]` if that is None."""
    if isinstance(span, slice) and is_fixed(trace, cell) and is_fixed(trace, other):
        items = list(packed.rows_in(trace.contents(cell)))
        if other is None:
            trace.python(items.__delitem__, span)
        else:
            trace.python(items.__setitem__, span, with_contents(trace, other, packed.rows_in))
        trace.set_contents(cell, tuple(items))
        return
    if span.step not in (None, 1):
        raise Unsupported("A slice with a step can change only a list whose length is known")
    start, count, _, _ = _extent(trace, span, atom_of(length(trace, cell)))
    end = number(trace.op("add", start, count), int)
    result = sliced(trace, cell, Span(None, number(start, int), None))
    extend(trace, result, () if other is None else other)
    extend(trace, result, sliced(trace, cell, Span(end, None, None)))
    trace.set_contents(cell, trace.contents(result))


def _extent(trace: Trace, span: Span | slice, count: Atom) -> tuple[Atom, Atom, int, float]:
    """A slice's first index, its number of items, its step, and a bound on that number."""
    is_known = isinstance(span, slice) and isinstance(count, Var)
    span = span if is_known else Span(span.start, span.stop, span.step)
    start, taken, step, most, _ = slices.resolved(trace, span, as_length(count), _ANY_LENGTH)
    return as_index(start), as_index(taken), step, most


def by_length(trace: Trace, action: Callable[[], Value], *inputs: Value) -> Value:
    """Run `action`; if it needs the length of a list in `inputs`, once for each length."""
    varying = list(_varying(trace, inputs))
    if not varying:
        return action()
    checkpoint = Checkpoint(trace)
    try:
        with trace.handling(UnknownLength):
            return action()
    except UnknownLength as unknown:
        cell = next((x for x in varying if x is unknown.cell), None)
        if cell is None:
            raise
        checkpoint.restore()
        whole = trace.flow.slots[cell]
        if any(
            isinstance(x, Packed) and x.bound > MAX_FORKS for _, x in cases_of(whole, trace.flow)
        ):
            raise

    def with_items(items: Callable[[], Value]) -> Value:
        trace.flow.slots[cell] = given = items()
        result = by_length(trace, action, *inputs)
        if trace.flow.slots[cell] is given:
            trace.flow.slots[cell] = whole
        return result

    def fork(contents: Items) -> Value:
        if not isinstance(contents, Packed):
            return with_items(lambda: contents)

        def first(count: int) -> tuple[Value, ...]:
            return tuple(packed.read(trace, contents, at) for at in range(count))

        most = int(contents.bound) if contents.row_buffer.schema != Schema() else 0
        cases: list[Case] = [
            (partial(trace.op, "eq", contents.length, n), partial(with_items, partial(first, n)))
            for n in range(most + 1)
        ]
        return trace.switch(cases[:-1], cases[-1][1])

    return with_contents(trace, cell, fork)


def _varying(trace: Trace, values: Iterable[Value]) -> Iterator[List]:
    for value in values:
        for _, case in cases_of(value, trace.flow):
            items = trace.flow.slots.get(case, ()) if isinstance(case, List) else case
            if isinstance(items, tuple):
                yield from _varying(trace, items)
            elif isinstance(case, List) and not isinstance(getattr(items, "length", 0), np.integer):
                yield case
