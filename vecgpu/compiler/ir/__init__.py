"""A small typed IR: scalar variables, flat memories and structured control flow.

Variables are visible in the whole function and start at zero. Each is assigned once, except
those that "copy" assigns: they carry values across joins and around loops.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from vecgpu.introspect.code import Location, Stack

BOOL = np.dtype(np.bool_)
UINT8 = np.dtype(np.uint8)
INT64 = np.dtype(np.int64)
UINT64 = np.dtype(np.uint64)
# C's, which has 32 bits on Windows. A `RandomState` counts in it.
LONG = np.dtype(np.long)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

# Arrays up to this size live in variables, larger ones in memory.
SMALL_ARRAY = 32


@dataclass(eq=False)
class Var:
    dtype: np.dtype[Any]


Atom = Var | np.generic

Role = Literal["state", "table", "action", "observation", "info", "argument", "result", "local"]


@dataclass(frozen=True)
class Memory:
    """One copy's part of a buffer, addressed by a flat index. All copies share a "table"."""

    role: Role
    key: Hashable
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Traced:
    """A statement, and the line of Python that it came from."""

    origin: Location | None = None


@dataclass(eq=False)
class Compute(Traced):
    """`target = op(*args)`. No op traps or has an effect, whatever its arguments."""

    target: Var
    op: str
    args: tuple[Atom, ...]


@dataclass(frozen=True)
class Words:
    """A generator whose state is in memory. `kind` is its class in runtime/twister.h."""

    kind: Literal["Twister", "PythonTwister", "OtherGenerator"]
    memory: Memory
    start: Atom
    # The calls that lead to the draw.
    stack: Stack


@dataclass(eq=False)
class Draw(Traced):
    """A call that advances or reseeds the copy's generator, or else the one in `words`."""

    target: Var | None
    op: str
    args: tuple[Atom, ...]
    # After if-conversion: the lanes that draw.
    mask: Atom = np.True_
    # Whether all copies have this one generator, and so must take turns.
    is_shared: bool = False
    words: Words | None = None

    @property
    def may_update_arguments(self) -> bool:
        """Narrow integers are cut from a store of bits, which goes by reference."""
        return self.op.startswith("up_to<")


@dataclass(eq=False)
class Load(Traced):
    target: Var
    memory: Memory
    index: Atom


@dataclass(eq=False)
class Store(Traced):
    memory: Memory
    index: Atom
    value: Atom
    # After if-conversion: the lanes that store.
    mask: Atom = np.True_


@dataclass(eq=False)
class Fault(Traced):
    """Ends the call. The code indexes the program's table of faults."""

    code: int


@dataclass(eq=False)
class If(Traced):
    condition: Var
    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class For(Traced):
    """Runs its body for each index below a fixed count."""

    index: Var
    count: int
    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class Block(Traced):
    """A jump to a block continues after it."""

    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class Query(Block):
    """Near the top of `step`, but no part of it: writes the world's global state to `result`."""

    result: Memory | None = None


@dataclass(eq=False)
class Loop(Traced):
    """A jump to a loop restarts it. Its body always ends in a jump or a fault."""

    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class Jump(Traced):
    """Runs its body, which sets the variables that the destination expects, and jumps."""

    destination: Block | Loop
    body: list[Statement] = field(default_factory=list)


Nested = If | For | Block | Loop | Jump
Statement = Compute | Draw | Load | Store | Fault | Nested


