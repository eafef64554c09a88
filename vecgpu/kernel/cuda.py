"""The CUDA back end: CuPy arrays, and one `RawKernel` launch for each step, with no waiting."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from vecgpu.arrays import Placement, detached, is_cupy, is_tensor, require_cupy, to_numpy
from vecgpu.batch import AnyArray, Batch
from vecgpu.compiler.diagnostics import RUN_AS_PYTHON
from vecgpu.compiler.ir import Memory
from vecgpu.compiler.program import Program
from vecgpu.engine import Settings, still_ended
from vecgpu.errors import CompileError
from vecgpu.kernel.machine import Arguments, Machine
from vecgpu.kernel.source import Code
from vecgpu.kernel.store import Device
from vecgpu.limits import check_memory

BLOCK_SIZE = 128
# Python rounds after every operation, and keeps float32's denormals.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false")
MAX_LOCAL_BYTES = 256 << 10
MAX_ARGUMENTS = 500


class Gpu(Device):
    """Work goes on the caller's current stream: torch's if results are tensors, else CuPy's.

    Results are allocated on the stream that will read them, and CuPy's pool reuses memory only
    within a stream. When the stream changes, the new one waits for the old. So neither
    library's allocator can hand out memory that a queued kernel still uses.
    """

    is_cuda = True

    def __init__(self, placement: Placement) -> None:
        self.cupy = require_cupy()
        self._index = placement.gpu
        self._device = self.cupy.cuda.Device(placement.gpu)
        self._torch = sys.modules["torch"] if placement.output == "torch" else None
        self._stream: Any = None

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._device:
            stream = self.cupy.cuda.get_current_stream()
            if self._torch:
                stream = self.cupy.cuda.Stream.from_external(
                    self._torch.cuda.current_stream(self._index)
                )
            if self._stream is not None:
                wait_for(stream, self._stream)
            self._stream = stream
            with stream:
                yield

    def synchronize(self) -> None:
        with self.active():
            self._stream.synchronize()

    def drain(self) -> None:
        with self._device:
            self._device.synchronize()

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> AnyArray:
        return self.cupy.zeros(shape, dtype)

    def upload(self, array: np.ndarray[Any, Any]) -> AnyArray:
        return self.cupy.asarray(np.ascontiguousarray(array))

    def download(self, array: AnyArray) -> np.ndarray[Any, Any]:
        return to_numpy(array)

    def keeps_copies_together(self, column: Memory) -> bool:
        return False

    def check_memory(self, num_envs: int, bytes_per_copy: int) -> None:
        with self._device:
            _, total = self.cupy.cuda.runtime.memGetInfo()
        check_memory(num_envs, bytes_per_copy, total, "the GPU's memory")

    def take(self, value: Any) -> AnyArray:
        """An array-like as a CuPy array on this GPU if it is on any GPU, else as a NumPy one."""
        if is_tensor(value) and value.is_cuda:
            with sys.modules["torch"].cuda.device(self._index):
                return self.cupy.from_dlpack(detached(value).cuda(self._index))
        if is_cupy(value) or hasattr(value, "__cuda_array_interface__"):
            return self.cupy.asarray(value)
        return to_numpy(value)


def wait_for(stream: Any, other: Any) -> None:
    # A graph cannot wait for work outside it; torch synchronises before it captures one.
    if stream.ptr != other.ptr and not stream.is_capturing():
        stream.wait_event(other.record())


class CudaMachine(Machine):
    device: Gpu

    def __init__(
        self, program: Program, settings: Settings, previous: Machine | None = None
    ) -> None:
        device = previous.device if previous else Gpu(settings.placement)
        super().__init__(program, settings, device, previous)
        cupy = self.device.cupy
        with device.active():
            self._pinned = cupy.cuda.alloc_pinned_memory(3 * 8)
            self._claim = cupy.zeros(1, np.uint32)
        # Code, copy and step. Under unified addressing a kernel writes here directly.
        self._record = np.frombuffer(self._pinned, np.int64, 3)
        self._record[:] = 0
        arguments = self.standing_arguments() | {"fault_claim": self._claim}
        self._arguments = _as_kernel_arguments(arguments) | {
            "fault_record": np.uint64(self._pinned.ptr)
        }
        for column in program.actions:  # a reset reads none, but must pass some
            with device.active():
                self._arguments[self.source.names[column]] = cupy.zeros(1, column.dtype)
        self._grid = (-(-settings.num_envs // BLOCK_SIZE),)
        self.set_time_limit(self.time_limit)
        # Queued kernels may outlive this object, and must not outlive its memory.
        weakref.finalize(self, _release, self.device, self._arguments, self._pinned).atexit = False

    def _load_code(self) -> None:
        if self.program.local_bytes > MAX_LOCAL_BYTES or len(self.source.arguments) > MAX_ARGUMENTS:
            raise CompileError(
                f"On CUDA, an env's temporary arrays are limited to {MAX_LOCAL_BYTES:,} bytes and "
                f"its buffers to {MAX_ARGUMENTS}; this one has {self.program.local_bytes:,} and "
                f'{len(self.source.arguments)}. Pass device="cpu", or {RUN_AS_PYTHON}.'
            )
        # CuPy caches the binary on disk, by its text, options, compiler and GPU model.
        kernel = self.device.cupy.RawKernel
        self._step = kernel(self.source.text, "vg_step", OPTIONS)
        self._reset = kernel(self.source.text, "vg_reset", OPTIONS)

    def set_time_limit(self, limit: int) -> None:
        super().set_time_limit(limit)
        self._arguments["time_limit"] = np.int64(self.time_limit)

    def step(self, actions: Any) -> Batch:
        if self._record[0]:
            self.synchronize()
        cupy = self.device.cupy
        producer = cupy.cuda.get_current_stream(self.settings.placement.gpu)

        def take(value: Any) -> AnyArray:
            if is_cupy(value):
                wait_for(cupy.cuda.get_current_stream(), producer)
            return self.device.take(value)

        with self.device.active():
            return self._launch(
                self._step, self._action_arguments(self.actions.shaped(actions, take))
            )

    def synchronize(self) -> None:
        self.device.synchronize()
        code, index, step = self._record.tolist()
        if not code:
            return
        self._record[:] = 0
        with self.device.active():
            self._claim.fill(0)
        self.is_faulted = True
        if code == Code.RESET_NEEDED:
            raise still_ended(index)
        if code == Code.BAD_ACTION:
            raise ValueError(
                f"Copy {index} got an action that is NaN, fractional or out of range for "
                f"{self.actions.space}, after {step} steps of its episode. Actions on the GPU "
                "are checked there, so the other copies moved. Call reset()."
            )
        raise self.fault(code, index, step)

    def _launch_reset(self, arguments: Arguments) -> Batch:
        batch = self._launch(self._reset, _as_kernel_arguments(arguments))
        self.synchronize()
        return batch

    def _action_arguments(self, arrays: list[AnyArray]) -> Arguments:
        cupy, columns = self.device.cupy, self.program.actions
        if not all(map(is_cupy, arrays)):
            checked = self.actions.checked(list(map(to_numpy, arrays)), self.ended)
            arrays = list(map(self.device.upload, checked))
        pairs = list(zip(arrays, columns, strict=True))
        is_wide = not all(c.dtype.kind == "f" or np.can_cast(x.dtype, c.dtype) for x, c in pairs)
        arguments = {
            self.source.names[c]: cupy.ascontiguousarray(x, np.float64 if is_wide else c.dtype)
            for x, c in pairs
        }
        return arguments | {"wide_actions": np.int64(is_wide)}

    def _launch(self, kernel: Any, arguments: Arguments) -> Batch:
        # With a host result, the transfer is the copy.
        is_fresh = self.settings.copy and self.settings.placement.output != "numpy"
        outputs = self.new_outputs(self.device.cupy.empty) if is_fresh else {}
        values = {**self._arguments, **arguments, **outputs}.values()
        kernel(self._grid, (BLOCK_SIZE,), (*values, _BLOCK_SIZE))
        return self.batch_of(outputs) if is_fresh else self.batch


_BLOCK_SIZE = np.int64(BLOCK_SIZE)


def _as_kernel_arguments(arguments: Arguments) -> Arguments:
    return {name: np.int64(x) if isinstance(x, int) else x for name, x in arguments.items()}


def _release(device: Gpu, *memory: object) -> None:
    device.drain()
