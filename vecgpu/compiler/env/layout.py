"""How an attribute is stored in columns, and how Python values go in and out of them.

All the types that an attribute takes share one column of numbers if they have one shape, so
that users see one live array. Tag columns record which type a copy has now.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import INT64, UINT8, Memory
from vecgpu.compiler.tracing import inferred_types, origins, packed, schemas
from vecgpu.compiler.tracing.inferred_types import InferredType, Variant
from vecgpu.compiler.tracing.joins import MAX_VARIANTS
from vecgpu.compiler.values import kinds
from vecgpu.compiler.values.flow import NO_FLOW
from vecgpu.compiler.values.kinds import OwnedObject, Shape, Symbolic, Unusable, Value
from vecgpu.compiler.values.signatures import PACKED, assembled_plain, children, fitted
from vecgpu.compiler.values.sparse import NOTHING
from vecgpu.compiler.values.structure import RowBuffer, Signature
from vecgpu.core.batch import EXACT_IN_FLOAT, Path

_MAX_UNPACKED = 8

Rows = Mapping[Memory, np.ndarray[Any, Any]]
# By `id`: a value, its number and its view. See origins.py.
Identities = dict[int, tuple[Any, int, tuple[int, ...]]]

# For objects that have no other name. They are odd, since others are numbered by their `id`.
unused_number = itertools.count(-1, -2).__next__


@dataclass(frozen=True)
class Case:
    """Where one variant of a slot is stored."""

    signature: Signature
    column: Memory | None = None
    offset: int = 0
    parts: tuple[Slot, ...] = ()
    # The value itself, if the tag alone stands for it.
    only: Value = field(default=None, compare=False)
    # For packed contents, whose `column` is their length.
    row_buffer: RowBuffer | None = None
    bound: float = 0
    length: int | None = None
    # Which object this is, if it may have a second name.
    origin: Memory | None = None


@dataclass(frozen=True)
class Slot:
    """Where an inferred type is stored. With several cases, `tag` says which a copy has."""

    cases: tuple[Case, ...]
    tag: Memory | None
    # The one column that holds all its numbers, if there is one.
    payload: Memory | None

    def index_of(self, wanted: Signature) -> int:
        known = [case.signature for case in self.cases]
        return known.index(wanted if wanted in known else PACKED)

    def place(self, value: Any) -> tuple[int, Any]:
        """The case that holds a value, and the value as that takes it."""
        key, value = fitted(value, [case.signature for case in self.cases])
        return self.index_of(key), value

    def fraction_case(self, case: Case) -> int | None:
        """The float case that takes over if a user writes a fraction where this integer is."""
        if _number_kind(case) in ("f", "") or not case.column or case.column.dtype.kind != "f":
            return None
        floats = [at for at, other in enumerate(self.cases) if _number_kind(other) == "f"]
        return max(floats, key=lambda at: np.dtype(self.cases[at].signature.detail), default=None)


def _number_kind(case: Case) -> str:
    return np.dtype(case.signature.detail).kind if case.signature.family == "number" else ""


def lay_out(name: str, inferred: InferredType) -> Slot:
    return _slot(name, (name,), inferred, None, 0)


def columns(slot: Slot) -> Iterator[Memory]:
    if slot.tag:
        yield slot.tag
    for case in slot.cases:
        if case.column:
            yield case.column
        if case.origin:
            yield case.origin
        yield from case.row_buffer.columns if case.row_buffer else ()
        for part in case.parts:
            yield from columns(part)


def origin_columns(slot: Slot) -> Iterator[Memory]:
    return (column for column in columns(slot) if purpose(column) == "origin")


def purpose(column: Memory) -> Hashable:
    """The last part of its key, such as "tag", but never the attribute's own name."""
    return column.key[-1] if isinstance(column.key, tuple) and len(column.key) > 1 else None


def _slot(
    name: str, path: Path, inferred: InferredType, column: Memory | None, offset: int
) -> Slot:
    variants = list(inferred.variants.values())
    _check(name, variants)
    if column is None and (block := _uniform(variants)):
        column = Memory("state", path, np.result_type(*block[1]), block[0])
    cases = []
    for index, variant in enumerate(variants):
        key, here = variant.signature, (*path, index)
        if variant.rows:
            cases.append(_packed_case(name, here, variant.rows))
            continue
        own = (column or Memory("state", here, *key.block)) if key.block else None
        if key.family == "ref":
            own = Memory("state", (*path, "handle"), INT64)
        parts, start = [], offset
        for at, part in enumerate(variant.parts):
            parts.append(_slot(name, (*here, at), part, column, start))
            if column and (block := _uniform(list(part.variants.values()))):
                start += int(np.prod(block[0]))
        origin = Memory("state", (*here, "origin"), INT64, (origins.width(key, variant.is_view),))
        case = Case(key, own, offset, tuple(parts), variant.only)
        cases.append(replace(case, origin=origin) if variant.is_linked else case)
    tag = Memory("state", (*path, "tag"), UINT8) if len(cases) > 1 else None
    return Slot(tuple(cases), tag, column or _numbers_in_rows(cases))


def _numbers_in_rows(cases: list[Case]) -> Memory | None:
    """The column of a packed list of numbers whose length and type never change."""
    row_buffer = cases[0].row_buffer if len(cases) == 1 else None
    if not row_buffer or cases[0].length != row_buffer.capacity:
        return None
    families = [key.family for key, _ in row_buffer.schema.cases]
    return row_buffer.columns[0] if families == ["number"] else None


