"""Views that cannot be written, and writes in which NumPy may read what it has just written."""

from __future__ import annotations

from dataclasses import replace
from weakref import WeakSet

from vecgpu.compiler import storage
from vecgpu.compiler.bounded import AnyArray, room_of
from vecgpu.compiler.signatures import cases_of
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Array, Buffer, Cell, Origin, Owner, Value

_COPIES_FIRST = "this reads its source before it writes, and NumPy may read what it has written"

# As a twin of this cell, a buffer cannot be written, and nor can a join's copy of it.
_READ_ONLY = Cell(Owner("a read-only view"))
_READ_ONLY.twins = WeakSet()  # type: ignore[assignment]
# The buffers that have a view with gaps, which a join's dense copy no longer shows.
_STRIDED: WeakSet[Cell] = WeakSet()


def read_only(trace: Trace, view: Array) -> Array:
    """The same elements, in a twin of their buffer. Nothing is copied at run time."""
    old, outside = view.buffer, trace.outside
    if old.owner:  # a write to it is refused, or makes it state
        return view
    if outside.keeps_objects and outside.has_consent:  # as a twin, it may have gone stale
        outside.note("this view is not read-only")
        return view
    new, contents = Buffer(old.dtype, old.size, old.memory), trace.contents(old)
    if not old.memory:
        trace.flow.slots[new] = contents
    if trace.origins:
        new.origin = old.origin or Origin(trace.origins.number(old), (), 0, (old.size,))
    storage.make_twins(old, new)
    new.twins.add(_READ_ONLY)
    return replace(view, buffer=new)


def note_view(view: Array) -> None:
    if view.strides[-1:] not in ((), (0,), (1,)):
        _STRIDED.add(view.buffer)


def check_twins(trace: Trace, target: AnyArray, source: Value) -> None:
    """Between rows of one array with different strides, NumPy does not copy first."""
    if not isinstance(source, AnyArray):
        return
    a, b = room_of(target), room_of(source)
    if b.buffer in a.buffer.twins and len(a.shape) == len(b.shape) == 1:
        group = {*a.buffer.twins, *b.buffer.twins}
        if trace.outside.has_transposes or any(cell in _STRIDED for cell in group):
            trace.outside.require_consent(_COPIES_FIRST)


def check_flat(trace: Trace, target: AnyArray, operands: Value) -> None:
    """Nor does it when it writes through `flat`, be it the values or the indices that overlap."""
    buffer = room_of(target).buffer
    for _, case in cases_of(operands, trace.flow):
        if isinstance(case, tuple):
            for part in case:
                check_flat(trace, target, part)
        elif isinstance(case, AnyArray) and room_of(case).buffer in (buffer, *buffer.twins):
            trace.outside.require_consent(_COPIES_FIRST)
