"""Values outside the env that a kernel relies on, and a quick test that none has changed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import Stack
from vecgpu.compiler.records import is_pandas
from vecgpu.compiler.values import MISSING, same

# What may be rechecked at every step. One unit takes about 50 ns.
BUDGET = 256


@dataclass(eq=False)
class Watch:
    """Holds while `get(holder, key)` gives `value`."""

    get: Callable[[Any, Any], Any]
    holder: Any
    key: Hashable
    value: Any
    description: str
    stack: Stack
    cost: float = 1

    @property
    def identity(self) -> Hashable:
        return self.get, id(self.holder), self.key

    def current(self) -> Any:
        try:
            return self.get(self.holder, self.key)
        except (LookupError, AttributeError, ValueError):
            return MISSING


def keys_of(container: Any, _: object) -> object:
    return tuple(container) if isinstance(container, dict | set) else len(container)


def arrays_of(data: Any) -> list[np.ndarray[Any, Any]]:
    """The index of a pandas frame or series, and then each column."""
    columns = [column for _, column in data.items()] if data.ndim == 2 else [data]
    return [np.asarray(part) for part in (data.index, *columns)]


def bytes_of(data: Any, _: object) -> object:
    """Of an array; or of the labels and the numbers of a pandas frame or series."""
    if not is_pandas(data):
        return data.shape, data.tobytes()
    arrays = arrays_of(data)
    labels = data.columns if data.ndim == 2 else data.index if arrays[0].dtype.hasobject else ()
    return tuple(labels), tuple(
        (x.dtype.str, b"" if x.dtype.hasobject else x.tobytes()) for x in arrays
    )


class WatchList:
    def __init__(self, watches: list[Watch]) -> None:
        self.watches = watches
        self.index()

    def index(self) -> None:
        """Call this after changing a watch's value."""
        self._snapshots = [w for w in self.watches if w.get in (keys_of, bytes_of)]
        self._bindings: list[tuple[Any, Any, Hashable, Any]] = [
            (w.get, w.holder, w.key, w.value)
            for w in self.watches
            if w.get in (getattr, operator.getitem)
        ]

    def look_unchanged(self) -> bool:
        try:
            for get, holder, key, value in self._bindings:
                if get(holder, key) is not value:
                    return False
        except (LookupError, AttributeError, ValueError):
            return False
        snapshots = self._snapshots
        return not snapshots or all(w.get(w.holder, None) == w.value for w in snapshots)

    def changed(self) -> list[Watch]:
        """The watches that no longer hold. One that was rebound to an equal value still does."""
        changed = []
        for watch in self.watches:
            value = watch.current()
            if same(value, watch.value):
                watch.value = value
            else:
                changed.append(watch)
        self.index()
        return changed


def split_by_cost(watches: list[Watch]) -> tuple[list[Watch], list[Watch]]:
    """Those that fit the budget of a step, cheapest first, and the rest."""
    ordered = sorted(watches, key=lambda watch: watch.cost)
    spent = 0.0
    for count, watch in enumerate(ordered):
        spent += watch.cost
        if spent > BUDGET:
            return ordered[:count], ordered[count:]
    return ordered, []
