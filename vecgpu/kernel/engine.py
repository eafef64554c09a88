"""The "kernel" engine: keeps a machine in step with the env's Python side.

Whatever only Python can do runs on gathered instances, whose state is then scattered back. If
that, or the caller, changes something that the kernel took as fixed, it is compiled again.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np

from vecgpu.batch import AnyArray, Batch, Field, Fields, Mask
from vecgpu.compiler import residents
from vecgpu.compiler.records import is_record
from vecgpu.compiler.values import MISSING, Dropped, Resident, Snapshot
from vecgpu.engine import Engine, Settings
from vecgpu.kernel import borrowed, loans, snapshots, streams, transfer
from vecgpu.kernel.clones import clone
from vecgpu.kernel.copies import Copies
from vecgpu.kernel.cpu import CpuMachine
from vecgpu.kernel.info_objects import decoded, with_objects
from vecgpu.kernel.machine import Machine
from vecgpu.kernel.objects import is_atomic, mutables_in
from vecgpu.kernel.source import ELAPSED, STATUS, Code
from vecgpu.kernel.upkeep import Upkeep
from vecgpu.layers import layers
from vecgpu.limits import check_host_memory
from vecgpu.pool.buffers import blank
from vecgpu.pool.episodes import call_each, for_each, reset_each
from vecgpu.pool.recorder import Recorder
from vecgpu.pool.spaces import check_distinct, observation_spaces
from vecgpu.recipe import LEAST_INSTANCE_BYTES, Env, Recipe
from vecgpu.seeds import Seeds, seed_of, selected
from vecgpu.snapshots.envs import load_into
from vecgpu.snapshots.header import check_identity, checked_like, identity_of
from vecgpu.snapshots.named import Named
from vecgpu.snapshots.pickled import outsiders_of, pickled

_LARGEST_SEED = 2**63 - 1


class KernelEngine(Engine):
    mode = "kernel"
    upkeep_class = Upkeep

    def __init__(self, recipe: Recipe, settings: Settings, has_consent: bool) -> None:
        self._recipe = recipe
        self._copies = copies = Copies(recipe, settings.num_envs, has_consent)
        mode = settings.observation_mode
        # One instance stands for all only if they are alike, and then so are their spaces.
        mode = "same" if mode == "different" and copies.template is not None else mode
        check_distinct(copies.distinct)
        single, batched = observation_spaces(copies.distinct, mode)
        super().__init__(settings, single, copies.env.action_space, copies.distinct[0])
        self.batched_observation_space = batched
        self.is_on_device = settings.placement.gpu is not None
        self.upkeep = self.upkeep_class(copies, settings, has_consent)
        self._has_reset = False
        # Takes in what the caller has done to the results of the latest `call`.
        self._loan: Callable[[], None] | None = None

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        self._settle()
        self.upkeep.refresh(at_reset=True, is_masked=mask is not None)
        is_compiled = options is None or self.upkeep.take_options(options)
        machine = self.upkeep.machine
        stream = streams.first_stream(machine.program, seeds)
        if is_compiled and _largest(seeds, self.settings.num_envs) <= _LARGEST_SEED:
            self.is_ready = False
            transfer.read_clocks(machine)
            batch = self.upkeep.runner.reset(seeds, mask, options is not None, stream)
            batch = with_objects(batch) if self.upkeep.reports_objects else batch
        else:
            batch = self._reset_in_python(seeds, mask, options, stream)
        self.is_ready = self._has_reset = self.upkeep.is_running = True
        return batch

    def step(self, actions: Any) -> Batch:
        upkeep = self.upkeep
        if self._loan:
            self._settle()
        if not upkeep.step_watches.look_unchanged():
            self.synchronize()
            upkeep.refresh(at_reset=False)
        if upkeep.reads_clocks:
            transfer.read_clocks(upkeep.machine)
        try:
            batch = upkeep.runner.step(actions)
        except BaseException:
            self.is_ready = not upkeep.machine.is_faulted
            raise
        return with_objects(batch) if upkeep.reports_objects else batch

    def synchronize(self) -> None:
        try:
            self.upkeep.machine.synchronize()
        finally:
            self.is_ready &= not self.upkeep.machine.is_faulted

    def active(self) -> AbstractContextManager[object]:
        return self.upkeep.machine.device.active()

    def copy_of(self, array: AnyArray) -> AnyArray:
        machine = self.upkeep.machine
        ready = machine.ready_copies.pop(id(array), None) if type(machine) is CpuMachine else None
        return array.copy() if ready is None else ready

    def info_fields(self) -> Fields:
        return decoded(self.upkeep.machine.batch.info)

    def state_arrays(self) -> dict[str, AnyArray]:
        machine = self.upkeep.machine
        machine.store.is_lent = True
        return {name: machine.store.view(x) for name, x in transfer.payloads(machine).items()}

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        self._settle()
        machine, copies, field = self.upkeep.machine, self._copies, self._field_for(name)
        if field in machine.program.slots:
            values = transfer.read_values(machine, field, slice(None))
            for value in values:
                if isinstance(value, Dropped):
                    value.fail()
            has_objects = any(isinstance(x, Resident | Snapshot) for x in mutables_in(*values))
            if not has_objects and not any(value is MISSING or callable(value) for value in values):
                transfer.freeze(*values)
                self._loan = loans.of_values(values, lambda: self.set_attr(name, values))
                return tuple(values)
        elif self._is_plain(field):
            values = [residents.get(copies.distinct[0], field)] * copies.num_envs
            for index, env in copies.own.items():
                values[index] = residents.get(env, field)
            return tuple(values)
        copies.share([args, kwargs])
        with self._in_python(range(copies.num_envs)) as instances, self._checking(instances):
            results = call_each(instances.items(), name, args, kwargs)
        if field:
            results = tuple(map(self._detached, results))
        self._loan = loans.of_instances(results, instances, copies, self.upkeep)
        return results

    def apply(self, function: Callable[[int, Any], Any], indices: list[int]) -> tuple[Any, ...]:
        self._settle()
        with self._in_python(indices) as instances, self._checking(instances):
            results = for_each(instances.items(), function)
        self._loan = loans.of_instances(results, instances, self._copies, self.upkeep)
        return results

    def set_attr(self, name: str, values: list[Any]) -> None:
        self._settle()
        field = self._field_for(name)
        if field and self._set_without_instances(field, values):
            return
        slots = self.upkeep.machine.program.slots
        holds_state = any(f"{slot}.".startswith((f"{field}.", f"{field}[")) for slot in slots)
        is_one = all(value is values[0] for value in values)
        if holds_state and is_one and len(values) > 1 and is_record(values[0]):
            warnings.warn(
                f"The env writes to `{name}`, so in a kernel each copy gets its own copy of this "
                'object. To share it, pass vectorization_mode="sync"; or give one for each copy.',
                stacklevel=3,
            )
        if holds_state or not is_one:
            values = [value if is_atomic(value) else clone(value, {}) for value in values]
        else:
            self._copies.share(values[:1])
        with self._in_python(range(len(values))) as instances:
            for_each(
                instances.items(), lambda index, env: env.set_wrapper_attr(name, values[index])
            )

    def state_dict(self) -> dict[str, Any]:
        self._settle()
        machine, copies = self.upkeep.machine, self._copies
        with self.active():
            seen = list(map(machine.device.download, machine.batch.observations))
        found = {"is_running": self._has_reset, "ended": machine.ended(), "observations": seen}
        if named := snapshots.read_named(machine, copies, self.upkeep.as_made):
            return found | named | {"env": identity_of(copies.distinct[0])}
        outsiders = outsiders_of(self._recipe)
        with self._in_python(range(copies.num_envs)) as instances:
            return found | {"pickles": [pickled(env, outsiders) for env in instances.values()]}

    def load_state_dict(self, snapshot: Mapping[str, Any]) -> None:
        self._settle()
        upkeep, copies = self.upkeep, self._copies
        seen = checked_like(
            "observations", snapshot["observations"], upkeep.machine.batch.observations
        )
        (ended,) = checked_like("ended", [snapshot["ended"]], [upkeep.machine.ended()])
        named = None if "pickles" in snapshot else Named(snapshot)
        if named:
            check_identity(snapshot["env"], copies.distinct[0])
        if not (named and snapshots.write_named(upkeep.machine, copies, named, upkeep.as_made)):
            with ExitStack() as undo:
                undo.callback(setattr, upkeep, "is_running", upkeep.is_running)
                with self._in_python(range(copies.num_envs)) as instances:
                    if named:  # what it leaves out was as the constructor made it
                        for env in instances.values():
                            upkeep.as_made.restore(env, except_for=named.names)
                    load_into(instances, snapshot, outsiders_of(self._recipe), undo)
                    upkeep.is_running = snapshot["is_running"]
                undo.pop_all()
        machine = upkeep.machine
        status = np.where(ended, Code.ENDED, Code.RUNNING).astype(np.uint8)
        machine.store.write({STATUS: status[:, None]}, slice(None))
        with self.active():
            for own, values in zip(machine.batch.observations, seen, strict=True):
                own[...] = machine.device.upload(values)
        machine.is_faulted = False
        self.is_ready = self._has_reset = upkeep.is_running = snapshot["is_running"]

    def close(self) -> None:
        try:
            self.synchronize()
        finally:
            self._copies.close()

    def _settle(self) -> None:
        self.synchronize()
        loan, self._loan = self._loan, None
        if loan:
            loan()

    def _field_for(self, name: str) -> str:
        """The full name of the plain field that an attribute is; empty if it is none."""
        env, slots = self._copies.distinct[0], self.upkeep.machine.program.slots
        paths = {id(layer): path for path, layer in residents.roots(env).items()}
        for layer in layers(env):
            field = residents.name_of(paths[id(layer)], name) if id(layer) in paths else ""
            if not name.isidentifier() or hasattr(getattr(type(layer), name, None), "__get__"):
                break
            if name in vars(layer) or hasattr(type(layer), name) or field in slots:
                return field
        return ""

    def _is_plain(self, field: str) -> bool:
        values = (residents.get(env, field) for env in self._copies.distinct)
        is_generator = field in ("_np_random", "_np_random_seed")
        return bool(field) and not is_generator and all(map(_is_inert, values))

    def _set_without_instances(self, field: str, values: list[Any]) -> bool:
        """A curriculum sets a number again and again, and an instance for each copy is slow."""
        copies, first = self._copies, values[0]
        is_one = all(value is first for value in values)
        if field in self.upkeep.machine.program.slots:
            is_data = all(_is_inert(x) or type(x) is np.ndarray for x in values)
            is_set = self._has_reset or residents.get(copies.env, field) is not MISSING
            return (
                is_data
                and is_set
                and self.upkeep.write_state(field, values[: 1 if is_one else None])
            )
        if not is_one or not _is_inert(first) or not self._is_plain(field):
            return False
        with self._in_python([0]):
            for env in copies.distinct:
                residents.put(env, field, first)
        return True

    def _detached(self, value: Any) -> Any:
        """An array as a read-only copy: the kernel would not see a later write to the original."""
        if self._copies.is_shared(value) or not isinstance(value, np.ndarray):
            return value
        twin = clone(value, {})
        transfer.freeze(twin)
        return twin

    @contextmanager
    def _in_python(self, indices: Any) -> Iterator[dict[int, Env]]:
        """Instances for some copies. If the body raises, the copies stay as they were."""
        check_host_memory(len(indices), LEAST_INSTANCE_BYTES)
        instances = {index: self._copies.instance(index) for index in indices}
        transfer.gather(self.upkeep.machine, instances, self._has_reset)
        transfer.protect_links(self.upkeep.machine, instances.values())
        try:
            yield instances
            self.upkeep.scatter(instances)
        except BaseException:
            self.upkeep.restore_constants(self._copies.distinct)
            raise

    def _checking(self, instances: dict[int, Env]) -> AbstractContextManager[None]:
        first = next(iter(instances.values()))
        return borrowed.checking_constants(self.upkeep.machine.program, first)

    def _reset_in_python(
        self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None, stream: int | None
    ) -> Batch:
        count = self.settings.num_envs
        indices = selected(mask, count)
        recorder = Recorder(self.observation_space, count)
        program = self.upkeep.machine.program
        self._copies.share([options])
        with self._in_python(indices) as instances:
            wrapped = [
                (i, streams.OwnStream(env, program, seed_of(stream, i)))
                for i, env in instances.items()
            ]
            reset_each(recorder, wrapped, seeds, options)
            self.upkeep.is_running = True

        machine = self.upkeep.machine
        machine.store.write({STATUS: np.full((1, 1), Code.RUNNING, np.uint8)}, indices)
        machine.store.write({ELAPSED: np.zeros((1, 1), np.int64)}, indices)
        machine.is_faulted = False
        return _batch_from(machine, recorder, indices)


def _batch_from(machine: Machine, recorder: Recorder, indices: list[int]) -> Batch:
    """The batch after a reset in Python. Its infos may have keys that the kernel lacks."""
    device, batch = machine.device, machine.batch.without_final()

    def uploaded(array: Any) -> Any:
        return array if array is None or array.dtype.hasobject else device.upload(array)

    with device.active():
        rows = device.upload(np.array(indices))
        for last, new in zip(batch.observations, recorder.observations, strict=True):
            last[rows] = device.upload(new[indices])
        if machine.settings.copy:
            batch.observations = [last.copy() for last in batch.observations]
        info: Fields = {}
        for path, (mask, values) in decoded(batch.info).items():
            empty = None if values is None else blank(values.shape, values.dtype)
            info[path] = Field(np.zeros(mask.shape, bool), empty)
        for path, field in recorder.infos.fields.items():
            known = info.get(path, field).values
            if (
                known is not None
                and field.values is not None
                and np.can_cast(field.values.dtype, known.dtype)
            ):
                field = Field(field.mask, field.values.astype(known.dtype))
            info[path] = field
        batch.info = {path: Field(*map(uploaded, field)) for path, field in info.items()}
    return batch


def _largest(seeds: Seeds, num_envs: int) -> int:
    return max(seed or 0 for seed in seeds) if isinstance(seeds, list) else (seeds or 0) + num_envs


def _is_inert(value: Any) -> bool:
    return value is not MISSING and is_atomic(value) and not callable(value)
