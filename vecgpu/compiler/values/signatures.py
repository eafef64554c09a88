"""Takes a value apart, into its signature and its children, and puts it together again."""

from __future__ import annotations

import enum
import math
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from vecgpu.compiler.ir import Atom
from vecgpu.compiler.values import kinds, sparse
from vecgpu.compiler.values.flow import NO_FLOW, Flow
from vecgpu.compiler.values.kinds import Array, Cell, Container, Entries, Numeral, Snapshot, Value
from vecgpu.compiler.values.sparse import Sparse
from vecgpu.compiler.values.stand_ins import Coded, coded, is_decoding
from vecgpu.compiler.values.structure import Family, Signature
from vecgpu.introspect.plain import Dropped, is_tuple

_PLAIN: dict[Family, type] = {"list": list, "set": set, "dict": dict, "numeral": str}
_CELLS: dict[Family, Callable[..., Container]] = {
    "list": kinds.List,
    "deque": kinds.Deque,
    "set": kinds.Set,
    "dict": kinds.Dict,
    "defaultdict": kinds.DefaultDict,
    "instance": kinds.Instance,
}
PACKED = Signature("packed")
NUMERAL = Signature("numeral")
_BY_TYPE: dict[type, Signature] = {
    list: Signature("list"),
    set: Signature("set"),
    dict: Signature("dict"),
    OrderedDict: Signature("dict", OrderedDict),
    Counter: Signature("defaultdict"),
    kinds.Packed: PACKED,
}
# By the `id` of a type that settles it. Every item of every copy's state is asked for its own.
_COMMON = {id(kind): Signature("number", kind) for kind in (*kinds.PYTHON_NUMBERS, np.int64)}
_COMMON[id(type(None))] = Signature("constant", (type(None), None))
_DIGITS = re.compile("0|-?[1-9][0-9]{0,17}")
_CONSTANTS = (
    str | bytes | enum.Enum | np.dtype | kinds.Unusable | kinds.Raised | kinds.OwnedObject | Dropped
)


class _Keys(tuple[Value, ...]):
    """A dict's keys. `0`, `False`, `0.0` and `-0.0` find one item, but differ once read."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        is_equal = isinstance(other, _Keys) and super().__eq__(other)
        return is_equal and _type_and_sign(self) == _type_and_sign(other)


def _type_and_sign(key: object) -> tuple[type, object]:
    if isinstance(key, tuple | frozenset):
        return type(key), list(map(_type_and_sign, key))
    return type(key), isinstance(key, float | np.floating) and math.copysign(1, key)


def signature(value: object) -> Signature:
    """The signature of a traced value, or of the plain Python object that it stands for."""
    if known := _COMMON.get(id(type(value))):
        return known
    if type(value) is tuple:
        return Signature("tuple", len(value))
    kind = kinds.kind_of(value)
    if kinds.is_number(value):
        return Signature("number", kind)
    if isinstance(value, Array) or (
        type(value) is np.ndarray and kinds.is_kernel_dtype(value.dtype)
    ):
        return Signature("array", (value.dtype, value.shape))
    if kind in _BY_TYPE:
        return _BY_TYPE[kind]
    match value:
        case tuple() if is_tuple(value):
            return Signature("tuple", len(value) if kind is tuple else kind)
        case kinds.DefaultDict() | defaultdict() if kind is defaultdict:
            if isinstance(value.default_factory, type):
                return Signature("defaultdict", value.default_factory)
        case kinds.Deque() | deque() if kind is deque:
            return Signature("deque", value.maxlen)
        case kinds.Instance() | Snapshot():
            return Signature("instance", kind)
        case kinds.Ref() | kinds.Referent() | kinds.Handle():
            return Signature("ref", kind)
        case Entries():
            return Signature("entries", _Keys(value.keys))
        case Sparse():
            return Signature("sparse", value.universe)
        case Numeral():
            return NUMERAL
    if value is None or isinstance(value, _CONSTANTS):
        return Signature("constant", (type(value), value))
    if (time := coded(value)) is not value:
        return signature(time)
    return Signature("object", id(value))


def fitted(value: Value, known: Collection[Signature]) -> tuple[Signature, Value]:
    """Which of the known signatures stands for a value, and the value as that takes it."""
    key = signature(value)
    if key not in known:
        is_contents = key.family in ("tuple", "entries", "sparse")
        for wider in known if is_contents else ():
            own = sparse.of(value) if wider.family == "sparse" else None
            if own and wider.detail.covers(own.universe):
                return wider, own.over(wider.detail)
        if PACKED in known and is_contents:
            return PACKED, value
        if NUMERAL in known and type(value) is str and _DIGITS.fullmatch(value):
            return NUMERAL, Numeral(int(value))
    return key, value


def children(value: Value | Snapshot, flow: Flow) -> tuple[Value, ...]:
    """A container's parts. A list or dict has one: its contents, which may be a union."""
    if type(value) is kinds.Scalar or id(type(value)) in _COMMON:
        return ()
    parts: Iterable[Value] = ()
    match value:
        case tuple() if is_tuple(value):
            parts = value
        case Entries():
            parts = value.values
        case Sparse():
            parts = (value.present, value.ranks, *(value.values or ()))
        case Numeral():
            parts = (value.value,)
        case Container():
            parts = (flow.contents(value),)
        case list() | deque() | set() if signature(value).family != "object":
            parts = (tuple(value),)
        case dict() if signature(value).family != "object":
            parts = (Entries.of(value),)
        case Snapshot():
            parts = (Entries.of(value.fields),)
        case _ if (time := coded(value)) is not value:
            parts = time
    return tuple(map(kinds.forced, parts))


