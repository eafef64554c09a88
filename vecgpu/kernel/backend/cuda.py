"""The CUDA back end: CuPy arrays, and `RawKernel` launches that nothing waits for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from vecgpu.compiler import Program
from vecgpu.compiler.ir import FLOAT64
from vecgpu.core.batch import AnyArray, Batch, flatten
from vecgpu.core.devices import CannotCapture, is_capturing
from vecgpu.core.engine import Settings, still_ended
from vecgpu.device.gpu import Gpu
from vecgpu.errors import RUN_AS_PYTHON, CompileError
from vecgpu.kernel.backend.graphs import Graphs
from vecgpu.kernel.backend.launches import RECORD
from vecgpu.kernel.backend.loaded_kernel import Arguments, LoadedKernel
from vecgpu.kernel.backend.source import Code

BLOCK_SIZE = 128
# Python rounds after every operation. CuPy appends -ftz=true, which no option here can undo.
OPTIONS = ("--std=c++17", "--fmad=false")
# A launch takes 4 kB of arguments.
MAX_ARGUMENTS = 500

_BLOCK = (BLOCK_SIZE,)
_OTHERS_MOVED = "The GPU found this during a step, so the other copies moved: reset them all."


class CudaKernel(LoadedKernel):
    device: Gpu
    _struct: np.ndarray[Any, Any]

    def __init__(
        self, program: Program, settings: Settings, previous: CudaKernel | None = None
    ) -> None:
        device = previous.device if previous else Gpu(settings.placement)
        super().__init__(program, settings, device, previous)
        cupy, count = device.xp, settings.num_envs
        may_be_wide = any(column.dtype.kind != "f" for column in program.actions)
        self._graphs: Graphs = previous._graphs if previous else Graphs(device)
        self.retire()
        with device.active():
            temporaries = cupy.empty(self._threads * self.source.temporary_bytes or 1, np.uint8)
            # The first fault: its code, copy and step.
            pinned, self._record = device.pinned_words(3)
            self._claim = cupy.zeros(1, np.uint32)
            # A captured graph would go on writing to a temporary after CuPy had reused it.
            self._staged = {
                (column, dtype): cupy.zeros((count, *column.shape), dtype)
                for column in program.actions
                for dtype in {column.dtype, FLOAT64 if may_be_wide else column.dtype}
            }
        arguments = self.standing_arguments()
        arguments |= {"fault_claim": self._claim, "fault_record": pinned.ptr}
        arguments |= {"temporaries": temporaries, "threads": self._threads}
        arguments |= {self.source.names[c]: self._staged[c, c.dtype] for c in program.actions}
        arguments |= self._graphs.arguments
        self._memory = arguments, self._staged, pinned, self._graphs.memory, self._launches
        device.release_with(self, self._memory)

        # Given one by one, thirty arguments would take CuPy several microseconds to pack.
        self._struct = np.zeros(len(self._positions), np.int64)
        self._pack(self._struct, arguments)
        # With a host result, the transfer is the copy.
        self._has_fresh_outputs = settings.copy and settings.placement.output != "numpy"
        self._usual_address: Callable[[Any], int] = lambda _: 0
        if self.actions.usual and not self._has_fresh_outputs:
            self._usual_address = device.address_reader(self.actions.usual)
            self._action_position = self._positions[self.source.names[program.actions[0]]]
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
        kernel = self.device.xp.RawKernel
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
        if limit != self.time_limit:
            self.retire()
        super().set_time_limit(limit)
        self._usual_words = self._struct.copy()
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
                    raise CannotCapture("it needs copy=False, and torch or CuPy results.")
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
        is_wide = not self.actions.cast_safely(arrays)
        arguments: Arguments = {"wide_actions": is_wide}
        for array, column in zip(arrays, self.program.actions, strict=True):
            dtype = FLOAT64 if is_wide else column.dtype
            if array.dtype != dtype or not array.flags.c_contiguous:
                self._staged[column, dtype][...] = array
                array = self._staged[column, dtype]
            arguments[self.source.names[column]] = array
        return self._fill_batch("vg_step", arguments)

    def _fill_batch(self, entry: str, arguments: Arguments) -> Batch:
        outputs = self.new_outputs(self.device.xp.empty) if self._has_fresh_outputs else {}
        self.launch(entry, arguments | outputs)
        return self.batch_of(outputs) if outputs else self.batch

    def launch(self, entry: str, arguments: Arguments) -> None:
        if is_capturing(self.device.xp.cuda.get_current_stream()):
            arguments = arguments | {"graph": self._graphs.admit(self.program)}
            self.device.keep_for_graphs(self._memory)
        self._pack(words := self._struct.copy(), arguments)
        for kernel, grid in self._launches[entry]:
            kernel(grid, _BLOCK, _by_value(words))


def _by_value(words: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    """CuPy passes a NumPy array of one element as a struct. The launch copies it."""
    return (words.view(f"V{words.nbytes}"),)
