"""Reads what one mutable object directly holds, and puts that back in place."""

from __future__ import annotations

import argparse
import enum
import functools
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import CellType, MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

# The key of all that a sequence or an array holds, and of the order of a dict.
WHOLE = ...

# By key, a tuple with the value. It is empty if there is none.
Entries = Mapping[Hashable, tuple[Any, ...]]

SEQUENCES = (list, deque, set, bytearray)
_ATOMS = (bool, int, float, complex, str, bytes, type(None), range, np.generic, np.dtype, enum.Enum)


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


def is_atomic(thing: Any) -> bool:
    return isinstance(thing, _ATOMS)


def is_data(thing: Any) -> bool:
    is_container = isinstance(thing, (dict, *SEQUENCES, SimpleNamespace, argparse.Namespace))
    return is_container or isinstance(thing, Variable) or memory_of(thing) is not None


def memory_of(thing: Any) -> np.ndarray[Any, Any] | None:
    """An array itself, or a tensor's numbers where NumPy can share them."""
    torch = sys.modules.get("torch")
    if torch and type(thing) is torch.Tensor:
        with suppress(TypeError, RuntimeError):  # on a GPU, say, or with a gradient
            thing = thing.numpy()
    return thing if type(thing) is np.ndarray else None


def fields_of(thing: Any) -> dict[Any, Any]:
    found = dict(getattr(thing, "__dict__", ()))
    for name, slot in _slots(thing.__class__).items():
        with suppress(AttributeError):  # it is unset
            found[name] = slot.__get__(thing)
    return found


@functools.lru_cache(maxsize=256)
def _slots(cls: Any) -> dict[str, Any]:
    members = (vars(base).items() for base in cls.__mro__ if "__slots__" in vars(base))
    return {name: x for own in members for name, x in own if isinstance(x, MemberDescriptorType)}


def read(thing: Any) -> dict[Hashable, Any]:
    if isinstance(thing, Variable):
        return thing.read()
    if isinstance(thing, type):
        return {name: x for name, x in vars(thing).items() if not name.startswith("__")}
    if isinstance(thing, dict):
        return {**thing, WHOLE: tuple(thing)}
    if isinstance(thing, SEQUENCES):
        return {WHOLE: bytes(thing) if isinstance(thing, bytearray) else tuple(thing)}
    array = memory_of(thing)
    return fields_of(thing) if array is None else {WHOLE: array.copy()}


def write(thing: Any, entries: Entries) -> None:
    for key, entry in entries.items():
        if key is not WHOLE:
            _put(thing, key, entry)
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
        else:
            thing.clear()
            (thing.update if isinstance(thing, set) else thing.extend)(whole)


def _put(thing: Any, key: Any, entry: tuple[Any, ...]) -> None:
    if isinstance(thing, Variable):
        thing, key = thing.scope, key if isinstance(thing.scope, dict) else "cell_contents"
    if isinstance(thing, type | CellType) or key in _slots(thing.__class__):
        # Not by the object's own `__setattr__`, which may refuse or compute.
        base: Any = type if isinstance(thing, type) else object
        with suppress(AttributeError):  # it is absent already
            base.__setattr__(thing, key, *entry) if entry else base.__delattr__(thing, key)
        return
    fields = thing if isinstance(thing, dict) else vars(thing)
    if entry:
        fields[key] = entry[0]
    else:
        fields.pop(key, None)


def is_generator(thing: Any) -> bool:
    kinds = np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random
    torch = sys.modules.get("torch")
    is_torchs = torch is not None and isinstance(thing, torch.Generator)
    return is_torchs or (isinstance(thing, kinds) and not isinstance(thing, random.SystemRandom))


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        bits: Any = getattr(generator, "bit_generator", generator)
        return bits.state, getattr(bits.seed_seq, "state", None)  # `spawn` counts its children
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        bits: Any = getattr(generator, "bit_generator", generator)
        bits.state, sequence = state
        if sequence and hasattr(bits.seed_seq, "state"):
            bits.seed_seq.__init__(**sequence)
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
