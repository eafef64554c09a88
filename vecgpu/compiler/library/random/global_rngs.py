"""Global `np.random`, `random` and `space.sample()`, redone on a copy's own generator.

These are plain Python. The compiler inlines them, and `check` patches them into the Python side.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.compiler.library.entries import refuse, replaces
from vecgpu.compiler.library.random.distributions import COUNTS, DISTRIBUTIONS
from vecgpu.compiler.library.random.generator import Generator


@replaces(np.random, "random", "random_sample", "ranf", "sample")
@replaces(random, "random")
def unit(generator: Generator, size: Any = None) -> Any:
    return generator.random(size)


@replaces(np.random, "rand")
def rand(generator: Generator, *shape: int) -> Any:
    return generator.random(shape if shape else None)


@replaces(np.random, "uniform")
def uniform(generator: Generator, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    # Unlike `Generator.uniform`, this takes its bounds in either order.
    start, end = np.asarray(low, dtype=float), np.asarray(high, dtype=float)
    return generator.uniform(np.minimum(start, end), np.maximum(start, end), size)


@replaces(np.random, "randint")
def randint(
    generator: Generator, low: Any, high: Any = None, size: Any = None, dtype: Any = int
) -> Any:
    drawn = generator.integers(low, high, size, np.long if dtype is int else dtype)
    return int(drawn) if dtype is int and not isinstance(drawn, np.ndarray) else drawn


def _in_longs(drawn: Any) -> Any:
    """The dtype of a `RandomState`'s counts."""
    return np.asarray(drawn, dtype=np.long) if isinstance(drawn, np.ndarray) else drawn


@replaces(np.random, "choice")
def choice(
    generator: Generator, a: Any, size: Any = None, replace: Any = True, p: Any = None
) -> Any:
    chosen = generator.choice(a, size, replace, p)
    if size is None and isinstance(chosen, np.ndarray):
        raise ValueError("a must be 1-dimensional")
    return _in_longs(chosen) if isinstance(a, int | np.integer) else chosen


@replaces(np.random, "permutation")
def permutation(generator: Generator, x: Any) -> Any:
    drawn = generator.permutation(x)
    fits = isinstance(x, int | np.int8 | np.int16 | np.int32 | np.uint8 | np.uint16)
    return _in_longs(drawn) if fits else drawn


@replaces(np.random, "randn")
def randn(generator: Generator, *shape: int) -> Any:
    return generator.standard_normal(shape if shape else None)


def _namesake(name: str) -> Callable[..., Any]:
    is_count = name in (*COUNTS, "multinomial")

    def draw(generator: Generator, *args: Any, **kwargs: Any) -> Any:
        drawn = getattr(generator, name)(*args, **kwargs)
        return _in_longs(drawn) if is_count else drawn

    return draw


for _name in (
    *DISTRIBUTIONS,
    *("standard_normal", "standard_exponential", "multivariate_normal", "multinomial", "dirichlet"),
    "shuffle",
):
    replaces(np.random, _name)(_namesake(_name))


@replaces(random, "uniform")
def python_uniform(generator: Generator, a: float, b: float) -> float:
    return a + (b - a) * generator.random()


@replaces(random, "randint")
def python_randint(generator: Generator, a: int, b: int) -> Any:
    return generator.integers(a, b, dtype=int, endpoint=True)


