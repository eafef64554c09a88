"""What else a `Mirror` keeps up to date: plain objects, globals and class attributes."""

from __future__ import annotations

import enum
import sys
from collections.abc import Container, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from vecgpu.introspect.contents import Selection, members
from vecgpu.introspect.plain import ATOMS
from vecgpu.pool.reach import (
    Address,
    EnvReach,
    address_of,
    is_code,
    is_dunder,
    is_importable,
    is_installed,
)
from vecgpu.snapshots.configs import MAX_ITEMS

# Gymnasium reads it once.
_NOT_FOLLOWED = frozenset({"metadata", "_abc_impl"})


class Finder:
    """`found` has what is worth following, and `addresses` where importing puts it, by `id`."""

    def __init__(self, reach: EnvReach, arguments: Iterable[Any], carried: Container[int]) -> None:
        self._reach = reach
        self.found: dict[int, Any] = {}
        self.addresses: dict[int, Address] = {}
        self._seen: set[int] = set()
        for argument in arguments:
            self._add(argument, None, is_argument=True)
        for scope, address in self._scopes(carried):
            self.found[id(scope.thing)] = scope
            if address:
                self.addresses[id(scope.thing)] = address
            for name, value in scope.read().items():
                self._add(value, address and address.then(name))
        for thing in reach.things.values():
            if id(thing) in carried and reach.is_record(thing):
                self._add(thing, None)
        self.found = {k: x for k, x in self.found.items() if k in carried or k in self.addresses}

    def _is_setting(self, name: Any, methods: Container[str] = ()) -> bool:
        """What the env's own code writes to is each process's own."""
        is_fixed = is_dunder(name) or name in methods or name in _NOT_FOLLOWED
        return not (is_fixed or name in self._reach.written)

    def _scopes(self, carried: Container[int]) -> Iterator[tuple[Selection, Address | None]]:
        for variables, used, functions in self._reach.scopes.values():
            module = variables.get("__name__", "__main__")
            names = tuple(x for x in used if x in variables and not is_code(variables[x]))
            if is_installed(module) or not (names := tuple(filter(self._is_setting, names))):
                continue
            if module in self._reach.imported and is_importable(module):
                yield Selection(sys.modules[module], bool, names), Address(module, ())
            # Functions that travel whole share a copy of their globals.
            whole = [x for x in functions if id(x) in carried and not address_of(x)]
            if whole:
                yield Selection(whole[0], bool, names), None
        for cls in self._reach.classes.values():
            address = address_of(cls)
            is_fixed = is_installed(cls.__module__) or issubclass(cls, enum.Enum)
            if (address or id(cls) in carried) and not is_fixed:
                methods = {name for name, x in vars(cls).items() if is_code(x)}
                yield Selection(cls, partial(self._is_setting, methods=methods)), address

    def _add(self, thing: Any, address: Address | None, is_argument: bool = False) -> None:
        waiting, reach = [(thing, address)], self._reach
        while waiting:
            thing, address = waiting.pop()
            if type(thing) in ATOMS or id(thing) in self._seen:
                continue
            self._seen.add(id(thing))
            if is_container(thing):
                followed, parts = thing, members(thing)
            elif reach.is_record(thing):
                # A factory may be a method of a whole trainer, of which it reads little.
                takes_all = is_argument or reach.reads_any_name
                followed = Selection(thing, bool if takes_all else reach.words.__contains__)
                parts = followed.read()
            else:
                continue
            if not isinstance(thing, tuple):
                self.found[id(thing)] = followed
            if address:
                self.addresses[id(thing)] = address
            for step, part in parts.items():
                if not address or type(step) in ATOMS:
                    waiting.append((part, address and address.then(step)))


def is_container(thing: Any) -> bool:
    """And small enough to look through at every step."""
    if type(thing) is np.ndarray:
        return thing.size <= MAX_ITEMS and not thing.dtype.hasobject and thing.flags.writeable
    return issubclass(type(thing), dict | list | tuple | set) and len(thing) <= MAX_ITEMS
