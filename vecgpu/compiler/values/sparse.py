"""Lists of names, and dicts, that have some of a fixed set of keys.

A layout for each subset would double with every key, and rows would hide which key is which. Here
each key keeps its own variables, so code that loops over the keys sees each one as a constant.
"""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from vecgpu.compiler.values.kinds import Entries, Integer, Scalar, Symbolic, Union, Value, forced

MAX_KEYS = 64
# In the place of the value of a key that is not there. It has no case, and so adds no type.
NOTHING = Union(())

Key = str | int
Flag = bool | Scalar


class Universe(NamedTuple):
    """The keys that some contents can have. If `is_ordered`, they always come in this order."""

    keys: tuple[Key, ...]
    is_dict: bool
    is_ordered: bool = True

    def covers(self, other: Universe) -> bool:
        if self.is_dict != other.is_dict or self.is_ordered > other.is_ordered:
            return False
        remaining = iter(self.keys) if self.is_ordered else self.keys
        return all(key in remaining for key in other.keys)


@dataclass(frozen=True, eq=False)
class Sparse(Symbolic):
    """The contents of a list or a dict."""

    keys: tuple[Key, ...]
    present: tuple[Flag, ...]
    # Empty, or a rank for each key and then one above them all. The lowest key comes first.
    ranks: tuple[Integer, ...]
    # None for a list.
    values: tuple[Value, ...] | None

    @property
    def universe(self) -> Universe:
        return Universe(self.keys, self.values is not None, not self.ranks)

    @property
    def all_ranks(self) -> tuple[Integer, ...]:
        return self.ranks or tuple(range(len(self.keys) + 1))

    @property
    def rows(self) -> tuple[Value, ...]:
        """The items that it can have; for a dict, pairs."""
        return self.keys if self.values is None else tuple(zip(self.keys, self.values, strict=True))

    def over(self, universe: Universe) -> Sparse:
        """The same contents with other keys, of which none that is left out may be present."""
        places = list(map({key: at for at, key in enumerate(self.keys)}.get, universe.keys))

        def moved(own: Sequence[Any], filler: Value) -> tuple[Any, ...]:
            return tuple(filler if at is None else own[at] for at in places)

        ranks = () if universe.is_ordered else (*moved(self.all_ranks, 0), self.all_ranks[-1])
        values = None if self.values is None else moved(self.values, NOTHING)
        return Sparse(universe.keys, moved(self.present, False), ranks, values)

    def trimmed(self) -> Value:
        """Without the keys that it cannot have, and as plain contents if nothing is in doubt."""
        found = zip(self.keys, self.present, self.values or self.keys, strict=True)
        keys = tuple(key for key, flag, x in found if flag is not False and x is not NOTHING)
        new = self if keys == self.keys else self.over(self.universe._replace(keys=keys))
        if any(isinstance(x, Scalar) for x in (*new.present, *new.ranks[:-1])):
            return new
        plain = new.plain()
        return Entries.of(plain) if isinstance(plain, dict) else plain

    def plain(self) -> tuple[Key, ...] | dict[Key, Any]:
        """For one whose flags and ranks are known."""
        ranks: Sequence[Any] = self.all_ranks
        order = sorted((at for at, x in enumerate(self.present) if x), key=ranks.__getitem__)
        if self.values is None:
            return tuple(self.keys[at] for at in order)
        return {self.keys[at]: self.values[at] for at in order}


def is_key(key: object, is_dict: bool) -> bool:
    """A list of numbers is better off in rows. `1` would find `True` or `1.0`, and replace it."""
    return type(key) is str or (is_dict and type(key) is int)


def universe_for(keys: Iterable[Any], is_dict: bool) -> Universe | None:
    found: dict[Key, None] = {}
    for key in keys:
        if not is_key(key, is_dict) or key in found or len(found) == MAX_KEYS:
            return None
        found[key] = None
    return Universe(tuple(found), is_dict)


def of(contents: object) -> Sparse | None:
    """Contents in this form, if they have one."""
    if isinstance(contents, Entries) and (found := universe_for(contents.keys, True)):
        return Sparse(found.keys, (True,) * len(found.keys), (), (*map(forced, contents.values),))
    if type(contents) is tuple and (found := universe_for(map(forced, contents), False)):
        return Sparse(found.keys, (True,) * len(found.keys), (), None)
    return contents if isinstance(contents, Sparse) else None


def assembled(universe: Universe, parts: Sequence[Any]) -> Sparse:
    present, ranks, *values = parts
    return Sparse(universe.keys, present, ranks, tuple(values) if universe.is_dict else None)


def union(universes: Sequence[Universe]) -> Universe | None:
    """One that covers them all; None if it would be too large."""
    keys = tuple(dict.fromkeys(key for each in universes for key in each.keys))
    sorter = graphlib.TopologicalSorter[Key](dict.fromkeys(keys, ()))
    for before, after in (pair for x in universes for pair in itertools.pairwise(x.keys)):
        sorter.add(after, before)
    try:
        keys, is_ordered = tuple(sorter.static_order()), all(x.is_ordered for x in universes)
    except graphlib.CycleError:
        is_ordered = False
    return Universe(keys, universes[0].is_dict, is_ordered) if len(keys) <= MAX_KEYS else None
