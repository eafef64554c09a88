"""What an env's code can get at while it runs, which is what a worker needs of this process."""

from __future__ import annotations

import gc
import importlib.util
import io
import logging
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os.path import join, normcase
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from vecgpu.factory.env_factory import load
from vecgpu.introspect.bytecode import uses_of
from vecgpu.introspect.contents import assign, members
from vecgpu.introspect.objects import closure_of
from vecgpu.introspect.plain import MISSING
from vecgpu.introspect.reach import CodeWalk
from vecgpu.introspect.records import NAMESPACES
from vecgpu.introspect.rngs import global_rngs, is_rng

# They define env classes, but their variables belong to the process.
_FRAMEWORKS = ("gymnasium.", "pettingzoo.utils.", "pettingzoo.env_registry.", "ray.", "vecgpu.")
_BUNDLED_ENVS = ("gymnasium.envs.", "vecgpu.envs.")
_NOT_ENTERED = (logging.Logger, logging.Handler, io.IOBase, threading.Thread, FrameType, CodeType)
_STANDARD_LIBRARY = tuple(
    map(normcase, [sysconfig.get_path("stdlib"), join(sys.base_exec_prefix, "DLLs")])
)


class Address(NamedTuple):
    """Where something is in any process that has imported `module`: attributes, keys, indices."""

    module: str
    steps: tuple[Any, ...]

    def then(self, step: Any) -> Address:
        return Address(self.module, (*self.steps, step))

    def get(self) -> Any:
        thing: Any = sys.modules.get(self.module, MISSING)
        for step in self.steps:
            thing = members(thing).get(step, MISSING)
        return thing

    def set(self, value: Any) -> None:
        assign(Address(self.module, self.steps[:-1]).get(), self.steps[-1], value)

    def __str__(self) -> str:
        return ".".join(map(str, (self.module, *self.steps)))


class EnvReach(CodeWalk):
    """It enters the user's code and installed packages of envs, and any object's contents."""

    def __init__(self, roots: Iterable[Any], creators: Iterable[Any] = ()) -> None:
        super().__init__()
        self.rngs: list[Any] = []
        self.specs: list[EnvSpec] = []
        # The modules that a worker would import, sooner or later.
        self.imported: dict[str, None] = {}
        self._constructed: set[int] = set()
        self._packages = {_module_of(x).partition(".")[0] for x in (*creators, *_env_classes())}
        self._is_ours: dict[str, bool] = {}
        self.add([*roots, *creators], allowed=global_rngs().values())
        has_env = any(
            is_env(x) and not issubclass(x, gymnasium.Wrapper) for x in self.classes.values()
        )
        if not (self.specs or has_env) and any(uses.mentions("make") for uses in self.uses):
            # The id is computed, so it may be any of the user's own.
            modules = {x.id: _module_with(x.entry_point) for x in gymnasium.registry.values()}
            self.add([id for id, x in modules.items() if not is_installed(x) and _can_be_sent(x)])
        self.written = {name for uses in self.uses for name in uses.written}
        self.reads_any_name = any(uses.reads_any_name for uses in self.uses)

    def is_ours(self, module: str) -> bool:
        if module not in self._is_ours:
            is_bundled = module.startswith(_BUNDLED_ENVS) and not module.endswith(".registration")
            package = module.partition(".")[0]
            has_envs = package in self._packages and package not in sys.stdlib_module_names
            is_wanted = has_envs or not is_installed(module)
            self._is_ours[module] = is_bundled or (
                is_wanted and not f"{module}.".startswith(_FRAMEWORKS)
            )
        return self._is_ours[module]

    def is_plain(self, thing: Any) -> bool:
        """An object of a class that is entered, with nothing but its attributes."""
        kind: Any = type(thing)
        is_python = kind.__new__ is object.__new__ and not is_code(thing)
        return is_python and self.is_ours(_module_of(kind))

    def is_record(self, thing: Any) -> bool:
        """Not an env or a space, which the caller may go on using for itself."""
        is_active = is_env(type(thing)) or issubclass(type(thing), gymnasium.Space)
        return issubclass(type(thing), NAMESPACES) or (self.is_plain(thing) and not is_active)

    def attributes_of(self, cls: type) -> list[str]:
        """Its data, and the methods that may be called."""
        own = vars(cls)
        # A library calls methods that no code here names, and so does `getattr(self, name)`.
        others = [_module_of(x) for x in cls.__mro__ if id(x) not in self.classes]
        methods = [x for x in own.values() if type(x) is FunctionType and id(x) in self.things]
        takes_all = (
            is_env(cls)
            or not sys.stdlib_module_names.issuperset(x.partition(".")[0] for x in others)
            or any(uses_of(x.__code__).reads_any_name for x in methods)
        )

        def is_used(name: str) -> bool:
            if not is_dunder(name):
                return takes_all or name in self.words or not is_code(own[name])
            is_called = name != "__init__" or takes_all or id(cls) in self._constructed
            return is_called and type(own[name]) is FunctionType

        return [name for name in own if is_used(name) and name != "_abc_impl"]

    def _enter(self, thing: Any) -> Iterable[Any]:
        kind = type(thing)
        if kind is str:
            return self._registered_as(thing)
        if issubclass(kind, _NOT_ENTERED):
            return ()
        if is_rng(thing):
            self.rngs.append(thing)
            return ()
        if issubclass(kind, ModuleType):
            name = members(thing).get("__name__", "__main__")
            if name != "__main__" and self.is_ours(name):
                self._namespaces.append(vars(thing))
                self.imported[name] = None
            return ()
        if issubclass(kind, type):
            self._constructed.update(map(id, thing.__mro__))
            self._add_class(thing)
            return ()
        if kind is FunctionType:
            return self._enter_python_function(thing)
        if kind is np.ndarray:
            return thing.ravel().tolist() if thing.dtype.hasobject else ()
        if kind not in (dict, list, tuple):
            self._add_class(kind)
        return [x for x in gc.get_referents(thing) if x is not kind]

    def _add_class(self, kind: type) -> None:
        for cls in kind.__mro__:
            if id(cls) not in self.classes and self.is_ours(_module_of(cls)):
                self.classes[id(cls)] = cls
                if address := address_of(cls):
                    self.imported[address.module] = None

    def _enter_python_function(self, function: FunctionType) -> Iterator[Any]:
        if not self.is_ours(function.__globals__.get("__name__") or "__main__"):
            yield from (*closure_of(function), vars(function))
            return
        uses, scope = uses_of(function.__code__), self._scope(function.__globals__)
        yield from (*self._enter_function(function, uses), *uses.words)
        if address := address_of(function):
            self.imported[address.module] = None
            if len(address.steps) == 1:  # its defaults may have been changed
                scope.names[address.steps[0]] = None
        package = scope.variables.get("__package__")
        for name in [*uses.imports, *(uses.words if uses.mentions("import_module") else ())]:
            with suppress(ImportError):  # relative, outside any package
                name = importlib.util.resolve_name(name, package)
                yield from map(sys.modules.get, (name, name.partition(".")[0]))

    def _named(self) -> Iterator[Any]:
        """Code that computes names may get any data of a module."""
        computed = [x.variables for x in self.scopes.values() if "globals" in x.names]
        if any(uses.reads_any_name for uses in self.uses):
            computed += (x for x in self._namespaces if not is_installed(x["__name__"]))
        for variables in computed:
            data = [name for name, x in [*variables.items()] if not (is_code(x) or is_dunder(name))]
            self._scope(variables).names.update(dict.fromkeys(data))
        return super()._named()

    def _registered_as(self, text: str) -> list[Any]:
        """What `gymnasium.make` would use, if the text is an id."""
        spec = gymnasium.registry.get(text.rpartition(":")[2])
        if spec is None or any(spec is x for x in self.specs):
            return []
        self.specs.append(spec)
        module = _module_with(spec.entry_point)
        with suppress(Exception):  # if the id is ever used, the worker will say what is wrong
            if module in sys.modules or not is_installed(module):
                return [spec.kwargs, load(spec.entry_point)]
        return [spec.kwargs]


