"""The classes whose objects go by reference, and what their fields have been seen to hold.

Each copy has an arena for each such class: rows in the state, one for each object. A reference is
a handle, `row * CLASSES + the class's number`, and 0 is None.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
import numpy as np

from vecgpu.compiler.diagnostics import TooLarge
from vecgpu.compiler.ir import INT64, SMALL_ARRAY, UINT64, Memory, Var
from vecgpu.compiler.values.boxes import BoxShape, has_boxed_keys
from vecgpu.compiler.values.kinds import Instance, Ref, Watcher
from vecgpu.compiler.values.signatures import signature
from vecgpu.compiler.values.structure import RowBuffer, Schema
from vecgpu.introspect import twisters
from vecgpu.introspect.code import Stack
from vecgpu.introspect.plain import MISSING
from vecgpu.introspect.records import family_of, is_record_class

# The name of the state that holds all arenas.
HEAP = "<objects>"
CLASS_BITS = 8
CLASSES = 1 << CLASS_BITS
LEAST_CAPACITY = 4
# Objects that have nothing to store need no rows, so they are only counted.
MADE = Memory("state", (HEAP, "made"), INT64)
UNSET = Schema(((signature(MISSING), ()),))
# A generator has no fields, but a row of words that draws work on in place.
GENERATOR_ROWS: dict[type, tuple[np.dtype[Any], int]] = {
    np.random.Generator: (UINT64, 5),
    **dict.fromkeys(twisters.KINDS, (np.dtype(np.uint32), twisters.WORDS)),
}


class BecomesReferenced(Exception):
    """The objects of these classes are better not kept as values. Tracing starts again."""

    def __init__(self, classes: list[type]) -> None:
        self.classes = classes


class BecomesValues(Exception):
    """The fields of this class do not fit in an arena after all. Tracing starts again."""

    def __init__(self, cls: type) -> None:
        self.cls = cls


@dataclass(frozen=True)
class ListField:
    """The items of a field whose list varies in length. Each object has room for `width`."""

    schema: Schema
    width: int = 16

    def holding(self, schema: Schema, length: int) -> ListField:
        return ListField(schema, self.width if length <= self.width else 2 * length)


@dataclass
class Arena:
    cls: type
    number: int
    fields: dict[str, Schema]
    lists: dict[str, ListField] = field(default_factory=dict)
    capacity: int = LEAST_CAPACITY
    # Whether `fields` covers any object yet, and whether the code can make any number of them.
    has_objects: bool = False
    is_many: bool = False
    # How many objects each attribute has led to in Python.
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{HEAP}{self.number}"

    @property
    def has_rows(self) -> bool:
        return self.cls in GENERATOR_ROWS or any(x.dtypes for x in self.fields.values())

    @property
    def words(self) -> Memory | None:
        """All its generators' rows. A small column would not be in one piece."""
        if self.cls not in GENERATOR_ROWS:
            return None
        dtype, width = GENERATOR_ROWS[self.cls]
        return Memory("state", (self.name, "words"), dtype, (self.capacity * width + SMALL_ARRAY,))

    @property
    def free_rows(self) -> Memory:
        """A stack, whose height is in `free_count`."""
        return Memory("state", (self.name, "free"), INT64, (self.capacity,))

    @property
    def free_count(self) -> Memory:
        return Memory("state", (self.name, "count"), INT64)

    def rows(self, name: str) -> RowBuffer:
        return _row_buffer((self.name, name), self.fields[name], self.capacity)

    def item_rows(self, name: str) -> RowBuffer:
        own = self.lists[name]
        return _row_buffer((self.name, name, "items"), own.schema, self.capacity * own.width)

    @property
    def row_buffers(self) -> list[RowBuffer]:
        return [*map(self.rows, self.fields), *map(self.item_rows, self.lists)]


def _row_buffer(path: tuple[str, ...], schema: Schema, size: int) -> RowBuffer:
    columns = (Memory("state", (*path, at), x, (size,)) for at, x in enumerate(schema.dtypes))
    return RowBuffer(schema, tuple(columns), size)


@dataclass
class TracedObjects:
    """What one trace has done with objects by reference."""

    # How many of each class it makes outside loops.
    made: Counter[type] = field(default_factory=Counter)
    # `MADE`, during the call. In SIMD lanes, a load would miss an earlier store.
    serial: Var = field(default_factory=lambda: Var(INT64))
    # The fields of those whose `__init__` is running.
    drafts: dict[Ref, Instance] = field(default_factory=dict)
    watchers: dict[tuple[type, str], Watcher] = field(default_factory=dict)
    # Where a field was given an array or a container that has another name.
    shared_at: Stack = ()


