"""Which Python objects the compiler understands, and how."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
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


# Keyed by `id`, since callees need not be hashable. Libraries keep their functions alive.
FUNCTIONS: dict[int, Entry] = {}
GLOBAL_DRAWS: dict[int, GlobalDraw] = {}
MEMBERS: dict[tuple[type, str], Entry] = {}
_PURE: dict[int, int] = {}
# Functions that ask the machine, for the time or for entropy. A comparison answers for them.
AMBIENT: dict[int, Callable[..., Any]] = {}


def implements(*originals: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for original in originals:
            module = getattr(original, "__module__", None) or "numpy"
            name = f"{module}.{getattr(original, '__qualname__', original.__name__)}"
            FUNCTIONS[id(original)] = Entry(name.removeprefix("builtins."), function)
        return function

    return register


def method(name: str, *kinds: type, is_property: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for kind in kinds:
            MEMBERS[kind, name] = Entry(f"{kind.__name__}.{name}", function, is_property)
        return function

    return register


def pure(*originals: Any, inputs: int = sys.maxsize) -> None:
    """Allow these to run at compile time. Positional arguments past `inputs` may be outputs."""
    _PURE.update(dict.fromkeys(map(id, originals), inputs))


def lookup(callee: object) -> Entry | None:
    return FUNCTIONS.get(id(callee))


def global_draw(callee: object) -> GlobalDraw | None:
    return GLOBAL_DRAWS.get(id(callee))


def is_ambient(callee: object) -> bool:
    return id(callee) in AMBIENT


def member(kind: type, name: str) -> Entry | None:
    return next((MEMBERS[base, name] for base in kind.__mro__ if (base, name) in MEMBERS), None)


def pure_inputs(callee: object) -> int:
    """How many positional arguments a call at compile time may have; -1 if it is not allowed."""
    return callee.nin if isinstance(callee, np.ufunc) else _PURE.get(id(callee), -1)


def consumes_whole_iterable(callee: object) -> bool:
    return any(callee is builtin for builtin in (sum, min, max, tuple, list))


def is_library(module: str) -> bool:
    """Whether a module's functions come from the tables or not at all: none is inlined."""
    package = module.partition(".")[0]
    return package == "numpy" or (package in sys.stdlib_module_names and package != "__main__")
