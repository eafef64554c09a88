"""State that a layout could hold, but that a kernel must not have."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator

import numpy as np

from vecgpu.compiler.diagnostics import TooLarge, Unsupported, UnsupportedAlias, for_objects
from vecgpu.compiler.env import layout
from vecgpu.compiler.env.interface import OPTIONS
from vecgpu.compiler.env.state import Phase, StateTypes
from vecgpu.compiler.tracing.captures import Captures
from vecgpu.compiler.tracing.inferred_types import InferredType, Variant
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import boxes
from vecgpu.compiler.values.heap import BecomesReferenced, Heap
from vecgpu.compiler.values.kinds import ROW_OWNER, Cell, Cycle, Instance, Symbolic, Value, kind_of
from vecgpu.compiler.values.signatures import cases_of, cells_in, children
from vecgpu.compiler.values.stand_ins import Coded, StandIn
from vecgpu.compiler.values.structure import Schema, Signature
from vecgpu.introspect.code import Stack
from vecgpu.introspect.plain import is_plain

MAX_COLUMNS = 400
_OBJECTS = ("instance", "ref")


def check_objects(captures: Captures, name: str, inferred: InferredType) -> None:
    """An object that is stored as a mere tag must be the same one for every copy."""
    heap = captures.heap
    for variant in inferred.all_variants():
        thing, (family, detail) = variant.only, variant.signature
        if family == "instance" and issubclass(detail, StandIn):
            raise Unsupported(f"`self.{name}` keeps part of a pandas frame", "Keep its `.values`")
        rows = variant.rows.schema.nested() if variant.rows else ()
        for kind in (detail, *(key.detail for schema in rows for key, _ in schema.cases)):
            if isinstance(kind, type) and issubclass(kind, Coded) and not kind.is_lasting:
                raise Unsupported(f"`self.{name}` keeps a string of a frame that you can change")
        if family in ("set", "dict", "defaultdict") and _has_object_keys(variant):
            raise Unsupported(
                f"`self.{name}` keeps objects as keys or in a set", "Use named tuples"
            )
        if kind_of(thing) is Cycle and (classes := classes_of(heap, inferred.all_variants())):
            raise BecomesReferenced(classes)
        if family != "object" or isinstance(thing, Symbolic) or is_plain(thing):
            continue
        if captures.is_shared_record(thing):
            captures.subject.share([thing])
        elif not _is_only_code(thing):
            raise layout.unstorable(name, thing)


def _is_only_code(thing: object) -> bool:
    if isinstance(thing, np.ufunc):
        return getattr(np, thing.__name__, None) is thing
    return inspect.isfunction(thing) and not thing.__closure__


def _has_object_keys(container: Variant) -> bool:
    """Once stored, such an object is only its fields, which have no hash."""
    contents = container.parts[0]
    keys = [x.rows.schema for x in contents.variants.values() if x.rows]
    if container.signature.family != "set":
        keys = [pair[0] for schema in keys for _, pair in schema.cases]
    elif any(x.signature.family in _OBJECTS for x in contents.all_variants()):
        return True
    return any(x.family in _OBJECTS for key in keys for y in key.nested() for x, _ in y.cases)


def classes_of(heap: Heap, variants: Iterable[Variant], is_needed: bool = False) -> list[type]:
    """Those that could go by reference."""
    keys = (variant.signature for variant in variants)
    return heap.referable((key.detail for key in keys if key.family == "instance"), is_needed)


def alias_in_state(heap: Heap, phase: Phase, written_at: Stack) -> Unsupported:
    """For state that was written under another name. References or boxes may remove that."""

    def is_invalidated(variant: Variant) -> bool:
        inner = (x for part in variant.parts for x in part.all_variants())
        return not phase.aliases.invalidated.keys().isdisjoint([variant, *inner])

    why = UnsupportedAlias(written_at)
    if classes := classes_of(heap, filter(is_invalidated, phase.variants()), is_needed=True):
        return for_objects(why, classes)
    shapes = _unboxed_shapes(heap, filter(is_invalidated, _boxable_items(phase)))
    return boxes.for_shape(why, shapes[0]) if shapes else why


def _unboxed_shapes(heap: Heap, items: Iterable[Variant]) -> list[boxes.BoxShape]:
    layouts = (key for item in items for key in item.parts[0].variants if key.family != "sparse")
    shapes = (tuple(detail) if family == "entries" else detail for family, detail in layouts)
    return [shape for shape in shapes if shape and shape not in heap.boxed]


def _boxable_items(phase: Phase) -> Iterator[Variant]:
    """The dicts in any list, and the lists in one whose length varies."""
    for holder in phase.variants():
        layouts = holder.parts[0].variants if holder.signature.family in ("list", "deque") else {}
        wanted = [Signature("dict"), *[Signature("list")] * (len(layouts) > 1)]
        for item in (part for x in layouts.values() for part in x.parts):
            yield from (item.variants[key] for key in wanted if key in item.variants)


def check_width(slots: Iterable[layout.Slot], types: StateTypes) -> None:
    """Each column is an argument of the kernel, and thousands take minutes to build."""
    own = (set(layout.columns(slot)) - set(layout.origin_columns(slot)) for slot in slots)
    if sum(map(len, own)) > MAX_COLUMNS:
        lists = (x for x in types.stored.variants() if x.signature.family == "list")
        if classes := classes_of(types.heap, (x for v in lists for x in v.parts[0].all_variants())):
            raise BecomesReferenced(classes)
        raise TooLarge(
            f"Its state exceeds the limit of {MAX_COLUMNS} separate numbers and arrays",
            "Keep many objects' fields together in NumPy arrays",
        )


def check_cycles(trace: Trace) -> None:
    """As values, objects that lead back to themselves have no end."""
    flow = trace.flow

    def is_in_cycle(start: Instance) -> bool:
        pending = list(children(start, flow))
        seen: set[Cell] = set()
        while pending and start not in seen:
            for _, case in cases_of(pending.pop(), flow):
                if not isinstance(case, Cell) or case not in seen:
                    pending += children(case, flow)
                    seen.update([case] if isinstance(case, Cell) else ())
        return start in seen

    cyclic = (x for x in flow.slots if isinstance(x, Instance) and is_in_cycle(x))
    if classes := trace.captures.heap.as_values(cyclic):
        raise BecomesReferenced(classes)


def check_kept(trace: Trace, values: Iterable[Value], stored: Phase) -> None:
    """State may hold a copy of what was read from an object's field."""
    for watcher in trace.objects.watchers.values():
        cells = list(cells_in(tuple(values), trace.flow))
        watcher.check_state(
            cells, _signatures_in(x.rows.schema for x in stored.variants() if x.rows)
        )


