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
from vecgpu.compiler.tracing.trace import Iterating, Trace
from vecgpu.compiler.values import kinds
from vecgpu.compiler.values.kinds import Stream, Value

_CONSUMER = "<consumer>"


def comprehend(
    trace: Trace, scope: Scope, node: Comprehension, in_any_order: bool = False
) -> Value:
    first = expressions.evaluate(trace, scope, node.generators[0].iter)
    is_of_set = in_any_order and unordered.is_unordered(trace, first)
    stream = _stream(trace, scope, node, sets.members(trace, first) if is_of_set else first)
    match node:
        case ast.GeneratorExp():
            scope.capture()
            return (unordered.Items if is_of_set else kinds.Iterator)(stream)
        case ast.ListComp():
            return gathered(trace, stream, trace.new_list(()), partial(lists.push, trace))
        case ast.SetComp():
            return sets.of(trace, stream)
    return gathered(trace, stream, trace.new_dict({}), partial(_put, trace))


def _put(trace: Trace, cell: kinds.Dict, pair: Value) -> None:
    assert isinstance(pair, tuple)
    dicts.put(trace, cell, pair[0], pair[1])


def _stream(trace: Trace, scope: Scope, node: Comprehension, first: Value) -> Stream:
    created_at = trace.stack[:]
    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    names = assigned_names([clause.target for clause in node.generators])

    # A generator's lines and its consumer's take turns.
    def run(visit: Visit, pace: Pace) -> None:
        inner, consumed_at = Scope(scope.function, names, scope), trace.stack[:]
        value_of, consumer = partial(expressions.evaluate, trace, inner), trace.iterating
        is_lazy = isinstance(node, ast.GeneratorExp)
        own = Iterating(True, len(trace.handlers)) if is_lazy else consumer

        def level(depth: int) -> None:
            if depth == len(node.generators):
                item = tuple(map(value_of, parts))
                with trace.standing_at(consumed_at), trace.within(consumer):
                    return visit(item if len(item) > 1 else item[0])
            clause = node.generators[depth]

            def one_round(item: Value) -> None:
                statements.assign(trace, inner, clause.target, item)
                passing(clause.ifs, partial(level, depth + 1))

            each(trace, value_of(clause.iter) if depth else first, one_round, pace)

        def passing(filters: list[ast.expr], action: Callable[[], None]) -> None:
            if not filters:
                return action()
            test = expressions.condition(trace, inner, filters[0])
            keep_if(trace, test, partial(passing, filters[1:], action), pace)

        with trace.standing_at(created_at), trace.within(own):
            level(0)
        inner.close(trace)

    return Stream(run)


def is_generator(nodes: Sequence[ast.AST]) -> bool:
    return any(
        isinstance(node, ast.Yield | ast.YieldFrom) or is_generator([*ast.iter_child_nodes(node)])
        for node in nodes
        if not isinstance(node, ast.FunctionDef | ast.Lambda)
    )


def generator(trace: Trace, scope: Scope, body: Callable[[], object]) -> Value:
    """What a call of a generator function returns. `body` runs the function."""
    created_at = trace.stack[:]

    def run(visit: Visit, pace: Pace) -> None:
        consumed_at, consumer, handlers = trace.stack[:], trace.iterating, len(trace.handlers)

        def take(item: Value) -> None:
            if len(trace.handlers) > handlers:
                raise Unsupported("Kernels cannot `yield` within `try`")
            with trace.standing_at(consumed_at), trace.within(consumer):
                visit(item)

        trace.flow.slots[scope, _CONSUMER] = take
        outer, pace.rounds = pace.rounds, math.inf
        try:
            with trace.standing_at(created_at), trace.within(Iterating(True, handlers)):
                body()
        finally:
            pace.rounds = outer
        del trace.flow.slots[scope, _CONSUMER]

    return kinds.Iterator(Stream(run))


def produce(trace: Trace, scope: Scope, node: ast.Yield | ast.YieldFrom) -> None:
    value = expressions.evaluate(trace, scope, node.value) if node.value else None
    take = cast(Visit, trace.flow.slots[scope, _CONSUMER])
    if isinstance(node, ast.Yield):
        take(value)
    else:
        each(trace, value, take, Pace())
