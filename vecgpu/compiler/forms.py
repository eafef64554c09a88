"""The types that a name can have, gathered from several paths or several calls."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from vecgpu.compiler.diagnostics import Stack
from vecgpu.compiler.flow import NO_FLOW, Flow
from vecgpu.compiler.values import (
    Array,
    Cell,
    Container,
    Deque,
    Dict,
    Entries,
    Instance,
    Lazy,
    List,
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

Family = Literal[
    "number", "array", "tuple", "entries", "constant", "object",
    "list", "deque", "set", "dict", "instance",
]  # fmt: skip

_CONTAINERS: dict[type, Family] = {list: "list", set: "set", dict: "dict"}
_VARIES = object()


class Signature(NamedTuple):
    """Values with one signature can share one set of variables."""

    family: Family
    detail: Any = None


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
    if kind_of(value) is deque:
        return Signature("deque", value.maxlen)
    if isinstance(value, Instance | Snapshot):
        return Signature("instance", kind_of(value))
    if isinstance(value, Entries):
        return Signature("entries", value.keys)
    if value is None or isinstance(
        value, str | bytes | enum.Enum | np.dtype | Unusable | Raised | Resident
    ):
        return Signature("constant", (type(value), value))
    return Signature("object", id(value))


def children(value: Value, flow: Flow) -> tuple[Value, ...]:
    """A container's parts. A list or dict has one: its contents, which may be a union."""
    parts: tuple[Value, ...] = ()
    if is_tuple(value):
        parts = value
    elif isinstance(value, Entries):
        parts = value.values
    elif isinstance(value, Container):
        parts = (flow.contents(value),)
    elif type(value) in (list, deque, set):
        parts = (tuple(value),)
    elif type(value) is dict:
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
        case "deque":
            cell = Deque(detail)
        case "instance":
            cell = Instance(detail)
        case _:
            cell = List() if family == "list" else Set() if family == "set" else Dict()
    flow.slots[cell] = parts[0]
    return cell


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

    @property
    def varies(self) -> bool:
        return self.only is _VARIES


@dataclass(eq=False)
class Form:
    variants: dict[Signature, Variant] = field(default_factory=dict)
    # A value cannot be remembered from one call or round to the next, unless its signature is.
    always_varies: bool = False

    def absorb(self, value: Value, flow: Flow) -> bool:
        """Widen the form to cover a value. Says whether it had to."""
        widened = False
        for _, case in cases_of(value, flow):
            key = signature(case)
            variant = self.variants.get(key)
            if variant is None:
                variant = self.variants[key] = Variant(key, case, flow)
                widened = True
            if key.family in ("constant", "object"):
                continue
            if not variant.varies:
                if not self.always_varies and same(variant.only, case):
                    continue
                first, variant.only = variant.only, _VARIES
                variant.parts = [Form({}, self.always_varies) for _ in children(first, flow)]
                _absorb_parts(variant, first, variant.first_flow)
                widened = True
            widened |= _absorb_parts(variant, case, flow)
        return widened

    def copy(self) -> Form:
        """The same signatures, without what was learnt about aliases."""
        variants = {
            key: Variant(key, v.only, NO_FLOW, [part.copy() for part in v.parts])
            for key, v in self.variants.items()
        }
        return Form(variants, self.always_varies)

    def walk(self) -> Iterator[Form]:
        yield self
        for variant in self.variants.values():
            for part in variant.parts:
                yield from part.walk()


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
