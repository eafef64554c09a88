"""The types that a name can have, gathered from several paths or several calls."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vecgpu.compiler.ir import BOOL, INT64, Var
from vecgpu.compiler.tracing import packed, schemas
from vecgpu.compiler.values import sparse
from vecgpu.compiler.values.flow import NO_FLOW, Flow
from vecgpu.compiler.values.kinds import (
    Array,
    Cell,
    Dict,
    List,
    Packed,
    Ref,
    Referent,
    Scalar,
    Set,
    Snapshot,
    Value,
)
from vecgpu.compiler.values.signatures import (
    PACKED,
    cases_of,
    cell_of,
    cells_in,
    children,
    fitted,
    nested_cases,
    signature,
)
from vecgpu.compiler.values.sparse import Sparse, Universe
from vecgpu.compiler.values.structure import NONE, STATE_CAPACITY, RowBuffer, Schema, Signature
from vecgpu.introspect.code import Stack
from vecgpu.introspect.plain import same

# Contents of more lengths than this are packed. A loop or the state packs them one sooner.
MAX_LENGTHS = 3
# A dict with more sets of keys than this is sparse.
_MAX_LAYOUTS = 2
_MAX_LOOSE_REFERENCES = 2

_RESIZABLE = ("list", "deque", "set")
_KEYED = ("list", "dict", "defaultdict")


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
        count = None if isinstance(contents, Sparse) else packed.length_of(contents)
        length = int(count) if isinstance(count, np.integer) else None
        self.length = length if self.is_first or length == self.length else None
        home = contents.row_buffer if isinstance(contents, Packed) and not contents.start else None
        self.row_buffer = home if self.is_first or home == self.row_buffer else None
        self.is_first = False
        return self != (before if self.is_unbounded else replace(before, capacity=self.capacity))

    def include(self, other: Rows) -> None:
        self.schema |= other.schema
        self.bound, self.capacity = max(self.bound, other.bound), max(self.capacity, other.capacity)
        self.length = self.length if self.length == other.length else None
        self.row_buffer = None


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
        """For a tuple or a sparse list, the schema that covers its items too."""
        if self.signature.family == "sparse":
            return schemas.covering(self.signature.detail.keys, NO_FLOW, known)
        if not self.varies:
            return schemas.covering(packed.rows_in(self.only), self.first_flow, known)
        return schemas.joined((part.schema() for part in self.parts), known)

    def universe(self) -> Universe | None:
        """For contents that could be sparse."""
        family, detail = self.signature
        if family == "tuple" and self.varies:
            items = (
                next(iter(x.variants.values())).only if len(x.variants) == 1 else None
                for x in self.parts
            )
            return sparse.universe_for(items, is_dict=False)
        if family == "tuple":
            return found.universe if (found := sparse.of(self.only)) else None
        if family == "entries":
            return sparse.universe_for(detail, is_dict=True)
        return detail if family == "sparse" else None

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
    # Whether these are the contents of a list or a dict, which are sparse if their keys vary.
    is_keyed: bool = False

    def schema(self) -> Schema:
        return Schema.union(variant.schema() for variant in self.variants.values())

    def fitted(self, value: Value) -> tuple[Signature, Value]:
        if self.keeps_objects and cell_of(value):
            return Signature("object", value), value
        return fitted(value, self.variants)

    def absorb(self, value: Value, flow: Flow) -> bool:
        """Widen the type to cover a value. Says whether it had to."""
        if self._has_already(value):
            return False
        widened = False
        for _, found in cases_of(value, flow):
            widened |= self._widen_universe(found, flow) or self._start_packing(found, flow)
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
                self._vary(variant)
                widened = True
            widened |= _absorb_parts(variant, case, flow)
        return widened

    def _has_already(self, value: Value) -> bool:
        """A quick test for most of a grid, and for most of what a join's contents hold."""
        seen = self.variants.get(signature(value)) if type(value) is Scalar else None
        if seen is None:
            return value is None and NONE in self.variants
        return seen.constant is None and (seen.varies or seen.only is value)

    def _vary(self, variant: Variant) -> None:
        first, variant.only, variant.varies = variant.only, None, True
        variant.parts = [self._part(variant.signature) for _ in children(first, variant.first_flow)]
        _absorb_parts(variant, first, variant.first_flow)

    def copy_out(self, cells: set[Cell]) -> None:
        """Hold copies of these cells, even where no other cell has their place."""
        for variant in self.variants.values():
            is_kept = not variant.varies and variant.signature.family not in ("constant", "object")
            if is_kept and not cells.isdisjoint(cells_in(variant.only, variant.first_flow)):
                self._vary(variant)
            for part in variant.parts:
                part.copy_out(cells)

    def _part(self, of: Signature) -> InferredType:
        is_contents, is_keyed = of.family in _RESIZABLE, of.family in _KEYED
        return InferredType({}, self.always_varies, is_contents, self.keeps_objects, is_keyed)

    def _is_sparse(self, contents: Value = None) -> bool:
        return isinstance(contents, Sparse) or any(x.family == "sparse" for x in self.variants)

    def _widen_universe(self, contents: Value, flow: Flow) -> bool:
        """Replace the variants for each set of keys by a sparse one, if it is time to."""
        if not (self.is_keyed or isinstance(contents, Sparse)) or not self.variants:
            return False
        if self.fitted(contents)[0] in self.variants or not (own := sparse.of(contents)):
            return False
        known = self._universes()
        if own.universe.is_dict:
            is_due = len(known) >= _MAX_LAYOUTS or self._is_sparse(contents)
        else:
            is_due = all(known) and (not self.always_varies or self._is_sparse(contents))
        universe = sparse.union([own.universe, *filter(None, known)]) if is_due else None
        if universe:
            self._make_sparse(universe, flow)
        return bool(universe)

    def _make_sparse(self, universe: Universe, flow: Flow) -> None:
        """A join then absorbs its values again. State and loops cannot, and keep their types."""
        key, count = Signature("sparse", universe), len(universe.keys)
        parts = [self._part(key) for _ in range(2 + count * universe.is_dict)]
        for old in list(self.variants.values()):
            if (own := old.universe()) and universe.covers(own):
                del self.variants[old.signature]
                for name, part in zip(own.keys[::-1], old.parts[::-1], strict=False):
                    if self.always_varies and universe.is_dict:
                        parts[2 + universe.keys.index(name)]._include(part)
        if self.always_varies:
            parts[0].absorb((Scalar(Var(BOOL), bool),) * count, flow)
            parts[1].absorb(
                (Scalar(Var(INT64), int),) * (0 if universe.is_ordered else count + 1), flow
            )
        self.variants[key] = Variant(key, None, flow, varies=True, parts=parts)

    def _include(self, other: InferredType) -> None:
        """Take over another's variants. Both always vary."""
        for key, theirs in other.variants.items():
            if (mine := self.variants.setdefault(key, theirs)) is theirs:
                continue
            mine.constant = mine.constant if same(mine.constant, theirs.constant) else None
            mine.is_linked |= theirs.is_linked
            mine.is_view |= theirs.is_view
            mine.invalidated = mine.invalidated or theirs.invalidated
            for path, cells in theirs.sources.items():
                mine.sources.setdefault(path, set()).update(cells)
            if mine.rows and theirs.rows:
                mine.rows.include(theirs.rows)
            for part, their_part in zip(mine.parts, theirs.parts, strict=True):
                part._include(their_part)
        if self.is_contents and (packed_variant := self.variants.get(PACKED)):
            assert packed_variant.rows is not None
            self._move_to(packed_variant.rows)
        elif self._is_sparse() and len(self.variants) > 1:
            universe = sparse.union([*filter(None, self._universes())])
            if universe:
                self._make_sparse(universe, NO_FLOW)

    def follow(self, wider: Iterable[Signature]) -> None:
        """Be sparse as a type that covers this one is, so as to share its layout."""
        for key in wider:
            is_new = key.family == "sparse" and key not in self.variants
            if is_new and any(map(key.detail.covers, filter(None, self._universes()))):
                self._make_sparse(key.detail, NO_FLOW)

    def _universes(self) -> list[Universe | None]:
        return [variant.universe() for variant in self.variants.values()]

    def _start_packing(self, contents: Value, flow: Flow) -> bool:
        """Replace the variants for each length by a packed one, if it is time to."""
        if PACKED in self.variants:
            return False
        if not isinstance(contents, Packed):
            if not self.is_contents or self.fitted(contents)[0] in self.variants:
                return False
            most = 1 if self._is_sparse(contents) else MAX_LENGTHS - self.always_varies
            if len(self.variants) < most and not has_many_references(contents, flow):
                return False
            if not schemas.covering(packed.possible_rows(contents), flow):
                return False
        rows = Rows(Schema())
        self._move_to(rows)
        rows.bound = max(rows.bound, packed.bound_of(contents))
        self.variants[PACKED] = Variant(PACKED, None, flow, varies=True, rows=rows)
        return True

    def _move_to(self, rows: Rows) -> None:
        """Let rows take the place of a list's other variants."""
        for key, variant in list(self.variants.items()):
            is_sparse = key.family == "sparse" and not key.detail.is_dict
            if (is_sparse or key.family == "tuple") and (
                schema := variant.item_schema(rows.schema)
            ):
                rows.absorb(
                    (None,) * (len(key.detail.keys) if is_sparse else key.detail), schema, False
                )
                rows.length = None if is_sparse else rows.length
                del self.variants[key]

    def _absorb_rows(self, contents: Value, flow: Flow) -> bool | None:
        """None if the items do not fit in rows."""
        rows = self.variants[PACKED].rows
        assert rows is not None
        if isinstance(contents, Packed):
            wider = rows.schema | contents.row_buffer.schema
            return rows.absorb(contents, wider, self.always_varies)
        items = packed.possible_rows(contents)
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
        return replace(self, variants=variants, keeps_objects=False)

    def was_rearranged(self) -> bool:
        """Whether it may have to absorb its earlier values again."""
        return any(x.rows or x.signature.family == "sparse" for x in self.all_variants())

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
    is_keyed = type(key) is List or isinstance(key, Dict)
    return InferredType({}, always_varies, isinstance(key, List | Set), keeps_objects, is_keyed)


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
