"""Code whose result in Python rests on something that a kernel does not know, such as a hash."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import Unsupported, UnsupportedAlias
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Cell, clock


def doubt_if(trace: Trace, condition: Atom, change: str) -> None:
    """Leave the call to Python where the condition holds, unless the user has opted in."""
    if not trace.captures.has_opted_in:
        trace.fault_if(condition, ValueError, f"in a kernel, {change}")
    elif trace.known(condition) is not False:
        trace.captures.note(change)


@contextmanager
def uncaught(trace: Trace) -> Iterator[None]:
    """Within this, an exception is a fault at which Python may go on."""
    handlers, trace.handlers = trace.handlers, []
    block, start = trace.block, len(trace.block)
    try:
        yield
    finally:
        trace.handlers = handlers
        faults = [x for x in ir.walk(block[start:]) if isinstance(x, ir.Fault)]
        sites = list(trace.faults) if faults else []
        for fault in faults:
            site = replace(sites[fault.code - 1], is_certain=False)
            fault.code = trace.faults.setdefault(site, len(trace.faults) + 1)


@contextmanager
def without_effects(trace: Trace, change: str) -> Iterator[None]:
    """For code that Python may run in another order, or not at all."""
    born, start = next(clock), len(trace.block)
    changes, invalidated = dict(trace.last_change), set(trace.flow.invalidated)
    with uncaught(trace):
        yield
    touched = [key for key, at in trace.last_change.items() if changes.get(key) is not at]
    touched += trace.flow.invalidated.keys() - invalidated
    draws = any(isinstance(x, ir.Draw) for x in ir.walk(trace.block[start:]))
    if draws or any(not isinstance(key, Cell) or key.born < born for key in touched):
        trace.captures.require_opt_in(change)


@contextmanager
def unread(trace: Trace, cells: Iterable[Cell], unsupported: Unsupported) -> Iterator[None]:
    """Within this, any use of these cells is unsupported."""
    here = tuple(trace.stack)
    hidden = [cell for cell in dict.fromkeys(cells) if cell not in trace.flow.invalidated]
    trace.flow.invalidated.update(dict.fromkeys(hidden, here))
    try:
        yield
    except UnsupportedAlias as error:
        raise (unsupported if error.stack is here else error) from None
    for cell in hidden:
        del trace.flow.invalidated[cell]
