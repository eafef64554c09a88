"""Reads what one mutable object directly holds, and puts that back in place."""

from __future__ import annotations

import enum
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

import numpy as np

from vecgpu.introspect.plain import ATOMS, MISSING
from vecgpu.introspect.records import NAMESPACES, attributes_of, set_field

# The key of all that a sequence or an array holds, and of the order of a dict.
WHOLE = ...

# By key, a tuple with the value. It is empty if there is none.
Entries = Mapping[Hashable, tuple[Any, ...]]

SEQUENCES = (list, deque, set, bytearray)
_SCALARS = (*ATOMS, range, np.generic, np.dtype, enum.Enum)


@dataclass(frozen=True, eq=False)
class Variable:
    """A global, or a variable of a closure."""

    scope: dict[str, Any] | CellType
    name: str

    def read(self) -> dict[Hashable, Any]:
        if isinstance(self.scope, CellType):
            with suppress(ValueError):  # it is empty
                return {self.name: self.scope.cell_contents}
        elif self.name in self.scope:
            return {self.name: self.scope[self.name]}
        return {}


@dataclass(frozen=True)
class Selection:
    """The `members` of a module, a class or an object whose names `wants` accepts."""

    thing: Any
    wants: Callable[[Any], bool] = bool
    # The names to ask about, if they are a few among many.
    names: Collection[str] | None = None

    def read(self) -> dict[Hashable, Any]:
        own = members(self.thing)
        names = own if self.names is None else filter(own.__contains__, self.names)
        return {name: own[name] for name in names if self.wants(name)}


def is_scalar(thing: Any) -> bool:
    return isinstance(thing, _SCALARS)


def is_data(thing: Any) -> bool:
    is_container = isinstance(thing, (dict, *SEQUENCES, *NAMESPACES))
    return is_container or isinstance(thing, Variable) or memory_of(thing) is not None


def memory_of(thing: Any) -> np.ndarray[Any, Any] | None:
    """An array itself, or a tensor's numbers where NumPy can share them."""
    torch = sys.modules.get("torch")
    if torch and type(thing) is torch.Tensor:
        with suppress(TypeError, RuntimeError):  # on a GPU, say, or with a gradient
            thing = thing.numpy()
    return thing if type(thing) is np.ndarray else None


def members(thing: Any) -> Mapping[Any, Any]:
    """By key, index or name. A function stands for its globals."""
    holder = thing.__globals__ if type(thing) is FunctionType else thing
    if issubclass(type(holder), dict):
        found: Mapping[Any, Any] = holder
        return found
    if issubclass(type(thing), list | tuple):
        return dict(enumerate(thing))
    return {} if thing is MISSING else attributes_of(thing)


def read(thing: Any) -> dict[Hashable, Any]:
    """A shallow copy of what it holds, in the terms that `write` takes and snapshots store."""
    if isinstance(thing, Variable | Selection):
        return thing.read()
    if isinstance(thing, type):
        return {name: x for name, x in vars(thing).items() if not name.startswith("__")}
    if isinstance(thing, dict):
        return {**thing, WHOLE: tuple(thing)}
    if isinstance(thing, SEQUENCES):
        return {WHOLE: bytes(thing) if isinstance(thing, bytearray) else tuple(thing)}
    array = memory_of(thing)
    return dict(attributes_of(thing).items()) if array is None else {WHOLE: array.copy()}


def write(thing: Any, entries: Entries) -> None:
    for key, entry in entries.items():
        if key is not WHOLE:
            assign(thing, key, entry[0] if entry else MISSING)
    for whole in entries.get(WHOLE, ()):
        if isinstance(thing, dict):
            order = [key for key in whole if key in thing]
            kind = OrderedDict if isinstance(thing, OrderedDict) else dict
            for key in order if order != list(thing) else ():
                kind.__setitem__(thing, key, kind.pop(thing, key))
        elif (array := memory_of(thing)) is not None:
            if (array.dtype, array.shape) != (whole.dtype, whole.shape):
                raise ValueError(f"it is {whole.dtype}{list(whole.shape)} there")
            array[...] = whole
        elif thing is not MISSING:
            thing.clear()
            (thing.update if isinstance(thing, set) else thing.extend)(whole)


def assign(thing: Any, key: Any, value: Any) -> None:
    """Set one of its `members`, not by its own `__setattr__`. `MISSING` removes the member."""
    if isinstance(thing, Variable):
        thing, key = thing.scope, key if isinstance(thing.scope, dict) else "cell_contents"
    elif type(thing) is FunctionType:
        thing = thing.__globals__
    if isinstance(thing, type | CellType):
        base: Any = type if isinstance(thing, type) else object
        if value is not MISSING:
            base.__setattr__(thing, key, value)
        elif isinstance(thing, CellType) or key in vars(thing):
            base.__delattr__(thing, key)
    elif isinstance(thing, dict) and value is MISSING:
        thing.pop(key, None)
    elif isinstance(thing, dict):
        thing[key] = value
    elif isinstance(thing, list):
        thing[key : key + 1] = [value]
    elif thing is not MISSING:  # as it is in a module that a worker cannot import
        set_field(thing, key, value)