def walk(body: list[Statement]) -> Iterator[Statement]:
    pending = body[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if isinstance(statement, Nested):
            pending += statement.body[::-1]


def memories(body: list[Statement]) -> list[Memory]:
    accessed = [s.memory for s in walk(body) if isinstance(s, Load | Store)]
    return list(dict.fromkeys([*accessed, *generators(body)]))


def generators(body: list[Statement]) -> list[Memory]:
    """The memories that draws read and write."""
    return [s.words.memory for s in walk(body) if isinstance(s, Draw) and s.words]


def local_bytes(body: list[Statement]) -> int:
    return sum(m.size * m.dtype.itemsize for m in memories(body) if m.role == "local")


def size(body: list[Statement]) -> int:
    return sum(1 for _ in walk(body))


def assigned(body: list[Statement]) -> dict[Var, None]:
    """The variables that are set within, in order."""
    return {s.target: None for s in walk(body) if isinstance(s, Compute | Load | Draw) and s.target}


def reads(statement: Statement) -> list[Var]:
    atoms: tuple[Atom, ...] = ()
    match statement:
        case Compute():
            atoms = statement.args
        case Draw():
            atoms = (*statement.args, statement.mask)
            atoms += (statement.words.start,) if statement.words else ()
        case Load():
            atoms = (statement.index,)
        case Store():
            atoms = (statement.index, statement.value, statement.mask)
        case If():
            atoms = (statement.condition,)
    return [atom for atom in atoms if isinstance(atom, Var)]


def sources(body: list[Statement], wanted: Iterable[Atom | Memory]) -> set[Atom | Memory]:
    """These, and every variable and memory that their values may be computed from."""
    inputs: defaultdict[Atom | Memory, list[Atom | Memory]] = defaultdict(list)
    for statement in walk(body):
        if isinstance(statement, Store):
            inputs[statement.memory] += reads(statement)
        elif isinstance(statement, Load):
            inputs[statement.target] += [*reads(statement), statement.memory]
        elif isinstance(statement, Compute):
            inputs[statement.target] += reads(statement)
    reached = list(wanted)
    for each in reached:
        reached += inputs.pop(each, ())
    return set(reached)


def without_dead_code(body: list[Statement]) -> list[Statement]:
    """Drop the computations and local arrays that no effect depends on."""
    _read_tables_in_place(body)
    body = _without_idle_blocks(body)
    effects = (statement for statement in walk(body) if _is_needed(statement, set()))
    read = [var for effect in effects for var in reads(effect)]
    return _keep(body, sources(body, [*read, *generators(body)]))


def _without_idle_blocks(body: list[Statement]) -> list[Statement]:
    """Every inlined call and unrolled round is a block, and most are left only at their end."""
    arrivals = Counter(s.destination for s in walk(body) if isinstance(s, Jump))

    def flattened(statements: list[Statement]) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, Nested):
                statement.body = list(flattened(statement.body))
            if type(statement) is not Block or arrivals[statement] > 1:
                yield statement
            elif not arrivals[statement]:
                yield from statement.body
            elif isinstance(last := statement.body[-1], Jump) and last.destination is statement:
                yield from (*statement.body[:-1], *last.body)
            else:
                yield statement

    return list(flattened(body))


def _read_tables_in_place(body: list[Statement]) -> None:
    """A local array that only ever holds a copy of a table is that table."""
    statements = list(walk(body))
    stores = Counter(s.memory for s in statements if isinstance(s, Store))
    originals = {}
    for loop in statements:
        match loop:
            case For(body=[Load() as load, Store() as store]) if (
                (load.memory.role, store.memory.role, stores[store.memory]) == ("table", "local", 1)
                and load.index is store.index is loop.index
                and store.value is load.target
                and loop.count == store.memory.size
            ):
                originals[store.memory] = load.memory
    for statement in statements:
        if isinstance(statement, Load):
            statement.memory = originals.get(statement.memory, statement.memory)


def _is_needed(statement: Statement, live: set[Atom | Memory]) -> bool:
    if isinstance(statement, Store):
        return statement.memory.role != "local" or statement.memory in live
    return not isinstance(statement, Compute | Load) or statement.target in live


def _keep(body: list[Statement], live: set[Atom | Memory]) -> list[Statement]:
    for statement in body:
        if isinstance(statement, Nested):
            statement.body = _keep(statement.body, live)
    return [s for s in body if (s.body if isinstance(s, If | For) else _is_needed(s, live))]
