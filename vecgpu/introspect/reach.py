"""Everything that constructing an env can touch, found from its code without running it.

That answers two questions: does every construction give the same env, and which of its
objects can the caller still reach?
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import gc
import inspect
import logging
import operator
import re
import sys
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import (
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import gymnasium
import numpy as np

from vecgpu.introspect.code import is_installed, is_library
from vecgpu.introspect.footprint import Footprint, instructions_run
from vecgpu.introspect.guards import arrays_of
from vecgpu.introspect.objects import cells_of, defaults_of, owner_of_memory, parts_of
from vecgpu.introspect.plain import is_plain
from vecgpu.introspect.records import NAMESPACES, is_fixed, is_pandas

# Their functions give the same results for the same arguments, and keep no state.
_TRUSTED = (
    *("builtins", "math", "numpy", "abc", "collections", "copy", "dataclasses", "enum"),
    *("functools", "itertools", "numbers", "operator", "_operator", "typing", "warnings"),
    *("gymnasium.spaces", "gymnasium.logger", "gymnasium.error", "gymnasium.utils.ezpickle"),
    *("gymnasium.vector.utils.space_utils", "gymnasium.wrappers.utils"),
)
# What runs in any construction, without the env's own code naming it.
_MACHINERY = (
    *("vecgpu", "pettingzoo", "pandas", "gymnasium.core", "gymnasium.envs.registration"),
    *("gymnasium.wrappers.common", "gymnasium.utils.record_constructor"),
    "gymnasium.utils.passive_env_checker",
)
_UNTRUSTED_BUILTINS = {
    *("open", "input", "print", "id", "hash", "exec", "eval", "__import__", "globals"),
}
_UNTRUSTED_OPCODES = {"STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"}
# Python calls special methods without naming them, so all count as run, but for these.
_NOT_RUN = {"__repr__", "__str__", "__hash__", "__del__", "__init_subclass__"}
# Through these names, trusted modules draw numbers, tell the time or write to a file.
_UNREPEATABLE = re.compile(
    r"sample|np_random|[<=]?(datetime64|M8)(\[.*)?"
    r"|save(txt|z|z_compressed)?|tofile|dump|(open_)?memmap|r\+"
)
_ALWAYS_ENTERED = ("__main__", "gymnasium", "pettingzoo", "vecgpu")
_DATA = (list, tuple, set, frozenset, dict, np.ndarray, gymnasium.Space)
# Only the garbage collector can list what all of these hold.
_OPAQUE = (type(functools.cache(len)), deque, MappingProxyType)


class Reach:
    """`objects` is the data that was found. `is_understood` if no code found has other inputs."""

    def __init__(self, packages: Collection[str], footprint: Footprint | None = None) -> None:
        """Of the installed packages, only these are entered: torch alone would take seconds.

        With a footprint, only the instructions in it count.
        """
        self._packages = {*packages, *_ALWAYS_ENTERED}
        self._footprint = footprint
        self.codes: set[CodeType] = set()
        self.objects: dict[int, Any] = {}
        self.is_understood = True
        self._names = {"__init__", "__new__", "__call__", "__getattr__"}
        # Their members count only if the code names them.
        self._namespaces: list[Mapping[str, Any]] = []
        self._cells: list[CellType] = []
        self._seen: dict[int, Any] = {}

    def add(self, roots: Iterable[Any], allowed: Iterable[Any] = ()) -> None:
        """`allowed` are functions whose effects the caller covers in another way."""
        self._seen.update({id(function): function for function in allowed})
        pending = list(roots)
        while pending:
            while pending:
                thing = pending.pop()
                if id(thing) not in self._seen:
                    self._seen[id(thing)] = thing
                    pending += self._visit(thing)
            pending = [value for value in self._members() if id(value) not in self._seen]
        self.is_understood &= not any(map(_UNREPEATABLE.fullmatch, self._names))

    def covers(self, footprint: Footprint) -> bool:
        """Whether all that ran was foreseen. A computed name or an env's id can lead elsewhere."""
        others = {module for code, module in footprint.modules.items() if code not in self.codes}
        return all(is_library(x) or _is_trusted(x) or _is_within(x, _MACHINERY) for x in others)

    def snapshot(self) -> list[Any]:
        """Compare two of these with `is_unchanged`."""
        contents = [
            np.ndarray.tobytes(x) if isinstance(x, np.ndarray) else parts_of(x)
            for x in self.objects.values()
        ]
        return [self._members(), [cell.cell_contents for cell in self._cells], *contents]

    def is_unchanged(self, before: list[Any]) -> bool:
        return all(
            a == b if isinstance(a, bytes) else len(a) == len(b) and all(map(operator.is_, a, b))
            for a, b in zip(before, self.snapshot(), strict=True)
        )

    def _members(self) -> list[Any]:
        found = []
        for members in self._namespaces:
            found += [members[name] for name in sorted(self._names & members.keys())]
            # NumPy imports `random` only when it is first named.
            self.is_understood &= members is not vars(np) or "random" not in self._names
        return found

    def _visit(self, thing: Any) -> list[Any]:
        """What else a thing leads to."""
        if isinstance(thing, ModuleType | type):
            return self._visit_namespace(thing)
        if thing is gymnasium.registry:  # it leads to every env that anyone has registered
            self._namespaces.append(thing)
            self.is_understood = False
            return []
        if isinstance(thing, enum.Enum):
            return [type(thing), thing.value]
        if type(thing) in (tuple, frozenset):
            return list(thing)
        if is_plain(thing) or thing is NotImplemented:
            return []
        if isinstance(thing, logging.Logger) or _is_field(thing):
            return []
        if isinstance(thing, FunctionType) and not _is_trusted(thing.__module__):
            return self._visit_function(thing)
        if isinstance(thing, MethodType):
            return [thing.__func__, thing.__self__]
        if isinstance(thing, staticmethod | classmethod):
            return [thing.__func__]
        if isinstance(thing, property):
            return [thing.fget, thing.fset]
        if isinstance(thing, functools.partial):
            return [thing.func, *thing.args, *thing.keywords.values()]
        if _is_trusted_callable(thing):
            self.is_understood &= not _UNREPEATABLE.fullmatch(thing.__name__)
            return []
        self.objects[id(thing)] = thing
        self.objects[id(owner_of_memory(thing))] = owner_of_memory(thing)
        if isinstance(thing, weakref.ref):
            self.is_understood = False
            return [thing()]
        if isinstance(thing, _OPAQUE) or (isinstance(thing, Iterator) and is_fixed(type(thing))):
            self.is_understood = False
            return gc.get_referents(thing)
        if is_pandas(thing):  # an env may keep a view of a column
            return [x for x in arrays_of(thing) if not x.dtype.hasobject]
        if type(thing) in NAMESPACES:
            return parts_of(thing)
        if isinstance(thing, _DATA):
            return [type(thing), *parts_of(thing)]
        is_python = bool(type(thing).__dictoffset__) or "__slots__" in vars(type(thing))
        self.is_understood &= is_python and not self._is_foreign(str(type(thing).__module__))
        return [type(thing), *parts_of(thing)]

    def _visit_namespace(self, thing: ModuleType | type) -> list[Any]:
        module = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
        if isinstance(thing, type) and (_is_trusted(module) or thing in NAMESPACES):
            self.is_understood &= not _UNREPEATABLE.fullmatch(thing.__name__)
            return []
        if self._is_foreign(module) and not _is_trusted(module):
            self.is_understood = False
            return []
        self._namespaces.append(vars(thing))
        if not isinstance(thing, type):
            return []
        return [*thing.__bases__, type(thing), *_special_methods(thing)]

    def _visit_function(self, function: FunctionType) -> list[Any]:
        if self._is_foreign(function.__module__ or ""):
            self.is_understood = False
            return []
        cells = cells_of(function)
        self._cells += cells
        self.objects |= {id(cell): cell for cell in cells}
        found = [vars(function), *(cell.cell_contents for cell in cells), *defaults_of(function)]
        codes = [function.__code__]
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            self.codes.add(code)
            for instruction in instructions_run(code, self._footprint):
                # Strings too, for `getattr`.
                operand = instruction.argval
                parts = operand if isinstance(operand, tuple) else (operand,)
                if instruction.opcode in dis.hasname or instruction.opcode in dis.hasconst:
                    self._names.update(part for part in parts if isinstance(part, str))
                self.is_understood &= instruction.opname not in _UNTRUSTED_OPCODES
                if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    name = instruction.argval
                    found.append(function.__globals__.get(name, getattr(builtins, name, None)))
        return found

    def _is_foreign(self, module: str) -> bool:
        package = module.partition(".")[0]
        return is_library(module) or (package not in self._packages and _is_installed(package))


