"""Where arrays live. `Device` is the host, and `gpu.py` has its subclass for a GPU."""

from __future__ import annotations

import ctypes
import itertools
import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from vecgpu.core.batch import AnyArray
from vecgpu.core.limits import check_host_memory

_CACHE_LINE = 64
_PAGE = 4096
_NO_CONTEXT = nullcontext()
_HEADER_BYTES = object.__basicsize__
_word_at = ctypes.c_int64.from_address
_offsets = itertools.count(step=5 * _CACHE_LINE)


class Device:
    is_cuda = False
    # The array library.
    xp: Any = np

    def active(self) -> AbstractContextManager[Any]:
        """The context in which the device's arrays are made and used."""
        return _NO_CONTEXT

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> AnyArray:
        # Arrays that start at one offset within a page would evict each other from the cache.
        size = math.prod(shape) * np.dtype(dtype).itemsize
        period = _PAGE if size >= _PAGE else _CACHE_LINE
        raw = np.zeros(size + period, np.uint8)
        skip = (next(_offsets) - raw.ctypes.data) % period
        return raw[skip : skip + size].view(dtype).reshape(shape)

    def upload(self, array: np.ndarray[Any, Any]) -> AnyArray:
        return array

    def download(self, array: AnyArray) -> np.ndarray[Any, Any]:
        return np.array(array, order="C")

    def check_memory(self, num_envs: int, bytes_per_copy: int) -> None:
        check_host_memory(num_envs, bytes_per_copy)


def address_of(array: AnyArray) -> int:
    """Where the data of a NumPy or CuPy array starts."""
    if isinstance(array, np.ndarray):
        # `array.ctypes.data`, but quick. NumPy's ABI has it first after the object header.
        return _word_at(id(array) + _HEADER_BYTES).value
    return int(array.data.ptr)
