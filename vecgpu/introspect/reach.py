"""What some code can get at, found by the names that it uses and without running it.

For an env's constructor, that answers two questions: does every construction give the same env,
and which of its objects can the caller still reach?
"""

from __future__ import annotations

import builtins
import enum
import gc
import inspect
import logging
import random
import re
import sys
import weakref
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from vecgpu.factory.env_factory import EnvFactory, load
from vecgpu.factory.layers import BUILT_IN_WRAPPERS, fused, users_env
from vecgpu.introspect.bytecode import Footprint, Uses, footprint_of, uses_of
from vecgpu.introspect.code import is_foreign, is_library
from vecgpu.introspect.contents import Selection, Variable
from vecgpu.introspect.frames import arrays_of
from vecgpu.introspect.guards import ContentsGuard
from vecgpu.introspect.objects import (
    WRAPPERS,
    cells_of,
    closure_of,
    defaults_of,
    equal,
    has_finalizer,
    held_by,
    owner_of_memory,
    parts_of,
    wrapped_by,
)
from vecgpu.introspect.plain import ATOMS, is_plain, is_time
from vecgpu.introspect.records import NAMESPACES, is_fixed, is_pandas, is_record
from vecgpu.introspect.space_caches import CACHE, is_space_cache

# Their functions give the same results for the same arguments, and keep no state.
_TRUSTED = (
    *("builtins", "math", "numpy", "abc", "collections", "copy", "dataclasses", "enum"),
    *("functools", "itertools", "numbers", "operator", "_operator", "typing", "warnings"),
    *("gymnasium.spaces", "gymnasium.logger", "gymnasium.error", "gymnasium.utils.ezpickle"),
    *("gymnasium.vector.utils.space_utils", "gymnasium.wrappers.utils"),
    *("vecgpu.agents.agent_table", "vecgpu.agents.seats"),
)
# What runs in any construction, without the env's own code naming it.
_MACHINERY = (
    *("vecgpu", "pettingzoo", "pandas", "gymnasium.core", "gymnasium.envs.registration"),
    *("gymnasium.wrappers.common", "gymnasium.utils.record_constructor"),
    *("gymnasium.utils.passive_env_checker", "dateutil", "pyarrow", "pytz", "six", "tzdata"),
)
# They are not looked into. What `_UNREPEATABLE` does not show, a traced construction does.
_TRUSTED_IF_TRACED = ("numpy.random", "pandas", "datetime")
_OUTSIDE_WORLD = ("http", "socket", "sqlite3", "subprocess", "urllib.request")
_ENTROPY = random.SystemRandom.getrandbits.__code__
# An env may hold a figure. To go through all the code that it leads to would take minutes.
_MOST_HELD_CLASSES = 12
_UNTRUSTED_BUILTINS = {
    *("open", "input", "print", "id", "hash", "exec", "eval", "__import__", "globals"),
}
_UNTRUSTED_OPCODES = {"STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"}
# Python calls special methods without naming them, so all count as run, but for these.
_NOT_RUN = {"__repr__", "__str__", "__hash__", "__del__", "__init_subclass__"}
# Through these names, trusted modules draw numbers, tell the time or write to a file.
_UNREPEATABLE = re.compile(
    r"sample|np_random|(utc)?now|today|read_clipboard|(re)?set_option"
    r"|to_(csv|excel|feather|hdf|html|json|latex|markdown|orc|parquet|pickle|sql|stata|string|xml)"
    r"|save(txt|z|z_compressed)?|tofile|dump|(open_)?memmap|r\+"
)
_ALWAYS_ENTERED = ("__main__", "gymnasium", "pettingzoo", "vecgpu")
_DATA = (list, tuple, set, frozenset, dict, np.ndarray, gymnasium.Space)
# Only the garbage collector can list what all of these hold.
_OPAQUE = (CACHE, deque, MappingProxyType)


class Scope(NamedTuple):
    """The globals of one module, which may be `__main__`, as far as they are used."""

    variables: dict[str, Any]
    names: dict[str, None]
    functions: list[FunctionType]


