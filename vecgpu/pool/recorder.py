"""Writes what Python envs return into a batch, checking it against the space."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode

from vecgpu.arrays import to_numbers
from vecgpu.batch import Batch, Final, Leaf, flatten, leaves_of
from vecgpu.engine import Settings
from vecgpu.pool.info_table import InfoTable


class Recorder:
    """Observations and infos, one row per copy."""

    def __init__(self, space: Space[Any], num_envs: int) -> None:
        self._space = space
        self._leaves = leaves_of(space)
        self.observations = [np.zeros((num_envs, *leaf.shape), leaf.dtype) for leaf in self._leaves]
        self.infos = InfoTable(num_envs)
        # The usual observation, one array just as the space says, needs no further checks.
        whole = [leaf for leaf in self._leaves if leaf.is_numeric and not leaf.path]
        self._layout = (whole[0].shape, whole[0].dtype) if whole else None

    def record(self, index: int, observation: Any, info: Any) -> None:
        if (
            type(observation) is np.ndarray
            and (observation.shape, observation.dtype) == self._layout
        ):
            self.observations[0][index] = observation
        else:
            values = flatten(self._space, observation, "The observation")
            for leaf, rows, value in zip(self._leaves, self.observations, values, strict=True):
                rows[index] = conformed(leaf, value) if leaf.is_numeric else copy.deepcopy(value)
        if info is not None and (type(info) is not dict or info):
            self.infos.record(index, info)

    def clear(self) -> None:
        for rows in self.observations:
            rows.fill(None if rows.dtype.hasobject else 0)
        self.infos.clear()


def batch_over(current: Recorder, final: Recorder, settings: Settings) -> Batch:
    """A batch that shows whatever these record."""
    count = settings.num_envs
    rewards = np.zeros(count, settings.placement.reward_dtype)
    batch = Batch(current.observations, rewards, np.zeros(count, bool), np.zeros(count, bool))
    batch.info = current.infos.fields
    if settings.autoreset_mode is AutoresetMode.SAME_STEP:
        batch.final = Final(np.zeros(count, bool), final.observations, final.infos.fields)
    return batch


def conformed(leaf: Leaf, value: Any, batch_shape: tuple[int, ...] = ()) -> np.ndarray[Any, Any]:
    array, name = to_numbers(value), leaf.name("The observation")
    if array.shape != (*batch_shape, *leaf.shape):
        raise ValueError(
            f"{name} has shape {array.shape}, but its space has {(*batch_shape, *leaf.shape)}"
        )
    if not np.can_cast(array.dtype, leaf.dtype, "same_kind"):
        raise TypeError(f"{name} has dtype {array.dtype}, but its space has {leaf.dtype}")
    return array


def one_number(value: Any, name: str) -> Any:
    """A reward or flag that is not a plain number, such as a tensor or an array of length 1."""
    array = to_numbers(value)
    if array.size != 1 or array.dtype.kind not in "biufO" or value is None:
        raise ValueError(f"The {name} must be one number, not {value!r}")
    return array.item()
