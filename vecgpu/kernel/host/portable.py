"""State as values that belong to no copy, which is how layouts and snapshots take it.

A reference to an owned object becomes its `OwnedObject`, and another object of the copy's own, such
as a record or a generator, becomes a `Snapshot`. One whose class goes by reference becomes a
`Referent`, and comes back from a `Handle`. What the caller can reach stays itself.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Sequence
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np

from vecgpu.compiler.library.random import other_rngs
from vecgpu.compiler.library.third_party import surfaces
from vecgpu.compiler.values.boxes import FIELD, Box
from vecgpu.compiler.values.heap import GENERATOR_ROWS, Heap
from vecgpu.compiler.values.kinds import Cycle, OwnedObject, Referent, Snapshot
from vecgpu.compiler.values.signatures import signature
from vecgpu.factory.env_factory import Env
from vecgpu.introspect import owned, twisters
from vecgpu.introspect.objects import equal, held_by, mutables_in
from vecgpu.introspect.pcg64 import OWN, generator_from, has_spawned, is_pcg64, words_of
from vecgpu.introspect.plain import GENERATOR, MISSING, InPython, is_plain, is_tuple
from vecgpu.introspect.records import fields_of, is_record, new_record


class Directory:
    """Gets and puts one copy's state by name, and knows which objects the copy owns."""

    def __init__(
        self,
        env: Env,
        known: Sequence[OwnedObject],
        is_shared: Callable[[object], bool],
        heap: Heap | None = None,
        has_opted_in: bool = False,
    ) -> None:
        self._has_opted_in = has_opted_in
        # The names whose objects something else may hold too. Any, unless a program says which.
        self.linked: Container[str] | None = None
        self._heap = heap or Heap()
        # By the `id` of their objects.
        self.referents: dict[int, Referent] = {}
        self._unfilled: list[tuple[Referent, Any]] = []
        self._env = env
        self._known = known
        self._is_shared = is_shared
        self._entered: set[int] = set()
        # By `id`: each mutable value that was given out, and the object that it stands for.
        self.originals: dict[int, tuple[Any, Any]] = {}

    @cached_property
    def objects(self) -> dict[OwnedObject, Any]:
        starts = owned.roots(self._env)
        found = {x: owned.locate(self._env, x.path, starts) for x in self._known}
        return {
            owned_object: thing
            for owned_object, thing in found.items()
            if type(thing) is owned_object.cls
            and (isinstance(thing, gymnasium.Env) or not self._is_shared(thing))
        }

    @cached_property
    def owned_objects(self) -> dict[int, OwnedObject]:
        """By the `id` of their objects."""
        return {id(thing): owned_object for owned_object, thing in reversed(self.objects.items())}

    @cached_property
    def _items(self) -> set[int]:
        """The ids of all that the copy's lists and deques hold."""
        lists = (x for x in held_by([self._env], self._is_shared) if type(x) in (list, deque))
        return {id(item) for items in lists for item in items}

    def boxes(self, thing: Any, is_item: bool = False) -> bool:
        """A list that goes by reference as an item does so under its other names too."""
        if not self._heap.boxes(thing):
            return False
        return is_item or type(thing) is not list or id(thing) in self._items

    def get(self, name: str) -> Any:
        value = owned.get(self._env, name)
        if name == OWN and not twisters.is_twister(value):
            return None
        # Gymnasium's word for a seed that is not known
        return -1 if _is_long_seed(name, value) else self.portable(value)

    def holds(self, name: str, value: Any) -> bool:
        """Whether an object of the copy's own has this value already."""
        is_own = not any(map(self._is_shared, mutables_in(owned.get(self._env, name))))
        return is_own and equal(self.get(name), value)

    def put(self, name: str, value: Any, in_place: bool = False) -> None:
        if type(value) is InPython or (name == OWN and value is None):
            return
        old = owned.get(self._env, name)
        if _is_long_seed(name, old) and value == -1:
            return
        is_alike = type(value) is Snapshot and value.cls is type(old) and twisters.is_twister(old)
        is_only_name = self.linked is not None and name not in self.linked
        if is_alike and is_only_name and not self._is_shared(old):
            twisters.set_words(old, value.fields["words"])  # a new one takes far longer
            return
        new = self._native(old, value)
        if not in_place or self._is_shared(old) or not overwrite(old, new):
            owned.put(self._env, name, new)

    def portable(self, thing: Any, is_item: bool = False) -> Any:
        if thing is None:  # most of a grid
            return None
        value = self._converted(thing, is_item)
        # Afterwards, and one by one, since they may lead back here or form a long chain.
        while self._unfilled and not self._entered:
            referent, record = self._unfilled.pop()
            fields = {FIELD: record} if referent.cls is Box else fields_of(record)
            self._entered.add(id(fields))
            convert = self._parts if referent.cls is Box else self.portable
            try:
                referent.fields = _mapped(fields, convert)
            finally:
                self._entered.remove(id(fields))
        if isinstance(value, np.ndarray | list | deque | set | dict | Snapshot):
            self.originals[id(value)] = value, thing
        return value

    def _parts(self, thing: Any) -> Any:
        is_list = bool(self._heap.boxed) and type(thing) in (list, deque)
        return _mapped(thing, partial(self.portable, is_item=True) if is_list else self.portable)

    def _converted(self, thing: Any, is_item: bool = False) -> Any:
        if is_plain(thing) or thing is MISSING or type(thing) is np.ndarray:
            return thing
        if id(thing) in self.owned_objects:
            return self.owned_objects[id(thing)]
        is_generator, is_boxed = type(thing) in GENERATOR_ROWS, self.boxes(thing, is_item)
        is_referred = is_boxed or self._heap.holds(type(thing))
        if is_referred and not (is_generator or self._is_shared(thing)):
            if id(thing) not in self.referents:
                self.referents[id(thing)] = Referent(Box if is_boxed else type(thing), {})
                self._unfilled.append((self.referents[id(thing)], thing))
            return self.referents[id(thing)]
        if id(thing) in self._entered:
            return Cycle()
        self._entered.add(id(thing))
        try:
            if self._is_shared(thing):
                return _mapped(thing, self.portable)
            if thing is self._env.unwrapped._np_random and not twisters.is_twister(thing):
                return GENERATOR
            if is_generator and self._heap.holds(type(thing)):
                return self._generator_by_reference(thing)
            if is_pcg64(thing):
                words = tuple(map(np.uint64, words_of(thing)))
                return Snapshot(np.random.Generator, {"words": words}, has_spawned(thing))
            if type(thing) in twisters.KINDS and self._has_opted_in:
                return self._converted(other_rngs.converted(thing))
            if twisters.is_twister(thing):
                return Snapshot(type(thing), {"words": twisters.words_of(thing)})
            if surfaces.is_surface(thing) and self._has_one_name(thing):
                return surfaces.stand_in(thing) if surfaces.is_as_new(thing) else thing
            if is_record(thing):
                return Snapshot(type(thing), _mapped(fields_of(thing), self.portable))
            return self._parts(thing)
        finally:
            self._entered.remove(id(thing))

    def _has_one_name(self, thing: Any) -> bool:
        return sum(x is thing for x in held_by([self._env], self._is_shared)) == 1

    def _generator_by_reference(self, thing: Any) -> Any:
        """The generator itself, which no layout takes, if its words are not all there is to it."""
        if twisters.is_twister(thing):
            words = twisters.words_of(thing)
        elif is_pcg64(thing) and not has_spawned(thing):
            words = np.array(words_of(thing), np.uint64)
        else:
            return thing
        return self.referents.setdefault(id(thing), Referent(type(thing), {"words": words}))

    def _native(self, old: Any, value: Any) -> Any:
        """`old` is what the instance has had under the name."""
        if value is GENERATOR:
            return self._env.unwrapped.np_random
        if isinstance(value, OwnedObject):
            return owned.locate(self._env, value.path)  # `%autoreload` may change its class
        convert = partial(self._native, old)

        def build(is_new: bool) -> Any:
            if not isinstance(value, Snapshot):
                return _mapped(value, convert)
            if value.cls is np.random.Generator:
                return generator_from(value.fields["words"], () if is_new else mutables_in(old))
            if value.cls in twisters.KINDS:
                return twisters.twister_from(value.cls, value.fields["words"])
            return new_record(value.cls, _mapped(value.fields, convert))

        return self._object_for(value, build)

    def _object_for(self, value: Any, build: Callable[[bool], Any]) -> Any:
        """`build` makes a new object. It is told whether the kernel made the original."""
        return build(False)


