"""Finishes a call that a CPU kernel has left to Python for some copies, in the order of a loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, cast

import numpy as np

from vecgpu.compiler.diagnostics import DROPS_PRINT, FaultSite, OutOfCapacity
from vecgpu.core.batch import AnyArray, Batch, Mask, nest
from vecgpu.core.seeds import Seeds, selected
from vecgpu.factory.env_factory import EnvFactory
from vecgpu.kernel.backend.cpu import CpuKernel
from vecgpu.kernel.backend.source import STATUS, Code
from vecgpu.kernel.host import output
from vecgpu.kernel.host.python_rows import PythonRows
from vecgpu.kernel.recompile import Recompiler
from vecgpu.kernel.router import Router

# NumPy is slow to take an enum.
_RUNNING, _ENDED = int(Code.RUNNING), int(Code.ENDED)
# Rough costs in microseconds. The choice between a kernel and Python rests on these and not on a
# clock, so that a run repeats to the last bit.
_PYTHON_STEP, _PYTHON_STATEMENT, _MOST_STATEMENTS = 4, 0.3, 1000
_STOP, _CROSSING, _CROSSING_PER_NAME, _GENERAL_CROSSING = 50, 20, 2, 500
_BYTES_PER_MICROSECOND = 10_000
_RECOMPILE, _FREE_RECOMPILES = 2e6, 4
# What exits may lose before the run moves to Python, and how much of earlier savings counts.
_TOLERATED_LOSS, _TOLERATED_STEPS, _MOST_SAVED = 2e4, 4, 1e7
# `print` is buffered once it has been called this often, and in one call of so many.
_TOLERATED_PRINTS, _CALLS_PER_PRINT = 4096, 100


@dataclass
class Tally:
    calls: int = 0
    seconds: float = 0.0


class Exits:
    """`as_kernel_gives` turns the results of Python's loop into those of the kernel's."""

    def __init__(
        self,
        factory: EnvFactory,
        recompiler: Recompiler,
        router: Router,
        as_kernel_gives: Callable[[Batch], Batch],
    ) -> None:
        self._recompiler = recompiler
        self._router = router
        self.rows = PythonRows(factory, recompiler.kernel, as_kernel_gives)
        # For each place at which the kernel has stopped, the work that Python did instead.
        self.tally = defaultdict[FaultSite, Tally](Tally)
        self._saved = 0.0
        # As they were at the latest exit: the kernel's journal, and the steps that it had counted.
        self._journal: object = None
        self._steps = self._in_kernel = self._recompiles = self._general_crossings = 0
        self._may_have_outdated = False

    @property
    def _kernel(self) -> CpuKernel:
        return cast(CpuKernel, self._recompiler.kernel)

    def finish_step(self) -> Batch:
        kernel, rows = self._kernel, self.rows
        space, actions = kernel.actions.space, [leaf.copy() for leaf in kernel.latest_actions]
        status = kernel.store.flat(STATUS)[:, 0]

        def step(index: int, env: Any) -> None:
            has_ended = status.item(index) == _ENDED
            action = None if has_ended else nest(space, (_own(leaf, index) for leaf in actions))
            status[index] = _ENDED if rows.step(index, env, action, has_ended) else _RUNNING

        batch = self._finish(step, None, is_step=True)
        self._count_cost(kernel)
        return batch

    def finish_reset(self, seeds: Seeds, mask: Mask | None, options: Any) -> Batch:
        status = self._kernel.store.flat(STATUS)[:, 0]

        def reset(index: int, env: Any) -> None:
            self.rows.reset(index, env, seeds, options)
            status[index] = _RUNNING

        return self._finish(reset, mask, is_step=False)

    def _finish(self, call: Callable[[int, Any], None], mask: Mask | None, is_step: bool) -> Batch:
        kernel, recompiler, router = self._kernel, self._recompiler, self._router
        recompiler.is_running, is_full, index = True, False, -1
        latest: FaultSite | None = None

        def write_output(first: int, end: int | None = None) -> None:
            if recompiler.buffers_prints:
                batch = kernel.batch if is_step else kernel.batch.without_final()
                output.write(batch, slice(first, end))

        try:
            with self.rows.filling():
                for stopped, site in kernel.stops():
                    write_output(index + 1, index := stopped)
                    if site is not latest:  # hashing one takes microseconds
                        latest, tally = site, self.tally[site]
                    started = perf_counter()
                    router.visit(index, call)
                    tally.calls += 1
                    tally.seconds += perf_counter() - started
                    is_full |= site.kind is OutOfCapacity and not site.attribute
                    if not recompiler.is_outdated():
                        continue
                    # The later copies have run with a shared value that Python has just changed.
                    is_current = recompiler.refresh_in_place()
                    kernel.take_back_from(index + 1, to_repeat=is_current)
                    rest = selected(mask, kernel.settings.num_envs)
                    for index in [] if is_current else [x for x in rest if x > index]:
                        router.visit(index, call)
        except BaseException:
            # As in a loop, the copies after the one that has raised have not moved.
            kernel.take_back_from(index + 1, to_repeat=False)
            kernel.is_faulted = True
            router.give_back_after_error()
            raise
        write_output(index + 1)
        batch = self.rows.put_into(kernel, is_step)
        recompiler.adds_infos |= self.rows.has_wider_infos
        router.update_views()
        if is_full:
            router.enlarge("")
        return batch

    def _count_cost(self, kernel: CpuKernel) -> None:
        """Move the run to Python once the exits have lost more than the kernel has saved."""
        count, exits, router = kernel.settings.num_envs, len(self.rows.indices), self._router
        statements = min(kernel.program.step_statements, _MOST_STATEMENTS)
        crossing = _CROSSING + _CROSSING_PER_NAME * len(kernel.store.attributes)
        crossing += getattr(self._recompiler.crossing, "bytes", 0) // _BYTES_PER_MICROSECOND
        lost: float = _STOP + exits * crossing
        if kernel.journal is self._journal:
            lost += self._general_crossings * _GENERAL_CROSSING
        else:
            self._steps, self._recompiles = 0, self._recompiles + self._may_have_outdated
            lost += _RECOMPILE * (self._may_have_outdated and self._recompiles > _FREE_RECOMPILES)
        in_kernel = (kernel.journal.steps - self._steps + 1) * count - exits
        saved = in_kernel * (_PYTHON_STEP + _PYTHON_STATEMENT * statements)
        most = max(_MOST_SAVED, 2 * _GENERAL_CROSSING * count)  # all may end an episode at once
        self._saved = min(self._saved + saved - lost, most)
        self._journal, self._steps = kernel.journal, kernel.journal.steps
        self._general_crossings = len(router.envs)
        self._may_have_outdated = bool(router.envs) or self._recompiler.is_outdated()
        is_losing = self._saved < -_TOLERATED_LOSS - _TOLERATED_STEPS * count * crossing
        self._in_kernel += in_kernel
        if self._prints_often(is_losing):
            self._saved = max(self._saved, 0.0)
            router.buffer_prints()
        elif is_losing:
            site = max(self.tally, key=lambda site: self.tally[site].calls).at_users_line()
            lines = "\n".join(map(str, site.stack))
            reason = f"Python is needed so often that it is faster alone, mostly here:\n{lines}"
            router.leave(f"{reason}\n{site.reason}.", for_good=True)

    def _prints_often(self, is_losing: bool) -> bool:
        """Whether a kernel that buffers `print` is worth compiling."""
        prints = sum(x.calls for site, x in self.tally.items() if DROPS_PRINT in site.message)
        is_frequent = prints * _CALLS_PER_PRINT > self._in_kernel
        is_due = is_frequent and (is_losing or prints > _TOLERATED_PRINTS)
        return is_due and not self._recompiler.buffers_prints


def _own(leaf: AnyArray, index: int) -> Any:
    """An env may keep its action, which then must not be a view of the others'."""
    action = leaf[index]
    return action.copy() if type(action) is np.ndarray else action
