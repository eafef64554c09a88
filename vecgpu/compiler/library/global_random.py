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

from vecgpu.compiler.library import table
from vecgpu.compiler.library.random_ import reseed

Generator = np.random.Generator


def _replaces(holder: Any, *names: str) -> Callable[[table.Function], table.Function]:
    def register(substitute: table.Function) -> table.Function:
        for name in names:
            draw = table.GlobalDraw(f"{holder.__name__}.{name}", holder.__name__, substitute)
            table.GLOBAL_DRAWS[id(getattr(holder, name))] = draw
        return substitute

    return register


@_replaces(np.random, "seed")
@_replaces(random, "seed")
def seed(generator: Generator, seed: int | None = None) -> None:
    reseed(generator, seed)


@_replaces(np.random, "random", "random_sample")
@_replaces(random, "random")
def unit(generator: Generator, size: Any = None) -> Any:
    return generator.random(size)


@_replaces(np.random, "rand")
def rand(generator: Generator, *shape: int) -> Any:
    return generator.random(shape if shape else None)


@_replaces(np.random, "uniform")
def uniform(generator: Generator, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    # Unlike `Generator.uniform`, this takes its bounds in either order.
    start, end = np.asarray(low, dtype=float), np.asarray(high, dtype=float)
    return generator.uniform(np.minimum(start, end), np.maximum(start, end), size)


@_replaces(np.random, "randint")
def randint(
    generator: Generator, low: Any, high: Any = None, size: Any = None, dtype: Any = int
) -> Any:
    return generator.integers(low, high, size, dtype)


@_replaces(np.random, "choice")
def choice(generator: Generator, a: Any) -> Any:
    return generator.choice(a)


@_replaces(np.random, "normal")
def normal(generator: Generator, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    mean, spread = np.asarray(loc, dtype=float), np.asarray(scale, dtype=float)
    if np.any(spread < 0):
        raise ValueError("scale < 0")
    shape = (mean + spread).shape if size is None else size
    radius = np.sqrt(-2.0 * np.log(1.0 - generator.random(shape)))
    drawn = mean + spread * radius * np.cos(2.0 * math.pi * generator.random(shape))
    return float(drawn) if size is None and drawn.ndim == 0 else drawn


@_replaces(np.random, "standard_normal")
def standard_normal(generator: Generator, size: Any = None) -> Any:
    return normal(generator, size=size)


@_replaces(np.random, "randn")
def randn(generator: Generator, *shape: int) -> Any:
    return normal(generator, size=shape if shape else None)


@_replaces(random, "uniform")
def python_uniform(generator: Generator, a: float, b: float) -> float:
    return a + (b - a) * generator.random()


@_replaces(random, "randint")
def python_randint(generator: Generator, a: int, b: int) -> Any:
    return generator.integers(a, b, dtype=int, endpoint=True)


@_replaces(random, "randrange")
def randrange(generator: Generator, start: int, stop: int | None = None) -> Any:
    return generator.integers(start, stop, dtype=int)


@_replaces(random, "choice")
def python_choice(generator: Generator, seq: Any) -> Any:
    if len(seq) == 0:
        raise IndexError("Cannot choose from an empty sequence")
    return seq[generator.integers(len(seq))]


@_replaces(random, "gauss", "normalvariate")
def gauss(generator: Generator, mu: float = 0.0, sigma: float = 1.0) -> Any:
    return mu + sigma * normal(generator)


@_replaces(spaces.Discrete, "sample")
def sample_discrete(generator: Generator, space: Any) -> Any:
    return space.start + generator.integers(space.n, dtype=space.dtype)


@_replaces(spaces.MultiDiscrete, "sample")
def sample_multi_discrete(generator: Generator, space: Any) -> Any:
    return generator.integers(space.nvec, size=space.shape).astype(space.dtype) + space.start


@_replaces(spaces.MultiBinary, "sample")
def sample_multi_binary(generator: Generator, space: Any) -> Any:
    return generator.integers(2, size=space.shape).astype(space.dtype)


@_replaces(spaces.Box, "sample")
def sample_box(generator: Generator, space: Any) -> Any:
    if space.dtype.kind != "f":
        low, high = space.low.astype(int), space.high.astype(int)
        return generator.integers(low, high, space.shape, endpoint=True).astype(space.dtype)
    below, above = space.bounded_below, space.bounded_above
    low, high = np.where(below, space.low, 0), np.where(above, space.high, 0)
    drawn = uniform(generator, low, high, space.shape)
    if not np.all(below & above):
        tail = -np.log(1.0 - generator.random(space.shape))
        one_sided = np.where(below, low + tail, high - tail)
        unbounded = np.where(below | above, one_sided, normal(generator, size=space.shape))
        drawn = np.where(below & above, drawn, unbounded)
    return drawn.astype(space.dtype)