@replaces(random, "randrange")
def randrange(generator: Generator, start: int, stop: int | None = None, step: int = 1) -> Any:
    if stop is None or step == 1:
        return generator.integers(start, stop, dtype=int)
    return int(start + step * generator.integers(-((start - stop) // step)))


@replaces(random, "getrandbits")
def getrandbits(generator: Generator, k: int, /) -> Any:
    return generator.integers(1 << k, dtype=int)


@replaces(random, "choice")
def python_choice(generator: Generator, seq: Any) -> Any:
    if len(seq) == 0:
        raise IndexError("Cannot choose from an empty sequence")
    return seq[generator.integers(len(seq))]


@replaces(random, "choices")
def choices(
    generator: Generator,
    population: Any,
    weights: Any = None,
    *,
    cum_weights: Any = None,
    k: int = 1,
) -> Any:
    if weights is None and cum_weights is None:
        return [population[generator.integers(len(population))] for _ in range(k)]
    totals = (
        np.cumsum(weights, dtype=float) if cum_weights is None else np.array(cum_weights, float)
    )
    if len(totals) != len(population) or not 0 < totals[-1] < np.inf:
        raise ValueError("Each item needs a weight, and their total must be above zero and finite")
    return [population[(totals[:-1] <= generator.random() * totals[-1]).sum()] for _ in range(k)]


@replaces(random, "sample")
def sample(generator: Generator, population: Any, k: int) -> Any:
    if isinstance(population, np.ndarray | set | dict):
        raise TypeError("Population must be a sequence")
    return [population[at] for at in generator.choice(len(population), k, replace=False)]


@replaces(random, "shuffle")
def shuffle(generator: Generator, x: Any) -> None:
    if isinstance(x, np.ndarray) and x.ndim > 1:
        refuse("`random.shuffle` of a matrix, which in Python overwrites rows with others")
    generator.shuffle(x)


@replaces(random, "gauss", "normalvariate")
def gauss(generator: Generator, mu: float = 0.0, sigma: float = 1.0) -> Any:
    return mu + sigma * generator.standard_normal()


@replaces(random, "lognormvariate")
def lognormvariate(generator: Generator, mu: float, sigma: float) -> float:
    return math.exp(mu + sigma * generator.standard_normal())


@replaces(random, "expovariate")
def expovariate(generator: Generator, lambd: float = 1.0) -> float:
    return generator.standard_exponential() / lambd


@replaces(random, "gammavariate")
def gammavariate(generator: Generator, alpha: float, beta: float) -> float:
    if alpha <= 0 or beta <= 0:
        raise ValueError("gammavariate: alpha and beta must be > 0.0")
    return generator.gamma(alpha, beta)


@replaces(random, "betavariate")
def betavariate(generator: Generator, alpha: float, beta: float) -> float:
    return generator.beta(alpha, beta)


@replaces(random, "weibullvariate")
def weibullvariate(generator: Generator, alpha: float, beta: float) -> float:
    return alpha * math.pow(generator.standard_exponential(), 1.0 / beta)


@replaces(random, "paretovariate")
def paretovariate(generator: Generator, alpha: float) -> float:
    return math.exp(generator.standard_exponential() / alpha)


@replaces(random, "triangular")
def triangular(generator: Generator, low: float = 0.0, high: float = 1.0, mode: Any = None) -> Any:
    if mode is not None and low == high:
        return low
    peak, level = 0.5 if mode is None else (mode - low) / (high - low), generator.random()
    if level <= peak:
        return low + (high - low) * math.sqrt(level * peak)
    return high - (high - low) * math.sqrt((1.0 - level) * (1.0 - peak))


@replaces(spaces.Discrete, "sample")
def sample_discrete(
    generator: Generator, space: Any, mask: Any = None, probability: Any = None
) -> Any:
    if probability is not None:
        assert mask is None, "Only one of `mask` and `probability` can be given"
        return space.start + space.dtype.type(generator.choice(space.n, p=probability))
    if mask is None:
        return space.start + generator.integers(space.n, dtype=space.dtype)
    assert mask.dtype == np.int8 and mask.shape == (space.n,), "The mask must be n values of int8"
    assert ((mask == 0) | (mask == 1)).all(), "The mask must hold only 0 and 1"
    return space.start + space.dtype.type(
        generator.choice(np.flatnonzero(mask)) if mask.any() else 0
    )


@replaces(spaces.MultiDiscrete, "sample")
def sample_multi_discrete(generator: Generator, space: Any) -> Any:
    return generator.integers(space.nvec, size=space.shape).astype(space.dtype) + space.start


@replaces(spaces.MultiBinary, "sample")
def sample_multi_binary(generator: Generator, space: Any) -> Any:
    return generator.integers(2, size=space.shape).astype(space.dtype)


@replaces(spaces.Box, "sample")
def sample_box(generator: Generator, space: Any) -> Any:
    if space.dtype.kind != "f":
        drawn = generator.integers(space.low, space.high, space.shape, endpoint=True)
        if space.dtype.kind == "i" and space.dtype.itemsize < 8:
            # Gymnasium keeps two away from the dtype's ends.
            drawn = np.clip(drawn, np.iinfo(space.dtype).min + 2, np.iinfo(space.dtype).max - 2)
        return drawn.astype(space.dtype)
    below, above = space.bounded_below, space.bounded_above
    low, high = np.where(below, space.low, 0), np.where(above, space.high, 0)
    drawn = uniform(generator, low, high, space.shape)
    if not np.all(below & above):
        tail = generator.standard_exponential(space.shape)
        one_sided = np.where(below, low + tail, high - tail)
        unbounded = np.where(below | above, one_sided, generator.standard_normal(space.shape))
        drawn = np.where(below & above, drawn, unbounded)
    return drawn.astype(space.dtype)
