"""Decides whether the next step or reset runs in the kernel or in Python, and moves the state."""

from __future__ import annotations

import gc
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain

import numpy as np
from gymnasium import Space
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

from vecgpu.compiler.env import layout
from vecgpu.core.limits import check_host_memory
from vecgpu.errors import CompileError, FallbackWarning, is_kernels_failure, reason_for
from vecgpu.factory.env_factory import LEAST_INSTANCE_BYTES, Env, EnvFactory
from vecgpu.factory.layers import layers
from vecgpu.introspect import owned
from vecgpu.introspect.references import outside_references, reached_from
from vecgpu.kernel.backend.store import HostRows
from vecgpu.kernel.detour import Detour
from vecgpu.kernel.host import links, transfer
from vecgpu.kernel.host.copies import Copies
from vecgpu.kernel.host.crossing import Visit
from vecgpu.kernel.host.write_backs import WriteBack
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
        # The instances that are newer than the kernel's columns.
        self.envs: dict[int, Env] = {}
        # Attributes to write back, by name. They spare a large batch an instance for each copy.
        self.pending: dict[str, WriteBack] = {}
        self._usual_references: dict[int, int] = {}
        # For the copies that can cross cheaply. One for an earlier kernel is only kept alive.
        self._visits: dict[int, Visit] = {}
        # What `_publish` left in the columns that the caller has views of, and for which copies.
        self._published: tuple[HostRows, list[int]] = {}, []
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
        recompiler, self.usual = self._recompiler, None
        self._calls_left -= 1
        if self.is_for_good or (self.detour and self._calls_left > 0):
            self._follow_views()
            return self.detour
        self._patience, self.detour = self._patience if self.detour else 0, None
        if self.may_leave and not {"ignore", "warn", "print"}.issuperset(np.geterr().values()):
            self.leave(_RAISES)
        elif at_reset or self.envs or self.pending:
            self.settle(recompiler.kernel.program.replaced if replaces_all else ())
        if not self.detour and (at_reset or not recompiler.step_guards.look_unchanged()):
            recompiler.kernel.synchronize()
            with self._leaving_on_failure():
                recompiler.refresh(at_reset)
        self.usual = None if self.detour else error_settings()
        return self.detour

    def settle(self, about_to_replace: Collection[str] = ()) -> None:
        """Write Python's state back to the kernel, or start a detour if that cannot be done."""
        self._recompiler.kernel.synchronize()
        self._follow_views()
        self.collect(about_to_replace if self.may_leave else [*self.pending])
        for index in () if self.detour or self._published[0] else [*self.envs]:
            self._put_cheaply(index)
        if self.detour or not self.envs:
            return
        if self.may_leave and self._is_held_after_sweep():
            self.leave(_HELD)
        else:
            self._give_back()

    def write_back_later(self, name: str, values: list[object]) -> None:
        """The caller has these objects, which equal the kernel's values now and may change."""
        if not self._recompiler.kernel.has_graphs:  # a replay would outdate them unnoticed
            self.usual = None
            self.pending[name] = WriteBack(values, self._copies.shared)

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
            is_wanted = self._recompiler.kernel.has_graphs and self.envs
            if is_wanted and not self._is_held(instances):
                self._give_back()
        finally:
            if self.envs:
                self._recompiler.kernel.retire()

    @contextmanager
    def _taken(self, indices: Collection[int] | None, is_undone: bool) -> Iterator[dict[int, Env]]:
        indices = range(self._copies.num_envs) if indices is None else indices
        self.usual = None
        if not self.may_leave:
            self.settle()
            with self._leaving_on_failure():
                yield (instances := self.take(indices))
                is_held = self._is_held(instances)
                self._publish()
            if not is_held:
                self._release()
            return
        self.collect(())
        were_in_kernel = not self.envs
        instances = self.take(indices)
        try:
            yield instances
        except Exception:
            # A traceback holds the env too, and a notebook keeps the last one.
            if were_in_kernel and not is_undone:
                self._give_back()
            raise
        self.update_views(instances)

    def visit(self, index: int, call: Callable[[int, Env], object]) -> None:
        """Run Python on one copy. Unless it can go back at once, it is in `envs` afterwards."""
        if not self._take_cheaply(index):
            self.take([index])
        call(index, self.envs[index])
        if not self._put_cheaply(index):
            self.usual = None

    def give_back_after_error(self) -> None:
        """A traceback holds the env too, and a notebook keeps the last one."""
        self.usual = None
        if self.envs:
            self._give_back()

    def enlarge(self, name: str) -> None:
        """Give an attribute's containers more capacity, or temporary ones if there is no name."""
        self._compile_again(partial(self._recompiler.enlarge, name))

    def buffer_prints(self) -> None:
        self._compile_again(self._recompiler.buffer_prints)

    def _compile_again(self, rebuild: Callable[[], None]) -> None:
        """The new kernel takes its state from the columns, so those must be the newest."""
        self.settle()
        if not self.detour:
            with self._leaving_on_failure():
                rebuild()

    def expect_garbage(self) -> None:
        """Unpickling leaves cycles too, which look like the caller's hold on an instance."""
        self._swept_after = None

    def _is_held_after_sweep(self, *ours: dict[int, Env]) -> bool:
        program = self._recompiler.kernel.program
        if not self._is_held(*ours):
            return False
        if self._swept_after is program:
            return True
        # Compiling leaves tracebacks in cycles, and those hold the frames that called it.
        self._swept_after = program
        gc.collect()
        return self._is_held(*ours)

    def _give_back(self) -> None:
        with self._leaving_on_failure():
            self._publish()
            self._release()

    def update_views(self, *ours: dict[int, Env]) -> None:
        """Keep `state_arrays` live after Python has run."""
        kernel = self._recompiler.kernel
        if not (kernel.store.has_views and self.envs) or self.is_for_good:
            return
        is_held = self.detour or self._is_held_after_sweep(*ours)
        with suppress(CompileError, OverflowError):  # the next step finds that too, and leaves
            self._publish()
            # A new program refers to the instance that was traced, as a caller might.
            if kernel is not self._recompiler.kernel and not is_held:
                self._release()

    @contextmanager
    def _leaving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not self.may_leave:
                self._release()
                self._recompiler.restore_constants(self._copies.distinct)
            if not (self.may_leave and is_kernels_failure(error)):
                raise
            self.leave(reason_for(error), for_good=True)

    def leave(self, reason: str, for_good: bool = False) -> Detour:
        """Run every copy as Python from now on, until `route` finds that it need not."""
        kernel, self.usual = self._recompiler.kernel, None
        kernel.synchronize()
        self.collect(())
        self.take(range(self._copies.num_envs))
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

    def new_detour(self) -> Detour:
        envs = list(self.take(range(self._copies.num_envs)).values())
        return Detour(self._recompiler.kernel, self._factory, envs)

    @property
    def has_all(self) -> bool:
        return len(self.envs) == self._copies.num_envs

    def take(self, indices: Collection[int]) -> dict[int, Env]:
        """Up-to-date instances. Until `_release`, they have the state and the kernel does not."""
        check_host_memory(len(indices), LEAST_INSTANCE_BYTES)
        self._follow_views()
        if new := [i for i in indices if i not in self.envs and not self._take_cheaply(i)]:
            self._gather(new)
            for visit in filter(None, map(self._visits.get, new)):
                visit.crossing.learn(visit)
        return {index: self.envs[index] for index in indices}

    def _gather(self, indices: list[int]) -> None:
        new, crossing = {i: self._copies.instance(i) for i in indices}, self._recompiler.crossing
        transfer.gather(self._recompiler.kernel, new, self._recompiler.is_running)
        outside: dict[int, int] = {}
        for index in indices:
            self._visits.pop(index, None)
            if crossing and (visit := crossing.meet(new[index], outside)):
                self._visits[index] = visit
        outside |= outside_references([new], self._copies.shared)
        self._usual_references |= outside
        self.envs |= new

    def _current_visit(self, index: int) -> Visit | None:
        visit = self._visits.get(index)
        return visit if visit and visit.crossing is self._recompiler.crossing else None

    def _take_cheaply(self, index: int) -> bool:
        visit = self._current_visit(index)
        if visit and index not in self.envs and visit.crossing.take(index, visit):
            self.envs[index] = visit.env
        return index in self.envs

    def _put_cheaply(self, index: int) -> bool:
        visit = self._current_visit(index)
        if visit and visit.crossing.put(index, visit):
            del self.envs[index]
            self._usual_references = self._usual_references if self.envs else {}
        return index not in self.envs

    def _publish(self) -> None:
        """Write the instances to the kernel's columns. If that raises, those are unchanged."""
        self._recompiler.scatter(self.envs)
        kernel = self._recompiler.kernel
        if kernel.store.has_views:
            columns, indices = transfer.payloads(kernel).values(), [*self.envs]
            self._published = kernel.store.read(columns, indices), indices

    def _follow_views(self) -> None:
        """Take in what the caller has written through `state_arrays` since `_publish`."""
        kernel, (before, indices) = self._recompiler.kernel, self._published
        if not before:
            return
        now = kernel.store.read(before, indices)
        self._published = now, indices
        for name in kernel.store.attributes:
            columns = before.keys() & set(layout.columns(kernel.program.slots[name]))
            flags = [(now[c].view(np.uint8) != before[c].view(np.uint8)).any(1) for c in columns]
            changed = np.compress(np.any(flags, axis=0), indices).tolist() if flags else []
            for index, value in zip(changed, kernel.store.read_values(name, changed), strict=True):
                own = links.Instance(kernel.program, self.envs[index])
                if isinstance(array := own.get(name), np.ndarray):
                    array[...] = value  # the caller may hold it
                else:
                    own.put(name, value)

    def _release(self) -> None:
        for index in self.envs:
            self._visits.pop(index, None)
        self.envs, self._usual_references, self._published = {}, {}, ({}, [])

    def _is_held(self, *ours: dict[int, Env]) -> bool:
        """Whether the caller holds something of the instances' that the kernel reads or writes.

        `ours` are other containers of them that vecgpu still has.
        """
        counts = outside_references([self.envs, *ours], self._copies.shared).items()
        visits = filter(None, map(self._visits.get, self.envs))
        earlier = {id(visit.outside): visit.outside for visit in visits}.values()
        usual = dict(chain(*(x.items() for x in (*earlier, self._usual_references))))
        held = {key for key, count in counts if count > usual.get(key, 0)}
        if not held:
            return False
        program, envs = self._recompiler.kernel.program, self.envs.values()
        whole = {id(x) for env in envs for layer in layers(env) for x in (layer, vars(layer))}
        names = {*program.slots, *program.constants, "_np_random"}
        used = [owned.get(env, name) for env in envs for name in names]
        parts, _ = reached_from([used], whole | self._copies.shared.keys())
        # A space is only a description, unless the kernel has its generator.
        live = [x for x in parts.values() if not isinstance(x, Space)]
        live += (owned.get(env, x) for env in envs for x in program.seeded_spaces)
        return not held.isdisjoint([*whole, *map(id, live)])

    def collect(self, is_final: Collection[str]) -> None:
        """Do the pending write-backs: to instances, if the caller holds one not `is_final`."""
        lasting = [x for name, x in self.pending.items() if name not in is_final]
        is_held = any(x.is_held(self._copies.shared) for x in lasting)
        while self.pending:
            name, write_back = self.pending.popitem()
            live = write_back.live
            if not is_held and write_back.is_unchanged():
                continue
            if not (is_held or self.envs) and self._recompiler.write_state(name, live):
                continue
            for env, value in zip(self.take(range(len(live))).values(), live, strict=True):
                owned.put(env, name, value)
