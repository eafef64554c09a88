"""Fits an engine's infos to the `info_space` that the caller declared."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.core.batch import AnyArray, Field, Fields, Path, path_name
from vecgpu.core.engine import Engine


class DeclaredInfo:
    def __init__(self, space: spaces.Dict, engine: Engine) -> None:
        self.space = space
        self._engine = engine
        # With copy=False, what is made here must also be the same buffers every step.
        self._buffers: dict[tuple[Any, ...], AnyArray] = {}

    def project(self, fields: Fields, like: AnyArray, is_final: bool) -> Fields:
        """The declared keys, with their declared dtypes, and no others. `like` is any mask."""
        with self._engine.active():
            return dict(self._project(self.space, fields, like, (), is_final))

    def _project(
        self, space: spaces.Dict, fields: Fields, like: AnyArray, path: Path, is_final: bool
    ) -> Iterator[tuple[Path, Field]]:
        for key, part in space.spaces.items():
            child = (*path, key)
            mask, values = fields.get(child) or Field(self._zeros(like, ("mask", is_final, child)))
            if isinstance(part, spaces.Dict):
                if values is not None:
                    raise _misfit(child, "is not a dict", part)
                yield child, Field(mask)
                yield from self._project(part, fields, like, child, is_final)
                continue
            if child in fields:
                _check_layout(child, values, part)
            if values is None or values.dtype != part.dtype:
                given, values = values, self._zeros(like, ("values", is_final, child), part)
                if given is not None:
                    _cast(child, given, values, part)
            yield child, Field(mask, values)

    def _zeros(self, like: AnyArray, key: tuple[Any, ...], space: Any = None) -> AnyArray:
        if key in self._buffers:
            self._buffers[key].fill(0)
            return self._buffers[key]
        dtype, shape = (bool, ()) if space is None else (space.dtype, space.shape)
        zeros = np.zeros_like(like, dtype, shape=(len(like), *shape))
        return zeros if self._engine.settings.copy else self._buffers.setdefault(key, zeros)


def check_info_space(space: Any) -> None:
    if not isinstance(space, spaces.Dict):
        raise TypeError(f'info_space must be a spaces.Dict or "auto", not {space!r}')
    for part in space.spaces.values():
        if isinstance(part, spaces.Dict):
            check_info_space(part)
        elif part.shape is None or part.dtype is None or part.dtype.kind not in "biuf":
            raise TypeError(f"info_space holds Dicts and numeric spaces, not {part!r}")


def _check_layout(path: Path, values: AnyArray, space: Any) -> None:
    if values is None or values.dtype.kind not in "biuf" or values.shape[1:] != space.shape:
        raise _misfit(path, f"does not always hold numbers of shape {space.shape}", space)


def _cast(path: Path, values: AnyArray, into: AnyArray, space: Any) -> None:
    with np.errstate(invalid="ignore"):
        into[...] = values
    # Looking waits for the GPU, so only a cast that can lose something is checked.
    may_lose = into.dtype.kind != "f" and not np.can_cast(values.dtype, into.dtype)
    if may_lose and (into != values).any():
        raise _misfit(path, f"has a value that {space.dtype} cannot hold", space)


def _misfit(path: Path, problem: str, space: spaces.Space[Any]) -> ValueError:
    name = path_name("info", path)
    return ValueError(f"{name} {problem}, but info_space says {space}. Correct info_space.")
