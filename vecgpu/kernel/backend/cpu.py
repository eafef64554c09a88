"""The CPU back end: a shared library, called with the GIL released."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, cast

import numpy as np
from gymnasium.vector import AutoresetMode

from vecgpu.compiler import Program
from vecgpu.compiler.diagnostics import FaultSite, OutOfCapacity
from vecgpu.compiler.env import layout
from vecgpu.core.arrays import is_tensor, tensor_address, to_numpy
from vecgpu.core.batch import AnyArray, Batch
from vecgpu.core.engine import Settings, check_none_ended
from vecgpu.core.machine import usable_cores
from vecgpu.device.device import Device, address_of
from vecgpu.errors import RUN_AS_PYTHON, CompileError
from vecgpu.kernel.backend.build import load_library
from vecgpu.kernel.backend.journal import COLUMNS, Journal
from vecgpu.kernel.backend.loaded_kernel import Arguments, LoadedKernel
from vecgpu.kernel.backend.shared_rngs import SharedRngs
from vecgpu.kernel.backend.source import ELAPSED, Code

_REFUSED, _LOG_IS_FULL = -1, -2
# A reset's list of seeds takes as much memory as so many steps' actions.
_RESET_IN_STEPS = 8
# A guess, for the first call. Later ones are timed.
_NANOSECONDS_PER_COPY = 10
# From here on, copying an array costs more than telling the kernel where another one is.
_LARGE_BYTES = 24 << 10
# After a call has stopped, the state is saved before each of so many more.
_WARY_CALLS = 32


class Stopped(Exception):
    """A call has left some copies for Python. `CpuKernel.stops` goes on with it."""


class CpuKernel(LoadedKernel):
    _struct: ctypes.Array[ctypes.c_int64]

    def __init__(
        self, program: Program, settings: Settings, previous: LoadedKernel | None = None
    ) -> None:
        super().__init__(program, settings, Device(), previous)
        count, names = settings.num_envs, self.source.names
        if not program.actions:
            raise CompileError(f"The action space has no numbers in it. To go on, {RUN_AS_PYTHON}.")
        self._staged = [self.device.zeros((count, *c.shape), c.dtype) for c in program.actions]
        # For `actions.is_usual` without the call: at 16 copies each one is a twentieth of a step.
        self._usual = self.actions.usual

        batch = self.batch
        results = [*batch.observations, batch.rewards, batch.terminations, batch.truncations]
        is_large = any(array.nbytes >= _LARGE_BYTES for array in results + self._staged)
        self._is_large = is_large and not program.in_order
        self._left = np.zeros(count, np.uint32)
        self._shared_rngs = SharedRngs(program, self.tables)
        self._wary_calls = 0
        sites = enumerate(program.faults, 1)
        self._capacity_faults = [(code, x) for code, x in sites if x.kind is OutOfCapacity]
        # The arguments of the latest reset, if that is the call which has stopped.
        self._stopped_reset: Arguments | None = None
        copied = results if settings.copy else []
        self._copied = [(3 * at, id(x), x.shape, x.dtype) for at, x in enumerate(copied)]
        # The caller's copies of the latest step's results, by the `id` of the original.
        self.ready_copies: dict[int, AnyArray] = {}
        # Three words are a `Delivery`, and an empty one ends them.
        words = [word for x in copied for word in (0, address_of(x), x.nbytes // count)]
        self._deliveries = (ctypes.c_int64 * (len(words) + 3))(*words)

        # The arguments are followed by the words of the journal's `Log`.
        log_words = COLUMNS + 4 * len(program.actions) + 1
        self._struct = (ctypes.c_int64 * (len(self._positions) + log_words))()
        self._start_journal(log_words)
        self._actions_at = self._positions[names[program.actions[0]]]
        arguments = self.standing_arguments()
        arguments |= {names[c]: x for c, x in zip(program.actions, self._staged, strict=True)}
        arguments["left"] = self._left
        arguments["max_threads"] = settings.num_workers or usable_cores()
        arguments["reset_ns"] = _NANOSECONDS_PER_COPY * count
        self._pack(self._struct, arguments)

    def _start_journal(self, log_words: int) -> None:
        program, positions, names = self.program, self._positions, self.source.names
        self._clocks = [self.tables[table] for table in program.clocks.values()]
        unwritten = {x for name in program.read_only for x in layout.columns(program.slots[name])}
        self._written = [column for column in self.store.arrays if column not in unwritten]
        self._saved_rows: list[tuple[AnyArray, AnyArray]] = []
        state = [*map(self.store.arrays.get, self._written), *self._clocks]
        state = state if self.keeps_journal else []
        words = (ctypes.c_int64 * log_words).from_buffer(self._struct, 8 * len(positions))
        self.journal = Journal(state, self.actions.leaves, self.settings.num_envs, words)
        self.store.after_write = self.journal.expire
        for at, (log, column) in enumerate(zip(self.journal.logs, program.actions, strict=False)):
            pointer = ctypes.addressof(self._struct) + 8 * positions[names[column]]
            entry = [address_of(log), pointer, log[0, 0].nbytes, log.dtype != column.dtype]
            words[COLUMNS + 4 * at : COLUMNS + 4 * (at + 1)] = entry

    def _load_code(self) -> None:
        if self.program.is_provisional:
            return
        self._library = library = load_library(self.source.text)
        self._step, self._step_unchecked = library.vg_step, library.vg_step_unchecked
        self._step_and_copy = library.vg_step_and_copy
        for function in (self._step, self._step_unchecked, self._step_and_copy):
            function.restype = ctypes.c_int64

    def step(self, actions: Any) -> Batch:
        address = self._readable_address(actions) if self._is_large else 0
        if not address:
            if type(actions) is not np.ndarray or (actions.shape, actions.dtype) != self._usual:
                self._staged[0][...] = self._usual_or_staged(actions)
            else:
                self._staged[0][...] = actions
        status = self._step_large(address) if self._is_large else self._step(self._struct)
        if not status:
            return self.batch
        if status == _LOG_IS_FULL:
            with self._journalling():
                return self.step(actions)
        if address:
            self._staged[0][...] = to_numpy(actions)
        if status == _REFUSED:
            # The kernel only says that something looks wrong. It may be an ignored action.
            if self.settings.autoreset_mode is AutoresetMode.DISABLED:
                check_none_ended(self.ended())
            self.actions.checked(self._staged, self.ended)
            status = self._step_unchecked(self._struct)
        if status:
            self._stopped_reset = None
            raise self._fault(status)
        return self.batch

    def read_clocks(self, nanoseconds: int | None = None) -> None:
        super().read_clocks(nanoseconds)
        for table in self._clocks:
            self.journal.note(partial(np.copyto, table, table.copy()))

    @property
    def latest_actions(self) -> list[AnyArray]:
        """Those of a step that has stopped."""
        return self._staged

    def take_back(self) -> None:
        """Return every copy to its state before the call that has just failed."""
        actions = [array.copy() for array in self._staged]
        self._left.fill(0)
        self.journal.take_back(self._repeat_step)
        self.is_faulted, self.ready_copies = False, {}
        self._stage(actions)

    def full_container(self) -> FaultSite | None:
        """One for which the call that has stopped has done so."""
        found = (site for code, site in self._capacity_faults if code in self._left)
        return next(found, None)

    def stops(self) -> Iterator[tuple[int, FaultSite]]:
        """Go on with a call that has `Stopped`, and give each copy that it leaves, in order.

        That copy is then as it was before the call, and those before it are done.
        """
        if not self.journal.is_fresh:
            self.take_back()
            self.journal.save()
            with suppress(Stopped):
                entry = "vg_step_unchecked" if self._stopped_reset is None else "vg_reset"
                self.launch(entry, self._stopped_reset or {})
        resume = self._entry("vg_resume_step" if self._stopped_reset is None else "vg_resume_reset")
        self._wary_calls, first, index = _WARY_CALLS, self._positions["first"], -1
        self.journal.expire()
        while True:
            self._struct[first] = index + 1
            self._shared_rngs.lend()
            try:
                status = resume(self._struct)
            finally:
                self._shared_rngs.collect()
            if not status:
                break
            index, code = divmod(status, 1 << 24)
            self._left[index] = 0
            self._put_back(index)
            yield index, self.program.faults[code - 1]
        self.is_faulted = False

    def take_back_from(self, first: int, to_repeat: bool) -> None:
        """Within `stops`, undo the call for the later copies. They may then make it again."""
        self._put_back(slice(first, None))
        self._left[first:] = Code.WAITING if to_repeat else 0

    def _put_back(self, copies: int | slice) -> None:
        if not self._saved_rows:
            pairs = zip(self._written, self.journal.saved, strict=False)
            self._saved_rows = [(self.store.flat(x), self.store.flat(x, own)) for x, own in pairs]
        for live, saved in self._saved_rows:
            live[copies] = saved[copies]

    def _stage(self, actions: list[AnyArray]) -> None:
        for array, staged in zip(actions, self._staged, strict=True):
            staged[...] = array

    def _repeat_step(self, actions: list[AnyArray]) -> None:
        self._stage(actions)
        self.launch("vg_step_unchecked", {})

    @contextmanager
    def _journalling(self) -> Iterator[None]:
        """Every call that draws from shared generators comes by here, as it cannot be replayed."""
        if self.journal.is_full:
            self.journal.save()
        self._shared_rngs.lend()
        try:
            yield
        finally:
            self._shared_rngs.collect()
            self._wary_calls -= self._wary_calls > 0
            is_wary = self._wary_calls or self.store.has_views or self.program.live_tables
            if self.program.in_order or (is_wary and self.journal.is_kept):
                self.journal.expire()

    def _readable_address(self, actions: Any) -> int:
        """Zero, unless the kernel can read the actions where they are."""
        # A view could be of something that the step writes.
        are_views_safe = self.settings.copy and not self.store.has_views
        if type(actions) is np.ndarray:
            flags = actions.flags
            is_usual = (actions.shape, actions.dtype) == self._usual and flags.carray
            return address_of(actions) if is_usual and (are_views_safe or flags.owndata) else 0
        return tensor_address(self._usual, None, actions) if are_views_safe else 0

    def _step_large(self, actions_address: int) -> int:
        """A step in which the kernel's threads also copy the results for the caller."""
        struct, at, copies = self._struct, self._actions_at, {}
        for slot, key, shape, dtype in self._copied:
            array = copies[key] = np.empty(shape, dtype)
            self._deliveries[slot] = address_of(array)
        self.ready_copies.clear()
        staged_address = struct[at]
        try:
            struct[at] = actions_address or staged_address
            status: int = self._step_and_copy(struct, self._deliveries)
        finally:
            struct[at] = staged_address
        if not status:
            self.ready_copies = copies
        return status

    def _usual_or_staged(self, actions: Any) -> AnyArray:
        """The first leaf of actions of any type, for the caller to stage. This stages the rest."""
        if is_tensor(actions) and self.actions.is_usual(array := to_numpy(actions)):
            return array
        arrays = self.actions.shaped(actions)
        if not self.actions.cast_safely(arrays):
            arrays = self.actions.checked(arrays, self.ended)
        self._stage(arrays)
        return self._staged[0]

    def launch(self, entry: str, arguments: Arguments) -> None:
        self._pack(self._struct, arguments)
        if status := self._entry(entry)(self._struct):
            raise self._fault(status)

    def _entry(self, name: str) -> Callable[..., int]:
        function = getattr(self._library, name)
        function.restype = ctypes.c_int64
        return cast(Callable[..., int], function)

    def _launch_reset(self, arguments: Arguments) -> Batch:
        self.ready_copies, self._stopped_reset = {}, arguments
        with self._journalling():
            self.launch("vg_reset", arguments)
            self.journal.note(partial(self.launch, "vg_reset", arguments), _RESET_IN_STEPS)
        return self.batch

    def _fault(self, status: int) -> BaseException:
        if not self.program.has_opted_in:
            self.is_faulted = True
            return Stopped()
        self._left.fill(0)
        index, code = divmod(status, 1 << 24)
        return self.fault(code, index, int(self.store.view(ELAPSED)[index]))
