"""Puts together, on the host, the info values that a kernel reports as patterns and numbers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.env.info_objects import MIXED, PRINTED, Pattern
from vecgpu.compiler.tracing.schemas import decode_plain
from vecgpu.compiler.values.signatures import assembled_plain
from vecgpu.compiler.values.stand_ins import Coded
from vecgpu.compiler.values.structure import Schema
from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, Batch, Field, Fields, Path

Rows = np.ndarray[Any, Any]


def with_objects(batch: Batch) -> Batch:
    final = batch.final and batch.final._replace(info=decoded(batch.final.info))
    return replace(batch, info=decoded(batch.info), final=final)


def start_as_objects(paths: Iterable[Path], batch: Batch) -> None:
    """Give a Python engine the object columns that a kernel has for keys of mixed types."""
    count = len(batch.rewards)
    for *path, _ in (path for path in paths if path[-1] == MIXED):
        for fields in batch.infos():
            for end in range(1, len(path)):
                fields.setdefault(tuple(path[:end]), Field(np.zeros(count, bool)))
            fields[tuple(path)] = Field(np.zeros(count, bool), np.full(count, None, object))


def decoded(fields: Fields) -> Fields:
    return with_every_key({path: x for path, x in fields.items() if path[0] != PRINTED})


def with_every_key(fields: Fields) -> Fields:
    result: Fields = {}
    for path, field in fields.items():
        if not any(isinstance(key, Pattern) for key in path):
            result[path] = field
        elif isinstance(pattern := path[-1], Pattern):
            mask, values = result[path[:-1]]
            values = np.full(len(mask), None, object) if values is None else values
            if len(rows := np.flatnonzero(to_numpy(field.mask))):
                columns = (fields[(*path, at)].values for at in itertools.count())
                values[rows] = np.fromiter(_values(pattern, columns, rows), object, len(rows))
            result[path[:-1]] = Field(mask, values)
    return result


def _values(pattern: Pattern, columns: Iterator[AnyArray], rows: Rows) -> Iterable[Any]:
    family, kind = pattern.key
    if pattern.tag:
        return itertools.repeat(pattern.tag[1], len(rows))
    if pattern.rows:
        return _lists(pattern.rows, columns, rows)
    if pattern.parts is None:
        column = to_numpy(next(columns))[rows]
        if family == "array":
            return [column[at, ...].copy() for at in range(len(rows))]
        numbers: Iterable[Any] = column if issubclass(kind, np.generic) else column.tolist()
        return numbers
    parts = [_values(part, columns, rows) for part in pattern.parts]
    if family == "tuple" and isinstance(kind, type) and issubclass(kind, Coded):
        return kind.decoded(*parts)
    each = zip(*parts, strict=True) if parts else itertools.repeat((), len(rows))
    if family == "tuple" and not isinstance(kind, type):
        return each
    if family == "list":
        return map(kind or list, parts[0])
    return map(partial(assembled_plain, pattern.key), each)


def _lists(schema: Schema, columns: Iterator[AnyArray], rows: Rows) -> Iterable[list[Any]]:
    lengths = to_numpy(next(columns))[rows]
    used = np.arange(lengths.max()) < lengths[:, None]
    found = [to_numpy(next(columns)[:, : lengths.max()])[rows][used] for _ in schema.dtypes]
    items = _items(schema, found, int(lengths.sum()))
    ends = lengths.cumsum().tolist()
    return [items[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _items(schema: Schema, columns: list[Rows], count: int) -> list[Any]:
    """A column at a time where that can be done, as for numbers and for tuples of them."""
    if len(schema.cases) == 1:
        (family, kind), parts = schema.cases[0]
        if family == "number":
            return list(columns[0]) if issubclass(kind, np.generic) else columns[0].tolist()
        if family == "tuple" and parts and not isinstance(kind, type):
            rest = iter(columns)
            fields = (_items(x, [*itertools.islice(rest, len(x.dtypes))], count) for x in parts)
            return list(zip(*fields, strict=True))
    lists = [column.tolist() for column in columns]
    return [decode_plain(schema, [x[at] for x in lists]) for at in range(count)]
