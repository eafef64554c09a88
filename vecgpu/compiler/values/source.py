"""A function's syntax tree, but only if its source still says what the loaded code does."""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import linecache
import re
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.introspect import lookups
from vecgpu.introspect.code import Location

Definition = ast.FunctionDef | ast.Lambda

_FLAGS = __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def definition_of(function: FunctionType) -> Definition:
    lookups.note_function(function)
    code = function.__code__
    where = (Location.of(code),)
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        found = _find(code, code.co_filename, text, function.__globals__.get("@pytest_ar"))
        if len(found) == 1:
            return found[0]
        linecache.checkcache(code.co_filename)  # the module may have been reloaded
    if found:
        raise Unsupported("Several lambdas share this line", "Give each its own line", where)
    if not text:
        raise Unsupported(
            f"The source of `{function.__qualname__}` is not available",
            "Define the env in a file or a notebook cell",
            where,
        )
    raise Unsupported(
        f"The source of `{function.__qualname__}` was edited after it was imported",
        "Restart Python or reload the module",
        where,
    )


@functools.lru_cache(maxsize=1024)
def _find(code: CodeType, file: str, text: str, assertion_rewriter: Any) -> list[Definition]:
    statements = _parse(text)
    holders = [statement for statement in statements if _spans(statement, code.co_firstlineno)]
    # A file is compiled whole, a notebook cell statement by statement. Their bytecode differs.
    for unit in (statements, tuple(holders)):
        flags = code.co_flags & _FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        compiled = _compile(unit, text, flags, assertion_rewriter)
        for candidate in compiled.get(code.co_firstlineno, ()):
            if _essence(candidate) == _essence(code):
                found = [node for holder in holders for node in _definitions(holder, code, "")]
                return _narrowed(found, candidate) if len(found) > 1 else found
    return []


def _narrowed(found: list[Definition], code: CodeType) -> list[Definition]:
    """Of several lambdas on a line, the one that this code is."""
    names = list(code.co_varnames[: code.co_argcount])
    found = [x for x in found if [arg.arg for arg in x.args.posonlyargs + x.args.args] == names]
    # From Python 3.11 on, instructions know their columns. The innermost match is last.
    positions: Any = getattr(code, "co_positions", tuple)()
    spans = {((a, c), (b, d)) for a, b, c, d in positions if d}
    # Some Pythons place the final `return` at the whole lambda, and none of its other code.
    spans = spans - {_span(node) for node in found} or spans
    around = [
        node
        for node in found
        if spans and all(_span(node.body)[0] <= a and b <= _span(node.body)[1] for a, b in spans)
    ]
    return around[-1:] or found


def _span(node: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    return (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> tuple[ast.stmt, ...]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return tuple(ast.parse(text).body)
    except SyntaxError:
        return ()


@functools.lru_cache(maxsize=32)
def _compile(
    statements: tuple[ast.stmt, ...], text: str, flags: int, assertion_rewriter: Any
) -> dict[int, list[CodeType]]:
    module = ast.Module(list(statements), [])
    if assertion_rewriter:
        # pytest changed the asserts of this module as it imported it.
        module = copy.deepcopy(module)
        assertion_rewriter.rewrite_asserts(module, text.encode())
    by_line: dict[int, list[CodeType]] = {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pending = [compile(module, "<env>", "exec", flags, dont_inherit=True)]
    except SyntaxError:
        return {}
    while pending:
        code = pending.pop()
        by_line.setdefault(code.co_firstlineno, []).append(code)
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return by_line


def _essence(constant: object) -> object:
    if isinstance(constant, frozenset):
        return frozenset(map(repr, constant))
    if not isinstance(constant, CodeType):
        return repr(constant)
    names = constant.co_name, constant.co_names, constant.co_varnames, constant.co_freevars
    counts = constant.co_argcount, constant.co_kwonlyargcount
    return constant.co_code, names, counts, tuple(map(_essence, constant.co_consts))


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def _definitions(node: ast.AST, code: CodeType, owner: str) -> Iterator[Definition]:
    is_named = getattr(node, "name", "<lambda>") == code.co_name
    if isinstance(node, Definition) and is_named and _first_line(node) == code.co_firstlineno:
        yield _mangled(node, owner)
    owner = node.name if isinstance(node, ast.ClassDef) else owner
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt) or _spans(child, code.co_firstlineno):
            yield from _definitions(child, code, owner)


def _spans(statement: ast.stmt, line: int) -> bool:
    return _first_line(statement) <= line <= (statement.end_lineno or 0)


def _mangled(definition: Definition, owner: str) -> Definition:
    """Inside a class, Python renames `self.__x` to `self._Class__x`."""
    definition = copy.deepcopy(definition)
    for node in ast.walk(definition):
        if owner and isinstance(node, ast.Attribute) and re.fullmatch(r"__.*(?<!__)", node.attr):
            node.attr = f"_{owner.lstrip('_')}{node.attr}"
    return definition
