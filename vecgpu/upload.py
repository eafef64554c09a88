"""Host results to a GPU, all of a step's arrays in one pinned transfer."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vecgpu.arrays import Placement, require_cupy
from vecgpu.batch import AnyArray, Batch, offsets_of


class Uploader:
    """`send` a batch, and then call this with any of its arrays."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._sent: dict[int, tuple[AnyArray, Any]] = {}

    def send(self, batch: Batch) -> None:
        resident = batch.resident
        arrays = list({id(x): x for x in _arrays_of(batch) if not x.dtype.hasobject}.values())
        missing = [x for x in arrays if len(resident.get(id(x), ())) < len(x)]
        self._sent = {id(x): (x, y) for x, y in zip(missing, self._upload(missing), strict=True)}
        for array in arrays:
            if resident.get(id(array)):
                self._fill_in(array, resident[id(array)])

    def __call__(self, array: AnyArray) -> Any:
        return self._sent[id(array)][1] if id(array) in self._sent else self._upload([array])[0]

    def _fill_in(self, array: AnyArray, rows: dict[int, Any]) -> None:
        """Rows that never left the GPU."""
        if id(array) not in self._sent:
            self._sent[id(array)] = array, self._empty_like(array)
        for row, values in rows.items():
            self._sent[id(array)][1][row] = values

    def _empty_like(self, array: AnyArray) -> Any:
        if self._placement.output == "torch":
            torch = sys.modules["torch"]
            dtype = getattr(torch, array.dtype.name)
            return torch.empty(array.shape, dtype=dtype, device=self._placement.device)
        return require_cupy().empty(array.shape, array.dtype)

    def _upload(self, arrays: Sequence[AnyArray]) -> list[Any]:
        offsets = offsets_of([(x.shape, x.dtype) for x in arrays])
        spans = [slice(start, start + x.nbytes) for x, start in zip(arrays, offsets, strict=False)]

        def pack(into: np.ndarray[Any, Any]) -> None:
            for array, span in zip(arrays, spans, strict=True):
                into[span].view(array.dtype).reshape(array.shape)[...] = array

        # Both libraries keep a pinned block from being reused until its transfer is done.
        if self._placement.output == "torch":
            torch = sys.modules["torch"]
            pinned = torch.empty(offsets[-1], dtype=torch.uint8, pin_memory=True)
            pack(pinned.numpy())
            block = pinned.to(self._placement.device, non_blocking=True)
            dtypes = [getattr(torch, x.dtype.name) for x in arrays]
        else:
            cupy, staged = require_cupy(), np.empty(offsets[-1], np.uint8)
            pack(staged)
            with cupy.cuda.Device(self._placement.gpu):
                block = cupy.array(staged)  # by way of CuPy's own pinned pool
            dtypes = [x.dtype for x in arrays]
        parts = zip(arrays, spans, dtypes, strict=True)
        return [block[span].view(dtype).reshape(x.shape) for x, span, dtype in parts]


def _arrays_of(batch: Batch) -> Iterator[AnyArray]:
    yield from (*batch.observations, batch.rewards, batch.terminations, batch.truncations)
    fields = list(batch.info.values())
    if batch.final:
        yield from (batch.final.mask, *batch.final.observations)
        fields += batch.final.info.values()
    yield from (array for field in fields for array in field if array is not None)
