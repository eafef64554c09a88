"""The patterns of a `match` statement."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.numeric import arrays
from vecgpu.compiler.objects.operators import EQ, identical, operate, truth
from vecgpu.compiler.syntax import expressions
from vecgpu.compiler.tracing.scopes import Scope, assigned_names, store_name
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Keywords, Scalar, Value, describe
from vecgpu.introspect.plain import is_plain


def takes(trace: Trace, scope: Scope, case: ast.match_case, subject: Value) -> Atom:
    """Whether a case is taken. Its names are bound once the whole pattern has matched."""
    captured: Keywords = {}

    def guard() -> Value:
        for name, value in captured.items():
            store_name(trace, scope, name, value)
        return expressions.as_bool(trace, scope, case.guard) if case.guard else True

    # Nothing after a test that fails is looked at, since it might raise.
    tests = _tests(trace, scope, case.pattern, subject, captured)
    return atom_of(trace.switch(((partial(trace.negate, x), lambda: False) for x in tests), guard))


def _tests(
    trace: Trace, scope: Scope, pattern: ast.pattern, subject: Value, captured: Keywords
) -> Iterator[Atom]:
    match pattern:
        case ast.MatchValue():
            wanted = expressions.evaluate(trace, scope, pattern.value)
            yield truth(trace, operate(trace, EQ, subject, wanted))
        case ast.MatchSingleton():
            yield identical(trace, subject, pattern.value)
        case ast.MatchAs():
            captured |= {pattern.name: subject} if pattern.name else {}
            if pattern.pattern:
                yield from _tests(trace, scope, pattern.pattern, subject, captured)
        case ast.MatchOr() if not assigned_names([pattern]):
            options = [ast.match_case(option, None, []) for option in pattern.patterns]
            cases = [(partial(takes, trace, scope, x, subject), lambda: True) for x in options]
            yield atom_of(trace.switch(cases, lambda: False))
        case ast.MatchSequence() if not any(isinstance(p, ast.MatchStar) for p in pattern.patterns):
            subject = trace.narrowed(subject)
            is_sequence = arrays.is_sequence(subject)
            if not (is_sequence or is_plain(subject) or isinstance(subject, Scalar | Array)):
                raise Unsupported(f"Kernels cannot match {describe(subject)} as a sequence")
            yield np.bool_(is_sequence)
            items = arrays.items_of(trace, subject)
            yield np.bool_(len(items) == len(pattern.patterns))
            for part, item in zip(pattern.patterns, items, strict=True):
                yield from _tests(trace, scope, part, item, captured)
        case _:
            reason = f"Kernels do not support the pattern `{ast.unparse(pattern)}`"
            raise Unsupported(reason, "Use `if`")
