"""Executes statement nodes."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import EndlessLoop, Unsupported
from vecgpu.compiler.objects import attributes, boxing, lists, rngs, subscripts
from vecgpu.compiler.objects.iteration import Pace, each, unpacked
from vecgpu.compiler.objects.operators import OPERATORS, operate_in_place
from vecgpu.compiler.syntax import (
    comprehensions,
    exceptions,
    expressions,
    logs,
    patterns,
    set_loops,
)
from vecgpu.compiler.tracing import schemas, scopes
from vecgpu.compiler.tracing.loops import Checkpoint, loop_forever
from vecgpu.compiler.tracing.scopes import Scope, store_name
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Label, Trace, temporarily
from vecgpu.compiler.values.boxes import Box
from vecgpu.compiler.values.kinds import Array, Dict, List, Ref, Text, Value, kind_of
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.introspect.plain import MISSING

PEELED_WHILE_ROUNDS = 4
MAX_WHILE_ROUNDS = 10_000_000
ENDLESS = f"`while` loops ran for more than {MAX_WHILE_ROUNDS:,} rounds in one call"


def execute(trace: Trace, scope: Scope, block: list[ast.stmt]) -> None:
    for node in block:
        with trace.at_line(node.lineno):
            trace.count_statement()
            trace.or_exit(partial(_execute, trace, scope, node))


def _execute(trace: Trace, scope: Scope, node: ast.stmt) -> None:
    value_of = partial(expressions.evaluate, trace, scope)
    match node:
        case ast.Expr(ast.Yield() | ast.YieldFrom() as produced):
            comprehensions.produce(trace, scope, produced)
        case ast.Expr():
            if not _is_dropped(trace, scope, node):
                value_of(node.value)
        case ast.Assign():
            value = value_of(node.value)
            if isinstance(node.value, ast.List | ast.ListComp) and isinstance(
                node.targets[0], ast.Attribute
            ):
                boxing.box_items(trace, value)
            for target in node.targets:
                assign(trace, scope, target, value)
        case ast.AnnAssign():
            if node.value:
                assign(trace, scope, node.target, value_of(node.value))
        case ast.AugAssign():
            _augment(trace, scope, node)
        case ast.Return():
            value = value_of(node.value) if node.value else None
            scope.close(trace)
            assert scope.exit is not None
            trace.jump(scope.exit, value)
        case ast.If():
            test = expressions.condition(trace, scope, node.test)
            run = partial(execute, trace, scope)
            trace.branch(test, partial(run, node.body), partial(run, node.orelse))
        case ast.Match():
            subject, run = value_of(node.subject), partial(execute, trace, scope)
            takes = partial(patterns.takes, trace, scope)
            cases = [(partial(takes, c, subject), partial(run, c.body)) for c in node.cases]
            trace.switch(cases, lambda: None)
        case ast.For():
            _for(trace, scope, node)
        case ast.While():
            _with_else(trace, scope, node, partial(_while, trace, scope, node))
        case ast.Break() | ast.Continue():
            trace.jump(scope.loop[isinstance(node, ast.Continue)])
        case ast.Assert():
            exceptions.run_assert(trace, scope, node)
        case ast.Raise():
            exceptions.run_raise(trace, scope, node)
        case ast.Try() if not node.finalbody:
            exceptions.run_try(trace, scope, node)
        case ast.FunctionDef() if not node.decorator_list:
            store_name(trace, scope, node.name, expressions.closure(trace, scope, node))
        case ast.Delete():
            for target in node.targets:
                _delete(trace, scope, target)
        case ast.With() if all(_only_silences(trace, scope, item) for item in node.items):
            execute(trace, scope, node.body)
        case ast.Pass():
            pass
        case ast.Nonlocal() if all(map(scope.holder_of, node.names)):
            pass
        case ast.Global():
            pass  # an assignment to the name is unsupported where it stands
        case ast.Nonlocal():
            raise scopes.shared_name(node.names[0])
        case ast.Import() | ast.ImportFrom():
            scopes.run_import(trace, scope, node)
        case _:
            keyword = "finally" if isinstance(node, ast.Try) else ast.unparse(node).split()[0]
            raise Unsupported(f"Kernels do not support `{keyword}` here")


def assign(trace: Trace, scope: Scope, target: ast.expr, value: Value) -> None:
    value_of = partial(expressions.evaluate, trace, scope)
    match target:
        case ast.Name():
            store_name(trace, scope, target.id, value)
        case ast.Attribute():
            holder = expressions.holder(trace, scope, target.value)
            has_text = any(isinstance(case, Text) for _, case in cases_of(value, trace.flow))
            if has_text and logs.is_unread(trace, scope, holder, target.attr):
                value = logs.dropped(trace, target.attr)
            attributes.set_attribute(trace, holder, target.attr, value)
        case ast.Subscript():
            holder = expressions.holder(trace, scope, target.value)
            subscripts.set_item(trace, holder, value_of(target.slice), value)
        case ast.Tuple() | ast.List():
            items = trace.dispatch(partial(_shares, trace, target.elts), value)
            assert isinstance(items, tuple)
            for part, item in zip(target.elts, items, strict=True):
                assign(trace, scope, part, item)
        case ast.Starred():
            assign(trace, scope, target.value, value)


def _delete(trace: Trace, scope: Scope, target: ast.expr) -> None:
    match target:
        case ast.Name():
            expressions.evaluate(trace, scope, target)
            assign(trace, scope, target, MISSING)
        case ast.Subscript():
            holder = expressions.holder(trace, scope, target.value)
            key = expressions.evaluate(trace, scope, target.slice)
            trace.dispatch(partial(subscripts.deleter, trace), holder, key)
        case _:
            raise Unsupported("Kernels delete only names and items", "Set it to `None`")


def _only_silences(trace: Trace, scope: Scope, item: ast.withitem) -> bool:
    """Whether a context only decides about warnings, which kernels drop."""
    call, value_of = item.context_expr, partial(expressions.evaluate, trace, scope)
    if item.optional_vars or not isinstance(call, ast.Call) or call.args:
        return False
    modes = (value_of(keyword.value) for keyword in call.keywords)
    return value_of(call.func) is np.errstate and all(x in ("ignore", "warn") for x in modes)


def _is_dropped(trace: Trace, scope: Scope, node: ast.Expr) -> bool:
    """Skip an addition to a log that is never read. Without opt-in, it is kept if it can be."""
    log = logs.changed_by(node)
    if log is None:
        return False
    holder = expressions.evaluate(trace, scope, log.value)
    if not logs.is_log(trace, scope, holder, log.attr):
        return False
    assert isinstance(node.value, ast.Call)
    checkpoint = Checkpoint(trace)
    items = [expressions.evaluate(trace, scope, item) for item in node.value.args]
    if not trace.captures.has_opted_in and schemas.covering(items, trace.flow):
        checkpoint.restore()
        return False
    attributes.set_attribute(trace, holder, log.attr, logs.dropped(trace, log.attr))
    return True


def _shares(trace: Trace, targets: list[ast.expr], value: Value) -> tuple[Value, ...]:
    """What each target of an unpacking gets."""
    is_varying = isinstance(value, List) and not lists.is_fixed(trace, value)
    if is_varying and not any(isinstance(target, ast.Starred) for target in targets):
        misfit = trace.op("ne", atom_of(lists.length(trace, value)), len(targets))
        trace.throw_if(misfit, ValueError, f"cannot unpack this list into {len(targets)}")
        return tuple(lists.get(trace, value, at) for at in range(len(targets)))
    items = unpacked(trace, value)
    spare = len(items) - len(targets)
    for at, target in enumerate(targets):
        if isinstance(target, ast.Starred) and spare >= -1:
            end = at + spare + 1
            return (*items[:at], trace.new_list(items[at:end]), *items[end:])
    if spare:
        trace.throw(ValueError, f"cannot unpack {len(items)} values into {len(targets)}")
    return items


def _augment(trace: Trace, scope: Scope, node: ast.AugAssign) -> None:
    value_of = partial(expressions.evaluate, trace, scope)
    op, target = OPERATORS[type(node.op)], node.target

    def updated(old: Value) -> Value:
        return operate_in_place(trace, op, old, value_of(node.value))

    if isinstance(target, ast.Name):
        assign(trace, scope, target, updated(value_of(target)))
        return
    holder = expressions.holder(trace, scope, target.value)
    if isinstance(target, ast.Attribute):

        def update_field(case: Value) -> None:
            old = attributes.get_attribute(trace, case, target.attr)
            attributes.set_attribute(trace, case, target.attr, updated(old))

        # Class by class, so that a field that is written in place stays that object's.
        has_references = any(isinstance(x, Ref) for _, x in cases_of(holder, trace.flow))
        trace.dispatch(update_field, holder) if has_references else update_field(holder)
        return

    def update_item(key: Value) -> None:
        old = subscripts.get_item(trace, holder, key, to_write=True)
        new = updated(old)
        cases = cases_of(old, trace.flow)
        is_box = all(kind_of(x) is Box for _, x in cases_of(holder, trace.flow))
        is_builtin = is_box or isinstance(holder, List | Dict)
        if is_builtin and all(isinstance(x, Array | List) for _, x in cases):
            return  # it has changed in place
        # A call might remove the item meanwhile.
        is_there = not any(isinstance(part, ast.Call) for part in ast.walk(node.value))
        subscripts.set_item(trace, holder, key, new, was_read=is_there)

    # Key by key, so that one entry's type does not spread to the others.
    trace.dispatch(update_item, expressions.key_of(trace, scope, target))


# Loops


def _with_else(
    trace: Trace, scope: Scope, node: ast.For | ast.While, rounds: Callable[[Label, Label], None]
) -> None:
    """`rounds` gets the labels for `break` and for running out."""

    def whole_loop(broken: Label) -> None:
        trace.region(partial(rounds, broken))
        execute(trace, scope, node.orelse)

    trace.region(whole_loop)


def _round(trace: Trace, scope: Scope, body: list[ast.stmt], broken: Label, copies: int) -> None:
    def run(continued: Label) -> None:
        loop, unrolled = (broken, continued), trace.unrolled * copies
        with temporarily(scope, loop=loop), temporarily(trace, unrolled=unrolled):
            execute(trace, scope, body)

    trace.region(run)


def _for(trace: Trace, scope: Scope, node: ast.For) -> None:
    def rounds(broken: Label, finished: Label) -> None:
        def one_round(item: Value) -> None:
            assign(trace, scope, node.target, item)
            _round(trace, scope, node.body, broken, 1)

        each(trace, iterable, one_round, Pace())

    iterable = expressions.evaluate(trace, scope, node.iter)
    if not set_loops.marks(trace, scope, node, iterable):
        rngs.holding(trace, iterable, partial(_with_else, trace, scope, node, rounds))


def _while(trace: Trace, scope: Scope, node: ast.While, broken: Label, finished: Label) -> None:
    def must_go_on() -> bool:
        test = expressions.condition(trace, scope, node.test)
        is_certain = trace.known(test)
        trace.leave_if(trace.negate(test), partial(trace.jump, finished))
        return bool(is_certain)

    def body() -> None:
        rounds = trace.op("add", trace.copy(trace.while_rounds), 1)
        trace.move(trace.while_rounds, rounds)
        trace.fault_if(trace.op("lt", MAX_WHILE_ROUNDS, rounds), EndlessLoop, ENDLESS)
        _round(trace, scope, node.body, broken, 1)
        must_go_on()

    # Rounds that are certain to run are peeled: what they rebind then has no alias after the loop.
    is_endless = isinstance(node.test, ast.Constant)
    to_peel = 0 if is_endless else PEELED_WHILE_ROUNDS // trace.unrolled + 1
    while must_go_on() and to_peel:
        _round(trace, scope, node.body, broken, PEELED_WHILE_ROUNDS)
        to_peel -= 1
    loop_forever(trace, body)
