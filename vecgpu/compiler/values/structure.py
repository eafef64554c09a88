"""How a value is built, apart from the numbers in it, and how such values are kept in rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from vecgpu.compiler.ir import INT64, UINT8, Memory
from vecgpu.introspect.records import family_of

Family = Literal[
    "number", "array", "tuple", "entries", "sparse", "constant", "object",
    "packed", "numeral", "list", "deque", "set", "dict", "defaultdict", "instance", "ref",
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

    @property
    def in_rows(self) -> Signature:
        """Rows have one case for all the classes of a family, since a handle tells them apart."""
        return Signature("ref", family_of(self.detail)) if self.family == "ref" else self


NONE = Signature("constant", (type(None), None))


@dataclass(frozen=True)
class Schema:
    """The signatures that an item can have, each with its children's schemas.

    A row is a tag, if there are several, and then the numbers of each in turn. The first case
    for references stands for None too.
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
        if NONE in merged and any(key.family == "ref" for key in merged):
            del merged[NONE]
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
        found = {key: at for at, (key, _) in enumerate(self.cases)}
        references = [at for key, at in found.items() if key.family == "ref"]
        return found | {NONE: references[0]} if references else found

    @cached_property
    def families(self) -> list[type | None]:
        """For each column, the family of the objects whose handles it holds, if it does."""
        found: list[type | None] = [None] * (len(self.cases) > 1)
        for (key, parts), own in zip(self.cases, self.segments, strict=True):
            inner = [family for part in parts for family in part.families]
            found += [key.detail] if key.family == "ref" else inner or [None] * len(own)
        return found

    @cached_property
    def signatures(self) -> set[Signature]:
        return {key for schema in self.nested() for key, _ in schema.cases}

    def nested(self) -> Iterator[Schema]:
        yield self
        for _, parts in self.cases:
            for part in parts:
                yield from part.nested()


def _columns(key: Signature, parts: tuple[Schema, ...]) -> list[np.dtype[Any]]:
    if key.family == "ref":
        return [INT64]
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

    @property
    def handles(self) -> list[tuple[Memory, type]]:
        """The columns that hold references, each with their family."""
        pairs = zip(self.columns, self.schema.families, strict=True)
        return [(column, family) for column, family in pairs if family]

    def holds(self, schema: Schema, bound: float) -> bool:
        return schema == self.schema and (self.grows_with is not None or bound <= self.capacity)
