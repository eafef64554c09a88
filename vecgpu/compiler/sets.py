"""Sets, as lists without repeats. Python's order is unknown, so nothing may depend on it."""

from __future__ import annotations

import ast
import operator
from functools import partial

from vecgpu.compiler import calls, iteration, lists, subscripts
from vecgpu.compiler.library import recipes
from vecgpu.compiler.signatures import assembled, signature
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Set, Value

_WITHOUT_EFFECTS = ("abs", "len", "max", "min")

OPERATIONS = {
    operator.or_: recipes.union,
    operator.and_: recipes.intersection,
    operator.sub: recipes.difference,
    operator.xor: recipes.symmetric_difference,
    operator.eq: recipes.same_members,
    operator.ne: recipes.other_members,
    operator.le: recipes.is_subset,
    operator.ge: recipes.is_superset,
}


def of(trace: Trace, iterable: Value) -> Value:
    """`set(iterable)`."""

    def run(case: Value) -> Value:
        if isinstance(case, Set):
            return lists.like(trace, case, lists.copied(trace, case))
        empty = assembled(signature(set()), ((),), trace.flow)
        return iteration.gathered(trace, members(trace, case), empty, partial(add, trace))

    return trace.dispatch(run, iterable)


def add(trace: Trace, cell: Set, item: Value) -> None:
    trace.will_write(cell)
    is_there = subscripts.contains(trace, cell, item)
    trace.branch(is_there, lambda: None, partial(lists.push, trace, cell, item))


def members(trace: Trace, iterable: Value) -> Value:
    """A set as a list, for a use in which order does not matter. Anything else as it is."""

    def run(case: Value) -> Value:
        if isinstance(case, frozenset):
            return tuple(sorted(case, key=repr))
        return lists.new(trace, lists.copied(trace, case)) if isinstance(case, Set) else case

    return trace.dispatch(run, iterable)


def ignores_order(loop: ast.For) -> bool:
    """Whether a loop only marks places with one value, as in `grid[x, y] = 1`."""
    own = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}

    def is_pure(node: ast.AST, may_vary: bool) -> bool:
        """It calls nothing, and reads no item that the loop may have set."""
        return not any(
            isinstance(part, ast.Call | ast.NamedExpr)
            or (isinstance(part, ast.Subscript) and ast.unparse(part.value) not in own)
            or (isinstance(part, ast.Name) and part.id in own and not may_vary)
            or (isinstance(part, ast.expr) and ast.unparse(part) == marked)
            for part in ast.walk(node)
        )

    body = loop.body
    varying: list[ast.expr] = []
    while len(body) == 1 and isinstance(test := body[0], ast.If) and not test.orelse:
        varying.append(test.test)
        body = test.body
    match body:
        case [ast.Assign([ast.Subscript() as target], value)]:
            place: ast.expr = target
            while isinstance(place, ast.Subscript):
                varying.append(place.slice)
                place = place.value
            marked = ast.unparse(place)
            is_named = isinstance(place, ast.Name | ast.Attribute) and "(" not in marked
            return is_named and is_pure(value, False) and all(is_pure(x, True) for x in varying)
    return False


def is_order_free(consumer: Value, node: ast.GeneratorExp) -> bool:
    """Whether a builtin gives one result for a generator's items in any order."""
    is_count = consumer is sum and (
        isinstance(node.elt, ast.Compare) or ast.unparse(node.elt) == "1"
    )
    inner = [node.elt, *node.generators[0].ifs, *node.generators[1:]]
    called = [
        x for part in inner for x in ast.walk(part) if isinstance(x, ast.Call | ast.NamedExpr)
    ]
    has_effects = any(ast.unparse(x).partition("(")[0] not in _WITHOUT_EFFECTS for x in called)
    return not has_effects and (is_count or any(consumer is x for x in (any, all, min, max)))


def combine(trace: Trace, recipe: Value, a: Value, b: Value) -> Value:
    return calls.call(trace, recipe, [a, members(trace, a), b, members(trace, b)], {})
