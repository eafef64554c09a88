"""Every copy's state, in columns on the CPU or the GPU."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from vecgpu.compiler.ir import Memory
from vecgpu.core.batch import AnyArray
from vecgpu.kernel.backend.source import storage_dtype

HostRows = dict[Memory, np.ndarray[Any, Any]]
Selection = Sequence[int] | slice


class Device(ABC):
    is_cuda = False

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: Any) -> AnyArray: ...

    @abstractmethod
    def upload(self, array: np.ndarray[Any, Any]) -> AnyArray: ...

    @abstractmethod
    def download(self, array: AnyArray) -> np.ndarray[Any, Any]: ...

    @abstractmethod
    def keeps_copies_together(self, column: Memory) -> bool:
        """Whether a column is laid out copy by copy, not element by element."""

    @abstractmethod
    def check_memory(self, num_envs: int, bytes_per_copy: int) -> None: ...

    def active(self) -> AbstractContextManager[object]:
        """The context in which the device's arrays are made and used."""
        return nullcontext()


class Store:
    def __init__(self, device: Device, num_envs: int, precision: str) -> None:
        self.device = device
        self.num_envs = num_envs
        # Padded so that a column's rows do not compete for the same cache sets.
        self.pitch = num_envs if num_envs < 64 else (num_envs // 64 + 1) * 64 + 32
        self.arrays: dict[Memory, AnyArray] = {}
        self._precision = precision
        self.after_write: Callable[[], None] = lambda: None
        # Whether the caller has views, through which it may write at any time.
        self.is_lent = False

    def add(self, columns: Iterable[Memory]) -> None:
        for column in columns:
            together = self.device.keeps_copies_together(column)
            shape = (self.num_envs, column.size) if together else (column.size, self.pitch)
            self.arrays[column] = self.device.zeros(shape, storage_dtype(column, self._precision))

    def view(self, column: Memory) -> AnyArray:
        """The live column, with the shape (num_envs, *column.shape)."""
        array = self.arrays[column]
        if self.device.keeps_copies_together(column):
            return array.reshape(self.num_envs, *column.shape)
        by_element = array.reshape(*column.shape, self.pitch)[..., : self.num_envs]
        return by_element.transpose(len(column.shape), *range(len(column.shape)))

    def lend(self) -> None:
        self.is_lent = True
        self.after_write()

    def blank(self, columns: Iterable[Memory], count: int) -> HostRows:
        return {c: np.zeros((count, c.size), storage_dtype(c, self._precision)) for c in columns}

    def read(self, columns: Iterable[Memory], copies: Selection) -> HostRows:
        """Copies of some rows, each flattened."""
        with self.device.active():
            found = {c: self.device.download(self.view(c)[self._index(copies)]) for c in columns}
        return {c: rows.reshape(len(rows), math.prod(c.shape)) for c, rows in found.items()}

    def write(self, rows: HostRows, copies: Selection) -> None:
        """One row serves all the copies."""
        self.after_write()
        with self.device.active():
            for column, values in rows.items():
                shaped = values.reshape(len(values), *column.shape)
                self.view(column)[self._index(copies)] = self.device.upload(shaped)

    def _index(self, copies: Selection) -> Any:
        return (
            copies if isinstance(copies, slice) else self.device.upload(np.array(copies, np.intp))
        )
