"""A function that calls itself to a depth decided at run time, as a loop with a stack of frames.

Its body is cut into blocks at each such call. Each round of the loop runs one block, which says
which is next.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import TooLarge, Unsupported
from vecgpu.compiler.numeric.doubts import unread
from vecgpu.compiler.objects import attributes, lists
from vecgpu.compiler.objects.iteration import listed
from vecgpu.compiler.objects.operators import ADD, operate
from vecgpu.compiler.syntax import expressions, statements
from vecgpu.compiler.tracing import schemas
from vecgpu.compiler.tracing.loops import Checkpoint, loop_forever
from vecgpu.compiler.tracing.scopes import Scope, assigned_names
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Label, Trace, temporarily
from vecgpu.compiler.values import kinds
from vecgpu.compiler.values.flow import Namespace
from vecgpu.compiler.values.kinds import Cell, Container, Keywords, Unusable, Value
from vecgpu.introspect.plain import MISSING

# Python's own limit is 1,000, less what the caller has used.
MAX_DEPTH = 750
_NEXT, _RESULT = "<next block>", "<result>"

# Gives the parameters' values for a callee and its arguments, or None if that is another function.
Bind = Callable[[Value, list[Value], Keywords], Keywords | None]
# The blocks that `break` and `continue` lead to.
Loop = tuple[int, ...]


@dataclass
class _Block:
    body: list[ast.stmt]
    loop: Loop
    # Runs after the body, and gives the next block's number.
    finish: Callable[[], Value]
    # The expressions that `finish` evaluates, and the blocks of the same call that may follow.
    reads: list[ast.expr] = field(default_factory=list)
    successors: tuple[int, ...] = ()


def starts(trace: Trace, definition: ast.FunctionDef) -> bool:
    """Whether the call on top of the stack is the outermost of a function that calls itself."""
    *callers, here = trace.stack
    lines = range(definition.lineno, (definition.end_lineno or 0) + 1)
    is_within = any(
        (x.file, x.function) == (here.file, here.function) and x.line in lines for x in callers
    )
    return not is_within and _is_recursive(definition)


@lru_cache(maxsize=1024)
def _is_recursive(definition: ast.FunctionDef) -> bool:
    return bool(_own_calls(definition, definition))


def call(
    trace: Trace,
    scope: Scope,
    definition: ast.FunctionDef,
    inlined: Callable[[], Value],
    bind: Bind,
) -> Value:
    """Inlined if its depth is known, and otherwise as a loop."""
    checkpoint, statements_run = Checkpoint(trace), trace.statements_run
    try:
        return inlined()
    except TooLarge:
        checkpoint.restore()
        trace.statements_run = statements_run
    return _Recursion(trace, scope, definition, bind).run()


def _own_calls(definition: ast.FunctionDef, node: ast.AST) -> list[ast.Call]:
    """The calls in a node that look like calls of the function itself."""
    first = [x.arg for x in (*definition.args.posonlyargs, *definition.args.args)][:1]
    found = []
    for part in ast.walk(node):
        match part:
            case ast.Call(ast.Name(definition.name)):
                found.append(part)
            case ast.Call(ast.Attribute(ast.Name(holder), definition.name)) if holder in first:
                found.append(part)
    return found


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {x.id for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name)}


def _unsupported(what: str) -> Unsupported:
    return Unsupported(f"Kernels cannot recurse {what}", "Use a loop and a list")


class _Recursion:
    def __init__(self, trace: Trace, scope: Scope, definition: ast.FunctionDef, bind: Bind) -> None:
        self._trace, self._scope, self._bind = trace, scope, bind
        self._definition = copy.deepcopy(definition)
        self._calls_in = partial(_own_calls, self._definition)
        self._steady = self._passed_on()
        self._own = Namespace()
        self._frames = trace.new_list(())
        # For each `for` that is cut: the items of all the calls that are within it, end to end.
        self._items: list[Container] = []
        self._blocks: list[_Block] = []
        self._resumptions: list[int] = []
        self._finished = Label(ir.Block())
        scope.capture()
        end = self._add(_Block([], (), partial(self._return, None)))
        self._start = self._cut(self._definition.body, end, ())
        self._reached = [self._start]

    def run(self) -> Value:
        trace = self._trace

        def one_round() -> None:
            at = atom_of(self._get(_NEXT))
            # A generator, since tracing a block may show that another is reached.
            cases = (
                (partial(trace.op, "eq", at, k), partial(self._run_block, self._blocks[k]))
                for k in self._reached
            )
            stray = partial(trace.fault, RuntimeError, "there is no such block")
            self._set(_NEXT, trace.switch(cases, stray))

        def rounds(finished: Label) -> None:
            self._finished = finished
            loop_forever(trace, one_round)

        self._set(_NEXT, self._start)
        for cursor in self._cursors():
            self._set(cursor, 0)
        result = trace.region(rounds)
        for key in list(trace.flow.slots):
            if isinstance(key, tuple) and key[0] is self._own:
                del trace.flow.slots[key]
        return result

    def _get(self, key: object) -> Any:
        return self._trace.flow.slots[self._own, key]

    def _set(self, key: object, value: Value) -> None:
        self._trace.flow.slots[self._own, key] = value

    def _cursors(self) -> list[tuple[str, int]]:
        """Where this call's items of each loop start and end, and which is due."""
        return [(part, k) for k in range(len(self._items)) for part in ("start", "at", "end")]

    def _passed_on(self) -> set[str]:
        """The parameters that are the same in every call, which frames need not hold."""
        spec = self._definition.args
        names = [x.arg for x in (*spec.posonlyargs, *spec.args)]
        steady = set(names) - assigned_names([*self._definition.body])
        for call in self._calls_in(self._definition):
            receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
            given = [*zip(names, [*receiver, *call.args], strict=False)]
            if any(isinstance(x, ast.Starred) for x in call.args):
                given = given[: len(receiver)]
            given += [(x.arg, x.value) for x in call.keywords if x.arg]
            steady &= {name for name, x in given if isinstance(x, ast.Name) and x.id == name}
        return steady

    # Cutting the body

    def _add(self, block: _Block) -> int:
        self._blocks.append(block)
        return len(self._blocks) - 1

    def _cut(self, body: list[ast.stmt], then: int, loop: Loop) -> int:
        """The number of the first block of some statements, after which `then` runs."""
        at = next((k for k, node in enumerate(body) if self._calls_in(node)), None)
        if at is None:
            return (
                self._add(_Block(body, loop, partial(self._to, then), [], (then,)))
                if body
                else then
            )
        before, node = body[:at], body[at]
        first = self._cut_one(node, self._cut(body[at + 1 :], then, loop), loop)
        return self._cut(before, first, loop)

    def _cut_one(self, node: ast.stmt, then: int, loop: Loop) -> int:
        match node:
            case ast.If():
                both = (self._cut(x, then, loop) for x in (node.body, node.orelse))
                return self._cut_test(node.test, *both)
            case ast.Return(ast.IfExp(test) as choice):
                sides = (
                    ast.copy_location(ast.Return(x), node) for x in (choice.body, choice.orelse)
                )
                return self._cut_test(test, *(self._cut([x], then, loop) for x in sides))
            case ast.While() | ast.For():
                return self._cut_loop(node, then, self._cut(node.orelse, then, loop))
            case ast.Expr(value) | ast.Return(value) | ast.Assign([ast.Name()], value):
                assert value is not None
            case ast.AugAssign(ast.Name(name), _, value) if name in self._scope.names:
                pass
            case _:
                with self._trace.at_line(node.lineno):
                    raise _unsupported("within this statement")
        return self._cut_call(node, value, lambda: self._cut([node], then, loop))

    def _cut_test(self, test: ast.expr, then: int, otherwise: int) -> int:
        match test:
            case _ if not self._calls_in(test):
                both = then, otherwise
                return self._add(_Block([], (), partial(self._test, test, *both), [test], both))
            case ast.UnaryOp(ast.Not(), operand):
                return self._cut_test(operand, otherwise, then)
            case ast.BoolOp(op, values):
                for value in values[:0:-1]:
                    rest = self._cut_test(value, then, otherwise)
                    then, otherwise = (rest, otherwise) if type(op) is ast.And else (then, rest)
                return self._cut_test(values[0], then, otherwise)
        holder = ast.Expr(test)
        return self._cut_call(holder, test, lambda: self._cut_test(holder.value, then, otherwise))

    def _cut_loop(self, node: ast.While | ast.For, then: int, finished: int) -> int:
        head = self._add(block := _Block([], (), lambda: None))
        body = self._cut(node.body, head, (then, head))
        if isinstance(node, ast.While):
            test = self._cut_test(node.test, body, finished)
            block.finish, block.successors = partial(self._to, test), (test,)
            return head
        if self._calls_in(node.iter):
            raise _unsupported("for a loop's items")
        k = len(self._items)
        self._items.append(self._trace.new_list(()))
        block.finish = partial(self._advance, k, node, body, finished)
        block.reads, block.successors = [node.target], (body, finished)
        return self._add(_Block([], (), partial(self._enter, k, node, head), [node.iter], (head,)))

    def _cut_call(self, node: ast.stmt, value: ast.expr, cut_rest: Callable[[], int]) -> int:
        """Make the first call in a statement's value, and put a name for its result there."""
        call = min(self._calls_in(value), key=lambda x: (x.lineno, x.col_offset))
        if len(self._calls_in(call)) > 1 or not self._comes_first(call, value):
            with self._trace.at_line(call.lineno):
                raise _unsupported("within this expression")
        name = f"<result {call.lineno}:{call.col_offset}>"
        self._scope.names |= {name, _RESULT}
        kept, taken = (ast.copy_location(ast.Name(x, ast.Load()), call) for x in (name, _RESULT))
        _Replacer(call, kept).visit(node)
        keep = ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], taken), call)
        self._resumptions.append(resume := self._cut([keep], cut_rest(), ()))
        return self._add(_Block([], (), partial(self._call, call, resume), [call], (resume,)))

    def _comes_first(self, call: ast.Call, node: ast.expr) -> bool:
        """Whether an expression always makes the call, and what it does before cannot show."""
        match node:
            case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
                return self._comes_first(call, right if self._is_idle(left) else left)
        return node is call

    def _is_idle(self, node: ast.expr) -> bool:
        """Whether it is the same after a call as before: a local, or a sum of earlier results."""
        if isinstance(node, ast.BinOp):
            is_of_results = all(name.startswith("<") for name in _names_in([node]))
            return is_of_results and self._is_idle(node.left) and self._is_idle(node.right)
        is_local = isinstance(node, ast.Name) and node.id in self._scope.names
        return is_local or isinstance(node, ast.Constant)

    def _live(self) -> list[str]:
        """The locals that a call may use once another has returned to it."""
        reached = list(dict.fromkeys(self._resumptions))
        for at in reached:
            block = self._blocks[at]
            reached += [x for x in dict.fromkeys(block.successors + block.loop) if x not in reached]
        used = _names_in(
            x for at in reached for x in self._blocks[at].body + self._blocks[at].reads
        )
        return sorted(used & self._scope.names - self._steady - {_RESULT})

    # Running the blocks

    def _to(self, block: int) -> int:
        if block not in self._reached:
            self._reached.append(block)
        return block

    def _run_block(self, block: _Block) -> Value:
        trace, scope = self._trace, self._scope

        def whole(done: Label) -> Value:
            def leading(body: Callable[[Label], Value], to: Callable[[Value], Value]) -> Value:
                trace.jump(done, to(trace.region(body)))

            def body(returned: Label, broken: Label, continued: Label) -> None:
                with temporarily(scope, exit=returned, loop=(broken, continued)):
                    statements.execute(trace, scope, block.body)
                trace.jump(done, block.finish())

            def in_loop(returned: Label, broken: Label) -> Value:
                return leading(partial(body, returned, broken), lambda _: self._to(block.loop[1]))

            def in_call(returned: Label) -> Value:
                return leading(partial(in_loop, returned), lambda _: self._to(block.loop[0]))

            return leading(in_call, self._return)

        return trace.region(whole)

    def _test(self, test: ast.expr, then: int, otherwise: int) -> Value:
        holds = expressions.condition(self._trace, self._scope, test)
        return self._trace.branch(holds, partial(self._to, then), partial(self._to, otherwise))

    def _call(self, call: ast.Call, resume: int) -> int:
        trace, scope = self._trace, self._scope
        with trace.at_line(call.lineno):
            bound = self._bind(*expressions.parts_of_call(trace, scope, call))
            if bound is None:
                raise _unsupported("through another function of the same name")
            slots = trace.flow.slots
            held = [slots.get((scope, name), MISSING) for name in self._live()]
            lists.push(
                trace, self._frames, (self._to(resume), *map(self._get, self._cursors()), *held)
            )
            is_deep = trace.op("lt", MAX_DEPTH, atom_of(lists.length(trace, self._frames)))
            trace.fault_if(
                is_deep, RecursionError, f"a kernel recurses {MAX_DEPTH} calls deep at most"
            )
        self._assign(bound)
        for k in range(len(self._items)):
            self._set(("start", k), self._get(("end", k)))
        return self._start

    def _return(self, result: Value) -> Value:
        trace, frames = self._trace, self._frames
        is_outermost = trace.op("eq", atom_of(lists.length(trace, frames)), 0)
        trace.leave_if(is_outermost, partial(trace.jump, self._finished, result))
        frame = trace.call(attributes.get_attribute(trace, frames, "pop"), [], {})
        assert isinstance(frame, tuple)
        parts = iter(frame[1:])
        for key in self._cursors():
            self._set(key, next(parts))
        self._assign({**dict(zip(self._live(), parts, strict=True)), _RESULT: result})
        return frame[0]

    def _assign(self, values: Keywords) -> None:
        for name in sorted(self._scope.names - self._steady):
            self._trace.flow.slots[self._scope, name] = values.get(name, MISSING)

    def _enter(self, k: int, loop: ast.For, head: int) -> int:
        trace, items = self._trace, self._items[k]
        iterable = expressions.evaluate(trace, self._scope, loop.iter)
        with trace.at_line(loop.lineno):
            more = trace.dispatch(partial(self._all_items, loop), iterable)
            trace.call(_replace_from, [items, self._get(("start", k)), more], {})
        self._set(("at", k), self._get(("start", k)))
        self._set(("end", k), lists.length(trace, items))
        return self._to(head)

    def _all_items(self, loop: ast.For, iterable: Value) -> Value:
        """They are taken at the loop's start, so nothing may change which they are."""
        trace = self._trace
        if isinstance(iterable, tuple | range | kinds.Range | kinds.List | kinds.Array):
            schemas.freeze(iterable, trace.flow)
            return iterable
        unsupported = _unsupported("within a loop whose items depend on what may change")
        has_nonlocal = any(isinstance(x, ast.Nonlocal) for x in ast.walk(self._definition))
        rebinds = _names_in([loop.iter]) & assigned_names([loop.target, *loop.body])
        if has_nonlocal or rebinds or not isinstance(iterable, kinds.Iterator):
            raise unsupported
        # An iterator will do if it can run with all that is mutable out of its sight.
        slots, start, born = trace.flow.slots, len(trace.block), next(kinds.clock)
        cells = [x for x in slots if isinstance(x, Cell)]
        of_env = trace.captures.attributes
        state = {k: x for k, x in slots.items() if type(k) is tuple and k[0] is of_env}
        slots.update(dict.fromkeys(state, hidden := Unusable(unsupported.reason)))
        with unread(trace, cells, unsupported):
            items = listed(trace, iterable)
        is_pure = all(_is_pure(x, born) for x in ir.walk(trace.block[start:]))
        if not is_pure or any(trace.flow.slots[key] is not hidden for key in state):
            raise unsupported
        trace.flow.slots.update(state)
        return items

    def _advance(self, k: int, loop: ast.For, body: int, finished: int) -> Value:
        trace, at = self._trace, self._get(("at", k))

        def take() -> int:
            with trace.at_line(loop.lineno):
                item = lists.get(trace, self._items[k], at)
                statements.assign(trace, self._scope, loop.target, item)
            self._set(("at", k), operate(trace, ADD, at, 1))
            return self._to(body)

        has_more = trace.op("lt", atom_of(at), atom_of(self._get(("end", k))))
        return trace.branch(has_more, take, partial(self._to, finished))


class _Replacer(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.AST) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return self._new if node is self._old else self.generic_visit(node)


def _is_pure(statement: ir.Statement, born: int) -> bool:
    """Whether it neither draws nor uses memory that is older than `born`, but for tables."""
    if not isinstance(statement, ir.Load | ir.Store):
        return not isinstance(statement, ir.Draw)
    role, key = statement.memory.role, statement.memory.key
    return role == "table" or (role == "local" and isinstance(key, int) and key > born)


def _replace_from(items: Any, start: int, more: Any) -> None:
    while len(items) > start:
        items.pop()
    for item in more:
        items.append(item)
