"""Quick tests that nothing has changed: single values that a kernel relies on, or whole objects."""

from __future__ import annotations

import ctypes
import keyword
import operator
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain
from types import CodeType
from typing import Any

import numpy as np

from vecgpu.introspect.code import Stack
from vecgpu.introspect.contents import SEQUENCES, Selection, Variable, members, memory_of, read
from vecgpu.introspect.frames import structure_of
from vecgpu.introspect.plain import MISSING, same
from vecgpu.introspect.records import attributes_of, field_of, slots_of

# What may be rechecked at every step. One unit takes about 50 ns.
BUDGET = 256
# A third of what Gymnasium's loop takes for a copy that does nothing.
_BUDGET_PER_COPY = 32
# Where a class has `tp_version_tag`. CPython zeroes it at any change to the class or to a base,
# and gives it a number never used before at the next lookup.
_VERSION_OFFSET = object.__basicsize__ + 46 * ctypes.sizeof(ctypes.c_void_p)


@dataclass(eq=False)
class Guard:
    """Holds while `get(holder, key)` gives `value`."""

    get: Callable[[Any, Any], Any]
    holder: Any
    key: Hashable
    value: Any
    description: str
    stack: Stack
    cost: float = 1

    @property
    def identity(self) -> Hashable:
        return self.get, id(self.holder), self.key

    def current(self) -> Any:
        is_in_dict = self.get is operator.getitem and isinstance(self.holder, dict)
        if is_in_dict and self.key not in self.holder:  # asking a `defaultdict` would add it
            return MISSING
        try:
            return self.get(self.holder, self.key)
        except (LookupError, AttributeError, ValueError):
            return MISSING

    def holds(self) -> bool:
        return same(self.current(), self.value)


class CodeGuard(Guard):
    """A guard on what shapes the kernel's code, so that a new value can never be a parameter."""

    def current(self) -> Any:
        """`NotImplemented` for any other value, since `MISSING` may be the expected one."""
        value = super().current()
        return value if same(value, self.value) else NotImplemented


def members_of(cls: type, _: object) -> object:
    """All that decides where a lookup ends: each base's names, with its methods and properties."""
    found = [
        (base, name, member if hasattr(type(member), "__get__") else None)
        for base in cls.__mro__[:-1]
        for name, member in vars(base).items()
    ]
    # Python adds some data of its own on first use, such as `__slotnames__`.
    return tuple(x for x in found if x[2] is not None or not x[1].endswith("__"))


def keys_of(container: Any, _: object) -> object:
    return tuple(container) if isinstance(container, dict | set) else len(container)


def bytes_of(array: Any, _: object) -> object:
    return array.shape, array.tobytes()


def layout_of(array: Any, _: object) -> object:
    return array.shape, array.strides, array.dtype


def cost_of(array: Any) -> float:
    """Of a guard on `bytes_of`."""
    cost: float = 2 + array.nbytes / 512
    return cost if array.flags.c_contiguous or cost <= BUDGET else 8 * cost


def budget_for(num_envs: int) -> int:
    """What a step may spend where the other choice is to run every copy as Python."""
    return BUDGET + _BUDGET_PER_COPY * num_envs


class _ClassVersion:
    """Tests all the guards on a class's members at once."""

    def __init__(self, cls: type, guards: list[Guard]) -> None:
        self._cls = cls
        self.guards = [x for x in guards if x.holder is cls and _is_in_version(x)]
        word = ctypes.c_uint.from_address(id(cls) + _VERSION_OFFSET)
        self.live = memoryview(word).cast("B").cast("I")
        # The latest version at which they all held.
        self.tested = -1

    def vouches(self) -> bool:
        if self.live[0] != self.tested:
            type.__getattribute__(self._cls, "__init__")  # a lookup
            # It stays zero once Python has run out of numbers.
            version = self.live[0]
            if version and all(map(Guard.holds, self.guards)):
                self.tested = version
        return self.live[0] == self.tested


class GuardList:
    """`look_unchanged` runs before every step, so it is generated as one expression."""

    look_unchanged: Callable[[], bool]

    def __init__(self, guards: list[Guard]) -> None:
        self.guards = guards
        self._versions = [_ClassVersion(x.holder, guards) for x in guards if x.get is members_of]
        self.index()

    def index(self) -> None:
        """Call this after changing a guard's value."""
        names: dict[str, Any] = {}

        def name(thing: object) -> str:
            names[label := f"x{len(names)}"] = thing
            return label

        versions, others = self._split()
        tests = [f"{name(version.live)}[0] == {name(version.tested)}" for version in versions]
        # Keys come before items, for the sake of a `defaultdict`.
        tests += [_test_for(x, name) for x in sorted(others, key=lambda x: x.get is not keys_of)]
        exec(_function_for(" and ".join(tests) or "True"), names)
        self.look_unchanged = names["look_unchanged"]

    def changed(self) -> list[Guard]:
        """The guards that no longer hold. One that was rebound to an equal value still does."""
        changed = []
        for guard in self._split()[1]:
            value = guard.current()
            if same(value, guard.value):
                guard.value = value
            else:
                changed.append(guard)
        self.index()
        return changed

    def _split(self) -> tuple[list[_ClassVersion], list[Guard]]:
        """The versions that vouch for their guards, and all other guards."""
        versions = [version for version in self._versions if version.vouches()]
        covered = {guard for version in versions for guard in version.guards}
        return versions, [guard for guard in self.guards if guard not in covered]


