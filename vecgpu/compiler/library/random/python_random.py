"""The draws of `random.Random`, which is also behind the functions of `random`.

Most are the standard library's own Python, inlined, on top of a few routines of runtime/twister.h.
"""

from __future__ import annotations

import random
from collections import deque
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import FLOAT64, INT64, Atom
from vecgpu.compiler.library.arguments import Case, extent_for
from vecgpu.compiler.library.entries import inlining, intrinsic, method, refuse
from vecgpu.compiler.library.random import sampling
from vecgpu.compiler.library.random.generator import drawn
from vecgpu.compiler.numeric import bounded
from vecgpu.compiler.numeric.bounded import AnyArray, extent_of
from vecgpu.compiler.numeric.casts import to_index
from vecgpu.compiler.objects import rngs
from vecgpu.compiler.objects.subscripts import get_item
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.sweeps import Register, as_long_as, counting, scratch
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Sequence, Value, kind_of, number

Random = random.Random


def _as_written(function: Any, trace: Trace, /, *args: Value, **kwargs: Value) -> Value:
    return trace.inline(function, list(args), kwargs)


for _name in (
    *("uniform", "triangular", "randint", "normalvariate", "lognormvariate"),
    *("expovariate", "gammavariate", "betavariate", "paretovariate", "weibullvariate"),
):
    method(_name, Random)(partial(_as_written, getattr(Random, _name)))


@method("random", Random)
def _random(trace: Trace, generator: Value) -> Value:
    with rngs.twisting(trace, generator):
        return number(drawn(trace, "unit", FLOAT64), float)


@method("getrandbits", Random)
def _getrandbits(trace: Trace, generator: Value, k: Case, /) -> Value:
    count = atom_of(to_index(trace, k))
    trace.fault_if(trace.outside_range(count, 0, 63), ValueError, "a kernel draws 0 to 63 bits")
    with rngs.twisting(trace, generator):
        return number(drawn(trace, "getrandbits", INT64, count), int)


@method("_randbelow", Random)
def _below(trace: Trace, generator: Value, n: Case) -> Value:
    count = atom_of(to_index(trace, n))
    trace.fault_if(trace.op("le", count, 0), ValueError, "there is nothing to choose from")
    with rngs.twisting(trace, generator):
        return number(drawn(trace, "below", INT64, count), int)


@method("shuffle", Random)
def _shuffle(trace: Trace, generator: Value, x: Case) -> None:
    if isinstance(x, AnyArray) and len(extent_of(x).capacity) > 1:
        raise Unsupported("`random.shuffle` of a matrix overwrites rows with others")
    with rngs.twisting(trace, generator):
        sampling.shuffle_in_place(trace, generator, x)


def _polyfill(function: Any) -> Any:
    """It stands for the method of its name, whose parameters depend on Python's version."""
    name = function.__name__
    method(name, Random)(inlining(function, like=getattr(Random, name)))
    return function