@dataclass
class Heap:
    # A class goes by reference together with all that share its first base.
    families: set[type] = field(default_factory=set)
    # Those whose code does not compile otherwise, and those that stay values in spite of it.
    needed: set[type] = field(default_factory=set)
    excluded: set[type] = field(default_factory=set)
    arenas: dict[type, Arena] = field(default_factory=dict)
    # The fields whose arrays or containers are written in place, each with its family.
    written: set[tuple[type, str]] = field(default_factory=set)
    # The dicts and lists that go by reference. See boxes.py.
    boxed: frozenset[BoxShape] = frozenset()
    # Rises whenever code that was traced before has become outdated.
    revision: int = 0
    # Why an object that Python code has left in the state does not fit, and the fix.
    misfit: tuple[str, str] | None = None

    def holds(self, cls: type) -> bool:
        if not self.families or type(cls).__hash__ is None:
            return False
        is_related = family_of(cls) in self.families and cls not in self.excluded
        return is_related and (cls is object or _can_be_referred_to(cls))

    def boxes(self, thing: object) -> bool:
        """Whether a plain dict goes by reference, or a list does if it is an item of another."""
        if type(thing) is list:
            return len(thing) in self.boxed
        return type(thing) is dict and has_boxed_keys(self.boxed, thing)

    def referable(self, classes: Iterable[type], is_needed: bool = False) -> list[type]:
        """Those that could go by reference, and do not yet. The compiler has some of its own."""
        return [
            cls
            for cls in dict.fromkeys(classes)
            if _can_be_referred_to(cls) and not issubclass(cls, gymnasium.Env)
            if not self.holds(cls) and not cls.__module__.startswith("vecgpu.compiler.")
            if is_needed or cls not in self.excluded
        ]

    def as_values(self, values: Iterable[object], is_needed: bool = False) -> list[type]:
        """The same, for the classes of the objects among some values."""
        return self.referable((x.kind for x in values if isinstance(x, Instance)), is_needed)

    def emptied(self) -> Heap:
        """Only which classes go by reference."""
        return Heap(set(self.families), set(self.needed), set(self.excluded), boxed=self.boxed)

    def with_references(self, classes: Collection[type], is_needed: bool) -> Heap:
        heap = self.emptied()
        heap.families.update(map(family_of, classes))
        heap.needed.update(classes if is_needed else ())
        heap.excluded -= heap.needed
        return heap

    def without(self, cls: type) -> Heap:
        return replace(self.emptied(), excluded=self.excluded | {cls})

    def with_lists_of(self, width: int) -> Heap:
        heap = self.copy()
        for arena in heap.arenas.values():
            arena.lists = {k: replace(x, width=max(x.width, width)) for k, x in arena.lists.items()}
        return heap

    def enlarge(self, name: str, factor: int) -> bool:
        """Says whether an `OutOfCapacity` for this name is about an arena."""
        own, _, field_name = name.partition(".")
        arena = next((x for x in self.arenas.values() if x.name == own), None)
        if arena and field_name:
            old = arena.lists[field_name]
            arena.lists[field_name] = replace(old, width=factor * old.width)
        elif arena:
            arena.capacity *= factor
        return arena is not None

    def arenas_of(self, family: type) -> list[Arena]:
        return [arena for arena in self.arenas.values() if family_of(arena.cls) is family]

    def copy(self) -> Heap:
        arenas = {
            cls: replace(x, fields=dict(x.fields), lists=dict(x.lists), counts=dict(x.counts))
            for cls, x in self.arenas.items()
        }
        return replace(self, arenas=arenas, written=set(self.written))

    def arena_for(self, cls: type) -> Arena:
        if cls not in self.arenas:
            if len(self.arenas) == CLASSES - 1:
                raise TooLarge(f"More than {CLASSES - 1} classes have objects in lists")
            self.arenas[cls] = Arena(cls, len(self.arenas) + 1, {})
            self.revision += 1
        return self.arenas[cls]

    def reserve(self, arena: Arena, count: int) -> None:
        """Room for this many objects, and as many again that are no longer in use."""
        if arena.has_rows and arena.capacity < 2 * count:
            arena.capacity = 2 * count
            self.revision += 1


def _can_be_referred_to(cls: type) -> bool:
    return cls in GENERATOR_ROWS or is_record_class(cls)
