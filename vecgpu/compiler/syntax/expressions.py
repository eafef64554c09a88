"""Evaluates expression nodes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.objects import (
    attributes,
    boxing,
    choices,
    dicts,
    formatting,
    lists,
    rngs,
    sets,
)
from vecgpu.compiler.objects.iteration import listed, unpacked
from vecgpu.compiler.objects.operators import OPERATORS, identical, operate, truth
from vecgpu.compiler.objects.subscripts import contains, get_item
from vecgpu.compiler.syntax import comprehensions, set_loops, statements, strings
from vecgpu.compiler.tracing.scopes import Closure, Scope, load_name
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace, temporarily
from vecgpu.compiler.values.kinds import Dict, Keywords, List, Method, Value, number
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.compiler.values.source import Definition
from vecgpu.introspect.plain import Dropped

# The receiver of one of these methods is fetched for writing, and so is not copied.
_MUTATORS = frozenset([
    "add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "pop",
    "popleft", "remove", "reverse", "sort",
])  # fmt: skip


def evaluate(trace: Trace, scope: Scope, node: ast.expr) -> Value:
    if node.lineno != trace.stack[-1].line:
        with trace.at_line(node.lineno):
            return evaluate(trace, scope, node)
    value_of = partial(evaluate, trace, scope)
    match node:
        case ast.Constant():
            return cast(Value, node.value)
        case ast.Name():
            return load_name(trace, scope, node.id)
        case ast.Attribute():
            return _kept(trace, attributes.get_attribute(trace, value_of(node.value), node.attr))
        case ast.Subscript():
            return choices.settled(trace, _subscript(trace, scope, node))
        case ast.Slice():
            parts = node.lower, node.upper, node.step
            return trace.call(slice, [value_of(part) if part else None for part in parts], {})
        case ast.Tuple():
            return tuple(_spread(trace, scope, node.elts))
        case ast.List():
            return _list(trace, scope, node.elts)
        case ast.Set():
            return sets.of(trace, tuple(_spread(trace, scope, node.elts)))
        case ast.Dict():
            return boxing.boxed(trace, _dict(trace, scope, node.keys, node.values))
        case ast.UnaryOp(op=ast.Not()):
            return number(trace.negate(condition(trace, scope, node.operand)), bool)
        case ast.UnaryOp():
            return operate(trace, OPERATORS[type(node.op)], value_of(node.operand))
        case ast.BinOp():
            left, right = value_of(node.left), value_of(node.right)
            return operate(trace, OPERATORS[type(node.op)], left, right)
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
            return strings.formatted(trace, value_of, node)
        case ast.NamedExpr() if node.target.id in scope.names:
            value = value_of(node.value)
            statements.assign(trace, scope, node.target, value)
            return value
        case ast.Lambda():
            return closure(trace, scope, node)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return comprehensions.comprehend(trace, scope, node)
    raise Unsupported(f"Kernels do not support this expression ({type(node).__name__})")


def _kept(trace: Trace, value: Value) -> Value:
    for _, case in cases_of(value, trace.flow):
        if isinstance(case, Dropped):
            reason = f"{case.reason}, as far as their source shows"
            raise Unsupported(reason, "Read it through `self`")
    return value


def _subscript(trace: Trace, scope: Scope, node: ast.expr) -> Value:
    """An expression's value, or a `Choice` among constants."""
    if not isinstance(node, ast.Subscript):
        return evaluate(trace, scope, node)
    container, key = _subscript(trace, scope, node.value), key_of(trace, scope, node)
    return lists.by_length(trace, partial(choices.narrow, trace, container, key), key)


def key_of(trace: Trace, scope: Scope, node: ast.Subscript) -> Value:
    """The key of an item that is read."""
    if isinstance(node.slice, ast.JoinedStr):
        # A loop is better unrolled, which spells any number.
        value_of = partial(evaluate, trace, scope)
        return strings.formatted(trace, value_of, node.slice, is_key=not trace.loop_depth)
    return evaluate(trace, scope, node.slice)


def holder(trace: Trace, scope: Scope, node: ast.expr) -> Value:
    """The value of an expression whose item or attribute is about to be set."""
    if not isinstance(node, ast.Subscript):
        return evaluate(trace, scope, node)
    container, key = holder(trace, scope, node.value), key_of(trace, scope, node)
    # The paths for each key then join in the items themselves, and not in a copy.
    with temporarily(trace.captures, keeps_objects=True):
        return get_item(trace, container, key, to_write=True)


def condition(trace: Trace, scope: Scope, node: ast.expr) -> Atom:
    """An expression's truth. Unlike its value, that has one type."""
    if isinstance(node, ast.BoolOp):
        tests = [partial(as_bool, trace, scope, value) for value in node.values]
        return atom_of(_short_circuit(trace, node.op, tests))
    return truth(trace, evaluate(trace, scope, node))


def closure(trace: Trace, scope: Scope, definition: Definition) -> Closure:
    spec = definition.args
    positional = [*spec.posonlyargs, *spec.args]
    nodes = [
        *zip(positional[len(positional) - len(spec.defaults) :], spec.defaults, strict=True),
        *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
    ]
    scope.capture()
    defaults = {arg.arg: evaluate(trace, scope, node) for arg, node in nodes if node}
    return Closure(definition, scope, defaults)