def overwrite(old: Any, new: Any) -> bool:
    """Make an object like another if that can be done, for the sake of whatever refers to it."""
    if old is new or type(old) is not type(new):
        return False
    if type(old) is np.ndarray:
        if not old.flags.writeable or (old.dtype, old.shape) != (new.dtype, new.shape):
            return False
        old[...] = new
    elif is_pcg64(old) and words_of(old)[2:4] == words_of(new)[2:4]:
        if has_spawned(old) != has_spawned(new):
            return False
        old.bit_generator.state = new.bit_generator.state
    elif isinstance(old, list | deque | set | dict) and signature(old) == signature(new):
        old.clear()
        (old.extend if isinstance(old, list | deque) else old.update)(new)
    else:
        return False
    return True


def _is_long_seed(name: str, value: Any) -> bool:
    return name.endswith("_np_random_seed") and type(value) is int and value >= 2**63


def _mapped(thing: Any, convert: Callable[[Any], Any]) -> Any:
    kind = type(thing)
    if kind in (dict, OrderedDict):
        return kind({key: convert(item) for key, item in thing.items()})
    if kind is defaultdict:
        return defaultdict(thing.default_factory, _mapped(dict(thing), convert))
    if kind is deque:
        return deque(map(convert, thing), thing.maxlen)
    if is_tuple(thing):
        return tuple.__new__(kind, map(convert, thing))
    return list(map(convert, thing)) if kind is list else thing