@_polyfill
def gauss(self: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + next_normal(self) * sigma


@intrinsic
def next_normal(trace: Trace, generator: Value) -> Value:
    with rngs.twisting(trace, generator):
        return number(drawn(trace, "gauss", FLOAT64), float)


@_polyfill
def randrange(self: Any, start: Any, stop: Any = None, step: Any = None) -> Any:
    if stop is None:
        if step is not None:
            refuse("`randrange` with a step and no stop")
        start, stop = 0, start
    first, stride = _whole(start), 1 if step is None else _whole(step)
    if stride == 0:
        raise ValueError("zero step for randrange()")
    width = _whole(stop) - first
    count = width if stride == 1 else -(-width // stride)
    if count <= 0:
        raise ValueError("empty range for randrange()")
    return first + stride * self._randbelow(count)


def _whole(bound: Any) -> int:
    if not isinstance(bound, int | np.integer):
        refuse("`randrange` or `randint` with bounds that are not integers")
    return int(bound)


@_polyfill
def choice(self: Any, seq: Any) -> Any:
    if len(seq) == 0:
        raise IndexError("Cannot choose from an empty sequence")
    return item_at(seq, self._randbelow(len(seq)))


@intrinsic
def item_at(trace: Trace, population: Value, at: Value) -> Value:
    population = trace.narrowed(population)
    if isinstance(population, Sequence):  # a run-time `range`
        return population.item(to_index(trace, at))
    return get_item(trace, population, at)


@_polyfill
def choices(
    self: Any, population: Any, weights: Any = None, *, cum_weights: Any = None, k: Any = 1
) -> Any:
    count = len(population)
    if weights is None and cum_weights is None:
        return [item_at(population, int(self.random() * count)) for _ in range(k)]
    if weights is not None and cum_weights is not None:
        raise TypeError("Cannot specify both weights and cumulative weights")
    totals = cum_weights if weights is None else _running_totals(weights)
    if len(totals) != count:
        raise ValueError("The number of weights does not match the population")
    total = totals[-1] + 0.0
    if not 0.0 < total < np.inf:
        raise ValueError("The total of the weights must be above zero, and finite")
    return [item_at(population, _place(totals, self.random() * total)) for _ in range(k)]


def _running_totals(weights: Any) -> Any:
    if isinstance(weights, np.ndarray):
        return np.cumsum(weights, axis=0, dtype=weights.dtype)
    totals: list[Any] = []
    for weight in weights:
        totals.append(totals[-1] + weight if totals else weight)
    return totals


def _place(totals: Any, level: Any) -> int:
    """By halving, as Python does: with a negative weight, the totals are not in order."""
    low, high = 0, len(totals) - 1
    while low < high:
        middle = (low + high) >> 1
        if level < totals[middle]:
            high = middle
        else:
            low = middle + 1
    return low


@_polyfill
def sample(self: Any, population: Any, k: Any, *, counts: Any = None) -> Any:
    if counts is not None or not is_sequence(population):
        refuse("`sample` with `counts`, or from anything but a sequence")
    if not 0 <= k <= len(population):
        raise ValueError("Sample larger than population or is negative")
    places = distinct_places(self, len(population), min(_whole(k), len(population)))
    return [item_at(population, int(at)) for at in places]


@intrinsic
def is_sequence(trace: Trace, population: Value) -> Value:
    kinds = list, tuple, range, str, deque, Sequence
    return trace.dispatch(lambda case: issubclass(kind_of(case), kinds), population)


@intrinsic
def distinct_places(trace: Trace, generator: Value, count: Value, wanted: Value) -> Value:
    """From a large population, Python draws until it has a new item. From a small one, it fills
    each gap with the last item, and where that came from can be told from the earlier draws."""
    n, k, extent = atom_of(count), atom_of(wanted), extent_for(trace, wanted)
    picks, places = (scratch(INT64, extent.capacity[0]) for _ in range(2))
    is_small, found = trace.op("le", n, _size_of_set(trace, k)), Register(trace, 0)
    with rngs.twisting(trace, generator), as_long_as(trace, lambda: trace.op("lt", found.get(), k)):
        done = found.get()
        pick = drawn(trace, "below", INT64, trace.select(is_small, trace.op("sub", n, done), n))
        place, is_taken = Register(trace, 0), Register(trace, np.False_)
        place.set(pick)
        with counting(trace, done) as back:
            at = trace.op("sub", trace.op("sub", done, 1), back)
            is_same = trace.op("eq", trace.load(picks, at), place.get())
            place.set(
                trace.select(is_same, trace.op("sub", trace.op("sub", n, 1), at), place.get())
            )
            is_taken.set(trace.any(is_taken.get(), is_same))
        trace.store(picks, done, pick)
        trace.store(places, done, place.get())
        found.add(trace.cast(trace.any(is_small, trace.negate(is_taken.get())), INT64))
    return bounded.within(storage.over(places, extent.capacity), extent)


def _size_of_set(trace: Trace, k: Atom) -> Atom:
    """What Python reckons a set of `k` items to take, in items of a list."""
    table = Register(trace, 1)
    with as_long_as(trace, lambda: trace.op("lt", table.get(), trace.op("mul", k, 3))):
        table.set(trace.op("mul", table.get(), 4))
    return trace.op("add", 21, trace.select(trace.op("lt", 5, k), table.get(), 0))
