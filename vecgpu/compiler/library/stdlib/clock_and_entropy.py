"""Clocks, and new generators."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.utils import seeding

from vecgpu.compiler.ir import FLOAT64, INT64, Memory
from vecgpu.compiler.library.random.generator import checked_seed, gymnasium_seed
from vecgpu.compiler.objects import rngs
from vecgpu.compiler.objects.clock_and_entropy import NEXT_SEED, ClockAndEntropy
from vecgpu.compiler.tracing.captures import BecomesState
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.kinds import Value, kind_of, number
from vecgpu.introspect.plain import GENERATOR


def _seconds(clock: Callable[[], int], trace: Trace) -> Value:
    captures = trace.captures
    memory = captures.clocks.setdefault(clock, Memory("table", clock.__name__, INT64, (1,)))
    captures.tables.setdefault(memory, np.zeros(1, INT64))
    captures.clock_read_at = tuple(trace.stack)
    return number(trace.op("div", trace.cast(trace.load(memory), FLOAT64), 1e9), float)


for _name in ("monotonic", "perf_counter", "time"):
    _clock = getattr(time, _name)
    registry.implements(_clock)(partial(_seconds, getattr(time, _name + "_ns")))
    registry.CLOCKS_AND_ENTROPY[id(_clock)] = lambda clock_and_entropy: (
        clock_and_entropy.nanoseconds / 1e9
    )


def _fresh_seed(trace: Trace) -> Value:
    key = trace.captures.attributes, NEXT_SEED
    if key not in trace.flow.slots:
        raise BecomesState([NEXT_SEED])
    seed = trace.flow.slots[key]
    trace.flow.slots[key] = number(trace.op("add", atom_of(seed), 1), int)
    return seed


@registry.implements(np.random.default_rng)
def _default_rng(trace: Trace, seed: Value = None) -> Value:
    def run(case: Value) -> Value:
        if case is GENERATOR or kind_of(case) is np.random.Generator:
            return case
        chosen = _fresh_seed(trace) if case is None else checked_seed(trace, case)
        return rngs.seeded(trace, atom_of(chosen))

    return trace.dispatch(run, seed)


@registry.implements(seeding.np_random)
def _np_random(trace: Trace, seed: Value = None) -> Value:
    def run(case: Value) -> Value:
        return _fresh_seed(trace) if case is None else gymnasium_seed(trace, case)

    chosen = trace.dispatch(run, seed)
    return rngs.seeded(trace, atom_of(chosen)), chosen


def _with_fresh_seed(
    original: Callable[..., Any], clock_and_entropy: ClockAndEntropy, seed: Any = None
) -> Any:
    return original(clock_and_entropy.fresh_seed() if seed is None else seed)


for _factory in (np.random.default_rng, seeding.np_random):
    registry.CLOCKS_AND_ENTROPY[id(_factory)] = partial(_with_fresh_seed, _factory)
