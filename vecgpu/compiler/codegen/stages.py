"""Cuts a function at its loops over agents, so that each agent can have a thread.

The stages run one after another. What one leaves for a later one goes through scratch state.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.ir import INT64, Memory, Var

THREAD = Memory("argument", "agent", INT64)
_SCRATCH = object()
_LARGEST_OWN = 128


@dataclass(eq=False)
class EachAgent(ir.For):
    """A loop at the top of a function, whose rounds may run in any order, or at once."""


@dataclass
class Stage:
    body: list[ir.Statement]
    threads: int = 1


def is_scratch(memory: Memory) -> bool:
    return isinstance(memory.key, tuple) and memory.key[0] is _SCRATCH


def without_query(step: list[ir.Statement]) -> list[ir.Statement]:
    return [statement for statement in step if not isinstance(statement, ir.Query)]


def query_of(step: list[ir.Statement]) -> tuple[list[ir.Statement], Memory] | None:
    """The query as a function of its own, and its result."""
    for at, statement in enumerate(step):
        if isinstance(statement, ir.Query) and statement.result:
            return [*step[:at], *statement.body], statement.result
    return None


def split(body: list[ir.Statement], name: str) -> list[Stage]:
    """The first stage and the last have one thread for each world. `body` is left as it is."""
    stages = [Stage([])]
    for statement in body:
        if isinstance(statement, EachAgent):
            first = ir.Load(statement.index, THREAD, np.int64(0))
            stages += [Stage([first, *statement.body], statement.count), Stage([])]
        else:
            stages[-1].body.append(statement)
    stages = [s for s in stages if s.body or s is stages[0] or s is stages[-1]]
    _share_arrays(stages, name)
    _share_variables(stages, name)
    return stages


def _share_arrays(stages: list[Stage], name: str) -> None:
    users = Counter(m for stage in stages for m in ir.memories(stage.body) if m.role == "local")
    # A GPU reserves a kernel's own arrays for every thread that it could run, not for each world.
    of_worlds = {m for stage in stages if stage.threads == 1 for m in ir.memories(stage.body)}
    shared = [m for m, n in users.items() if n > 1 or (m in of_worlds and m.size > _LARGEST_OWN)]
    homes = {m: replace(m, role="state", key=(_SCRATCH, name, at)) for at, m in enumerate(shared)}
    copies: dict[ir.Statement, ir.Statement] = {}

    def moved(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Load | ir.Store):
            return replace(statement, memory=homes.get(statement.memory, statement.memory))
        if not isinstance(statement, ir.Nested):
            return statement
        copy = copies[statement] = replace(statement)
        if isinstance(copy, ir.Jump):
            copy.destination = copies[copy.destination]  # type: ignore[assignment]
        copy.body = list(map(moved, statement.body))
        return copy

    for stage in stages:
        stage.body = list(map(moved, stage.body))


def _share_variables(stages: list[Stage], name: str) -> None:
    """What an agent's thread assigns is its own."""
    read = [{v for s in ir.walk(stage.body) for v in ir.reads(s)} for stage in stages]
    assigned = [ir.assigned(stage.body) if stage.threads == 1 else {} for stage in stages]
    kept = [
        [var for var in own if any(var in later for later in read[at + 1 :])]
        for at, own in enumerate(assigned)
    ]
    counts: Counter[np.dtype[np.generic]] = Counter()
    places = {}
    for var in dict.fromkeys(var for variables in kept for var in variables):
        places[var] = np.int64(counts[var.dtype])
        counts[var.dtype] += 1
    homes = {t: Memory("state", (_SCRATCH, name, t.name), t, (n,)) for t, n in counts.items()}
    saved: dict[Var, None] = {}
    for at, stage in enumerate(stages):
        wanted = [var for var in saved if var in read[at] or var in kept[at]]
        stage.body = [
            *(ir.Load(var, homes[var.dtype], places[var]) for var in wanted),
            *stage.body,
            *(ir.Store(homes[var.dtype], places[var], var) for var in kept[at]),
        ]
        saved |= dict.fromkeys(kept[at])
