"""The objects that exist before `reset` or `step` runs, and what relying on them implies."""

from __future__ import annotations

import inspect
import math
import operator
import random
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Protocol

import gymnasium
import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Memory
from vecgpu.compiler.tracing import live
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.flow import Namespace
from vecgpu.compiler.values.heap import Heap
from vecgpu.compiler.values.kinds import (
    Array,
    Buffer,
    Captured,
    Cell,
    Entries,
    Lazy,
    OwnedObject,
    Owner,
    Symbolic,
    Value,
    whole,
)
from vecgpu.compiler.values.signatures import cell_of, container, signature
from vecgpu.compiler.values.stand_ins import coded
from vecgpu.compiler.values.structure import LOCAL_CAPACITY
from vecgpu.compiler.values.survey import SKIPPED, Skips
from vecgpu.introspect import frames, guards, lookups, owned, records
from vecgpu.introspect.code import Location, Stack, is_installed, is_library
from vecgpu.introspect.guards import CodeGuard, Guard
from vecgpu.introspect.objects import owner_of_memory
from vecgpu.introspect.plain import GENERATOR, MISSING, is_plain, is_time, is_tuple
from vecgpu.introspect.records import is_record

OPT_IN = 'Pass vectorization_mode="kernel" to accept that'
OWN_STREAM = (
    "draws from each copy's own stream, not from a generator that they share: the distribution "
    "is the same, but the numbers differ"
)
GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)

_COMPILER = str(Path(__file__).parents[1])

Getter = Callable[[Any, Any], Any]


class Subject(Protocol):
    """The copies of an env, as the compiler needs to see them."""

    # What code outside the env can reach, by id.
    shared: dict[int, Any]
    num_envs: int
    # Whether the kernel's tables can be the caller's own arrays.
    reads_in_place: bool
    # Whether results must be Python's bit for bit.
    is_exact: bool

    @property
    def env(self) -> gymnasium.Env[Any, Any]:
        """One copy's outermost compiled layer."""

    @property
    def has_random_state(self) -> bool:
        """Whether any instance has a `RandomState` for its `np_random`."""

    def values(self, name: str, known: Sequence[OwnedObject], heap: Heap) -> list[Any]:
        """An attribute of each distinct instance, as layouts take it; `MISSING` if not set."""

    def differs(self, name: str, known: Sequence[OwnedObject]) -> bool: ...

    def has_separate_shared_objects(self, name: str) -> bool: ...

    def is_shared(self, thing: object) -> bool:
        """Whether code outside the env can reach this object."""

    def has_alias(self, name: str, known: Sequence[OwnedObject], heap: Heap) -> set[str]:
        """The families of an attribute's parts that are also reached in another way."""

    def share(self, things: Iterable[Any]) -> None: ...


class BecomesState(Exception):
    """An attribute taken for a constant is not one. Tracing starts again."""

    def __init__(self, names: list[str], stack: Stack = ()) -> None:
        self.names = names
        self.stack = stack


@dataclass(eq=False, kw_only=True)
class Dependencies:
    """What compiled code takes from outside itself, and how it departs from the Python."""

    subject: Subject
    # The copy that was traced, and the objects in it whose attributes can be state.
    env: gymnasium.Env[Any, Any]
    owned_objects: list[OwnedObject] = field(default_factory=list)
    # The attributes that were compiled in, with the values that they had.
    constants: dict[str, object] = field(default_factory=dict)
    tables: dict[Memory, np.ndarray[Any, Any]] = field(default_factory=dict)
    # Those that are the caller's own memory, which may change between any two calls.
    live_tables: set[Memory] = field(default_factory=set)
    # The ids of the owners of that memory, unless the code reads state that is a view of it.
    unguarded_memory: set[int] = field(default_factory=set)
    # For each clock that is read, the table that holds its latest reading.
    clocks: dict[Callable[[], int], Memory] = field(default_factory=dict)
    # The caller's generators that the kernel draws from, by the tables that lend them.
    shared_rngs: dict[Memory, Any] = field(default_factory=dict)
    # Those that each copy's own stream replaces, and the names by which the env reaches them.
    global_generators: set[str] = field(default_factory=set)
    random_bindings: dict[Hashable, Guard] = field(default_factory=dict)
    # The paths of the spaces that it samples.
    seeded_spaces: set[str] = field(default_factory=set)
    # Whether the kernel may depart from the Python, and the ways in which it does.
    has_opted_in: bool
    notes: dict[str, None] = field(default_factory=dict)
    # Whether a result may differ from NumPy's in its last bits.
    inexact: bool = False
    # The state whose values do not all fit in columns, and why. See exits.py.
    in_python: dict[str, Unsupported] = field(default_factory=dict)


