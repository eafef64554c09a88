"""The CUDA back end: CuPy arrays, and `RawKernel` launches that nothing waits for."""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from vecgpu.compiler import Program
from vecgpu.compiler.diagnostics import RUN_AS_PYTHON
from vecgpu.compiler.ir import FLOAT64, Memory
from vecgpu.core.arrays import (
    Placement,
    detached,
    is_cupy,
    is_tensor,
    require_cupy,
    to_numpy,
    widened,
)
from vecgpu.core.batch import NUMERIC_SPACES, AnyArray, Batch, flatten
from vecgpu.core.devices import cannot_capture, is_any_capturing, is_capturing, on_gpu, torch_memory
from vecgpu.core.engine import Settings, still_ended
from vecgpu.core.limits import check_memory
from vecgpu.errors import CompileError
from vecgpu.kernel.backend.graphs import Graphs
from vecgpu.kernel.backend.launches import RECORD
from vecgpu.kernel.backend.loaded_kernel import Arguments, LoadedKernel
from vecgpu.kernel.backend.source import Code
from vecgpu.kernel.backend.store import Device

BLOCK_SIZE = 128
# Python rounds after every operation. CuPy appends -ftz=true, which no option here can undo.
OPTIONS = ("--std=c++17", "--fmad=false")
# The most of a GPU's memory that large temporary arrays take. Fewer threads run if it is short.
_SHARE_FOR_TEMPORARIES = 1 / 16
# A launch takes 4 kB of arguments.
MAX_ARGUMENTS = 500

Words = np.ndarray[Any, np.dtype[np.int64]]

_BLOCK = (BLOCK_SIZE,)
_OTHERS_MOVED = "The GPU found this during a step, so the other copies moved: reset them all."

# By GPU: memory of machines that were collected during a graph capture, when waiting is illegal.
_unreleased: defaultdict[int | None, list[object]] = defaultdict(list)