def is_code(thing: Any) -> bool:
    """A module, a class, or a function or another descriptor."""
    return issubclass(type(thing), type | ModuleType) or hasattr(type(thing), "__get__")


def is_dunder(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def is_env(cls: type) -> bool:
    return hasattr(cls, "step") and hasattr(cls, "reset")


def _module_with(entry_point: Any) -> str:
    return (
        entry_point.partition(":")[0] if isinstance(entry_point, str) else _module_of(entry_point)
    )


def _module_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", "builtins"))


def _env_classes() -> list[type]:
    pettingzoo = sys.modules.get("pettingzoo")
    found: list[type] = [gymnasium.Env]
    found += [pettingzoo.ParallelEnv, pettingzoo.AECEnv] if pettingzoo else []
    for cls in found:
        found += type.__subclasses__(cls)
    return found


def is_installed(module: str) -> bool:
    """In `site-packages`, or a part of Python."""
    package = module.partition(".")[0]
    if package not in sys.modules:
        spec = importlib.util.find_spec(package) if package.isidentifier() else None
        if spec is None:
            return True  # nor is it the user's
        file = spec.origin
    else:
        files = (members(sys.modules.get(name)).get("__file__") for name in (package, module))
        file = next(filter(None, files), None)
    if package == "__main__" or not file:
        return package in sys.stdlib_module_names and package != "__main__"
    return "-packages" in file or normcase(file).startswith(_STANDARD_LIBRARY) or file == "built-in"


def is_importable(module: str) -> bool:
    """Whether cloudpickle leaves it to a worker to import."""
    by_value = ("__main__.", *(f"{x}." for x in cloudpickle.list_registry_pickle_by_value()))
    return module in sys.modules and not f"{module}.".startswith(by_value)


def _can_be_sent(module: str) -> bool:
    """Whether its code goes by value, or a fresh process would find it."""
    package = module.partition(".")[0]
    return not is_importable(module) or any(x.find_spec(package, None) for x in sys.meta_path)


def address_of(code: Any) -> Address | None:
    """Of a class or a function that is pickled by its name."""
    address = Address(_module_of(code), tuple(code.__qualname__.split(".")))
    return address if is_importable(address.module) and address.get() is code else None
