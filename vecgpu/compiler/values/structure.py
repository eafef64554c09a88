"""How a value is built, apart from the numbers in it, and how such values are kept in rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from vecgpu.compiler.ir import UINT8, Memory

Family = Literal[
    "number", "array", "tuple", "entries", "constant", "object",
    "packed", "numeral", "list", "deque", "set", "dict", "defaultdict", "instance",
]  # fmt: skip

# What a row buffer holds at first, where no bound is proved.
STATE_CAPACITY = 32
LOCAL_CAPACITY = 512


class Signature(NamedTuple):
    """Values with one signature can share one set of variables."""

    family: Family
    # What else they must agree in: a number's type, a tuple's length, a dict's keys and so on.
    detail: Any = None

    @property
    def block(self) -> tuple[np.dtype[Any], tuple[int, ...]] | None:
        """The dtype and shape of a number or an array."""
        if self.family == "number":
            return np.dtype(self.detail), ()
        return self.detail if self.family == "array" else None


@dataclass(frozen=True)
class Schema:
    """The signatures that an item can have, each with its children's schemas.

    A row is a tag, if there are several, and then the numbers of each in turn.
    """

    cases: tuple[tuple[Signature, tuple[Schema, ...]], ...] = ()

    @staticmethod
    def union(schemas: Iterable[Schema]) -> Schema:
        return reduce(operator.or_, dict.fromkeys(schemas), Schema())

    def __or__(self, other: Schema) -> Schema:
        if self == other:
            return self
        merged = dict(self.cases)
        for key, parts in other.cases:
            merged[key] = tuple(map(Schema.__or__, merged.get(key, parts), parts))
        return Schema(tuple(merged.items()))

    @cached_property
    def segments(self) -> list[list[np.dtype[Any]]]:
        """Each case's columns."""
        return [_columns(key, parts) for key, parts in self.cases]

    @cached_property
    def dtypes(self) -> list[np.dtype[Any]]:
        return [UINT8] * (len(self.cases) > 1) + [x for own in self.segments for x in own]

    @cached_property
    def positions(self) -> dict[Signature, int]:
        return {key: at for at, (key, _) in enumerate(self.cases)}

    def nested(self) -> Iterator[Schema]:
        yield self
        for _, parts in self.cases:
            for part in parts:
                yield from part.nested()


def _columns(key: Signature, parts: tuple[Schema, ...]) -> list[np.dtype[Any]]:
    if block := key.block:
        return [block[0]] * math.prod(block[1])
    return [dtype for part in parts for dtype in part.dtypes]


@dataclass(frozen=True)
class RowBuffer:
    """Memory for the items of a container whose length varies."""

    schema: Schema
    columns: tuple[Memory, ...]
    capacity: int
    # If the host can enlarge it: its attribute's name, or "" for a temporary one.
    grows_with: str | None = None

    def holds(self, schema: Schema, bound: float) -> bool:
        return schema == self.schema and (self.grows_with is not None or bound <= self.capacity)