class Captures(Dependencies):
    """Turns Python objects into values, and records what one compilation has relied on."""

    def __init__(self, subject: Subject, state: Collection[str], has_opted_in: bool) -> None:
        super().__init__(subject=subject, env=subject.env, has_opted_in=has_opted_in)
        classes = owned.find_owned(self.env, subject.is_shared, state)
        self.owned_objects = [OwnedObject(path, cls) for path, cls in classes.items()]
        # Attributes that were read as constants, but differ between copies.
        self.differing: list[str] = []
        # See `InferredType.keeps_objects`. It makes more code, so it is tried only on an alias.
        self.keeps_objects = False
        self.capacity = LOCAL_CAPACITY
        self.heap = Heap()
        self.skips: Skips | None = None
        # Whether a fault leaves just that call to Python.
        self.takes_exits = False
        # Lines that are exits whatever they do, by file and number.
        self.exit_lines: dict[tuple[str, int], Unsupported] = {}
        self.check_write: Callable[[str, Value], None] = lambda name, value: None
        self.attributes = Namespace()
        self.stack: list[Location] = []
        # Guarded values that the kernel reads from state, by `Guard.identity`.
        self.parameters: dict[Hashable, Value] = {}
        self.guards: dict[Hashable, Guard] = {}
        self.reset_guards: dict[Hashable, Guard] = {}
        self.budget = guards.BUDGET if has_opted_in else guards.budget_for(subject.num_envs)
        self.live = live.LiveTables()
        # The arrays that pandas keeps its data in, by id, and whose they are.
        self._columns: dict[int, tuple[object, Owner]] = {}
        self.clock_read_at: Stack = ()
        # For each string, the values that dicts were given under it, and where.
        self.stored_at: dict[Hashable, list[tuple[Value, Stack]]] = {}
        # See caches.py: the types of each function's numbers, and who returns a mutable object.
        self.cached_types: dict[object, tuple[set[Any], set[Any]]] = {}
        self.cached_objects: dict[str, Stack] = {}
        # And what the cached function that is being traced has read, besides its arguments.
        self.cached_reads: list[str] = []
        # See special_methods.py.
        self.special_reads: dict[type, guards.ContentsGuard | None] = {}
        self.has_transposes = False
        self._adopted: dict[int, tuple[object, Value]] = {}
        self._owners: dict[int, Owner] = {}
        self._tables: dict[Hashable, Memory] = {}
        for owned_object in self.owned_objects:
            thing = owned.locate(self.env, owned_object.path)
            self._adopted[id(thing)] = thing, owned_object
            self.guard_class(owned_object.cls)
        # What `reset` and `step` are called on.
        self.outermost = self._adopted[id(self.env)][1]

    def field_names(self, thing: object) -> list[str]:
        if isinstance(thing, OwnedObject):
            return list(records.fields_of(owned.locate(self.env, thing.path)))
        self._guard_whole(guards.keys_of, getattr(thing, "__dict__", {}), self.owner_of(thing), 2)
        return list(records.fields_of(thing))

    def note(self, change: str) -> None:
        """Record a way in which the kernel departs from the Python."""
        where = f"{self.stack[-1].file}:{self.stack[-1].line}: " if self.stack else ""
        self.notes[where + change] = None

    def note_transpose(self) -> None:
        """NumPy passes an array's memory order on to results, and kernels know only C order.

        It decides how sums round, and whether `reshape` gives a view.
        """
        self.has_transposes = self.inexact = True

    def check_order(self, thing: object) -> None:
        if isinstance(thing, np.ndarray) and not thing.flags.c_contiguous and thing.ndim > 1:
            self.note_transpose()

    def require_opt_in(self, change: str) -> None:
        if not self.has_opted_in:
            raise Unsupported(f"In a kernel, {change}", OPT_IN, tuple(self.stack))
        self.note(change)

    def mark(self) -> list[int]:
        return [len(x) for x in (self.differing, *self._relied_on())]

    def rewind(self, mark: list[int]) -> None:
        """Forget what only code that was then left to Python has relied on."""
        del self.differing[mark[0] :]
        for found, count in zip(self._relied_on(), mark[1:], strict=True):
            while len(found) > count:
                found.popitem()

    def _relied_on(self) -> tuple[dict[Any, Any], ...]:
        return self.constants, self.guards, self.reset_guards, self._adopted, self.cached_objects

    def is_skipped(self, name: str) -> bool:
        return self.skips is not None and name in self.skips.attributes

    def attribute(self, name: str) -> Value:
        """An attribute of the instance that is not state."""
        if self.is_skipped(name):
            return SKIPPED
        value = owned.get(self.env, name)
        self.cached_reads.append(f"`self.{name}`")
        if name not in self.constants:
            if self.subject.has_separate_shared_objects(name):
                self.require_opt_in(
                    f"later changes to the separate objects in each copy's `self.{name}` go unseen"
                )
            if self.subject.differs(name, self.owned_objects):
                self.differing.append(name)
            self.constants[name] = value
        return self.adopt(value, Owner(f"`self.{name}`", attribute=name))

    def member(self, holder: object, name: str) -> Value:
        """An attribute of an object other than the env."""
        owner = self.owner_of(holder)
        description = f"`{getattr(holder, '__name__', type(holder).__name__)}.{name}`"
        is_in_library = isinstance(holder, ModuleType) and is_library(holder.__name__)
        if owner.shared or is_in_library:
            return self.read(getattr, holder, name, description, guarded=not is_in_library)
        return self.adopt(getattr(holder, name), Owner(description))

    def guard_absence(self, holder: object, name: str) -> None:
        """The caller could add an attribute that hides the class's."""
        if self.owner_of(holder).shared and (hasattr(holder, "__dict__") or is_record(holder)):
            self.guard(records.field_of, holder, name, MISSING)

    def guard(self, get: Getter, holder: Any, key: Hashable, value: object) -> None:
        """Compile again once `get(holder, key)` is no longer `value`."""
        if get not in (getattr, operator.getitem, records.field_of, guards.members_of):
            lookups.note_reading(get, holder, key)
        guard = CodeGuard(get, holder, key, value, f"`{key}`", tuple(self.stack), cost=0)
        self.guards.setdefault(guard.identity, guard)

    def guard_builtin(self, names: dict[str, Any], name: str) -> None:
        """A global of the same name would hide it."""
        guard = CodeGuard(operator.getitem, names, name, MISSING, f"`{name}`", (), cost=0)
        self._for_names().setdefault(guard.identity, guard)

    def _for_names(self) -> dict[Hashable, Guard]:
        """Where to guard a name like `np`. For installed code, a check at each reset will do."""
        file = self.stack[-1].file if self.stack else ""
        return self.reset_guards if is_installed(file) else self.guards

    def guard_class(self, cls: type) -> None:
        """A class can gain a member, or have a method or a property replaced."""
        is_known = (guards.members_of, id(cls), None) in self.guards
        is_ours = str(cls.__module__).startswith("vecgpu.compiler.")
        if not (is_known or is_ours or records.is_fixed(cls)):
            self.guard(guards.members_of, cls, None, guards.members_of(cls, None))

    def guard_function(self, function: FunctionType, *parts: str) -> None:
        """IPython's `%autoreload` replaces these in place."""
        for part in parts:
            value = getattr(function, part)
            self.guard(getattr, function, part, value)
            for key in value if type(value) is dict else ():
                self.guard(operator.getitem, value, key, value[key])

    def read(
        self,
        get: Getter,
        holder: object,
        key: Hashable,
        description: str,
        guarded: bool = True,
    ) -> Value:
        """A value that the caller can rebind between steps."""
        value = get(holder, key)
        guard = Guard(get, holder, key, value, description, tuple(self.stack))
        if type(value) is np.random.Generator and self.has_opted_in:
            self.note(f"{description} {OWN_STREAM}")
            self.global_generators.add("numpy.random.Generator")
            self.random_bindings[guard.identity] = guard
            return GENERATOR
        if isinstance(value, ModuleType) or callable(value):
            guard.cost = 0  # the budget is for data
        if registry.global_draw(value) or id(value) in registry.CLOCKS_AND_ENTROPY:
            self.random_bindings[guard.identity] = guard
        is_globals = type(holder) is dict and "__builtins__" in holder
        is_module = is_globals or isinstance(holder, ModuleType | type)
        is_name = is_module and (isinstance(value, ModuleType) or registry.lookup(value))
        if guarded:
            (self._for_names() if is_name else self.guards).setdefault(guard.identity, guard)
            if self.stack and not (is_name or self.stack[-1].file.startswith(_COMPILER)):
                self.cached_reads.append(description)
        if guard.identity in self.parameters:
            return self.parameters[guard.identity]
        return self.adopt(value, Owner(description, shared=True))

    def is_shared_record(self, thing: object) -> bool:
        """Whether all copies see this one object, and every read of its fields is guarded."""
        is_shared = self.subject.is_shared(thing) or self.owner_of(thing).shared
        if not is_shared or not (is_record(thing) or isinstance(thing, gymnasium.Space)):
            return False
        self.adopt(thing, Owner(f"a `{type(thing).__name__}`", shared=True))
        return True

    def owner_of(self, thing: object) -> Owner:
        if isinstance(thing, type | ModuleType):
            return Owner(repr(thing), shared=True)
        return self._owners.get(id(thing), Owner(repr(type(thing))))

    def adopt(self, thing: object, owner: Owner) -> Value:
        """The value that stands for a Python object."""
        if thing is MISSING or isinstance(thing, Symbolic) or is_plain(thing):
            return Captured(thing)
        if id(thing) not in self._adopted:
            owner = self._columns.get(id(thing), (thing, owner))[1]
            if id(thing) not in self._columns and (owner.shared or self.subject.is_shared(thing)):
                owner = Owner(f"{owner.description}, which the caller can reach", shared=True)
            self._adopted[id(thing)] = thing, self._convert(thing, owner)
        return self._adopted[id(thing)][1]

    def default(self, parameter: inspect.Parameter) -> Value:
        owner = Owner(f"the default of `{parameter.name}`", shared=True)
        return self.adopt(parameter.default, owner)

    def objects_by_cell(self) -> dict[Cell, object]:
        found = {cell: x for x, value in self._adopted.values() if (cell := cell_of(value))}
        for cell, x in found.items():
            # Views count their offsets in the buffer.
            if isinstance(cell, Buffer) and cell.memory in self.live.memories:
                found[cell] = x if np.asarray(x).flags.c_contiguous else self.tables[cell.memory]
        return found

    def all_guards(self) -> list[Guard]:
        return [*self.guards.values(), *self.live.folded.values()]

    def budget_left(self) -> float:
        return self.budget - sum(guard.cost for guard in self.all_guards())

    def settle_live_tables(self, used: set[Memory], kept: Iterable[Cell], is_read: bool) -> None:
        """State may be a view of the `kept` cells. `is_read` says whether code reads any such."""
        self.live_tables = self.live.memories.keys() & used
        if is_read:
            self.live.check_kept(kept, self.budget_left())
        else:
            self.unguarded_memory = {id(owner_of_memory(x)) for x in self.live.memories.values()}

    def table(self, data: np.ndarray[Any, Any]) -> Memory:
        new = Memory("table", len(self._tables), data.dtype, (data.size,))
        memory = self._tables.setdefault((data.dtype, data.tobytes()), new)
        self.tables.setdefault(memory, data)
        return memory

    def _convert(self, thing: Any, owner: Owner) -> Value:
        if is_tuple(thing):
            return tuple.__new__(type(thing), (self.adopt(item, owner) for item in thing))
        if type(thing) in GENERATOR_TYPES and owner.attribute:
            raise BecomesState([owner.attribute])
        is_boxed = type(thing) is dict and self.heap.boxes(thing)
        is_referred = is_boxed or (is_record(thing) and self.heap.holds(type(thing)))
        if owner.attribute and is_referred:
            raise BecomesState([owner.attribute])  # the state may lead to the same object
        if is_time(thing):
            time: Value = coded(thing)
            return time
        if records.is_pandas(thing) or (type(thing) is np.ndarray and thing.dtype.kind == "M"):
            return self._stand_in(thing, owner)
        key = signature(thing)
        if type(thing) is np.ndarray and thing.dtype.kind in "SU":
            self._guard_whole(guards.bytes_of, thing, owner, guards.cost_of(thing) - 2)
        match key.family:
            case "array":
                return self._convert_array(thing, owner)
            case "list" | "deque":
                self._guard_whole(guards.keys_of, thing, owner, 0)
                items = tuple(self._item(thing, at, owner) for at in range(len(thing)))
                return container(key, owner, items)
            case "dict" | "defaultdict" if all(map(is_plain, thing)):
                self._guard_whole(guards.keys_of, thing, owner, len(thing) / 4)
                items = tuple(self._item(thing, at, owner) for at in thing)
                return container(key, owner, Entries(tuple(thing), items))
            case "set":
                self._guard_whole(guards.keys_of, thing, owner, len(thing) / 4)
                if all(map(is_plain, thing)):
                    return container(key, owner, tuple(sorted(thing, key=repr)))
        if owner.shared and is_record(thing):
            self.guard(getattr, thing, "__class__", thing.__class__)
            self.guard_class(type(thing))
        self._owners[id(thing)] = owner
        return Captured(thing)

    def _stand_in(self, data: Any, owner: Owner) -> Value:
        def keep(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
            if not owner.shared and not self.subject.is_shared(array):
                return array.copy()
            self._columns[id(array)] = array, Owner(owner.description, shared=True)
            return array

        if type(data) is np.ndarray:
            self._guard_whole(guards.layout_of, data, owner, 2)
            return Captured(registry.STAND_INS["datetimes"](data, keep))
        self._guard_whole(frames.structure_of, data, owner, math.inf if self.has_opted_in else 30)
        return Captured(registry.STAND_INS["pandas"](data, keep, owner.shared))

    def _convert_array(self, data: np.ndarray[Any, Any], owner: Owner) -> Array:
        self.check_order(data)
        cost, is_column = guards.cost_of(data), id(data) in self._columns
        described = owner
        if not data.flags.writeable:
            described = Owner(f"{owner.description}, which is read-only", shared=owner.shared)
        if owner.shared and self.subject.reads_in_place and not self.has_opted_in:
            is_large = data.nbytes > live.LEAST_BYTES
            spent = self.budget - self.budget_left() if is_large else 0
            is_wanted = is_column or (is_large and spent + cost > guards.BUDGET)
            if is_wanted and (array := self.live.array_for(data, described)):
                self.tables |= self.live.memories
                if not is_column:
                    self._guard_whole(guards.layout_of, data, owner, 2)
                return array
        is_left_to_reset = is_column and self.has_opted_in
        self._guard_whole(guards.bytes_of, data, owner, math.inf if is_left_to_reset else cost - 2)
        flat = data.flatten()
        buffer = Buffer(flat.dtype, flat.size, self.table(flat), owner=described, initial=flat)
        return whole(buffer, data.shape)

    def _item(self, holder: Any, key: Hashable, owner: Owner) -> Lazy:
        if owner.shared:
            return Lazy(partial(self.read, operator.getitem, holder, key, owner.description))
        return Lazy(partial(self.adopt, holder[key], owner))

    def _guard_whole(self, get: Getter, thing: object, owner: Owner, cost: float) -> None:
        if owner.shared:
            value, stack = get(thing, None), tuple(self.stack)
            guard = CodeGuard(get, thing, None, value, owner.description, stack, 2 + cost)
            self.guards[guard.identity] = guard
