"""Fewer branches for a copy that is stepped alone, since those on an env's data are mispredicted.

`a and b and c` becomes arithmetic, and the loops over a grid's rows and columns become one.
"""

from __future__ import annotations

import copy
from collections import Counter
from typing import TypeGuard

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.ir import BOOL, Atom, Var

# Working out this many needless values takes less time than one wrong guess.
MOST_OPERATIONS = 16
_CHEAP = frozenset({
    "add", "sub", "neg", "lt", "le", "eq", "ne", "bit_and", "bit_or", "bit_xor", "invert",
    "select", "cast", "copy",
})  # fmt: skip

Body = list[ir.Statement]


def straightened(body: Body) -> Body:
    """New statements, as far as they differ. Others may still need the old ones."""
    setters = (s.target for s in ir.walk(body) if isinstance(s, ir.Compute | ir.Load))
    reassigned = {var for var, count in Counter(setters).items() if count > 1}
    reassigned.update(x for s in ir.walk(body) if isinstance(s, ir.Draw) for x in ir.reads(s))
    labels: dict[ir.Block | ir.Loop, ir.Block | ir.Loop] = {}

    def rebuilt(statements: Body) -> Body:
        out: Body = []
        for old in statements:
            if not isinstance(old, ir.Nested):
                out.append(old)
                continue
            new = copy.copy(old)
            if isinstance(old, ir.Block | ir.Loop) and isinstance(new, ir.Block | ir.Loop):
                labels[old] = new
            elif isinstance(new, ir.Jump):
                new.destination = labels[new.destination]
            new.body = rebuilt(old.body)
            if isinstance(new, ir.For):
                out += _collapsed(new)
            elif type(new) is ir.Block and (flat := _without_branches(new, reassigned)):
                out += flat
                reassigned.difference_update(ir.assigned(flat))
            else:
                out.append(new)
        return out

    return rebuilt(body)


def _without_branches(block: ir.Block, reassigned: set[Var]) -> Body | None:
    """For a block that only chooses values: every path's work, and then a choice of each."""
    if not block.body:
        return None
    work: Body = []
    paths: list[tuple[Atom, dict[Var, Atom]]] = []
    for statement in block.body:
        if not (isinstance(statement, ir.If) or statement is block.body[-1]):
            work.append(statement)
            continue
        *before, jump = statement.body if isinstance(statement, ir.If) else [statement]
        if not isinstance(jump, ir.Jump) or jump.destination is not block:
            return None
        # A join's variables are set on several paths. What else a jump computes is work.
        moves = {s: s for s in jump.body if _is_copy(s) and s.target in reassigned}
        work += (*before, *(s for s in jump.body if s not in moves))
        condition: Atom = statement.condition if isinstance(statement, ir.If) else np.True_
        paths.append((condition, {s.target: s.args[0] for s in moves.values()}))
    targets = dict.fromkeys(target for _, values in paths for target in values)
    cost = sum(not _is_copy(s) for s in work) + len(targets) * (len(paths) - 1)
    if isinstance(block.body[-1], ir.If) or cost > MOST_OPERATIONS:
        return None
    if not all(_is_harmless(s) and s.target not in reassigned for s in work):
        return None
    for target in targets:
        *earlier, (_, chosen) = ((x, values[target]) for x, values in paths if target in values)
        for condition, value in reversed(earlier):
            chosen = _choice(work, condition, value, chosen)
        work.append(ir.Compute(target, "copy", (chosen,)))
    return work


def _is_copy(statement: ir.Statement) -> TypeGuard[ir.Compute]:
    return isinstance(statement, ir.Compute) and statement.op == "copy"


def _is_harmless(statement: ir.Statement) -> TypeGuard[ir.Compute | ir.Load]:
    """Whether it may run where it would not have. A byte that was never set is no bool."""
    if isinstance(statement, ir.Load):
        return not isinstance(statement.index, Var) and statement.memory.dtype != BOOL
    return isinstance(statement, ir.Compute) and statement.op in _CHEAP


def _choice(out: Body, condition: Atom, chosen: Atom, other: Atom) -> Atom:
    def op(name: str, *args: Atom) -> Var:
        out.append(ir.Compute(result := Var(args[-1].dtype), name, args))
        return result

    if chosen is other:
        return chosen
    if chosen.dtype != BOOL:
        return op("select", condition, chosen, other)
    # A C++ compiler would turn a choice between flags back into a branch.
    unless = op("bit_and", op("invert", condition), other)
    return op("bit_or", op("bit_and", condition, chosen), unless)


def _collapsed(outer: ir.For) -> Body:
    """One loop for two, if running on past the end of a row comes to the same."""
    first_only = ir.Compute(outer.index, "copy", (np.int64(0),))
    if outer.count == 1 or not outer.body:
        return [first_only, *outer.body]
    *before, inner = outer.body
    is_plain = all(_is_copy(s) and not isinstance(s.args[0], Var) for s in before)
    if not is_plain or not isinstance(inner, ir.For):
        return [outer]
    if not ir.assigned(before).keys().isdisjoint(ir.assigned(inner.body)):
        return [outer]  # each row starts these afresh
    # What each variable gains with a step of the inner index and of the outer one.
    slopes: dict[Atom, tuple[int, int]] = {inner.index: (1, 0), outer.index: (0, 1)}
    for statement in ir.walk(inner.body):
        own = [slopes[x] for x in ir.reads(statement) if x in slopes]
        match statement:
            case ir.Compute(op="add") if own:
                slopes[statement.target] = sum(x for x, _ in own), sum(y for _, y in own)
            case ir.Compute(op="mul", args=(_, np.integer() as factor)) if own:
                slopes[statement.target] = own[0][0] * int(factor), own[0][1] * int(factor)
            case _ if any(across * inner.count != down for across, down in own):
                return [outer]
    inner.count *= outer.count
    return [first_only, *before, inner]
