"""What is left to Python beyond single statements: whole attributes, and lines blamed later."""

from __future__ import annotations

import ast
from dataclasses import replace

from vecgpu.compiler.diagnostics import (
    AlwaysExits,
    NeedsReferences,
    NotConstant,
    TooLarge,
    Unsupported,
    UnsupportedAlias,
)
from vecgpu.compiler.env import layout, state_checks
from vecgpu.compiler.env.program import Rearranged, Request
from vecgpu.compiler.env.state import Phase
from vecgpu.compiler.syntax.logs import nodes_run
from vecgpu.compiler.tracing.captures import Captures
from vecgpu.compiler.tracing.inferred_types import InferredType
from vecgpu.compiler.tracing.trace import Caught, Trace
from vecgpu.compiler.values.flow import Flow
from vecgpu.compiler.values.kinds import Value
from vecgpu.introspect import owned

_MOST_LATE_EXITS = 8
_BLIND_FUNCTIONS = ("super", "type", "isinstance", "hasattr")
_ORDER_FREE_METHODS = ("add", "clear", "discard", "remove", "update", "isdisjoint", "issubset")


def retried(request: Request) -> Caught:
    """What must not become an exit, since another attempt may compile it."""
    if not request.takes_exits:
        return Unsupported
    ways = {NotConstant: request.pins, UnsupportedAlias: request.keeps_objects}
    return TooLarge, NeedsReferences, *(kind for kind, is_tried in ways.items() if not is_tried)


def leaving_more(request: Request, why: Unsupported) -> Request | None:
    """For a problem that is found only after its line has been traced."""
    if isinstance(why, AlwaysExits) or len(request.exit_lines) >= _MOST_LATE_EXITS:
        return None
    if name := why.attribute:
        if owned.is_hidden(name) or name in request.only_in_python:
            return None
        if name in request.types.stored.inferred_types:
            raise Rearranged
        if name in request.in_python:
            return replace(request, only_in_python=request.only_in_python | {name})
        return replace(request, in_python=request.in_python | {name: why})
    # Too large a reset is left to Python as a whole.
    if isinstance(why, TooLarge) and why.method != "reset":
        return None
    places = why.stack[:1] if isinstance(why, TooLarge) else why.stack[-1:]
    lines = {(at.file, at.line): why for at in places}
    is_new = lines.keys() - request.exit_lines.keys()
    return replace(request, exit_lines=request.exit_lines | lines) if is_new else None


def can_store(captures: Captures, name: str, value: Value, flow: Flow) -> bool:
    inferred = InferredType(always_varies=True)
    try:
        inferred.absorb(value, flow)
        state_checks.check_objects(captures, name, inferred)
        layout.lay_out(name, inferred)
    except Unsupported:
        return False
    return True


def check_write(request: Request, trace: Trace, name: str, value: Value) -> None:
    why, is_barred = request.in_python.get(name), name in request.only_in_python
    if why and (is_barred or not can_store(trace.captures, name, value, trace.flow)):
        raise Unsupported(why.reason, why.fix)


def check_sets(trace: Trace, stored: Phase) -> None:
    """A set that has been in a kernel comes back in another order, which an exit could see."""
    for name, inferred in stored.inferred_types.items():
        has_set = any(x.signature.family == "set" for x in inferred.all_variants())
        if has_set and _may_show_order(trace, str(name)):
            raise Unsupported(
                f"Code that runs in Python may depend on the order of the set in `self.{name}`",
                "Use a list or a dict, or read it through `sorted`",
                attribute=str(name),
            )


def _may_show_order(trace: Trace, full_name: str) -> bool:
    """Code that is not looked at may do so, if it is handed an object that leads to the set."""
    *path, name = full_name.split(".")
    holders = {"self", "env", "unwrapped", *path}
    harmless: set[ast.AST] = set()
    nodes = list(nodes_run(trace))
    followed = {*_BLIND_FUNCTIONS, *(x.name for x in nodes if isinstance(x, ast.FunctionDef))}
    for node in nodes:
        match node:
            case ast.Compare(comparators=[other]) | ast.UnaryOp(operand=other):
                harmless.add(other)
            case ast.If(test=other) | ast.While(test=other):
                harmless.add(other)
            case ast.Call(ast.Name("len" | "bool" | "sorted" | "min" | "max"), [other], []):
                harmless.add(other)
            case ast.Call(ast.Attribute(other, method)) if method in _ORDER_FREE_METHODS:
                harmless.add(other)
            case ast.Call(ast.Name(callee) | ast.Attribute(attr=callee)) if callee not in followed:
                given = [*node.args, *(keyword.value for keyword in node.keywords)]
                if any(ast.unparse(x).rpartition(".")[2] in holders for x in given):
                    return True
            case ast.Attribute(attr=found, ctx=ast.Load()) if found == name:
                if node not in harmless:
                    return True
    return False
