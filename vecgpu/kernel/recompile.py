"""Compiles and loads a kernel, and again whenever something that it relies on has changed."""

from __future__ import annotations

import itertools
import secrets
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gymnasium.vector import AutoresetMode

from vecgpu.compiler import Program, Request, compile_env
from vecgpu.compiler.diagnostics import OutOfCapacity, Unsupported
from vecgpu.compiler.env import collection
from vecgpu.compiler.env.info_objects import Pattern
from vecgpu.compiler.env.program import Rearranged
from vecgpu.compiler.env.state import StateTypes
from vecgpu.compiler.tracing.captures import OPT_IN
from vecgpu.core.engine import Settings
from vecgpu.core.lookup import Lookup
from vecgpu.errors import CompileError
from vecgpu.factory.env_factory import Env
from vecgpu.factory.layers import users_env
from vecgpu.introspect import owned, pcg64
from vecgpu.introspect.guards import Guard, GuardList
from vecgpu.introspect.twisters import is_twister
from vecgpu.kernel.backend import cache, progress
from vecgpu.kernel.backend.cpu import CpuKernel
from vecgpu.kernel.backend.cuda import CudaKernel
from vecgpu.kernel.backend.growth import enlarged
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel, capacity_faults
from vecgpu.kernel.compare import COPIES, first_difference
from vecgpu.kernel.host import links, trace_cache, transfer
from vecgpu.kernel.host.constants import Constants
from vecgpu.kernel.host.copies import Copies, time_limits_in, unsupported
from vecgpu.kernel.host.crossing import Crossing
from vecgpu.kernel.parameters import Options, fits_state, is_small, write_options, write_parameters

# A GPU thread has little memory for its temporaries.
_CAPACITY_ON_GPU = 128
# After this many kernels for the sake of one attribute, its new types stay in Python.
_MOST_WIDENINGS = 2
_TOO_LARGE = "holds an integer that is too large for a kernel"
_TRIAL_STEPS = 24
_TRIAL_TIME_LIMIT = 9

# The types of the state, and the guarded numbers to keep in it.
_Attempt = tuple[StateTypes, dict[str, Guard]]


class _NumbersStay(CompileError):
    """The instances hold integers that are too large, which another kernel will leave there."""


