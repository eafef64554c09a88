"""What is known at one point of one path."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from vecgpu.compiler import ir
from vecgpu.compiler.values.kinds import Cell, Value, clock
from vecgpu.introspect.code import Stack


class Namespace:
    """A set of names: one call's locals, or the env's attributes."""

    def __init__(self) -> None:
        self.born = next(clock)


@dataclass
class Flow:
    """`slots` maps each cell to its contents, and each `(namespace, name)` to its value."""

    slots: dict[Hashable, Value] = field(default_factory=dict)
    facts: dict[ir.Var, bool] = field(default_factory=dict)
    invalidated: dict[Cell, Stack] = field(default_factory=dict)
    serial: int = field(default_factory=lambda: next(clock))

    def copy(self) -> Flow:
        return Flow(dict(self.slots), dict(self.facts), dict(self.invalidated))

    def contents(self, cell: Cell) -> Value:
        return self.slots.get(cell, cell.initial)


def born(key: Hashable) -> int:
    """When the cell or the namespace that a slot belongs to was made."""
    holder = key[0] if isinstance(key, tuple) else key
    return holder.born if isinstance(holder, Cell | Namespace) else -1


# Plain Python objects carry their own contents.
NO_FLOW = Flow()


@dataclass(eq=False)
class Edge:
    """A path that has jumped. `moves` still takes the assignments that its join needs."""

    moves: list[ir.Statement]
    flow: Flow
    value: Value = None