def name_with_unknown_link(types: StateTypes, constants_in_rows: set[Signature]) -> str | None:
    """Rows keep no identities, so state must not be one object with another by way of a row."""
    stored = types.stored
    in_fields = _signatures_in(x.schema for y in types.heap.arenas.values() for x in y.row_buffers)
    by_row = _aliased_by_row(stored)
    holders = set(constants_in_rows)
    for name, inferred in stored.inferred_types.items():
        in_rows = _signatures_in(rows.schema for rows in inferred.all_rows())
        keys = (*in_rows, *(variant.signature for variant in inferred.all_variants()))
        in_rows |= in_fields if any(key.family == "ref" for key in keys) else set()
        from_python = any((name, key.family) in stored.aliased for key in in_rows)
        if in_rows & constants_in_rows or (from_python and name != OPTIONS):
            return str(name)
        holders |= in_rows
    for name, inferred in stored.inferred_types.items():
        own = {variant.signature for variant in inferred.all_variants() if variant in by_row}
        if own & holders:
            return str(name)
        holders |= own
    return None


def check_objects_in_rows(types: StateTypes) -> None:
    """An object that is in a row and elsewhere too keeps its identity only by reference."""
    stored = types.stored
    classes = classes_of(types.heap, _aliased_by_row(stored))
    seen: set[type] = set()
    for name, inferred in stored.inferred_types.items():
        for rows in inferred.all_rows():
            own = {key.detail for key in rows.schema.signatures if key.family == "instance"}
            is_aliased = (name, "instance") in stored.aliased
            classes += types.heap.referable(own if is_aliased else own & seen)
            seen |= own
    if classes:
        raise BecomesReferenced(classes)


def check_items_in_rows(types: StateTypes) -> None:
    """The same for a dict or a list, which goes by reference in a box."""
    by_row = _aliased_by_row(types.stored)
    plain = Signature("dict"), Signature("list")
    items = (x for x in types.stored.variants() if x in by_row and x.signature in plain)
    for shape in _unboxed_shapes(types.heap, items):
        raise boxes.for_shape(Unsupported("An item of a list has a second name"), shape)


def _aliased_by_row(stored: Phase) -> set[Variant]:
    return {x for x, y in stored.aliases.pairs if isinstance(y, Cell) and y.owner == ROW_OWNER}


def _signatures_in(schemas: Iterable[Schema]) -> set[Signature]:
    return {key for schema in schemas for key in schema.signatures}


def check_options(stored: Phase) -> None:
    """The caller can change a list or an array in the options after `reset` has kept it."""
    given = set(stored.inferred_types.get(OPTIONS, InferredType()).all_variants())
    if any(one not in given and other in given for one, other in stored.aliases.pairs):
        raise Unsupported("`reset` keeps a part of its options", "Keep a copy")


def check_identities(stored: Phase) -> None:
    """Each place in the state gets an object of its own back, though two may have had one."""
    seen: set[Signature] = set()
    for name, inferred in stored.inferred_types.items():
        in_rows = _signatures_in(rows.schema for rows in inferred.all_rows())
        for key in (*(x.signature for x in inferred.all_variants()), *in_rows):
            is_coded = isinstance(key.detail, type) and issubclass(key.detail, Coded)
            if is_coded and key.detail.has_identity and (key in seen or key in in_rows):
                reason = f"`self.{name}` may hold a surface that has a second name"
                raise Unsupported(reason, "Make it in `render`", attribute=str(name))
            seen.add(key)