class Recompiler:
    kernel: LoadedKernel
    step_guards: GuardList
    _constants: Constants

    def __init__(self, copies: Copies, settings: Settings, has_opted_in: bool) -> None:
        self._copies = copies
        self._settings = settings
        self._has_opted_in = has_opted_in
        self._is_on_cpu = not settings.is_cuda_kernel
        copies.reads_in_place = self._is_on_cpu and settings.precision != "float32"
        copies.is_exact = settings.precision == "exact"
        self.is_running = False
        # Whether the host has something to add to the kernel's infos.
        self.adds_infos = self.buffers_prints = False
        self._crossing: Crossing | None = None
        # How often Python code has made each attribute outdate the kernel.
        self._changes = Counter[str]()
        self._in_python: dict[str, Unsupported] = {}
        # The instances that Python code has just run on, while they are taken in.
        self._current: transfer.Instances = {}
        self._options = Options()

        if not has_opted_in and any(copies.is_shared(users_env(env)) for env in copies.distinct):
            reason = "The caller can reach this env object, and in a kernel changes to it go unseen"
            raise unsupported(copies.env.unwrapped, reason, OPT_IN)
        copies.unseed_spaces()
        limit = copies.time_limit()
        episodes = transfer.episode_rows(list(copies.own.values())) if copies.own else {}
        self._install(self._build(StateTypes(), {}, previous=None))
        # The constants as the constructor left them.
        self.as_made = self._constants
        self.kernel.set_time_limit(limit)
        self.kernel.store.write(episodes, list(copies.own))

    @property
    def takes_exits(self) -> bool:
        return self._is_on_cpu and not self._has_opted_in

    @property
    def crossing(self) -> Crossing | None:
        """The cheap way to Python and back, where there is one."""
        if not self.is_running or not self._has_crossing:
            return None
        self._crossing = self._crossing or Crossing(self.kernel, self._constants)
        return self._crossing

    def is_outdated(self) -> bool:
        return not self.step_guards.look_unchanged() and bool(self.step_guards.changed())

    def refresh_in_place(self) -> bool:
        """`refresh`, in the middle of a call, where there can be no new kernel."""
        return links.outdated(self.kernel) is None and self._refresh([self.step_guards], False)

    def refresh(self, at_reset: bool) -> None:
        """Take in the caller's changes to values that the kernel has guards on."""
        self._follow_held_objects()
        self._refresh([self.step_guards, *([self._reset_guards] if at_reset else [])], True)

    def _refresh(self, lists: list[GuardList], may_compile: bool) -> bool:
        changed = [x for guards in lists if not guards.look_unchanged() for x in guards.changed()]
        if not changed:
            return True
        program = self.kernel.program
        known = {guard.identity: name for name, guard in program.parameters.items()}
        # A number that has changed becomes state, so that it can change again without compiling.
        numbers = {guard.identity: guard for guard in changed if fits_state(guard.current())}
        unused = (f"<{at}>" for at in itertools.count(len(program.slots)))
        names = {key: known.get(key) or next(unused) for key in numbers}
        types, is_widened = program.types.copy(), False
        for key, guard in numbers.items():
            is_widened |= types.admit(names[key], [guard.current()], True, False)
        if is_widened or len(numbers) < len(changed):
            gone = {guard.identity for guard in changed}
            kept = {name: x for name, x in program.parameters.items() if x.identity not in gone}
            promoted = kept | {names[key]: guard for key, guard in numbers.items()}
            if may_compile:
                self._install(self._build_either((types, promoted), (program.types, kept)))
            return may_compile
        for key, guard in numbers.items():
            self.kernel.store.write_values(names[key], [guard.current()])
            guard.value = guard.current()
        for guards in lists:
            guards.index()
        return True

    def take_options(self, options: Any) -> bool:
        """Hand options to the kernel, if it can take them. New numbers need no compiling."""
        return self._options.take(options, self.kernel, self._rebuild)

    def scatter(self, instances: transfer.Instances) -> None:
        """Write instances to the kernel, and recompile if Python's changes to them need it."""
        copies, envs = self._copies, list(instances.values())
        copies.check_generators(envs)
        limit, episodes = copies.time_limit(), transfer.episode_rows(envs)
        self._current = instances
        try:
            kernel = self._kernel_for(envs)
            try:
                rows = transfer.rows_of(kernel, envs, kernel.store.attributes)
            except OverflowError:
                program, names = kernel.program, kernel.store.attributes
                if not (self.takes_exits and self._keeps_large_numbers(kernel, envs, names)):
                    raise
                kernel = self._build(program.types, program.parameters, self.kernel)
                rows = transfer.rows_of(kernel, envs, kernel.store.attributes)
        finally:
            self._current = {}
        if kernel is not self.kernel:
            self._install(kernel)
        kernel.store.write(rows | episodes, list(instances))
        kernel.set_time_limit(limit)
        links.forget_unused(kernel)
        self._renew_guards()

    def _kernel_for(self, envs: list[Env]) -> LoadedKernel:
        """The present one, if it was compiled for what these instances hold."""
        copies, program = self._copies, self.kernel.program
        if program.is_provisional and self.is_running:
            return self._build(program.types, program.parameters, self.kernel)
        names, known, heap = self.kernel.store.attributes, program.owned_objects, program.types.heap
        aliases = [
            links.unforeseen(program, env, copies.aliases(env, names, known, heap), self.is_running)
            for env in envs
        ]
        directories = [links.Instance(program, env) for env in envs]
        types, widened = program.types.copy(), []
        for name in names:
            values = [own.get(name) for own in directories]
            aliased = {family for own in aliases for family in own[name]}
            widened += [name] * types.admit(name, values, self.is_running, aliased)
        for name in sorted({name for own in directories for name in own.other_holders()}):
            # Only as state does it go on leading to the same object.
            values, aliased = copies.values(name, known, heap), copies.has_alias(name, known, heap)
            widened += [name] * types.admit(name, values, self.is_running, aliased)
        if pcg64.OWN not in names and any(is_twister(x.unwrapped._np_random) for x in envs):
            widened.append(pcg64.OWN)
        changed = self._constants.changed(envs)
        if not (widened or changed):
            return self.kernel
        # What an exit does, it does again and again.
        self._changes.update([*widened, *changed] if program.exits else ())
        for name in (x for x in widened if self._changes[x] > _MOST_WIDENINGS):
            self._leave_in_python(name, "keeps taking new kinds of value")
        # Numbers that have changed once may well change again, so they become state.
        promoted = types.copy()
        for name in changed:
            values, aliased = copies.values(name, known, heap), copies.has_alias(name, known, heap)
            if (all(map(is_small, values)) and not aliased) or self._changes[name] > 1:
                promoted.admit(name, values, self.is_running, aliased)
        return self._build_either((promoted, program.parameters), (types, program.parameters))

    def _leave_in_python(self, name: str, why: str) -> None:
        """From the next kernel on, the values that do not fit its columns stay in the instances."""
        self._in_python.setdefault(name, Unsupported(f"`self.{name}` {why}"))

    def _keeps_large_numbers(self, kernel: LoadedKernel, envs: list[Env], names: list[str]) -> bool:
        """Whether the next kernel will leave some in the instances, which this one does not."""
        for own, name in itertools.product(
            (links.Instance(kernel.program, x) for x in envs), names
        ):
            if not links.can_pack(kernel.program, name, own.get(name)):
                self._leave_in_python(name, _TOO_LARGE)
        return not self._in_python.keys() <= kernel.program.in_python.keys()

    def enlarge(self, name: str) -> None:
        """Give more capacity to the container that has run out."""
        self._rebuild(enlarged(self.kernel.program, self.kernel.store, name))

    def buffer_prints(self) -> None:
        self.buffers_prints = True
        self._rebuild(self.kernel.program.types.copy())

    def _rebuild(self, types: StateTypes) -> LoadedKernel:
        program = self.kernel.program
        kernel = self._build(types, program.parameters, self.kernel, program.takes_empty_options)
        self._install(kernel)
        return kernel

    @progress.stage("building")
    def add_method(self, lookup: Lookup, is_sound: Callable[[Program], bool]) -> None:
        """Compile a method too. If that raises or is not sound, nothing has changed."""
        old = self.kernel.program
        request = self._request(old.types, old.parameters, old)
        request.needs_options = request.takes_empty_options = old.takes_empty_options
        request.methods += (lookup,)
        program = self._compile(request)
        if is_sound(program):
            self._install(self._loaded(program, self.kernel, self.kernel))

    def write_state(self, name: str, values: list[Any]) -> bool:
        """Write one value for all copies or one for each, if that needs no recompiling."""
        kernel = self.kernel
        if name not in kernel.store.attributes:
            return False
        if kernel.program.types.copy().admit(name, values, self.is_running, False):
            return False
        try:
            kernel.store.write_values(name, values)
        except OverflowError:
            if not self.takes_exits:
                raise
            return False
        return True

    def restore_constants(self, envs: Iterable[Env]) -> None:
        for env in envs:
            for layer in time_limits_in(env):
                layer._max_episode_steps = self.kernel.time_limit
            self._constants.restore(env)

    def _follow_held_objects(self) -> None:
        """State may be an object of the caller's, who has changed it in place."""
        if self.step_guards.look_unchanged() or (holders := links.outdated(self.kernel)) is None:
            return
        if instances := {index: self._copies.instance(index) for index in holders}:
            transfer.gather(self.kernel, instances, self.is_running)
            self.scatter(instances)
        links.forget_unused(self.kernel)
        for anchor in self.kernel.program.types.anchors.values():
            anchor.guards = None
        self._renew_guards()

    def _renew_guards(self) -> None:
        kernel = self.kernel
        self.step_guards = GuardList([*kernel.program.step_guards, *links.guards(kernel)])

    def _build_either(self, preferred: _Attempt, fallback: _Attempt) -> LoadedKernel:
        with suppress(CompileError):
            kernel = self._build(*preferred, self.kernel)
            if len(kernel.program.exits) <= len(self.kernel.program.exits) or self._changes:
                return kernel
        return self._build(*fallback, self.kernel)

    @progress.stage("building")
    def _build(
        self,
        types: StateTypes,
        parameters: dict[str, Guard],
        previous: LoadedKernel | None,
        needs_options: bool = False,
    ) -> LoadedKernel:
        """A new kernel with every copy's state in it. The current one is left as it is."""
        request = self._request(types, parameters, previous.program if previous else None)
        request.needs_options = needs_options
        if previous and request.methods:
            # A method that no longer compiles must not take the step along.
            with suppress(CompileError, Rearranged):
                return self._loaded(self._compile(request), previous, previous)
            request.methods = ()
        try:
            if previous and previous.program.is_provisional and self.is_running:
                raise Rearranged
            program, carried = self._compile(request), previous
        except Rearranged:
            program, carried = self._compile_afresh(request), None
        try:
            return self._loaded(program, previous, carried)
        except _NumbersStay:
            return self._build(types, parameters, previous, needs_options)

    def _loaded(
        self, program: Program, previous: LoadedKernel | None, carried: LoadedKernel | None
    ) -> LoadedKernel:
        kernel = _new_kernel(program, self._settings, previous)
        with_handles = collection.names_in(program.slots)
        for name in (name for name in program.slots if name not in with_handles):
            if carried and name in carried.program.slots:
                kernel.store.carry_over(carried.store, name)
            elif not owned.is_hidden(name):
                self._load_from_instances(kernel, [name])
        if with_handles:
            if carried:
                self._gather_all()
            self._load_from_instances(kernel, sorted(with_handles))
        self._try_out(kernel)
        return kernel

    def _request(
        self, types: StateTypes, parameters: dict[str, Guard], earlier: Program | None
    ) -> Request:
        request = Request(self._copies, self._has_opted_in, types, self.is_running, parameters)
        request.takes_exits, request.in_python = self.takes_exits, dict(self._in_python)
        request.buffers_prints = self.buffers_prints
        if earlier:
            request.owned_objects = earlier.owned_objects
            request.in_python |= earlier.in_python
            request.only_in_python = earlier.only_in_python
        if earlier and self.is_running:
            request.methods = tuple(method.lookup for method in earlier.methods)
        return request

    @progress.stage("tracing")
    def _compile(self, request: Request) -> Program:
        with self._copies.unchanging():
            program = trace_cache.compiled(request, compile_env)
            return program if self._is_on_cpu else _with_final_capacity(program, request)

    def _compile_afresh(self, request: Request) -> Program:
        """The env's objects have moved, so all state goes by way of the instances."""
        self._gather_all()
        types = StateTypes(heap=request.types.heap.emptied())
        for name, guard in request.parameters.items():
            types.admit(name, [guard.current()], True, False)
        return self._compile(replace(request, types=types, owned_objects=None))

    def _gather_all(self) -> None:
        copies = self._copies
        others = [index for index in range(copies.num_envs) if index not in self._current]
        transfer.gather(self.kernel, {i: copies.instance(i) for i in others}, self.is_running)

    def _load_from_instances(self, kernel: LoadedKernel, names: list[str]) -> None:
        template, own = self._copies.template, self._copies.own
        try:
            if template is not None:
                rows = transfer.rows_of(kernel, [template], names, is_template=True)
                kernel.store.write(rows)
            kernel.store.write(transfer.rows_of(kernel, list(own.values()), names), list(own))
        except OverflowError as error:
            if self.takes_exits and self._keeps_large_numbers(kernel, self._copies.distinct, names):
                raise _NumbersStay from None
            reason = f"`self.{names[-1]}` does not fit in 64 bits: {error}"
            raise unsupported(self._copies.env, reason) from None

    def _install(self, kernel: LoadedKernel) -> None:
        program = kernel.program
        write_parameters(kernel)
        kernel.read_clocks()
        transfer.restart_fresh_seeds(kernel, secrets.randbits(62))
        self.kernel = kernel
        self._renew_guards()
        self._reset_guards = GuardList(program.reset_guards)
        self._constants = Constants(program, self._copies)
        self.adds_infos |= any(isinstance(path[-1], Pattern) for path in program.info)
        can_cross = self._is_on_cpu and not (self._has_opted_in or program.is_provisional)
        self._crossing, self._has_crossing = None, can_cross and Crossing.suits(kernel)
        self.reads_clocks = bool(program.clocks)

    def _try_out(self, kernel: LoadedKernel) -> None:
        """End a first compile with a short run against the Python class."""
        key = cache.key_for("tried", kernel.source.text)
        if kernel.program.is_provisional or cache.find(key):
            return
        # In float32 a threshold may well fall on the other side, and that would prove nothing.
        precision = self._settings.precision.replace("float32", "float64")
        settings = replace(self._settings, precision=precision)
        difference = self.compare(kernel.program, settings, _TRIAL_STEPS, _TRIAL_TIME_LIMIT)
        if difference:
            fix = "" if precision == "exact" else 'If rounding is the cause, pass precision="exact"'
            env = self._copies.env.unwrapped
            reason = f"The kernel does not match the Python: {difference}"
            raise unsupported(env, reason, fix, type(users_env(env)).step)
        cache.add(key, b"")

    @progress.stage("comparing")
    def compare(
        self, program: Program, settings: Settings, steps: int, time_limit: int, count: int = COPIES
    ) -> str | None:
        """The first difference between a program and clones of the copies, if there is one."""
        is_same_step = settings.autoreset_mode is AutoresetMode.SAME_STEP
        is_same_step &= not program.exits
        mode = AutoresetMode.SAME_STEP if is_same_step else AutoresetMode.NEXT_STEP
        small = replace(settings, num_envs=count, autoreset_mode=mode, copy=False)
        kernel, envs = _new_kernel(program, small), self._copies.sample(count)
        kernel.store.write(transfer.rows_of(kernel, envs, kernel.store.attributes))
        kernel.store.write(transfer.episode_rows(envs))
        write_parameters(kernel)
        write_options(kernel, self._options.latest if program.takes_empty_options else {})
        transfer.gather(kernel, dict(enumerate(envs)), has_reset=False)
        try:
            return first_difference(kernel, envs, steps, time_limit)
        except OutOfCapacity as error:
            if not self._is_on_cpu:
                return str(error)
            types = program.types.with_more_capacity(error.attribute)
        request = self._request(types, program.parameters, program)
        return self.compare(self._compile(request), settings, steps, time_limit, count)


