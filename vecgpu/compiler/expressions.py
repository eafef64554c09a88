"""Evaluates expression nodes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from vecgpu.compiler import attributes, calls, operators, statements, subscripts
from vecgpu.compiler.casts import to_index
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.iteration import keys_of, unpacked
from vecgpu.compiler.library import table
from vecgpu.compiler.operators import OPERATORS, operate, truth
from vecgpu.compiler.scopes import Closure, Scope, assigned_names, load_name
from vecgpu.compiler.source import Definition
from vecgpu.compiler.storage import atom_of
from vecgpu.compiler.trace import Label, Trace
from vecgpu.compiler.values import Dict, Value, is_plain, number

Comprehension = ast.ListComp | ast.GeneratorExp | ast.DictComp


@contextmanager
def located(trace: Trace, node: ast.stmt | ast.expr) -> Iterator[None]:
    """Attribute the faults and refusals within to a node's line."""
    previous = trace.stack[-1]
    trace.stack[-1] = replace(previous, line=node.lineno)
    try:
        yield
    except Refusal as refusal:
        refusal.stack = refusal.stack or tuple(trace.stack)
        raise
    finally:
        trace.stack[-1] = previous


def evaluate(trace: Trace, scope: Scope, node: ast.expr) -> Value:
    if node.lineno != trace.stack[-1].line:
        with located(trace, node):
            return evaluate(trace, scope, node)
    value_of = partial(evaluate, trace, scope)
    match node:
        case ast.Constant():
            return node.value
        case ast.Name():
            return load_name(trace, scope, node.id)
        case ast.Attribute():
            return attributes.get_attribute(trace, value_of(node.value), node.attr)
        case ast.Subscript():
            return subscripts.get_item(trace, value_of(node.value), value_of(node.slice))
        case ast.Slice():
            return _slice(
                trace, [part and value_of(part) for part in (node.lower, node.upper, node.step)]
            )
        case ast.Tuple():
            return tuple(_spread(trace, scope, node.elts))
        case ast.List():
            return trace.new_list(_spread(trace, scope, node.elts))
        case ast.Dict():
            return trace.new_dict(_entries(trace, scope, node.keys, node.values))
        case ast.UnaryOp(op=ast.Not()):
            return number(trace.negate(condition(trace, scope, node.operand)), bool)
        case ast.UnaryOp():
            return operate(trace, OPERATORS[type(node.op)], value_of(node.operand))
        case ast.BinOp():
            return operate(
                trace, OPERATORS[type(node.op)], value_of(node.left), value_of(node.right)
            )
        case ast.BoolOp():
            return _short_circuit(trace, node.op, [partial(value_of, x) for x in node.values])
        case ast.Compare():
            return _compare(trace, scope, value_of(node.left), node.ops, node.comparators)
        case ast.IfExp():
            test = condition(trace, scope, node.test)
            return trace.branch(test, partial(value_of, node.body), partial(value_of, node.orelse))
        case ast.Call():
            return _call(trace, scope, node)
        case ast.JoinedStr():
            return _formatted(trace, scope, node)
        case ast.NamedExpr() if node.target.id in scope.names:
            value = value_of(node.value)
            statements.assign(trace, scope, node.target, value)
            return value
        case ast.Lambda():
            return closure(trace, scope, node)
        case ast.ListComp():
            return trace.new_list(collect(trace, scope, node))
        case ast.DictComp():
            return trace.new_dict(dict(collect(trace, scope, node)))
    raise Refusal(f"Kernels do not support this expression ({type(node).__name__})")


def condition(trace: Trace, scope: Scope, node: ast.expr) -> Atom:
    """An expression's truth. Unlike its value, that has one type."""
    if isinstance(node, ast.BoolOp):
        tests = [partial(_as_bool, trace, scope, value) for value in node.values]
        return atom_of(_short_circuit(trace, node.op, tests))
    return truth(trace, evaluate(trace, scope, node))


