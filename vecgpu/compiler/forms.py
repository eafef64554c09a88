"""The types that a name can have, gathered from several paths or several calls."""

from __future__ import annotations

import enum
import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from vecgpu.compiler import packed, schemas
from vecgpu.compiler.diagnostics import Stack
from vecgpu.compiler.flow import NO_FLOW, Flow
from vecgpu.compiler.ir import Var
from vecgpu.compiler.values import (
    Array,
    Cell,
    Container,
    DefaultDict,
    Deque,
    Dict,
    Dropped,
    Entries,
    Instance,
    Lazy,
    List,
    Numeral,
    Packed,
    Raised,
    Resident,
    Scalar,
    Set,
    Snapshot,
    Union,
    Unusable,
    Value,
    is_kernel_dtype,
    is_number,
    is_tuple,
    kind_of,
    same,
)

# Contents of more lengths than this are packed. A loop or the state packs them one sooner.
MAX_LENGTHS = 3

Family = Literal[
    "number", "array", "tuple", "entries", "constant", "object",
    "packed", "numeral", "list", "deque", "set", "dict", "defaultdict", "instance",
]  # fmt: skip

_CONTAINERS: dict[type, Family] = {list: "list", set: "set", dict: "dict"}
_RESIZABLE = ("list", "deque", "set")
_VARIES = object()


class Signature(NamedTuple):
    """Values with one signature can share one set of variables."""

    family: Family
    detail: Any = None


PACKED = Signature("packed")
NUMERAL = Signature("numeral")
_DIGITS = re.compile("0|-?[1-9][0-9]{0,17}")


def signature(value: Value) -> Signature:
    """The signature of a traced value, or of the plain Python object that it stands for."""
    if isinstance(value, Scalar):
        return Signature("number", value.kind)
    if is_number(value):
        return Signature("number", type(value))
    if isinstance(value, Array) or (type(value) is np.ndarray and is_kernel_dtype(value.dtype)):
        return Signature("array", (value.dtype, value.shape))
    if is_tuple(value):
        return Signature("tuple", len(value) if type(value) is tuple else type(value))
    if kind_of(value) in _CONTAINERS:
        return Signature(_CONTAINERS[kind_of(value)])
    if kind_of(value) is Counter or kind_of(value) is defaultdict:
        factory = getattr(value, "default_factory", None)
        if isinstance(factory, type) or kind_of(value) is Counter:
            return Signature("defaultdict", factory)
    if kind_of(value) is deque:
        return Signature("deque", value.maxlen)
    if isinstance(value, Instance | Snapshot):
        return Signature("instance", kind_of(value))
    if isinstance(value, Entries):
        return Signature("entries", value.keys)
    if isinstance(value, Packed | Numeral):
        return PACKED if isinstance(value, Packed) else NUMERAL
    if value is None or isinstance(
        value, str | bytes | enum.Enum | np.dtype | Unusable | Raised | Resident | Dropped
    ):
        return Signature("constant", (type(value), value))
    return Signature("object", id(value))


def fitted(value: Value, known: Collection[Signature]) -> tuple[Signature, Value]:
    """Which of the known signatures stands for a value, and the value as that takes it."""
    key = signature(value)
    if key not in known:
        if PACKED in known and key.family in ("tuple", "entries"):
            return PACKED, value
        if NUMERAL in known and type(value) is str and _DIGITS.fullmatch(value):
            return NUMERAL, Numeral(int(value))
    return key, value


def children(value: Value, flow: Flow) -> tuple[Value, ...]:
    """A container's parts. A list or dict has one: its contents, which may be a union."""
    parts: tuple[Value, ...] = ()
    if is_tuple(value):
        parts = value
    elif isinstance(value, Entries):
        parts = value.values
    elif isinstance(value, Numeral):
        parts = (value.value,)
    elif isinstance(value, Container):
        parts = (flow.contents(value),)
    elif type(value) in (list, deque, set):
        parts = (tuple(value),)
    elif signature(value).family in ("dict", "defaultdict"):
        parts = (Entries(tuple(value), tuple(value.values())),)
    elif isinstance(value, Snapshot):
        parts = children(value.fields, flow)
    return tuple(map(forced, parts))


def assembled(key: Signature, parts: tuple[Value, ...], flow: Flow) -> Value:
    """A new value with this signature and these children."""
    family, detail = key
    cell: Container
    match family:
        case "tuple":
            return tuple.__new__(detail, parts) if isinstance(detail, type) else parts
        case "entries":
            return Entries(detail, parts)
        case "numeral":
            return Numeral(parts[0])
        case "deque":
            cell = Deque(detail)
        case "defaultdict":
            cell = DefaultDict(detail)
        case "instance":
            cell = Instance(detail)
        case _:
            cell = List() if family == "list" else Set() if family == "set" else Dict()
    flow.slots[cell] = parts[0]
    return cell


