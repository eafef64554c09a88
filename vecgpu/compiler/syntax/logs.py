"""Attributes that `reset` and `step` only write. With opt-in, a kernel does not keep them.

That they are never read is judged from the source. If that misses a read, it does not compile.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from types import FunctionType

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.tracing.scopes import Scope
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import OwnedObject, Value, kind_of
from vecgpu.compiler.values.source import definition_of
from vecgpu.introspect.owned import name_of
from vecgpu.introspect.plain import MISSING, Dropped

_EMPTY = ("[]", "list()")


def changed_by(node: ast.AST) -> ast.Attribute | None:
    """`self.log`, in the statement `self.log.append(item)` or `self.log.clear()`."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Attribute(ast.Name()) as log, method), args, [])):
            return log if (method, len(args)) in (("append", 1), ("clear", 0)) else None
    return None


def is_log(trace: Trace, scope: Scope, holder: Value, name: str) -> bool:
    """Whether an attribute is a list that is only emptied and added to, under its one name."""
    if not isinstance(holder, OwnedObject):
        return False
    subject = trace.captures.subject
    known = name_of(holder.path, name), trace.captures.owned_objects, trace.captures.heap
    allowed: set[ast.AST | None] = set()
    for node in nodes_run(trace, scope.function):
        match node:
            case ast.Expr(ast.Call(ast.Attribute(log, "clear"))):
                allowed.add(log)
            case ast.Assign([log], value) | ast.AnnAssign(log, _, value) if value:
                allowed.add(log if ast.unparse(value) in _EMPTY else None)
            case ast.Attribute(attr=found) if found == name and node not in allowed:
                return False
        allowed.add(changed_by(node))
    first = subject.values(*known)[0]
    if subject.has_alias(*known):
        return False
    is_unset = first is None or first is MISSING
    return not hasattr(kind_of(holder), name) and (is_unset or type(first) in (list, Dropped))


def is_unread(trace: Trace, scope: Scope, holder: Value, name: str) -> bool:
    return isinstance(holder, OwnedObject) and not any(
        isinstance(node, ast.Attribute) and node.attr == name and isinstance(node.ctx, ast.Load)
        for node in nodes_run(trace, scope.function)
    )


def dropped(trace: Trace, name: str) -> Dropped:
    trace.captures.require_opt_in(
        f"`self.{name}`, which `reset` and `step` never read, is dropped: reading it is an error"
    )
    return Dropped(name)


def nodes_run(trace: Trace, *others: FunctionType) -> Iterator[ast.AST]:
    """The nodes of every method that `reset` and `step` may run, parents first."""
    functions, names = list(others), {"reset", "step"}
    functions += [function for name in names for function in _methods(trace, name)]
    for function in functions:
        try:
            nodes = list(ast.walk(definition_of(function)))
        except Unsupported:
            continue
        yield from nodes
        for name in {node.attr for node in nodes if isinstance(node, ast.Attribute)} - names:
            names.add(name)
            functions += _methods(trace, name)


def _methods(trace: Trace, name: str) -> list[FunctionType]:
    bases = [base for x in trace.captures.owned_objects for base in x.cls.__mro__]
    members = [vars(base)[name] for base in bases if name in vars(base)]
    found = [inspect.unwrap(getattr(member, "fget", member)) for member in members]
    return [function for function in found if isinstance(function, FunctionType)]