def container(key: Signature, owner: kinds.Owner | None = None, initial: Value = None) -> Container:
    details = () if key.detail is None else (key.detail,)
    return _CELLS[key.family](*details, owner=owner, initial=initial)


def assembled(key: Signature, parts: tuple[Value, ...], flow: Flow) -> Value:
    """A new value with this signature and these children."""
    match key.family:
        case "tuple":
            return tuple.__new__(key.detail, parts) if isinstance(key.detail, type) else parts
        case "entries":
            return Entries(tuple(key.detail), parts)
        case "sparse":
            return sparse.assembled(key.detail, parts).trimmed()
        case "numeral":
            return Numeral(cast(kinds.Integer, parts[0]))
    cell = container(key)
    flow.slots[cell] = parts[0]
    return cell


def assembled_plain(key: Signature, parts: tuple[Any, ...]) -> Any:
    """The Python object with this signature and these children."""
    family, detail = key
    match family:
        case "tuple" if (
            isinstance(detail, type) and issubclass(detail, Coded) and is_decoding.get()
        ):
            return next(iter(detail.decoded(*([part] for part in parts))))
        case "tuple":
            return assembled(key, parts, NO_FLOW)
        case "entries":
            return dict(zip(detail, parts, strict=True))
        case "sparse":
            return sparse.assembled(detail, parts).plain()
        case "deque":
            return deque(parts[0], detail)
        case "defaultdict":
            return defaultdict(detail, parts[0]) if detail else Counter(dict(parts[0]))
        case "instance":
            return Snapshot(detail, parts[0])
    return (detail or _PLAIN[family])(parts[0])


def cases_of(value: Value, flow: Flow) -> Sequence[tuple[Atom, Value]]:
    """The guards and values that are possible on this path."""
    if not isinstance(value, kinds.Union):
        return [(np.True_, value)]
    possible = [case for case in value.cases if flow.facts.get(case[0]) is not False]
    certain = [case for case in possible if flow.facts.get(case[0]) or len(possible) == 1]
    return [(np.True_, certain[0][1])] if certain else possible or list(value.cases)


def nested_cases(value: Value, flow: Flow) -> Iterator[Value]:
    """What a value can be on this path, and where that is a tuple, what its items can be."""
    for _, case in cases_of(value, flow):
        yield case
        for item in case if isinstance(case, tuple) else ():
            yield from nested_cases(item, flow)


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
