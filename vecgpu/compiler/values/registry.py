"""Which Python objects the compiler understands, and how."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(eq=False)
class Entry:
    name: str
    function: Callable[..., Any]
    is_property: bool = False

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


@dataclass(frozen=True)
class GlobalDraw:
    """A function on a shared generator, and Python that does the same on a copy's own."""

    name: str
    generator: str
    substitute: Callable[..., Any]


@dataclass(frozen=True)
class Pure:
    name: str
    inputs: int


# Keyed by `id`, since callees need not be hashable. Libraries keep their functions alive.
FUNCTIONS: dict[int, Entry] = {}
BY_NAME: dict[tuple[str, str], Entry] = {}
GLOBAL_DRAWS: dict[int, GlobalDraw] = {}
# By an entry's name: what takes the calls whose arguments it does not.
WIDER: dict[str, Entry] = {}
MEMBERS: dict[tuple[type, str], Entry] = {}
_REWRITTEN: dict[tuple[str, str], Any] = {}
PURE: dict[int, Pure] = {}
# Functions that read the time or entropy, and what answers for them in a comparison with Python.
CLOCKS_AND_ENTROPY: dict[int, Callable[..., Any]] = {}
# By package: what makes a compilable object that stands in for one of its own.
STAND_INS: dict[str, Callable[..., Any]] = {}


def name_of(original: Any) -> str:
    """A method's name after its class's; a function's after the public part of its module's."""
    name: str = getattr(original, "__qualname__", original.__name__)
    module = (getattr(original, "__module__", None) or "numpy").lstrip("_").partition("._")[0]
    return name if "." in name or module == "builtins" else f"{module}.{name}"


def implements(*originals: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for original in originals:
            FUNCTIONS[id(original)] = Entry(name_of(original), function)
        return function

    return register


def implements_named(package: str, name: str, function: Callable[..., Any]) -> None:
    """For a member of a package that may never be imported."""
    BY_NAME[package, name] = Entry(f"{package}.{name}", function)


def method(name: str, *kinds: type, is_property: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for kind in kinds:
            MEMBERS[kind, name] = Entry(f"{kind.__name__}.{name}", function, is_property)
        return function

    return register


def rewrites(module: str, name: str) -> Callable[[Function], Function]:
    """Register a class whose members are inlined in the place of another's."""
    return lambda cls: _REWRITTEN.setdefault((module, name), cls)


def rewritten(cls: type, member: str) -> type:
    """The class in which the compiler looks for a member."""
    found: type | None = _REWRITTEN.get((str(cls.__module__), cls.__name__))
    return found if found and member in vars(found) else cls


def pure(*originals: Any, inputs: int = sys.maxsize) -> None:
    """Allow these to run at compile time. Positional arguments past `inputs` may be outputs."""
    PURE.update({id(original): Pure(name_of(original), inputs) for original in originals})


def lookup(callee: object) -> Entry | None:
    if id(callee) in FUNCTIONS or not isinstance(callee, type | FunctionType | BuiltinFunctionType):
        return FUNCTIONS.get(id(callee))
    module, name = str(callee.__module__), callee.__name__
    for package in (module.partition(".")[0], module.partition("._")[0]):
        if (package, name) in BY_NAME and getattr(sys.modules.get(package), name, None) is callee:
            return BY_NAME[package, name]
    return None


def global_draw(callee: object) -> GlobalDraw | None:
    return GLOBAL_DRAWS.get(id(callee))


def member(kind: type, name: str) -> Entry | None:
    return next((MEMBERS[base, name] for base in kind.__mro__ if (base, name) in MEMBERS), None)


def pure_inputs(callee: object) -> int:
    """How many positional arguments a call at compile time may have; -1 if it is not allowed."""
    if isinstance(callee, np.ufunc):
        return callee.nin
    return PURE[id(callee)].inputs if id(callee) in PURE else -1
