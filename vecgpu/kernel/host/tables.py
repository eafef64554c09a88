"""Large data that the constructor has made alike for many copies, held once."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecgpu.factory.env_factory import Env
from vecgpu.introspect import frames, owned
from vecgpu.introspect.clones import clone_data
from vecgpu.introspect.objects import equal, held_by, owner_of_memory, with_owners
from vecgpu.introspect.records import is_pandas
from vecgpu.introspect.references import outside_references

# Less than this for a copy is not worth comparing.
_LEAST_BYTES = 32 << 10


class CommonTables:
    """Copies hold these in the place of their own, and only until Python code runs on them.

    `model` is a copy as it was constructed, and `shared` what the caller can reach.
    """

    def __init__(self, model: Env, shared: Mapping[int, Any]) -> None:
        self._shared = shared
        found = {name: x for name, x in owned.own_fields(model, shared).items() if _memory_in(x)}
        is_large = self._own_bytes(found) >= _LEAST_BYTES
        # The instances that hold any, by id.
        self._borrowers: set[int] = set()
        self._tables = clone_data(found, dict(shared)) if is_large else {}

    @property
    def objects(self) -> dict[int, Any]:
        return with_owners(self._tables.values())

    def lend(self, env: Env) -> int:
        """Put these in the place of a new copy's equal ones. Says how many bytes that frees."""
        names = [name for name, x in self._tables.items() if equal(x, owned.get(env, name))]
        own = {name: owned.get(env, name) for name in names}
        size = self._own_bytes(own)
        if size < _LEAST_BYTES or _links(own) != _links({x: self._tables[x] for x in names}):
            return 0
        for name in names:
            owned.put(env, name, self._tables[name])
        if self._has_second_name(own):
            for name in names:
                owned.put(env, name, own[name])
            return 0
        self._borrowers.add(id(env))
        return size

    def give_own(self, env: Env) -> None:
        if id(env) not in self._borrowers:
            return
        self._borrowers.remove(id(env))
        held = {name: x for name, x in self._tables.items() if owned.get(env, name) is x}
        for name, table in clone_data(held, dict(self._shared)).items():
            owned.put(env, name, table)

    def _own_bytes(self, tables: dict[str, Any]) -> int:
        owners = {id(owner_of_memory(x)): x for y in tables.values() for x in _memory_in(y)}
        return sum(x.nbytes for key, x in owners.items() if key not in self._shared)

    def _has_second_name(self, own: dict[str, Any]) -> bool:
        """Whether anything but this dict leads to these tables, or to their memory."""
        memory = {id(owner_of_memory(x)) for y in own.values() for x in _memory_in(y)}
        parts = memory.union(map(id, own.values()))
        return not parts.isdisjoint(outside_references([[own]], self._shared, True))


def still_equal(kept: Any, data: Any, passed: dict[object, list[Any]], mutables: list[Any]) -> bool:
    """`equal` for a frame that is asked about again and again. `passed` remembers the last time."""
    mutables.append(data)
    if type(data) is not type(kept):
        return False
    parts = frames.parts_in_place(data)
    # Weak references, or the data would seem to be held by the caller.
    before, columns = passed.get(id(kept)) or ((), ())
    if len(before) == len(parts) and all(ref() is x for ref, x in zip(before, parts, strict=True)):
        now = frames.columns_of(data) if columns else []
        return all(equal(column, frames.comparable_column(now[at])) for at, column in columns)
    if not equal(kept, data):
        return False
    pairs = enumerate(zip(frames.columns_of(kept), frames.columns_of(data), strict=True))
    passed[id(kept)] = [
        list(map(weakref.ref, parts)),
        [
            (at, frames.comparable_column(x))
            for at, (x, y) in pairs
            if frames.can_differ_in_place(x, y)
        ],
    ]
    return True


def has_tables(env: Env) -> bool:
    return sum(x.nbytes for thing in held_by([env]) for x in _memory_in(thing)) >= _LEAST_BYTES


def _memory_in(value: Any) -> list[np.ndarray[Any, Any]]:
    if is_pandas(value):
        return [x for x in map(frames.memory_of, frames.columns_of(value)) if x is not None]
    return [value] if type(value) is np.ndarray and not value.dtype.hasobject else []


def _links(tables: dict[str, Any]) -> list[Any]:
    """Which of the arrays are one object or share memory, and which can be written to."""
    arrays = [x for x in tables.values() if type(x) is np.ndarray]
    ids = [id(y) for x in arrays for y in (x, owner_of_memory(x))]
    return [*map(ids.index, ids), *((x.flags.writeable, x.strides) for x in arrays)]
