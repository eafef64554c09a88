"""The classes whose objects go by reference, and what their fields have been seen to hold.

Each copy has an arena for each such class: rows in the state, one for each object. A reference is
a handle, `row * CLASSES + the class's number`, and 0 is None.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from vecgpu.compiler.diagnostics import TooLarge, Unsupported
from vecgpu.compiler.ir import INT64, Memory
from vecgpu.compiler.values.kinds import Instance, Ref, Watcher
from vecgpu.compiler.values.signatures import signature
from vecgpu.compiler.values.structure import RowBuffer, Schema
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


class BecomesReferenced(Exception):
    """The objects of these classes cannot be kept as values. Tracing starts again."""

    def __init__(self, classes: list[type]) -> None:
        self.classes = classes


@dataclass
class Arena:
    cls: type
    number: int
    fields: dict[str, Schema]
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
        return any(schema.dtypes for schema in self.fields.values())

    @property
    def free_rows(self) -> Memory:
        """A stack, whose height is in `free_count`."""
        return Memory("state", (self.name, "free"), INT64, (self.capacity,))

    @property
    def free_count(self) -> Memory:
        return Memory("state", (self.name, "count"), INT64)

    def rows(self, name: str) -> RowBuffer:
        schema = self.fields[name]
        columns = (
            Memory("state", (self.name, name, at), dtype, (self.capacity,))
            for at, dtype in enumerate(schema.dtypes)
        )
        return RowBuffer(schema, tuple(columns), self.capacity)


@dataclass
class TracedObjects:
    """What one trace has done with objects by reference."""

    # How many of each class it makes outside loops.
    made: Counter[type] = field(default_factory=Counter)
    # The fields of those whose `__init__` is running.
    drafts: dict[Ref, Instance] = field(default_factory=dict)
    watchers: dict[tuple[type, str], Watcher] = field(default_factory=dict)


@dataclass
class Heap:
    # A class goes by reference together with all that share its first base.
    families: set[type] = field(default_factory=set)
    arenas: dict[type, Arena] = field(default_factory=dict)
    # The fields whose arrays or containers are written in place, each with its family.
    written: set[tuple[type, str]] = field(default_factory=set)
    # Rises whenever code that was traced before has become outdated.
    revision: int = 0
    # Why an object that Python code has left in the state does not fit.
    misfit: Unsupported | None = None

    def holds(self, cls: type) -> bool:
        if not self.families or type(cls).__hash__ is None:
            return False
        return family_of(cls) in self.families and (cls is object or is_record_class(cls))

    def referable(self, classes: Iterable[type]) -> list[type]:
        """Those that could go by reference, and do not yet. The compiler has some of its own."""
        records = filter(is_record_class, dict.fromkeys(classes))
        return [
            cls
            for cls in records
            if not self.holds(cls) and not cls.__module__.startswith("vecgpu.compiler.")
        ]

    def as_values(self, values: Iterable[object]) -> list[type]:
        """The same, for the classes of the objects among some values."""
        return self.referable(x.kind for x in values if isinstance(x, Instance))

    def arenas_of(self, family: type) -> list[Arena]:
        return [arena for arena in self.arenas.values() if family_of(arena.cls) is family]

    def copy(self) -> Heap:
        arenas = {
            cls: replace(arena, fields=dict(arena.fields), counts=dict(arena.counts))
            for cls, arena in self.arenas.items()
        }
        return replace(self, families=set(self.families), arenas=arenas, written=set(self.written))

    def arena_for(self, cls: type) -> Arena:
        if cls not in self.arenas:
            if len(self.arenas) == CLASSES - 1:
                raise TooLarge(f"More than {CLASSES - 1} classes have objects in lists")
            self.arenas[cls] = Arena(cls, len(self.arenas) + 1, {})
            self.revision += 1
        return self.arenas[cls]

    def widen(self, arena: Arena, name: str, schema: Schema) -> None:
        """Cover a field of one object. Those that were covered before may well lack it."""
        old = arena.fields.get(name, UNSET)
        if (new := old | schema) != arena.fields.get(name):
            arena.fields[name] = new
            self.revision += 1

    def cover(self, arena: Arena, schemas: Mapping[str, Schema]) -> None:
        """Cover all the fields of one object."""
        if not arena.has_objects:
            arena.fields, arena.has_objects = dict(schemas), True
            self.revision += 1
        for name in arena.fields | dict(schemas):
            self.widen(arena, name, schemas.get(name, UNSET))

    def reserve(self, arena: Arena, count: int) -> None:
        """Room for this many objects, and as many again that are no longer in use."""
        if arena.has_rows and arena.capacity < 2 * count:
            arena.capacity = 2 * count
            self.revision += 1
