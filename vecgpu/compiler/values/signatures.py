"""Takes a value apart, into its signature and its children, and puts it together again."""

from __future__ import annotations

import enum
import math
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from vecgpu.compiler.ir import Atom
from vecgpu.compiler.values.flow import NO_FLOW, Flow
from vecgpu.compiler.values.kinds import (
    Array,
    Cell,
    Container,
    DefaultDict,
    Deque,
    Dict,
    Entries,
    Instance,
    List,
    Numeral,
    OwnedObject,
    Packed,
    Raised,
    Scalar,
    Set,
    Snapshot,
    Union,
    Unusable,
    Value,
    forced,
    is_kernel_dtype,
    is_number,
    kind_of,
)
from vecgpu.compiler.values.structure import Family, Signature
from vecgpu.introspect.plain import Dropped, is_tuple

_CONTAINERS: dict[type, Family] = {list: "list", set: "set", dict: "dict"}


class _Keys(tuple[Hashable, ...]):
    """A dict's keys. `0`, `False`, `0.0` and `-0.0` find one item, but differ once read."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        is_equal = isinstance(other, _Keys) and super().__eq__(other)
        return is_equal and _type_and_sign(self) == _type_and_sign(other)


def _type_and_sign(key: Any) -> tuple[type, Any]:
    if isinstance(key, tuple | frozenset):
        return type(key), list(map(_type_and_sign, key))
    return type(key), isinstance(key, float | np.floating) and math.copysign(1, key)


PACKED = Signature("packed")
NUMERAL = Signature("numeral")
_DIGITS = re.compile("0|-?[1-9][0-9]{0,17}")


def signature(value: object) -> Signature:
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
    if kind_of(value) is OrderedDict:
        return Signature("dict", OrderedDict)
    if kind_of(value) is Counter or kind_of(value) is defaultdict:
        factory = getattr(value, "default_factory", None)
        if isinstance(factory, type) or kind_of(value) is Counter:
            return Signature("defaultdict", factory)
    if kind_of(value) is deque:
        return Signature("deque", value.maxlen)
    if isinstance(value, Instance | Snapshot):
        return Signature("instance", kind_of(value))
    if isinstance(value, Entries):
        return Signature("entries", _Keys(value.keys))
    if isinstance(value, Packed | Numeral):
        return PACKED if isinstance(value, Packed) else NUMERAL
    if value is None or isinstance(
        value, str | bytes | enum.Enum | np.dtype | Unusable | Raised | OwnedObject | Dropped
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
        parts = (Entries.of(value),)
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
            return Entries(tuple(detail), parts)
        case "numeral":
            return Numeral(parts[0])
        case "deque":
            cell = Deque(detail)
        case "defaultdict":
            cell = DefaultDict(detail)
        case "instance":
            cell = Instance(detail)
        case "dict":
            cell = Dict(kind=detail or dict)
        case _:
            cell = List() if family == "list" else Set()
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
    kinds: dict[str, type] = {"list": list, "set": set, "dict": detail or dict, "numeral": str}
    return kinds[family](parts[0])


def cases_of(value: Value, flow: Flow) -> Sequence[tuple[Atom, Value]]:
    """The guards and values that are possible on this path."""
    if not isinstance(value, Union):
        return [(np.True_, value)]
    possible = [case for case in value.cases if flow.facts.get(case[0]) is not False]
    certain = [case for case in possible if flow.facts.get(case[0]) or len(possible) == 1]
    return [(np.True_, certain[0][1])] if certain else possible or list(value.cases)


def cell_of(value: object) -> Cell | None:
    if isinstance(value, Array):
        return value.buffer
    return value if isinstance(value, Container) else None


def cells_in(value: Value, flow: Flow) -> Iterator[Cell]:
    for _, case in cases_of(value, flow):
        if cell := cell_of(case):
            yield cell
        for part in children(case, flow):
            yield from cells_in(part, flow)
