"""Warnings, `print`, logging and the strings that they take. Kernels drop them all."""

from __future__ import annotations

import logging
import warnings

import gymnasium

from vecgpu.compiler.library.entries import implements
from vecgpu.compiler.objects.operators import template, text
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Value

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")


@implements(warnings.warn, gymnasium.logger.warn, gymnasium.logger.deprecation)
def _warn(trace: Trace, *args: Value, **kwargs: Value) -> None:
    trace.captures.note("this warning is dropped")


@implements(print)
def _print(
    trace: Trace, *args: Value, sep: Value = " ", end: Value = "", flush: Value = False
) -> None:
    trace.captures.require_opt_in("`print` is dropped")


@implements(*(getattr(holder, level) for holder in (logging, logging.Logger) for level in _LEVELS))
def _log(trace: Trace, *args: Value, **kwargs: Value) -> None:
    trace.captures.require_opt_in("logging is dropped")


@implements(repr, format)
def _string(trace: Trace, value: Value, spec: Value = "", /) -> Value:
    return text(template(value))


@implements(str.format)
def _format(trace: Trace, pattern: Value, /, *args: Value, **kwargs: Value) -> Value:
    return text(template(pattern))
