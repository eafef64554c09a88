"""`assert`, `raise` and `try`. An exception is its class and the text of its message."""

from __future__ import annotations

import ast
from functools import partial
from typing import Any, TypeGuard

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.objects import formatting, objects
from vecgpu.compiler.objects.operators import template
from vecgpu.compiler.syntax import expressions, statements
from vecgpu.compiler.tracing.loops import Checkpoint
from vecgpu.compiler.tracing.scopes import Scope, store_name
from vecgpu.compiler.tracing.trace import Label, Trace, temporarily
from vecgpu.compiler.values.kinds import Keywords, Raised, Value
from vecgpu.introspect import records
from vecgpu.introspect.plain import MISSING


def is_class(value: Value) -> TypeGuard[type[BaseException]]:
    return isinstance(value, type) and issubclass(value, BaseException)


def construct(
    trace: Trace, cls: type[BaseException], args: list[Value], kwargs: Keywords
) -> Raised:
    """`__init__` runs for its effects and its errors. The fields that it sets are not kept."""
    hooks = [type(cls).__call__, *(getattr(cls, name, None) for name in records.MAGIC)]
    # Given an error number, `OSError` picks a subclass.
    if any(map(objects.is_written, hooks)) or (cls is OSError and len(args) > 1):
        reason = f"Kernels cannot construct this `{cls.__name__}`"
        raise Unsupported(reason, "Use a plain exception")
    objects.construct(trace, cls, args, kwargs)
    return Raised(cls, ", ".join(map(template, args)))


def run_assert(trace: Trace, scope: Scope, node: ast.Assert) -> None:
    if __debug__:
        failed = trace.negate(expressions.condition(trace, scope, node.test))
        message = partial(_message, trace, scope, node.msg) if node.msg else str
        trace.leave_if(failed, lambda: trace.throw(AssertionError, message()))


def _message(trace: Trace, scope: Scope, node: ast.expr) -> str:
    """A message's text. Where it cannot be worked out, its source will do."""
    checkpoint = Checkpoint(trace)
    try:
        with trace.handling(), formatting.in_message():
            return template(expressions.evaluate(trace, scope, node), ast.unparse(node))
    except Unsupported:
        if trace.handlers:
            raise
        checkpoint.restore()
        return ast.unparse(node)


def run_raise(trace: Trace, scope: Scope, node: ast.Raise) -> None:
    def throw(*given: Value) -> None:
        raised, *cause = (construct(trace, x, [], {}) if is_class(x) else x for x in given)
        if not isinstance(raised, Raised) or not all(isinstance(x, Raised | None) for x in cause):
            raise Unsupported("Kernels can raise only an exception that they construct")
        trace.throw(raised.kind, (named or raised).message)

    if node.exc is None and not scope.handling:
        raise Unsupported("A bare `raise` must be in an `except` block")
    checkpoint = Checkpoint(trace)
    named = node.exc and _as_written(trace, scope, node.exc)
    checkpoint.restore()
    try:
        with trace.handling():
            parts = [expressions.evaluate(trace, scope, x) for x in (node.exc, node.cause) if x]
            trace.dispatch(throw, *(parts or [scope.handling]))
    except Unsupported:
        if trace.handlers or not named:
            raise
        # The copy stops here in any case.
        checkpoint.restore()
        trace.throw(named.kind, named.message)


def _as_written(trace: Trace, scope: Scope, node: ast.expr) -> Raised | None:
    """The class that a `raise` names, with the source of its message's run-time parts."""
    callee, args = (node.func, node.args) if isinstance(node, ast.Call) else (node, [])
    if not is_class(kind := expressions.evaluate(trace, scope, callee)):
        return None
    return Raised(kind, ", ".join(_message(trace, scope, arg) for arg in args))


def run_try(trace: Trace, scope: Scope, node: ast.Try) -> None:
    caught = partial(_caught, trace, scope)

    def guarded(finished: Label, thrown: Label) -> None:
        kinds = tuple(caught(x) if _is_fixed(scope, x) else BaseException for x in node.handlers)
        with trace.diverting(kinds, thrown):
            statements.execute(trace, scope, node.body)
        statements.execute(trace, scope, node.orelse)
        trace.jump(finished)

    def handle(finished: Label, raised: Raised) -> None:
        handler = next((x for x in node.handlers if issubclass(raised.kind, caught(x))), None)
        if handler is None:
            trace.throw(raised.kind, raised.message)
        checkpoint = Checkpoint(trace)
        if handler.name:
            store_name(trace, scope, handler.name, raised)
        try:
            with temporarily(scope, handling=raised):
                statements.execute(trace, scope, handler.body)
            trace.jump(finished)
        finally:
            # However the handler is left, Python unsets its name.
            name = handler.name and (scope.holder_of(handler.name), handler.name)
            for edge in checkpoint.later_edges():
                if name in edge.flow.slots:
                    edge.flow.slots[name] = MISSING

    def whole(finished: Label) -> None:
        trace.dispatch(partial(handle, finished), trace.region(partial(guarded, finished)))

    trace.region(whole)


def _is_fixed(scope: Scope, handler: ast.ExceptHandler) -> bool:
    """Whether a clause only names globals, and so is the same before the body as after it."""
    return all(
        isinstance(node, ast.Attribute | ast.Tuple | ast.Load)
        or (isinstance(node, ast.Name) and not scope.holder_of(node.id))
        for node in (ast.walk(handler.type) if handler.type else ())
    )


def _caught(trace: Trace, scope: Scope, handler: ast.ExceptHandler) -> Any:
    if handler.type is None:
        return BaseException
    kinds = trace.narrowed(expressions.evaluate(trace, scope, handler.type))
    if not all(map(is_class, kinds if type(kinds) is tuple else [kinds])):
        with trace.at_line(handler.lineno):
            raise Unsupported("An `except` clause must name exception classes")
    return kinds
