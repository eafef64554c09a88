"""Keeps the workers' copies of the caller's config objects, globals and classes up to date."""

from __future__ import annotations

import enum
import io
import marshal
import sys
import warnings
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from vecgpu.introspect.contents import WHOLE, Entries, Selection, members, read, write
from vecgpu.introspect.guards import ContentsGuard
from vecgpu.introspect.objects import parts_of, walk
from vecgpu.introspect.plain import ATOMS
from vecgpu.pool.messages import Pickler, rngs_in
from vecgpu.pool.reach import (
    Address,
    EnvReach,
    address_of,
    is_code,
    is_dunder,
    is_importable,
    is_installed,
)
from vecgpu.snapshots.configs import MAX_BYTES, MAX_ITEMS, contents_of, mark_of, within_budget
from vecgpu.snapshots.pickled import Unpickler

# Gymnasium reads it once.
_NOT_FOLLOWED = frozenset({"metadata", "_abc_impl"})


class Mirror:
    """Each worker has a list like `objects`, so an update names them by their positions."""

    def __init__(
        self,
        configs: list[Any],
        others: Iterable[Any],
        rngs: list[Any],
        is_record: Callable[[Any], bool],
    ) -> None:
        """`others` are containers or `Selection`s. `rngs` keep their streams in the workers."""
        self._configs, self._is_record = set(map(id, configs)), is_record
        others = within_budget(x for x in others if id(_object_of(x)) not in self._configs)
        # A plain object's `__dict__` is among the configs, but is not its copy's.
        fields = {id(getattr(_object_of(x), "__dict__", None)) for x in others}
        followed = [*(_whole(x) for x in configs if id(x) not in fields), *others]
        self.objects = [*map(_object_of, followed), *rngs]
        self._records = {at: _Record(x) for at, x in enumerate(followed)}
        self._is_updating = False
        self._guard_all()

    def update(self) -> bytes | None:
        """The argument for `apply_update`, if anything has changed since the last one."""
        if not self._records:
            return None
        if self._is_updating:
            raise TypeError("it holds the vector env itself")
        self._is_updating = True
        try:
            if not self._guard.has_changed() and self._serialised() == self._marks:
                return None
            changes = [(at, x) for at, record in self._records.items() for x in record.changes()]
            for at in {at for at, _ in changes if self._records[at].is_too_large}:
                del self._records[at]
                _warn("A list or dict that the env can reach has grown too large to follow")
            self._guard_all()
            return self._pickled(changes) if changes else None
        finally:
            self._is_updating = False

    def _guard_all(self) -> None:
        """Including whatever has been put into the objects since `make_vec`."""
        guarded = {id(self.objects[at]): x.followed for at, x in self._records.items()}
        # What the configs hold and a guard cannot look into. It is pickled before every step.
        self._closed = []
        for at, record in self._records.items():
            for part in walk(
                record.small_members(),
                lambda x: parts_of(x) if id(x) in guarded or isinstance(x, tuple) else [],
                lambda x: id(x) in guarded or is_code(x),
            ):
                if len(guarded) < 2 * MAX_ITEMS and (is_container(part) or self._is_record(part)):
                    guarded[id(part)] = _whole(part)
                elif id(self.objects[at]) in self._configs:
                    self._closed.append(part)
        self._tables = [guarded.pop(key) for key, x in [*guarded.items()] if _is_number_table(x)]
        self._guard, self._marks = ContentsGuard(guarded.values()), self._serialised()

    def _serialised(self) -> list[bytes | int] | None:
        try:
            # Later versions of the format depend on which objects are shared.
            return [*map(mark_of, self._closed), *[marshal.dumps(x, 2) for x in self._tables]]
        except ValueError:  # a table has come to hold other things
            return None

    def _pickled(self, changes: list[tuple[int, Entries]]) -> bytes:
        positions = {id(thing): at for at, thing in enumerate(self.objects)}

        class WithPositions(Pickler):
            def persistent_id(self, thing: Any) -> int | None:
                return None if is_code(thing) else positions.get(id(thing))

        sent, file = [], io.BytesIO()
        for change in changes:
            try:
                WithPositions(io.BytesIO()).dump(change)
                sent.append(change)
            except Exception as error:
                _warn(f"A change to the env's config cannot be pickled ({error})")
        WithPositions(file).dump((sent, [x for x in rngs_in(sent) if id(x) not in positions]))
        return file.getvalue()


class _Record:
    """One object as the workers have it, with a mark for each member."""

    def __init__(self, followed: Any) -> None:
        self.followed = followed
        self.marks: dict[Any, bytes | int] = {}
        self._read()

    def changes(self) -> Iterator[Entries]:
        """Of a dict or an object, only the keys that changed: an env may have written to others."""
        before, _alive = self.marks, self._contents  # so that no new member gets an old one's id
        self._read()
        if isinstance(self._contents, dict):
            yield from ({key: ()} for key in before if key not in self.marks)
            changed = (key for key, mark in self.marks.items() if before.get(key) != mark)
            yield from ({key: (self._contents[key],)} for key in changed)
        elif before != self.marks:
            yield {WHOLE: (read(self.followed)[WHOLE],)}

    def small_members(self) -> list[Any]:
        return [x for key, x in members(self._contents).items() if self.marks[key] != id(x)]

    def _read(self) -> None:
        self._contents, before = contents_of(self.followed), self.marks
        self.marks = {WHOLE: self._contents} if isinstance(self._contents, bytes) else {}
        for key, member in members(self._contents).items():
            mark = id(member) if before.get(key) == id(member) else mark_of(member)
            # The caller's draws from a generator are no change for the workers.
            has_rng = mark != before.get(key) and type(member) not in ATOMS and rngs_in(member)
            self.marks[key] = id(member) if has_rng else mark
        sizes = (len(x) if isinstance(x, bytes) else 8 for x in self.marks.values())
        self.is_too_large = sum(sizes) > 4 * MAX_BYTES