def _is_in_version(guard: Guard) -> bool:
    """Whether only a change to the class that holds it can break this guard."""
    if guard.get is members_of:
        return True
    found = (vars(base)[guard.key] for base in guard.holder.__mro__ if guard.key in vars(base))
    return guard.get is getattr and next(found, MISSING) is guard.value


def _test_for(guard: Guard, name: Callable[[object], str]) -> str:
    """An expression that is true only if the guard holds."""
    get, key, value, holder = guard.get, guard.key, guard.value, name(guard.holder)
    if get is operator.getitem and value is MISSING:
        return f"{name(key)} not in {holder}"
    if get is operator.getitem:
        return f"{holder}[{name(key)}] is {name(value)}"
    if get is getattr and _is_name(key):
        return f"{holder}.{key} is {name(value)}"
    if get is field_of and not slots_of(type(guard.holder)):
        return f"{name(key)} not in {holder}.__dict__"
    if get is bytes_of and guard.holder.flags.c_contiguous:
        # This compares without making a copy.
        return f"{holder}.shape == {name(value[0])} and {name(value[1].startswith)}({holder})"
    relation = "==" if get in (keys_of, bytes_of, members_of, layout_of, structure_of) else "is"
    return f"{name(get)}({holder}, {name(key)}) {relation} {name(value)}"


def _is_name(key: Hashable) -> bool:
    return type(key) is str and key.isascii() and key.isidentifier() and not keyword.iskeyword(key)


@lru_cache(maxsize=64)
def _function_for(test: str) -> CodeType:
    lines = [
        "def look_unchanged():",
        f"    try: return {test}",
        "    except (LookupError, AttributeError, ValueError): return False",
    ]
    return compile("\n".join(lines), "<guards>", "exec")


def split_by_cost(guards: list[Guard], budget: float) -> tuple[list[Guard], list[Guard]]:
    """Those that fit the budget of a step, cheapest first, and the rest."""
    ordered = sorted(guards, key=lambda guard: guard.cost)
    count = sum(spent <= budget for spent in accumulate(guard.cost for guard in ordered))
    return ordered[:count], ordered[count:]


class ContentsGuard:
    """Tells in microseconds whether any of some objects directly holds other things than it did."""

    def __init__(self, things: Iterable[Any]) -> None:
        # Iterating over these again gives what they hold by then.
        self._views: list[Iterable[Any]] = []
        # Of a `Selection`, each `holders[i][keys[i]]` counts, and the size shows a new member.
        self._holders: list[Any] = []
        self._keys: list[Hashable] = []
        self._sized: list[Any] = []
        self._arrays: list[tuple[Any, bytearray, bool]] = []
        self._others: list[Any] = []
        for thing in things:
            self._add(thing)
        self._members, self._sizes = self._current_members(), list(map(len, self._sized))

    def has_changed(self) -> bool:
        try:
            now, before = self._current_members(), self._members
        except KeyError:
            return True
        if len(now) != len(before) or not all(map(operator.is_, now, before)):
            return True
        for array, seen, is_flat in self._arrays:
            if seen != (array.data if is_flat else array.tobytes()):
                return True
        return list(map(len, self._sized)) != self._sizes if self._sized else False

    def _add(self, thing: Any) -> None:
        array = np.asarray(thing) if isinstance(thing, np.ndarray) else memory_of(thing)
        if array is not None:
            is_flat = array.flags.c_contiguous and array.dtype.kind in "biufc"
            self._arrays.append((array, bytearray(array.tobytes()), is_flat))
        elif isinstance(thing, SEQUENCES):
            self._views += thing, [MISSING]  # which marks its end
        elif isinstance(thing, dict):
            self._views += thing, thing.values()
        elif isinstance(thing, Selection) and not slots_of(type(thing.thing)):
            holder, keys = members(thing.thing), thing.read()
            self._holders += [holder] * len(keys)
            self._keys += keys
            self._sized += [holder] if thing.names is None else []
        elif isinstance(thing, Variable | Selection) or slots_of(type(thing)):
            self._others.append(thing)
        else:
            self._views.append(attributes_of(thing).values())

    def _current_members(self) -> list[Any]:
        found = list(chain.from_iterable(self._views))
        if self._keys:
            found += map(operator.getitem, self._holders, self._keys)
        for thing in self._others:
            found += read(thing).values()
        return found