def closure(trace: Trace, scope: Scope, definition: Definition) -> Closure:
    spec = definition.args
    positional = [*spec.posonlyargs, *spec.args]
    nodes = [
        *zip(positional[len(positional) - len(spec.defaults) :], spec.defaults, strict=True),
        *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
    ]
    holder: Scope | None = scope
    while holder:
        holder.is_captured, holder = True, holder.parent
    defaults = {arg.arg: evaluate(trace, scope, node) for arg, node in nodes if node}
    return Closure(definition, scope, defaults)


def _as_bool(trace: Trace, scope: Scope, node: ast.expr) -> Value:
    return number(condition(trace, scope, node), bool)


def _short_circuit(trace: Trace, op: ast.boolop, operands: Sequence[Callable[[], Value]]) -> Value:
    def leave(label: Label, value: Value) -> NoReturn:
        trace.jump(label, trace.narrowed(value))

    def body(label: Label) -> Value:
        for operand in operands[:-1]:
            value = operand()
            test = truth(trace, value)
            settles = test if isinstance(op, ast.Or) else trace.negate(test)
            trace.leave_if(settles, partial(leave, label, value))
        return operands[-1]()

    return trace.region(body)


def _compare(
    trace: Trace, scope: Scope, left: Value, ops: list[ast.cmpop], rest: list[ast.expr]
) -> Value:
    op, node = ops[0], rest[0]
    if isinstance(op, ast.In | ast.NotIn) and isinstance(node, ast.Set):
        right: Value = tuple(_spread(trace, scope, node.elts))
    else:
        right = evaluate(trace, scope, node)
    if isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn):
        if isinstance(op, ast.Is | ast.IsNot):
            holds = operators.identical(trace, left, right)
        else:
            holds = subscripts.contains(trace, right, left)
        result = number(
            trace.negate(holds) if isinstance(op, ast.IsNot | ast.NotIn) else holds, bool
        )
    else:
        result = operate(trace, OPERATORS[type(op)], left, right)
    if len(ops) == 1:
        return result
    following = partial(_compare, trace, scope, right, ops[1:], rest[1:])
    return trace.branch(truth(trace, result), following, lambda: result)


def _slice(trace: Trace, parts: list[Value]) -> slice:
    bounds = [part if part is None else to_index(trace, part) for part in parts]
    if not is_plain(tuple(bounds)):
        raise Refusal("A slice's bounds must be known at compile time", "Use a loop")
    return slice(*bounds)


def _spread(trace: Trace, scope: Scope, nodes: list[ast.expr]) -> list[Value]:
    values: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += unpacked(trace, evaluate(trace, scope, node.value))
        else:
            values.append(evaluate(trace, scope, node))
    return values


def _entries(
    trace: Trace, scope: Scope, keys: list[ast.expr | None], values: list[ast.expr]
) -> dict[Any, Value]:
    entries: dict[Any, Value] = {}
    for key_node, value_node in zip(keys, values, strict=True):
        key = key_node and evaluate(trace, scope, key_node)
        value = evaluate(trace, scope, value_node)
        if key_node is None and isinstance(value, Dict):
            entries |= {k: subscripts.get_item(trace, value, k) for k in keys_of(trace, value)}
        elif key_node is not None and is_plain(key):
            entries[key] = value
        else:
            raise Refusal("A dict's keys must be known at compile time")
    return entries


def _formatted(trace: Trace, scope: Scope, node: ast.JoinedStr) -> Value:
    pieces, is_known = [], True
    for part in node.values:
        if not isinstance(part, ast.FormattedValue):
            pieces.append(evaluate(trace, scope, part))
            continue
        value = trace.narrowed(evaluate(trace, scope, part.value))
        spec = evaluate(trace, scope, part.format_spec) if part.format_spec else ""
        if is_plain((value, spec)):
            convert = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(part.conversion)
            pieces.append(trace.python(format, convert(value) if convert else value, spec))
        else:
            pieces.append(operators.template(value, ast.unparse(part.value)))
            is_known = False
    return "".join(pieces) if is_known else operators.text("".join(pieces))


