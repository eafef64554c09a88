"""Compiles an env: finds which attributes are state, and what to try if an attempt fails."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from vecgpu.compiler import diagnostics, library
from vecgpu.compiler.diagnostics import (
    AlwaysExits,
    NeedsReferences,
    NotConstant,
    TooLarge,
    Unsupported,
    UnsupportedAlias,
)
from vecgpu.compiler.env.budget import Budget
from vecgpu.compiler.env.exits import leaving_more
from vecgpu.compiler.env.passes import Passes
from vecgpu.compiler.env.program import Program, Rearranged, Request, exits_in
from vecgpu.compiler.tracing.captures import BecomesState
from vecgpu.compiler.values import survey
from vecgpu.compiler.values.boxes import NeedsBox
from vecgpu.compiler.values.heap import BecomesReferenced, BecomesValues, Heap
from vecgpu.errors import CompileError
from vecgpu.factory.layers import users_env
from vecgpu.introspect import pcg64

# Windows's stack is small, and before 3.12 Python crashes where that ends.
_FRAMES = 1500 if sys.platform == "win32" and sys.version_info < (3, 12) else 3000

library.load()


def compile_env(request: Request) -> Program:
    first, budget = None, Budget(is_limited=not request.has_opted_in)
    try:
        first = _compile(request, budget)
        if request.needs_options or not exits_in(first.reset, first.faults):
            return first
    except Unsupported as unsupported:
        if request.needs_options:
            raise _error(request, [unsupported]) from None
        if isinstance(unsupported, AlwaysExits) or not budget.allows_retry(unsupported):
            without_options = replace(request, takes_empty_options=False)
            raise _failure(without_options, unsupported) from unsupported.__cause__
    # The cause may be in code that only options reach, and that can run as Python.
    request = replace(request, takes_empty_options=False)
    if first and (first.resets_in_python or not first.reads_options or budget.is_spent):
        return first
    try:
        second = _compile(request, budget)
    except Unsupported as unsupported:
        if first:
            return first
        raise _failure(request, unsupported) from unsupported.__cause__
    return first if first and len(first.exits) <= len(second.exits) else second


def _compile(request: Request, budget: Budget) -> Program:
    """What makes more code, or less general code, is tried only once it may help."""
    state = dict.fromkeys(map(str, request.types.stored.inferred_types))
    state |= {pcg64.OWN: None} if request.subject.has_random_state else {}
    alias: UnsupportedAlias | None = None
    while True:
        state |= dict.fromkeys(request.in_python)
        try:
            return _find_state(request, state, budget)
        except Unsupported as unsupported:
            if isinstance(unsupported, UnsupportedAlias) and not request.keeps_objects:
                request, alias = replace(request, keeps_objects=True), unsupported
            elif isinstance(unsupported, NotConstant) and not request.pins:
                # What is not known at compile time may be, once steady integers are pinned.
                request = replace(request, pins=True)
            elif request.takes_exits and (lenient := leaving_more(request, unsupported)):
                if budget.is_spent:
                    raise
                request = lenient
            elif alias and not request.takes_exits:
                raise alias from None
            else:
                raise


def _failure(request: Request, first: Unsupported) -> CompileError:
    def compile_without(skips: survey.Skips) -> Program:
        return _compile(replace(request, skips=skips, takes_exits=False), Budget(is_limited=False))

    return _error(request, survey.complete(first, compile_without))


def _error(request: Request, problems: list[Unsupported]) -> CompileError:
    name = type(users_env(request.subject.env)).__name__
    return CompileError("\n\n".join(x.explain(f"{name}.{x.method}") for x in problems))


def _find_state(request: Request, state: dict[str, None], budget: Budget) -> Program:
    while True:
        passes = Passes(request, state, budget)
        try:
            with np.errstate(all="ignore"), _deeper_stack():
                return passes.run()
        except BecomesState as promotion:
            if not state.keys().isdisjoint(promotion.names):
                raise passes.located(UnsupportedAlias(promotion.stack)) from None
            state |= dict.fromkeys(promotion.names)
        except BecomesReferenced as promotion:
            heap = request.types.heap.with_references(promotion.classes, is_needed=False)
            request = _with_heap(request, heap)
        except BecomesValues as demotion:
            request = _with_heap(request, request.types.heap.without(demotion.cls))
        except Unsupported as unsupported:
            # An alias is first given its cheaper chance, with `keeps_objects`.
            is_due = request.keeps_objects or not isinstance(unsupported, UnsupportedAlias)
            if not (isinstance(unsupported, NeedsReferences) and is_due):
                raise passes.located(unsupported) from None
            heap = request.types.heap.with_references(unsupported.classes, is_needed=True)
            if isinstance(unsupported, NeedsBox):
                heap.boxed |= {unsupported.shape}
            request = _with_heap(request, heap)
        except RecursionError:
            raise passes.located(TooLarge("The code or its state is nested too deeply")) from None
        except (Rearranged, TimeoutError):  # the second comes from the caller's own alarm
            raise
        except Exception as bug:
            kind = Unsupported if request.skips is None else diagnostics.FollowsSkip
            raise passes.located(kind(f"The compiler failed: {bug!r:.200}")) from bug


def _with_heap(request: Request, heap: Heap) -> Request:
    if request.owned_objects is not None:  # the state so far keeps its objects in the other way
        raise Rearranged
    return replace(request, types=replace(request.types, heap=heap))


@contextmanager
def _deeper_stack() -> Iterator[None]:
    """Each inlined call takes dozens of the compiler's own frames."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
