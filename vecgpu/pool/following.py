"""What else a `Mirror` keeps up to date: plain objects, globals and class attributes."""

from __future__ import annotations

import enum
import operator
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vecgpu.pool.reach import Reach, address_of, is_importable, is_installed
from vecgpu.pool.variables import (
    ATOMS,
    Address,
    is_code,
    is_dunder,
    members,
    slots_of,
)

MAX_ITEMS = 1024
# Gymnasium reads it once.
_NOT_FOLLOWED = frozenset({"metadata", "_abc_impl"})


@dataclass(frozen=True)
class Followed:
    thing: Any
    # Of a module, a class or an object, the variables that count. None is for a container.
    wants: Callable[[Any], bool] | None = None
    # Those names, if they are a few among many.
    names: tuple[str, ...] | None = None

    def contents(self) -> dict[Any, Any]:
        assert self.wants
        own = members(self.thing)
        names = own if self.names is None else filter(own.__contains__, self.names)
        return {x: own[x] for x in names if self.wants(x)}


class Finder:
    """`found` has what is worth following, and `addresses` where importing puts it, by `id`."""

    def __init__(self, reach: Reach, arguments: Iterable[Any], carried: Container[int]) -> None:
        self._reach = reach
        self.found: dict[int, Followed] = {}
        self.addresses: dict[int, Address] = {}
        self._seen: set[int] = set()
        for argument in arguments:
            self._add(argument, None, is_argument=True)
        for scope, address in self._scopes(carried):
            self.found[id(scope.thing)] = scope
            if address:
                self.addresses[id(scope.thing)] = address
            for name, value in scope.contents().items():
                self._add(value, address and address.then(name))
        for thing in reach.things.values():
            if id(thing) in carried and reach.is_record(thing):
                self._add(thing, None)
        self.found = {k: x for k, x in self.found.items() if k in carried or k in self.addresses}

    def _is_setting(self, name: Any, methods: Container[str] = ()) -> bool:
        """What the env's own code writes to is each process's own."""
        is_fixed = is_dunder(name) or name in methods or name in _NOT_FOLLOWED
        return not (is_fixed or name in self._reach.written)

    def _scopes(self, carried: Container[int]) -> Iterator[tuple[Followed, Address | None]]:
        for variables, used, functions in self._reach.scopes.values():
            module = variables.get("__name__", "__main__")
            names = tuple(x for x in used if x in variables and not is_code(variables[x]))
            if is_installed(module) or not (names := tuple(filter(self._is_setting, names))):
                continue
            if module in self._reach.imported and is_importable(module):
                yield Followed(sys.modules[module], bool, names), Address(module, ())
            # Functions that travel whole share a copy of their globals.
            whole = [x for x in functions if id(x) in carried and not address_of(x)]
            if whole:
                yield Followed(whole[0], bool, names), None
        for cls in self._reach.classes.values():
            address = address_of(cls)
            is_fixed = is_installed(cls.__module__) or issubclass(cls, enum.Enum)
            if (address or id(cls) in carried) and not is_fixed:
                methods = {name for name, x in vars(cls).items() if is_code(x)}
                yield Followed(cls, partial(self._is_setting, methods=methods)), address

    def _add(self, thing: Any, address: Address | None, is_argument: bool = False) -> None:
        waiting, reach = [(thing, address)], self._reach
        while waiting:
            thing, address = waiting.pop()
            if type(thing) in ATOMS or id(thing) in self._seen:
                continue
            self._seen.add(id(thing))
            if is_container(thing):
                followed, parts = Followed(thing), members(thing)
            elif reach.is_record(thing):
                # A factory may be a method of a whole trainer, of which it reads little.
                takes_all = is_argument or reach.reads_any_name
                followed = Followed(thing, bool if takes_all else reach.words.__contains__)
                parts = followed.contents()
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


class Glance:
    """Tells that nothing has changed, in a fraction of the time that pickling takes."""

    def __init__(self, followed: list[Followed], is_record: Callable[[Any], bool]) -> None:
        # `holders[i][keys[i]]` was `members[i]`.
        self._holders: list[Any] = []
        self._keys: list[Any] = []
        self._sized: list[Any] = []
        # Arrays, sets, slots, and dicts that a look-up could add to.
        self._others: list[tuple[Callable[[], Any], Any]] = []
        waiting, seen = list(followed), {id(x.thing) for x in followed}
        while waiting:
            # Including whatever has been put there since `make_vec`.
            for part in self._add(waiting.pop()).values():
                is_new = id(part) not in seen and len(seen) < MAX_ITEMS
                if is_new and (is_record(part) or is_container(part)):
                    seen.add(id(part))
                    waiting.append(Followed(part, bool if is_record(part) else None))
        self._members = list(map(operator.getitem, self._holders, self._keys))
        self._sizes = list(map(len, self._sized))

    def differs(self) -> bool:
        if list(map(len, self._sized)) != self._sizes:
            return True
        try:
            now = map(operator.getitem, self._holders, self._keys)
            if not all(map(operator.is_, now, self._members)):
                return True
        except KeyError:
            return True
        return any(read() != before for read, before in self._others) if self._others else False

    def _add(self, followed: Followed) -> Mapping[Any, Any]:
        """Returns its parts."""
        thing = followed.thing
        parts = followed.contents() if followed.wants else members(thing)
        read: Callable[[], Any] | None = None
        if isinstance(thing, np.ndarray):
            read = thing.tobytes
        elif isinstance(thing, set):
            read = thing.copy
        elif (followed.wants and slots_of(type(thing))) or hasattr(type(thing), "__missing__"):
            read = partial(_ids_in, thing)
            self._sized.append(dict(parts))  # which keeps them alive, and so their ids their own
        elif not isinstance(thing, tuple):
            holder = members(thing) if followed.wants else thing
            self._holders += [holder] * len(parts)
            self._keys += parts
            self._sized += [holder] if followed.names is None else []
        if read:
            self._others.append((read, read()))
        return parts


def _ids_in(thing: Any) -> dict[Any, int]:
    return {name: id(x) for name, x in members(thing).items()}
