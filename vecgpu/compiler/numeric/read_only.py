"""Views that cannot be written, such as `np.diagonal` gives."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakSet

from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Buffer, Cell, Origin, Owner

# A buffer that may alias this cell cannot be written, and nor can a join's copy of it.
_READ_ONLY = Cell(owner=Owner("a read-only view"), may_alias=WeakSet())


class _Mirror(Buffer):
    """A read-only alias that shares its original's elements. Nothing is copied at run time."""

    def __init__(self, original: Buffer) -> None:
        super().__init__(original.dtype, original.size, original.memory)
        self.original = original


def original_of(buffer: Buffer) -> Buffer:
    return buffer.original if isinstance(buffer, _Mirror) else buffer


def view(trace: Trace, array: Array) -> Array:
    old = array.buffer
    # A write to what has an owner is unsupported already, or makes it state.
    if old.owner or isinstance(old, _Mirror):
        return array
    new, contents = _Mirror(old), trace.contents(old)
    if not old.memory:
        trace.flow.slots[new] = contents
    if trace.origins:
        new.origin = old.origin or Origin(trace.origins.number(old), (), 0, (old.size,))
    storage.mark_may_alias(old, new)
    new.may_alias.add(_READ_ONLY)
    return replace(array, buffer=new)


@contextmanager
def kept_live(trace: Trace, buffer: Buffer) -> Iterator[None]:
    """Within this, a write to the buffer shows in its read-only views, which stay valid."""
    may_alias = (x for x in buffer.may_alias if isinstance(x, _Mirror) and x.original is buffer)
    mirrors = [x for x in may_alias if x not in trace.flow.invalidated]
    yield
    for mirror in mirrors:
        trace.flow.invalidated.pop(mirror, None)
        if mirror in trace.flow.slots:
            trace.flow.slots[mirror] = trace.flow.slots[buffer]
