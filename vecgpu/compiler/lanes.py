"""If-conversion: `step` for several copies at once, with masks in place of branches.

A copy that faults, draws a number or touches a large array is flagged instead, and nothing is
stored for it. The caller steps such copies again, one by one.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.ir import BOOL, INT64, SMALL_ARRAY, Atom, Memory, Var

ACTIVE = Memory("argument", "active", BOOL)
FLAGGED = Memory("result", "flagged", BOOL)

# Lanes that are done wait for the others, so a long loop is better run alone.
MAX_ROUNDS = 64
# Testing whether any lane enters a branch costs about as much as this many operations.
WORTH_SKIPPING = 12


class NotVectorisable(Exception):
    """Every copy would be flagged."""


def if_converted(body: list[ir.Statement]) -> list[ir.Statement] | None:
    """The masked form, in which `If` asks whether any lane is true; None if there is no gain."""
    try:
        return ir.without_dead_code(_Converter(body).result)
    except NotVectorisable:
        return None


class _Converter:
    def __init__(self, body: list[ir.Statement]) -> None:
        self._out: list[ir.Statement] = []
        self._arrivals: dict[ir.Block | ir.Loop, Var] = {}
        self._pending: dict[tuple[Memory, int], tuple[Var, Var]] = {}
        self._assigned: set[Var] = set()
        self._escaping = _escaping_loops(body)
        self._loop_depth = 0

        self._everyone = Var(BOOL)
        self._out.append(ir.Load(self._everyone, ACTIVE, np.int64(0)))
        self._flagged = self._new_mask()
        self._block(body, self._everyone)
        kept = self._op("invert", self._flagged)
        for (memory, index), (value, written) in self._pending.items():
            # Outputs are written on every path, and a flagged copy writes its own later.
            if memory.role == "state":
                mask = self._op("bit_and", written, kept)
                self._out.append(ir.Store(memory, np.int64(index), value, mask))
            else:
                self._out.append(ir.Store(memory, np.int64(index), value))
        self._out.append(ir.Store(FLAGGED, np.int64(0), self._flagged))
        self.result = self._out

    def _block(self, body: list[ir.Statement], mask: Var) -> Var | None:
        """Convert statements for the lanes in `mask`. Returns those that reach the end."""
        for statement in body:
            following = self._statement(statement, mask)
            if following is None:
                return None
            mask = following
        return mask

    def _statement(self, statement: ir.Statement, mask: Var) -> Var | None:
        match statement:
            case ir.Compute(op="copy"):
                self._assign(statement.target, statement.args[0], mask)
            case ir.Compute():
                self._define(statement, mask)
            case ir.Load() if statement.memory.role == "table":
                index = self._op("select", mask, statement.index, np.int64(0), dtype=INT64)
                self._define(ir.Load(statement.target, statement.memory, index), mask)
            case ir.Load() if _is_small(statement):
                self._define(statement, mask)
            case ir.Store() if _is_small(statement):
                assert not isinstance(statement.index, Var)
                key = statement.memory, int(statement.index)
                value, written = self._pending.setdefault(
                    key, (Var(statement.memory.dtype), Var(BOOL))
                )
                self._assign(value, statement.value, mask)
                self._include(written, mask)
            case ir.If():
                return self._if(statement, mask)
            case ir.Block():
                arrived = self._arrivals[statement] = self._new_mask()
                self._block(statement.body, mask)
                return arrived if _leaves(statement) else mask
            case ir.Loop():
                self._loop(statement, mask)
                return None
            case ir.Jump():
                if self._block(statement.body, mask):
                    self._include(self._arrivals[statement.destination], mask)
                return None
            case _:
                if mask is self._everyone:
                    raise NotVectorisable
                self._include(self._flagged, mask)
                return None
        return mask

    def _if(self, statement: ir.If, mask: Var) -> Var:
        taken = self._op("bit_and", mask, statement.condition)
        outer, self._out = self._out, []
        falls_through = self._block(statement.body, taken) is not None
        inner, self._out = self._out, outer
        if sum(1 for _ in ir.walk(inner)) >= WORTH_SKIPPING:
            self._out.append(ir.If(taken, inner))
        else:
            self._out += inner
        if falls_through or not _leaves(statement):
            return mask  # flagged lanes may stay in: their results are discarded
        return self._op("bit_and", mask, self._op("invert", statement.condition))

    def _loop(self, statement: ir.Loop, mask: Var) -> None:
        going, rounds = Var(BOOL), Var(INT64)
        self._out += [_copy(going, mask), _copy(rounds, np.int64(0))]
        loop, outer = ir.Loop(), self._out
        self._out = loop.body
        self._loop_depth += 1
        again = self._arrivals[statement] = self._new_mask()
        self._block(statement.body, going)
        self._out.append(ir.Compute(rounds, "add", (rounds, np.int64(1))))
        too_long = self._op("bit_and", again, self._op("lt", np.int64(MAX_ROUNDS), rounds))
        self._include(self._flagged, too_long)
        self._out.append(ir.Compute(going, "bit_and", (again, self._op("invert", self._flagged))))
        self._out.append(ir.If(going, [ir.Jump(loop)]))
        self._loop_depth -= 1
        self._out = outer
        outer.append(loop)

    def _define(self, statement: ir.Compute | ir.Load, mask: Var) -> None:
        target = statement.target
        if target not in self._escaping:
            self._out.append(statement)
            return
        # Lanes that have left the loop keep the value from their last round.
        fresh = Var(target.dtype)
        self._out.append(replace(statement, target=fresh))
        self._assign(target, fresh, mask)

    def _assign(self, target: Var, source: Atom, mask: Var) -> None:
        if target in self._assigned or self._loop_depth:
            self._out.append(ir.Compute(target, "select", (mask, source, target)))
        else:
            self._out.append(_copy(target, source))
        self._assigned.add(target)

    def _include(self, lanes: Var, more: Var) -> None:
        self._out.append(ir.Compute(lanes, "bit_or", (lanes, more)))

    def _new_mask(self) -> Var:
        mask = Var(BOOL)
        self._out.append(_copy(mask, np.False_))
        return mask

    def _op(self, op: str, *args: Atom, dtype: np.dtype[Any] = BOOL) -> Var:
        target = Var(dtype)
        self._out.append(ir.Compute(target, op, args))
        return target


def _copy(target: Var, source: Atom) -> ir.Compute:
    return ir.Compute(target, "copy", (source,))


def _is_small(access: ir.Load | ir.Store) -> bool:
    memory = access.memory
    return (
        memory.role != "local" and memory.size <= SMALL_ARRAY and not isinstance(access.index, Var)
    )


def _leaves(statement: ir.Block | ir.If) -> bool:
    """Whether any jump within goes to a label outside."""
    inside = list(ir.walk([statement]))
    labels = {s for s in inside if isinstance(s, ir.Block | ir.Loop)}
    return any(isinstance(s, ir.Jump) and s.destination not in labels for s in inside)


def _escaping_loops(body: list[ir.Statement]) -> set[Var]:
    """Variables that a loop sets and that are read outside it."""
    uses = Counter(var for statement in ir.walk(body) for var in ir.reads(statement))
    escaping = set()
    for loop in (s for s in ir.walk(body) if isinstance(s, ir.Loop)):
        inside = list(ir.walk(loop.body))
        own_uses = Counter(var for statement in inside for var in ir.reads(statement))
        targets = (s.target for s in inside if isinstance(s, ir.Compute | ir.Load))
        escaping |= {var for var in targets if uses[var] > own_uses[var]}
    return escaping
