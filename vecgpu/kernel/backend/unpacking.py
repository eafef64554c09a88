"""Many copies' values at once. `layout.unpack` takes microseconds for every number."""

from __future__ import annotations

import math
from itertools import islice
from typing import Any

import numpy as np

from vecgpu.compiler.env import layout
from vecgpu.compiler.values.signatures import assembled_plain
from vecgpu.compiler.values.structure import Schema

Column = np.ndarray[Any, Any]
# The rows that are wanted, in order.
Chosen = np.ndarray[Any, Any]

_CONTAINERS = ("tuple", "list", "deque", "dict", "entries", "sparse")


def unpack_all(slot: layout.Slot, rows: layout.Rows, count: int) -> list[Any]:
    return _of_slot(slot, rows, np.arange(count))


def _of_slot(slot: layout.Slot, rows: layout.Rows, chosen: Chosen) -> list[Any]:
    if slot.tag is None:
        return _of_case(slot, slot.cases[0], rows, chosen)
    tags = rows[slot.tag][chosen, 0]
    each = tags.tolist()
    found = {at: iter(_of_case(slot, slot.cases[at], rows, chosen[tags == at])) for at in {*each}}
    return [next(found[at]) for at in each]


def _of_case(slot: layout.Slot, case: layout.Case, rows: layout.Rows, chosen: Chosen) -> list[Any]:
    family, detail = case.signature
    if case.column and family == "array":
        dtype, shape = detail
        flat = rows[case.column][chosen, case.offset : case.offset + math.prod(shape)]
        arrays = flat.astype(dtype).reshape(len(chosen), *shape)
        return list(map(np.ndarray.copy if shape else np.array, arrays))
    if case.column and family == "number" and slot.fraction_case(case) is None:
        return _numbers(rows[case.column][chosen, case.offset], detail)
    if case.column and case.row_buffer and _has_only_numbers(schema := case.row_buffer.schema):
        lengths = rows[case.column][chosen]
        is_used = np.arange(case.row_buffer.capacity) < lengths
        items = iter(_items(schema, [rows[x][chosen][is_used] for x in case.row_buffer.columns]))
        return [list(islice(items, length)) for length in lengths[:, 0].tolist()]
    if case.parts and family in _CONTAINERS:
        parts = zip(*(_of_slot(part, rows, chosen) for part in case.parts), strict=True)
        return [assembled_plain(case.signature, own) for own in parts]
    return [layout.unpack(slot, rows, row) for row in chosen.tolist()]


def _has_only_numbers(schema: Schema) -> bool:
    return {key.family for key, _ in schema.cases} == {"number"}


def _items(schema: Schema, columns: list[Column]) -> list[Any]:
    """A tag if there are several types, and then a column for each."""
    if len(schema.cases) == 1:
        return _numbers(columns[0], schema.cases[0][0].detail)
    pairs = zip(columns[1:], schema.cases, strict=True)
    by_type = [_numbers(column, key.detail) for column, (key, _) in pairs]
    return [by_type[tag][at] for at, tag in enumerate(columns[0].tolist())]


def _numbers(column: Column, kind: type) -> list[Any]:
    typed: Column = column.astype(kind)
    return typed.tolist() if kind in (bool, int, float) else list(typed)
