"""Each copy's random stream: SplitMix64, used as a hash of the seed, the call and the draw.

A copy's draws depend only on its seed and on how many resets and steps it has really taken. So
drawing for every copy, and keeping some, disturbs none of the others.
"""

from __future__ import annotations

import math
import numbers
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from vecgpu.core.batch import AnyArray, Mask
from vecgpu.core.seeds import Seeds
from vecgpu.device.workspace import Shape, Workspace, across

_GAMMA = np.uint64(0x9E3779B97F4A7C15)


class Streams:
    def __init__(self, work: Workspace, count: int) -> None:
        self._work = work
        self.seeds = secrets.randbits(62) + np.arange(count, dtype=object)
        self.positions = work.keep(_first_positions(self.seeds))
        self._places: dict[Shape, AnyArray] = {}

    def seed(self, seeds: Seeds, mask: Mask | None) -> None:
        if seeds is None:
            return
        count, work = len(self.seeds), self._work
        is_list = isinstance(seeds, list)
        given = np.array(seeds, object) if is_list else seeds + np.arange(count, dtype=object)
        chosen = np.not_equal(given, None) & (True if mask is None else mask)  # type: ignore
        self.seeds[chosen] = given[chosen]
        inputs = work.upload(chosen), work.upload(_first_positions(self.seeds)), self.positions
        work.run(np.where, *inputs, out=self.positions)

    def draw(self, function: Any, first: int, shape: Shape, dtype: Any, *parameters: Any) -> Any:
        """`first` is the number of draws that this call of the env has made for each copy."""
        work = self._work
        if shape not in self._places:
            places = np.arange(math.prod(shape), dtype=np.uint64).reshape(1, *shape)
            self._places[shape] = work.keep(places)
        out = work.xp.empty((len(self.seeds), *shape), dtype)
        inputs = across(self.positions, out), self._places[shape], np.uint64(first + 1)
        return work.run(function, *inputs, *parameters, out=out)


class Random(AbstractContextManager["Random"]):
    """What one call of an `ArrayEnv`'s method draws from."""

    def __init__(self, streams: Streams, give: Callable[[AnyArray], Any]) -> None:
        self._streams, self._give, self._drawn = streams, give, 0

    def uniform(self, low: float = 0.0, high: float = 1.0, shape: Any = ()) -> Any:
        """float64, from `low` up to `high`."""
        low, high = _finite("uniform", low, high)
        if low > high:
            raise ValueError(f"random.uniform needs low <= high, not {low} and {high}")
        return self._draw(_uniform, shape, np.float64, low, high - low)

    def normal(self, mean: float = 0.0, std: float = 1.0, shape: Any = ()) -> Any:
        """float64."""
        mean, std = _finite("normal", mean, std)
        if std < 0:
            raise ValueError(f"random.normal needs std >= 0, not {std}")
        return self._draw(_normal, shape, np.float64, mean, std)

    def integers(self, low: int, high: int, shape: Any = ()) -> Any:
        """int64, from `low` to `high - 1`."""
        are_whole = isinstance(low, numbers.Integral) and isinstance(high, numbers.Integral)
        if not are_whole or not -(2**63) <= int(low) < int(high) <= min(int(low), 0) + 2**63:
            raise ValueError(
                f"random.integers needs two integers, low < high, within int64 and at most 2**63 "
                f"apart, not {low!r} and {high!r}"
            )
        return self._draw(_integers, shape, np.int64, int(low), np.uint64(int(high) - int(low)))

    def _draw(self, function: Any, shape: Any, dtype: Any, *parameters: Any) -> Any:
        if self._drawn < 0:
            raise RuntimeError("This `random` is from an earlier call. Use the one that is passed.")
        shape = np.broadcast_shapes(shape)
        first, self._drawn = self._drawn, self._drawn + math.prod(shape)
        return self._give(self._streams.draw(function, first, shape, dtype, *parameters))

    def __exit__(self, *exception: object) -> None:
        self._drawn = -1


def _finite(name: str, *values: Any) -> list[float]:
    if not all(isinstance(x, numbers.Real) and math.isfinite(x) for x in values):
        raise TypeError(
            f"random.{name} takes finite numbers, not {values}. For arrays, scale its result."
        )
    return list(map(float, values))


def _first_positions(seeds: AnyArray) -> AnyArray:
    if seeds.max() >= 2**64:
        seeds = np.array([_one_word(seed) if seed >= 2**64 else seed for seed in seeds], object)
    return _mixed(seeds.astype(np.uint64) + _GAMMA)


def _one_word(seed: int) -> int:
    return int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


def advanced(mask: Any, positions: Any) -> Any:
    return np.where(mask, positions + _GAMMA, positions)


def _mixed(word: Any) -> Any:
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9
    word = (word ^ word >> 27) * 0x94D049BB133111EB
    return word ^ word >> 31


def _bits(position: Any, place: Any, first: Any) -> Any:
    return _mixed(_mixed(position) + (place + first) * _GAMMA)


def _unit(bits: Any) -> Any:
    return (bits >> 11).astype(np.int64) * 2.0**-53


def _uniform(position: Any, place: Any, first: Any, low: Any, width: Any) -> Any:
    return low + width * _unit(_bits(position, place, first))


def _normal(position: Any, place: Any, first: Any, mean: Any, std: Any) -> Any:
    bits = _bits(position, place, first)
    radius = np.sqrt(-2.0 * np.log(1.0 - _unit(bits)))
    return mean + std * radius * np.cos(math.tau * _unit(_mixed(bits + _GAMMA)))


def _integers(position: Any, place: Any, first: Any, low: Any, count: Any) -> Any:
    return low + (_bits(position, place, first) % count).astype(np.int64)
