"""The caller's config objects, of which each worker has a copy, kept up to date there."""

from __future__ import annotations

import argparse
import dataclasses
import io
import pickle
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from gymnasium import Space

from vecgpu.factory.env_factory import EnvFactory
from vecgpu.pool.following import MAX_ITEMS, Followed, Glance
from vecgpu.pool.messages import Pickler, Unpickler, rngs_in
from vecgpu.pool.variables import ATOMS, MISSING, assign, is_code, remove

# They are pickled before every step, to see whether they have changed.
MAX_BYTES = 16 << 10
# Python adds these to a class when they are first needed. They would shift what snapshots count.
_MADE_ON_DEMAND = ("__slotnames__", "__annotations__")


class Mirror:
    """`objects` and `others` travel to the workers in the same pickle as the roots.

    Snapshots name `objects` by their order, so nothing new may ever be counted among them.
    """

    def __init__(self, roots: list[Any]) -> None:
        # Pickling makes containers of its own, but never the same one twice.
        first, second = _sent_with(roots), _sent_with(roots)
        # A record stands for its own `__dict__`.
        fields = {id(vars(x)) for x in first.values() if hasattr(x, "__dict__")}
        found = [x for key, x in first.items() if key in second and key not in fields]
        self.objects = [x.thing for x in _within_budget(map(Followed, found))]
        self.others: list[Any] = []
        self._watches: list[_Watch] = []
        self._glance: Glance | None = None
        self._is_updating = False

    def start(
        self, found: Iterable[Followed], rngs: list[Any], is_record: Callable[[Any], bool]
    ) -> None:
        """Watch `objects` and what else was found. `rngs` keep their streams in the workers."""
        known = set(map(id, self.objects))
        followed = _within_budget(x for x in found if id(x.thing) not in known)
        self.others = [*(x.thing for x in followed), *rngs]
        # A plain object's `__dict__` is among `objects`, but is not its copy's.
        fields = {id(getattr(x.thing, "__dict__", None)) for x in followed}
        self._watches = [
            _Watch(x, at, _with_rngs(x))
            for at, x in enumerate([*map(Followed, self.objects), *followed])
            if id(x.thing) not in fields
        ]
        self._is_record = is_record
        self._look_again()

    def update(self) -> bytes | None:
        """The argument for `apply_update`, if anything has changed since the last one."""
        if not self._watches:
            return None
        if self._is_updating:
            raise TypeError("it holds the vector env itself")
        self._is_updating = True
        try:
            is_stirred = self._glance and self._glance.differs()
            changed = [
                w for w in (self._watches if is_stirred else self._always) if w.has_changed()
            ]
            update = self._changes(changed) if changed else None
            if is_stirred or changed:
                self._look_again()
            return update
        finally:
            self._is_updating = False

    def _look_again(self) -> None:
        self._always = [watch for watch in self._watches if watch.position < len(self.objects)]
        others = [watch.followed for watch in self._watches[len(self._always) :]]
        self._glance = Glance(others, self._is_record) if others else None

    def _changes(self, changed: list[_Watch]) -> bytes:
        positions = {id(thing): at for at, thing in enumerate([*self.objects, *self.others])}

        class WithPositions(Pickler):
            def persistent_id(self, thing: Any) -> int | None:
                return None if is_code(thing) else positions.get(id(thing))

        def pickled(value: Any) -> bytes:
            file = io.BytesIO()
            WithPositions(file).dump(value)
            return file.getvalue()

        fresh = {
            old.position: _Watch(old.followed, old.position, _with_rngs(old.followed, old.opaque))
            for old in changed
        }
        changes = []
        for old in changed:
            for change in fresh[old.position].changes_since(old):
                try:
                    pickled(change)
                except Exception as error:
                    _warn(f"A change to the env's config cannot be pickled ({error})")
                else:
                    changes.append(change)
        watches = [fresh.get(watch.position, watch) for watch in self._watches]
        kept = [watch for watch in watches if len(watch.seen) <= 4 * MAX_BYTES]
        if len(kept) < len(watches):
            _warn("A list or dict that the env can reach has grown too large to watch for changes")
        self._watches = kept
        return pickled((changes, [x for x in rngs_in(changes) if id(x) not in positions]))


def _within_budget(candidates: Iterable[Followed]) -> list[Followed]:
    kept, spent = [], 0
    for followed in candidates:
        size = len(_Watch(followed, 0).seen)
        if spent + size <= MAX_BYTES:
            spent += size
            kept.append(followed)
    return kept


def _with_rngs(followed: Followed, opaque: Container[int] = ()) -> set[int]:
    """Adds the members that hold a generator: the caller's draws are no change for the workers."""
    own = (x for _, x in _members(_contents(followed)) if type(x) not in ATOMS)
    return {id(x) for x in own if id(x) in opaque or rngs_in(x)}


def mirror_of(factory: EnvFactory) -> Mirror:
    return Mirror(roots_of(factory))