def _is_number_table(thing: Any) -> bool:
    """A long list or dict, which takes half as long to serialise as a guard takes to check it."""
    if type(thing) not in (list, dict) or len(thing) < 64:
        return False
    keys, values = (thing, thing.values()) if type(thing) is dict else ((), thing)
    return {*map(type, keys)} <= {int, str} and {*map(type, values)} <= {int, float, bool}


def _whole(thing: Any) -> Any:
    return thing if is_container(thing) else Selection(thing)


def _object_of(followed: Any) -> Any:
    return followed.thing if isinstance(followed, Selection) else followed


def _warn(problem: str) -> None:
    warnings.warn(f"{problem}, so the workers keep what they have. Use set_attr.", stacklevel=2)


def apply_update(objects: list[Any], update: bytes) -> list[Any]:
    """Returns the generators that came with it."""

    class WithObjects(Unpickler):
        def persistent_load(self, position: Any) -> Any:
            return objects[position]

    changes, rngs = WithObjects(update).load()
    for at, entries in changes:
        write(objects[at], entries)
    return list(rngs)


class Finder:
    """Finds what to follow beside the configs: plain objects, globals and class attributes.

    By `id`, `found` has those, and `addresses` where importing puts them.
    """

    def __init__(self, reach: EnvReach, arguments: Iterable[Any], carried: Container[int]) -> None:
        self._reach = reach
        self.found: dict[int, Any] = {}
        self.addresses: dict[int, Address] = {}
        self._seen: set[int] = set()
        for argument in arguments:
            self._add(argument, None, is_argument=True)
        for scope, address in self._scopes(carried):
            self.found[id(scope.thing)] = scope
            if address:
                self.addresses[id(scope.thing)] = address
            for name, value in scope.read().items():
                self._add(value, address and address.then(name))
        for thing in reach.things.values():
            if id(thing) in carried and reach.is_record(thing):
                self._add(thing, None)
        self.found = {k: x for k, x in self.found.items() if k in carried or k in self.addresses}

    def _is_setting(self, name: Any, methods: Container[str] = ()) -> bool:
        """What the env's own code writes to is each process's own."""
        is_fixed = is_dunder(name) or name in methods or name in _NOT_FOLLOWED
        return not (is_fixed or name in self._reach.written)

    def _scopes(self, carried: Container[int]) -> Iterator[tuple[Selection, Address | None]]:
        for variables, used, functions in self._reach.scopes.values():
            module = variables.get("__name__", "__main__")
            names = tuple(x for x in used if x in variables and not is_code(variables[x]))
            if is_installed(module) or not (names := tuple(filter(self._is_setting, names))):
                continue
            if module in self._reach.imported and is_importable(module):
                yield Selection(sys.modules[module], bool, names), Address(module, ())
            # Functions that travel whole share a copy of their globals.
            whole = [x for x in functions if id(x) in carried and not address_of(x)]
            if whole:
                yield Selection(whole[0], bool, names), None
        for cls in self._reach.classes.values():
            address = address_of(cls)
            is_fixed = is_installed(cls.__module__) or issubclass(cls, enum.Enum)
            if (address or id(cls) in carried) and not is_fixed:
                methods = {name for name, x in vars(cls).items() if is_code(x)}
                yield Selection(cls, partial(self._is_setting, methods=methods)), address

    def _add(self, thing: Any, address: Address | None, is_argument: bool = False) -> None:
        waiting, reach = [(thing, address)], self._reach
        while waiting:
            thing, address = waiting.pop()
            if type(thing) in ATOMS or id(thing) in self._seen:
                continue
            self._seen.add(id(thing))
            if is_container(thing):
                followed, parts = thing, members(thing)
            elif reach.is_record(thing):
                # A factory may be a method of a whole trainer, of which it reads little.
                takes_all = is_argument or reach.reads_any_name
                followed = Selection(thing, bool if takes_all else reach.words.__contains__)
                parts = followed.read()
            else:
                continue
            if not isinstance(thing, tuple):
                self.found[id(thing)] = followed
            if address:
                self.addresses[id(thing)] = address
            for step, part in parts.items():
                if not address or type(step) in ATOMS:
                    waiting.append((part, address and address.then(step)))


def is_container(thing: Any) -> bool:
    """And small enough to look through at every step."""
    if type(thing) is np.ndarray:
        return thing.size <= MAX_ITEMS and not thing.dtype.hasobject and thing.flags.writeable
    return issubclass(type(thing), dict | list | tuple | set) and len(thing) <= MAX_ITEMS
