"""Infos as the caller sees them: a nested dict with masks, a space and a struct."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.core.arrays import Converter
from vecgpu.core.batch import AnyArray, Batch, Fields, Final, Path, nest, per_copy
from vecgpu.core.declared_info import DeclaredInfo
from vecgpu.unpickling import make_struct


class InfoFormat:
    """Dense infos have every key at every step. Sparse ones look like Gymnasium's."""

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        convert: Converter,
        is_dense: bool,
        declared: DeclaredInfo | None,
    ) -> None:
        self._observation_space = observation_space
        self._convert = convert
        self.is_dense = is_dense
        self._declared = declared

    def as_dict(self, batch: Batch) -> dict[str, Any]:
        infos = self._nested(batch.info, batch.terminations)
        final = batch.final
        if final is not None and (self.is_dense or np.count_nonzero(self._host(final.mask))):
            infos["final_obs"] = self._final_observations(final)
            infos["final_info"] = self._nested(final.info, final.mask, is_final=True)
            infos["_final_obs"] = self._convert(final.mask)
            infos["_final_info"] = self._convert(final.mask)
        return infos

    def as_struct(self, batch: Batch) -> tuple[Any, ...]:
        return self._struct(self._fields(batch.info, batch.terminations), ())

    def space(self, fields: Fields, path: Path = ()) -> spaces.Dict:
        if self._declared is not None:
            return self._declared.space
        return spaces.Dict(
            {
                key: self.space(fields, (*path, key)) if values is None else _box(values)
                for key, values in _numeric_children(fields, path)
            }
        )

    def _host(self, array: AnyArray) -> AnyArray:
        return array if type(array) is np.ndarray else self._convert(array)

    def _fields(self, fields: Fields, like: AnyArray, is_final: bool = False) -> Fields:
        return fields if self._declared is None else self._declared.project(fields, like, is_final)

    def _nested(self, fields: Fields, like: AnyArray, is_final: bool = False) -> dict[Any, Any]:
        dicts: dict[Path, dict[Any, Any]] = {(): {}}
        for path, (mask, values) in self._fields(fields, like, is_final).items():
            if self.is_dense or np.count_nonzero(self._host(mask)):
                parent, key = dicts[path[:-1]], path[-1]
                parent[key] = (
                    dicts.setdefault(path, {}) if values is None else self._convert(values)
                )
                parent[f"_{key}"] = self._convert(mask)
        return dicts[()]

    def _final_observations(self, final: Final) -> Any:
        space = self._observation_space
        if self.is_dense:
            return nest(space, (self.observation_leaf(leaf) for leaf in final.observations))
        ended = np.flatnonzero(self._host(final.mask))
        rows = [self._host(leaf)[ended] for leaf in final.observations]
        result = np.full(len(final.mask), None, object)
        for index, observation in zip(ended, per_copy(space, rows, len(ended)), strict=True):
            result[index] = observation
        return result

    def observation_leaf(self, leaf: AnyArray) -> Any:
        """Gymnasium batches Text, Graph and their like as tuples."""
        return tuple(leaf) if holds_objects(leaf) else self._convert(leaf)

    def _struct(self, fields: Fields, path: Path) -> tuple[Any, ...]:
        children = list(_numeric_children(fields, path))
        values = [
            self._struct(fields, (*path, key)) if column is None else self._convert(column)
            for key, column in children
        ]
        return struct_of([key for key, _ in children], values)


def struct_of(keys: Iterable[Any], values: Iterable[Any]) -> tuple[Any, ...]:
    names: dict[str, None] = {}
    for key in keys:
        name = re.sub(r"\W", "_", str(key))
        name = name if name[:1].isalpha() and not keyword.iskeyword(name) else f"key_{name}"
        while name in names:
            name += "_"
        names[name] = None
    return make_struct(tuple(names), tuple(values))


def holds_objects(array: Any) -> bool:
    """Also for a tensor."""
    return isinstance(array, np.ndarray) and array.dtype.hasobject


def _numeric_children(fields: Fields, path: Path) -> Iterator[tuple[Any, AnyArray | None]]:
    for child, (_, values) in fields.items():
        if child[:-1] == path and (values is None or not holds_objects(values)):
            yield child[-1], values


def _box(values: AnyArray) -> spaces.Box:
    dtype, low, high = values.dtype, 0, 1
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, values.shape[1:], dtype)
    if dtype.kind != "b":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return spaces.Box(low, high, values.shape[1:], dtype)
