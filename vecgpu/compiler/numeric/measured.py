"""What C leaves open, and so differs between builds of one library. The installed one is asked.

A C compiler may fuse `a * b + c`, which then rounds once. On Arm, Clang does so in NumPy, and GCC
in pygame.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from vecgpu.compiler.ir import Atom
from vecgpu.compiler.ir.builder import Builder

# Which product of `a * b + c * d` is not rounded.
Fused = Literal["neither", "first", "second"]


def fused_in(sums: Iterable[tuple[float, ...]]) -> Fused | None:
    """What explains all of these `(result, a, b, c, d)`, if anything does."""

    def fma(a: float, b: float, c: float) -> float:
        return float(Fraction(a) * Fraction(b) + Fraction(c))

    sums = list(sums)
    if all(result == a * b + c * d for result, a, b, c, d in sums):
        return "neither"
    if all(result == fma(a, b, c * d) for result, a, b, c, d in sums):
        return "first"
    return "second" if all(result == fma(c, d, a * b) for result, a, b, c, d in sums) else None


@functools.cache
def numpy_fuses() -> bool:
    one, other = np.random.default_rng(0), np.random.default_rng(0)
    return bool((one.uniform(-1, 2, 64) != 3 * other.random(64) - 1).any())


def multiply_add(trace: Builder, a: Atom, b: Atom, c: Atom) -> Atom:
    """`a * b + c`, where that is one expression of NumPy's C."""
    return trace.op("fma", a, b, c) if numpy_fuses() else trace.op("add", trace.op("mul", a, b), c)


@functools.cache
def log2_is_a_ratio() -> bool:
    """Whether `math.log2` divides by `log(2)`, as on Windows before Python 3.12."""
    return all(math.log2(x) == math.log(x) / math.log(2) for x in np.linspace(1, 2, 200))


@functools.cache
def orders_zeros(extreme: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """Whether -0.0 counts as less than 0.0, as on Arm. Otherwise, their order breaks the tie."""
    zero = dtype.type(0)
    return bool(np.signbit(extreme(zero, -zero)) == np.signbit(extreme(-zero, zero)))


@functools.cache
def wraps_negative(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Whether a cast of -1.0 gives the bits of -1. On Arm, some of NumPy's loops give 0."""
    row, wrapped = np.full(67, -1, source), np.int8(-1).astype(target)
    with np.errstate(invalid="ignore"):
        return all((x.astype(target) == wrapped).all() for x in (row, row[::2]))
