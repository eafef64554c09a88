"""The "kernel" engine: a compiled env, and Python instances for whatever only Python can do."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any, cast

from vecgpu.compiler.diagnostics import OutOfCapacity
from vecgpu.compiler.env.idle import is_idle
from vecgpu.core.batch import AnyArray, Batch, Fields, Mask, nest
from vecgpu.core.engine import Engine, Settings
from vecgpu.core.lookup import Lookup
from vecgpu.core.seeds import Seeds, seed_of, selected
from vecgpu.errors import CompileError, FallbackWarning
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.kernel.attributes import Attributes, in_several
from vecgpu.kernel.backend.cpu import CpuKernel, Stopped
from vecgpu.kernel.detour import Detour, shown, shown_reset
from vecgpu.kernel.exits import Exits
from vecgpu.kernel.host import output, snapshots, streams, transfer
from vecgpu.kernel.host.copies import Copies
from vecgpu.kernel.host.crossing import has_second_name
from vecgpu.kernel.host.info_objects import decoded
from vecgpu.kernel.methods import Methods
from vecgpu.kernel.recompile import Recompiler
from vecgpu.kernel.router import Router, error_settings
from vecgpu.kernel.single_spaces import SingleSpaces
from vecgpu.pool.buffers import new_batch
from vecgpu.pool.episodes import (
    call_each,
    check_distinct,
    close_each,
    for_each,
    observation_spaces,
    reset_each,
)
from vecgpu.pool.recorder import Recorder
from vecgpu.snapshots.envs import load_into
from vecgpu.snapshots.header import check_identity, checked_like, identity_of
from vecgpu.snapshots.named import Named
from vecgpu.snapshots.pickled import Pickles
from vecgpu.snapshots.shared import Shared

_LARGEST_SEED = 2**63 - 1


class KernelEngine(Engine):
    recompiler_class = Recompiler
    # Whether snapshots may hold plain values by name. If not, they are pickles, as the pool's are.
    stores_by_name = True

    def __init__(self, factory: EnvFactory, settings: Settings, has_opted_in: bool) -> None:
        self._factory = factory
        self._copies = copies = Copies(factory, settings.num_envs, has_opted_in)
        mode = settings.observation_mode
        # One instance stands for all only if they are alike, and then so are their spaces.
        mode = "same" if mode == "different" and copies.template is not None else mode
        check_distinct(copies.distinct)
        single, batched = observation_spaces(copies.distinct, mode)
        super().__init__(settings, single, copies.env.action_space, copies.distinct[0])
        self.batched_observation_space = batched
        self.recompiler = self._compiled(has_opted_in)
        self.is_on_device = self.settings.is_cuda_kernel
        self.router = Router(factory, copies, self.recompiler, may_leave=not has_opted_in)
        self.exits = Exits(factory, self.recompiler, self.router, self._as_kernel_gives)
        self._attributes = Attributes(copies, self.recompiler, self.router)
        self._methods = Methods(copies, self.recompiler, self.router, self._attributes)
        sampled = self.recompiler.kernel.program.seeded_spaces
        self._spaces = SingleSpaces(self.router, copies.instance(0), sampled)
        self.observation_space = self._spaces.shown_for(self.observation_space)
        self.action_space = self._spaces.shown_for(self.action_space)

    def _compiled(self, has_opted_in: bool) -> Recompiler:
        """Exits and shared generators need the CPU, and a kernel there still beats Python."""
        try:
            return self.recompiler_class(self._copies, self.settings, has_opted_in)
        except CompileError as error:
            if has_opted_in or not self.settings.is_cuda_kernel:
                raise
            reason = str(error)
        self.settings = replace(self.settings, steps_on_cpu=True)
        recompiler = self.recompiler_class(self._copies, self.settings, has_opted_in)
        message = f"Stepping on the CPU, since for the GPU {reason}"
        warnings.warn(message, FallbackWarning, stacklevel=8)
        return recompiler

    @property
    def mode(self) -> str:  # type: ignore[override]
        return "sync" if self.router.detour else "kernel"

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        is_small = _largest(seeds, self.settings.num_envs) <= _LARGEST_SEED
        self._spaces.hand_over()
        if detour := self._routed(at_reset=True, replaces_all=mask is None):
            self.router.share([options])
            batch = self._by_detour(detour, Detour.reset, seeds, mask, options)
        elif self.recompiler.kernel.program.resets_in_python or self._drops_kept_generator(seeds):
            batch = self._reset_in_python(seeds, mask, options)
        elif is_small and (options is None or self.recompiler.take_options(options)):
            batch = self._reset_in_kernel(seeds, mask, options)
        else:
            batch = self._reset_in_python(seeds, mask, options)
        self.is_ready = self.recompiler.is_running = True
        if self.recompiler.kernel.program.is_provisional:
            self.router.settle()
        return batch

    def step(self, actions: Any) -> Batch:
        recompiler = self.recompiler
        if self._spaces.shown:
            self._spaces.hand_over()
        is_usual = error_settings() is self.router.usual and recompiler.step_guards.look_unchanged()
        if not is_usual and (detour := self._routed(at_reset=False)):
            return self._by_detour(detour, Detour.step, actions)
        if recompiler.reads_clocks:
            recompiler.kernel.read_clocks()
        if (adds_infos := recompiler.adds_infos) and self.is_on_device:
            self.synchronize()  # the host reads them, so refuse a capture before the launch
        try:
            batch = recompiler.kernel.step(actions)
        except (Stopped, OutOfCapacity) as error:
            self.is_ready, stop = False, error.with_traceback(None)
        except BaseException:
            self.is_ready = not recompiler.kernel.is_faulted
            raise
        else:
            return self._with_infos(batch) if adds_infos else batch
        kernel = cast(CpuKernel, recompiler.kernel)
        if self._has_made_room(stop):
            return self.step(nest(self.action_space, iter(kernel.latest_actions)))
        batch = self.exits.finish_step()
        self.is_ready = True
        return batch

    def synchronize(self) -> None:
        try:
            self.recompiler.kernel.synchronize()
        finally:
            self.is_ready &= not self.recompiler.kernel.is_faulted

    def active(self) -> AbstractContextManager[object]:
        return self.recompiler.kernel.device.active()

    def copy_of(self, array: AnyArray) -> AnyArray:
        kernel = self.recompiler.kernel
        ready = kernel.ready_copies.pop(id(array), None) if type(kernel) is CpuKernel else None
        return array.copy() if ready is None else ready

    def info_fields(self) -> Fields:
        detour, fields = self.router.detour, decoded(self.recompiler.kernel.batch.info)
        return fields | self.exits.rows.wider_fields() | (detour.info_fields() if detour else {})

    def instances(self) -> list[Env]:
        detour = self.router.detour
        return detour.instances() if detour else super().instances()

    def state_arrays(self) -> dict[str, AnyArray]:
        router = self.router
        if router.envs or router.pending:
            self._settle()
        if router.is_for_good:
            return super().state_arrays()
        self.recompiler.kernel.store.expose()
        router.update_views()
        kernel = self.recompiler.kernel
        return {name: kernel.store.view(x) for name, x in transfer.payloads(kernel).items()}

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        lookup = Lookup(name, "either", args, tuple(kwargs.items()))
        if (values := self.look_up(lookup, range(self.settings.num_envs))) is not None:
            return tuple(values)
        self.router.share([args, kwargs])
        with self.router.in_python() as instances:
            return call_each(instances.items(), name, args, kwargs)

    def look_up(self, lookup: Lookup, indices: Sequence[int]) -> list[Any] | None:
        self._catch_up()
        return self._methods.answer(lookup, indices, self._is_in_kernel)

    def _is_in_kernel(self) -> bool:
        return self.is_ready and not self._routed(at_reset=False, replaces_all=False)

    def apply(self, function: Callable[[int, Any], Any], indices: list[int]) -> tuple[Any, ...]:
        self._catch_up()
        with self.router.in_python(indices) as instances:
            return for_each(instances.items(), function)

    def set_attr(self, name: str, values: list[Any]) -> None:
        self.synchronize()
        if not self.router.may_leave:
            values = self._attributes.copied(name, values)
        if self._attributes.set(name, values):
            return
        self.router.share(in_several(values))
        everyone = list(range(self.settings.num_envs))
        self.apply(lambda index, env: env.set_wrapper_attr(name, values[index]), everyone)

    def state_dict(self) -> dict[str, Any]:
        self._settle()
        recompiler, kernel, copies = self.recompiler, self.recompiler.kernel, self._copies
        with self.active():
            seen = list(map(kernel.device.download, kernel.batch.observations))
        found = {"is_running": recompiler.is_running, "ended": kernel.ended(), "observations": seen}
        is_in_kernel = self._is_all_in_columns
        if is_in_kernel and (named := snapshots.read_named(kernel, copies, recompiler.as_made)):
            return found | named | {"env": identity_of(copies.distinct[0])}
        pickles = Pickles(self._factory)
        with self.router.in_python() as instances:
            return found | {"pickles": pickles.dump(instances)}

    def load_state_dict(self, snapshot: Mapping[str, Any]) -> None:
        self._settle()
        recompiler, copies, router = self.recompiler, self._copies, self.router
        kernel = recompiler.kernel
        seen = checked_like("observations", snapshot["observations"], kernel.batch.observations)
        (ended,) = checked_like("ended", [snapshot["ended"]], [kernel.ended()])
        named = None if "pickles" in snapshot else Named(snapshot)
        if named:
            check_identity(named.identity, copies.distinct[0])
        direct = named if self._is_all_in_columns else None
        if not (direct and snapshots.write_named(kernel, copies, direct, recompiler.as_made)):
            with ExitStack() as undo:
                undo.callback(setattr, recompiler, "is_running", recompiler.is_running)
                with router.in_python(is_undone=True) as instances:
                    if named:  # what it leaves out was as the constructor made it
                        for env in instances.values():
                            recompiler.as_made.restore(env, except_for=named.names)
                    copies.share(load_into(instances, snapshot, Pickles(self._factory), undo))
                    recompiler.is_running = snapshot["is_running"]
                    if router.may_leave:  # it cannot fail any more, and `undo` holds the envs
                        undo.pop_all()
                undo.pop_all()
        kernel = recompiler.kernel  # loading may have compiled another
        kernel.set_ended(ended)
        with self.active():
            for own, values in zip(kernel.batch.observations, seen, strict=True):
                own[...] = kernel.device.upload(values)
        kernel.is_faulted = False
        self.is_ready = recompiler.is_running = snapshot["is_running"]
        router.detour = router.detour and router.new_detour()
        router.expect_garbage()

    def close(self) -> None:
        copies, router = self._copies, self.router
        try:
            self.synchronize()
        finally:
            if not router.has_all and is_idle(self.recompiler.kernel.program, "close"):
                close_each(copies.distinct)
            else:
                copies.keep_drawings_common()
                router.collect(())
                close_each(router.take(range(copies.num_envs)).values())

    @property
    def _is_all_in_columns(self) -> bool:
        return self.stores_by_name and not (self.router.envs or self._has_exits)

    @property
    def _has_exits(self) -> bool:
        """If so, Python may have changed things that the kernel knows nothing of."""
        return bool(self.recompiler.kernel.program.exits or self.exits.tally)

    def _drops_kept_generator(self, seeds: Seeds) -> bool:
        """What an exit has kept must go on from its latest draw, which seeding would overwrite."""
        if seeds is None or not self.exits.tally:
            return False
        generators = (env.unwrapped._np_random for env in self._copies.own.values())
        return has_second_name(list(filter(None, generators)))

    def _routed(self, at_reset: bool, replaces_all: bool = True) -> Detour | None:
        try:
            return self.router.route(at_reset, replaces_all)
        finally:
            self.is_ready &= not self.recompiler.kernel.is_faulted

    def _with_infos(self, batch: Batch) -> Batch:
        if self.recompiler.buffers_prints:
            output.write(batch, slice(None))
        with self.active():
            return self.exits.rows.widened(batch)

    def _catch_up(self) -> None:
        self.synchronize()
        self._spaces.hand_over()

    def _settle(self) -> None:
        self._catch_up()
        self.router.settle()

    def _by_detour(self, detour: Detour, call: Callable[..., Batch], *args: Any) -> Batch:
        detour.is_ready = self.is_ready
        try:
            batch = call(detour, *args)
        finally:
            self.is_ready = detour.is_ready
        self.recompiler.is_running = True
        self.router.update_views()
        kernel = self.recompiler.kernel
        kernel.set_ended(detour.ended)
        kernel.is_faulted = False
        return shown(kernel, self._as_kernel_gives(batch))

    def _as_kernel_gives(self, batch: Batch) -> Batch:
        return batch

    def _has_made_room(self, stop: BaseException) -> bool:
        """If a container was full, take the call back and enlarge it, ready for another try."""
        kernel = self.recompiler.kernel
        if not isinstance(kernel, CpuKernel):
            raise stop
        if isinstance(stop, OutOfCapacity):
            name = stop.attribute
        elif not kernel.program.in_order and (site := kernel.full_container()):
            name = site.attribute
        else:
            return False
        kernel.take_back()
        self.is_ready = self.recompiler.is_running
        self.router.enlarge(name)
        return True

    def _reset_in_kernel(self, seeds: Seeds, mask: Mask | None, options: Any) -> Batch:
        kernel, self.is_ready = self.recompiler.kernel, False
        stream = streams.first_stream(kernel.program, seeds)
        kernel.read_clocks()
        try:
            batch = kernel.reset(seeds, mask, options is not None, stream)
        except (Stopped, OutOfCapacity) as error:
            stop = error.with_traceback(None)
        else:
            return self._with_infos(batch) if self.recompiler.adds_infos else batch
        self.router.share([options])
        if not self._has_made_room(stop):
            return self.exits.finish_reset(seeds, mask, options)
        if detour := self.router.detour:
            return self._by_detour(detour, Detour.reset, seeds, mask, options)
        return self._reset_in_kernel(seeds, mask, options)

    def _reset_in_python(self, seeds: Seeds, mask: Mask | None, options: Any) -> Batch:
        """Only the chosen copies leave the kernel, and only for this call."""
        count, program = self.settings.num_envs, self.recompiler.kernel.program
        indices, stream = selected(mask, count), streams.first_stream(program, seeds)
        recorder = Recorder(
            self.observation_space, new_batch(self.observation_space, self.settings)
        )
        self.router.share([options])
        shared = self._factory.once(Shared) if self._has_exits else nullcontext()
        with self.router.in_python(indices) as instances, shared:
            self.is_ready &= not self.router.may_leave
            wrapped = (
                (i, streams.OwnStream(env, program, seed_of(stream, i)))
                for i, env in instances.items()
            )
            reset_each(recorder, wrapped, seeds, options)
            self.recompiler.is_running = True
        return shown_reset(self.recompiler.kernel, recorder, indices)


def _largest(seeds: Seeds, num_envs: int) -> int:
    return max(seed or 0 for seed in seeds) if isinstance(seeds, list) else (seeds or 0) + num_envs
