"""The types that a name can have, gathered from several paths or several calls."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vecgpu.compiler.ir import Var
from vecgpu.compiler.tracing import packed, schemas
from vecgpu.compiler.values.flow import NO_FLOW, Flow
from vecgpu.compiler.values.kinds import (
    Array,
    Cell,
    List,
    Packed,
    Ref,
    Referent,
    Set,
    Snapshot,
    Value,
)
from vecgpu.compiler.values.signatures import (
    PACKED,
    cases_of,
    cell_of,
    children,
    fitted,
    nested_cases,
    signature,
)
from vecgpu.compiler.values.structure import NONE, STATE_CAPACITY, RowBuffer, Schema, Signature
from vecgpu.introspect.code import Stack
from vecgpu.introspect.plain import same

# Contents of more lengths than this are packed. A loop or the state packs them one sooner.
MAX_LENGTHS = 3
_MAX_LOOSE_REFERENCES = 2

_RESIZABLE = ("list", "deque", "set")


@dataclass
class Rows:
    """What a packed variant has to hold."""

    schema: Schema
    bound: float = 0
    # What is set aside in state, if no bound is proved.
    capacity: int = STATE_CAPACITY
    times_raised: int = 0
    # The one row buffer that all its values were on, which can then go on holding them.
    row_buffer: RowBuffer | None = None
    # The one length that all its values had.
    length: int | None = None
    is_first: bool = True

    @property
    def is_unbounded(self) -> bool:
        return math.isinf(self.bound)

    def absorb(self, contents: Value, schema: Schema, may_recur: bool) -> bool:
        before, bound = replace(self), packed.bound_of(contents)
        is_packed = isinstance(contents, Packed)
        if bound > self.bound:
            # A bound that rises from pass to pass is no bound.
            self.times_raised += is_packed and may_recur
            self.bound = math.inf if self.times_raised > 1 or bound > packed.MAX_BOUND else bound
        while not is_packed and self.capacity < bound:
            self.capacity *= 2
        self.schema = schema
        count = packed.length_of(contents)
        length = None if isinstance(count, Var) else int(count)
        self.length = length if self.is_first or length == self.length else None
        home = contents.row_buffer if isinstance(contents, Packed) and not contents.start else None
        self.row_buffer = home if self.is_first or home == self.row_buffer else None
        self.is_first = False
        return self != (before if self.is_unbounded else replace(before, capacity=self.capacity))


@dataclass(eq=False)
class Variant:
    """One signature of an inferred type. Until it `varies`, `only` is the one value seen."""

    signature: Signature
    only: Value
    first_flow: Flow
    varies: bool = False
    parts: list[InferredType] = field(default_factory=list)
    # The cells that this one is copied from on each path, and where one was invalidated.
    sources: dict[int, set[Cell]] = field(default_factory=dict)
    invalidated: Stack | None = None
    rows: Rows | None = None
    # The one integer that state has been seen to hold, and whether the code was compiled for it.
    constant: int | np.integer[Any] | None = None
    is_pinned: bool = False
    # Whether state records which object this is, and whether that takes an offset and strides.
    is_linked: bool = False
    is_view: bool = False

    def item_schema(self, known: Schema) -> Schema | None:
        """For a tuple, the schema that covers its items too."""
        if not self.varies:
            return schemas.covering(packed.rows_in(self.only), self.first_flow, known)
        return schemas.joined((part.schema() for part in self.parts), known)

    def schema(self) -> Schema:
        if not self.varies:
            return schemas.of_value(self.only, self.first_flow)
        parts = (part.schema() for part in self.parts)
        return schemas.of_parts(self.signature, parts, self.invalidated is not None)


@dataclass(eq=False)
class InferredType:
    """Every signature that one name, or one part of a container, has been seen to have."""

    variants: dict[Signature, Variant] = field(default_factory=dict)
    # A value cannot be remembered from one call or round to the next, unless its signature is.
    always_varies: bool = False
    # Whether these are the contents of a container, which are packed if their length varies.
    is_contents: bool = False
    # Whether objects stay themselves, as cases of a union, and are not copied into a new one.
    keeps_objects: bool = False

    def schema(self) -> Schema:
        return Schema.union(variant.schema() for variant in self.variants.values())

    def fitted(self, value: Value) -> tuple[Signature, Value]:
        if self.keeps_objects and cell_of(value):
            return Signature("object", value), value
        return fitted(value, self.variants)

    def absorb(self, value: Value, flow: Flow) -> bool:
        """Widen the type to cover a value. Says whether it had to."""
        if value is None and NONE in self.variants:  # most of a grid
            return False
        widened = False
        for _, found in cases_of(value, flow):
            widened |= self._start_packing(found, flow)
            key, case = self.fitted(found)
            if key is PACKED and (has_widened := self._absorb_rows(case, flow)) is not None:
                widened |= has_widened
                continue
            key = signature(case) if key is PACKED else key
            variant = self.variants.get(key)
            if variant is None:
                variant = self.variants[key] = Variant(key, case, flow)
                variant.constant = case if isinstance(case, int | np.integer) else None
                widened = True
            if variant.constant is not None and not same(variant.constant, case):
                variant.constant = None
                widened |= variant.is_pinned
            if key.family in ("constant", "object"):
                continue
            widened |= _absorb_origin(variant, case)
            if not variant.varies:
                if not self.always_varies and same(variant.only, case):
                    continue
                first, variant.only, variant.varies = variant.only, None, True
                is_contents = key.family in _RESIZABLE
                variant.parts = [
                    InferredType({}, self.always_varies, is_contents, self.keeps_objects)
                    for _ in children(first, flow)
                ]
                _absorb_parts(variant, first, variant.first_flow)
                widened = True
            widened |= _absorb_parts(variant, case, flow)
        return widened

    def _start_packing(self, contents: Value, flow: Flow) -> bool:
        """Replace the variants for each length by a packed one, if it is time to."""
        if PACKED in self.variants:
            return False
        if not isinstance(contents, Packed):
            is_new = self.is_contents and signature(contents) not in self.variants
            is_due = len(self.variants) >= MAX_LENGTHS - self.always_varies
            if not is_new or not (is_due or has_many_references(contents, flow)):
                return False
            if not schemas.covering(packed.rows_in(contents), flow):
                return False
        rows = Rows(Schema())
        for key, variant in list(self.variants.items()):
            if key.family == "tuple" and (schema := variant.item_schema(rows.schema)):
                rows.absorb((None,) * key.detail, schema, False)
                del self.variants[key]
        rows.bound = max(rows.bound, packed.bound_of(contents))
        self.variants[PACKED] = Variant(PACKED, None, flow, varies=True, rows=rows)
        return True

    def _absorb_rows(self, contents: Value, flow: Flow) -> bool | None:
        """None if the items do not fit in rows."""
        rows = self.variants[PACKED].rows
        assert rows is not None
        if isinstance(contents, Packed):
            wider = rows.schema | contents.row_buffer.schema
            return rows.absorb(contents, wider, self.always_varies)
        items = packed.rows_in(contents)
        schema = schemas.covering(items, flow, rows.schema)
        if schema is None:
            return None
        schemas.freeze(items, flow)
        return rows.absorb(contents, schema, self.always_varies)

    def copy(self) -> InferredType:
        """The same signatures, without what was learnt about aliases."""
        variants = {}
        for key, v in self.variants.items():
            parts, rows = [x.copy() for x in v.parts], v.rows and replace(v.rows, row_buffer=None)
            variants[key] = replace(
                v, first_flow=NO_FLOW, parts=parts, sources={}, invalidated=None, rows=rows
            )
        return InferredType(variants, self.always_varies, self.is_contents)

    def all_rows(self) -> Iterator[Rows]:
        return (variant.rows for variant in self.all_variants() if variant.rows)

    def all_variants(self) -> Iterator[Variant]:
        """Its own, and those of their parts."""
        yield from self.variants.values()
        for variant in self.variants.values():
            for part in variant.parts:
                yield from part.all_variants()


def has_many_references(items: Value, flow: Flow) -> bool:
    """Whether a list's items are better kept in rows, whatever their number does."""
    is_long = type(items) is tuple and len(items) > _MAX_LOOSE_REFERENCES
    return is_long and any(isinstance(x, Ref | Referent) for x in nested_cases(items, flow))


