"""Observations in the spaces that SB3's networks take."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from ._host import Array
from ._leaves import TrainerLeaf


class Observations:
    """One array, or a dict of them whose keys can name torch modules."""

    def __init__(self, space: spaces.Space[Any], leaves: list[TrainerLeaf]) -> None:
        self._parts = [_encodable(leaf.space) for leaf in leaves]
        self._keys: list[str] = []
        for leaf in leaves if isinstance(space, spaces.Dict | spaces.Tuple) else ():
            key = "/".join(map(str, leaf.path)).replace(".", "_")
            while not key or key in self._keys or hasattr(torch.nn.ModuleDict(), key):
                key += "_"
            self._keys.append(key)
        pairs = list(zip(self._keys, self._parts, strict=False))
        self.space = spaces.Dict(pairs) if self._keys else self._parts[0]

    def batch(self, arrays: list[Array]) -> VecEnvObs:
        """From one array for each leaf."""
        shaped = self._shaped(arrays)
        return dict(zip(self._keys, shaped, strict=True)) if self._keys else shaped[0]

    def each(self, arrays: list[Array]) -> Iterable[Any]:
        """The same, row by row."""
        shaped = self._shaped(arrays)
        if not self._keys:
            return shaped[0]
        return [dict(zip(self._keys, row, strict=True)) for row in zip(*shaped, strict=True)]

    def _shaped(self, arrays: list[Array]) -> list[Array]:
        pairs = zip(arrays, self._parts, strict=True)
        return [array.reshape(len(array), *part.shape) for array, part in pairs]


def _encodable(space: Any) -> Any:
    """SB3's networks fail on a Box without axes, and on a MultiDiscrete with several."""
    if isinstance(space, spaces.Box) and not space.shape:
        return spaces.Box(space.low.reshape(1), space.high.reshape(1), dtype=space.dtype.type)
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim != 1:
        return spaces.MultiDiscrete(space.nvec.ravel(), space.dtype)
    return space
