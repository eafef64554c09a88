"""An attribute of every copy that the caller has been handed, or has given, and may change."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from vecgpu.introspect.clones import clone
from vecgpu.introspect.objects import equal
from vecgpu.introspect.references import outside_references

_IN_ONE_LIST = max(map(sys.getrefcount, [object()]))


class WriteBack:
    """Bare arrays, such as action masks, come at every step, and are checked without a walk."""

    def __init__(self, live: list[Any], shared: dict[int, Any]) -> None:
        self.live = live
        self._is_bare = are_bare_arrays(live)
        self._stored = _contents(live) if self._is_bare else clone(live, dict(shared))

    def is_held(self, shared: dict[int, Any]) -> bool:
        if self._is_bare and max(map(sys.getrefcount, self.live)) == _IN_ONE_LIST:
            return False
        return bool(outside_references([self.live], shared))

    def is_unchanged(self) -> bool:
        if self._is_bare:
            return bool(_contents(self.live) == self._stored)
        return equal(self.live, self._stored)


def are_bare_arrays(values: list[Any]) -> bool:
    """Whether these are arrays that lead to no other object."""
    return all(type(x) is np.ndarray and x.base is None and not x.dtype.hasobject for x in values)


def _contents(arrays: list[Any]) -> list[Any]:
    return [(x.dtype, x.shape, x.tobytes()) for x in arrays]
