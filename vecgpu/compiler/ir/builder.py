"""Appends IR statements, folding constants and reusing equal computations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import TooLarge
from vecgpu.compiler.ir import BOOL, INT64, Atom, Memory, Var
from vecgpu.introspect.code import Location

MAX_STATEMENTS = 100_000

Operand = Atom | bool | int | float

# Folded at compile time: IEEE and two's complement leave these no freedom.
_FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.absolute,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "invert": np.invert,
    "trunc": np.trunc,
}
_ATOM = (Var, np.generic)
_PREDICATES = frozenset({"lt", "le", "eq", "ne", "mul_overflows", "power_overflows"})


class Builder:
    def __init__(self) -> None:
        self.block: list[ir.Statement] = []
        self.negations: dict[Var, Var] = {}
        self.definitions: dict[Var, ir.Compute] = {}
        # The calls that lead to the line that is being traced.
        self.stack: list[Location] = []
        self._computed: dict[Hashable, Var] = {}
        self.emitted = 0

    def emit(self, statement: ir.Statement) -> None:
        self.emitted += 1
        if self.emitted > MAX_STATEMENTS:
            raise TooLarge(
                f"The kernel would exceed the limit of {MAX_STATEMENTS:,} operations",
                "Keep large collections in NumPy arrays, not in lists",
            )
        statement.origin = self.stack[-1] if self.stack else None
        self.block.append(statement)

    @contextmanager
    def inside(self, block: list[ir.Statement]) -> Iterator[None]:
        """Emit into a nested block. What it computes may not have run, so it is not reused."""
        outer, self.block = self.block, block
        kept = len(self._computed)
        try:
            yield
        finally:
            self.block = outer
            self._forget(kept)

    def mark(self) -> tuple[int, int]:
        return len(self.block), len(self._computed)

    def rewind(self, mark: tuple[int, int]) -> None:
        del self.block[mark[0] :]
        self._forget(mark[1])

    def op(self, name: str, *operands: Operand) -> Atom:
        """Apply an op to operands of one dtype, which Python literals adopt."""
        args = _typed(operands)
        if name in _FOLDS and not any(isinstance(arg, Var) for arg in args):
            folded: Atom = _FOLDS[name](*args)
            return folded
        simpler = _simplified(name, args)
        if simpler is not None:
            return simpler
        return self._compute(name, BOOL if name in _PREDICATES else args[0].dtype, args)

    def cast(self, atom: Atom, dtype: np.dtype[Any]) -> Atom:
        if atom.dtype == dtype:
            return atom
        return (
            self._compute("cast", dtype, (atom,)) if isinstance(atom, Var) else atom.astype(dtype)
        )

    def select(self, condition: Atom, chosen: Operand, other: Operand) -> Atom:
        a, b = _typed((chosen, other))
        if not isinstance(condition, Var):
            return a if condition else b
        return a if _key(a) == _key(b) else self._compute("select", a.dtype, (condition, a, b))

    def negate(self, condition: Atom) -> Atom:
        if isinstance(condition, Var) and condition in self.negations:
            return self.negations[condition]
        result = self.op("invert", condition)
        if isinstance(result, Var) and isinstance(condition, Var):
            self.negations[result] = condition
        return result

    def any(self, *conditions: Atom) -> Atom:
        result: Atom = np.False_
        for condition in conditions:
            result = self.op("bit_or", result, condition)
        return result

    def all(self, *conditions: Atom) -> Atom:
        result: Atom = np.True_
        for condition in conditions:
            result = self.op("bit_and", result, condition)
        return result

    def is_nan(self, x: Atom) -> Atom:
        return self.op("ne", x, x)

    def is_inf(self, x: Atom) -> Atom:
        return self.op("eq", self.op("abs", x), np.inf) if x.dtype.kind == "f" else np.False_

    def is_finite(self, x: Atom) -> Atom:
        return self.op("lt", self.op("abs", x), np.inf) if x.dtype.kind == "f" else np.True_

    def outside_range(self, x: Atom, low: Operand, high: Operand) -> Atom:
        return self.any(self.op("lt", x, low), self.op("lt", high, x))

    def move(self, target: Var, source: Atom) -> None:
        self.emit(ir.Compute(target, "copy", (source,)))

    def copy(self, source: Atom) -> Var:
        """A new variable: one to `move` into, or a snapshot of such a one."""
        target = Var(source.dtype)
        self.move(target, source)
        return target

    def load(self, memory: Memory, index: Operand = 0) -> Var:
        target = Var(memory.dtype)
        self.emit(ir.Load(target, memory, as_index(index)))
        return target

    def store(self, memory: Memory, index: Operand, value: Atom) -> None:
        self.emit(ir.Store(memory, as_index(index), value))

    @contextmanager
    def repeat(self, count: int) -> Iterator[Var]:
        """A counted loop over memory. Its body must leave the trace's flow alone."""
        loop = ir.For(Var(INT64), count)
        self.emit(loop)
        with self.inside(loop.body):
            yield loop.index

    def _forget(self, kept: int) -> None:
        while len(self._computed) > kept:
            self._computed.popitem()

    def _compute(self, name: str, dtype: np.dtype[Any], args: tuple[Atom, ...]) -> Var:
        key = (name, dtype, *map(_key, args))
        if key not in self._computed:
            target = self._computed[key] = Var(dtype)
            self.definitions[target] = ir.Compute(target, name, args)
            self.emit(self.definitions[target])
        return self._computed[key]


def as_index(index: Operand) -> Atom:
    return index if isinstance(index, Var) else np.int64(index)


def _key(atom: Atom) -> Hashable:
    return atom if isinstance(atom, Var) else (atom.dtype, atom.tobytes())


def _typed(operands: tuple[Operand, ...]) -> tuple[Atom, ...]:
    atoms = [x for x in operands if isinstance(x, _ATOM)]
    if len(atoms) == len(operands):
        return tuple(atoms)
    kind = (atoms[0].dtype if atoms else INT64).type
    return tuple([x if isinstance(x, _ATOM) else kind(x) for x in operands])


def _simplified(name: str, args: tuple[Atom, ...]) -> Atom | None:
    if len(args) != 2 or args[0].dtype.kind == "f":
        return None
    if args[0] is args[1] and name in ("eq", "ne", "lt", "le"):
        return np.bool_(name in ("eq", "le"))
    for constant, other in (args, args[::-1]):
        if isinstance(constant, Var):
            continue
        if constant.dtype == BOOL and name in ("bit_and", "bit_or"):
            return other if bool(constant) == (name == "bit_and") else constant
        is_flag = constant.dtype == BOOL and name == "ne" and not constant
        if is_flag or (name, constant.item()) in (("add", 0), ("mul", 1)):
            return other
    return None