def inferred_type_for(
    key: Hashable, always_varies: bool = False, keeps_objects: bool = False
) -> InferredType:
    """An empty type for one of a flow's slots."""
    return InferredType({}, always_varies, isinstance(key, List | Set), keeps_objects)


def _absorb_origin(variant: Variant, value: Value) -> bool:
    before = variant.is_linked, variant.is_view
    variant.is_linked |= isinstance(value, Snapshot) and value.has_spawned
    if isinstance(value, np.ndarray):
        is_part = isinstance(value.base, np.ndarray) and value.base.size != value.size
        variant.is_view |= is_part or not value.flags.c_contiguous
    elif isinstance(value, Array):
        variant.is_view |= value.is_view
    matters = variant.is_linked or isinstance(value, Array)
    return matters and before != (variant.is_linked, variant.is_view)


def _absorb_parts(variant: Variant, value: Value, flow: Flow) -> bool:
    cell = cell_of(value)
    if cell is not None:
        variant.sources.setdefault(flow.serial, set()).add(cell)
        variant.invalidated = flow.invalidated.get(cell, variant.invalidated)
    parts = zip(variant.parts, children(value, flow), strict=True)
    return sum(inferred.absorb(part, flow) for inferred, part in parts) > 0


class Aliases:
    """Which variants may be one object with each other, or with an older cell.

    The copies that stand for them get those relations in `may_alias`.
    """

    def __init__(self, born_before: float) -> None:
        self._born_before = born_before
        self.pairs: set[tuple[Variant, Variant | Cell]] = set()
        self.invalidated: dict[Variant, Stack] = {}

    def update(self, inferred_types: dict[Hashable, InferredType]) -> bool:
        """Take in the sources that the types have absorbed. Says whether any relation is new."""
        before = len(self.pairs), len(self.invalidated)
        holders: dict[tuple[int, Cell], list[Variant]] = {}
        for root in inferred_types.values():
            for variant in root.all_variants():
                for path, cells in variant.sources.items():
                    for cell in cells:
                        holders.setdefault((path, cell), []).append(variant)
                if variant.invalidated is not None:
                    self.invalidated[variant] = variant.invalidated
                variant.sources = {}
        for (path, cell), variants in holders.items():
            for alias in (cell, *cell.may_alias):
                others: list[Variant | Cell] = [*holders.get((path, alias), ())]
                if alias.born < self._born_before:
                    others.append(alias)
                self.pairs.update((a, b) for a in variants for b in others if a is not b)
        return before != (len(self.pairs), len(self.invalidated))

    def apply(self, copies: dict[Variant, Cell], flow: Flow) -> None:
        for variant, other in self.pairs:
            alias = other if isinstance(other, Cell) else copies.get(other)
            if variant in copies and alias is not None:
                copies[variant].may_alias.add(alias)
                alias.may_alias.add(copies[variant])
        for variant, written_at in self.invalidated.items():
            if variant in copies:
                flow.invalidated[copies[variant]] = written_at
