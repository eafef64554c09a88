"""Decides whether the next step or reset runs in the kernel or in Python, and moves the state."""

from __future__ import annotations

import gc
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import cast

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

from vecgpu.compiler.diagnostics import OutOfCapacity
from vecgpu.errors import CompileError, FallbackWarning, is_kernels_failure, reason_for
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.kernel.backend.cpu import CpuKernel
from vecgpu.kernel.checkout import Checkout
from vecgpu.kernel.detour import Detour
from vecgpu.kernel.host.copies import Copies
from vecgpu.kernel.recompile import Recompiler

# NumPy's error settings, as an object that each change replaces. `np.geterr` takes a microsecond.
error_settings = _extobj_contextvar.get

_HELD = (
    "You hold an object that is part of the env, from `get_attr`, `set_attr`, `call` or `apply`, "
    "or another copy does, and only Python can keep it live. Keep a copy of it instead, and the "
    "kernel takes over again."
)
_RAISES = "NumPy is set to act on floating-point errors (`np.seterr`), which a kernel cannot do."
# A detour tries the kernel again after one call, and then ever less often.
_MOST_PATIENCE = 256
_PATIENCE_THAT_WARNS = 16


class Router:
    """Without `may_leave`, steps stay in the kernel, and a change that does not compile raises."""

    def __init__(
        self, factory: EnvFactory, copies: Copies, recompiler: Recompiler, may_leave: bool
    ) -> None:
        self._factory = factory
        self._copies = copies
        self._recompiler = recompiler
        self.may_leave = may_leave
        self.checkout = Checkout(copies, recompiler)
        self.detour: Detour | None = None
        self.is_for_good = False
        # While `error_settings()` is this, a step needs only its guards checked.
        self.usual: object = None
        # The calls that a detour makes before it tries the kernel again, and those still to go.
        self._patience = self._calls_left = 0
        self._has_warned = False
        self._swept_after: object = None

    def route(self, at_reset: bool, replaces_all: bool = True) -> Detour | None:
        """Where the next call runs. None means the kernel, which is then up to date."""
        recompiler, checkout, self.usual = self._recompiler, self.checkout, None
        self._calls_left -= 1
        if self.is_for_good or (self.detour and self._calls_left > 0):
            checkout.follow_views()
            return self.detour
        self._patience, self.detour = self._patience if self.detour else 0, None
        if self.may_leave and not {"ignore", "warn", "print"}.issuperset(np.geterr().values()):
            self.leave(_RAISES)
        elif at_reset or checkout.envs or checkout.pending:
            self.settle(recompiler.kernel.program.replaced if replaces_all else ())
        if not self.detour and (at_reset or not recompiler.step_guards.look_unchanged()):
            recompiler.kernel.synchronize()
            with self.leaving_on_failure():
                recompiler.refresh(at_reset)
        self.usual = None if self.detour else error_settings()
        return self.detour

    def settle(self, about_to_replace: Collection[str] = ()) -> None:
        """Write Python's state back to the kernel, or start a detour if that cannot be done."""
        checkout = self.checkout
        self._recompiler.kernel.synchronize()
        checkout.follow_views()
        checkout.collect(about_to_replace if self.may_leave else [*checkout.pending])
        if self.detour or not checkout.envs:
            return
        if self.may_leave and self._is_held():
            self.leave(_HELD)
        else:
            self._give_back()

    def write_back_later(self, name: str, values: list[object]) -> None:
        if not self._recompiler.kernel.has_graphs:  # a replay would outdate them unnoticed
            self.usual = None
            self.checkout.write_back_later(name, values)

    def share(self, things: list[object]) -> None:
        """Note objects that the caller hands to several copies."""
        if not self.is_for_good:
            self._copies.share(things)

    @contextmanager
    def in_python(
        self, indices: Collection[int] | None = None, is_undone: bool = False
    ) -> Iterator[dict[int, Env]]:
        """Instances for some copies, or all.

        What the body does before it raises is kept, unless it `is_undone` or the mode is "kernel".
        """
        try:
            with self._taken(indices, is_undone) as instances:
                yield instances
            # A replay does not come by `route`, so it needs the state back now.
            is_wanted = self._recompiler.kernel.has_graphs and self.checkout.envs
            if is_wanted and not self.checkout.is_held(instances):
                self._give_back()
        finally:
            if self.checkout.envs:
                self._recompiler.kernel.retire()

    @contextmanager
    def _taken(self, indices: Collection[int] | None, is_undone: bool) -> Iterator[dict[int, Env]]:
        indices = range(self._copies.num_envs) if indices is None else indices
        checkout, self.usual = self.checkout, None
        if not self.may_leave:
            self.settle()
            with self.leaving_on_failure():
                yield (instances := checkout.take(indices))
                is_held = checkout.is_held(instances)
                checkout.publish()
            if not is_held:
                checkout.release()
            return
        checkout.collect(())
        were_in_kernel = not checkout.envs
        instances = checkout.take(indices)
        try:
            yield instances
        except Exception:
            # A traceback holds the env too, and a notebook keeps the last one.
            if were_in_kernel and not is_undone:
                self._give_back()
            raise
        self.update_views()

    def can_take_back(self, error: BaseException) -> bool:
        kernel = self._recompiler.kernel
        is_wanted = self.may_leave or isinstance(error, OutOfCapacity)
        return kernel.is_faulted and kernel.keeps_journal and is_wanted

    def recover(
        self,
        fault: BaseException,
        in_kernel: Callable[[], object],
        in_python: Callable[[Detour, slice], object],
    ) -> Detour | None:
        """Take back a failed call. Raises the env's own error, or says where to call again."""
        kernel = cast(CpuKernel, self._recompiler.kernel)
        site, index = kernel.last_fault
        kernel.take_back()
        if isinstance(fault, OutOfCapacity):
            with self.leaving_on_failure():
                self._recompiler.enlarge(fault)
            return self.detour
        if site.is_certain:
            with self.in_python([index]):
                try:
                    in_python(self.new_detour(range(index, index + 1)), slice(index, index + 1))
                except Exception:
                    # As in a loop, the copies before this one move, and those after it do not.
                    with kernel.only_first(index):
                        in_kernel()
                    raise
                self.checkout.release()  # Python's rounding has let it pass
        return self.leave(f"The kernel stopped where Python may go on: {fault}", for_good=True)

    def _is_held(self) -> bool:
        program = self._recompiler.kernel.program
        if not self.checkout.is_held():
            return False
        if self._swept_after is program:
            return True
        # Compiling leaves tracebacks in cycles, and those hold the frames that called it.
        self._swept_after = program
        gc.collect()
        return self.checkout.is_held()

    def _give_back(self) -> None:
        with self.leaving_on_failure():
            self.checkout.publish()
            self.checkout.release()

    def update_views(self) -> None:
        """Keep `state_arrays` live after Python has run."""
        if self._recompiler.kernel.store.has_views and self.checkout.envs and not self.is_for_good:
            with suppress(CompileError, OverflowError):  # the next step finds that too, and leaves
                self.checkout.publish()

    @contextmanager
    def leaving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not self.may_leave:
                self.checkout.release()
                self._recompiler.restore_constants(self._copies.distinct)
            if not (self.may_leave and is_kernels_failure(error)):
                raise
            self.leave(reason_for(error), for_good=True)

    def leave(self, reason: str, for_good: bool = False) -> Detour:
        """Run every copy as Python from now on, until `route` finds that it need not."""
        kernel, self.usual = self._recompiler.kernel, None
        kernel.synchronize()
        self.checkout.collect(())
        self.checkout.take(range(self._copies.num_envs))
        kernel.retire()
        self.is_for_good = for_good
        self._patience = self._calls_left = min(2 * self._patience or 1, _MOST_PATIENCE)
        self.detour = detour = self.new_detour()
        if not self._has_warned and (for_good or self._patience >= _PATIENCE_THAT_WARNS):
            self._has_warned = True
            if for_good and kernel.store.has_views:
                reason += " The arrays from `state_arrays` are no longer live."
            warnings.warn(f'Going on in "sync" mode. {reason}', FallbackWarning, stacklevel=1)
        return detour

    def new_detour(self, copies: range | None = None) -> Detour:
        copies = copies or range(self._copies.num_envs)
        envs = list(self.checkout.take(copies).values())
        return Detour(self._recompiler.kernel, self._factory, envs, copies.start)
