"""Writes what Python envs return into a batch, checking it against the space."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from vecgpu.core.arrays import Placement, to_numbers
from vecgpu.core.batch import Batch, Final, Leaf, flatten, leaves_of
from vecgpu.core.info import SCALAR_DTYPES
from vecgpu.pool.info_table import InfoTable, copied

Writer = Callable[[int, Any], bool]
_CONVERTED = frozenset({np.ndarray, list, tuple, *SCALAR_DTYPES})


class Recorder:
    """Observations and infos, one row per copy: the latest of `batch`, or its `final` ones."""

    def __init__(
        self,
        space: Space[Any],
        batch: Batch,
        placement: Placement | None = None,
        final: Final | None = None,
    ) -> None:
        """With a `placement`, tensors that are on its GPU stay there, in `batch.gpu_rows`."""
        self._space, self._placement, self._gpu_rows = space, placement, batch.gpu_rows
        self.observations = (final or batch).observations
        self.infos = InfoTable(len(batch.rewards), (final or batch).info)
        self._leaves = list(zip(leaves_of(space), self.observations, strict=True))
        self.write = _never if placement else _writer(space, iter(self._leaves))
        # The usual observation, one array of the space's shape, needs no further checks.
        self.usual_observation: tuple[Any, Any, Any] = None, None, ()
        for leaf, rows in self._leaves:
            if leaf.is_numeric and not (leaf.path or placement):
                self.usual_observation = rows, leaf.shape, _castable_to(leaf.dtype)
        if getattr(space, "is_checked", False) and all(x.is_numeric for x, _ in self._leaves):
            self.write = partial(_write_checked, self.observations)

    def record(self, index: int, observation: Any, info: Any) -> None:
        if not self.write(index, observation):
            values = flatten(self._space, observation, "The observation")
            for (leaf, rows), value in zip(self._leaves, values, strict=True):
                if not leaf.is_numeric:
                    rows[index] = copy.deepcopy(copied(value))
                elif not (
                    self._placement and self._stays(self._placement, leaf, rows, index, value)
                ):
                    rows[index] = conformed(leaf, value)
        if info is not None and (type(info) is not dict or info):
            self.infos.record(index, info)

    def clear(self, chosen: list[int] | slice = slice(None)) -> None:
        for rows in self.observations:
            rows[chosen] = None if rows.dtype.hasobject else 0
            self._gpu_rows.pop(id(rows), None)
        self.infos.clear()

    def _stays(self, placement: Placement, leaf: Leaf, rows: Any, index: int, value: Any) -> bool:
        on_gpu = self._gpu_rows.setdefault(id(rows), {})
        on_gpu.pop(index, None)
        if placement.holds(value):
            kept = placement.snapshot(value)
            dtype = np.dtype(str(kept.dtype).removeprefix("torch."))
            conformed(leaf, np.broadcast_to(np.zeros((), dtype), kept.shape))
            on_gpu[index] = kept
        return index in on_gpu


def _writer(space: Space[Any], leaves: Iterator[tuple[Leaf, Any]]) -> Writer:
    """The quick way for plain values. It says whether it could write them, and never raises."""
    if isinstance(space, Dict | Tuple):
        keyed = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
        parts: list[tuple[Any, Writer]] = [(key, _writer(part, leaves)) for key, part in keyed]
        kind = dict if isinstance(space, Dict) else tuple

        def write_parts(index: int, value: Any) -> bool:
            if type(value) is not kind or len(value) != len(parts):
                return False
            try:
                for key, write in parts:
                    if not write(index, value[key]):
                        return False
            except KeyError:
                return False
            return True

        return write_parts
    leaf, rows = next(leaves)
    shape, dtypes, asarray = leaf.shape, _castable_to(leaf.dtype), np.asarray
    takes_ints = not shape and leaf.dtype == int

    def write_numbers(index: int, value: Any) -> bool:
        if not (takes_ints and type(value) is int and value.bit_length() < 64):
            try:
                value = asarray(value) if type(value) in _CONVERTED else None
            except Exception:  # it is ragged, or holds tensors
                return False
            if value is None or value.shape != shape or value.dtype not in dtypes:
                return False
        rows[index] = value
        return True

    def write_text(index: int, value: Any) -> bool:
        rows[index] = value
        return type(value) is str

    return write_numbers if leaf.is_numeric else write_text


def _write_checked(leaves: Sequence[Any], index: int, values: Any) -> bool:
    for at, rows in enumerate(leaves):
        rows[index] = values[at]
    return True


def _never(index: int, value: Any) -> bool:
    return False


def _castable_to(dtype: np.dtype[Any]) -> set[np.dtype[Any]]:
    return {np.dtype(code) for code in "?bhiqBHIQefd" if np.can_cast(code, dtype, "same_kind")}


def conformed(
    leaf: Leaf, value: Any, batch_shape: tuple[int, ...] = (), name: str = "The observation"
) -> np.ndarray[Any, Any]:
    array, shape = to_numbers(value), (*batch_shape, *leaf.shape)
    if array.shape != shape or array.dtype != leaf.dtype:
        check_layout(array, shape, leaf.dtype, leaf.name(name))
    return array


def check_layout(array: Any, shape: tuple[int, ...], dtype: Any, name: str) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but its space has {shape}")
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"{name} has dtype {array.dtype}, but its space has {dtype}")
