"""Writes what Python envs return into a batch, checking it against the space."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from vecgpu.core.arrays import Placement, to_numbers
from vecgpu.core.batch import Batch, Final, Leaf, flatten, leaves_of
from vecgpu.pool.info_table import InfoTable, copied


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
        plain = [(leaf, rows) for leaf, rows in self._leaves if leaf.is_numeric and not placement]
        # The usual observation, one array just as the space says, needs no further checks.
        self.usual_observation: tuple[Any, Any, Any] = None, None, None
        for leaf, rows in plain:
            if not leaf.path:
                self.usual_observation = rows, leaf.shape, leaf.dtype
        # Nor does a flat dict of such arrays.
        items = [(x.path[0], rows, x.shape, x.dtype) for x, rows in plain if len(x.path) == 1]
        self._usual_items = items if isinstance(space, Dict) and len(space) == len(items) else []
        is_numeric = all(leaf.is_numeric for leaf, _ in self._leaves)
        self._is_checked = is_numeric and getattr(space, "is_checked", False)

    def record(self, index: int, observation: Any, info: Any) -> None:
        usual, shape, dtype = self.usual_observation
        if self._is_checked:
            for at, rows in enumerate(self.observations):
                rows[index] = observation[at]
        elif (
            (type(observation) is np.ndarray or isinstance(observation, np.generic))
            and observation.dtype == dtype
            and observation.shape == shape
        ):
            usual[index] = observation
        elif not (type(observation) is dict and self._record_items(index, observation)):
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

    def _record_items(self, index: int, observation: dict[Any, Any]) -> bool:
        """Whether all were usual, and so are written."""
        for key, rows, shape, dtype in self._usual_items:
            value = observation.get(key)
            if type(value) is not np.ndarray or value.dtype != dtype or value.shape != shape:
                return False
            rows[index] = value
        return bool(self._usual_items)

    def _stays(self, placement: Placement, leaf: Leaf, rows: Any, index: int, value: Any) -> bool:
        on_gpu = self._gpu_rows.setdefault(id(rows), {})
        on_gpu.pop(index, None)
        if placement.holds(value):
            kept = placement.snapshot(value)
            dtype = np.dtype(str(kept.dtype).removeprefix("torch."))
            conformed(leaf, np.broadcast_to(np.zeros((), dtype), kept.shape))
            on_gpu[index] = kept
        return index in on_gpu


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


def one_number(value: Any, name: str) -> Any:
    """A reward or flag that is not a plain number, such as a tensor or an array of length 1."""
    array = to_numbers(value)
    if array.size != 1 or array.dtype.kind not in "biufO" or value is None:
        raise ValueError(f"The {name} must be one number, not {value!r}")
    return array.item()
