"""The caller's config objects, of which each worker has a copy, kept up to date there."""

from __future__ import annotations

import argparse
import dataclasses
import io
import pickle
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import Space

from vecgpu.pool.messages import dumps

# They are pickled before every step, to see whether they have changed.
MAX_ITEMS = 1024
MAX_BYTES = 16 << 10


class Mirror:
    """`objects` travel to the workers in the same pickle as the roots that lead to them."""

    def __init__(self, roots: list[Any]) -> None:
        # Pickling makes containers of its own, but never the same one twice.
        first, second = _sent_with(roots), _sent_with(roots)
        # A record stands for its own `__dict__`.
        fields = {id(vars(x)) for x in first.values() if hasattr(x, "__dict__")}
        found = [x for key, x in first.items() if key in second and key not in fields]
        self.objects: list[Any] = []
        spent = 0
        for thing in found:
            with suppress(Exception):  # it holds code, so it is no plain config
                size = len(pickle.dumps(_contents(thing)))
                if spent + size <= MAX_BYTES:
                    spent += size
                    self.objects.append(thing)
        self._seen = self._pickles()

    def update(self) -> bytes | None:
        """The argument for `apply_update`, if anything has changed since the last one."""
        if not self.objects or (current := self._pickles()) == self._seen:
            return None
        pairs = enumerate(zip(current, self._seen, strict=True))
        changes = {at: _contents(self.objects[at]) for at, (new, old) in pairs if new != old}
        positions = {id(thing): at for at, thing in enumerate(self.objects)}

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, thing: Any) -> int | None:
                return positions.get(id(thing))

        file = io.BytesIO()
        Pickler(file).dump(changes)
        self._seen = current
        return file.getvalue()

    def _pickles(self) -> list[bytes]:
        try:
            return [pickle.dumps(_contents(thing)) for thing in self.objects]
        except Exception:  # one now holds a lambda, say
            return [dumps(_contents(thing)) for thing in self.objects]


def apply_update(objects: list[Any], update: bytes) -> None:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: Any) -> Any:
            return objects[position]

    for at, contents in Unpickler(io.BytesIO(update)).load().items():
        thing = objects[at]
        if isinstance(thing, np.ndarray):
            thing[...] = np.frombuffer(contents, thing.dtype).reshape(thing.shape)
        elif isinstance(thing, list):
            thing[:] = contents
        else:
            fields = thing if isinstance(thing, dict) else vars(thing)
            fields.clear()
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
    is_record = dataclasses.is_dataclass(thing) and not isinstance(thing, type)
    has_fields = is_record or isinstance(thing, SimpleNamespace | argparse.Namespace)
    return isinstance(thing, list | dict) or (has_fields and hasattr(thing, "__dict__"))


def _sent_with(roots: list[Any]) -> dict[int, Any]:
    """The small config objects that a pickle of these would hold, by `id`."""
    found: dict[int, Any] = {}

    class Observer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, thing: Any) -> int | None:
            size = thing.size if isinstance(thing, np.ndarray) else 0
            size = len(thing) if isinstance(thing, list | dict | tuple | bytes) else size
            if size > MAX_ITEMS or isinstance(thing, Space):
                return 0  # not entered
            if _is_config(thing):
                found[id(thing)] = thing
            return None

    for root in roots:
        with suppress(Exception):  # a forked worker needs no pickle, and a spawned one will say
            Observer(io.BytesIO()).dump(root)
    return found
