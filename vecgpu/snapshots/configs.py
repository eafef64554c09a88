"""The small config objects that an env's arguments, factories and wrappers hold.

Snapshots name them by their order, so what is found here, and its order, may never change.
"""

from __future__ import annotations

import dataclasses
import io
import pickle
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import Space

from vecgpu.factory.env_factory import EnvFactory
from vecgpu.introspect.contents import Selection, members
from vecgpu.introspect.records import NAMESPACES

# The most items in one config, and the most bytes in the pickles of all.
MAX_ITEMS = 1024
MAX_BYTES = 16 << 10
# Python adds these to a class when they are first needed. They would shift what snapshots count.
_MADE_ON_DEMAND = ("__slotnames__", "__annotations__")


def roots_of(factory: EnvFactory) -> list[Any]:
    entry_point = factory.spec and factory.spec.entry_point
    return [*factory.kwargs.values(), entry_point, *factory.factories, *factory.wrappers]


def configs_of(factory: EnvFactory) -> list[Any]:
    # Pickling makes containers of its own, but never the same one twice.
    first, second = _sent_with(roots_of(factory)), _sent_with(roots_of(factory))
    # A record stands for its own `__dict__`.
    fields = {id(vars(x)) for x in first.values() if hasattr(x, "__dict__")}
    return within_budget(x for key, x in first.items() if key in second and key not in fields)


def within_budget(things: Iterable[Any]) -> list[Any]:
    kept, spent = [], 0
    for thing in things:
        contents, size = contents_of(thing), 0
        items = members(contents).items()
        if opaque := {id(x) for _, x in items if mark_of(x) == id(x)}:
            contents = [(key, id(x) if id(x) in opaque else x) for key, x in items]
        with suppress(Exception):
            size = len(pickle.dumps(contents))
        if spent + size <= MAX_BYTES:
            spent += size
            kept.append(thing)
    return kept


def contents_of(thing: Any) -> Any:
    """A shallow copy: bytes, a list or a dict."""
    if isinstance(thing, Selection):
        return thing.read()
    if isinstance(thing, np.ndarray):
        return thing.tobytes()
    if isinstance(thing, list | set):
        return list(thing)
    return dict(thing if isinstance(thing, dict) else vars(thing))


def mark_of(member: Any) -> bytes | int:
    """Its pickle. Of a member that is large or cannot be pickled, only the id counts."""
    if isinstance(member, np.ndarray) and member.nbytes > MAX_BYTES // 4:
        return id(member)
    with suppress(Exception):
        if len(pickled := pickle.dumps(member)) <= MAX_BYTES // 4:
            return pickled
    return id(member)


def _is_config(thing: Any) -> bool:
    if type(thing) is np.ndarray:
        return not thing.dtype.hasobject and thing.flags.writeable
    if type(thing) is dict and isinstance(next(iter(thing.values()), None), dataclasses.Field):
        return False  # a part of a class
    is_record = dataclasses.is_dataclass(thing) and not isinstance(thing, type)
    has_fields = is_record or isinstance(thing, NAMESPACES)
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
