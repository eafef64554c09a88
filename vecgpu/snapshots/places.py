"""Names what an env's arguments and code lead to, so that another process can find its own."""

from __future__ import annotations

import enum
import random
from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from types import BuiltinMethodType, CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium
import numpy as np

from vecgpu.introspect.bytecode import nested_codes, uses_of
from vecgpu.introspect.code import is_foreign
from vecgpu.introspect.contents import Variable, is_data, is_scalar
from vecgpu.introspect.objects import WRAPPERS, wrapped_by
from vecgpu.introspect.records import attributes_of

# The way to an object, such as `("argument", "config", "goal")`. Snapshots store these.
Place = tuple[Hashable, ...]
Parts = Iterable[tuple[Hashable, Any]]

# A longer container is data, and its items get no places.
MOST_ITEMS = 1024
_MOST_PLACES = 1 << 14
# Their own code keeps no state outside an env, wherever they are installed.
FRAMEWORKS = frozenset({"gymnasium", "pettingzoo", "mpe2", "supersuit", "vecgpu"})
# Which of these have code of their own depends on the version of Python.
_IMPLICIT_CODE = ("<listcomp>", "<setcomp>", "<dictcomp>", "__annotate__")


@dataclass
class Walk:
    """Breadth first, through data and through the caller's code. It meets each object once."""

    # Installed packages that count as the caller's code.
    packages: Collection[str]
    # Whether to leave out what an object holds under a key.
    skips: Callable[[Any, Hashable], bool] = lambda thing, key: False
    # The ids of objects to leave out.
    ends: Collection[int] = ()

    def __post_init__(self) -> None:
        self._seen: dict[Hashable, Any] = {}
        self._class_names = Counter[str]()

    def from_(self, roots: Iterable[tuple[Place, Any]]) -> Iterator[tuple[Place, Any]]:
        pending, most = deque(roots), len(self._seen) + _MOST_PLACES
        while pending and len(self._seen) < most:
            place, thing = pending.popleft()
            if is_scalar(thing) or id(thing) in self.ends or key_of(thing) in self._seen:
                continue
            self._seen[key_of(thing)] = thing
            if self._enters(thing):
                if isinstance(thing, type):  # its name holds however the env was made
                    self._class_names[thing.__qualname__] += 1
                    place = "class", thing.__qualname__, self._class_names[thing.__qualname__]
                yield place, thing
                pending += (
                    ((*place, key if isinstance(key, str | int) else at), part)
                    for at, (key, part) in enumerate(self._parts(thing))
                    if not self.skips(thing, key)
                )

    def _enters(self, thing: Any) -> bool:
        if isinstance(thing, type | FunctionType):
            return self._is_callers(thing.__module__)
        if isinstance(thing, gymnasium.Env | gymnasium.Space):
            return False
        # The global streams are the caller's too, so a snapshot does not turn them back.
        is_global = thing is vars(random)["_inst"] or thing is vars(np.random.mtrand)["_rand"]
        return not (is_global or isinstance(thing, ModuleType))

    def _is_callers(self, module: object) -> bool:
        package = str(module).partition(".")[0]
        return package in self.packages or not (package in FRAMEWORKS or is_foreign(package))

    def is_open(self, thing: Any) -> bool:
        """Whether it can be read and put back. A library's object may stand for a file."""
        if isinstance(thing, type):
            return not issubclass(thing, enum.Enum)
        has_fields = type(thing).__dictoffset__ or hasattr(type(thing), "__slots__")
        is_record = bool(has_fields) and not isinstance(thing, np.ndarray)
        return is_data(thing) or (is_record and self._is_callers(type(thing).__module__))

    def _parts(self, thing: Any) -> Parts:
        if isinstance(thing, FunctionType):
            return self._of_function(thing)
        if isinstance(thing, type):
            members = [(name, vars(thing)[name]) for name in sorted(vars(thing))]
            named = [(n, x) for n, x in members if n[:2] != "__" or isinstance(x, FunctionType)]
            return [*named, *enumerate(thing.__bases__)]
        if isinstance(thing, (*WRAPPERS, BuiltinMethodType)):
            return wrapped_by(thing)
        if isinstance(thing, list | tuple | deque | dict):
            items = thing.items() if isinstance(thing, dict) else enumerate(thing)
            return items if len(thing) <= MOST_ITEMS else ()
        if isinstance(thing, np.ndarray):
            return [("base", thing.base)]
        if isinstance(thing, Variable):
            return thing.read().items()
        fields = attributes_of(thing) if self.is_open(thing) else {}
        return [*fields.items(), ("__class__", type(thing))]

    def _of_function(self, function: FunctionType) -> Parts:
        yield "__defaults__", function.__defaults__
        yield from (function.__kwdefaults__ or {}).items()
        uses = uses_of(function.__code__)
        named = sorted({*uses.operands("LOAD_GLOBAL", "STORE_GLOBAL")})
        attributes = sorted({*uses.operands("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")})
        stored = uses.operands("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        variables = [Variable(cell, name) for name, cell in cells]
        variables += [Variable(function.__globals__, name) for name in named]
        scopes = set()
        for variable in variables:
            value = variable.read().get(variable.name)
            yield variable.name, variable if variable.name in stored else value
            is_module = isinstance(value, ModuleType) and self._is_callers(value.__name__)
            if is_module and id(value) not in scopes:
                scopes.add(id(value))
                variables += [Variable(vars(value), x) for x in attributes if x in vars(value)]


def key_of(thing: Any) -> Hashable:
    return (id(thing.scope), thing.name) if isinstance(thing, Variable) else id(thing)


def codes_at(places: Iterable[tuple[Place, Any]]) -> dict[Place, CodeType]:
    """The code of these functions and of those that they define, named alike in any Python."""
    found: dict[Place, CodeType] = {}
    for place, function in places:
        counts = Counter[Place]()
        for code in nested_codes(function.__code__) if isinstance(function, FunctionType) else ():
            if code.co_name not in _IMPLICIT_CODE:
                look = code.co_name, code.co_varnames[: code.co_argcount], code.co_freevars
                counts[look] += 1
                found[(*place, *look, counts[look])] = code
    return found
