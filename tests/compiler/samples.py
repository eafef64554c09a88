"""Seeded operands for the property tests: edge values, and ordinary ones of many sizes."""

import itertools
import math
import zlib

import numpy as np

PYTHON_KINDS = {"bool": bool, "int": int, "float": float}
KINDS = {
    **PYTHON_KINDS,
    "b": np.bool_,
    **{
        f"{code}{8 * size}": np.dtype(f"{code}{size}").type
        for code in "iu"
        for size in (1, 2, 4, 8)
    },
    "f32": np.float32,
    "f64": np.float64,
}

_FLOATS = [
    *(0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -0.5, 1.5, 2.5, 0.1, 2.675, 255.5, 710.0, math.pi / 2),
    *(math.nan, math.inf, -math.inf, 1e22, 2.0**53, 2.0**63, -(2.0**63)),
]
_INTS = [0, 1, -1, 2, 3, -3, 7, 63, 64, 200, -129, 2**31, 2**53 - 1, 2**53 + 1, -(2**53) - 1]
RANDOM_SAMPLES = 48


def parse(operand):
    """`"f32"` is a scalar type, and `"f32[2,3]"` an array's. The shape of a scalar is None."""
    name, _, shape = operand.rstrip("]").partition("[")
    lengths = tuple(int(length) for length in shape.split(",") if length)
    return KINDS[name], lengths if "[" in operand else None


def edges(kind):
    dtype = np.dtype(kind)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        return np.array([*_FLOATS, limits.max, limits.smallest_subnormal, -limits.tiny], dtype)
    limits = np.iinfo(dtype)
    fitting = [x for x in _INTS if limits.min <= x <= limits.max]
    return np.array([*fitting, limits.min, limits.max], dtype)


def columns(expression, operands, tame):
    """For each operand, an array whose first axis counts the samples."""
    rng = np.random.default_rng(zlib.crc32(f"{expression} {operands}".encode()))
    parsed = [parse(operand) for operand in operands]
    drawn = [_random(rng, kind, shape or (), tame) for kind, shape in parsed]
    if tame or not parsed or any(shape is not None for _, shape in parsed):
        return drawn
    pools = [edges(kind) for kind, _ in parsed]
    picks = np.array(list(itertools.product(*(range(len(pool)) for pool in pools))))
    is_uniform = len(set(operands)) == 1 or set(operands) <= set(PYTHON_KINDS)
    picks = rng.permutation(picks)[: 700 if is_uniform else 100]
    return [np.concatenate([pools[at][picks[:, at]], drawn[at]]) for at in range(len(pools))]


def _random(rng, kind, shape, tame):
    dtype, size = np.dtype(kind), (RANDOM_SAMPLES, *shape)
    if dtype.kind == "f":
        scale = 10.0 ** rng.choice([-3, 0, 0, 0, 1, 2, 5], size)
        values = rng.uniform(0.1, 4, size) if tame else rng.normal(size=size) * scale
    else:
        values = rng.integers(-6 if dtype.kind == "i" and not tame else 0, 7, size)
    values = (values % 2 if dtype.kind == "b" else values).astype(dtype)
    if tame:
        return values
    share = rng.choice([0, 0, 0.15, 0.8], (RANDOM_SAMPLES, *[1] * len(shape)))
    return np.where(rng.random(size) < share, rng.choice(edges(kind), size), values)
