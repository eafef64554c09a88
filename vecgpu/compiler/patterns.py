"""The patterns of a `match` statement."""

from __future__ import annotations

import ast
from functools import partial

import numpy as np

from vecgpu.compiler import arrays, expressions
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.operators import EQ, identical, operate, truth
from vecgpu.compiler.scopes import Scope, store_name
from vecgpu.compiler.storage import atom_of
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Array, Value, describe, is_number, is_plain, number


def takes(trace: Trace, scope: Scope, case: ast.match_case, subject: Value) -> Atom:
    """Whether a case is taken. Its names are bound once the whole pattern has matched."""
    captured: dict[str, Value] = {}

    def guard() -> Value:
        for name, value in captured.items():
            store_name(trace, scope, name, value)
        return number(expressions.condition(trace, scope, case.guard), bool) if case.guard else True

    fits = _fits(trace, scope, case.pattern, subject, captured)
    return atom_of(trace.branch(fits, guard, lambda: False))


def _fits(
    trace: Trace, scope: Scope, pattern: ast.pattern, subject: Value, captured: dict[str, Value]
) -> Atom:
    fits = partial(_fits, trace, scope)
    match pattern:
        case ast.MatchValue():
            wanted = expressions.evaluate(trace, scope, pattern.value)
            return truth(trace, operate(trace, EQ, subject, wanted))
        case ast.MatchSingleton():
            return identical(trace, subject, pattern.value)
        case ast.MatchAs():
            captured |= {pattern.name: subject} if pattern.name else {}
            return fits(pattern.pattern, subject, captured) if pattern.pattern else np.True_
        case ast.MatchOr():
            inner: dict[str, Value] = {}
            alternatives = [fits(part, subject, inner) for part in pattern.patterns]
            if not inner:
                return trace.any(*alternatives)
        case ast.MatchSequence() if not any(isinstance(p, ast.MatchStar) for p in pattern.patterns):
            subject = trace.narrowed(subject)
            if not arrays.is_sequence(subject):
                if is_plain(subject) or is_number(subject) or isinstance(subject, Array):
                    return np.False_
                raise Refusal(f"Kernels cannot match {describe(subject)} as a sequence")
            items = arrays.items_of(trace, subject)
            if len(items) != len(pattern.patterns):
                return np.False_
            pairs = zip(pattern.patterns, items, strict=True)
            return trace.all(*(fits(part, item, captured) for part, item in pairs))
    raise Refusal(f"Kernels do not support the pattern `{ast.unparse(pattern)}`", "Use `if`")