def _with_final_capacity(program: Program, request: Request) -> Program:
    """A GPU runs ahead of the host, so no step can be taken back and the capacity is final."""
    if not (sites := capacity_faults(program)):
        return program
    types = replace(program.types, capacity=_CAPACITY_ON_GPU)
    for name, inferred in program.types.stored.inferred_types.items():
        while any(
            rows.is_unbounded and rows.capacity < _CAPACITY_ON_GPU for rows in inferred.all_rows()
        ):
            types = types.with_more_capacity(str(name))
            inferred = types.stored.inferred(str(name))
    types.heap = types.heap.with_lists_of(_CAPACITY_ON_GPU)
    change = f"a container that grows past {_CAPACITY_ON_GPU} items is a `MemoryError` on a GPU"
    if not request.has_opted_in:
        unsupported = Unsupported(f"In a kernel, {change}", OPT_IN, sites[0].stack)
        raise CompileError(unsupported.explain(type(users_env(request.subject.env)).__name__))
    program = trace_cache.compiled(replace(request, types=types), compile_env)
    program.notes[change] = None
    return program


def _new_kernel(
    program: Program, settings: Settings, previous: LoadedKernel | None = None
) -> LoadedKernel:
    if not settings.is_cuda_kernel:
        return CpuKernel(program, settings, previous)
    return CudaKernel(program, settings, previous if isinstance(previous, CudaKernel) else None)
