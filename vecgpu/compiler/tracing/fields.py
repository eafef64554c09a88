"""How the fields of objects by reference are stored: their schemas, loads and stores.

A field is a row. A list of varying length is stored there as a list of one number, its length,
and its items have rows of their own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import OutOfCapacity, Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.tracing import packed, schemas
from vecgpu.compiler.tracing.inferred_types import MAX_LENGTHS
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.sweeps import counting
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.flow import NO_FLOW, Flow
from vecgpu.compiler.values.heap import CLASS_BITS, UNSET, Arena, Heap, ListField
from vecgpu.compiler.values.kinds import List, Packed, Ref, Referent, Value, number
from vecgpu.compiler.values.signatures import cases_of, children, container, signature
from vecgpu.compiler.values.structure import Schema, Signature

_LISTS = ("list", "deque")
_LENGTH = schemas.of_value((0,), NO_FLOW)
# Another container has a layout for each of its sizes.
_MAX_LAYOUTS = 8


class Misfit(Unsupported):
    def __init__(self, cls: type, name: str) -> None:
        super().__init__(
            f"`{cls.__name__}` objects are kept by reference, so `.{name}` must be a number, a "
            f"string, such an object, an array or container of up to {schemas.MAX_WIDTH} numbers, "
            "or a list of those",
            "Keep it in the env",
        )


def row_of(trace: Trace, handle: Atom) -> Atom:
    return trace.op("shift_right", handle, CLASS_BITS)


# Schemas


def cover_all(heap: Heap, arena: Arena, contents: Mapping[str, Value], flow: Flow) -> None:
    """Widen the arena for one whole object."""
    for name, value in contents.items():
        cover(heap, arena, name, value, flow)
    for name in arena.fields.keys() - contents.keys():
        _widen(heap, arena, name, arena.fields[name] | UNSET)
    arena.has_objects = True


def cover(heap: Heap, arena: Arena, name: str, value: Value, flow: Flow) -> None:
    """Widen it for one field. The objects that were covered before may well lack that."""
    schema: Schema | None = arena.fields.get(name, UNSET if arena.has_objects else Schema())
    for _, case in cases_of(value, flow):
        key = signature(case)
        if schema and key.family in _LISTS:
            layouts = [x for _, x in cases_of(children(case, flow)[0], flow)]
            if name in arena.lists or _has_many_lengths(schema, key, layouts):
                schema = _cover_items(heap, arena, name, schema, layouts, flow)
                schema = schema and schema | Schema(((key, (_LENGTH,)),))
                continue
        schema = schema and schemas.covering([case], flow, schema)
    if not schema or any(_layouts(part) > _MAX_LAYOUTS for part in schema.nested()):
        raise Misfit(arena.cls, name)
    _widen(heap, arena, name, schema)


def _widen(heap: Heap, arena: Arena, name: str, schema: Schema) -> None:
    heap.revision += schema != arena.fields.get(name)
    arena.fields[name] = schema


def _layouts(schema: Schema) -> int:
    return sum(key.family in ("tuple", "entries", "sparse") for key, _ in schema.cases)


def _has_many_lengths(schema: Schema, key: Signature, layouts: list[Value]) -> bool:
    known = [x for own, parts in schema.cases if own == key for x, _ in parts[0].cases]
    lengths = {*(x.detail for x in known), *map(packed.bound_of, layouts)}
    is_long = max(lengths) > schemas.MAX_WIDTH // 2
    return is_long or len(lengths) >= MAX_LENGTHS or any(type(x) is not tuple for x in layouts)


def _cover_items(
    heap: Heap, arena: Arena, name: str, schema: Schema, layouts: list[Value], flow: Flow
) -> Schema | None:
    """The field's own schema, in which lists are then only their lengths."""
    old = arena.lists.get(name)
    items: Schema | None = old.schema if old else Schema()
    longest = max((len(x) for x in layouts if isinstance(x, tuple)), default=0)
    if old is None:
        spelt_out = [x for key, own in schema.cases if key.family in _LISTS for x in own[0].cases]
        items = Schema.union(part for _, parts in spelt_out for part in parts)
        longest = max([longest, *(key.detail for key, _ in spelt_out)])
        cases = ((key, (_LENGTH,) if key.family in _LISTS else own) for key, own in schema.cases)
        schema = Schema(tuple(cases))
    for layout in layouts:
        if isinstance(layout, Packed):
            items = items and items | layout.row_buffer.schema
        else:
            items = items and schemas.covering(packed.possible_rows(layout), flow, items)
    if items is None:
        return None
    new = arena.lists[name] = (old or ListField(items)).holding(items, longest)
    heap.revision += new != old
    arena.fields[name] = schema
    return schema


