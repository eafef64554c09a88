"""An env's observations in the form that SB3's networks take."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from gymnasium import spaces

from vecgpu.core.batch import nest, per_copy

from ._host import Array
from ._rows import TrainerLeaf, trainer_leaves


class ObservationLayout:
    """`space` is SB3's. The methods take one array for each of `leaves`."""

    def __init__(self, own: spaces.Space[Any]) -> None:
        self.leaves = trainer_leaves(own, "observation")
        self._parts = [_encodable(leaf.space) for leaf in self.leaves]
        is_nested = isinstance(own, spaces.Dict | spaces.Tuple)
        self.space = _flat_dict(self.leaves, self._parts) if is_nested else self._parts[0]

    def batched(self, arrays: list[Array]) -> Any:
        return nest(self.space, map(_reshaped, arrays, self._parts))

    def row_by_row(self, arrays: list[Array]) -> Iterable[Any]:
        shaped = list(map(_reshaped, arrays, self._parts))
        return per_copy(self.space, shaped, len(shaped[0]))


def _flat_dict(leaves: list[TrainerLeaf], parts: list[Any]) -> spaces.Dict:
    """SB3 takes one level of Dict, whose keys must be able to name torch modules."""
    named: dict[str, Any] = {}
    for leaf, part in zip(leaves, parts, strict=True):
        key = "/".join(map(str, leaf.path)).replace(".", "_")
        while not key or key in named or hasattr(torch.nn.ModuleDict(), key):
            key += "_"
        named[key] = part
    return spaces.Dict(list(named.items()))  # a dict would be sorted


def _encodable(space: Any) -> Any:
    """SB3's networks fail on a Box without axes, and on a MultiDiscrete with several."""
    if isinstance(space, spaces.Box) and not space.shape:
        return spaces.Box(space.low.reshape(1), space.high.reshape(1), dtype=space.dtype.type)
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim != 1:
        return spaces.MultiDiscrete(space.nvec.ravel(), space.dtype)
    return space


def _reshaped(batch: Array, space: Any) -> Array:
    return batch.reshape(len(batch), *space.shape)