class Gpu(Device):
    """Work goes on the caller's current stream: torch's if results are tensors, else CuPy's.

    Results are allocated on the stream that will read them, by the library whose arrays they
    will be. Both reuse memory only within a stream, and when the stream changes, the new one
    waits for the old. So neither can hand out memory that a queued kernel still uses.
    """

    is_cuda = True

    def __init__(self, placement: Placement, runs_torch: bool = False) -> None:
        """If the env itself `runs_torch`, work goes on torch's stream whatever the results are."""
        self.cupy = require_cupy()
        self._index = placement.gpu
        self._device = self.cupy.cuda.Device(placement.gpu)
        self._gives_tensors = placement.output == "torch"
        self._follows_torch = self._gives_tensors or runs_torch
        self._current_index = self.cupy.cuda.runtime.getDevice
        self._last_stream: Any = None
        # What graphs point to, by id. There is no telling when they are dropped.
        self._captured: dict[int, object] = {}

    @contextmanager
    def active(self) -> Iterator[Any]:
        """Gives the stream that work goes on."""
        cuda, is_in_capture = self.cupy.cuda, self._is_capturing()
        with on_gpu(self._index):
            outer, stream = self._cupy_stream(), self._current_stream()
            if is_in_capture and not is_capturing(stream):
                ours, other = ("torch", "cupy") if self._follows_torch else ("CuPy", "torch")
                raise cannot_capture(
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
        is_torchs = self._gives_tensors and self.cupy.cuda.get_current_stream() is stream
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

    def address_reader(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[Any], int]:
        """Gives the address of such an array, if `unchanged_stream` can read it as it is; or 0."""
        index = self._index
        if self._follows_torch:
            kind, wanted = sys.modules["torch"].Tensor, getattr(sys.modules["torch"], dtype.name)
            return lambda x: (
                type(x) is kind
                and x.dtype is wanted
                and x.shape == shape
                and x.get_device() == index
                and x.is_contiguous()
                and x.data_ptr()
            )
        kind = self.cupy.ndarray
        return lambda x: (
            type(x) is kind
            and x.dtype == dtype
            and x.shape == shape
            and x.data.device_id == index
            and x.flags.c_contiguous
            and x.data.ptr
        )

    @contextmanager
    def borrowing(self, values: list[Any]) -> Iterator[Any]:
        """`active`, for work that reads arrays of the caller's, from either library."""
        producers = [
            self._torch_stream() if is_torch else self._cupy_stream()
            for is_torch in set(map(is_tensor, values)) - {self._follows_torch}
        ]
        with self.active() as stream:
            awaited = [producer for producer in producers if _wait_for(stream, producer)]
            yield stream
            # The caller may overwrite or free them next.
            for producer in awaited:
                _wait_for(producer, stream)

    def holds(self, value: Any) -> bool:
        """Whether `take` can have this without the host."""
        if is_tensor(value):
            return bool(value.is_cuda)
        return is_cupy(value) and value.device.id == self._index

    def take(self, value: Any) -> AnyArray:
        if is_cupy(value):
            return widened(value)
        # torch exports only from its current device.
        with sys.modules["torch"].cuda.device(self._index):
            tensor = detached(value).cuda(self._index)
            if tensor.data_ptr() != value.data_ptr():
                if is_any_capturing():
                    self._keep_captured_cast(tensor)
                # `borrowing` has waited for the caller's own tensor, but not for a cast or a move.
                if not self._follows_torch:
                    _wait_for(self._cupy_stream(), self._torch_stream())
            return self.cupy.from_dlpack(tensor.__dlpack__(stream=-1))

    def _keep_captured_cast(self, tensor: Any) -> None:
        if not is_capturing(self._torch_stream()):
            raise cannot_capture(
                "torch has to convert these actions, and its stream is not being captured. "
                f"Pass float32 actions on cuda:{self._index}."
            )
        self.keep_for_graphs(tensor)

    def synchronize(self, every_stream: bool = False) -> None:
        # Gymnasium 1.2 closes an env when it is collected, which may be at exit or in a capture.
        if sys.is_finalizing():
            return
        if self._is_capturing():
            raise cannot_capture("it waits for the GPU. Only `step` can be.")
        with self.active() as stream:
            (self._device if every_stream else stream).synchronize()

    def release(self, *memory: object) -> None:
        """Hold on to memory until no queued kernel can use it."""
        _unreleased[self._index].append((memory, self._captured))
        if not self._is_capturing():
            with on_gpu(self._index):
                self._device.synchronize()
            _unreleased[self._index].clear()

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> AnyArray:
        return self.cupy.zeros(shape, dtype)

    def upload(self, array: np.ndarray[Any, Any]) -> AnyArray:
        if is_capturing(self._cupy_stream()):
            raise cannot_capture("a replay cannot read the host. Pass actions that are on its GPU.")
        return self.cupy.array(array, order="C")

    def download(self, array: AnyArray) -> np.ndarray[Any, Any]:
        return to_numpy(array)

    def keeps_copies_together(self, column: Memory) -> bool:
        return False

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

    def _current_stream(self) -> Any:
        return self._torch_stream() if self._follows_torch else self._cupy_stream()

    def _cupy_stream(self) -> Any:
        return self.cupy.cuda.get_current_stream(self._index)

    def _torch_stream(self) -> Any:
        stream = sys.modules["torch"].cuda.current_stream(self._index)
        return self.cupy.cuda.Stream.from_external(stream)


def _wait_for(stream: Any, other: Any) -> bool:
    """Says whether it did. Nothing can wait across the edge of a graph that is being captured."""
    if stream.ptr == other.ptr or is_capturing(stream) != is_capturing(other):
        return False
    stream.wait_event(other.record())
    return True


class CudaKernel(LoadedKernel):
    device: Gpu

    def __init__(
        self, program: Program, settings: Settings, previous: LoadedKernel | None = None
    ) -> None:
        device = previous.device if previous else Gpu(settings.placement)
        super().__init__(program, settings, device, previous)
        cupy, count = self.device.cupy, settings.num_envs
        may_be_wide = any(column.dtype.kind != "f" for column in program.actions)
        self._graphs: Graphs = (
            previous._graphs if isinstance(previous, CudaKernel) else Graphs(self.device)
        )
        self.retire()
        with device.active():
            temporaries = cupy.empty(self._threads * self.source.temporary_bytes or 1, np.uint8)
            pinned = cupy.cuda.alloc_pinned_memory(3 * 8)
            self._claim = cupy.zeros(1, np.uint32)
            # A captured graph would go on writing to a temporary after CuPy had reused it.
            self._staged = {
                (column, dtype): cupy.zeros((count, *column.shape), dtype)
                for column in program.actions
                for dtype in {column.dtype, FLOAT64 if may_be_wide else column.dtype}
            }
        # Code, copy and step. Under unified addressing a kernel writes here directly.
        self._record = np.frombuffer(pinned, np.int64, 3)
        self._record[:] = 0
        arguments = self.standing_arguments()
        arguments |= {"fault_claim": self._claim, "fault_record": pinned.ptr}
        arguments |= {"temporaries": temporaries, "threads": self._threads}
        arguments |= {self.source.names[c]: self._staged[c, c.dtype] for c in program.actions}
        arguments |= self._graphs.arguments
        self._memory = arguments, self._staged, pinned, self._graphs.memory, self._launches
        weakref.finalize(self, self.device.release, self._memory).atexit = False

        # Every argument is 8 bytes wide, so an int64 array is the C struct. Given one by one,
        # thirty arguments would take CuPy several microseconds to pack.
        self._positions = {name: at for at, name in enumerate(self.source.arguments)}
        self._words = np.zeros(len(self._positions), np.int64)
        self._words = self._words_with(arguments)
        # With a host result, the transfer is the copy.
        self._has_fresh_outputs = settings.copy and settings.placement.output != "numpy"
        self._usual_address: Callable[[Any], int] = lambda _: 0
        if isinstance(self.actions.space, NUMERIC_SPACES) and not self._has_fresh_outputs:
            (column,) = program.actions
            self._usual_address = self.device.address_reader((count, *column.shape), column.dtype)
            self._action_position = self._positions[self.source.names[column]]
        self.set_time_limit(self.time_limit)

    def _load_code(self) -> None:
        source, count = self.source, self.settings.num_envs
        if len(source.arguments) > MAX_ARGUMENTS:
            raise CompileError(
                f"On a GPU, an env's buffers are limited to {MAX_ARGUMENTS}, and this one has "
                f'{len(source.arguments)}. Pass device="cpu", or {RUN_AS_PYTHON}.'
            )
        most = count * max(x.threads_per_copy for each in source.launches.values() for x in each)
        if source.temporary_bytes:
            most = min(most, self.device.max_threads(source.temporary_bytes))
        self._threads = most

        def grid(threads_per_copy: int) -> tuple[int]:
            return (-(-min(count * threads_per_copy, most) // BLOCK_SIZE),)

        # CuPy caches the binary on disk, by its text, options, compiler and GPU model.
        kernel = self.device.cupy.RawKernel
        is_same_step = self.settings.autoreset_mode is AutoresetMode.SAME_STEP
        self._launches = {
            entry: [
                (kernel(source.text, name, OPTIONS), grid(threads))
                for name, _, threads in launches
                if is_same_step or name != RECORD
            ]
            for entry, launches in source.launches.items()
        }
        with self.device.active():
            for each, _ in (*self._launches["vg_step"], *self._launches.get("vg_state", ())):
                each.compile()  # now, as the first step may be captured

    def set_time_limit(self, limit: int) -> None:
        before = self.time_limit
        super().set_time_limit(limit)
        if self.time_limit != before:
            self.retire()
        self._words = self._words_with({"time_limit": self.time_limit})
        self._usual_words = self._words.copy()
        self._usual_arguments = _by_value(self._usual_words)

    @property
    def has_graphs(self) -> bool:
        return self._graphs.are_live

    def retire(self) -> None:
        """From now on, a replay of any graph captured so far steps nothing and is an error."""
        self._graphs.retire()

    def step(self, actions: Any) -> Batch:
        if self._record[0] or (self._graphs.exist and self._graphs.has_refused):
            self.synchronize()
        # The actions' allocator reuses them only on this stream, and so after the launch.
        if (address := self._usual_address(actions)) and (stream := self.device.unchanged_stream()):
            self._usual_words[self._action_position] = address
            for kernel, grid in self._launches["vg_step"]:
                kernel(grid, _BLOCK, self._usual_arguments, stream=stream)
            return self.batch
        device, reader = self.device, self.actions
        values = flatten(reader.space, actions, "actions")
        if all(map(device.holds, values)):
            with device.borrowing(values) as stream:
                keeps_results = self.settings.placement.is_on_gpu and not self.settings.copy
                if not keeps_results and is_capturing(stream):
                    raise cannot_capture("it needs copy=False, and torch or CuPy results.")
                return self._step_with(reader.shaped(actions, device.take))
        arrays = reader.checked(reader.shaped(actions), self.ended)
        with device.active():
            return self._step_with(list(map(device.upload, arrays)))

    def synchronize(self) -> None:
        self.device.synchronize(every_stream=self._graphs.exist)  # a replay may be on any
        code, index, step = self._record.tolist()
        if not code:
            self._graphs.check()
            return
        self._record[:] = 0
        with self.device.active():
            self._claim.fill(0)
        self.is_faulted = True
        if code == Code.RESET_NEEDED:
            raise ResetNeeded(f"{still_ended(index)} {_OTHERS_MOVED}")
        if code == Code.BAD_ACTION:
            raise ValueError(
                f"The action for copy {index}, after {step} steps of its episode, is NaN, "
                f"fractional or out of range for {self.actions.space}. {_OTHERS_MOVED}"
            )
        raise self.fault(code, index, step)

    def _launch_reset(self, arguments: Arguments) -> Batch:
        batch = self._fill_batch("vg_reset", arguments)
        self.synchronize()
        return batch

    def _step_with(self, arrays: list[AnyArray]) -> Batch:
        pairs = list(zip(arrays, self.program.actions, strict=True))
        is_wide = not all(c.dtype.kind == "f" or np.can_cast(x.dtype, c.dtype) for x, c in pairs)
        arguments: Arguments = {"wide_actions": is_wide}
        for array, column in pairs:
            dtype = FLOAT64 if is_wide else column.dtype
            if array.dtype != dtype or not array.flags.c_contiguous:
                self._staged[column, dtype][...] = array
                array = self._staged[column, dtype]
            arguments[self.source.names[column]] = array
        return self._fill_batch("vg_step", arguments)

    def _fill_batch(self, entry: str, arguments: Arguments) -> Batch:
        outputs = self.new_outputs(self.device.cupy.empty) if self._has_fresh_outputs else {}
        self.launch(entry, arguments | outputs)
        return self.batch_of(outputs) if outputs else self.batch

    def launch(self, entry: str, arguments: Arguments) -> None:
        if is_capturing(self.device.cupy.cuda.get_current_stream()):
            arguments = arguments | {"graph": self._graphs.admit(self.program)}
            self.device.keep_for_graphs(self._memory)
        values = _by_value(self._words_with(arguments))
        for kernel, grid in self._launches[entry]:
            kernel(grid, _BLOCK, values)

    def _words_with(self, arguments: Arguments) -> Words:
        words, array = self._words.copy(), self.device.cupy.ndarray
        for name, value in arguments.items():
            words[self._positions[name]] = value.data.ptr if isinstance(value, array) else value
        return words


def _by_value(words: Words) -> tuple[Any, ...]:
    """CuPy passes a NumPy array of one element as a struct. The launch copies it."""
    return (words.view(f"V{words.nbytes}"),)
