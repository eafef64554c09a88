"""Reads and writes one copy's value of some state, straight in the columns.

These are `layout.unpack` and `layout.pack` for one layout, with the decisions made beforehand.
They take only what the kernel was compiled for, and raise `Misfit` at anything else.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from vecgpu.compiler.env import layout
from vecgpu.compiler.tracing import packed, schemas
from vecgpu.compiler.tracing.inferred_types import InferredType, Variant
from vecgpu.compiler.values.flow import NO_FLOW
from vecgpu.compiler.values.kinds import dense_strides
from vecgpu.compiler.values.signatures import assembled_plain, children, fitted, signature
from vecgpu.compiler.values.sparse import NOTHING
from vecgpu.compiler.values.structure import Schema
from vecgpu.core.batch import EXACT_IN_FLOAT
from vecgpu.introspect.objects import mutables_in
from vecgpu.kernel.backend.store import Store

Array = np.ndarray[Any, Any]
# Takes a copy's index, and a list for the numbers that say which objects these are.
Reader = Callable[[int, list[int]], Any]
# Takes a copy's index, the value, and a list for each mutable object within that.
Writer = Callable[[int, Any, list[Any]], None]


# Values of types that have one signature.
_SOLE: tuple[object, ...] = (None, [])


class Misfit(Exception):
    """Only the general way, which may compile again, can move this value."""


def reader(store: Store, slot: layout.Slot) -> Reader:
    cases = [_with_origin(store, x, _case_reader(store, slot, x)) for x in slot.cases]
    if slot.tag is None:
        return cases[0]
    tag_of = store.flat(slot.tag)[:, 0].item
    return lambda index, origins: cases[tag_of(index)](index, origins)


def _with_origin(store: Store, case: layout.Case, read: Reader) -> Reader:
    if case.origin is None:
        return read
    origin_of = store.flat(case.origin)[:, 0].item

    def read_both(index: int, origins: list[int]) -> Any:
        origins.append(origin_of(index))
        return read(index, origins)

    return read_both


def _case_reader(store: Store, slot: layout.Slot, case: layout.Case) -> Reader:
    key, only = case.signature, case.only
    if case.column and case.row_buffer:
        count_of, schema = store.flat(case.column)[:, 0].item, case.row_buffer.schema
        columns = list(map(store.flat, case.row_buffer.columns))

        def read_rows(index: int, _: object) -> list[Any]:
            count = count_of(index)
            return _decoded(schema, iter([x[index, :count].tolist() for x in columns]), count)

        return read_rows
    if case.column and key.family == "array":
        arrays, dtype = _block(store, case), key.detail[0]
        return lambda index, _: arrays[index, ...].astype(dtype, order="C")
    if case.column:
        number_of, kind = _block(store, case).item, key.detail
        if slot.fraction_case(case) is None:
            return lambda index, _: kind(number_of(index))

        def read_whole_number(index: int, _: object) -> Any:
            if not number_of(index).is_integer():  # the caller wrote to `state_arrays`
                raise Misfit
            return kind(number_of(index))

        return read_whole_number
    if key.family in ("constant", "object"):
        return lambda index, _: only
    parts = [reader(store, part) for part in case.parts]
    if key == ("tuple", len(parts)):
        return lambda index, origins: tuple([read(index, origins) for read in parts])
    return lambda index, origins: assembled_plain(key, tuple([x(index, origins) for x in parts]))


def _block(store: Store, case: layout.Case) -> Array:
    """Every copy's number or array, as a view."""
    assert case.column is not None and case.signature.block is not None
    shape = case.signature.block[1]
    numbers: Array = store.flat(case.column)[:, case.offset : case.offset + math.prod(shape)]
    return numbers.reshape(len(numbers), *shape)


def _decoded(schema: Schema, columns: Iterator[list[Any]], count: int) -> list[Any]:
    (key, parts), *others = schema.cases or [(None, ())]
    if key and not others and key.family == "number":
        return list(map(key.detail, next(columns)))
    if parts and not others and key == ("tuple", len(parts)):
        return list(zip(*[_decoded(part, columns, count) for part in parts], strict=True))
    own = [next(columns) for _ in schema.dtypes]
    return [schemas.decode_plain(schema, [x[at] for x in own]) for at in range(count)]


def writer(store: Store, slot: layout.Slot, inferred: InferredType) -> Writer:
    """`inferred` is the part of the slot's types that a step can start from."""
    tags = store.flat(slot.tag)[:, 0] if slot.tag else None
    places = {key: slot.index_of(key) for key in inferred.variants}
    cases = {
        key: (at, _case_writer(store, slot.cases[at], inferred.variants[key], inferred.is_contents))
        for key, at in places.items()
    }
    # For most values, the type alone or little more decides.
    by_type = {key.detail: case for key, case in cases.items() if key.family == "number"}
    by_type |= {type(x): cases[signature(x)] for x in _SOLE if signature(x) in cases}
    by_layout = {key.detail: x for key, x in cases.items() if key.family in ("array", "tuple")}

    def write(index: int, value: Any, mutables: list[Any]) -> None:
        if (kind := type(value)) is np.ndarray:
            case = by_layout.get((value.dtype, value.shape))
        else:
            case = by_layout.get(len(value)) if kind is tuple else by_type.get(kind)
        if case is None:
            key, value = fitted(value, cases)
            if (case := cases.get(key)) is None:
                raise Misfit
        case[1](index, value, mutables)
        if tags is not None:
            tags[index] = case[0]

    return write


