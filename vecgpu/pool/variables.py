"""Reading and writing the variables of a module, a class or an object, without running its code."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
NAMESPACES = (SimpleNamespace, argparse.Namespace)
MISSING: Any = ...


class Address(NamedTuple):
    """Where something is in any process that has imported `module`: attributes, keys, indices."""

    module: str
    steps: tuple[Any, ...]

    def then(self, step: Any) -> Address:
        return Address(self.module, (*self.steps, step))

    def get(self) -> Any:
        thing = sys.modules.get(self.module, MISSING)
        for step in self.steps:
            thing = members(thing).get(step, MISSING)
        return thing

    def set(self, value: Any) -> None:
        assign(Address(self.module, self.steps[:-1]).get(), self.steps[-1], value)

    def __str__(self) -> str:
        return ".".join(map(str, (self.module, *self.steps)))


def members(thing: Any) -> Mapping[Any, Any]:
    """By key, index or name. A function stands for its globals."""
    kind = type(thing)
    if issubclass(kind, dict):
        return thing  # type: ignore[no-any-return]
    if issubclass(kind, list | tuple):
        return dict(enumerate(thing))
    if kind is FunctionType:
        return thing.__globals__  # type: ignore[no-any-return]
    if issubclass(kind, type):
        return vars(thing)  # type: ignore[no-any-return]
    own = object.__getattribute__(thing, "__dict__") if kind.__dictoffset__ else {}
    in_slots = {}
    for name, slot in slots_of(kind).items():
        with suppress(AttributeError):  # it is empty
            in_slots[name] = slot.__get__(thing)
    return own | in_slots if in_slots else own


def slots_of(kind: type) -> dict[str, Any]:
    classes = [vars(cls) for cls in kind.__mro__ if "__slots__" in vars(cls)]
    return {
        name: x for own in classes for name, x in own.items() if type(x) is MemberDescriptorType
    }


def assign(thing: Any, name: Any, value: Any) -> None:
    if isinstance(thing, type):
        type.__setattr__(thing, name, value)
    elif isinstance(thing, dict):
        thing[name] = value
    elif isinstance(thing, list):
        thing[name : name + 1] = [value]
    elif slot := slots_of(type(thing)).get(name):
        slot.__set__(thing, value)
    else:
        (thing.__globals__ if type(thing) is FunctionType else vars(thing))[name] = value


def remove(thing: Any, name: Any) -> None:
    if name not in members(thing):
        return
    if isinstance(thing, type):
        type.__delattr__(thing, name)
    elif isinstance(thing, dict):
        del thing[name]
    elif slot := slots_of(type(thing)).get(name):
        slot.__delete__(thing)
    else:
        del (thing.__globals__ if type(thing) is FunctionType else vars(thing))[name]


def is_code(thing: Any) -> bool:
    """A module, a class, or a function or another descriptor."""
    return issubclass(type(thing), type | ModuleType) or hasattr(type(thing), "__get__")


def is_dunder(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def closure_of(function: FunctionType) -> list[Any]:
    found = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            found.append(cell.cell_contents)
    return found
