"""A far shorter `step` for lanes, which holds only while a copy's bookkeeping is as usual.

An env of agents who take their turns in a cycle keeps flags, tags and indices that are the same
at the start of every step but an episode's last. This guesses them from what `reset` leaves, and
evaluates the IR with those as constants. Whatever departs from the guess becomes a fault. Lanes
then leave that copy to the whole `step`, so a poor guess costs time and never changes a result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple, TypeGuard, cast

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.ir import SMALL_ARRAY, Atom, Memory, Var
from vecgpu.compiler.ir.builder import Builder

# A shorter step is not worth it, nor one that shrinks less.
SHORTEST = 1000
LEAST_GAIN = 3
_MOST_GROWTH = 1.25
_MOST_STATEMENTS = 40_000
# Of a loop whose end is decided at run time.
_MOST_ROUNDS = 8
_UNUSUAL = 1

Body = list[ir.Statement]


class Element(NamedTuple):
    memory: Memory
    at: int


Guess = dict[Element, np.generic]
# What stands for each variable, and for each element that has been stored.
Values = dict[Var | Element, Atom]


class _Edge(NamedTuple):
    """A path that has reached a join. Its code is still to be ended."""

    code: Body
    values: Values


class _TooLong(Exception):
    """Unrolled, the step is no shorter."""


def usual_step(reset: Body, step: Body) -> Body | None:
    if (size := ir.size(step)) < SHORTEST:
        return None
    try:
        loaded = {_element(s.memory, s.index) for s in ir.walk(step) if isinstance(s, ir.Load)}
        guess = {x: value for x, value in _Evaluator(reset, {}).constants().items() if x in loaded}
        while guess:
            evaluator = _Evaluator(step, guess)
            left = evaluator.constants()
            if all(left.get(x) == value for x, value in guess.items()):
                if LEAST_GAIN * ir.size(body := evaluator.finished()) <= size:
                    return body
                break
            guess = {x: value for x, value in guess.items() if left.get(x) == value}
        return _without_arrays(step) if ir.local_bytes(step) else None
    except _TooLong:
        return None


def _without_arrays(step: Body) -> Body | None:
    """With no guess at all, a step can still lose the few short arrays that keep it from lanes."""
    evaluator = _Evaluator(step, {})
    body = evaluator.finished() if evaluator.is_complete else None
    return body if body and ir.size(body) <= _MOST_GROWTH * ir.size(step) else None


class _Evaluator(Builder):
    """Unrolls every loop, and keeps arrays and state in variables."""

    def __init__(self, body: Body, guess: Guess) -> None:
        super().__init__()
        self._guess = guess
        self._expected = _copied_to(body, guess)
        self._initial: dict[Element, Atom] = {**guess}
        self._loads: Body = []
        self._values: Values = {}
        self._edges: dict[Hashable, list[_Edge]] = {}
        self._visited = 0
        # Whether it has given up no path but those that fault anyway.
        self.is_complete = True
        self._ends = self._run(body)

    def constants(self) -> Guess:
        """The whole numbers and flags that the state is sure to have at the end."""
        state = {**self._guess, **self._stored()} if self._ends else {}
        return {x: y for x, y in state.items() if not isinstance(y, Var) and y.dtype.kind != "f"}

    def finished(self) -> Body:
        for element, value in self._stored().items():
            if not _is_same(value, self._initial.get(element)):
                self.store(*element, value)
        end, test = ir.Block(), Builder()
        is_usual = test.all(*(test.op("eq", test.load(*x), y) for x, y in self._guess.items()))
        if not isinstance(is_usual, Var):
            return ir.without_dead_code([*self._loads, *self.block])
        end.body = [ir.If(is_usual, [*self._loads, *self.block, ir.Jump(end)]), ir.Fault(_UNUSUAL)]
        return ir.without_dead_code([*test.block, end])

    def _stored(self) -> dict[Element, Atom]:
        return {x: value for x, value in self._values.items() if _is_state(x)}

    def _run(self, body: Body) -> bool:
        """Says whether the path goes on."""
        self._visited += len(body) + 1
        if self._visited > _MOST_STATEMENTS:
            raise _TooLong
        return all(map(self._statement, body))

    def _statement(self, statement: ir.Statement) -> bool:
        match statement:
            case ir.Compute():
                self._values[statement.target] = self._computed_by(statement)
            case ir.Load() | ir.Store():
                return self._access(statement)
            case ir.Draw():
                self._draw(statement)
            case ir.If():
                return self._if(statement)
            case ir.For():
                for at in range(statement.count):
                    self._values[statement.index] = np.int64(at)
                    if not self._run(statement.body):
                        return False
            case ir.Block():
                return self._joined(statement, statement.body)
            case ir.Loop():
                return self._loop(statement)
            case ir.Jump():
                if self._run(statement.body):
                    self._edges[statement.destination].append(_Edge(self.block, self._values))
                return False
            case ir.Fault():
                self.emit(ir.Fault(_UNUSUAL))
                return False
        return True

    def _give_up(self) -> bool:
        self.is_complete = False
        self.emit(ir.Fault(_UNUSUAL))
        return False

    def _atom(self, atom: Atom) -> Atom:
        return self._values.get(atom, atom.dtype.type(0)) if isinstance(atom, Var) else atom

    def _computed_by(self, compute: ir.Compute) -> Atom:
        op, dtype, args = compute.op, compute.target.dtype, tuple(map(self._atom, compute.args))
        if op == "copy":
            return args[0]
        if op == "select":
            return self.select(*args)
        # How floats round depends on the kernel's precision.
        if dtype.kind == "f" or args[0].dtype.kind == "f":
            return self._compute(op, dtype, args)
        if op == "cast":
            return self.cast(args[0], dtype)
        match op, args:
            case "remainder", (np.integer() as a, np.integer() as b) if b > 0:
                return cast(Atom, np.fmod(a, b))
        return self.op(op, *args)

    def _access(self, access: ir.Load | ir.Store) -> bool:
        memory, index = access.memory, self._atom(access.index)
        element = _element(memory, index)
        if memory.role not in ("state", "local"):
            if isinstance(access, ir.Store):
                self.store(memory, index, self._atom(access.value))
            else:
                self._values[access.target] = self.load(memory, index)
            # Lanes store their results last.
            is_output = memory.role in ("observation", "info", "result")
            return not (is_output and isinstance(access, ir.Load)) or self._give_up()
        if element is None or (memory.role == "state" and memory.size > SMALL_ARRAY):
            return self._give_up()
        if isinstance(access, ir.Store):
            self._values[element] = self._atom(access.value)
        else:
            found = self._value_in(self._values, element)
            self._values[access.target] = memory.dtype.type(0) if found is None else found
        return True

    def _value_in(self, values: Values, key: Var | Element) -> Atom | None:
        """None if the path has not set it, and so does not read it."""
        if key in values or not _is_state(key):
            return values.get(key)
        if key not in self._initial:
            self._initial[key] = target = Var(key.memory.dtype)
            self._loads.append(ir.Load(target, key.memory, np.int64(key.at)))
        return self._initial[key]

    def _draw(self, draw: ir.Draw) -> None:
        args = tuple(map(self._atom, draw.args))
        if draw.op == "exchange" or draw.may_update_arguments:
            args = tuple(map(self.copy, args))
            pairs = zip(draw.args, args, strict=True)
            self._values.update((old, new) for old, new in pairs if isinstance(old, Var))
        target = draw.target and Var(draw.target.dtype)
        self.emit(replace(draw, target=target, args=args))
        if draw.target and target:
            self._values[draw.target] = target

    def _if(self, statement: ir.If) -> bool:
        condition = self._atom(statement.condition)
        if not isinstance(condition, Var):
            return not condition or self._run(statement.body)
        if not isinstance(statement.body[-1], ir.Jump | ir.Fault):
            end = ir.Block()
            return self._joined(end, [replace(statement, body=[*statement.body, ir.Jump(end)])])
        branch, staying = ir.If(condition), dict(self._values)
        self.emit(branch)
        with self.inside(branch.body):
            self._run(statement.body)
        self._values = staying
        return True

    def _loop(self, loop: ir.Loop) -> bool:
        rounds_with_exits = 0
        while rounds_with_exits < _MOST_ROUNDS:
            exits = sum(map(len, self._edges.values()))
            if not self._joined(loop, loop.body):
                return False
            rounds_with_exits += sum(map(len, self._edges.values())) > exits
        return self._give_up()

    def _joined(self, label: Hashable, body: Body) -> bool:
        """Run `body`, and go on from wherever it ends or jumps to the label."""
        block, self._edges[label] = ir.Block(), []
        self.emit(block)
        with self.inside(block.body):
            if self._run(body):
                self._edges[label].append(_Edge(self.block, self._values))
        if not (edges := self._usual_among(self._edges.pop(label))):
            return False
        jumps = [ir.Jump(block) for _ in edges]
        for edge, jump in zip(edges, jumps, strict=True):
            edge.code.append(jump)
        self._values = dict(edges[0].values) if edges[1:] else edges[0].values
        for key in _differing(edges):
            found = [self._value_in(edge.values, key) for edge in edges]
            first, *others = (x for x in found if x is not None)
            is_same = all(_is_same(first, x) for x in others)
            self._values[key] = merged = first if is_same else Var(first.dtype)
            for jump, value in zip(jumps, found, strict=True):
                if not is_same and isinstance(merged, Var) and value is not None:
                    jump.body.append(ir.Compute(merged, "copy", (value,)))
        return True

    def _usual_among(self, edges: list[_Edge]) -> list[_Edge]:
        """A path is given up if it sets a flag against the guess, where another keeps to it."""
        for key in filter(self._expected.__contains__, _differing(edges)):
            known = [(x, y.item()) for x in edges if isinstance(y := x.values.get(key), np.generic)]
            unusual = [edge for edge, value in known if value not in self._expected[key]]
            for edge in unusual if len(unusual) < len(known) else ():
                edge.code.append(ir.Fault(_UNUSUAL))
                edges = [other for other in edges if other is not edge]
        return edges


def _differing(edges: list[_Edge]) -> dict[Var | Element, None]:
    found: dict[Var | Element, None] = {}
    for _, other in edges[1:]:
        first = edges[0].values
        found |= {key: None for key, value in other.items() if first.get(key) is not value}
        found |= {key: None for key in first if key not in other}
    return found


def _copied_to(body: Body, guess: Guess) -> dict[Var | Element, set[object]]:
    """The guesses for the elements in which each variable's value may end up unchanged."""
    sources: defaultdict[Var, list[Atom]] = defaultdict(list)
    pending: list[tuple[Atom, object]] = []
    for statement in ir.walk(body):
        if isinstance(statement, ir.Compute) and statement.op in ("copy", "cast"):
            sources[statement.target].append(statement.args[0])
        elif isinstance(statement, ir.Store):
            element = _element(statement.memory, statement.index)
            pending += [(statement.value, guess[element].item())] if element in guess else []
    expected: defaultdict[Var | Element, set[object]] = defaultdict(set)
    for atom, value in pending:
        if isinstance(atom, Var) and value not in expected[atom]:
            expected[atom].add(value)
            pending += ((source, value) for source in sources[atom])
    return dict(expected)


def _element(memory: Memory, index: Atom) -> Element | None:
    return None if isinstance(index, Var) else Element(memory, int(index))


def _is_state(key: Var | Element) -> TypeGuard[Element]:
    return isinstance(key, Element) and key.memory.role == "state"


def _is_same(a: Atom, b: Atom | None) -> bool:
    if isinstance(a, np.generic) and isinstance(b, np.generic):
        return a.tobytes() == b.tobytes()
    return a is b