def assembled_plain(key: Signature, parts: tuple[Any, ...]) -> Any:
    """The Python object with this signature and these children."""
    family, detail = key
    match family:
        case "tuple":
            return assembled(key, parts, NO_FLOW)
        case "entries":
            return dict(zip(detail, parts, strict=True))
        case "deque":
            return deque(parts[0], detail)
        case "defaultdict":
            return defaultdict(detail, parts[0]) if detail else Counter(dict(parts[0]))
        case "instance":
            return Snapshot(detail, parts[0])
    kinds: dict[str, type] = {"list": list, "set": set, "dict": dict, "numeral": str}
    return kinds[family](parts[0])


def forced(value: Value) -> Value:
    return value.get() if isinstance(value, Lazy) else value


def cases_of(value: Value, flow: Flow) -> list[tuple[Any, Value]]:
    """The guards and values that are possible on this path."""
    if not isinstance(value, Union):
        return [(np.True_, value)]
    possible = [case for case in value.cases if flow.facts.get(case[0]) is not False]
    certain = [case for case in possible if flow.facts.get(case[0]) or len(possible) == 1]
    return [(np.True_, certain[0][1])] if certain else possible or list(value.cases)


def cell_of(value: Value) -> Cell | None:
    if isinstance(value, Array):
        return value.buffer
    return value if isinstance(value, Container) else None


@dataclass
class Rows:
    """What a packed variant has to hold."""

    schema: schemas.Schema
    bound: float = 0
    # What is set aside in state, if no bound is proved.
    room: int = 0
    times_raised: int = 0
    # The one shelf that all its values were on, which can then go on holding them.
    shelves: frozenset[packed.Shelf | None] = frozenset()
    lengths: frozenset[int | None] = frozenset()

    @property
    def length(self) -> int | None:
        """The one length that all its values had."""
        return next(iter(self.lengths), None)

    @property
    def is_unbounded(self) -> bool:
        return math.isinf(self.bound)

    def absorb(self, contents: Value, schema: schemas.Schema, may_recur: bool) -> bool:
        before, bound = replace(self), packed.bound_of(contents)
        is_packed = isinstance(contents, Packed)
        if bound > self.bound:
            # A bound that rises from pass to pass is no bound.
            self.times_raised += is_packed and may_recur
            self.bound = math.inf if self.times_raised > 1 or bound > packed.MAX_BOUND else bound
        while not is_packed and self.room < bound:
            self.room = max(2 * self.room, packed.STATE_ROOM)
        self.schema = schema
        length = packed.length_of(contents)
        self.lengths = _sole(self.lengths, None if isinstance(length, Var) else int(length))
        self.shelves = _sole(
            self.shelves, contents.shelf if is_packed and not contents.start else None
        )
        return self != before


def _sole(seen: frozenset[Any], new: Any) -> frozenset[Any]:
    """The one thing that has been seen, or None once there are several."""
    return frozenset([new if seen <= {new} else None])


@dataclass(eq=False)
class Variant:
    """One signature within a form. While only one value has been seen, `only` is that value."""

    signature: Signature
    only: Value
    first_flow: Flow
    parts: list[Form] = field(default_factory=list)
    # The cells that this one is copied from on each path, and where one went stale.
    sources: dict[int, set[Cell]] = field(default_factory=dict)
    stale: Stack | None = None
    rows: Rows | None = None
    # The one integer that state has been seen to hold, and whether the code was compiled for it.
    constant: int | np.integer[Any] | None = None
    is_pinned: bool = False

    @property
    def varies(self) -> bool:
        return self.only is _VARIES

    def item_schema(self, known: schemas.Schema) -> schemas.Schema | None:
        """For a tuple, the schema that covers its items too."""
        if not self.varies:
            return schemas.covering(packed.rows_in(self.only), self.first_flow, known)
        return schemas.covering(self.parts, NO_FLOW, known)