def admit(heap: Heap, name: str, values: Iterable[Value]) -> bool:
    """Cover the objects that an attribute leads to in Python. Says whether that widened it."""
    before = heap.revision
    try:
        for value in values if heap.families else ():
            _admit(heap, name, referents_in(value))
    except Unsupported as misfit:
        heap.misfit = misfit.reason, misfit.fix
        return True
    return heap.revision != before


def _admit(heap: Heap, name: str, referents: list[Referent]) -> None:
    for referent in referents:
        arena = heap.arena_for(referent.cls)
        cover_all(heap, arena, {} if arena.words else referent.fields, NO_FLOW)
    for cls, count in Counter(referent.cls for referent in referents).items():
        arena = heap.arenas[cls]
        arena.counts[name] = max(count, arena.counts.get(name, 0))
    for arena in heap.arenas.values():
        if (total := sum(arena.counts.values())) > arena.capacity:
            heap.reserve(arena, total)


def referents_in(value: Value) -> list[Referent]:
    found: dict[Referent, None] = {}
    pending: list[Any] = [value]
    while pending:
        thing = pending.pop()
        if not isinstance(thing, Referent):
            pending += () if thing is None else children(thing, NO_FLOW)
        elif thing not in found:
            found[thing] = None
            pending += thing.fields.values()
    return list(found)


# Loads and stores


def load(trace: Trace, cls: type, handle: Atom, name: str) -> Value:
    """Its cells are new."""
    arena, row = trace.captures.heap.arenas[cls], row_of(trace, handle)
    rows = arena.rows(name)
    value = schemas.decode(trace, rows.schema, (trace.load(x, row) for x in rows.columns))
    for _, case in cases_of(value, trace.flow) if name in arena.lists else ():
        if isinstance(case, List):
            # A row holds zeros for the cases that it is not.
            length, width = atom_of(*packed.rows_in(trace.contents(case))), arena.lists[name].width
            start = trace.copy(trace.op("mul", row, width))
            stored = Packed(arena.item_rows(name), length, width, start)
            trace.flow.slots[case] = packed.copied(trace, stored)
    return value


def store(trace: Trace, ref: Ref, name: str, value: Value) -> None:
    """The value must have been covered."""
    arena = trace.captures.heap.arenas[ref.cls]
    rows = arena.rows(name)

    def store_row(case: Value) -> None:
        for column, atom in zip(
            rows.columns, schemas.encode(trace, rows.schema, case), strict=True
        ):
            trace.store(column, row, atom)

    def store_list(cell: List, contents: Value) -> None:
        length = _store_items(trace, arena, name, row, packed.dense(trace, contents))
        store_row(trace.new(container(signature(cell)), (number(length, int),)))

    def store_case(case: Value) -> None:
        if isinstance(case, List):
            trace.dispatch(partial(store_list, case), trace.contents(case))
        else:
            _store_items(trace, arena, name, row, ())
            store_row(case)

    if rows.columns:
        row = row_of(trace, ref.handle)
        trace.dispatch(store_case, value) if name in arena.lists else store_row(value)


def _store_items(trace: Trace, arena: Arena, name: str, row: Atom, contents: Value) -> Atom:
    rows, width, length = arena.item_rows(name), arena.lists[name].width, packed.length_of(contents)
    message = f"a `{arena.cls.__name__}.{name}` has outgrown the kernel's capacity for it"
    is_full, attribute = trace.op("lt", width, length), f"{arena.name}.{name}"
    trace.leave_if(is_full, lambda: trace.fault(OutOfCapacity, message, attribute=attribute))
    start = trace.op("mul", row, width)
    packed.copy_into(trace, rows, contents, start)
    # What is left over would keep its objects from being collected.
    for column, _ in rows.handles:
        with counting(trace, trace.op("sub", width, length)) as at:
            trace.store(column, trace.op("add", trace.op("add", start, length), at), np.int64(0))
    return length
