"""The variables of imported modules and classes, as a worker would have them after a fork.

A fresh worker imports the modules and says what it finds there. It is sent what differs here.
"""

from __future__ import annotations

import enum
import hashlib
import importlib
import mmap
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from vecgpu.introspect.contents import assign, members
from vecgpu.introspect.objects import closure_of
from vecgpu.introspect.plain import ATOMS, MISSING
from vecgpu.introspect.records import NAMESPACES
from vecgpu.introspect.rngs import is_rng
from vecgpu.pool.messages import Pickler
from vecgpu.pool.reach import Address, EnvReach, address_of, is_dunder, is_importable, is_installed

# How far to look into something that cannot be pickled, for parts that can.
_DEPTH = 4


class Look(NamedTuple):
    """What one process has at an address."""

    # None if it cannot be pickled.
    digest: bytes | None
    is_atom: bool


class _Digester(Pickler):
    """Its pickles are never loaded, and are the same for equal things in any process."""

    def __init__(self, thing: Any) -> None:
        self.seen: dict[int, Any] = {}
        hashed = hashlib.sha1(usedforsecurity=False)
        super().__init__(SimpleNamespace(write=hashed.update))
        digest = None
        with suppress(Exception):
            self.dump(thing)
            digest = hashed.digest()
        self.look = Look(digest, type(thing) in ATOMS or thing is MISSING)

    def persistent_id(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is str:  # which pickle would write in two ways, by whether it is interned
            return bytearray(thing.encode(errors="surrogatepass"))
        if kind in ATOMS or kind is bytearray:
            return None
        self.seen[id(thing)] = thing
        if kind in (set, frozenset) and all(type(x) in ATOMS for x in thing):
            return sorted(map(repr, thing))
        if issubclass(kind, type):
            return [thing.__module__, thing.__qualname__]
        if kind is np.memmap and type(thing.base) is mmap.mmap:
            return [str(thing.filename), thing.offset, thing.shape, thing.dtype.str]
        return None

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is FunctionType:
            code, module = thing.__code__, thing.__globals__.get("__name__")
            state = [module, code.co_name, code.co_firstlineno]
            if code.co_name == "<lambda>":  # a line may have several
                state += [
                    code.co_code,
                    code.co_names,
                    [x for x in code.co_consts if type(x) in ATOMS],
                ]
            if is_installed(str(module)) and (inner := vars(thing).get("__wrapped__")):
                return list, (), [*state, inner]  # a library's decorator has state of its own
            return list, (), [*state, thing.__defaults__, thing.__kwdefaults__, closure_of(thing)]
        if callable(thing) and (inner := members(thing).get("__wrapped__")):
            return list, (), [type(thing), inner]
        return super().reducer_override(thing)


def survey(
    modules: Sequence[str], classes: dict[Address, set[str]], addresses: Sequence[Address]
) -> list[Look | None]:
    """In a worker. None stands for a module that it does not have.

    `classes` has the names in each, so that what the caller has deleted goes here too.
    """
    for name in modules:
        with suppress(Exception):  # if the env needs it, building the env will say so
            importlib.import_module(name)
    for address, names in classes.items():
        for name in members(address.get()).keys() - names:
            if not is_dunder(name):
                assign(address.get(), name, MISSING)
    return [_Digester(x.get()).look if x.module in sys.modules else None for x in addresses]


class Inheritance:
    """Give `questions` to `survey` in the workers, and an answer to `compare`."""

    def __init__(self, reach: EnvReach, roots: list[Any]) -> None:
        self._reach = reach
        self._own: dict[Address, _Digester] = {}
        self._variables: dict[Address, str] = {}
        for address in _variables_of(reach):
            self._add(address, address.steps[-1], _DEPTH)
        classes = {at: set(vars(x)) for x in reach.classes.values() if (at := address_of(x))}
        self.questions = list(reach.imported), classes, list(self._own)
        self.changes: list[tuple[Address, Any]] = []
        # All that a pickle of the roots and the changes holds, by `id`.
        self.carried = _carried_by(roots)
        self._present: set[str] = set()
        # For each function that is sent, a copy and the module whose globals it is to use.
        self._homes = homes = dict[int, tuple[FunctionType, str | None]]()
        # For the pickler that sends `changes`: those functions go with their defaults and closures.
        self.reduce = lambda x: (_at_home, homes[id(x)]) if id(x) in homes else NotImplemented

    def _add(self, address: Address, variable: str, depth: int) -> None:
        thing = address.get()
        self._own[address], self._variables[address] = _Digester(thing), variable
        has_parts = isinstance(thing, (dict, list, *NAMESPACES)) or self._reach.is_plain(thing)
        if self._own[address].look.digest is None and has_parts and depth:
            for step in members(thing):
                if type(step) in ATOMS:
                    self._add(address.then(step), variable, depth - 1)

    def compare(self, looks: list[Look | None]) -> None:
        theirs = {x: look for x, look in zip(self._own, looks, strict=True) if look}
        self._present = {address.module for address in theirs}
        stuck = [x for x, look in theirs.items() if look.is_atom and not self._own[x].look.digest]
        differing = {x for x, look in theirs.items() if look != self._own[x].look}
        per_process = self._per_process(differing, stuck)
        for address in stuck:
            self._check_not_needed(address)
        left = {
            address: self._own[address].seen
            for address in theirs
            if self._own[address].look.digest
            and self._variables[address] not in per_process
            and not any(_is_inside(address, outer) for outer in stuck)
        }
        # Each worker must get its own stream from a generator, even one that is as imported.
        sent = [x for x in left if x in differing or any(map(is_rng, left[x].values()))]
        while True:
            for address in sent:
                seen = left.pop(address)
                self.changes.append((address, address.get()))
                self._note_functions(address, seen)
                self.carried |= seen
            # An object with two names must stay one object.
            shared = {key for key, x in self.carried.items() if self._has_identity(x)}
            if not (sent := [x for x, seen in left.items() if not shared.isdisjoint(seen)]):
                break
        self.carried |= _carried_by([[value for _, value in self.changes]], self.reduce)

    def _per_process(self, differing: set[Address], stuck: list[Address]) -> set[str]:
        """The variables of set-up that the env's code does once, and must do in each worker."""
        handles = {self._variables[x] for x in stuck}
        changed = {self._variables[x] for x in differing}
        data = {self._variables[x] for x in differing if not self._own[x].look.is_atom}
        return {
            name
            for uses in self._reach.uses
            if uses.written & handles or (uses.flags & changed and not uses.written & data)
            for name in uses.written
        }

    def _check_not_needed(self, address: Address) -> None:
        name, reach = self._variables[address], self._reach
        last = [step for step in address.steps if isinstance(step, str)][-1]
        is_read = any(uses.mentions(last) for uses in reach.uses)
        if is_read and name not in reach.written and not is_installed(address.module):
            raise TypeError(
                f"The env uses `{address}`, which was set in this process to something that "
                f"cannot be pickled ({type(address.get()).__name__}), so workers would run "
                'without it. Set it in the env or its factory, or pass start_method="fork" '
                "(not on Windows)."
            )

    def _has_identity(self, thing: Any) -> bool:
        if id(thing) not in self._reach.things:
            return False
        is_data = isinstance(thing, (dict, list, set, np.ndarray, Space, *NAMESPACES))
        return is_data or type(thing) is object or is_rng(thing) or self._reach.is_plain(thing)

    def _note_functions(self, address: Address, seen: dict[int, Any]) -> None:
        """Those that a worker would not find by their names, or would find unchanged."""
        for key, thing in seen.items():
            if type(thing) is FunctionType and (own := address_of(thing)) in (None, address):
                module = thing.__globals__.get("__name__", "__main__")
                is_there = module in self._present or (
                    is_importable(module) and is_installed(module)
                )
                if is_there or own:
                    # cloudpickle sends a copy whole, as it is not the function of that name.
                    copy = _with_globals(thing, {} if is_there else thing.__globals__)
                    self._homes[key] = copy, module if is_there else None


def _at_home(function: FunctionType, module: str | None) -> FunctionType:
    return _with_globals(function, vars(importlib.import_module(module))) if module else function


def _with_globals(old: FunctionType, variables: dict[str, Any]) -> FunctionType:
    new = FunctionType(old.__code__, variables, old.__name__, old.__defaults__, old.__closure__)
    new.__kwdefaults__, new.__qualname__ = old.__kwdefaults__, old.__qualname__
    new.__module__, new.__doc__, new.__dict__ = old.__module__, old.__doc__, vars(old)
    return new


def _is_inside(inner: Address, outer: Address) -> bool:
    return inner.module == outer.module and inner.steps[: len(outer.steps)] == outer.steps


def _variables_of(reach: EnvReach) -> Iterator[Address]:
    for variables, names, _ in reach.scopes.values():
        module = variables.get("__name__", "")
        if is_importable(module) and members(sys.modules[module]) is variables:
            for name in names:
                if name in variables and not is_dunder(name):
                    yield Address(module, (name,))
    for cls in reach.classes.values():
        if (address := address_of(cls)) and not issubclass(cls, enum.Enum):
            yield from map(address.then, reach.attributes_of(cls))


def _carried_by(roots: list[Any], reduce: Callable[[Any], Any] | None = None) -> dict[int, Any]:
    found: dict[int, Any] = {}

    class Observer(Pickler):
        def persistent_id(self, thing: Any) -> None:
            if type(thing) not in ATOMS:
                found[id(thing)] = thing

    for root in roots:
        with suppress(Exception):  # sending it will say what is wrong
            Observer(SimpleNamespace(write=id), reduce).dump(root)
    return found