class CodeWalk(ABC):
    """Follows functions to their globals, and modules and classes to the members that are named."""

    def __init__(self) -> None:
        # All by `id`.
        self.things: dict[int, Any] = {}
        self.scopes: dict[int, Scope] = {}
        self.classes: dict[int, type] = {}
        self.uses: list[Uses] = []
        self.words: set[str] = set()
        # The variables of modules that the code holds. Only those among the `words` count.
        self._namespaces: list[dict[str, Any]] = []

    def add(self, roots: Iterable[Any], allowed: Iterable[Any] = ()) -> None:
        """`allowed` are not entered: the caller covers their effects in another way."""
        self.things |= {id(thing): thing for thing in allowed}
        pending = list(roots)
        while pending:
            while pending:
                thing = pending.pop()
                if self._is_new(thing):
                    self.things[id(thing)] = thing
                    pending += self._enter(thing)
            pending = list(filter(self._is_new, self._named()))

    @abstractmethod
    def attributes_of(self, cls: type) -> list[str]:
        """The names in one of the `classes` that the code may use."""

    @abstractmethod
    def _enter(self, thing: Any) -> Iterable[Any]:
        """What else a thing leads to."""

    def _is_new(self, thing: Any) -> bool:
        return (type(thing) is str or type(thing) not in ATOMS) and id(thing) not in self.things

    def _enter_function(self, function: FunctionType, uses: Uses) -> list[Any]:
        self.uses.append(uses)
        self.words.update(uses.words)
        scope = self._scope(function.__globals__)
        scope.functions.append(function)
        scope.names.update(dict.fromkeys(uses.globals))
        return [*closure_of(function), vars(function), *defaults_of(function)]

    def _scope(self, variables: dict[str, Any]) -> Scope:
        return self.scopes.setdefault(id(variables), Scope(variables, {}, []))

    def _named(self) -> Iterator[Any]:
        """What the code that has been found so far can get from the modules and classes."""
        for variables in self._namespaces:
            self._scope(variables).names.update({x: None for x in [*variables] if x in self.words})
        for variables, names, _ in self.scopes.values():
            yield from (variables.get(name, getattr(builtins, name, None)) for name in names)
        for cls in self.classes.values():
            yield from map(vars(cls).get, self.attributes_of(cls))


class Reach(CodeWalk):
    """What constructing an env can touch. `objects` is the data, which the caller can reach too."""

    def __init__(self, code: Iterable[Any], footprint: Footprint | None = None) -> None:
        """Of the installed packages, only those of `code` are entered: torch would take seconds.

        With a footprint, only the instructions in it count.
        """
        super().__init__()
        self.words |= {"__init__", "__new__", "__call__", "__getattr__"}
        self._packages = set(map(_package_of, code))
        self._packages.update(_ALWAYS_ENTERED)
        self._footprint = footprint
        self.codes: set[CodeType] = set()
        self.objects: dict[int, Any] = {}
        self._is_known = True
        self._has_space_cache = False

    @property
    def is_understood(self) -> bool:
        """Whether the code that was found has no other inputs than the data that was found."""
        if self._has_space_cache and "seed" in self.words:  # a clone's spaces would lack it
            return False
        return self._is_known and not any(map(_UNREPEATABLE.fullmatch, self.words))

    def covers(self, footprint: Footprint) -> bool:
        """Whether all that ran was foreseen. A computed name or an env's id can lead elsewhere."""
        others = {module for code, module in footprint.modules.items() if code not in self.codes}
        if _ENTROPY in footprint.modules or any(_is_within(x, _OUTSIDE_WORLD) for x in others):
            return False
        return all(is_library(x) or _is_trusted(x) or _is_within(x, _MACHINERY) for x in others)

    def guard(self) -> ContentsGuard:
        """On all that was found."""
        data = [Variable(x, "") if isinstance(x, CellType) else x for x in self.objects.values()]
        holders = [*self._namespaces, *self.classes.values()]
        return ContentsGuard([*data, *(Selection(x, self.words.__contains__) for x in holders)])

    def attributes_of(self, cls: type) -> list[str]:
        # The `__exit__` of an env would lead to `close`, and so to a renderer.
        own = {} if cls is gymnasium.Env else vars(cls)
        special = {name for name, x in own.items() if name[:2] == "__" and type(x) is FunctionType}
        return [name for name in vars(cls) if name in self.words or name in special - _NOT_RUN]

    def _enter(self, thing: Any) -> list[Any]:
        if _is_within(_module_of(thing), _TRUSTED_IF_TRACED):
            self._is_known &= not _UNREPEATABLE.fullmatch(thing.__name__)
            return []
        if isinstance(thing, ModuleType | type):
            return self._enter_namespace(thing)
        if thing is gymnasium.registry:  # it leads to every env that anyone has registered
            self._namespaces.append(thing)
            self._is_known = False
            return []
        if isinstance(thing, enum.Enum):
            return [type(thing), thing.value]
        if type(thing) in (tuple, frozenset):
            return list(thing)
        is_inert = is_plain(thing) or is_time(thing) or thing is NotImplemented
        if is_inert or isinstance(thing, logging.Logger) or _is_field(thing):
            return []
        if isinstance(thing, FunctionType) and not _is_trusted(thing.__module__):
            return self._enter_python_function(thing)
        if isinstance(thing, WRAPPERS):
            return [part for _, part in wrapped_by(thing)]
        if is_space_cache(thing):
            self._has_space_cache = True
            return [thing.__wrapped__]
        if _is_trusted_callable(thing):
            self._is_known &= not _UNREPEATABLE.fullmatch(thing.__name__)
            return []
        self.objects[id(thing)] = thing
        self.objects[id(owner_of_memory(thing))] = owner_of_memory(thing)
        if isinstance(thing, weakref.ref):
            self._is_known = False
            return [thing()]
        if isinstance(thing, _OPAQUE) or (isinstance(thing, Iterator) and is_fixed(type(thing))):
            self._is_known = False
            return gc.get_referents(thing)
        if is_pandas(thing):  # an env may keep a view of a column
            return [*arrays_of(thing)]
        if type(thing) in NAMESPACES:
            return parts_of(thing)
        if not isinstance(thing, _DATA):
            is_python = bool(type(thing).__dictoffset__) or "__slots__" in vars(type(thing))
            self._is_known &= is_python and not self._is_foreign(str(type(thing).__module__))
        return [type(thing), *parts_of(thing)]

    def _enter_namespace(self, thing: ModuleType | type) -> list[Any]:
        module = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
        if isinstance(thing, type) and (_is_trusted(module) or thing in NAMESPACES):
            self._is_known &= not _UNREPEATABLE.fullmatch(thing.__name__)
            return []
        if self._is_foreign(module) and not _is_trusted(module):
            self._is_known = False
            return []
        if isinstance(thing, ModuleType):
            self._namespaces.append(vars(thing))
            return []
        self.classes[id(thing)] = thing
        return [*thing.__bases__, type(thing)]

    def _enter_python_function(self, function: FunctionType) -> list[Any]:
        if self._is_foreign(function.__module__ or ""):
            self._is_known = False
            return []
        code = function.__code__
        uses = Uses(code, self._footprint) if self._footprint else uses_of(code)
        self._is_known &= not uses.operands(*_UNTRUSTED_OPCODES)
        self.codes.update(uses.codes)
        self.words |= uses.names
        self.objects |= {id(cell): cell for cell in cells_of(function)}
        return self._enter_function(function, uses)

    def _is_foreign(self, module: str) -> bool:
        is_entered = module.partition(".")[0] in self._packages
        return is_library(module) or (not is_entered and is_foreign(module))


