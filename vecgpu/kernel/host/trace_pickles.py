"""Pickles what the compiler has made. A live object goes as its number in a fingerprint."""

from __future__ import annotations

import importlib
import io
import pickle
import sys
from collections.abc import Container
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from vecgpu.compiler.tracing.origins import Anchor
from vecgpu.compiler.values.stand_ins import Coded
from vecgpu.introspect.code import is_library
from vecgpu.introspect.fingerprint import Fingerprint, NoFingerprint
from vecgpu.introspect.guards import Guard
from vecgpu.introspect.plain import ATOMS, is_tuple

# Instances of their classes are made by a trace, or are mere values. Any other may be alive.
_OURS = ("vecgpu.compiler.", "vecgpu.introspect.", "vecgpu.core.", "vecgpu.errors")
_VALUE_MODULES = ("builtins", "collections", "functools", "datetime", "types")
# A smaller number that equals an object's `id` may well be just a number.
_SMALLEST_SURE_ID = 1 << 32


def compilers_globals() -> dict[int, tuple[str, str]]:
    """By `id`, the module and name of each. Some are told by their identity."""
    modules = [(name, x) for name, x in sorted(sys.modules.items()) if name.startswith(_OURS)]
    return {
        id(thing): (module, name)
        for module, variables in modules
        for name, thing in vars(variables).items()
        if type(thing) not in ATOMS and not name.startswith("__")
    }


class Dumper(pickle.Pickler):
    """`subjects` stand for the copies. `unseen` are the ids of live objects without a number."""

    def __init__(
        self,
        fingerprint: Fingerprint,
        subjects: tuple[Any, ...],
        names: dict[int, tuple[str, str]],
        unseen: Container[int],
    ) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._numbers = fingerprint.numbers
        self._subjects = set(map(id, subjects))
        self._names = names
        self._unseen = unseen
        self._guards: list[Guard] = []
        self._integers: set[int] = set()
        self._copied: dict[int, Any] = {}

    def dumps(self, thing: Any) -> bytes:
        self.dump(thing)
        if any(x in self._copied or _is_address(x) for x in self._integers):
            raise NoFingerprint("It relies on the `id` of an object that is not kept")
        self.dump(self._guards[:])
        return self._file.getvalue()

    def persistent_id(self, thing: Any) -> Any:
        kind, place = type(thing), id(thing)
        if kind is int:
            return self._for_integer(thing)
        if kind in ATOMS:
            return None
        if place in self._numbers:
            return self._numbers[place]
        if place in self._subjects:
            return "subject"
        if place in self._names:
            return "global {} {}".format(*self._names[place])
        if kind is ModuleType and sys.modules.get(name := thing.__name__) is thing:
            return f"module {name}"
        if place in self._unseen:
            raise NoFingerprint(f"It refers to one copy's own `{kind.__name__}`")
        self._copied[place] = thing
        return None

    def _for_integer(self, number: int) -> str | None:
        if number not in self._numbers:
            self._integers.add(number)
            return None
        if number < _SMALLEST_SURE_ID:
            raise NoFingerprint("A number may or may not be an object's `id`")
        return f"id {self._numbers[number]}"

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if isinstance(thing, Guard):
            self.require_alive(thing.holder)
            self._guards.append(thing)
        elif isinstance(thing, Anchor):
            self.require_alive(thing.thing)
        if kind.__module__.startswith(_OURS) or isinstance(thing, np.generic):
            return NotImplemented
        if isinstance(thing, np.dtype):
            return (np.dtype, (thing.char,)) if thing.isbuiltin == 1 else NotImplemented
        if kind is np.ndarray:
            return self._for_array(thing)
        if is_tuple(thing) and not getattr(thing, "__dict__", None):
            return _named_tuple, (kind, tuple(thing))
        if isinstance(thing, type) and issubclass(thing, Coded) and thing.is_lasting:
            return type, (thing.__name__, thing.__bases__, dict(vars(thing)))  # a column's own
        if isinstance(thing, type | FunctionType | BuiltinFunctionType):
            module = thing.__module__ or ""  # the compiler names some of these itself
            if is_library(module) or module.startswith(("vecgpu.", "gymnasium.")):
                return NotImplemented
        elif kind.__module__ in _VALUE_MODULES and not hasattr(thing, "__self__"):
            return NotImplemented
        name = getattr(thing, "__qualname__", kind.__name__)
        raise NoFingerprint(f"It refers to a `{name}` that the env does not lead to")

    def require_alive(self, thing: Any) -> None:
        """A copy of it would not show the caller's changes."""
        is_known = id(thing) in self._numbers or id(thing) in self._names
        is_view = isinstance(thing, np.ndarray) and id(self._base_of(thing)) in self._numbers
        if not (is_known or is_view or isinstance(thing, ModuleType | type)):
            raise NoFingerprint(f"It watches a `{type(thing).__name__}` that cannot be found again")

    def _base_of(self, array: Any) -> Any:
        """The first that has a number, or else the last. `as_strided` puts an object in between."""
        while id(array) not in self._numbers and getattr(array, "base", None) is not None:
            array = array.base
        return array

    def _for_array(self, array: np.ndarray[Any, Any]) -> Any:
        """A new view of live memory stays one."""
        base = self._base_of(array)
        is_alive = id(base) in self._numbers
        if not is_alive and id(base) not in self._unseen and type(base) in (np.ndarray, bytes):
            return NotImplemented
        is_plain = isinstance(base, np.ndarray) and base.flags.forc and not base.dtype.hasobject
        if not (is_alive and is_plain):
            raise NoFingerprint("It has a view of memory that cannot be found again")
        place = array.shape, array.dtype, base, array.ctypes.data - base.ctypes.data, array.strides
        return _view, (place, array.flags.writeable)


class Loader(pickle.Unpickler):
    def __init__(self, data: bytes, fingerprint: Fingerprint, subject: Any) -> None:
        super().__init__(io.BytesIO(data))
        self._things = fingerprint.things
        self._subject = subject

    def loads(self) -> tuple[Any, list[Guard]]:
        """What a `Dumper` was given, and all the guards in it."""
        return self.load(), self.load()

    def persistent_load(self, name: Any) -> Any:
        if type(name) is int:
            return self._things[name]
        match name.split():
            case ["global", module, variable]:
                return getattr(importlib.import_module(module), variable)
            case ["module", module]:
                return sys.modules[module]
            case ["id", number]:
                return id(self._things[int(number)])
        return self._subject


def _is_address(number: int) -> bool:
    """Whether this is near to where Python keeps its small objects, or its large ones."""
    is_near = any(abs(number - id(x)) < 1 << 38 for x in (_OURS, Dumper))
    return is_near and number >= _SMALLEST_SURE_ID and not number % 8


def _named_tuple(cls: Any, items: tuple[Any, ...]) -> Any:
    return tuple.__new__(cls, items)


def _view(place: tuple[Any, ...], is_writeable: bool) -> np.ndarray[Any, Any]:
    view: np.ndarray[Any, Any] = np.ndarray(*place)
    view.flags.writeable &= is_writeable
    return view