@dataclass(eq=False)
class Form:
    variants: dict[Signature, Variant] = field(default_factory=dict)
    # A value cannot be remembered from one call or round to the next, unless its signature is.
    always_varies: bool = False
    # Whether these are the contents of a container, which are packed if their length varies.
    is_contents: bool = False
    # Whether objects stay themselves, as cases of a union, and are not copied into a new one.
    keeps_objects: bool = False

    def fitted(self, value: Value) -> tuple[Signature, Value]:
        if self.keeps_objects and cell_of(value):
            return Signature("object", value), value
        return fitted(value, self.variants)

    def absorb(self, value: Value, flow: Flow) -> bool:
        """Widen the form to cover a value. Says whether it had to."""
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
            if not variant.varies:
                if not self.always_varies and same(variant.only, case):
                    continue
                first, variant.only = variant.only, _VARIES
                is_contents = key.family in _RESIZABLE
                variant.parts = [
                    Form({}, self.always_varies, is_contents, self.keeps_objects)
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
            if not is_new or len(self.variants) < MAX_LENGTHS - self.always_varies:
                return False
            if not schemas.covering(packed.rows_in(contents), flow):
                return False
        rows = Rows(schemas.Schema())
        for key, variant in list(self.variants.items()):
            if key.family == "tuple" and (schema := variant.item_schema(rows.schema)):
                rows.absorb((None,) * key.detail, schema, False)
                del self.variants[key]
        rows.bound = max(rows.bound, packed.bound_of(contents))
        self.variants[PACKED] = Variant(PACKED, _VARIES, flow, rows=rows)
        return True

    def _absorb_rows(self, contents: Value, flow: Flow) -> bool | None:
        """None if the items do not fit in rows."""
        rows = self.variants[PACKED].rows
        assert rows is not None
        if isinstance(contents, Packed):
            return rows.absorb(contents, rows.schema | contents.shelf.schema, self.always_varies)
        items = packed.rows_in(contents)
        schema = schemas.covering(items, flow, rows.schema)
        if schema is None:
            return None
        schemas.freeze(items, flow)
        return rows.absorb(contents, schema, self.always_varies)

    def copy(self) -> Form:
        """The same signatures, without what was learnt about aliases."""
        variants = {
            key: Variant(key, v.only, NO_FLOW, [part.copy() for part in v.parts])
            for key, v in self.variants.items()
        }
        for key, v in self.variants.items():
            variants[key].constant, variants[key].is_pinned = v.constant, v.is_pinned
        if PACKED in variants and (rows := self.variants[PACKED].rows):
            variants[PACKED].rows = replace(rows, shelves=frozenset([None]))
        return Form(variants, self.always_varies, self.is_contents)

    def all_rows(self) -> Iterator[Rows]:
        variants = (form.variants.get(PACKED) for form in self.walk())
        return (variant.rows for variant in variants if variant and variant.rows)

    def walk(self) -> Iterator[Form]:
        yield self
        for variant in self.variants.values():
            for part in variant.parts:
                yield from part.walk()


def form_for(key: Hashable, always_varies: bool = False, keeps_objects: bool = False) -> Form:
    """An empty form for one of a flow's slots."""
    return Form({}, always_varies, isinstance(key, List | Set), keeps_objects)


def _absorb_parts(variant: Variant, value: Value, flow: Flow) -> bool:
    cell = cell_of(value)
    if cell is not None:
        variant.sources.setdefault(flow.serial, set()).add(cell)
        variant.stale = flow.stale.get(cell, variant.stale)
    parts = zip(variant.parts, children(value, flow), strict=True)
    return sum(form.absorb(part, flow) for form, part in parts) > 0


class Aliases:
    """Which variants may be one object with each other, or with an older cell.

    The copies that stand for them inherit those relations as twins.
    """

    def __init__(self, born_before: float) -> None:
        self._born_before = born_before
        self.pairs: set[tuple[Variant, Variant | Cell]] = set()
        self.stale: dict[Variant, Stack] = {}

    def update(self, forms: dict[Hashable, Form]) -> bool:
        """Take in the sources that the forms have absorbed. Says whether any relation is new."""
        before = len(self.pairs), len(self.stale)
        holders: dict[tuple[int, Cell], list[Variant]] = {}
        for root in forms.values():
            for variant in (v for form in root.walk() for v in form.variants.values()):
                for path, cells in variant.sources.items():
                    for cell in cells:
                        holders.setdefault((path, cell), []).append(variant)
                if variant.stale is not None:
                    self.stale[variant] = variant.stale
                variant.sources = {}
        for (path, cell), variants in holders.items():
            for alias in (cell, *cell.twins):
                others: list[Variant | Cell] = [*holders.get((path, alias), ())]
                if alias.born < self._born_before:
                    others.append(alias)
                self.pairs.update((a, b) for a in variants for b in others if a is not b)
        return before != (len(self.pairs), len(self.stale))

    def apply(self, copies: dict[Variant, Cell], flow: Flow) -> None:
        for variant, other in self.pairs:
            twin = other if isinstance(other, Cell) else copies.get(other)
            if variant in copies and twin is not None:
                copies[variant].twins.add(twin)
                twin.twins.add(copies[variant])
        for variant, written_at in self.stale.items():
            if variant in copies:
                flow.stale[copies[variant]] = written_at