def _module_of(thing: Any) -> str:
    """Of a module, a class or a function. It is empty for anything else."""
    if isinstance(thing, ModuleType):
        return thing.__name__
    is_code = isinstance(thing, type | FunctionType | type(np.random.default_rng))
    return str(thing.__module__) if is_code and not getattr(thing, "__self__", None) else ""


def _is_field(thing: Any) -> bool:
    """Whether this is how a class with slots, or a named tuple, reaches a field."""
    return inspect.ismemberdescriptor(thing) or type(thing).__name__ == "_tuplegetter"


def _package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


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


def reach_of(factory: EnvFactory, footprint: Footprint | None = None) -> Reach:
    # What a factory hands to `gymnasium.make` is in the spec of the env that it returned.
    spec = vars(factory.built[0].unwrapped).get("spec")
    entry_point = spec.entry_point if isinstance(spec, EnvSpec) else None
    # If its module is not imported, the env gave itself that spec.
    is_used = callable(entry_point) or str(entry_point).partition(":")[0] in sys.modules
    made = [load(entry_point)] if is_used else []
    makers = [*factory.creators, *made, *factory.wrappers]
    held = list(held_by(factory.built[:1]))
    classes = {type(x) for x in held if isinstance(x, gymnasium.Env) or is_record(x)}
    sizes = Counter(map(_package_of, classes))
    classes = {
        cls
        for cls in classes
        if issubclass(cls, gymnasium.Env) or sizes[_package_of(cls)] <= _MOST_HELD_CLASSES
    }
    reach = Reach([*makers, *(base for cls in classes for base in cls.__mro__)], footprint)
    reach.add(type(users_env(env)) for env in factory.built)
    inner = [type(x) for x in held if isinstance(x, gymnasium.Env)]
    roots = [*makers, *factory.kwargs.values(), *inner]
    roots += [extra.kwargs for extra in (factory.spec.additional_wrappers if factory.spec else ())]
    reach.add(roots, allowed=[gymnasium.make, *BUILT_IN_WRAPPERS])
    return reach


def is_deterministic(factory: EnvFactory) -> bool:
    """Whether every construction is known to give the same env. This traces the second."""
    # Instances that are never constructed, or never used, would show in a `__del__`.
    if len(factory.built) != 1 or any(map(has_finalizer, held_by(factory.built))):
        return False
    reach = reach_of(factory)
    guard, drawn = reach.guard(), np.random.get_state(legacy=False)
    traced = () if reach.is_understood else reach.codes
    footprint = footprint_of(lambda: factory.instances(2), traced)
    if not footprint or not reach.covers(footprint):
        return False
    # If the path that one construction takes is deterministic, they all take it.
    if not reach.is_understood and not reach_of(factory, footprint).is_understood:
        return False
    first, second = map(fused, factory.instances(2))
    # One that seeds the global generator before it draws leaves that as it has found it.
    has_changed = guard.has_changed() or not equal(drawn, np.random.get_state(legacy=False))
    return not has_changed and users_env(first) is not users_env(second) and equal(first, second)
