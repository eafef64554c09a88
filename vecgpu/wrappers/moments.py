"""A running mean and variance, in float64, over the rows that a mask picks."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from vecgpu.core.batch import AnyArray
from vecgpu.device.workspace import Setting, Shape, Workspace

# The weight of the initial mean 0 and variance 1, as in Gymnasium and Stable-Baselines3.
_PRIOR_COUNT = 1e-4

# A thread pools one feature of this many rows, and launches repeat until one row is left. Unlike
# atomic sums, that adds in the same order every time.
_FAN_IN = 64
_POOL = (
    "pool",
    "raw W weights, raw T values, raw float64 spreads, bool has_spreads, int64 rows, int64 width",
    "raw float64 count, raw float64 mean, raw float64 spread",
    f"""
    const long long group = i / width, feature = i % width, first = group * {_FAN_IN};
    const long long end = first + {_FAN_IN} < rows ? first + {_FAN_IN} : rows;
    double total = 0, sum = 0, squares = 0;
    for (long long row = first; row < end; ++row) {{
      const double weight = weights[row];
      if (weight != 0) total += weight, sum += weight * (double)values[row * width + feature];
    }}
    const double centre = total != 0 ? sum / total : 0;
    for (long long row = first; row < end; ++row) {{
      const double weight = weights[row], gap = (double)values[row * width + feature] - centre;
      if (weight != 0) squares += weight * gap * gap;
      if (has_spreads) squares += spreads[row * width + feature];
    }}
    if (feature == 0) count[group] = total;
    mean[i] = centre;
    spread[i] = squares;
    """,
)


class Statistics(NamedTuple):
    """A read-only copy, on the host."""

    mean: Any
    var: Any
    count: Any


class Moments:
    is_frozen = Setting()
    _is_frozen: AnyArray

    def __init__(self, work: Workspace, name: str, shape: Shape, **settings: Any) -> None:
        self._work, self._shape, self._width = work, shape, math.prod(shape)
        self.name, self.settings, self.is_frozen = name, settings, False
        # Each feature has its own copy of the count, so that no thread reads what another writes.
        self.mean, self.var, self._count = (
            work.keep(np.full((1, *shape), value, np.float64)) for value in (0, 1, _PRIOR_COUNT)
        )
        self.arrays = {"mean": self.mean, "var": self.var, "count": self._count}

    def update(self, values: AnyArray, mask: AnyArray) -> None:
        if self.is_frozen and not self._work.is_capturing():
            return
        running = self.mean, self.var, self._count
        if self._work.gpu:
            inputs = self._is_frozen, *running, *self._pool(values, mask)
            self._work.run(_merge_unless, *inputs, out=running)
        elif count := np.count_nonzero(mask):
            picked = values if count == len(mask) else values.compress(mask, axis=0)
            # Summing down a few long columns is slow in NumPy, and quick in einsum.
            gaps = picked.astype(np.float64)
            mean = np.einsum("i...->...", gaps) / count
            gaps -= mean
            spread = np.einsum("i...,i...->...", gaps, gaps)
            merged = _merge(self.mean[0], self.var[0], self._count.item(0), count, mean, spread)
            self.mean[0], self.var[0], self._count[0] = merged

    def read(self) -> Statistics:
        mean, var, count = (self._work.read(array)[0, ...] for array in self.arrays.values())
        mean.flags.writeable = var.flags.writeable = False
        return Statistics(mean, var, float(count.flat[0]))

    def write(self, statistics: Statistics) -> None:
        for array, values in zip(self.arrays.values(), statistics, strict=True):
            self._work.write(array, values)

    def _pool(self, values: AnyArray, mask: AnyArray) -> tuple[Any, Any, Any]:
        work, rows, kernel = self._work, len(mask), self._work.kernel(*_POOL)
        level = mask, values, self.var  # single rows have no spread, so any array will do
        while level[0] is mask or rows > 1:
            groups = -(-rows // _FAN_IN)
            shapes = (groups,), (groups, *self._shape), (groups, *self._shape)
            count, mean, spread = (work.buffer(("pool", k), shapes[k], float) for k in range(3))
            given = *level, level[0] is not mask, rows, self._width
            kernel(*given, count, mean, spread, size=groups * self._width)
            level, rows = (count, mean, spread), groups
        return level


def _merge(mean: Any, var: Any, count: Any, added: Any, centre: Any, spread: Any) -> Any:
    total, gap = count + added, centre - mean
    shift = gap * (added / total)
    return mean + shift, (var + gap * shift) * (count / total) + spread / total, total


def _merge_unless(is_frozen: Any, *values: Any) -> Any:
    pairs = zip(values, _merge(*values), strict=False)
    return tuple(np.where(is_frozen, old, new) for old, new in pairs)


def checked_epsilon(epsilon: Any) -> float:
    if not isinstance(epsilon, numbers.Real) or not 0 < float(epsilon) < math.inf:
        raise ValueError(f"epsilon must be a positive number, not {epsilon!r}")
    return float(epsilon)
