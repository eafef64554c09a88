"""Results to a GPU or from one, all of a step's arrays in one transfer."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from vecgpu.core.arrays import Placement, is_tensor, require_cupy, to_numpy
from vecgpu.core.batch import AnyArray, Batch, arrays_in_infos, offsets_of
from vecgpu.core.devices import CannotCapture, is_any_capturing, on_gpu
from vecgpu.core.engine import Engine


class Uploader:
    """`send` a batch, and then call this with any of its arrays."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._sent: dict[int, tuple[AnyArray, Any]] = {}

    def send(self, batch: Batch) -> None:
        arrays = _arrays_of(batch)
        missing = [x for x in arrays if len(batch.gpu_rows.get(id(x), ())) < len(x)]
        self._sent = {id(x): (x, y) for x, y in zip(missing, self._upload(missing), strict=True)}
        for array in arrays:
            if rows := batch.gpu_rows.get(id(array)):  # these never left the GPU
                with self._placement.current():
                    if id(array) not in self._sent:
                        self._sent[id(array)] = array, self._empty_like(array)
                    for row, values in rows.items():
                        self._sent[id(array)][1][row] = values

    def __call__(self, array: AnyArray) -> Any:
        return self._sent[id(array)][1] if id(array) in self._sent else self._upload([array])[0]

    def _empty_like(self, array: AnyArray) -> Any:
        if self._placement.output == "torch":
            torch = sys.modules["torch"]
            dtype = getattr(torch, array.dtype.name)
            return torch.empty(array.shape, dtype=dtype, device=self._placement.device)
        return require_cupy().empty(array.shape, array.dtype)

    def _upload(self, arrays: Sequence[AnyArray]) -> list[Any]:
        is_caller_capturing = is_any_capturing()
        with self._placement.current():
            if is_caller_capturing or is_any_capturing():
                raise CannotCapture("the env runs on the host, and a replay would not run it")
            return self._transfer(arrays)

    def _transfer(self, arrays: Sequence[AnyArray]) -> list[Any]:
        size = _size_of(arrays)
        # Both libraries keep a pinned block from being reused until its transfer is done.
        if self._placement.output == "torch":
            torch = sys.modules["torch"]
            pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
            _pack(arrays, pinned.numpy())
            block = pinned.to(self._placement.device, non_blocking=True)
            dtypes = [getattr(torch, x.dtype.name) for x in arrays]
        else:
            staged = np.empty(size, np.uint8)
            _pack(arrays, staged)
            block = require_cupy().array(staged)  # by way of CuPy's own pinned pool
            dtypes = [x.dtype for x in arrays]
        return _views(block, arrays, dtypes)


class Downloader:
    """`send` a batch, and then call this with any of its arrays for a NumPy one of your own."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._sent: dict[int, tuple[AnyArray, Any]] = {}

    def send(self, batch: Batch) -> None:
        arrays = _arrays_of(batch)
        with self._engine.active():
            views = download(arrays)
        self._engine.synchronize()  # for a fault
        self._sent = {id(x): (x, y) for x, y in zip(arrays, views, strict=True)}

    def __call__(self, array: AnyArray) -> Any:
        return self._sent[id(array)][1].copy() if id(array) in self._sent else to_numpy(array)


def download(arrays: Sequence[Any]) -> list[np.ndarray[Any, Any]]:
    """CuPy arrays or torch tensors on one GPU, as views of one new NumPy block."""
    first, dtypes = arrays[0], [x.dtype for x in arrays]
    if is_tensor(first):
        torch = sys.modules["torch"]
        with torch.no_grad():
            block = first.new_empty(_size_of(arrays), dtype=torch.uint8)
            _pack(arrays, block)
        return [view.numpy() for view in _views(block.cpu(), arrays, dtypes)]
    with on_gpu(first.device.id):
        block = require_cupy().empty(_size_of(arrays), np.uint8)
        _pack(arrays, block)
    return _views(to_numpy(block), arrays, dtypes)


def _arrays_of(batch: Batch) -> list[AnyArray]:
    """Each numeric array, once."""
    arrays = [*batch.observations, batch.rewards, batch.terminations, batch.truncations]
    if batch.final:
        arrays += [batch.final.mask, *batch.final.observations]
    arrays += arrays_in_infos(batch.infos())
    return list({id(x): x for x in arrays if not x.dtype.hasobject}.values())


def _size_of(arrays: Sequence[AnyArray]) -> int:
    return offsets_of([(x.shape, x.dtype) for x in arrays])[-1]


def _views(block: Any, arrays: Sequence[AnyArray], dtypes: Sequence[Any]) -> list[Any]:
    """The place of each array in a block of bytes."""
    starts = offsets_of([(x.shape, x.dtype) for x in arrays])
    return [
        block[start : start + math.prod(x.shape) * x.dtype.itemsize].view(dtype).reshape(x.shape)
        for x, start, dtype in zip(arrays, starts, dtypes, strict=False)
    ]


def _pack(arrays: Sequence[AnyArray], block: AnyArray) -> None:
    for view, array in zip(_views(block, arrays, [x.dtype for x in arrays]), arrays, strict=True):
        view[...] = array
