"""Clocks, and new generators."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from gymnasium.utils import seeding

from vecgpu.compiler.ir import FLOAT64, INT64, Memory
from vecgpu.compiler.library.arguments import Case
from vecgpu.compiler.library.entries import implements
from vecgpu.compiler.library.random.generator import checked_seed, gymnasium_seed
from vecgpu.compiler.objects import rngs
from vecgpu.compiler.objects.clock_and_entropy import NEXT_SEED, ClockAndEntropy
from vecgpu.compiler.tracing.captures import BecomesState
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.kinds import Value, kind_of, number


def _seconds(clock: Callable[[], int], trace: Trace) -> Value:
    captures = trace.captures
    memory = captures.clocks.setdefault(clock, Memory("table", clock.__name__, INT64, (1,)))
    captures.tables.setdefault(memory, np.zeros(1, INT64))
    captures.clock_read_at = tuple(trace.stack)
    return number(trace.op("div", trace.cast(trace.load(memory), FLOAT64), 1e9), float)


for _name in ("monotonic", "perf_counter", "time"):
    _clock = getattr(time, _name)
    implements(_clock)(partial(_seconds, getattr(time, _name + "_ns")))
    registry.CLOCKS_AND_ENTROPY[id(_clock)] = lambda source: source.nanoseconds / 1e9


def fresh_seed(trace: Trace) -> Value:
    key = trace.captures.attributes, NEXT_SEED
    if key not in trace.flow.slots:
        raise BecomesState([NEXT_SEED])
    seed = trace.flow.slots[key]
    trace.flow.slots[key] = number(trace.op("add", atom_of(seed), 1), int)
    return seed


@implements(np.random.default_rng)
def _default_rng(trace: Trace, seed: Case = None) -> Value:
    if kind_of(seed) is np.random.Generator:
        return seed
    chosen = fresh_seed(trace) if seed is None else checked_seed(trace, seed)
    return rngs.seeded(trace, atom_of(chosen))


@implements(seeding.np_random)
def _np_random(trace: Trace, seed: Case = None) -> Value:
    chosen = fresh_seed(trace) if seed is None else gymnasium_seed(trace, seed)
    return rngs.seeded(trace, atom_of(chosen)), chosen


def _with_fresh_seed(
    make: Callable[[int], object], source: ClockAndEntropy, seed: int | None = None
) -> object:
    return make(source.fresh_seed() if seed is None else seed)


for _factory in (np.random.default_rng, seeding.np_random):
    registry.CLOCKS_AND_ENTROPY[id(_factory)] = partial(_with_fresh_seed, _factory)