def roots_of(factory: EnvFactory) -> list[Any]:
    entry_point = factory.spec and factory.spec.entry_point
    return [*factory.kwargs.values(), entry_point, *factory.factories, *factory.wrappers]


class _Change(NamedTuple):
    position: int
    # For a dict or a record, only the keys that changed: an env may have written to the others.
    contents: Any
    removed: Sequence[Any] = ()


class _Watch:
    """One object as it was. Of members that are large or hold code, only the identity counts."""

    def __init__(self, followed: Followed, position: int, opaque: Container[int] = ()) -> None:
        self.followed, self.position = followed, position
        self._contents = _contents(followed)  # keeps the members alive, and so their ids their own
        self._marks = {
            key: id(x) if id(x) in opaque else _mark(x) for key, x in _members(self._contents)
        }
        self.opaque = {mark for mark in self._marks.values() if isinstance(mark, int)}
        self.seen = self._pickle()

    def has_changed(self) -> bool:
        return self._pickle() != self.seen

    def changes_since(self, old: _Watch) -> Iterator[_Change]:
        if not isinstance(self._contents, dict):
            yield _Change(self.position, self._contents)
            return
        yield _Change(self.position, {}, [key for key in old._marks if key not in self._marks])
        for key, mark in self._marks.items():
            if old._marks.get(key) != mark:
                yield _Change(self.position, {key: self._contents[key]})

    def _pickle(self) -> bytes:
        contents = _contents(self.followed)
        if opaque := self.opaque:
            contents = [(key, id(x) if id(x) in opaque else x) for key, x in _members(contents)]
        try:
            return pickle.dumps(contents)
        except Exception:  # it now holds a lambda, say
            return b""


def _members(contents: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(contents, dict):
        return contents.items()
    return enumerate(contents) if isinstance(contents, list) else ()


def _mark(member: Any) -> bytes | int:
    """Its pickle, or else its id."""
    if isinstance(member, np.ndarray) and member.nbytes > MAX_BYTES // 4:
        return id(member)
    with suppress(Exception):
        if len(pickled := pickle.dumps(member)) <= MAX_BYTES // 4:
            return pickled
    return id(member)


def _warn(problem: str) -> None:
    warnings.warn(f"{problem}, so the workers keep what they have. Use set_attr.", stacklevel=2)


def apply_update(objects: list[Any], update: bytes) -> list[Any]:
    """Returns the generators that came with it."""

    class WithObjects(Unpickler):
        def persistent_load(self, position: Any) -> Any:
            return objects[position]

    changes, rngs = WithObjects(update).load()
    for at, contents, removed in changes:
        thing = objects[at]
        if isinstance(thing, np.ndarray):
            thing[...] = np.frombuffer(contents, thing.dtype).reshape(thing.shape)
        elif isinstance(thing, list):
            thing[:] = contents
        elif isinstance(thing, set):
            thing.clear()
            thing.update(contents)
        elif thing is not MISSING:  # as it is in a module that the worker cannot import
            for name in removed:
                remove(thing, name)
            for name, value in contents.items():
                assign(thing, name, value)
    return list(rngs)


def _contents(followed: Followed) -> Any:
    thing = followed.thing
    if followed.wants:
        return followed.contents()
    if isinstance(thing, np.ndarray):
        return thing.tobytes()
    if isinstance(thing, list | set):
        return list(thing)
    return dict(thing if isinstance(thing, dict) else vars(thing))


def _is_config(thing: Any) -> bool:
    if type(thing) is np.ndarray:
        return not thing.dtype.hasobject and thing.flags.writeable
    if type(thing) is dict and isinstance(next(iter(thing.values()), None), dataclasses.Field):
        return False  # a part of a class
    is_record = dataclasses.is_dataclass(thing) and not isinstance(thing, type)
    has_fields = is_record or isinstance(thing, SimpleNamespace | argparse.Namespace)
    return isinstance(thing, list | dict) or (has_fields and hasattr(thing, "__dict__"))


def _sent_with(roots: list[Any]) -> dict[int, Any]:
    """The small config objects that a pickle of these would hold, by `id`."""
    found: dict[int, Any] = {}
    of_classes: set[int] = set()

    class Observer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, thing: Any) -> int | None:
            size = thing.size if isinstance(thing, np.ndarray) else 0
            size = len(thing) if isinstance(thing, list | dict | tuple | bytes) else size
            if size > MAX_ITEMS or isinstance(thing, Space):
                return 0  # not entered
            if isinstance(thing, type):
                of_classes.update(id(vars(thing).get(name)) for name in _MADE_ON_DEMAND)
            elif id(thing) not in of_classes and _is_config(thing):
                found[id(thing)] = thing
            return None

    for root in roots:
        with suppress(Exception):  # a forked worker needs no pickle, and a spawned one will say
            Observer(io.BytesIO()).dump(root)
    return found
