"""The processes that train one policy together. Without torchrun there is only this one."""

from __future__ import annotations

import atexit
import os
from typing import Any, TypeVar

from vecgpu.core.batch import AnyArray

T = TypeVar("T")


def is_under_torchrun() -> bool:
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_first_process() -> bool:
    return not is_under_torchrun() or os.environ["RANK"] == "0"


class Ranks:
    rank, count = 0, 1

    def total(self, array: AnyArray) -> AnyArray:
        """Sums an array over the processes, in place."""
        return array

    def of_each(self, value: T) -> list[T]:
        return [value]

    def of_first(self, value: T) -> T:
        return value


class TorchRanks(Ranks):
    """It uses the caller's process group, or starts one that later runs use too."""

    def __init__(self, is_on_gpu: bool) -> None:
        from torch import distributed

        self._distributed = distributed
        if not distributed.is_initialized():
            has_nccl = is_on_gpu and distributed.is_nccl_available()  # Windows has not
            distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
            atexit.register(self._end_group)
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()

    def _end_group(self) -> None:
        if self._distributed.is_initialized():
            self._distributed.destroy_process_group()

    def total(self, array: AnyArray) -> AnyArray:
        self._distributed.all_reduce(array)
        return array

    def of_each(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.count
        self._distributed.all_gather_object(values, value)
        return values

    def of_first(self, value: T) -> T:
        values = [value]
        self._distributed.broadcast_object_list(values)
        return values[0]
