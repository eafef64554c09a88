"""Checks that a batch fits the computer, before anything is built."""

from __future__ import annotations

import numbers
from typing import Any

from vecgpu.core.machine import host_memory

MAX_ENVS = 2**31 - 1


def checked_count(name: str, value: Any) -> int:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not 1 <= value <= MAX_ENVS or value % 1:
        kind = ValueError if is_number else TypeError
        raise kind(f"{name} must be a whole number from 1 to {MAX_ENVS:,}, not {value!r}")
    return int(value)


def check_host_memory(num_envs: int, bytes_per_copy: int) -> None:
    check_memory(num_envs, bytes_per_copy, host_memory(), "this machine's memory")


def check_memory(num_envs: int, bytes_per_copy: int, limit: int, where: str) -> None:
    if num_envs * bytes_per_copy > limit:
        raise MemoryError(
            f"{num_envs:,} copies of {bytes_per_copy:,} bytes need "
            f"{num_envs * bytes_per_copy / 2**30:,.1f} GiB, and the limit is {where}, "
            f"{limit / 2**30:,.1f} GiB. Lower num_envs to under {limit // bytes_per_copy:,}."
        )
