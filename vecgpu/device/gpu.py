"""One GPU, reached through CuPy: the stream that work goes on, and memory that outlasts it."""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from vecgpu.core import arrays
from vecgpu.core.batch import AnyArray, Layout
from vecgpu.core.devices import CannotCapture, is_any_capturing, is_capturing, on_gpu, torch_memory
from vecgpu.core.limits import check_memory
from vecgpu.device.device import Device

# The most of a GPU's memory that large temporary arrays take. Fewer threads run if it is short.
_SHARE_FOR_TEMPORARIES = 1 / 16

# By GPU: memory whose owner was collected during a graph capture, when waiting is illegal.
_unreleased: defaultdict[int | None, list[object]] = defaultdict(list)


class Gpu(Device):
    """Work goes on the caller's current stream: torch's if results are tensors, else CuPy's.

    Results are allocated on the stream that will read them, by the library whose arrays they
    will be. Both reuse memory only within a stream, and when the stream changes, the new one
    waits for the old. So neither can hand out memory that a queued kernel still uses.
    """

    is_cuda = True

    def __init__(self, placement: arrays.Placement, runs_torch: bool = False) -> None:
        """If the env itself `runs_torch`, work goes on torch's stream whatever the results are."""
        self.xp = arrays.require_cupy()
        self._index = placement.gpu
        self._device = self.xp.cuda.Device(placement.gpu)
        self._gives_tensors = placement.output == "torch"
        self._follows_torch = self._gives_tensors or runs_torch
        self._current_index = self.xp.cuda.runtime.getDevice
        self._last_stream: Any = None
        # What graphs point to, by id. There is no telling when they are dropped.
        self._captured: dict[int, object] = {}

    @contextmanager
    def active(self) -> Iterator[Any]:
        """Gives the stream that work goes on."""
        cuda, is_in_capture = self.xp.cuda, self._is_capturing()
        with on_gpu(self._index):
            outer = self._cupy_stream()
            stream = self._torch_stream() if self._follows_torch else outer
            if is_in_capture and not is_capturing(stream):
                ours, other = ("torch", "cupy") if self._follows_torch else ("CuPy", "torch")
                raise CannotCapture(
                    f"the env works on {ours}'s current stream of cuda:{self._index}, and another "
                    f'is being captured. Capture that one, or make the env with output="{other}".'
                )
            if self._last_stream is None or _wait_for(stream, self._last_stream):
                self._last_stream = stream
            allocator = nullcontext()
            if self._gives_tensors or is_in_capture:
                allocate = partial(self._allocate, stream, cuda.get_allocator())
                allocator = cuda.using_allocator(allocate)
            # Leaving a `with stream` undoes `Stream.use()`. CuPy's `get` has one, so ours must
            # be a `with` too, and then the caller's own `use` must be made again.
            try:
                with stream, allocator:
                    yield stream
            finally:
                outer.use()

    def _allocate(self, stream: Any, usual: Callable[[int], Any], size: int) -> Any:
        # An ArrayEnv's code may have chosen a stream or a GPU of its own.
        is_torchs = self._gives_tensors and self.xp.cuda.get_current_stream() is stream
        memory = torch_memory(size, self._index) if is_torchs else usual(size)
        if is_capturing(stream):  # CuPy's pool would hand it out again while replays write to it
            self.keep_for_graphs(memory)
        return memory

    def keep_for_graphs(self, memory: object) -> None:
        self._captured[id(memory)] = memory

    def unchanged_stream(self) -> Any:
        """The last work's stream, if it and its GPU are current and nothing is being captured."""
        if self._follows_torch:
            # What Triton and torch's compiler call. `current_stream` builds an object each time.
            pointer = sys.modules["torch"]._C._cuda_getCurrentRawStream(self._index)
        else:
            pointer = self._cupy_stream().ptr
        is_unchanged = pointer == self._last_stream.ptr and self._current_index() == self._index
        return self._last_stream if is_unchanged and not is_any_capturing() else None

    def address_reader(self, layout: Layout) -> Callable[[Any], int]:
        """Gives the address of such an array, if `unchanged_stream` can read it as it is; or 0."""
        index, kind = self._index, self.xp.ndarray
        if self._follows_torch:
            return partial(arrays.tensor_address, layout, index)
        return lambda x: (
            type(x) is kind
            and (x.shape, x.dtype) == layout
            and x.data.device_id == index
            and x.flags.c_contiguous
            and x.data.ptr
        )

    @contextmanager
    def borrowing(self, values: list[Any]) -> Iterator[Any]:
        """`active`, for work that reads arrays of the caller's, from either library."""
        producers = [
            self._torch_stream() if is_torch else self._cupy_stream()
            for is_torch in set(map(arrays.is_tensor, values)) - {self._follows_torch}
        ]
        with self.active() as stream:
            awaited = [producer for producer in producers if _wait_for(stream, producer)]
            yield stream
            # The caller may overwrite or free them next.
            for producer in awaited:
                _wait_for(producer, stream)

    def holds(self, value: Any) -> bool:
        """Whether `take` can have this without the host."""
        if arrays.is_tensor(value):
            return bool(value.is_cuda)
        return arrays.is_cupy(value) and value.device.id == self._index

    def take(self, value: Any) -> AnyArray:
        if arrays.is_cupy(value):
            return arrays.widened(value)
        # torch exports only from its current device.
        with sys.modules["torch"].cuda.device(self._index):
            tensor = arrays.detached(value).cuda(self._index)
            if tensor.data_ptr() != value.data_ptr():
                if is_any_capturing():
                    self._keep_captured_cast(tensor)
                # `borrowing` has waited for the caller's own tensor, but not for a cast or a move.
                if not self._follows_torch:
                    _wait_for(self._cupy_stream(), self._torch_stream())
            return self.xp.from_dlpack(tensor.__dlpack__(stream=-1))

    def _keep_captured_cast(self, tensor: Any) -> None:
        if not is_capturing(self._torch_stream()):
            raise CannotCapture(
                "torch has to convert these actions, and its stream is not being captured. "
                f"Pass float32 actions on cuda:{self._index}."
            )
        self.keep_for_graphs(tensor)

    def synchronize(self, every_stream: bool = False) -> None:
        # Gymnasium 1.2 closes an env when it is collected, which may be at exit or in a capture.
        if sys.is_finalizing():
            return
        if self._is_capturing():
            raise CannotCapture("it waits for the GPU. Only `step` can be.")
        with self.active() as stream:
            (self._device if every_stream else stream).synchronize()

    def release_with(self, owner: object, memory: object) -> None:
        """Hold on to memory until its owner is gone and no queued kernel can use it."""
        weakref.finalize(owner, self._release, memory).atexit = False

    def _release(self, memory: object) -> None:
        _unreleased[self._index].append((memory, self._captured))
        if not self._is_capturing():
            with on_gpu(self._index):
                self._device.synchronize()
            _unreleased[self._index].clear()

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> AnyArray:
        return self.xp.zeros(shape, dtype)

    def upload(self, array: np.ndarray[Any, Any]) -> AnyArray:
        if is_capturing(self._cupy_stream()):
            raise CannotCapture("a replay cannot read the host. Pass actions that are on its GPU.")
        return self.xp.array(array, order="C")

    def download(self, array: AnyArray) -> np.ndarray[Any, Any]:
        return arrays.to_numpy(array)

    def pinned_words(self, count: int) -> tuple[Any, np.ndarray[Any, Any]]:
        """Zeroed host memory that a kernel can write to directly, and an int64 view of it."""
        pinned = self.xp.cuda.alloc_pinned_memory(count * 8)
        words = np.frombuffer(pinned, np.int64, count)
        words[:] = 0
        return pinned, words

    def check_memory(self, num_envs: int, bytes_per_copy: int) -> None:
        check_memory(num_envs, bytes_per_copy, self._total_memory(), "the GPU's memory")

    def max_threads(self, temporary_bytes: int) -> int:
        """How many are worth launching, if each needs so much memory."""
        sizes = self._device.attributes
        at_once: int = sizes["MultiProcessorCount"] * sizes["MaxThreadsPerMultiProcessor"]
        affordable = int(self._total_memory() * _SHARE_FOR_TEMPORARIES) // temporary_bytes
        return max(min(at_once, affordable), 1)

    def _total_memory(self) -> int:
        with on_gpu(self._index):
            return int(self._device.mem_info[1])

    def _is_capturing(self) -> bool:
        """Whether either library is, on the caller's GPU or on this one."""
        if is_any_capturing():
            return True
        if self._current_index() == self._index:
            return False
        with on_gpu(self._index):
            return is_any_capturing()

    def _cupy_stream(self) -> Any:
        return self.xp.cuda.get_current_stream(self._index)

    def _torch_stream(self) -> Any:
        stream = sys.modules["torch"].cuda.current_stream(self._index)
        return self.xp.cuda.Stream.from_external(stream)


def _wait_for(stream: Any, other: Any) -> bool:
    """Says whether it did. Nothing can wait across the edge of a graph that is being captured."""
    if stream.ptr == other.ptr or is_capturing(stream) != is_capturing(other):
        return False
    stream.wait_event(other.record())
    return True