def as_bool(trace: Trace, scope: Scope, node: ast.expr) -> Value:
    return number(condition(trace, scope, node), bool)


def _short_circuit(trace: Trace, op: ast.boolop, operands: Sequence[Callable[[], Value]]) -> Value:
    def settles(value: Value) -> Atom:
        test = truth(trace, value)
        return test if isinstance(op, ast.Or) else trace.negate(test)

    # Generators, so that an operand is evaluated only once those before it have been tested.
    values = (operand() for operand in operands[:-1])
    cases = ((partial(settles, x), partial(trace.narrowed, x)) for x in values)
    return trace.switch(cases, operands[-1])


def _compare(
    trace: Trace, scope: Scope, left: Value, ops: list[ast.cmpop], rest: list[ast.expr]
) -> Value:
    op, right = ops[0], evaluate(trace, scope, rest[0])
    if type(op) in OPERATORS:
        result = operate(trace, OPERATORS[type(op)], left, right)
    else:
        is_in = isinstance(op, ast.In | ast.NotIn)
        holds = contains(trace, right, left) if is_in else identical(trace, left, right)
        result = number(holds if isinstance(op, ast.In | ast.Is) else trace.negate(holds), bool)
    if len(ops) == 1:
        return result
    following = partial(_compare, trace, scope, right, ops[1:], rest[1:])
    return trace.branch(truth(trace, result), following, lambda: result)


def _list(trace: Trace, scope: Scope, nodes: list[ast.expr]) -> List:
    if not any(isinstance(node, ast.Starred) for node in nodes):
        return trace.new_list(_spread(trace, scope, nodes))
    cell = trace.new_list(())
    for node in nodes:
        if isinstance(node, ast.Starred):
            lists.extend(trace, cell, listed(trace, evaluate(trace, scope, node.value)))
        else:
            lists.push(trace, cell, evaluate(trace, scope, node))
    return cell


def _spread(trace: Trace, scope: Scope, nodes: list[ast.expr]) -> list[Value]:
    values: list[Value] = []
    for node in nodes:
        part = node.value if isinstance(node, ast.Starred) else node
        value = rngs.holding(trace, values, partial(evaluate, trace, scope, part))
        values += unpacked(trace, value) if part is not node else [value]
    return values


def _dict(trace: Trace, scope: Scope, keys: list[ast.expr | None], values: list[ast.expr]) -> Dict:
    cell = trace.new_dict({})
    for key_node, value_node in zip(keys, values, strict=True):
        key = evaluate(trace, scope, key_node) if key_node else None
        value = evaluate(trace, scope, value_node)
        if key_node is None:
            trace.call(attributes.get_attribute(trace, cell, "update"), [value], {})
        else:
            dicts.put(trace, cell, key, value)
    return cell


def _call(trace: Trace, scope: Scope, node: ast.Call) -> Value:
    callee, args, kwargs = parts_of_call(trace, scope, node)
    if isinstance(callee, Method) and isinstance(callee.receiver, List) and node.args:
        _box_item(trace, scope, node, args)
    if callee is super and not node.args:
        return attributes.Super(load_name(trace, scope, "__class__"), scope.receiver)
    call = partial(trace.call, callee, args, kwargs)
    return lists.by_length(trace, call, *args, *kwargs.values())


def _box_item(trace: Trace, scope: Scope, node: ast.Call, args: list[Value]) -> None:
    """A list that is added to another moves into its box here, and a local name follows it."""
    item = node.args[-1]
    is_local = isinstance(item, ast.Name) and scope.holder_of(item.id)
    is_added = getattr(node.func, "attr", "") in ("append", "appendleft", "insert")
    if is_added and (is_local or isinstance(item, ast.List)):
        box = boxing.boxed(trace, args[-1])
        if is_local and box is not args[-1]:
            statements.assign(trace, scope, item, box)
        args[-1] = box


def parts_of_call(
    trace: Trace, scope: Scope, node: ast.Call
) -> tuple[Value, list[Value], Keywords]:
    if isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATORS:
        receiver = holder(trace, scope, node.func.value)
        callee = attributes.get_attribute(trace, receiver, node.func.attr)
    else:
        callee = evaluate(trace, scope, node.func)
    with formatting.in_message(strings.only_shows(trace, callee)):
        return callee, *_arguments(trace, scope, node, callee)


def _arguments(
    trace: Trace, scope: Scope, node: ast.Call, callee: Value
) -> tuple[list[Value], Keywords]:
    is_bare = all(keyword.arg == "default" for keyword in node.keywords)
    sole = node.args[0] if len(node.args) == 1 and is_bare else None
    if isinstance(sole, ast.GeneratorExp | ast.ListComp) and set_loops.is_order_free(callee, sole):
        args = [comprehensions.comprehend(trace, scope, sole, callee)]
    else:
        args = rngs.holding(trace, callee, partial(_spread, trace, scope, node.args))
    kwargs: dict[str, Value] = {}
    for keyword in node.keywords:
        compute = partial(evaluate, trace, scope, keyword.value)
        value = trace.narrowed(rngs.holding(trace, (callee, args, kwargs), compute))
        given = {keyword.arg: value} if keyword.arg else dicts.keywords(trace, value)
        if repeated := [key for key in given if key in kwargs]:
            trace.throw(TypeError, f"got multiple values for keyword argument {repeated[0]!r}")
        kwargs |= given
    return args, kwargs
