"""If-conversion: `step` for several copies at once, with masks in place of branches.

A copy that faults, reseeds or touches a large array is flagged instead, and nothing is
stored for it. The caller steps such copies again, one by one.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.codegen.sharing import with_shared_work
from vecgpu.compiler.ir import BOOL, INT64, SMALL_ARRAY, Atom, Memory, Var

ACTIVE = Memory("argument", "active", BOOL)
FLAGGED = Memory("result", "flagged", BOOL)

# Lanes that are done wait for the others, so a long loop is better run alone.
MAX_ROUNDS = 64
# Testing whether any lane enters a branch costs about as much as this many operations.
WORTH_SKIPPING = 12
LONGEST_INTERLEAVED = 500
# Beyond this many statements, lanes would take minutes to compile.
LONGEST_IN_LANES = 6000

# The lanes on a path are those in which all of these are true.
Conditions = tuple[Var, ...]


class NotVectorisable(Exception):
    """Every copy would be flagged."""


def if_converted(body: list[ir.Statement]) -> list[ir.Statement] | None:
    """The masked body, in which `If` asks whether any lane is true; None if there is no gain."""
    if ir.size(body) > LONGEST_IN_LANES:
        return None
    try:
        converter = _Converter(body, can_take_back=False)
        converted = converter.converted()
    except NotVectorisable:
        return None
    if converter.flags_after_drawing:
        converted = _Converter(body, can_take_back=True).converted()
    return ir.without_dead_code(with_shared_work(converted))


def packs_for(body: list[ir.Statement]) -> int:
    """A short step is one chain of arithmetic, and a second pack fills the time that it waits.
    A long one has enough to do, and too few registers."""
    return 2 if ir.size(body) <= LONGEST_INTERLEAVED else 1


class _Converter:
    def __init__(self, body: list[ir.Statement], can_take_back: bool) -> None:
        self._body = body
        self._out: list[ir.Statement] = []
        self._arrivals: dict[ir.Block | ir.Loop, Var] = {}
        self._entry_depths: dict[ir.Block | ir.Loop, int] = {}
        self._pending: dict[tuple[Memory, int], tuple[Var, Var]] = {}
        self._masks: dict[Conditions, Var] = {}
        self._assigned: set[Var] = set()
        self._escaping = _outliving_a_round(body)
        self._flagged = self._new_mask()
        self._can_take_back = can_take_back
        self._has_drawn = False
        self.flags_after_drawing = False

    def converted(self) -> list[ir.Statement]:
        active = Var(BOOL)
        self._out.append(ir.Load(active, ACTIVE, np.int64(0)))
        self._block(self._body, (active,))
        kept = self._op("invert", self._flagged)
        for (memory, index), (value, written) in self._pending.items():
            # Outputs are written on every path, and a flagged copy writes its own later.
            mask = self._op("bit_and", written, kept) if memory.role == "state" else np.True_
            self._out.append(ir.Store(memory, np.int64(index), value, mask))
        if self._can_take_back:
            self._out.append(ir.Draw(None, "take_back", (), self._flagged))
        self._out.append(ir.Store(FLAGGED, np.int64(0), self._flagged))
        return self._out

    def _block(
        self, body: list[ir.Statement], path: Conditions, known: int = 0
    ) -> Conditions | None:
        """Convert statements, and return the path that reaches their end, if there is one.

        Copies matter only to lanes that meet the first `known` conditions, so they skip those.
        """
        for statement in body:
            match statement:
                case ir.Compute(op="copy"):
                    skipped = 0 if statement.target in self._escaping else known
                    self._assign(statement.target, statement.args[0], path[skipped:])
                case ir.Compute():
                    self._define(statement, path)
                case ir.Load() if statement.memory.role == "table":
                    mask = self._mask(path)
                    index = self._op("select", mask, statement.index, np.int64(0), dtype=INT64)
                    self._define(ir.Load(statement.target, statement.memory, index), path)
                case ir.Draw(words=None) if statement.target and not statement.may_update_arguments:
                    # A flagged copy's arguments may be nonsense, on which a draw would never end.
                    mask = self._op("bit_and", self._mask(path), self._op("invert", self._flagged))
                    if self._can_take_back:
                        self._out.append(ir.Draw(None, "remember", (), mask))
                    self._define(replace(statement, mask=mask), path)
                    self._has_drawn = True
                case ir.Load() if _suits_lanes(statement):
                    self._define(statement, path)
                case ir.Store() if _suits_lanes(statement):
                    self._defer(statement, path)
                case ir.If():
                    path = self._if(statement, path, known)
                case ir.Block():
                    arrived = self._arrivals[statement] = self._new_mask()
                    self._entry_depths[statement] = len(path)
                    self._block(statement.body, path)
                    path = (*path, arrived) if _leaves(statement) else path
                case ir.Loop():
                    self._loop(statement, path)
                    return None
                case ir.Jump():
                    depth = self._entry_depths.get(statement.destination, 0)
                    if self._block(statement.body, path, depth):
                        self._include(self._arrivals[statement.destination], path)
                    return None
                case _:
                    if len(path) == 1:
                        raise NotVectorisable
                    self._include(self._flagged, path)
                    return None
        return path

    def _if(self, statement: ir.If, path: Conditions, known: int) -> Conditions:
        # A copy, since a jump back in the body may assign the condition.
        condition = self._op("copy", statement.condition)
        taken = (*path, condition)
        mask, masks = self._mask(taken), dict(self._masks)
        stayed = self._new_mask()
        outer, self._out = self._out, []
        end = self._block(statement.body, taken, known)
        if end is not None:
            self._include(stayed, end)
        inner, self._out, self._masks = self._out, outer, masks
        if ir.size(statement.body) >= WORTH_SKIPPING:
            self._out.append(ir.If(mask, inner))
        else:
            self._out += inner
        if not _leaves(statement):
            return path  # flagged lanes may stay in: their results are discarded
        skipped = self._op("invert", condition)
        return (*path, skipped if end is None else self._op("bit_or", skipped, stayed))

    def _loop(self, statement: ir.Loop, path: Conditions) -> None:
        going = self._op("copy", self._mask(path))
        rounds = self._op("copy", np.int64(0), dtype=INT64)
        loop, outer, masks = ir.Loop(), self._out, dict(self._masks)
        self._out = loop.body
        again = self._arrivals[statement] = self._new_mask()
        self._block(statement.body, (*path, going))
        self._out.append(ir.Compute(rounds, "add", (rounds, np.int64(1))))
        self._include(self._flagged, (again, self._op("lt", np.int64(MAX_ROUNDS), rounds)))
        self._assign(going, self._mask((again, self._op("invert", self._flagged))), ())
        self._out.append(ir.If(going, [ir.Jump(loop)]))
        self._out, self._masks = outer, masks
        outer.append(ir.If(going, [loop]))

    def _defer(self, store: ir.Store, path: Conditions) -> None:
        assert not isinstance(store.index, Var)
        blank = Var(store.memory.dtype), Var(BOOL)
        value, written = self._pending.setdefault((store.memory, int(store.index)), blank)
        self._assign(value, store.value, path)
        self._include(written, path)

    def _define(self, statement: ir.Compute | ir.Load | ir.Draw, path: Conditions) -> None:
        target = statement.target
        assert target is not None
        if target not in self._escaping:
            self._out.append(statement)
            return
        fresh = Var(target.dtype)
        self._out.append(replace(statement, target=fresh))
        self._assign(target, fresh, path)

    def _assign(self, target: Var, source: Atom, path: Conditions) -> None:
        # Lanes that have left a loop keep the value from their last round.
        if path and (target in self._assigned or target in self._escaping):
            self._out.append(ir.Compute(target, "select", (self._mask(path), source, target)))
        else:
            self._out.append(ir.Compute(target, "copy", (source,)))
        self._assigned.add(target)

    def _include(self, lanes: Var, path: Conditions) -> None:
        self.flags_after_drawing |= self._has_drawn and lanes is self._flagged
        self._out.append(ir.Compute(lanes, "bit_or", (lanes, self._mask(path))))

    def _mask(self, path: Conditions) -> Var:
        if len(path) == 1:
            return path[0]
        if path not in self._masks:
            self._masks[path] = self._op("bit_and", self._mask(path[:-1]), path[-1])
        return self._masks[path]

    def _new_mask(self) -> Var:
        return self._op("copy", np.False_)

    def _op(self, op: str, *args: Atom, dtype: np.dtype[Any] = BOOL) -> Var:
        target = Var(dtype)
        self._out.append(ir.Compute(target, op, args))
        return target


def _suits_lanes(access: ir.Load | ir.Store) -> bool:
    memory = access.memory
    is_together = memory.role == "local" or (memory.role == "state" and memory.size > SMALL_ARRAY)
    return not is_together and not isinstance(access.index, Var)


def _leaves(statement: ir.Block | ir.If) -> bool:
    """Whether any jump within goes to a label outside."""
    inside = list(ir.walk([statement]))
    labels = {s for s in inside if isinstance(s, ir.Block | ir.Loop)}
    return any(isinstance(s, ir.Jump) and s.destination not in labels for s in inside)


def _outliving_a_round(body: list[ir.Statement]) -> set[Var]:
    """Variables that a loop sets, and that its next round or the code after it reads."""
    uses = Counter(var for statement in ir.walk(body) for var in ir.reads(statement))
    escaping = set()
    for loop in (s for s in ir.walk(body) if isinstance(s, ir.Loop)):
        inside = list(ir.walk(loop.body))
        own_uses = Counter(var for statement in inside for var in ir.reads(statement))
        jumps = [s for s in inside if isinstance(s, ir.Jump) and s.destination is loop]
        escaping |= {s.target for s in ir.walk([*jumps]) if isinstance(s, ir.Compute)}
        escaping |= {var for var in ir.assigned(loop.body) if uses[var] > own_uses[var]}
    return escaping
