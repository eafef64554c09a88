"""Puts together, on the host, the info values that a kernel reports as patterns and numbers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from vecgpu.compiler.env.info_objects import Pattern
from vecgpu.compiler.values.stand_ins import Coded
from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import Batch, Field, Fields


def with_objects(batch: Batch) -> Batch:
    final = batch.final and batch.final._replace(info=decoded(batch.final.info))
    return replace(batch, info=decoded(batch.info), final=final)


def decoded(fields: Fields) -> Fields:
    result: Fields = {}
    for path, field in fields.items():
        if not any(isinstance(key, Pattern) for key in path):
            result[path] = field
        elif isinstance(pattern := path[-1], Pattern):
            mask, values = result[path[:-1]]
            values = np.full(len(mask), None, object) if values is None else values
            rows = np.flatnonzero(to_numpy(field.mask))
            columns = (to_numpy(fields[(*path, at)].values)[rows] for at in itertools.count())
            values[rows] = np.fromiter(_values(pattern, columns, len(rows)), object, len(rows))
            result[path[:-1]] = Field(mask, values)
    return result


def _values(pattern: Pattern, columns: Iterator[Any], count: int) -> Iterable[Any]:
    kind = pattern.kind
    if pattern.is_number:
        column = next(columns)
        numbers: Iterable[Any] = column if issubclass(kind, np.generic) else column.tolist()
        return numbers
    if pattern.parts is None:
        return itertools.repeat(pattern.tag, count)
    parts = [_values(part, columns, count) for part in pattern.parts]
    if issubclass(kind, Coded):
        return kind.decoded(*parts)
    rows = zip(*parts, strict=True) if parts else itertools.repeat((), count)
    return rows if kind is tuple else map(getattr(kind, "_make", kind), rows)
