"""Clocks, and seeds that nobody chose, in compiled code.

A kernel is told the time whenever it is called, and counts fresh seeds up from a random start.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vecgpu.compiler import ir
from vecgpu.compiler.tracing.captures import Captures
from vecgpu.compiler.values import registry

NEXT_SEED = "<next seed>"


@dataclass
class ClockAndEntropy:
    """What one call of one copy is told, so that Python can be told the same."""

    nanoseconds: int
    next_seed: int

    def fresh_seed(self) -> int:
        self.next_seed += 1
        return self.next_seed - 1

    def standing_in_for(self, original: Callable[..., Any]) -> Callable[..., Any]:
        substitute, thread = registry.CLOCKS_AND_ENTROPY[id(original)], threading.get_ident()

        def call(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return original(*args, **kwargs)
            return substitute(self, *args, **kwargs)

        return call


def check_clocks(captures: Captures, body: list[ir.Statement], tested: set[ir.Atom]) -> None:
    """A time that is only recorded changes nothing. One that steers the env needs opt-in."""
    if not captures.clocks:
        return
    sinks: set[ir.Atom | ir.Memory] = set(tested)
    for statement in ir.walk(body):
        match statement:
            case ir.Store(memory=ir.Memory(role="observation" | "result")):
                sinks.add(statement.memory)
            case ir.Compute(op="div"):
                sinks.add(statement.args[1])
            case ir.Draw():
                sinks.update(ir.reads(statement))
    if not ir.sources(body, sinks).isdisjoint(captures.clocks.values()):
        captures.stack[:] = captures.clock_read_at
        captures.require_opt_in(
            "a clock gives the time at which `step` or `reset` was called, for every copy, and "
            "this env's results depend on it"
        )
        captures.stack.clear()
