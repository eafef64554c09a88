"""The arrays of a host batch, in ordinary memory or in memory that workers share."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode

from vecgpu.core.batch import AnyArray, Batch, Final, Layout, leaves_of, offsets_of
from vecgpu.core.engine import Settings

_MAP_FIXED = 0x10  # on Linux and macOS alike


def layouts_for(space: Space[Any], count: int) -> list[Layout]:
    return [((count, *leaf.shape), leaf.dtype) for leaf in leaves_of(space)]


def batch_layouts(space: Space[Any], settings: Settings, count: int) -> list[Layout]:
    """Rewards, the two flags, observations and, with same-step autoreset, final ones."""
    flags: Layout = (count,), np.dtype(bool)
    sets = 2 if settings.autoreset_mode is AutoresetMode.SAME_STEP else 1
    rewards = (count,), settings.placement.reward_dtype
    return [rewards, flags, flags, *layouts_for(space, count) * sets]


def batch_from(arrays: Sequence[AnyArray], settings: Settings) -> Batch:
    rewards, terminations, truncations, *observations = arrays
    batch = Batch(observations, rewards, terminations, truncations)
    if settings.autoreset_mode is AutoresetMode.SAME_STEP:
        half = len(observations) // 2
        batch.observations = observations[:half]
        batch.final = Final(np.zeros(len(rewards), bool), observations[half:], {})
    return batch


def blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    return np.full(shape, None) if dtype.hasobject else np.zeros(shape, dtype)


def new_batch(space: Space[Any], settings: Settings) -> Batch:
    layouts = batch_layouts(space, settings, settings.num_envs)
    return batch_from([blank(*layout) for layout in layouts], settings)


def new_segment(layouts: Sequence[Layout]) -> int:
    """A descriptor for shared memory. It has no name, so nothing is left behind, come what may."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("vecgpu")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, offsets_of(layouts)[-1] + 1)
    return descriptor


def map_segment(descriptor: int) -> mmap.mmap:
    # Given the descriptor, Python would keep a duplicate open for as long as any array lives.
    memory = mmap.mmap(-1, os.fstat(descriptor).st_size, mmap.MAP_PRIVATE)
    _map_over(memory, mmap.MAP_SHARED, descriptor)
    return memory


def unshare(memory: mmap.mmap) -> None:
    """Put ordinary memory in its place, with the same address and contents."""
    contents = memory[:]
    _map_over(memory, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
    memory[:] = contents


def arrays_in(memory: mmap.mmap, layouts: Sequence[Layout]) -> list[np.ndarray[Any, Any]]:
    """Objects cannot be shared, so each process has its own array for those."""
    return [
        blank(shape, dtype)
        if dtype.hasobject
        else np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)
        for (shape, dtype), offset in zip(layouts, offsets_of(layouts), strict=False)
    ]


def _map_over(memory: mmap.mmap, flags: int, descriptor: int) -> None:
    _mmap = ctypes.CDLL(None, use_errno=True).mmap
    _mmap.restype = ctypes.c_void_p
    _mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    access = mmap.PROT_READ | mmap.PROT_WRITE
    if _mmap(address, len(memory), access, flags | _MAP_FIXED, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), "The pool's memory could not be mapped")
