"""What the copies share with the caller, and which parts of that the env has written to.

Those parts are state, which a snapshot puts back. The rest is the caller's config. Only the
moment of a change tells the two apart, so the engine runs the env's code within `with shared:`.
"""

from __future__ import annotations

import operator
import secrets
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from types import FunctionType
from typing import Any

import numpy as np

from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.factory.legacy import users_own
from vecgpu.introspect import contents, rngs
from vecgpu.introspect.contents import WHOLE, Entries, is_scalar, memory_of
from vecgpu.introspect.guards import ContentsGuard
from vecgpu.introspect.records import attributes_of
from vecgpu.snapshots.header import FIX, named_layers
from vecgpu.snapshots.places import FRAMEWORKS, MOST_ITEMS, Place, Walk, codes_at, key_of

# Up to `MOST_ITEMS` and this much of arrays is compared around each call, in some microseconds.
_MOST_GUARDED_BYTES = 256 << 10
# The rest is compared at a snapshot, with a copy of it. No more than this is copied.
_MOST_KEPT_BYTES = 64 << 20
GIVEN = "given"


class _Record:
    """One object as it was last seen."""

    def __init__(self, thing: Any) -> None:
        self.thing, self.array = thing, memory_of(thing)
        self.seen = contents.read(thing)
        # For each key that the env has written to, what was there before it first did.
        self.originals: dict[Hashable, tuple[Any, ...]] = {}

    def note(self, is_envs: bool) -> bool:
        """Takes in any change. Says whether that may have brought in other objects."""
        before, now = self.seen, contents.read(self.thing)
        self.seen = now
        changed = [key for key in before.keys() | now.keys() if not _is_same(key, before, now)]
        for key in changed if is_envs else ():
            self.originals.setdefault(key, _entry(before, key))
        new = (now[key] if key is WHOLE else [now.get(key)] for key in changed)
        return self.array is None and not all(map(is_scalar, chain.from_iterable(new)))

    def entries(self, keys: Iterable[Hashable]) -> Entries:
        return {key: _entry(self.seen, key) for key in keys}

    @property
    def is_all_written(self) -> bool:
        return WHOLE in self.originals and not isinstance(self.thing, dict)


