"""Writes in which NumPy may read what it has just written."""

from __future__ import annotations

from weakref import WeakSet

from vecgpu.compiler.numeric.bounded import AnyArray, capacity_of
from vecgpu.compiler.numeric.read_only import original_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Cell, Value
from vecgpu.compiler.values.signatures import cases_of

_COPIES_FIRST = "this reads its source before it writes, and NumPy may read what it has written"

# The buffers that have a view with gaps, which a join's dense copy no longer shows.
_STRIDED: WeakSet[Cell] = WeakSet()


def note_view(view: Array) -> None:
    if view.strides[-1:] not in ((), (0,), (1,)):
        _STRIDED.add(view.buffer)


def check_aliases(trace: Trace, target: AnyArray, source: AnyArray) -> None:
    """Between rows of one array with different strides, NumPy does not copy first."""
    a, b = capacity_of(target), capacity_of(source)
    if original_of(b.buffer) in a.buffer.may_alias and len(a.shape) == len(b.shape) == 1:
        group = {*a.buffer.may_alias, *b.buffer.may_alias}
        if trace.captures.has_transposes or any(cell in _STRIDED for cell in group):
            trace.captures.require_opt_in(_COPIES_FIRST)


def check_flat(trace: Trace, target: AnyArray, operands: Value) -> None:
    """Nor does it when it writes through `flat`, be it the values or the indices that overlap."""
    buffer = capacity_of(target).buffer
    for _, case in cases_of(operands, trace.flow):
        if isinstance(case, tuple):
            for part in case:
                check_flat(trace, target, part)
        elif isinstance(case, AnyArray) and capacity_of(case).buffer in (buffer, *buffer.may_alias):
            trace.captures.require_opt_in(_COPIES_FIRST)
