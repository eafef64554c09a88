"""Making and seeding an `np.random.RandomState` or a `random.Random`, the global ones included."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.library.arguments import Case
from vecgpu.compiler.library.entries import implements, method
from vecgpu.compiler.library.stdlib.clock_and_entropy import fresh_seed
from vecgpu.compiler.numeric.casts import to_index
from vecgpu.compiler.objects import rngs
from vecgpu.compiler.objects.clock_and_entropy import NEXT_SEED, ClockAndEntropy
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.kinds import Value, describe, kind_of
from vecgpu.introspect import lookups
from vecgpu.introspect.guards import Guard
from vecgpu.introspect.rngs import global_rng

# Where each library gets its entropy. A comparison with Python answers there.
_NUMPYS_ENTROPY = np.random.bit_generator, "randbits"
_PYTHONS_ENTROPY = random.Random, "seed"


def _entropy(trace: Trace, holder: object, name: str) -> Value:
    lookups.note_reading(getattr, holder, name)
    binding = Guard(getattr, holder, name, getattr(holder, name), f"`{name}`", tuple(trace.stack))
    trace.captures.random_bindings[binding.identity] = binding
    return fresh_seed(trace)


def _integer(trace: Trace, seed: Value, *kinds: type) -> Value:
    if not issubclass(kind_of(seed), kinds):
        raise Unsupported(f"Kernels cannot seed a generator with {describe(seed)}", "Use an `int`")
    return to_index(trace, seed)


def _seed_numpys(trace: Trace, generator: Value, seed: Value, is_new: bool) -> None:
    if seed is None:
        entropy = atom_of(_entropy(trace, *_NUMPYS_ENTROPY))
        with rngs.twisting(trace, generator):
            rngs.draw(trace, None, "seed_from_entropy", entropy, np.bool_(is_new))
        return
    if is_new and (trace.captures.attributes, NEXT_SEED) in trace.flow.slots:
        _entropy(trace, *_NUMPYS_ENTROPY)  # NumPy takes some even so, and overwrites the result
    word = atom_of(_integer(trace, seed, int, np.integer))
    is_misfit = trace.outside_range(word, 0, 2**32 - 1)
    trace.throw_if(is_misfit, ValueError, "Seed must be between 0 and 2**32 - 1")
    with rngs.twisting(trace, generator):
        rngs.draw(trace, None, "seed", word)


@method("seed", np.random.RandomState)
def _reseed_numpys(trace: Trace, generator: Value, seed: Case = None) -> None:
    _seed_numpys(trace, generator, seed, is_new=False)


@implements(np.random.seed)
def _reseed_global(trace: Trace, seed: Case = None) -> None:
    _seed_numpys(trace, global_rng("numpy"), seed, is_new=False)


@implements(np.random.RandomState)
def _new_numpys(trace: Trace, seed: Case = None) -> Value:
    generator = rngs.new_twister(trace, np.random.RandomState)
    _seed_numpys(trace, generator, seed, is_new=True)
    return generator


@method("seed", random.Random)
def _reseed_pythons(trace: Trace, generator: Value, a: Case = None) -> None:
    seed = _entropy(trace, *_PYTHONS_ENTROPY) if a is None else _integer(trace, a, int)
    with rngs.twisting(trace, generator):
        rngs.draw(trace, None, "seed", atom_of(seed))


@implements(random.Random)
def _new_pythons(trace: Trace, x: Case = None, /) -> Value:
    generator = rngs.new_twister(trace, random.Random)
    _reseed_pythons(trace, generator, x)
    return generator


def _seeded(seed: Callable[..., None], source: ClockAndEntropy, a: Any = None, **more: Any) -> None:
    seed(source.fresh_seed() if a is None else a, **more)


registry.CLOCKS_AND_ENTROPY |= {
    id(getattr(*_NUMPYS_ENTROPY)): lambda source, count: source.fresh_seed(),
    id(random.seed): partial(_seeded, random.seed),
    id(random.Random.seed): lambda source, generator, *args, seed=random.Random.seed, **more: (
        _seeded(partial(seed, generator), source, *args, **more)
    ),
}
