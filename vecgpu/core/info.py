"""Infos as the caller sees them: a nested dict with masks, a space and a struct."""

from __future__ import annotations

import itertools
import keyword
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.core.arrays import Converter
from vecgpu.core.batch import (
    EXACT_IN_FLOAT,
    AnyArray,
    Batch,
    Field,
    Fields,
    Final,
    Mask,
    Path,
    nest,
    path_name,
    per_copy,
    range_of,
)
from vecgpu.core.engine import Engine
from vecgpu.unpickling import make_struct

SCALAR_DTYPES: dict[type, np.dtype[Any]] = {
    np.dtype(code).type: np.dtype(code) for code in "?bhilqBHILQfd"
} | {kind: np.dtype(kind) for kind in (bool, int, float)}
_BATCHED = (int, float, np.generic, np.ndarray, dict)


@dataclass(eq=False)
class InfoFormat:
    """Dense infos have every key at every step. Sparse ones look like Gymnasium's."""

    _observation_space: spaces.Space[Any]
    _convert: Converter
    is_dense: bool
    _declared: DeclaredInfo | None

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
            first = -1 if self.is_dense else self._host(mask).tobytes().find(1)
            if self.is_dense or first >= 0:
                parent, key = dicts[path[:-1]], path[-1]
                if values is None:
                    parent[key] = dicts.setdefault(path, {})
                elif first >= 0 and values.dtype.hasobject and isinstance(values[first], _BATCHED):
                    parent[key] = _unmixed(self._convert(values), self._host(mask))
                else:
                    parent[key] = self._convert(values)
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


def _unmixed(objects: np.ndarray[Any, Any], mask: Mask) -> Any:
    """Numbers or dicts, as in Gymnasium, if a key holds nothing else at this step."""
    found = objects[mask].tolist()
    if all(isinstance(x, dict) for x in found):
        nested: dict[Any, Any] = {}
        for key in dict.fromkeys(itertools.chain(*found)):
            has = np.array([x is not None and key in x for x in objects])
            column = np.fromiter((None if x is None else x.get(key) for x in objects), object)
            nested |= {key: _unmixed(column, has), f"_{key}": has}
        return nested
    layouts = {layout_of(x) for x in found}
    if any(dtype.hasobject for dtype, _ in layouts) or len({shape for _, shape in layouts}) > 1:
        return objects
    numbers = np.array(found)
    if not all(holds(numbers.dtype, np.asarray(x)) for x in (found if len(layouts) > 1 else ())):
        return objects
    batched = np.zeros_like(numbers, shape=(len(mask), *numbers.shape[1:]))
    batched[mask] = numbers
    return batched


def layout_of(value: Any) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """That of a column for this value alone."""
    if type(value) in SCALAR_DTYPES and (type(value) is not int or -(2**63) <= value < 2**63):
        return SCALAR_DTYPES[type(value)], ()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        return value.dtype, value.shape
    return np.dtype(object), ()


def holds(dtype: np.dtype[Any], values: np.ndarray[Any, Any]) -> bool:
    may_round = dtype.kind == "f" and values.dtype.kind in "iu"
    return not may_round or bool(np.all(np.abs(values) <= EXACT_IN_FLOAT))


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
    return spaces.Box(*range_of(values.dtype), values.shape[1:], values.dtype)


class DeclaredInfo:
    """Fits an engine's infos to the `info_space` that the caller declared."""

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
            shape = values.shape[1:] if values is not None and values.dtype.kind in "biuf" else None
            if child in fields and shape != part.shape:
                raise _misfit(child, f"does not always hold numbers of shape {part.shape}", part)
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
