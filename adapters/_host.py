"""An env's results as trainers want them: NumPy arrays of their own, and a dict for each copy."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

# The widest number that an array can hold, in bytes.
_ALIGNMENT = 16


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
        elif _is_instance(value, "torch", "Tensor"):
            return value.numpy(force=True).copy()
        return value

    results = map_leaves(copied, results)
    if not on_gpu:
        return results
    arrays = iter(_download(on_gpu))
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


def _is_instance(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_on_gpu(value: Any) -> bool:
    is_tensor = _is_instance(value, "torch", "Tensor")
    return bool(value.is_cuda) if is_tensor else _is_instance(value, "cupy", "ndarray")


def _download(arrays: list[Any]) -> list[Array]:
    sizes = [math.prod(array.shape) * array.dtype.itemsize for array in arrays]
    *starts, total = itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)

    def views(block: Any) -> list[Any]:
        return [
            block[start : start + size].view(array.dtype).reshape(array.shape)
            for array, start, size in zip(arrays, starts, sizes, strict=True)
        ]

    def packed(block: Any) -> Any:
        for view, array in zip(views(block), arrays, strict=True):
            view[...] = array
        return block

    first = arrays[0]
    if _is_instance(first, "torch", "Tensor"):
        torch = sys.modules["torch"]
        with torch.no_grad():
            block = packed(first.new_empty(total, dtype=torch.uint8)).cpu()
        return [view.numpy() for view in views(block)]
    with first.device:
        return views(packed(sys.modules["cupy"].empty(total, np.uint8)).get())
