"""rlpyt's `env_info`: a record with the same fields at every step."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .._host import Array, info_columns, to_host
from .._rows import Rows
from ._records import field_names, record

_PROBING_EPISODES = 32
_MOST_PROBING_STEPS = 1000


def probed_info_space(envs: Any) -> spaces.Dict:
    """A kernel knows its keys. Any other env plays some episodes at random, to show its own."""
    envs = envs.unwrapped  # wrappers would take these episodes into their statistics
    if envs.vectorization_mode != "kernel":
        rows = Rows(envs)
        actions = copy.deepcopy(envs.action_space)
        actions.seed(0)
        rows.reset(seed=0)
        episodes = 0
        for _ in range(_MOST_PROBING_STEPS):
            episodes += rows.read(envs.step(actions.sample())).ended.sum()
            if episodes >= _PROBING_EPISODES:
                break
    space: spaces.Dict = envs.info_space
    return space


class InfoLayout:
    """`timeout` and `traj_done`, then the numeric keys of `space`, zero where not reported."""

    def __init__(self, space: spaces.Dict, is_declared: bool, path: str = "") -> None:
        self._path, self._is_declared = path, is_declared
        self._parts: dict[Any, Any] = {
            key: InfoLayout(part, is_declared, f"{path}[{key!r}]")
            if isinstance(part, spaces.Dict)
            else part
            for key, part in space.spaces.items()
        }
        self._names = field_names(self._parts, () if path else ("timeout", "traj_done"))
        self._name_of = dict(zip(reversed(self._parts), reversed(self._names), strict=False))
        self._warned: set[Any] = set()

    def of_one(self, info: Mapping[Any, Any], timeout: bool, ended: bool) -> Any:
        result = self._zeros((), np.array(timeout), np.array(ended))
        self._fill(result, info, None)
        return result

    def of_batch(self, infos: Any, final_infos: Any, timeouts: Array, ended: Array) -> Any:
        result = self._zeros(ended.shape, timeouts, ended)
        self._fill(result, infos, ~ended)  # the others' are their next episode's
        self._fill(result, final_infos, ended)
        return result

    def _zeros(self, leading: tuple[int, ...], *flags: Array) -> Any:
        fields = [
            part._zeros(leading)
            if isinstance(part, InfoLayout)
            else np.zeros(leading + part.shape, part.dtype)
            for part in self._parts.values()
        ]
        return record(self._names, [*flags, *fields])

    def _fill(self, result: Any, infos: Mapping[Any, Any], rows: Array | None) -> None:
        columns = info_columns(infos) if rows is not None else ((*x, None) for x in infos.items())
        for key, values, mask in columns:
            where = rows if mask is None else rows & mask
            part = self._parts.get(key)
            if (where is not None and not where.any()) or (part is None and self._is_declared):
                continue
            target = None if part is None else getattr(result, self._name_of[key])
            if isinstance(part, InfoLayout) and isinstance(values, Mapping):
                part._fill(target, values, where)
            elif isinstance(part, InfoLayout) or not _store(target, values, where):
                self._warn(key, values)

    def _warn(self, key: Any, values: Any) -> None:
        if key not in self._warned and (key in self._parts or _has_numbers(values)):
            warnings.warn(
                f"info{self._path}[{key!r}] does not fit env_info, whose keys, shapes and dtypes "
                "were fixed at the start. Describe them all with info_space=spaces.Dict(...).",
                stacklevel=2,
            )
        self._warned.add(key)


def _store(target: Array | None, values: Any, rows: Array | None) -> bool:
    """Says whether the values were stored unharmed."""
    if target is None or not _has_numbers(values) or isinstance(values, Mapping):
        return False
    values = np.asarray(values if np.isscalar(values) else to_host(values))
    if values.shape != target.shape:
        return False
    where = ... if rows is None else rows
    with np.errstate(invalid="ignore", over="ignore"):
        target[where] = values[where]
    is_safe = values.dtype == target.dtype or target.dtype.kind == "f"
    return is_safe or np.array_equal(target[where], values[where])


def _has_numbers(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_numbers, value.values()))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, int | float) or hasattr(value, "__dlpack__")
