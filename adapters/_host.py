"""An env's results as trainers want them: NumPy arrays of their own, and a dict for each copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from vecgpu.core.arrays import is_cupy, is_tensor
from vecgpu.core.upload import download

Array = np.ndarray[Any, Any]


def to_host(results: Any) -> Any:
    """A nest of dicts and tuples, with each array as a new, writable NumPy array.

    Those on a GPU cross together, since every transfer waits for the device.
    """
    on_gpu: list[Any] = []

    def copied(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.copy()
        if _is_on_gpu(value):
            on_gpu.append(value)
        elif is_tensor(value):
            return value.numpy(force=True).copy()
        return value

    results = map_leaves(copied, results)
    if not on_gpu:
        return results
    arrays = iter(download(on_gpu))
    return map_leaves(lambda value: next(arrays) if _is_on_gpu(value) else value, results)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: map_leaves(function, part) for key, part in nest.items()}
    if type(nest) is tuple:
        return tuple([map_leaves(function, part) for part in nest])
    return function(nest)


def info_columns(infos: Mapping[Any, Any]) -> Iterator[tuple[Any, Any, Array | None]]:
    """Each key of batched infos, with its values and, if it has one, its mask."""
    masks = {f"_{key}" for key in infos}
    return ((key, infos[key], infos.get(f"_{key}")) for key in infos if key not in masks)


def split_infos(infos: Mapping[Any, Any], count: int) -> list[dict[Any, Any]]:
    """Batched NumPy infos as one dict for each copy, with the keys that it reported."""
    dicts: list[dict[Any, Any]] = [{} for _ in range(count)]
    for key, column, mask in info_columns(infos):
        rows = range(count) if mask is None else np.flatnonzero(mask).tolist()
        if rows and isinstance(column, dict):
            column = split_infos(column, count)
        elif rows and isinstance(column, np.ndarray) and column.ndim == 1:
            column = column.tolist()
        for row in rows:
            dicts[row][key] = column[row]
    return dicts


def joined_infos(dicts: list[dict[Any, Any]]) -> dict[Any, Any]:
    """The opposite of `split_infos`, with each value kept as an object."""
    infos: dict[Any, Any] = {}
    for key in {key: None for own in dicts for key in own}:
        infos[key] = np.fromiter((own.get(key) for own in dicts), object, len(dicts))
        infos[f"_{key}"] = np.array([key in own for own in dicts])
    return infos


def _is_on_gpu(value: Any) -> bool:
    return bool(value.is_cuda) if is_tensor(value) else is_cupy(value)