def _is_installed(package: str) -> bool:
    return is_installed(getattr(sys.modules.get(package), "__file__", None) or "")


def _special_methods(cls: type) -> list[Any]:
    if cls is gymnasium.Env:  # its `__exit__` would lead to `close`, and so to a renderer
        return []
    return [
        member
        for name, member in vars(cls).items()
        if name.startswith("__") and name not in _NOT_RUN and isinstance(member, FunctionType)
    ]


def _is_field(thing: Any) -> bool:
    """Whether this is how a class with slots, or a named tuple, reaches a field."""
    return inspect.ismemberdescriptor(thing) or type(thing).__name__ == "_tuplegetter"


def _is_within(module: str, packages: Iterable[str]) -> bool:
    return any(module == name or module.startswith(name + ".") for name in packages)


def _is_trusted(module: object) -> bool:
    if not isinstance(module, str):  # a Cython type's `__module__` is a descriptor
        return False
    is_listed = _is_within(module, _TRUSTED)
    is_listed |= module.startswith("namedtuple_")  # where a named tuple's `__new__` says it is
    return is_listed and not module.startswith("numpy.random")


def _is_trusted_callable(thing: Any) -> bool:
    if isinstance(thing, FunctionType):
        return _is_trusted(thing.__module__)
    if not callable(thing) or not isinstance(getattr(thing, "__self__", None), ModuleType | None):
        return False
    if isinstance(thing, np.ufunc):
        return True
    is_named = getattr(thing, "__name__", "open") not in _UNTRUSTED_BUILTINS
    return is_named and _is_trusted(getattr(thing, "__module__", None) or "")
