"""Loops and branches for the library's own algorithms.

Their bodies must leave the trace's flow alone: they work on memory and on `Register`s.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.ir import Atom, Memory, Var
from vecgpu.compiler.ir.builder import Operand, as_index
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.trace import Trace, Unreachable


class Register:
    """A variable that is assigned many times. Each `get` is a snapshot."""

    def __init__(self, trace: Trace, start: Operand) -> None:
        self._trace = trace
        self._var = trace.copy(start if isinstance(start, np.generic) else as_index(start))

    def get(self) -> Var:
        return self._trace.copy(self._var)

    def set(self, value: Atom) -> None:
        self._trace.move(self._var, value)

    def add(self, amount: Operand) -> None:
        self.set(self._trace.op("add", self.get(), amount))


def scratch(dtype: np.dtype[Any], size: int) -> Memory:
    memory = storage.in_memory(dtype, (max(size, 1),)).buffer.memory
    assert memory is not None
    return memory


@contextmanager
def _maybe_run(trace: Trace, body: list[ir.Statement]) -> Iterator[None]:
    flow, trace.flow = trace.flow, trace.flow.copy()
    with trace.inside(body), suppress(Unreachable):
        yield
    trace.flow = flow


def when(trace: Trace, condition: Atom, action: Callable[[], object]) -> None:
    if not isinstance(condition, Var):
        if condition:
            action()
        return
    statement = ir.If(condition)
    trace.emit(statement)
    with _maybe_run(trace, statement.body):
        action()


@contextmanager
def as_long_as(trace: Trace, condition: Callable[[], Atom]) -> Iterator[None]:
    loop = ir.Loop()
    done = ir.Block([loop])
    trace.emit(done)
    with _maybe_run(trace, loop.body):
        when(trace, trace.negate(condition()), lambda: trace.emit(ir.Jump(done)))
        yield
        trace.emit(ir.Jump(loop))


@contextmanager
def counting(trace: Trace, count: Operand) -> Iterator[Var]:
    """A loop over the indices below `count`."""
    index = Register(trace, 0)
    with as_long_as(trace, lambda: trace.op("lt", index.get(), count)):
        yield index.get()
        index.add(1)
