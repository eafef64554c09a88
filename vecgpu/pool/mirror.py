"""The caller's config objects, of which each worker has a copy, kept up to date there."""

from __future__ import annotations

import argparse
import dataclasses
import io
import pickle
import warnings
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from gymnasium import Space

from vecgpu.pool.messages import Unpickler
from vecgpu.recipe import Recipe

# They are pickled before every step, to see whether they have changed.
MAX_ITEMS = 1024
MAX_BYTES = 16 << 10
# Python adds these to a class when they are first needed. They would shift what snapshots count.
_MADE_ON_DEMAND = ("__slotnames__", "__annotations__")


class Mirror:
    """`objects` travel to the workers in the same pickle as the roots that lead to them."""

    def __init__(self, roots: list[Any]) -> None:
        # Pickling makes containers of its own, but never the same one twice.
        first, second = _sent_with(roots), _sent_with(roots)
        # A record stands for its own `__dict__`.
        fields = {id(vars(x)) for x in first.values() if hasattr(x, "__dict__")}
        found = [x for key, x in first.items() if key in second and key not in fields]
        self.objects: list[Any] = []
        self._watches: list[_Watch] = []
        spent = 0
        for thing in found:
            watch = _Watch(thing, len(self.objects))
            if spent + len(watch.seen) <= MAX_BYTES:
                spent += len(watch.seen)
                self.objects.append(thing)
                self._watches.append(watch)

    def update(self) -> bytes | None:
        """The argument for `apply_update`, if anything has changed since the last one."""
        if not self._watches or not (changed := [w for w in self._watches if w.has_changed()]):
            return None
        positions = {id(thing): at for at, thing in enumerate(self.objects)}

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, thing: Any) -> int | None:
                return positions.get(id(thing))

        def pickled(value: Any) -> bytes:
            file = io.BytesIO()
            Pickler(file).dump(value)
            return file.getvalue()

        fresh = {old.position: _Watch(old.thing, old.position, old.opaque) for old in changed}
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
        return pickled(changes)


def mirror_of(recipe: Recipe) -> Mirror:
    entry_point = recipe.spec and recipe.spec.entry_point
    return Mirror([*recipe.kwargs.values(), entry_point, *recipe.factories, *recipe.wrappers])


class _Change(NamedTuple):
    position: int
    # For a dict or a record, only the keys that changed: an env may have written to the others.
    contents: Any
    removed: Sequence[Any] = ()


class _Watch:
    """One object as it was. Of members that are large or hold code, only the identity counts."""

    def __init__(self, thing: Any, position: int, opaque: Container[int] = ()) -> None:
        self.thing, self.position = thing, position
        self._contents = _contents(thing)  # keeps the members alive, and so their ids their own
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
        contents = _contents(self.thing)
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


def apply_update(objects: list[Any], update: bytes) -> None:
    class WithObjects(Unpickler):
        def persistent_load(self, position: Any) -> Any:
            return objects[position]

    for at, contents, removed in WithObjects(update).load():
        thing = objects[at]
        if isinstance(thing, np.ndarray):
            thing[...] = np.frombuffer(contents, thing.dtype).reshape(thing.shape)
        elif isinstance(thing, list):
            thing[:] = contents
        else:
            fields = thing if isinstance(thing, dict) else vars(thing)
            for key in removed:
                fields.pop(key, None)
            fields.update(contents)


def _contents(thing: Any) -> Any:
    if isinstance(thing, np.ndarray):
        return thing.tobytes()
    if isinstance(thing, list):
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