def _packed_case(name: str, path: Path, rows: inferred_types.Rows) -> Case:
    is_proved = not rows.is_unbounded
    capacity = max(int(rows.bound), 1) if is_proved else rows.capacity
    items = tuple(
        Memory("state", (*path, at), dtype, (capacity,))
        for at, dtype in enumerate(rows.schema.dtypes)
    )
    row_buffer = RowBuffer(rows.schema, items, capacity, None if is_proved else name)
    length = Memory("state", (*path, "length"), INT64)
    return Case(PACKED, length, row_buffer=row_buffer, bound=rows.bound, length=rows.length)


def _check(name: str, variants: list[Variant]) -> None:
    if len(variants) > MAX_VARIANTS:
        raise Unsupported(f"`self.{name}` has more than {MAX_VARIANTS} types or layouts")
    for variant in variants:
        family, detail = variant.signature
        if family == "constant" and isinstance(detail[1], Unusable):
            raise detail[1].error()
        if isinstance(variant.only, Symbolic) and not isinstance(variant.only, OwnedObject):
            raise unstorable(name, variant.only)
        if family in ("list", "deque") and len(variant.parts[0].variants) > _MAX_UNPACKED:
            raise Unsupported(
                f"`self.{name}` grows or shrinks, and its items are not numbers, strings, or small "
                f"arrays, containers and objects of up to {schemas.MAX_WIDTH} numbers",
                "Use a NumPy array and a count",
            )


def unstorable(name: str, thing: object) -> Unsupported:
    return Unsupported(
        f"`self.{name}` changes, or differs between copies, and holds {kinds.describe(thing)}",
        "Keep state in numbers and arrays, and containers or simple objects of those",
    )


def _uniform(variants: list[Variant]) -> tuple[Shape, list[np.dtype[Any]]] | None:
    """The one shape that these have as arrays, and the dtypes in them."""
    shapes, dtypes = set(), []
    for variant in variants:
        family = variant.signature.family
        if numbers := variant.signature.block:
            dtypes.append(numbers[0])
            shapes.add(numbers[1])
        elif family not in ("constant", "object"):
            blocks = [_uniform(list(part.variants.values())) for part in variant.parts]
            found = [block for block in blocks if block]
            if family not in ("tuple", "list", "deque") or len(found) < len(blocks):
                return None
            if len({shape for shape, _ in found}) != 1:
                return None
            shapes.add(found[0][0] if family != "tuple" else (len(found), *found[0][0]))
            dtypes += [dtype for _, inner in found for dtype in inner]
    return (shapes.pop(), dtypes) if len(shapes) == 1 else None


def unpack(slot: Slot, rows: Rows, row: int, identities: Identities | None = None) -> Any:
    """One copy's value as a Python object. `rows` have the shape (copies, column size)."""
    case = slot.cases[rows[slot.tag][row, 0] if slot.tag else 0]
    family, detail = case.signature
    value: Any = case.only
    if case.column and case.row_buffer:
        count = rows[case.column][row, 0]
        found = [rows[column][row, :count].tolist() for column in case.row_buffer.columns]
        schema = case.row_buffer.schema
        value = [schemas.decode_plain(schema, [x[at] for x in found]) for at in range(count)]
    elif case.column and family == "ref":
        value = kinds.Handle(detail, int(rows[case.column][row, 0]))
    elif case.column and family == "number":
        stored = rows[case.column][row, case.offset]
        instead = slot.fraction_case(case)
        if instead is not None and stored != np.trunc(stored):
            detail = slot.cases[instead].signature.detail
        value = detail(stored)
    elif case.column:
        dtype, shape = detail
        end = case.offset + int(np.prod(shape))
        value = rows[case.column][row, case.offset : end].reshape(shape).astype(dtype)
    elif family not in ("constant", "object"):
        parts = tuple(unpack(part, rows, row, identities) for part in case.parts)
        value = assembled_plain(case.signature, parts)
    if case.origin and identities is not None:
        number, *view = rows[case.origin][row].tolist()
        identities[id(value)] = value, number, tuple(view)
    return value


def pack(
    slot: Slot, value: Any, rows: Rows, row: int, identities: Identities | None = None
) -> None:
    index, value = slot.place(value)
    case = slot.cases[index]
    if slot.tag:
        rows[slot.tag][row, 0] = index
    if case.origin:
        _, number, view = (identities or {}).get(id(value)) or (None, unused_number(), ())
        view = (view or (0, *kinds.dense_strides(value.shape))) if case.origin.size > 1 else ()
        rows[case.origin][row] = number, *view
    if case.column and case.row_buffer:
        schema = case.row_buffer.schema
        found = packed.rows_in(value)
        distinct = {id(item): item for item in found}
        encoded = {key: schemas.encode_plain(schema, item) for key, item in distinct.items()}
        items = [encoded[id(item)] for item in found]
        rows[case.column][row, 0] = len(items)
        for at, column in enumerate(case.row_buffer.columns):
            rows[column][row, : len(items)] = [item[at] for item in items]
        return
    if case.column and case.signature.family == "ref":
        rows[case.column][row, 0] = value.handle
    elif case.column:
        flat = np.ravel(np.int64(value) if type(value) is int else value)
        is_rounded = case.column.dtype.kind == "f" and flat.dtype.kind in "iu"
        if is_rounded and np.abs(flat).max(initial=0) > EXACT_IN_FLOAT:
            raise OverflowError(f"{value} is too large for a kernel's state to hold exactly")
        rows[case.column][row, case.offset : case.offset + flat.size] = flat
    for part, item in zip(case.parts, children(value, NO_FLOW), strict=True):
        if item is not NOTHING:
            pack(part, item, rows, row, identities)
