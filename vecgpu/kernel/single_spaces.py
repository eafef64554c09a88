"""In Gymnasium the single spaces are copy 0's, so the caller and that copy share their draws."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space

from vecgpu.factory.env_factory import Env
from vecgpu.introspect import owned
from vecgpu.kernel.router import Router


class _InKernel(np.random.Generator):
    """Stands for a generator that is a part of the kernel's state, and fetches it when used."""

    def __init__(self, fetch: Callable[[], np.random.Generator]) -> None:
        super().__init__(np.random.PCG64(0))
        self.__fetch__ = fetch

    def __getattribute__(self, name: str) -> Any:
        if name in ("__class__", "__fetch__"):
            return super().__getattribute__(name)
        return getattr(self.__fetch__(), name)


class SingleSpaces:
    """Stepping costs nothing more while the caller leaves their generators alone."""

    def __init__(self, router: Router, first: Env, paths: set[str]) -> None:
        """`paths` lead to the spaces whose generators the kernel has."""
        self._router = router
        self._paths = {id(owned.locate(first, path)): path for path in paths}
        self.shown: dict[str, tuple[Space[Any], _InKernel]] = {}

    def shown_for(self, space: Space[Any]) -> Space[Any]:
        """A copy of such a space, or each visit to copy 0 would undo the caller's draws."""
        if (path := self._paths.get(id(space))) is None:
            return space
        new = copy.deepcopy(space), _InKernel(partial(self._fetch, path))
        return self.shown.setdefault(path, new)[0]

    def hand_over(self) -> None:
        """Before copy 0 runs, give it the generators that the caller has drawn from or seeded."""
        for path, (space, stand_in) in self.shown.items():
            if space._np_random is not stand_in:
                # A caller who keeps the generator itself needs Python's very object.
                if self._router.may_leave and sys.getrefcount(space._np_random) > 2:
                    self._router.share([space._np_random])
                with self._router.in_python([0]) as instances:
                    owned.locate(instances[0], path)._np_random = space._np_random
                    space._np_random = stand_in

    def _fetch(self, path: str) -> np.random.Generator:
        space, stand_in = self.shown[path]
        if space._np_random is stand_in:
            with self._router.in_python([0]) as instances:
                space._np_random = copy.deepcopy(owned.locate(instances[0], path)._np_random)
        return space.np_random