def _call(trace: Trace, scope: Scope, node: ast.Call) -> Value:
    callee = evaluate(trace, scope, node.func)
    if callee is super and not node.args:
        return attributes.Super(load_name(trace, scope, "__class__"), scope.receiver)
    nodes, args = node.args, []
    if nodes and isinstance(nodes[0], ast.GeneratorExp):
        if (callee is any or callee is all) and len(nodes) == 1:
            return _search(trace, scope, nodes[0], stop_at=callee is any)
        if callee is sum and len(nodes) == 1 and not node.keywords:
            return _total(trace, scope, nodes[0])
        if table.consumes_whole_iterable(callee):
            args, nodes = [tuple(collect(trace, scope, nodes[0]))], nodes[1:]
    args += _spread(trace, scope, nodes)
    names = [
        None if k.arg is None else ast.copy_location(ast.Constant(k.arg), k) for k in node.keywords
    ]
    kwargs = _entries(trace, scope, list(names), [keyword.value for keyword in node.keywords])
    return calls.call(trace, callee, args, kwargs)


def _comprehend(
    trace: Trace, scope: Scope, node: Comprehension, visit: Callable[[Scope, list[ast.expr]], None]
) -> None:
    """Unroll a comprehension. `visit` gets each round's scope and last filters."""
    inner = Scope(scope.function, assigned_names([g.target for g in node.generators]), scope)

    def level(depth: int) -> None:
        clause = node.generators[depth]
        for item in unpacked(trace, evaluate(trace, inner if depth else scope, clause.iter)):
            trace.count_statement()
            statements.assign(trace, inner, clause.target, item)
            if depth + 1 == len(node.generators):
                visit(inner, clause.ifs)
            elif _passes(trace, inner, clause.ifs):
                level(depth + 1)

    level(0)
    inner.close(trace)


def _passes(trace: Trace, scope: Scope, filters: list[ast.expr]) -> bool:
    for node in filters:
        known = trace.known(condition(trace, scope, node))
        if known is None:
            raise Refusal("This filter makes the length depend on run-time values", "Use a loop")
        if not known:
            return False
    return True


def collect(trace: Trace, scope: Scope, node: Comprehension) -> list[Value]:
    """A comprehension's items; for a dict, pairs."""
    items: list[Value] = []

    def visit(inner: Scope, filters: list[ast.expr]) -> None:
        if not _passes(trace, inner, filters):
            return
        if isinstance(node, ast.DictComp):
            items.extend(_entries(trace, inner, [node.key], [node.value]).items())
        else:
            items.append(evaluate(trace, inner, node.elt))

    _comprehend(trace, scope, node, visit)
    return items


def _total(trace: Trace, scope: Scope, node: ast.GeneratorExp) -> Value:
    """`sum` over a generator, whose last filters may depend on run-time values."""
    total: Value = 0

    def visit(inner: Scope, filters: list[ast.expr]) -> None:
        nonlocal total
        test = ast.BoolOp(ast.And(), filters)
        total = trace.branch(
            condition(trace, inner, test) if filters else atom_of(True),
            lambda: calls.call(trace, sum, [(evaluate(trace, inner, node.elt),), total], {}),
            lambda: total,
        )

    _comprehend(trace, scope, node, visit)
    return total


def _search(trace: Trace, scope: Scope, node: ast.GeneratorExp, stop_at: bool) -> Value:
    """`any` or `all` over a generator, which stops at the item that settles it."""
    item = node.elt if stop_at else ast.copy_location(ast.UnaryOp(ast.Not(), node.elt), node)

    def body(label: Label) -> Value:
        def visit(inner: Scope, filters: list[ast.expr]) -> None:
            settles = condition(trace, inner, ast.BoolOp(ast.And(), [*filters, item]))
            trace.leave_if(settles, partial(trace.jump, label, stop_at))

        _comprehend(trace, scope, node, visit)
        return not stop_at

    return trace.region(body)
