"""A space's numeric parts, as SB3 and rlpyt see them."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.core.batch import Path, leaves_of

from ._host import Array


class TrainerLeaf:
    """A numeric part of a space, with choices counted from zero, as trainers assume."""

    def __init__(self, path: Path, space: Any) -> None:
        self.path = path
        self.space: Any = space
        self._start = space.start if np.any(getattr(space, "start", 0)) else None
        if self._start is not None and isinstance(space, spaces.Discrete):
            self.space = spaces.Discrete(space.n)
        elif self._start is not None:
            self.space = spaces.MultiDiscrete(space.nvec)

    def read(self, nest: Any) -> Array:
        """This part of one of the env's values, or of a batch of them."""
        for key in self.path:
            nest = nest[key]
        return self._from_zero(nest)

    def read_each(self, nests: Any) -> Array:
        """This part of each of several values, as a batch."""
        for key in self.path:
            nests = [nest[key] for nest in nests]
        return self._from_zero(list(nests))

    def for_env(self, values: Any) -> Any:
        return values if self._start is None else np.add(values, self._start)

    def _from_zero(self, values: Any) -> Array:
        array = np.asarray(values, self.space.dtype)
        return array if self._start is None else np.asarray(array - self._start)


def trainer_leaves(space: spaces.Space[Any], role: str) -> list[TrainerLeaf]:
    """`role`, such as "observation", is for the error."""
    leaves = leaves_of(space)
    for leaf in leaves:
        if not leaf.is_numeric:
            raise TypeError(
                f"Trainers need numbers of a fixed shape, and the {leaf.name(role)} is "
                f"{leaf.space}. Drop or encode it with a wrapper, such as "
                "gymnasium.wrappers.FilterObservation."
            )
    return [TrainerLeaf(leaf.path, leaf.space) for leaf in leaves]
