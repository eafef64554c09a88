"""In Gymnasium the single spaces are copy 0's, so an env that seeds its spaces seeds those too."""

from __future__ import annotations

import copy
from typing import Any

from gymnasium import Space

from vecgpu.compiler.objects import seeded_spaces
from vecgpu.compiler.values.kinds import Snapshot
from vecgpu.factory.env_factory import Env
from vecgpu.introspect import owned
from vecgpu.introspect.pcg64 import generator_from
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel


class SingleSpaces:
    def __init__(self, kernel: LoadedKernel, first: Env) -> None:
        paths = kernel.program.seeded_spaces
        self._paths = {id(owned.locate(first, path)): path for path in paths}
        # By the name of the state that holds copy 0's generator.
        self._twins: dict[str, Space[Any]] = {}

    def shown_for(self, space: Space[Any]) -> Space[Any]:
        """A twin of a seeded space, or each visit to copy 0 would undo the caller's draws."""
        if id(space) not in self._paths:
            return space
        name = owned.name_of(self._paths[id(space)], seeded_spaces.FIELD)
        return self._twins.setdefault(name, copy.deepcopy(space))

    def seed(self, kernel: LoadedKernel, first: Env | None) -> None:
        """After copy 0 was given a seed. `first` is its instance, if that has the newer state."""
        for name, twin in self._twins.items():
            if first is not None:
                twin._np_random = copy.deepcopy(owned.get(first, name))
            elif name in kernel.program.slots and isinstance(
                stored := kernel.store.read_values(name, [0])[0], Snapshot
            ):
                twin._np_random = generator_from(list(map(int, stored.fields["words"])))
