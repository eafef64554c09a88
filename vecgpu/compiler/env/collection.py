"""The arenas as state, and the collection of the rows whose objects nothing leads to any more."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.env.layout import Case, Slot
from vecgpu.compiler.ir import BOOL, INT64, Atom, Memory
from vecgpu.compiler.tracing import fields
from vecgpu.compiler.tracing.sweeps import Register, as_long_as, counting, scratch, when
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.heap import CLASSES, HEAP, MADE, Arena, Heap
from vecgpu.compiler.values.signatures import PACKED
from vecgpu.introspect.records import family_of

# As many objects as one call may make and drop again, before an arena has to grow.
_TEMPORARIES = 64

Slots = Mapping[str, Slot]


class Root(NamedTuple):
    """A column of handles in the state. `length` says how many count, if not all do."""

    column: Memory
    length: Memory | None
    family: type
    can_grow: bool = False


def roots(slots: Slots) -> Iterator[Root]:
    return _roots(slot for name, slot in slots.items() if name != HEAP)


def _roots(slots: Iterable[Slot]) -> Iterator[Root]:
    for case in (case for slot in slots for case in slot.cases):
        if case.signature.family == "ref" and case.column:
            yield Root(case.column, None, family_of(case.signature.detail))
        if rows := case.row_buffer:
            can_grow = rows.grows_with is not None
            yield from (Root(x, case.column, family, can_grow) for x, family in rows.handles)
        yield from _roots(case.parts)


def names_in(slots: Slots) -> set[str]:
    """The state that has handles. The host writes it only all together, with the arenas."""
    return {x for x in slots if any(roots({x: slots[x]}))} | {HEAP} if HEAP in slots else set()


def reserve(heap: Heap, slots: Slots, made: Iterable[type] = (), method: str = "") -> None:
    """A class that can have any number of objects gets a row for each place that can hold one."""
    found = set(roots(slots))
    for arena in heap.arenas.values():
        own = [root for root in found if root.family is family_of(arena.cls)]
        arena.is_many |= (method == "step" and arena.cls in made) or any(x.can_grow for x in own)
        if arena.is_many:
            heap.reserve(arena, sum(root.column.size for root in own) + _TEMPORARIES)


def add_to(slots: dict[str, Slot], heap: Heap) -> None:
    """Lay out the arenas, if there are any."""
    if heap.misfit:
        raise Unsupported(*heap.misfit)
    reserve(heap, slots)
    cases = [Case(PACKED, MADE)]
    for arena in filter(lambda x: x.has_rows, heap.arenas.values()):
        columns = filter(None, (arena.free_count, arena.free_rows, arena.words))
        cases += (Case(PACKED, column) for column in columns)
        cases += (Case(PACKED, row_buffer=rows) for rows in arena.row_buffers)
    if heap.arenas:
        slots[HEAP] = Slot(tuple(cases), None, None)


def collect(trace: Trace, slots: Slots) -> None:
    """Once the state is stored, free what it does not lead to, if an arena is half full."""
    arenas = trace.captures.heap.arenas
    if not all(arenas[cls].has_rows for cls in trace.objects.made):
        trace.store(MADE, 0, trace.copy(trace.objects.serial))
    stored = [arena for arena in arenas.values() if arena.has_rows]
    is_short = (
        trace.op("lt", trace.load(arena.free_count), arena.capacity // 2)
        for arena in stored
        if arena.cls in trace.objects.made
    )
    when(trace, trace.any(*is_short), partial(_collect, trace, stored, dict.fromkeys(roots(slots))))


def _collect(trace: Trace, stored: list[Arena], found: Iterable[Root]) -> None:
    """Mark and sweep. A handle left over from a type that a name no longer has does no harm."""
    inner = {x.cls: [c for rows in x.row_buffers for c, _ in rows.handles] for x in stored}
    columns = [*(root.column for root in found), *(c for own in inner.values() for c in own)]
    pending, height = scratch(INT64, sum(x.size for x in columns)), Register(trace, 0)
    marks = {arena.cls: scratch(BOOL, arena.capacity) for arena in stored}

    def push(column: Memory, at: Atom) -> None:
        trace.store(pending, height.get(), trace.load(column, at))
        height.add(1)

    def mark(arena: Arena, row: Atom) -> None:
        def first_visit() -> None:
            trace.store(marks[arena.cls], row, np.True_)
            for column in inner[arena.cls]:
                with trace.repeat(width := column.size // arena.capacity) as at:
                    push(column, trace.op("add", trace.op("mul", row, width), at))

        when(trace, trace.negate(trace.load(marks[arena.cls], row)), first_visit)

    for memory in marks.values():
        with trace.repeat(memory.size) as row:
            trace.store(memory, row, np.False_)
    for root in found:
        if root.length is None:
            push(root.column, np.int64(0))
            continue
        with counting(trace, trace.load(root.length)) as at:
            push(root.column, at)
    with as_long_as(trace, lambda: trace.op("lt", 0, height.get())):
        height.add(-1)
        handle = trace.load(pending, height.get())
        number, index = trace.op("bit_and", handle, CLASSES - 1), fields.row_of(trace, handle)
        for arena in stored:
            when(trace, trace.op("eq", number, arena.number), partial(mark, arena, index))
    for arena in stored:
        count = Register(trace, 0)
        with trace.repeat(arena.capacity) as at:
            # The first rows come out on top, so those in use stay close together.
            unused = trace.op("sub", arena.capacity - 1, at)
            trace.store(arena.free_rows, count.get(), unused)
            count.add(trace.cast(trace.negate(trace.load(marks[arena.cls], unused)), INT64))
        trace.store(arena.free_count, 0, count.get())
