"""The draws of `np.random.RandomState`, which is also behind `np.random`'s functions.

They share `Generator`'s code, which asks `is_legacy` where the two differ.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.library.arguments import Case
from vecgpu.compiler.library.entries import implements, method
from vecgpu.compiler.library.random import distributions, sampling  # noqa: F401 (their methods)
from vecgpu.compiler.library.random.generator import STANDARD, Generator
from vecgpu.compiler.numeric.bounded import AnyArray, extent_of
from vecgpu.compiler.numeric.doubts import uncaught
from vecgpu.compiler.objects import rngs
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.kinds import Value
from vecgpu.introspect.rngs import global_rng

RandomState = np.random.RandomState

_ONLY_GENERATORS = ("dtype", "axis", "shuffle")


def _as_generator(name: str, trace: Trace, state: Value, *args: Value, **kwargs: Value) -> Value:
    """The two classes raise for slightly different arguments, so errors are left to Python."""
    function: Callable[..., Value] = registry.MEMBERS[Generator, name].function
    with rngs.twisting(trace, state), uncaught(trace):
        return function(trace, state, *args, **kwargs)


def _like(name: str) -> Callable[..., Value]:
    entry, signature = partial(_as_generator, name), registry.MEMBERS[Generator, name].signature
    parameters = [x for x in signature.parameters.values() if x.name not in _ONLY_GENERATORS]
    vars(entry)["__signature__"] = inspect.Signature(parameters)
    return entry


for _name in (
    *STANDARD,
    *distributions.DISTRIBUTIONS,
    *("uniform", "multivariate_normal", "multinomial", "dirichlet", "choice", "permutation"),
):
    method(_name, RandomState)(_like(_name))
method("random_sample", RandomState)(_like("random"))


@implements(np.random.ranf, np.random.sample)
def _global_unit(trace: Trace, size: Value = None) -> Value:
    return _as_generator("random", trace, global_rng("numpy"), size)


@method("rand", RandomState)
def _rand(trace: Trace, state: Value, *shape: Value) -> Value:
    return _as_generator("random", trace, state, shape or None)


@method("randn", RandomState)
def _randn(trace: Trace, state: Value, *shape: Value) -> Value:
    return _as_generator("standard_normal", trace, state, shape or None)


@method("randint", RandomState)
def _randint(
    trace: Trace,
    state: Value,
    low: Value,
    high: Value = None,
    size: Value = None,
    dtype: Value = int,
) -> Value:
    return _as_generator("integers", trace, state, low, high, size, dtype)


@method("shuffle", RandomState)
def _shuffle(trace: Trace, state: Value, x: Case) -> Value:
    if isinstance(x, AnyArray):
        extent = extent_of(x)
        rest = extent.along([*range(1, len(extent.capacity))])
        if not rest.is_fixed or 0 in rest.capacity:  # NumPy draws nothing if the rows are empty
            raise Unsupported("Kernels shuffle an array only if its rows have a known length")
    return _as_generator("shuffle", trace, state, x)
