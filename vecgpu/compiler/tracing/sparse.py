"""Reading and changing sparse contents, without branches. See values/sparse.py."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from vecgpu.compiler.ir import INT64, Atom, Var
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import kinds
from vecgpu.compiler.values.kinds import Integer, Union, Value, number
from vecgpu.compiler.values.sparse import Flag, Key, Sparse


@dataclass(frozen=True)
class Sweep(kinds.Sequence):
    """A sequence that a loop can go through key by key, so that each key is a constant."""

    # For each key, whether it is there, and its index if so.
    turns: tuple[tuple[Atom, Atom], ...] = ()
    is_ordered: bool = True


def flags(trace: Trace, contents: Sparse) -> list[Atom]:
    """Whether each key is there: a constant wherever this path has settled that."""
    atoms = map(atom_of, contents.present)
    return [x if (known := trace.known(x)) is None else np.bool_(known) for x in atoms]


def has(trace: Trace, contents: Sparse, key: Any) -> Atom:
    """For a constant key."""
    return atom_of(contents.present[contents.keys.index(key)] if key in contents.keys else False)


def _counts(trace: Trace, conditions: Sequence[Atom]) -> list[Atom]:
    """How many are true before each, and then in all."""
    counts: list[Atom] = [np.int64(0)]
    for condition in conditions:
        counts.append(trace.op("add", counts[-1], trace.cast(condition, INT64)))
    return counts


def length(trace: Trace, contents: Sparse) -> Atom:
    return _counts(trace, list(map(atom_of, contents.present)))[-1]


def indices(trace: Trace, contents: Sparse) -> list[Atom]:
    """Where each key is, if it is there."""
    present, ranks = list(map(atom_of, contents.present)), list(map(atom_of, contents.ranks[:-1]))
    if not ranks:
        return _counts(trace, present)[:-1]

    def place(own: Atom) -> Atom:
        pairs = zip(present, ranks, strict=True)
        return _counts(trace, [trace.all(x, trace.op("lt", rank, own)) for x, rank in pairs])[-1]

    return list(map(place, ranks))


def index(trace: Trace, contents: Sparse, cases: Sequence[tuple[Atom, Any]]) -> Integer:
    """Where the key is whose guard holds. It must be there."""
    places = dict(zip(contents.keys, indices(trace, contents), strict=True))
    found: Atom = np.int64(0)
    for guard, key in cases:
        found = trace.select(guard, places.get(key, found), found)
    return number(found, int)


def sweep(trace: Trace, contents: Sparse, item_for: Callable[[Value], Value]) -> Sweep:
    """The keys as they are now. `item_for` gets one."""
    turns = tuple(zip(map(atom_of, contents.present), indices(trace, contents), strict=True))

    def item(at: Integer) -> Value:
        return item_for(_key_at(trace, contents.keys, turns, atom_of(at)))

    count = number(length(trace, contents), int)
    return Sweep(count, item, bound=len(turns), turns=turns, is_ordered=not contents.ranks)


def _key_at(
    trace: Trace, keys: Sequence[Key], turns: Sequence[tuple[Atom, Atom]], at: Atom
) -> Value:
    for key, (is_there, index) in zip(keys, turns, strict=True):
        if trace.known(is_there) and trace.known(trace.op("eq", index, at)):
            return key
    cases: list[tuple[Var, Value]] = []
    for key, (is_there, index) in zip(keys, turns, strict=True):
        guard = trace.all(is_there, trace.op("eq", index, at))
        if trace.known(guard) is not False:
            cases.append((trace.copy(guard), key))
            if isinstance(is_there, Var):
                trace.implied[cases[-1][0], True] = {is_there: True}
    if not cases:
        trace.fault(IndexError, "the container is empty")
    return trace.narrowed(Union(tuple(cases)))


def with_key(trace: Trace, contents: Sparse, key: Key, value: Value = None) -> Value:
    """As a dict sets it: a key that is not there goes to the end."""
    if key not in contents.keys:
        contents = contents.over(contents.universe._replace(keys=(*contents.keys, key)))
    at, present, ranks = contents.keys.index(key), flags(trace, contents), contents.ranks
    if not trace.known(present[at]) and (ranks or any(map(_may_hold, present[at + 1 :]))):
        own, highest = atom_of(contents.all_ranks[at]), atom_of(contents.all_ranks[-1])
        ranks = _with(contents.all_ranks, at, number(trace.select(present[at], own, highest), int))
        ranks = (*ranks[:-1], number(trace.op("add", highest, 1), int))
    # A flag that this path knows stays as it is, so that a join finds nothing changed.
    flag = contents.present[at] if trace.known(present[at]) else True
    values = contents.values and _with(contents.values, at, value)
    return Sparse(contents.keys, _with(contents.present, at, flag), ranks, values).trimmed()


def without(trace: Trace, contents: Sparse, cases: Sequence[tuple[Atom, Any]]) -> Value:
    """Each key goes where its guard holds."""
    present = contents.present
    for guard, key in cases:
        if key in contents.keys:
            at = contents.keys.index(key)
            stays = trace.all(atom_of(present[at]), trace.negate(guard))
            present = _with(present, at, cast(Flag, number(stays, bool)))
    return replace(contents, present=present).trimmed()


def _may_hold(condition: Atom) -> bool:
    return isinstance(condition, Var) or bool(condition)


def _with(items: tuple[Any, ...], at: int, item: Value) -> tuple[Any, ...]:
    return (*items[:at], item, *items[at + 1 :])
