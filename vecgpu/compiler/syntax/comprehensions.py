"""Comprehensions and generators, as streams of items."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.objects import dicts, lists, sets, unordered
from vecgpu.compiler.objects.iteration import Pace, Visit, each, gathered, keep_if
from vecgpu.compiler.syntax import expressions, statements
from vecgpu.compiler.tracing.scopes import Comprehension, Scope, assigned_names
from vecgpu.compiler.tracing.trace import Iterating, Trace, temporarily
from vecgpu.compiler.values import kinds
from vecgpu.compiler.values.kinds import Stream, Value

_CONSUMER = "<consumer>"


def comprehend(trace: Trace, scope: Scope, node: Comprehension, consumer: Value = None) -> Value:
    """`consumer` is the builtin that gets it, if that can take the items in any order."""
    first = expressions.evaluate(trace, scope, node.generators[0].iter)
    is_of_set = consumer is not None and unordered.is_unordered(trace, first)
    stream = _stream(trace, scope, node, sets.members(trace, first) if is_of_set else first)
    match node:
        case ast.GeneratorExp():
            scope.capture()
            return (unordered.Items if is_of_set else kinds.Iterator)(stream)
        case ast.ListComp() if is_of_set:
            items = unordered.Items(stream)
            return unordered.consume(trace, list, items) if consumer is len else items
        case ast.ListComp():
            return gathered(trace, stream, trace.new_list(()), partial(lists.push, trace))
        case ast.SetComp():
            return sets.of(trace, stream)
    return gathered(trace, stream, trace.new_dict({}), partial(_put, trace))


def _put(trace: Trace, cell: kinds.Dict, pair: Value) -> None:
    assert isinstance(pair, tuple)
    dicts.put(trace, cell, pair[0], pair[1])


def _taking_turns(trace: Trace, producer: Callable[[Visit, Pace], None], is_lazy: bool) -> Stream:
    """A generator's lines and its consumer's take turns, each with its own call stack."""
    created_at = trace.stack[:]

    def run(visit: Visit, pace: Pace) -> None:
        consumed_at, consumer, handlers = trace.stack[:], trace.iterating, len(trace.handlers)

        def take(item: Value) -> None:
            if len(trace.handlers) > handlers:
                raise Unsupported("Kernels cannot `yield` within `try`")
            with trace.standing_at(consumed_at), temporarily(trace, iterating=consumer):
                visit(item)

        own = Iterating(True, handlers) if is_lazy else consumer
        with trace.standing_at(created_at), temporarily(trace, iterating=own):
            producer(take, pace)

    return Stream(run)


def _stream(trace: Trace, scope: Scope, node: Comprehension, first: Value) -> Stream:
    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    names = assigned_names([loop.target for loop in node.generators])
    clauses: list[ast.comprehension | ast.expr] = []
    for loop in node.generators:
        clauses += [loop, *loop.ifs]

    def run(visit: Visit, pace: Pace) -> None:
        inner = Scope(scope.function, names, scope)
        value_of = partial(expressions.evaluate, trace, inner)

        def level(depth: int) -> None:
            if depth == len(clauses):
                item = tuple(map(value_of, parts))
                return visit(item if len(item) > 1 else item[0])
            clause, rest = clauses[depth], partial(level, depth + 1)
            if isinstance(clause, ast.expr):
                return keep_if(trace, expressions.condition(trace, inner, clause), rest, pace)

            def one_round(item: Value) -> None:
                statements.assign(trace, inner, clause.target, item)
                rest()

            each(trace, value_of(clause.iter) if depth else first, one_round, pace)

        level(0)
        inner.close(trace)

    return _taking_turns(trace, run, is_lazy=isinstance(node, ast.GeneratorExp))


def is_generator(nodes: Sequence[ast.AST]) -> bool:
    return any(
        isinstance(node, ast.Yield | ast.YieldFrom) or is_generator([*ast.iter_child_nodes(node)])
        for node in nodes
        if not isinstance(node, ast.FunctionDef | ast.Lambda)
    )


def generator(trace: Trace, scope: Scope, body: Callable[[], object]) -> Value:
    """What a call of a generator function returns. `body` runs the function."""

    def run(visit: Visit, pace: Pace) -> None:
        trace.flow.slots[scope, _CONSUMER] = visit
        with temporarily(pace, rounds=math.inf):
            body()
        del trace.flow.slots[scope, _CONSUMER]

    return kinds.Iterator(_taking_turns(trace, run, is_lazy=True))


def produce(trace: Trace, scope: Scope, node: ast.Yield | ast.YieldFrom) -> None:
    value = expressions.evaluate(trace, scope, node.value) if node.value else None
    take = cast(Visit, trace.flow.slots[scope, _CONSUMER])
    if isinstance(node, ast.Yield):
        take(value)
    else:
        each(trace, value, take, Pace())
