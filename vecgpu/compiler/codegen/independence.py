"""Proves that the rounds of a loop leave each other's memory alone, where it can."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.ir import Atom, Memory, Var

Integers = np.ndarray[Any, np.dtype[np.int64]]

_NOBODY = -1
_MOST_PLACES = 1 << 24


class _Places(NamedTuple):
    """In round r, an index is `starts[r]` plus one of `offsets`."""

    starts: Integers
    offsets: Integers


def are_independent(loop: ir.For, is_private: Callable[[Memory], bool]) -> bool:
    """Whether no round draws, or touches an element that another round writes.

    `is_private` tells the arrays that each round makes for itself.
    """
    statements = list(ir.walk(loop.body))
    if any(isinstance(statement, ir.Draw) for statement in statements):
        return False
    stores = [s for s in statements if isinstance(s, ir.Store) and not is_private(s.memory)]
    writers = {store.memory: np.full(store.memory.size, _NOBODY) for store in stores}
    loads = [s for s in statements if isinstance(s, ir.Load) and s.memory in writers]
    indices, rounds = _Indices(loop, statements), np.arange(loop.count)[:, None]
    accesses: list[ir.Load | ir.Store] = [*stores, *loads]
    for access in accesses:
        places, writer = indices.places(access.index), writers[access.memory]
        if places is None or len(places.offsets) * loop.count > _MOST_PLACES:
            return False
        touched = places.starts[:, None] + places.offsets
        # An index out of bounds faults before it is used.
        is_real = (touched >= 0) & (touched < len(writer))
        touched, by = touched[is_real], np.broadcast_to(rounds, touched.shape)[is_real]
        if isinstance(access, ir.Store):
            writer[touched] = np.where(writer[touched] == _NOBODY, by, writer[touched])
        if not ((writer[touched] == by) | (writer[touched] == _NOBODY)).all():
            return False
    return True


class _Indices:
    """Follows the arithmetic that the compiler writes for an element's position."""

    def __init__(self, loop: ir.For, statements: list[ir.Statement]) -> None:
        self._loop = loop
        self._counts = {s.index: s.count for s in statements if isinstance(s, ir.For)}
        # A variable that is not a copy's target is assigned once.
        computed = (s for s in statements if isinstance(s, ir.Compute) and s.op != "copy")
        self._definitions = {s.target: s for s in computed}

    def places(self, atom: Atom, is_checked: bool = True) -> _Places | None:
        """`is_checked` is false within the env's own arithmetic, which no bounds check ends."""
        nothing = np.zeros(1, np.int64)
        if atom.dtype != ir.INT64:
            return None
        if not isinstance(atom, Var):
            return self._for_all(nothing + atom.item())
        if atom is self._loop.index:
            return _Places(np.arange(self._loop.count), nothing)
        if atom in self._counts:
            return self._for_all(np.arange(self._counts[atom]))
        match self._definitions.get(atom):
            case ir.Compute(op="add" | "sub" | "mul" as op, args=(left, right)):
                a, b = self.places(left, is_checked), self.places(right, is_checked)
                return None if a is None or b is None else _combined(op, a, b)
            case ir.Compute(op="select", args=(_, Var() as wrapped, index)) if is_checked:
                match self._definitions.get(wrapped):
                    case ir.Compute(op="add", args=(same, np.integer() as length)) if same is index:
                        return self._within(index, int(length))
        return None

    def _within(self, index: Atom, length: int) -> _Places:
        """An index that was checked against a length, and counts from the end if negative."""
        known = self.places(index, is_checked=False)
        if known is None:
            return self._for_all(np.arange(length))
        if len(known.offsets) == 1:
            return _Places((known.starts + known.offsets) % length, known.offsets * 0)
        is_negative = known.starts.min() + known.offsets.min() < 0
        return self._for_all(np.arange(length)) if is_negative else known

    def _for_all(self, offsets: Integers) -> _Places:
        return _Places(np.zeros(self._loop.count, np.int64), offsets)


def _combined(op: str, a: _Places, b: _Places) -> _Places | None:
    if op == "mul":
        for factor, other in ((a, b), (b, a)):
            if len(factor.offsets) == 1 and not factor.starts.any():
                return _Places(other.starts * factor.offsets, other.offsets * factor.offsets)
        return None
    if len(a.offsets) * len(b.offsets) > _MOST_PLACES:
        return None
    sign = 1 if op == "add" else -1
    return _Places(a.starts + sign * b.starts, np.unique(a.offsets[:, None] + sign * b.offsets))