def _case_writer(store: Store, case: layout.Case, variant: Variant, is_contents: bool) -> Writer:
    family = case.signature.family
    write: Writer = _ignore
    if case.row_buffer:
        write = _rows_writer(store, case)
    elif case.column:
        write = (_number_writer if family == "number" else _array_writer)(store, case, variant)
    elif family not in ("constant", "object"):
        write = _container_writer(store, case, variant, is_contents)
    if case.origin is None:
        return write
    origins = store.flat(case.origin)
    view = (0, *dense_strides(case.signature.detail[1])) if case.origin.size > 1 else ()

    def write_both(index: int, value: Any, mutables: list[Any]) -> None:
        write(index, value, mutables)
        origins[index] = layout.unused_number(), *view

    return write_both


def _ignore(index: int, value: Any, mutables: list[Any]) -> None:
    """The tag alone stands for this value."""


def _number_writer(store: Store, case: layout.Case, variant: Variant) -> Writer:
    numbers, pinned = _block(store, case), variant.constant if variant.is_pinned else None
    may_round = numbers.dtype.kind == "f" and np.dtype(case.signature.detail).kind in "iu"

    def write(index: int, value: Any, _: object) -> None:
        if (pinned is not None and value != pinned) or (may_round and _is_vast(int(value))):
            raise Misfit
        numbers[index] = value

    return write


def _is_vast(value: int) -> bool:
    return abs(value) > EXACT_IN_FLOAT


def _array_writer(store: Store, case: layout.Case, variant: Variant) -> Writer:
    arrays = _block(store, case)
    may_round = arrays.dtype.kind == "f" and case.signature.detail[0].kind in "iu"

    def write(index: int, value: Array, mutables: list[Any]) -> None:
        mutables.append(value)
        if (base := value.base) is not None:
            mutables.append(base)
            if type(base) is not np.ndarray or base.base is not None or base.size != value.size:
                raise Misfit
        if not value.flags.carray or (may_round and any(map(_is_vast, value.ravel().tolist()))):
            raise Misfit
        arrays[index] = value

    return write


def _container_writer(
    store: Store, case: layout.Case, variant: Variant, is_contents: bool
) -> Writer:
    """A container's contents come as a tuple that is made for the occasion."""
    parts = [writer(store, *pair) for pair in zip(case.parts, variant.parts, strict=True)]
    is_mutable = case.signature.family not in ("tuple", "entries", "sparse", "numeral")
    is_tuple = case.signature.family == "tuple" and not is_contents

    def write(index: int, value: Any, mutables: list[Any]) -> None:
        count = len(mutables)
        kind = type(value)
        items = (
            value if kind is tuple else [tuple(value)] if kind is list else children(value, NO_FLOW)
        )
        for write_part, item in zip(parts, items, strict=True):
            if item is not NOTHING:
                write_part(index, item, mutables)
        # Whoever holds a tuple holds what is in it.
        if is_mutable or (is_tuple and len(mutables) > count):
            mutables.append(value)

    return write


def _rows_writer(store: Store, case: layout.Case) -> Writer:
    assert case.column is not None and case.row_buffer is not None
    counts, schema = store.flat(case.column)[:, 0], case.row_buffer.schema
    columns = list(map(store.flat, case.row_buffer.columns))
    most = min(case.bound, case.row_buffer.capacity)

    def write(index: int, value: Any, mutables: list[Any]) -> None:
        items = packed.rows_in(value)
        if len(items) > most or case.length not in (None, len(items)):
            raise Misfit
        encoded = _encoded(schema, items, mutables) if items else ()
        for column, values in zip(columns, encoded, strict=False):
            column[index, : len(items)] = values
        counts[index] = len(items)

    return write


def _encoded(schema: Schema, items: Sequence[Any], mutables: list[Any]) -> list[Sequence[Any]]:
    """Column by column."""
    (key, parts), *others = schema.cases or [(None, ())]
    kinds = set(map(type, items))
    if key and not others and key.family == "number" and kinds == {key.detail}:
        return [items]
    is_pairs = not others and key == ("tuple", len(parts)) and kinds == {tuple}
    if is_pairs and set(map(len, items)) == {len(parts)}:
        count, pairs = len(mutables), zip(parts, zip(*items, strict=True), strict=True)
        columns = [column for part, own in pairs for column in _encoded(part, own, mutables)]
        mutables += items if len(mutables) > count else ()
        return columns
    if schemas.covering(items, NO_FLOW, schema) != schema:
        raise Misfit
    mutables += mutables_in(*items)
    return list(zip(*(schemas.encode_plain(schema, item) for item in items), strict=True))
