"""Collects Python envs' info dicts into fixed-shape columns."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from vecgpu.core.arrays import is_cupy, is_tensor, to_numpy
from vecgpu.core.batch import EXACT_IN_FLOAT, Field, Fields, Path
from vecgpu.core.info import SCALAR_DTYPES, holds, layout_of
from vecgpu.pool.buffers import blank

_OBJECT = np.dtype(object)
_FLOAT = np.dtype(float)
_NO_FIELD = Field(None)
# What needs no copy. Asking about a whole container at once keeps the loop in C.
_ATOMS = frozenset({type(None), str, bytes, *SCALAR_DTYPES})
_are_atoms = _ATOMS.issuperset
_ROWS = frozenset({list, tuple})


class InfoTable:
    """A key gets a column when it is first seen. A column widens rather than lose a value."""

    def __init__(self, num_envs: int, fields: Fields) -> None:
        self._num_envs = num_envs
        self.fields = fields

    def clear(self) -> None:
        for mask, values in self.fields.values():
            mask.fill(False)
            if values is not None:
                values.fill(None if values.dtype.hasobject else 0)

    def record(self, index: int, info: Any, parent: Path = ()) -> None:
        if type(info) is not dict and not isinstance(info, Mapping):
            raise TypeError(f"An info must be a dict or None, not {type(info).__name__}")
        fields = self.fields
        for key, value in info.items():
            path, kind = parent + (key,), type(value)  # noqa: RUF005 (it is quicker)
            mask, column = fields.get(path, _NO_FIELD)
            if column is None and isinstance(value, dict):
                if mask is None:
                    fields[path] = Field(mask := np.zeros(self._num_envs, bool))
                self.record(index, value, path)
            elif column is not None and (dtype := column.dtype) is _OBJECT:
                column[index] = value if kind in _ATOMS else copied(value)
            elif column is not None and (
                # The usual values, which the column takes as they are.
                value.dtype is dtype and value.shape == column.shape[1:]
                if kind is np.ndarray
                else column.ndim == 1
                and (SCALAR_DTYPES.get(kind) is dtype or (kind is int and dtype is _FLOAT))
                and (kind is not int or -EXACT_IN_FLOAT <= value <= EXACT_IN_FLOAT)
            ):
                column[index] = value
            else:
                if is_tensor(value) or is_cupy(value):
                    value = to_numpy(value)
                mask, column = self._column_for(path, fields.get(path), value)
                assert column is not None
                column[index] = copied(value) if column.dtype.hasobject else value
            mask[index] = True

    def record_batch(self, infos: Mapping[Any, Any], parent: Path = ()) -> None:
        """Take infos that a vector env has batched already."""
        count = self._num_envs
        for key, value in infos.items():
            if isinstance(key, str) and key.startswith("_") and key[1:] in map(str, infos):
                continue
            path = (*parent, key)
            mask = np.broadcast_to(to_numpy(infos.get(f"_{key}", True)), count).astype(bool)
            mask &= self.fields[parent].mask if parent else True
            field = self.fields.get(path)
            if isinstance(value, dict):
                if field is None or field.values is not None:
                    field = self.fields[path] = Field(mask)
                field.mask[:] = mask
                self.record_batch(value, path)
                continue
            values = _as_column(value, count)
            old = None if field is None else field.values
            if old is None or (old.dtype, old.shape) != (values.dtype, values.shape):
                self._drop_children(path)
                old = blank(values.shape, values.dtype)
                self.fields[path] = Field(mask, old)
            self.fields[path].mask[:] = mask
            old[mask] = values[mask]

    def take(self, rows: np.ndarray[Any, Any], fields: Fields) -> None:
        """Fill some blank rows from the same ones of another table."""
        if not all(_fits(field.values, self.fields.get(path)) for path, field in fields.items()):
            for index in rows.tolist():
                self.record(index, value_at(fields, (), index))
            return
        for path, field in fields.items():
            for target, source in zip(self.fields[path], field, strict=True):
                if target is not None and source is not None:
                    target[rows] = source[rows]

    def merge(self, rows: slice, fields: Fields) -> None:
        """Take the columns of a table that holds some of the rows."""
        if not all(_fits(field.values, self.fields.get(path)) for path, field in fields.items()):
            for at, index in enumerate(range(self._num_envs)[rows]):
                self.record(index, value_at(fields, (), at))
            return
        for path, (mask, values) in fields.items():
            self.fields[path].mask[rows] = mask
            target = self.fields[path].values
            if values is not None and target is not None:
                # Objects that a worker no longer reports are not sent again, so may be stale.
                np.copyto(target[rows], values, where=mask if values.dtype.hasobject else True)

    def _drop_children(self, path: Path) -> None:
        for child in [other for other in self.fields if other[: len(path)] == path != other]:
            del self.fields[child]

    def _column_for(self, path: Path, field: Field | None, value: Any) -> Field:
        dtype, shape = layout_of(value)
        if field is None:
            values = blank((self._num_envs, *shape), dtype)
            return self.fields.setdefault(path, Field(np.zeros(self._num_envs, bool), values))
        old = field.values
        if old is not None and (
            old.dtype.hasobject or (old.dtype, old.shape[1:]) == (dtype, shape)
        ):
            return field
        if old is not None and old.shape[1:] == shape and not dtype.hasobject:
            common = np.promote_types(old.dtype, dtype)
            if holds(common, old) and holds(common, np.asarray(value)):
                self.fields[path] = Field(field.mask, old.astype(common, copy=False))
                return self.fields[path]
        objects = blank((self._num_envs,), _OBJECT)
        for index in np.flatnonzero(field.mask):
            objects[index] = value_at(self.fields, path, index)
        self._drop_children(path)
        self.fields[path] = Field(field.mask, objects)
        return self.fields[path]


def value_at(fields: Fields, path: Path, index: Any) -> Any:
    values = fields[path].values if path else None
    if values is not None:
        return copied(values[index])
    children = [c for c, field in fields.items() if c[:-1] == path and field.mask[index]]
    return {child[-1]: value_at(fields, child, index) for child in children}


def _fits(values: np.ndarray[Any, Any] | None, field: Field | None) -> bool:
    if field is None or values is None or field.values is None:
        return field is not None and values is field.values
    own = field.values
    is_alike = (values.shape[1:], values.dtype.hasobject) == (own.shape[1:], own.dtype.hasobject)
    return is_alike and np.can_cast(values.dtype, own.dtype) and holds(own.dtype, values)


def copied(value: Any) -> Any:
    """A copy of plain containers, which an env may reuse. Other objects stay as they are."""
    kind = type(value)
    if kind is list or kind is tuple or kind is set:
        if _are_atoms(map(type, value)):
            return kind(value)
        if _ROWS.issuperset(map(type, value)) and _are_atoms(map(type, chain(*value))):
            return kind([x[:] for x in value])
        return kind(map(copied, value))
    if kind in _ATOMS:
        return value
    if kind is dict:
        if _are_atoms(map(type, value.values())):
            return value.copy()
        return {key: copied(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(copied, value))
    if is_tensor(value) or is_cupy(value):
        value = to_numpy(value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.fromiter(map(copied, value.flat), object).reshape(value.shape)
    return value.copy() if isinstance(value, np.ndarray) else value


def _as_column(value: Any, count: int) -> np.ndarray[Any, Any]:
    """One row for each copy. A value that has no such axis is for all of them."""
    try:
        values = to_numpy(value)
    except ValueError:  # ragged
        values = np.fromiter(value, object)
    if values.shape[:1] != (count,):
        values = np.broadcast_to(values, (count, *values.shape))
    return values if values.dtype.kind in "biufc" else values.astype(object)
