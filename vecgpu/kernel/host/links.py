"""State that is one object with something else: with other state, a constant, or the caller's.

Such state has a number for the object that it is. See `compiler/tracing/origins.py`.
"""

from __future__ import annotations

import operator
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from itertools import chain, count, starmap
from typing import Any

import numpy as np

from vecgpu.compiler import Program
from vecgpu.compiler.env import layout
from vecgpu.compiler.tracing import origins
from vecgpu.compiler.tracing.fields import referents_in
from vecgpu.compiler.tracing.inferred_types import InferredType, Variant
from vecgpu.compiler.values.boxes import FIELD, Box
from vecgpu.compiler.values.flow import NO_FLOW
from vecgpu.compiler.values.kinds import Cell, Handle, Referent, dense_strides
from vecgpu.compiler.values.signatures import children, fitted
from vecgpu.factory.env_factory import Env
from vecgpu.introspect import owned, twisters
from vecgpu.introspect.guards import Guard, bytes_of, keys_of
from vecgpu.introspect.objects import equal, held_by, is_read_only, mutables_in, owner_of_memory
from vecgpu.introspect.pcg64 import generator_from, is_pcg64
from vecgpu.introspect.plain import MISSING, InPython
from vecgpu.introspect.records import fields_of, new_record, set_field
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel
from vecgpu.kernel.host.arenas import Objects
from vecgpu.kernel.host.portable import Directory, overwrite

Array = np.ndarray[Any, Any]


class Instance(Directory):
    """Tells which of one instance's objects a number stands for, and the other way round."""

    def __init__(self, program: Program, env: Env) -> None:
        is_shared, heap = program.subject.is_shared, program.types.heap
        super().__init__(env, program.owned_objects, is_shared, heap, program.has_opted_in)
        self._program, self.linked = program, program.linked
        self._walks: dict[str, list[Any]] = {}

    def get(self, name: str) -> Any:
        value = super().get(name)
        if name not in self._program.in_python:
            return value
        fits = not self._program.types.running.inferred(name).copy().absorb(value, NO_FLOW)
        return value if fits and can_pack(self._program, name, value) else InPython(name)

    def held_in(self, name: str) -> list[Any]:
        """The copy's own objects under a name, in an order that is the same for every copy."""

        def skips(thing: Any) -> bool:
            return id(thing) in self.owned_objects or self._is_shared(thing)

        if name not in self._walks:
            self._walks[name] = list(held_by([owned.get(self._env, name)], skips))
        return self._walks[name]

    @cached_property
    def names(self) -> list[str]:
        """Those of the state come last."""
        holders = self.objects.items()
        names = [owned.name_of(at.path, x) for at, thing in holders for x in fields_of(thing)]
        return sorted(names, key=self._program.slots.__contains__)

    @cached_property
    def paths(self) -> dict[int, tuple[str, int]]:
        walks = ((name, enumerate(self.held_in(name))) for name in reversed(self.names))
        return {id(thing): (name, at) for name, walk in walks for at, thing in walk}

    def other_holders(self) -> list[str]:
        """The names outside the state that lead to a `Referent` that `get` has given out."""
        names = (x for x in (self.names if self.referents else ()) if x not in self._program.slots)
        return [x for x in names if not self.referents.keys().isdisjoint(map(id, self.held_in(x)))]

    def anchored(self, anchor: origins.Anchor) -> Any:
        if anchor.env is None:
            return anchor.thing
        name, at = anchor.path or ("", 0)
        return next(iter(self.held_in(name)[at : at + 1]), MISSING) if name else MISSING

    def _is_fixed(self, anchor: origins.Anchor) -> bool:
        """A path into the state is good only until the instance is gathered."""
        return not (anchor.path and anchor.path[0] in self._program.slots)

    def identities(self, is_template: bool) -> layout.Identities:
        """For the values that `get` has given out."""
        anchors = self._program.types.anchors
        known = {
            _key(self.anchored(anchor)): number
            for number, anchor in anchors.items()
            if is_template or self._is_fixed(anchor)
        }
        free = (number for number in count(1) if number not in anchors)
        found: layout.Identities = {}
        for value, thing in self.originals.values():
            is_shared = self._is_shared(thing)
            # A clone of the template has other objects, in the same places.
            if _key(thing) not in known and (is_shared or is_template):
                known[_key(thing)] = number = next(free)
                anchors[number] = origins.Anchor(thing)
                if not is_shared:
                    anchors[number] = origins.Anchor(thing, self._env, self.paths.get(id(thing)))
            found[id(value)] = value, known.get(_key(thing), -id(thing)), ()
        return found


