"""Finds every line that stops an env from compiling, not only the first.

The env is compiled again and again, each time without one more statement. Whatever that
statement sets becomes `SKIPPED`, and a line that fails only because of it is not reported.
"""

from __future__ import annotations

import ast
import copy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType

from vecgpu.compiler.diagnostics import FollowsSkip, TooLarge, Unsupported
from vecgpu.compiler.ir import BOOL, Var
from vecgpu.compiler.values.kinds import Scalar, Unusable
from vecgpu.compiler.values.source import Definition
from vecgpu.core.contexts import set_to

MAX_SECONDS = 30

_is_wanted = ContextVar("lists_every_line", default=False)


class SkippedValue(Unusable):
    def error(self) -> Unsupported:
        return FollowsSkip(self.reason)


SKIPPED = SkippedValue("This needs the result of a line that was left out")


@contextmanager
def listing_every_line() -> Iterator[None]:
    """Within this, a `CompileError` gives every reason that can be found."""
    with set_to(_is_wanted, True):
        yield


@dataclass
class Skips:
    lines: set[tuple[str, int]] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    found: dict[object, Unsupported] = field(default_factory=dict)

    def report(self, unsupported: Unsupported) -> None:
        if not isinstance(unsupported, FollowsSkip):
            told = unsupported.at_users_line()
            self.found.setdefault((told.stack[-1:], told.reason), unsupported)

    def avoid(self, unsupported: Unsupported) -> bool:
        """Leave out the cause, or else the innermost call that leads to it."""
        if unsupported.attribute and unsupported.attribute not in self.attributes:
            self.attributes.add(unsupported.attribute)
            return True
        places = [(at.file, at.line) for at in reversed(unsupported.at_users_line().stack)]
        new = [place for place in places if place not in self.lines]
        self.lines.update(new[:1])
        return bool(new)

    def has_function(self, code: CodeType) -> bool:
        """Whether a function as a whole is at fault, as one without source is."""
        is_method = code.co_name in ("reset", "step")
        return not is_method and (code.co_filename, code.co_firstlineno) in self.lines

    def applied(self, file: str, definition: Definition) -> Definition:
        lines = {line for name, line in self.lines if name == file}
        definition = copy.deepcopy(definition)
        if lines and isinstance(definition, ast.FunctionDef):
            _Skipper(lines).generic_visit(definition)
        return ast.fix_missing_locations(definition)


def complete(first: Unsupported, compile_without: Callable[[Skips], object]) -> list[Unsupported]:
    if not _is_wanted.get():
        return [first]
    skips, unsupported, deadline = Skips(), first, time.monotonic() + MAX_SECONDS
    while True:
        skips.report(unsupported)
        is_hopeless = isinstance(unsupported, TooLarge) or time.monotonic() > deadline
        if is_hopeless or not skips.avoid(unsupported):
            break
        try:
            compile_without(skips)
            break
        except Unsupported as later:
            unsupported = later
    return list(skips.found.values())


class _Skipper(ast.NodeTransformer):
    def __init__(self, lines: set[int]) -> None:
        self._lines = lines

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if isinstance(node, ast.expr):
            return node
        self.generic_visit(node)
        if not isinstance(node, ast.stmt) or self._lines.isdisjoint(_own_lines(node)):
            return node
        kept = _blocks(node)
        return [new if new in kept else ast.copy_location(new, node) for new in _stand_ins(node)]


def _blocks(node: ast.stmt) -> list[ast.stmt]:
    parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    names = ("body", "orelse", "finalbody")
    return [inner for part in parts for name in names for inner in getattr(part, name, ())]


def _own_lines(node: ast.stmt) -> range:
    """Those of its header, if it has a body."""
    inner = [statement.lineno for statement in _blocks(node)]
    return range(node.lineno, max(node.lineno + 1, min(inner, default=(node.end_lineno or 0) + 1)))


def _stand_ins(node: ast.stmt) -> list[ast.stmt]:
    """Statements that set what this one sets, and still lead into its body."""
    skipped = ast.Constant(SKIPPED)  # type: ignore[arg-type]
    unknown = ast.Constant(Scalar(Var(BOOL), bool))  # type: ignore[arg-type]
    header = [part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.stmt)]
    sets: list[ast.stmt] = [ast.Assign([x], skipped) for part in header for x in _targets(part)]
    once = ast.Name("once only", ast.Store()), ast.Tuple([skipped], ast.Load())
    match node:
        case ast.Return():
            return [ast.Return(skipped)]
        case ast.Raise():
            return [ast.Raise(ast.Constant(RuntimeError))]  # type: ignore[arg-type]
        case ast.If():
            return [*sets, ast.If(unknown, node.body, node.orelse)]
        case ast.For() | ast.While():
            return [*sets, ast.For(*once, [ast.If(unknown, node.body, [])], node.orelse)]
        case ast.With():
            return [*sets, *node.body]
        case ast.Try():
            return [*node.body, *node.orelse, *node.finalbody]
        case ast.FunctionDef() | ast.ClassDef():
            return [ast.Assign([ast.Name(node.name, ast.Store())], skipped)]
    return sets or [ast.Pass()]


def _targets(node: ast.AST) -> Iterator[ast.expr]:
    """The names, and the plain attributes of names, that are set within."""
    for part in ast.walk(node):
        is_set = isinstance(getattr(part, "ctx", None), ast.Store)
        if isinstance(part, ast.alias):
            yield ast.Name(part.asname or part.name.partition(".")[0], ast.Store())
        elif is_set and isinstance(part, ast.Name | ast.Attribute) and _is_direct(part):
            yield part


def _is_direct(target: ast.Name | ast.Attribute) -> bool:
    return isinstance(target, ast.Name) or ast.unparse(target.value) == "self"
