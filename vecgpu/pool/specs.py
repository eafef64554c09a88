"""The caller's `EnvSpec`s, in a form that a worker can use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from vecgpu.factory.env_factory import load
from vecgpu.pool.messages import dumps, loads


def portable(spec: EnvSpec) -> EnvSpec:
    """A worker's `__main__` is not the caller's, so what is defined there goes by value."""
    is_in_main = str(spec.entry_point).startswith("__main__:")
    entry_point = load(spec.entry_point) if is_in_main else spec.entry_point
    return replace(spec, entry_point=entry_point, vector_entry_point=None)


def portable_registry() -> Iterator[EnvSpec]:
    """Every registered spec that can be pickled."""
    for spec in map(portable, gymnasium.registry.values()):
        with suppress(TypeError):
            if callable(spec.entry_point):
                spec = replace(spec, entry_point=_Deferred(dumps(spec.entry_point)))
            dumps(spec)
            yield spec


class _Deferred:
    """An entry point that is unpickled only if it is used, since that imports its module."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __call__(self, **kwargs: Any) -> Any:
        return loads(self._pickled)(**kwargs)