class Relinker(Instance):
    """Makes one copy's state into Python objects, given all of it before any is put."""

    def __init__(
        self, kernel: LoadedKernel, env: Env, identities: layout.Identities, objects: Objects
    ) -> None:
        super().__init__(kernel.program, env)
        self._objects = objects
        self._records: dict[int, Any] = {}
        self._blank: list[tuple[Any, Referent]] = []
        # Only they know the seeds that they started from.
        holders = self.names if self._heap.holds(np.random.Generator) else ()
        self._generators = [x for name in holders for x in self.held_in(name) if is_pcg64(x)]
        self._identities = identities
        self._has_views = kernel.store.has_views
        self._made: dict[Hashable, Any] = {}
        self._earlier = {id(x): x for name in self._program.linked for x in self.held_in(name)}
        anchors = self._program.types.anchors
        numbers = {number for _, number, _ in identities.values() if number in anchors}
        self._anchored = {number: self.anchored(anchors[number]) for number in numbers}

    def put(self, name: str, value: Any, in_place: bool = False) -> None:
        super().put(name, value, in_place)
        while self._blank:
            record, referent = self._blank.pop()
            for field, part in referent.fields.items():
                if referent.cls is Box:
                    overwrite(record, self._native(None, part))
                else:
                    set_field(record, field, self._native(None, part))

    def _object_for(self, value: Any, build: Callable[[bool], Any]) -> Any:
        if isinstance(value, Handle):
            if value.handle not in self._records:
                self._records[value.handle] = self._new_object(self._objects[value])
            return self._records[value.handle]
        if id(value) not in self._identities:
            return build(False)
        _, number, view = self._identities[id(value)]
        shape = getattr(value, "shape", ())
        view = _normal(view, shape)
        if (key := (number, view, shape)) not in self._made:
            found = self._existing(value, number, view)
            if found is MISSING and self._extents.get(number):
                base = self._made.setdefault(number, np.zeros(self._extents[number], value.dtype))
                found = _view_of(base, view, shape)
                found[...] = value
            self._made[key] = build(origins.is_new(number)) if found is MISSING else found
        elif self._has_views and not self._is_current(self._made[key], value, number):
            return build(False)  # a write to `state_arrays` gives a name an object of its own
        return self._made[key]

    def _new_object(self, referent: Referent) -> Any:
        if referent.cls is np.random.Generator:
            return generator_from(referent.fields["words"], self._generators)
        if referent.cls in twisters.KINDS:
            return twisters.twister_from(referent.cls, referent.fields["words"])
        is_box = referent.cls is Box
        record = type(referent.fields[FIELD])() if is_box else new_record(referent.cls, {})
        self._blank.append((record, referent))
        return record

    def _existing(self, value: Any, number: int, view: tuple[int, ...]) -> Any:
        """The object from before the kernel ran, unless the kernel has written to it."""
        found = self._anchored.get(number, self._earlier.get(-number, MISSING))
        if isinstance(found, np.ndarray) and isinstance(value, np.ndarray):
            found = _view_of(found, view, value.shape)
        anchor = self._program.types.anchors.get(number)
        if found is MISSING or (anchor and self._is_fixed(anchor) and not self._has_views):
            return found
        return found if self._is_current(found, value, number) else MISSING

    def _is_current(self, thing: Any, value: Any, number: int) -> bool:
        anchor = self._program.types.anchors.get(number)
        return bool(anchor and _is_outdated(anchor)) or equal(self.portable(thing), value)

    @cached_property
    def _extents(self) -> dict[int, int]:
        """The sizes of the objects of which the state has different views."""
        views: dict[int, set[tuple[Any, ...]]] = {}
        for value, number, view in self._identities.values():
            if isinstance(value, np.ndarray):
                views.setdefault(number, set()).add((_normal(view, value.shape), value.shape))
        return {n: 1 + max(starmap(_last_index, x)) for n, x in views.items() if len(x) > 1}


