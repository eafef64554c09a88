"""Notes where a trace has looked beyond the objects that the env holds.

Modules are too large to be fingerprinted whole, so a cached trace depends on just these places.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, Literal

from vecgpu.core.contexts import set_to

Kind = Literal["function", "member", "import", "reading", "question"]


@dataclass
class Lookups:
    # In order, so that each starts from something that the env or an earlier one has led to.
    made: dict[Hashable, tuple[Kind, tuple[Any, ...]]] = field(default_factory=dict)
    # By `id`: the dicts outside its result that the trace writes to, and what they held before.
    filled: dict[int, tuple[dict[Any, Any], dict[Any, Any]]] = field(default_factory=dict)


_current: ContextVar[Lookups | None] = ContextVar("lookups", default=None)


@contextmanager
def noting() -> Iterator[Lookups]:
    with set_to(_current, lookups := Lookups()):
        yield lookups


def note_function(function: FunctionType) -> None:
    """Its source is read, and its globals may be."""
    note("function", function)


def note_member(module: ModuleType, name: str) -> None:
    note("member", module, name)


def note_import(name: str) -> None:
    note("import", name)


def note_reading(get: Callable[[Any, Any], Any], holder: Any, key: Hashable) -> None:
    """For an answer that is not simply held by an object, such as whether a logger is silent."""
    note("reading", get, holder, key)


def note_filling(target: dict[Any, Any]) -> None:
    if (lookups := _current.get()) and id(target) not in lookups.filled:
        lookups.filled[id(target)] = target, dict(target)


def note(kind: Kind, *arguments: Any) -> None:
    if lookups := _current.get():
        lookups.made.setdefault((kind, *map(_key_for, arguments)), (kind, arguments))


def _key_for(argument: Any) -> Hashable:
    if type(argument) in (list, tuple):
        return tuple(map(_key_for, argument))
    return argument if isinstance(argument, Hashable) else id(argument)
