"""Warnings, `print`, logging and the strings that they take. See also kernel/host/output.py."""

from __future__ import annotations

import logging
import warnings
from functools import partial
from typing import Any

import gymnasium

from vecgpu.compiler.diagnostics import DROPS_PRINT, Unsupported
from vecgpu.compiler.library.arguments import Case, Known
from vecgpu.compiler.library.entries import implements
from vecgpu.compiler.objects import formatting, lists
from vecgpu.compiler.objects.operators import template, text
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Value

_LEVELS = ("debug", "info", "warning", "error", "critical")


@implements(warnings.warn, gymnasium.logger.warn, gymnasium.logger.deprecation)
def warn(trace: Trace, *args: Value, **kwargs: Value) -> None:
    trace.captures.note("this warning is dropped")


@implements(print)
def _print(
    trace: Trace, *args: Value, sep: Value = " ", end: Value = "\n", flush: Value = False
) -> None:
    if trace.printed is None:
        trace.captures.require_opt_in(DROPS_PRINT)
        return
    between = [part for x in args for part in (" " if sep is None else sep, x)][1:]
    parts = [*between, "\n" if end is None else end]
    line = formatting.deferred(trace, "{!s}" * len(parts), parts)
    if line is None or not all(type(x) in (str, type(None)) for x in (sep, end)):
        raise Unsupported("Kernels print only numbers, strings, and small arrays and lists")
    lists.push(trace, trace.printed, line)


def _is_silent(logger: Any, level: int) -> bool:
    """The module's own functions give the root logger a handler if it has none."""
    if logger is logging:
        return bool(logging.root.handlers) and not logging.root.isEnabledFor(level)
    return not logger.isEnabledFor(level)


@implements(logging.Logger.isEnabledFor)
def _is_enabled(trace: Trace, logger: Case, level: Known[int]) -> bool:
    if logger is not logging and not isinstance(logger, logging.Logger):
        raise Unsupported("Kernels use only a logger that all copies share")
    is_silent = trace.python(_is_silent, logger, level)
    trace.captures.guard(_is_silent, logger, level, is_silent)
    return not is_silent


def _log(trace: Trace, logger: Value, level: Value, /, *args: Value, **kwargs: Value) -> None:
    if trace.captures.has_opted_in or _is_enabled(trace, logger, level):
        trace.captures.require_opt_in("logging is dropped")


def _log_at(level: int, trace: Trace, logger: Value, /, *args: Value, **kwargs: Value) -> None:
    _log(trace, logger, level)


def _log_to_root(level: int, trace: Trace, /, *args: Value, **kwargs: Value) -> None:
    _log(trace, logging, level)


implements(logging.Logger.log)(_log)
implements(logging.log)(lambda trace, level, /, *args, **kwargs: _log(trace, logging, level))
for _name in _LEVELS:
    _level = getattr(logging, _name.upper())
    implements(getattr(logging.Logger, _name))(partial(_log_at, _level))
    implements(getattr(logging, _name))(partial(_log_to_root, _level))


@implements(repr, format)
def _string(trace: Trace, value: Value, spec: Value = "", /) -> Value:
    return text(template(value))


@implements(str.format)
def _format(trace: Trace, pattern: Value, /, *args: Value, **kwargs: Value) -> Value:
    is_simple = type(pattern) is str and not kwargs
    kept = formatting.deferred(trace, str(pattern), args) if is_simple else None
    return text(template(pattern)) if kept is None else kept