def can_pack(program: Program, name: str, value: Any) -> bool:
    """For a value of a type that the state has: whether its integers are small enough."""
    slot = program.slots[name]
    try:
        layout.pack(
            slot, value, {x: np.zeros((1, x.size), x.dtype) for x in layout.columns(slot)}, 0
        )
    except OverflowError:
        return False
    return True


def find_paths(program: Program) -> None:
    """This must come before Python code can change the instance that was compiled."""
    models: dict[int, Instance] = {}
    for anchor in program.types.anchors.values():
        if anchor.env is not None and anchor.path is None:
            model = models.setdefault(id(anchor.env), Instance(program, anchor.env))
            anchor.path = model.paths.get(id(anchor.thing), ("", 0))


def _key(thing: Any) -> Hashable:
    """Each `table[i]` is a new view, and all are as good as one."""
    if isinstance(thing, np.ndarray) and thing.base is not None:
        return thing.ctypes.data, thing.dtype, thing.shape, thing.strides, thing.flags.writeable
    return id(thing)


def _normal(view: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """One spelling for equal views. An empty one is of a whole array."""
    start, *steps = view or (0, *dense_strides(shape))
    return start, *(step if length > 1 else 0 for step, length in zip(steps, shape, strict=True))


def _last_index(view: tuple[int, ...], shape: tuple[int, ...]) -> int:
    return view[0] + sum(max(step * (n - 1), 0) for step, n in zip(view[1:], shape, strict=True))


def _view_of(array: Array, view: tuple[int, ...], shape: tuple[int, ...]) -> Any:
    """`view` is an offset and strides that count the array's elements in C order."""
    if shape == array.shape and view == _normal((), shape):
        return array
    memory = array
    while isinstance(memory.base, np.ndarray):
        memory = memory.base

    def address(at: int) -> int:
        return int(np.dot(np.unravel_index(at, array.shape), array.strides))

    start, *steps = view
    if not memory.flags.forc or _last_index(view, shape) >= array.size or 0 in shape:
        return MISSING
    offset = array.ctypes.data - memory.ctypes.data + address(start)
    strides = [address(start + step) - address(start) for step in steps]
    found: Array = np.ndarray(shape, array.dtype, memory, offset, strides)
    found.flags.writeable &= array.flags.writeable
    return found


# What the kernel's code allows for


def unforeseen(
    program: Program, env: Env, aliases: dict[str, set[str]], is_running: bool
) -> dict[str, set[str]]:
    """`aliases`, without the names whose links the kernel could have made itself."""
    if not any(aliases.values()):
        return aliases
    own = Instance(program, env)
    phase = program.types.running if is_running else program.types.stored
    places = {
        name: list(_places(own, phase.inferred_types.get(name), own.get(name))) for name in aliases
    }
    # An object's fields are no variant's, and one name that leads to them will do.
    unvisited = set(own.referents.values())
    for name in aliases if unvisited else ():
        for referent in unvisited.intersection(referents_in(own.get(name))):
            unvisited.remove(referent)
            places[name] += _places(own, None, tuple(referent.fields.values()))
    holders: dict[int, list[Variant | None]] = {}
    for variant, thing in chain(*places.values()):
        holders.setdefault(id(owner_of_memory(thing)), []).append(variant)
    others = (x for name in own.names if name not in aliases for x in own.held_in(name))
    elsewhere = {id(owner_of_memory(x)) for x in others}
    pairs = phase.aliases.pairs
    unwritten = {one for one, other in pairs if isinstance(other, Cell)}

    def is_foreseen(variant: Variant | None, thing: Any) -> bool:
        if variant in unwritten:
            return True
        memory = id(owner_of_memory(thing))
        if is_read_only(thing) or memory in elsewhere or program.subject.is_shared(thing):
            return False
        partners = Counter(holders[memory]) - Counter([variant])
        return all((variant, other) in pairs for other in partners)

    return {
        name: set() if all(starmap(is_foreseen, places[name])) else families
        for name, families in aliases.items()
    }


def _places(own: Instance, inferred: InferredType | None, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each mutable object within a value, and the variant that holds it, if one does."""
    key, value = fitted(value, inferred.variants if inferred else ())
    variant = inferred.variants.get(key) if inferred else None
    if id(value) in own.originals:
        yield variant, own.originals[id(value)][1]
    parts = children(value, NO_FLOW)
    inferred_types = variant.parts if variant and variant.parts else [None] * len(parts)
    for part, item in zip(inferred_types, parts, strict=True):
        yield from _places(own, part, item)


# The caller's changes in place


def guards(kernel: LoadedKernel) -> list[Guard]:
    """On the caller's objects that copies hold, besides those that the program has."""
    program, anchors = kernel.program, kernel.program.types.anchors
    known = {guard.identity for guard in (*program.step_guards, *program.reset_guards)}
    made: dict[Hashable, Guard] = {}
    found: list[Guard] = []
    for anchor in anchors.values():
        if anchor.env is None:
            if anchor.guards is None:
                anchor.guards = list(_guards_on(anchor.thing, known, made))
            if id(owner_of_memory(anchor.thing)) not in program.unguarded_memory:
                found += (x for x in anchor.guards if x.identity not in known or not x.holds())
    return list(dict.fromkeys(found))


def outdated(kernel: LoadedKernel) -> list[int] | None:
    """The copies that hold an object which the caller has changed; None if none has changed."""
    anchors = kernel.program.types.anchors
    numbers = [number for number, anchor in anchors.items() if _is_outdated(anchor)]
    if not numbers:
        return None
    holders: list[int] = np.flatnonzero(np.isin(_numbers(kernel), numbers).any(axis=1)).tolist()
    return holders


def forget_unused(kernel: LoadedKernel) -> None:
    anchors = kernel.program.types.anchors
    if spare := anchors.keys() - kernel.program.anchors:
        for number in spare - set(np.unique(_numbers(kernel)).tolist()):
            del anchors[number]


def _numbers(kernel: LoadedKernel) -> Array:
    """A row for each copy. Some may be left over from a type that the copy no longer has."""
    columns = [x for slot in kernel.program.slots.values() for x in layout.origin_columns(slot)]
    rows = kernel.store.read(columns).values()
    return np.hstack([np.zeros((kernel.settings.num_envs, 0), int), *(x[:, :1] for x in rows)])


def _is_outdated(anchor: origins.Anchor) -> bool:
    return not all(map(Guard.holds, anchor.guards or ()))


def _guards_on(root: Any, known: set[Hashable], made: dict[Hashable, Guard]) -> Iterator[Guard]:
    """Anchors share their guards by way of `made`. The program has those on records."""
    for thing in mutables_in(root):
        reads: list[tuple[Any, Any]] = []
        if isinstance(thing, np.ndarray):
            whole = owner_of_memory(thing)
            thing = whole if (bytes_of, id(whole), None) in known else thing
            reads = [(bytes_of, None)]
        elif isinstance(thing, dict | list | deque | set):
            indices = () if isinstance(thing, set) else range(len(thing))
            keys = thing if isinstance(thing, dict) else indices
            reads = [(keys_of, None), *((operator.getitem, key) for key in keys)]
        for get, key in reads:
            if (identity := (get, id(thing), key)) not in made:
                made[identity] = Guard(get, thing, key, get(thing, key), "state", ())
            yield made[identity]
