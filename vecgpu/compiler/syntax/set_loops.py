"""Loops and generator expressions over a set whose result does not depend on its order."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from functools import partial

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.numeric.doubts import uncaught, unread, without_effects
from vecgpu.compiler.objects import polyfills, sets, subscripts
from vecgpu.compiler.objects.iteration import Pace, each
from vecgpu.compiler.objects.unordered import DOUBT, OWN_ORDER, is_unordered
from vecgpu.compiler.syntax import expressions, statements
from vecgpu.compiler.tracing import scopes
from vecgpu.compiler.tracing.scopes import Scope
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Bounded, List, Span, Unusable, Value, is_number
from vecgpu.compiler.values.signatures import cases_of, cells_in

_DEPENDS_ON_ORDER = "This may depend on the order of a set's items"
_REDUCING = (any, all, min, max, sum)


def is_order_free(consumer: Value, node: ast.GeneratorExp | ast.ListComp) -> bool:
    """Whether a builtin may give one result for a comprehension's items in any order.

    That the items are made without effects is checked as they are traced.
    """
    inner = [node.elt, *node.generators[0].ifs, *node.generators[1:]]
    binds = any(isinstance(x, ast.NamedExpr) for x in _parts(inner))
    is_counted = consumer is len and isinstance(node, ast.ListComp)
    return not binds and (is_counted or any(consumer is x for x in _REDUCING))


def marks(trace: Trace, scope: Scope, loop: ast.For, iterable: Value) -> bool:
    """Run a loop over a set, if it only marks places with one value, as in `grid[x, y] = 1`."""
    own = scopes.assigned_names([loop.target])
    tests, body, is_of_set = [], loop.body, is_unordered(trace, iterable)
    while len(body) == 1 and isinstance(test := body[0], ast.If) and not test.orelse:
        tests.append(test.test)
        body = test.body
    match body:
        case [ast.Assign([ast.Subscript() as target], value)] if is_of_set and not loop.orelse:
            place: ast.expr = target
        case _:
            return False
    keys: list[ast.expr] = []
    while isinstance(place, ast.Subscript):
        keys.insert(0, place.slice)
        place = place.value
    varies = any(isinstance(x, ast.Name) and x.id in own for x in _parts([value, place]))
    calls_out = any(_calls([*tests, *keys, value, place]))
    # A handler would see which places were marked before a bad one.
    if varies or calls_out or trace.handlers:
        return False
    value_of, may_overlap = partial(expressions.evaluate, trace, scope), False

    def one_round(store: Callable[..., None], item: Value) -> None:
        statements.assign(trace, scope, loop.target, item)
        with without_effects(trace, OWN_ORDER):
            root = value_of(place)
        cells = list(cells_in(root, trace.flow))

        def apart(compute: Callable[[ast.expr], Value], *nodes: ast.expr) -> tuple[Value, ...]:
            """These values, which may neither change anything nor read what is being marked."""
            unsupported = Unsupported(_DEPENDS_ON_ORDER, "Loop over `sorted` of it")
            with without_effects(trace, OWN_ORDER), unread(trace, cells, unsupported):
                values = tuple(map(compute, nodes))
                for cell in cells_in(values, trace.flow):
                    trace.check_fresh(cell)
            return values

        def passing(rest: list[ast.expr]) -> None:
            with trace.at_line((*rest, target)[0].lineno):
                if rest:
                    (is_met,) = apart(partial(expressions.as_bool, trace, scope), rest[0])
                    trace.branch(atom_of(is_met), partial(passing, rest[1:]), lambda: None)
                else:
                    visit()

        def visit() -> None:
            nonlocal may_overlap
            holder, (mark, *path) = root, apart(value_of, value, *keys)
            is_pattern = not all(is_number(x) for _, x in cases_of(mark, trace.flow))
            may_overlap |= is_pattern and not _is_one_place(trace, tuple(path))
            with without_effects(trace, OWN_ORDER):
                for key in path[:-1]:
                    holder = subscripts.get_item(trace, holder, key, to_write=True)
            trace.dispatch(lambda *where: store(*where, mark), holder, path[-1])

        passing(tests)

    def write(holder: Value, key: Value, mark: Value) -> None:
        is_item = isinstance(holder, List) and not isinstance(key, slice | Span)
        if not is_item and not isinstance(holder, Array | Bounded):  # a dict keeps its keys' order
            trace.captures.require_opt_in(OWN_ORDER)
        subscripts.set_item(trace, holder, key, mark)

    def verify(holder: Value, key: Value, mark: Value) -> None:
        if isinstance(holder, Array | Bounded):
            trace.call(polyfills.mark_again, [holder, key, mark, DOUBT], {})

    with uncaught(trace):
        each(trace, sets.members(trace, iterable), partial(one_round, write), Pace())
        if may_overlap and not trace.captures.has_opted_in:
            each(trace, sets.members(trace, iterable), partial(one_round, verify), Pace())
    for name in own:
        scopes.store_name(trace, scope, name, Unusable("A kernel does not know a set's last item"))
    return True


def _parts(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    return [part for node in nodes for part in ast.walk(node)]


def _calls(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    """The parts that may have effects."""
    return [x for x in _parts(nodes) if isinstance(x, ast.Call | ast.NamedExpr)]


def _is_one_place(trace: Trace, key: Value, depth: int = 0) -> bool:
    """Whether what two such keys select is either the same or apart."""
    return all(
        all(_is_one_place(trace, part, depth + 1) for part in x)
        if isinstance(x, tuple) and depth < 2
        else is_number(x) or isinstance(x, str | int) or x is ... or x == slice(None)
        for _, x in cases_of(key, trace.flow)
    )
