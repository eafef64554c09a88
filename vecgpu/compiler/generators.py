"""Generators besides the env's own: an inner env's, or one from `default_rng`.

Each is an `Instance` that holds its words. Around every draw they change places with the copy's
own stream, so the library's methods serve all generators alike.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.ir import UINT64, Atom
from vecgpu.compiler.storage import atom_of
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import GENERATOR, Entries, Instance, Value, describe, kind_of, number

# A stream's words. The seed that it started from comes after them.
_WORDS = 5


def seeded(trace: Trace, seed: Atom) -> Instance:
    generator = Instance(np.random.Generator)
    trace.flow.slots[generator] = Entries(("words",), ((np.uint64(0),) * _WORDS,))
    with drawing_from(trace, generator):
        trace.emit(ir.Draw(None, "seed", (seed,)))
    return generator


@contextmanager
def drawing_from(trace: Trace, generator: Value) -> Iterator[None]:
    """Within this, draws come from `generator` if it is one."""
    outer = trace.stream
    if generator is GENERATOR and outer:
        raise Refusal("This draws from two generators at once")
    if _is_second(generator) and not (outer and outer[0] is generator):
        words = _variables(trace, generator)
        trace.set_contents(generator, Entries(("words",), (tuple(map(number, words[:_WORDS])),)))
        trace.stream = generator, words
    try:
        yield
    finally:
        trace.stream = outer


def replace_own(trace: Trace, name: str, value: Value) -> None:
    """Set the env's `_np_random` or `_np_random_seed`."""

    def run(case: Value) -> None:
        if name == "_np_random_seed" and kind_of(case) is int:
            changes = {_WORDS: trace.cast(atom_of(case), UINT64)}
        elif name == "_np_random" and _is_second(case):
            changes = dict(enumerate(_variables(trace, case)[:_WORDS]))
            trace.will_write(case)
            trace.flow.stale[case] = tuple(trace.stack)
        elif case is GENERATOR:
            return
        else:
            raise Refusal(
                f"This replaces the env's generator with {describe(case)}",
                "Use `super().reset(seed=seed)`",
            )
        own = tuple(trace.copy(np.uint64(0)) for _ in range(_WORDS + 1))
        trace.emit(ir.Draw(None, "exchange", own))
        for at, word in changes.items():
            trace.move(own[at], word)
        trace.emit(ir.Draw(None, "exchange", own))

    trace.dispatch(run, value)


def _is_second(value: Value) -> bool:
    return isinstance(value, Instance) and value.kind is np.random.Generator


def _variables(trace: Trace, generator: Instance) -> tuple[ir.Var, ...]:
    (words,) = trace.contents(generator).values
    return tuple(trace.copy(atom_of(word)) for word in (*words, np.uint64(0)))
