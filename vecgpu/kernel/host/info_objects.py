"""Puts together, on the host, the info values that a kernel reports as patterns and numbers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.env.info_objects import MIXED, PRINTED, SPREAD, Pattern
from vecgpu.compiler.tracing.schemas import decode_plain
from vecgpu.compiler.values.signatures import assembled_plain
from vecgpu.compiler.values.stand_ins import Coded
from vecgpu.compiler.values.structure import Schema
from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, Batch, Field, Fields, Path
from vecgpu.pool.info_table import InfoTable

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
            parent, rows = path[:-1], np.flatnonzero(to_numpy(field.mask))
            columns = (fields[(*path, at)].values for at in itertools.count())
            if (*parent, SPREAD) in fields:
                if len(rows):
                    _spread(InfoTable(len(field.mask), result), parent, pattern, columns, rows)
                continue
            mask, values = result[parent]
            values = np.full(len(mask), None, object) if values is None else values
            if len(rows):
                values[rows] = np.fromiter(_values(pattern, columns, rows), object, len(rows))
            result[parent] = Field(mask, values)
    return result


def _spread(
    table: InfoTable, path: Path, pattern: Pattern, columns: Iterator[AnyArray], rows: Rows
) -> None:
    """Give each key of some dicts a column. Mostly the copies have one key in the same place."""
    schema = pattern.parts[0].rows if pattern.parts else None
    if not schema or not schema.cases:
        for index, entries in zip(rows.tolist(), _values(pattern, columns, rows), strict=True):
            table.record(index, entries, path)
        return
    lengths, found = next(columns)[rows], [next(columns) for _ in schema.dtypes]
    keys, values = schema.cases[0][1]
    has_tag = len(values.cases) > 1
    start = len(keys.dtypes) + has_tag
    for at in range(lengths.max()):
        having = rows[lengths > at]
        parts = [column[having, at] for column in found]
        key, value = decode_plain(schema, [part.item(0) for part in parts])
        table.record(having[0], {key: value}, path)
        mask, column = table.fields[(*path, key)]
        case = int(parts[start - 1][0]) if has_tag else 0
        is_alike = all((part == part[0]).all() for part in parts[:start])
        if is_alike and values.cases[case][0].family == "number" and column is not None:
            numbers = parts[start + sum(map(len, values.segments[:case]))]
            if numbers.dtype == column.dtype:
                column[having], mask[having] = numbers, True
                continue
        for index, (key, value) in zip(having, _items(schema, parts, len(having)), strict=True):
            table.record(index, {key: value}, path)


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
