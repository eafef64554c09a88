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
from vecgpu.introspect.objects import held_by
from vecgpu.introspect.records import fields_of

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
    """Code that is not looked at may do so, once anything that leads to the set is passed on."""
    nodes = list(nodes_run(trace))
    holders, closed = _names_leading_to(trace.captures, full_name, nodes)
    harmless: set[ast.AST | None] = set()
    for node in nodes:
        match node:
            case ast.Compare(left, _, [other]):
                harmless |= {left, other}
            case ast.UnaryOp(operand=other) | ast.If(test=other) | ast.While(test=other):
                harmless.add(other)
            case ast.Call(ast.Name("len" | "bool" | "sorted" | "min" | "max"), [other], []):
                harmless.add(other)
            case ast.Call(ast.Attribute(other, method)) if method in _ORDER_FREE_METHODS:
                harmless.add(other)
            case ast.Call(ast.Name(callee), given) if callee in _BLIND_FUNCTIONS:
                harmless.update(given)
            case ast.FunctionDef(name) if name in holders:  # a property, such as `unwrapped`
                harmless.update(x.value for x in ast.walk(node) if isinstance(x, ast.Return))
            case ast.Name(name, ast.Load()) if name in holders and node not in harmless:
                return True
            case ast.Attribute(base, name, context):
                if getattr(base, "attr", None) not in closed:
                    harmless.add(base)
                is_read = isinstance(context, ast.Load) and node not in harmless
                if is_read and (name in holders or name in closed):
                    return True
    return False


def _names_leading_to(
    captures: Captures, full_name: str, nodes: list[ast.AST]
) -> tuple[set[str], set[str]]:
    """Those of owned objects, whose methods are among the nodes, and those of anything else."""
    holders, closed = {"self", "unwrapped"}, {"__dict__", full_name.rpartition(".")[2]}
    functions = [x for x in nodes if isinstance(x, ast.FunctionDef)]
    nested = {x for outer in functions for x in ast.walk(outer) if x is not outer}
    for x in functions:
        if x not in nested and "staticmethod" not in map(ast.unparse, x.decorator_list):
            holders.update(first.arg for first in (*x.args.posonlyargs, *x.args.args)[:1])
    owner = owned.locate(captures.env, owned.path_of(full_name))
    things = [owned.locate(captures.env, x.path) for x in captures.owned_objects]
    known = set(map(id, things))
    for name, value in (field for thing in things for field in fields_of(thing).items()):
        if any(x is owner for x in held_by([value])):
            (holders if id(value) in known else closed).add(name)
    return holders, closed
