"""Compiles an env: finds which attributes are state, and what to try if an attempt fails."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from vecgpu.compiler import diagnostics, library
from vecgpu.compiler.diagnostics import NotConstant, TooLarge, Unsupported, UnsupportedAlias
from vecgpu.compiler.env.passes import Passes
from vecgpu.compiler.env.program import Program, Rearranged, Request
from vecgpu.compiler.tracing.captures import BecomesState
from vecgpu.compiler.values import survey
from vecgpu.compiler.values.heap import BecomesReferenced
from vecgpu.errors import CompileError

_FRAMES = 3000

library.load()


def compile_env(request: Request) -> Program:
    try:
        return _compile(request)
    except Unsupported as unsupported:
        # The cause may be in code that only options reach, and that can run as Python.
        if request.needs_options:
            raise _error(request, [unsupported]) from None
    request = replace(request, takes_empty_options=False)
    try:
        return _compile(request)
    except Unsupported as unsupported:
        problems = survey.complete(unsupported, lambda x: _compile(replace(request, skips=x)))
        raise _error(request, problems) from unsupported.__cause__


def _compile(request: Request) -> Program:
    """What makes more code, or less general code, is tried only once it may help."""
    try:
        return _find_state(request)
    except UnsupportedAlias as unsupported:
        if request.keeps_objects:
            raise
        try:
            return _compile(replace(request, keeps_objects=True))
        except Unsupported:
            raise unsupported from None
    except NotConstant:
        # What is not known at compile time may be, once integers that never change are pinned.
        if request.pins:
            raise
    return _compile(replace(request, pins=True))


def _error(request: Request, problems: list[Unsupported]) -> CompileError:
    name = type(request.subject.env.unwrapped).__name__
    return CompileError("\n\n".join(x.explain(f"{name}.{x.method}") for x in problems))


def _find_state(request: Request) -> Program:
    state = dict.fromkeys(map(str, request.types.stored.inferred_types))
    while True:
        passes = Passes(request, state)
        try:
            with np.errstate(all="ignore"), _deeper_stack():
                return passes.run()
        except BecomesState as promotion:
            if not state.keys().isdisjoint(promotion.names):
                raise passes.located(UnsupportedAlias(promotion.stack)) from None
            state |= dict.fromkeys(promotion.names)
        except BecomesReferenced as promotion:
            request = _with_references(request, promotion.families)
        except Unsupported as unsupported:
            raise passes.located(unsupported) from None
        except RecursionError:
            raise passes.located(TooLarge("The code or its state is nested too deeply")) from None
        except (Rearranged, TimeoutError):  # the second comes from the caller's own alarm
            raise
        except Exception as bug:
            kind = Unsupported if request.skips is None else diagnostics.FollowsSkip
            raise passes.located(kind(f"The compiler failed: {bug!r:.200}")) from bug


def _with_references(request: Request, families: set[type]) -> Request:
    if request.owned_objects is not None:  # the state so far has these objects as values
        raise Rearranged
    types = request.types.copy()
    types.heap.families |= families
    return replace(request, types=types)


@contextmanager
def _deeper_stack() -> Iterator[None]:
    """Each inlined call takes dozens of the compiler's own frames."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