class Shared:
    def __init__(self, factory: EnvFactory) -> None:
        layers = [layer for env in factory.built for layer in named_layers(env).values()]
        classes = list(dict.fromkeys(map(_class_of, layers)))
        # A factory may hold its env, which is still a copy and nothing shared.
        self._layers = {id(users_own(x)) for x in layers}
        makers = {"factory": factory.creators, "wrapper": factory.wrappers}
        # The earlier a root, the less the names of what it leads to depend on how the env was made.
        self._roots: list[list[tuple[Place, Any]]] = [
            [(("argument", name), factory.kwargs[name]) for name in sorted(factory.kwargs)],
            [((), cls) for cls in classes],
            [((kind, at), x) for kind, own in makers.items() for at, x in enumerate(own)],
        ]
        self._given: dict[str, tuple[Place, Any]] = {}
        self._packages = {cls.__module__.partition(".")[0] for cls in classes} - FRAMEWORKS
        self.things: dict[Place, Any] = {}
        self._records: dict[Hashable, _Record] = {}
        self._has_run = False
        self._find()

    def __enter__(self) -> None:
        if self._guarded and self._guard.has_changed():
            self._note(self._guarded, is_envs=False)

    def __exit__(self, *exception: object) -> None:
        self._has_run = True
        if self._guarded and self._guard.has_changed():
            self._note(self._guarded, is_envs=True)

    def give(self, name: str, values: Sequence[Any]) -> None:
        """After `set_attr`. No other vector env has these objects, so their places are unique."""
        is_shared = not is_scalar(values[0]) and all(x is values[0] for x in values)
        if self._given.pop(name, None) or is_shared:
            self.things = {at: x for at, x in self.things.items() if at[:2] != (GIVEN, name)}
            if is_shared:
                self._given[name] = (GIVEN, name, secrets.token_hex(8)), values[0]
            self.__enter__()
            self._find()

    def settle(self) -> None:
        """Before a snapshot is taken or loaded. What was too large to guard counts as the env's."""
        guarded = set(self._guarded)
        for record in self._records.values():
            record.note(is_envs=self._has_run and record not in guarded)
        self._has_run = False
        self._find()

    def written(self) -> dict[Place, Entries]:
        records = ((at, self._records.get(key_of(x))) for at, x in self.things.items())
        return {at: x.entries(x.originals) for at, x in records if x and x.originals}

    def generators(self, envs: Mapping[int, Env]) -> dict[Place, tuple[int, Any]]:
        """For those that the copies can draw from: the first that can, and the state."""
        places = {id(x): at for at, x in self.things.items() if rngs.has_state(x)}
        walk, found = Walk(self._packages, lambda thing, key: key == "__init__"), {}
        for index, env in envs.items() if places else ():
            layers = named_layers(env).values()
            held = [
                x for layer in layers for x in (_class_of(layer), *attributes_of(layer).values())
            ]
            for _, thing in walk.from_(((), x) for x in held):
                if id(thing) in places:
                    found[places[id(thing)]] = index, rngs.state_of(thing)
        return found

    def restore(
        self,
        written: Mapping[Place, Entries],
        generators: Mapping[Place, Any],
        undo: ExitStack,
    ) -> None:
        """What the env has written to since, and not before, goes back to what it was."""
        changes = {record: dict(record.originals) for record in self._records.values()}
        undo.callback(self._look)
        for place in (*written, *generators):
            if place not in self.things and place[0] == GIVEN:
                continue  # it was stored whole
            try:
                thing = self.things[place]
                if place in generators:
                    undo.callback(rngs.set_state, thing, rngs.state_of(thing))
                    rngs.set_state(thing, generators[place])
                    continue
                record = self._records[key_of(thing)]
                entries = changes.pop(record, {}) | dict(written[place])
                _put(record, {key: x for key, x in entries.items() if x is not None}, undo)
            except (KeyError, ValueError, TypeError, AttributeError) as error:
                raise ValueError(
                    f"The snapshot has the shared {describe(place)}, and this env has no such "
                    f"object ({error!r}). {FIX}"
                ) from error
        for record, entries in changes.items():
            if entries:
                _put(record, entries, undo)
        self._look()

    def within(self, things: Iterable[Any]) -> set[int]:
        """The ids of these, and of the data in them."""
        walk = Walk((), lambda thing, key: callable(thing))
        return {id(x) for _, x in walk.from_(((), x) for x in things)}

    def codes(self) -> dict[Place, Any]:
        """That of each function that making the env, or running it, can define."""
        walk = Walk(self._packages | FRAMEWORKS - {"vecgpu"}, self._is_written, self._layers)
        return codes_at(chain.from_iterable(map(walk.from_, self._roots)))

    def _is_written(self, thing: Any, key: Hashable) -> bool:
        """What the env has put there is its own, and a new env will not have it."""
        record = self._records.get(key_of(thing))
        return record is not None and (record.is_all_written or key in record.originals)

    def _find(self) -> None:
        walk = Walk(self._packages, self._is_written, self._layers)
        for roots in (*self._roots, self._given.values()):
            for place, thing in walk.from_(roots):
                is_code = isinstance(thing, FunctionType | type)
                if is_code or rngs.has_state(thing) or walk.is_open(thing):
                    self.things[place] = thing
        earlier, self._records, spare = self._records, {}, _MOST_KEPT_BYTES
        for place, thing in list(self.things.items()):
            key, array = key_of(thing), memory_of(thing)
            is_fixed = array is not None and not array.flags.writeable
            if is_fixed or key in self._records or isinstance(thing, FunctionType | tuple):
                continue
            if array is not None and array.nbytes > spare:
                del self.things[place]
            elif walk.is_open(thing) and not rngs.has_state(thing):
                spare -= 0 if array is None else array.nbytes
                self._records[key] = earlier.get(key) or _Record(thing)
        self._look()

    def _note(self, records: list[_Record], is_envs: bool) -> None:
        has_news = [record.note(is_envs) for record in records]
        if any(has_news) and not is_envs:
            self._find()
        else:
            self._look()

    def _look(self) -> None:
        """Guard as many of the records as can be compared around every call."""
        self._guarded: list[_Record] = []
        items, size = MOST_ITEMS, _MOST_GUARDED_BYTES
        for record in self._records.values():
            thing, array = record.thing, record.array
            is_sequence = isinstance(thing, contents.SEQUENCES)
            count, nbytes = len(thing if is_sequence else record.seen), getattr(array, "nbytes", 0)
            if not record.is_all_written and count <= items and nbytes <= size:
                items, size = items - (count + 1 if array is None else 16), size - nbytes
                self._guarded.append(record)
        self._guard = ContentsGuard(record.thing for record in self._guarded)


def describe(place: Place) -> str:
    return f"{place[0]} `{'.'.join(map(str, place[1:]))}`"


def _class_of(layer: Any) -> type:
    """The caller's own, within an adapter for an old-style env or the class of a kernel's world."""
    cls = type(users_own(layer))
    return cls.__bases__[1] if "_vg_joint" in vars(cls) else cls


def _put(record: _Record, entries: Entries, undo: ExitStack) -> None:
    before = record.entries(entries)
    contents.write(record.thing, entries)
    undo.callback(vars(record).update, seen=record.seen, originals=record.originals)
    undo.callback(contents.write, record.thing, before)
    record.seen, record.originals = contents.read(record.thing), {**before, **record.originals}


def _entry(seen: Mapping[Hashable, Any], key: Hashable) -> tuple[Any, ...]:
    return (seen[key],) if key in seen else ()


def _is_same(key: Hashable, before: Mapping[Hashable, Any], now: Mapping[Hashable, Any]) -> bool:
    if key not in before or key not in now:
        return False
    old, new = before[key], now[key]
    if key is not WHOLE:
        return old is new
    if isinstance(old, np.ndarray):
        return bool(old.tobytes() == new.tobytes())
    return len(old) == len(new) and all(map(operator.is_, old, new))
