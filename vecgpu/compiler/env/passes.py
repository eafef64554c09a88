"""The compiler's pipeline, `Passes.run`, and the passes that it names."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial

import gymnasium

from vecgpu.compiler import ir, library
from vecgpu.compiler.diagnostics import (
    AlwaysExits,
    FaultSite,
    FollowsSkip,
    TooLarge,
    Unsupported,
)
from vecgpu.compiler.env import collection, info_objects, interface, layout, state_checks
from vecgpu.compiler.env.agent_loops import add_query
from vecgpu.compiler.env.budget import Budget
from vecgpu.compiler.env.exits import can_store, check_sets, check_write, retried
from vecgpu.compiler.env.methods import Method, MethodCall
from vecgpu.compiler.env.program import Program, Rearranged, Request, exits_in, location_of
from vecgpu.compiler.env.state import Loader, Phase, store_state
from vecgpu.compiler.objects import attributes
from vecgpu.compiler.objects.clock_and_entropy import NEXT_SEED, check_clocks
from vecgpu.compiler.syntax import caches, calls
from vecgpu.compiler.tracing import origins
from vecgpu.compiler.tracing.arenas import Retrace
from vecgpu.compiler.tracing.captures import BecomesState, Captures, Dependencies
from vecgpu.compiler.tracing.inferred_types import InferredType, Variant
from vecgpu.compiler.tracing.joins import join
from vecgpu.compiler.tracing.storage import MAX_LOCAL_BYTES
from vecgpu.compiler.tracing.trace import Trace, Unreachable
from vecgpu.compiler.values import survey
from vecgpu.compiler.values.flow import NO_FLOW
from vecgpu.compiler.values.heap import HEAP, MADE
from vecgpu.compiler.values.kinds import Cell, Value
from vecgpu.compiler.values.signatures import cells_in
from vecgpu.core.lookup import Lookup
from vecgpu.factory.layers import users_env
from vecgpu.introspect import owned
from vecgpu.introspect.code import Stack
from vecgpu.introspect.guards import Guard, split_by_cost
from vecgpu.introspect.plain import MISSING, InPython, same

MAX_PASSES = 24
_OWN_FOLDER = library.__path__[0]


class Passes:
    """One attempt, for which it is settled which attributes are state."""

    def __init__(self, request: Request, state: Collection[str], budget: Budget) -> None:
        self._request = request
        self._budget = budget
        self._types = request.types.copy()
        self._state = state
        self._env = request.subject.env
        self._captures = Captures(request.subject, state, request.has_opted_in)
        self._captures.capacity = self._types.capacity
        self._captures.heap = self._types.heap
        self._captures.skips = request.skips
        self._captures.keeps_objects = request.keeps_objects
        self._captures.takes_exits = request.takes_exits
        self._captures.exit_lines = request.exit_lines
        self._captures.in_python = request.in_python
        self._resets_in_python = False
        self._options: Value = None
        self._info: interface.InfoSchema = {}
        self._method = "step"
        self._changed_at: dict[Hashable, Stack] = {}
        self._last_widened = ""
        self._methods: list[Method] = []
        self._written: set[str] = set()
        self._rebound: set[str] = set()
        self._replaced: dict[str, set[str]] = {}
        self._anchors = origins.anchor_numbers(request.types.anchors)

    def run(self) -> Program:
        """From an env to IR. The kernel's back end goes on from there, with `codegen`.

        Tracing may show that the state takes more types than were laid out. It then starts again.
        """
        self._check_env()
        self._admit_new_state()
        with self._promoting_differing():
            for _ in range(MAX_PASSES):
                self._budget.check()
                self._lay_out_state()
                had_transposes = self._captures.has_transposes
                if not self._trace_methods():
                    continue
                reset = self._trace("reset", self._types.stored)
                if self._is_provisional:
                    self._types.running = self._types.stored.copy()
                step = reset and self._trace("step", self._types.running)
                if reset and step and had_transposes == self._captures.has_transposes:
                    break
            else:
                name = self._last_widened
                raise Unsupported(
                    f"`self.{name}` keeps changing its size or layout, and kernel state "
                    "has a fixed size",
                    "Use a NumPy array and a count",
                    self._changed_at.get(name, ()),
                    attribute=name,
                )
        if exits_in(reset.block + step.block, list(self._faults)):
            check_sets(step, self._types.stored)
        else:
            self._check_unset_reads(reset, step)  # which Python might set
        self._check_links(reset, step)
        reset_ir, step_ir = ir.without_dead_code(reset.block), ir.without_dead_code(step.block)
        check_clocks(self._captures, reset_ir + step_ir, reset.tested | step.tested)
        return self._program(reset_ir, step_ir, step.statements_run)

    @property
    def _is_provisional(self) -> bool:
        return self._resets_in_python and not self._request.is_running

    def located(self, unsupported: Unsupported) -> Unsupported:
        unsupported.stack = _users(unsupported.stack or self._start_of(self._method))
        unsupported.method = self._method
        return unsupported

    def _start_of(self, method: str) -> Stack:
        return location_of(getattr(type(users_env(self._env)), method))

    @contextmanager
    def _surveyed(self, trace: Trace) -> Iterator[None]:
        """In a survey, what goes wrong with one result does not hide the others."""
        skips, flow = self._captures.skips, trace.flow.copy()
        try:
            yield
        except (Unsupported, Unreachable) as stop:
            if skips is None:
                raise
            trace.flow = flow
            if isinstance(stop, Unsupported):
                skips.report(self.located(stop))

    def _check_env(self) -> None:
        for layer in owned.roots(self._env).values():
            if inspect.isfunction(setter := type(layer).__setattr__):
                raise Unsupported("The env defines `__setattr__`", stack=location_of(setter))
        if self._request.owned_objects not in (None, self._captures.owned_objects):
            raise Rearranged

    def _admit_new_state(self) -> None:
        """Infer types from what the instances hold in attributes that are new to the state."""
        subject, known = self._request.subject, self._captures.owned_objects
        paths = {owned_object.path for owned_object in known}
        for name in self._state:
            path = owned.path_of(name)
            is_of_space = isinstance(owned.locate(self._env, path), gymnasium.Space)
            has_holder = (owned.path_of(path) if is_of_space else path) in paths
            is_new = has_holder and name not in self._types.stored.inferred_types
            if has_holder and name in self._request.in_python:
                self._types.admit(name, [InPython(name)], True, False)
            if (
                not is_new
                or self._captures.is_skipped(name)
                or name in self._request.only_in_python
            ):
                continue
            if name == NEXT_SEED:
                self._types.admit(name, [0], True, False)
            else:
                values = subject.values(name, known, self._types.heap)
                is_aliased = subject.has_alias(name, known, self._types.heap)
                if name in self._request.in_python:
                    values = [x for x in values if can_store(self._captures, name, x, NO_FLOW)]
                self._types.admit(name, values, self._request.is_running, is_aliased)
        self._types = self._types.copy()  # which turns `aliased` into pairs of aliases
        self._captures.heap = self._types.heap

    @contextmanager
    def _promoting_differing(self) -> Iterator[None]:
        """Make state of the constants that differ between copies, once tracing ends or fails.

        These come last: a list of objects may differ only until a reference to one is state.
        """
        try:
            yield
        except Unsupported:
            if not self._captures.differing:
                raise
        if self._captures.differing:
            raise BecomesState(self._captures.differing)

    def _lay_out_state(self) -> None:
        slots: dict[str, layout.Slot] = {}
        self._slots = slots
        self._faults: dict[FaultSite, int] = {}
        related = {variant for variant, _ in self._types.stored.aliases.pairs}
        for name, inferred in self._types.stored.inferred_types.items():
            for variant in () if owned.is_hidden(str(name)) else inferred.all_variants():
                variant.is_linked |= variant in related
            self._captures.check_order(owned.get(self._env, str(name)))
            try:
                state_checks.check_objects(self._captures, str(name), inferred)
                slots[str(name)] = layout.lay_out(str(name), inferred)
            except Unsupported as unsupported:
                unsupported.stack = self._changed_at.get(name) or self._start_of("__init__")
                unsupported.attribute = str(name)
                raise
        collection.add_to(slots, self._types.heap)
        self._heap_revision = self._types.heap.revision
        state_checks.check_identities(self._types.stored)
        state_checks.check_width(slots.values(), self._types)
        self._linked = {name for name, slot in slots.items() if any(layout.origin_columns(slot))}
        if self._linked:
            inferred = InferredType(always_varies=True)
            inferred.absorb(0, NO_FLOW)
            slots[origins.LAST_EPOCH] = layout.lay_out(origins.LAST_EPOCH, inferred)

    def _trace(self, method: str, phase: Phase) -> Trace | None:
        """Load the state, call the method and store what it leaves. None if any type widened."""
        self._method, captures = method, self._captures
        trace = Trace(captures, self._faults, calls, join)
        trace.handled = retried(self._request)
        captures.check_write = partial(check_write, self._request, trace)
        self._resets_in_python &= method != "reset"
        loaded, cells = self._load(trace, phase)
        revision = self._heap_revision
        try:
            results = self._call(trace, method)
            values = {
                key[1]: value
                for key, value in trace.flow.slots.items()
                if isinstance(key, tuple)
                and key[0] is captures.attributes
                and not captures.is_skipped(key[1])
            }
            if values.keys() - loaded.keys():
                raise BecomesState([name for name in values if name not in loaded])
            collection.reserve(captures.heap, self._slots, trace.objects.made, method)
            if self._widen(trace, values, results[-1], cells) or revision != captures.heap.revision:
                return None
            state_checks.check_kept(trace, values.values(), self._types.stored)
            captures.stack[:] = self._start_of(method)
            with self._surveyed(trace):
                interface.write_observation(trace, self._env.observation_space, results[0])
            with self._surveyed(trace):
                if method == "step":
                    interface.write_outcome(trace, *results[1:4])
            with self._surveyed(trace):
                interface.write_info(trace, self._info, results[-1])
            changed = {
                name: (self._slots[name], value)
                for name, value in values.items()
                if value is not loaded[name] or not trace.mutated.isdisjoint(cells[name])
            }
            store_state(trace, list(changed.values()))
            collection.collect(trace, self._slots)
            self._written.update(changed)
            self._rebound.update(x for x in changed if not same(values[x], loaded[x]))
            self._replaced[method] = self._dropped(trace, values, cells)
        except RecursionError:
            state_checks.check_cycles(trace)
            raise
        except (Unreachable, Unsupported, Retrace) as stop:
            # It may have read a field before the heap had all that the field can hold.
            if revision != captures.heap.revision:
                return None
            if isinstance(stop, Unsupported):
                raise
            self._check_leaving(trace)
            self._resets_in_python |= method == "reset"
            self._replaced[method] = set()
        finally:
            captures.stack.clear()
            self._budget.spend(trace)
        return trace if revision == captures.heap.revision else None

    def _trace_methods(self) -> bool:
        """These come first, so that one which cannot be compiled costs little."""
        self._method, self._methods = "step", []
        try:
            return all(map(self._trace_method, self._request.methods))
        except Unsupported as why:
            if isinstance(why, retried(self._request)):
                raise
            raise AlwaysExits(why.reason, why.fix, why.stack) from None

    def _trace_method(self, lookup: Lookup) -> bool:
        """False if any type widened."""
        trace = Trace(self._captures, {}, calls, join)
        self._captures.check_write = partial(check_write, self._request, trace)
        loaded, cells = self._load(trace, self._types.running)
        call = MethodCall(trace, lookup)
        if new := [name for name in call.state if name not in loaded]:
            raise BecomesState(new)
        rebound = [name for name, value in call.state.items() if not same(value, loaded[name])]
        changed = [x for x in loaded if x in rebound or not trace.mutated.isdisjoint(cells[x])]
        if changed and (HEAP in self._slots or self._request.in_python.keys() & changed):
            raise Unsupported("It writes to state that has objects by reference or in Python")
        if self._widen(trace, call.state, trace.new_dict({}), cells):
            return False
        self._written.update(changed)
        self._rebound.update(rebound)
        self._methods.append(call.finish({x: self._slots[x] for x in changed}, len(self._methods)))
        return True

    def _check_leaving(self, trace: Trace) -> None:
        """A reset may always be an exit. For a step that is, Python alone is faster."""
        exits = exits_in(trace.block, list(self._faults))
        if self._method == "reset" and exits:
            return
        read = self._captures.constants.values()
        if self._is_provisional and any(x is None or x is MISSING for x in read):
            return  # the first reset may well set these
        if exits:
            raise AlwaysExits(exits[-1].message, exits[-1].fix, exits[-1].stack)
        raise self._never_returns(trace)

    def _dropped(
        self, trace: Trace, values: dict[str, Value], cells: dict[str, set[Cell]]
    ) -> set[str]:
        """The names whose objects the call neither writes to nor keeps."""
        kept = {cell for value in values.values() for cell in cells_in(value, trace.flow)}
        kept |= trace.mutated
        return {
            name
            for name, own in cells.items()
            if name not in self._linked
            and not any(self._types.stored.inferred_types[name].all_rows())
            if not any(x in kept or x.owner for cell in own for x in (cell, *cell.may_alias))
        }

    def _load(self, trace: Trace, phase: Phase) -> tuple[dict[str, Value], dict[str, set[Cell]]]:
        values, cells = {}, {}
        copies: dict[Variant, Cell] = {}
        for name, slot in self._slots.items():
            if name == HEAP:
                trace.move(trace.objects.serial, trace.load(MADE))
                continue
            if name == origins.LAST_EPOCH and slot.payload:
                trace.origins = origins.Origins(trace, slot.payload, self._anchors)
                continue
            loader = Loader(trace, self._request.pins, may_reseed=self._method == "reset")
            values[name] = loader.load(slot, phase.inferred_types[name])
            trace.flow.slots[self._captures.attributes, name] = values[name]
            cells[name] = set(loader.cells.values())
            copies |= loader.cells
        phase.aliases.apply(copies, trace.flow)
        self._captures.parameters = {
            w.identity: values[n] for n, w in self._request.parameters.items()
        }
        return values, cells

    def _call(self, trace: Trace, method: str) -> tuple[Value, ...]:
        for start in self._start_of(method):
            if why := self._request.exit_lines.get((start.file, start.line)):
                trace.exit(why)
        function = attributes.get_attribute(trace, self._captures.outermost, method)
        if method == "reset":
            seed = interface.read_seed(trace)
            options = interface.read_options(trace) if self._request.takes_empty_options else None
            self._options = options
            call = partial(trace.call, function, [], {"seed": seed, "options": options})
            names = ["observation", "info"]
        else:
            add_query(trace)
            action = interface.read_action(trace, self._env.action_space)
            call = partial(trace.call, function, [action], {})
            names = ["observation", "reward", "terminated", "truncated", "info"]
        trace.printed = trace.new_list(()) if self._request.buffers_prints else None
        result = trace.or_exit(call)
        results: tuple[Value, ...] = (survey.SKIPPED,) * len(names)
        with self._surveyed(trace):
            results = interface.split_result(trace, result, names)
        return *results[:-1], info_objects.with_printed(trace, results[-1])

    def _widen(
        self, trace: Trace, values: dict[str, Value], info: Value, cells: dict[str, set[Cell]]
    ) -> bool:
        info_before, widened = dict(self._info), False
        with self._surveyed(trace):
            interface.widen_schema(trace, self._info, info, takes_objects=True)
        for name in values:
            writes = [trace.last_change.get(key) for key in (*cells[name], name)]
            self._changed_at[name] = next(filter(None, writes), self._changed_at.get(name, ()))
        for phase in (self._types.stored, self._types.running):
            for name, value in values.items():
                if phase.inferred(name).absorb(value, trace.flow):
                    widened, self._last_widened = True, name
                for rows in phase.inferred(name).all_rows():
                    rows.row_buffer = None  # state has its own, so another one is no news
            widened |= phase.aliases.update(phase.inferred_types)
            for written_at in phase.aliases.invalidated.values():
                raise state_checks.alias_in_state(self._types.heap, phase, written_at)
        return widened or info_before != self._info

    def _never_returns(self, trace: Trace) -> Unsupported:
        if not trace.raised:
            return Unsupported("It never returns")
        site = trace.raised[-1]
        if self._captures.skips is not None:  # a skipped line may well have prevented it
            return FollowsSkip(survey.SKIPPED.reason, stack=site.stack)
        return Unsupported(
            f"It always fails, as here with {site.kind.__name__}: {site.message}",
            "Correct that",
            site.stack,
        )

    def _check_unset_reads(self, reset: Trace, step: Trace) -> None:
        for name, stack in (reset.unset_reads | step.unset_reads).items():
            if name not in self._slots and self._captures.skips is None:
                raise Unsupported(f"`self.{name}` is never set", "Check its spelling", stack)

    def _check_links(self, reset: Trace, step: Trace) -> None:
        state_checks.check_options(self._types.stored)
        in_rows = reset.constants_in_rows | step.constants_in_rows
        lost = state_checks.name_with_unknown_link(self._types, in_rows)
        if not self._request.has_opted_in:
            state_checks.check_objects_in_rows(self._types)
        if lost and not self._request.has_opted_in:
            state_checks.check_items_in_rows(self._types)
        if stack := reset.objects.shared_at or step.objects.shared_at:
            with step.standing_at([*stack]):
                self._captures.require_opt_in(
                    "a second name for this array or container gets a copy of it"
                )
        if lost:
            with step.standing_at([*self._changed_at.get(lost, ())]):
                self._captures.require_opt_in(
                    f"`self.{lost}` holds a copy of any list, array or object that has been in a "
                    "container whose length varies, so a change in place from outside misses it"
                )

    def _split_guards(self) -> tuple[list[Guard], list[Guard]]:
        """Those to check before each step, and before each reset."""
        captures = self._captures
        cheap, costly = split_by_cost(captures.all_guards(), captures.budget)
        if costly:
            captures.stack[:] = costly[0].stack
            captures.require_opt_in(
                f"a change to {costly[0].description} is seen only at the next `reset`, since "
                "rechecking so much data at every step would be slow"
            )
        return cheap, [*costly, *captures.reset_guards.values()]

    def _program(
        self, reset: list[ir.Statement], step: list[ir.Statement], step_statements: int
    ) -> Program:
        captures, env = self._captures, self._env
        code = [*reset, *step, *(x for each in self._methods for x in each.body)]
        used = set(ir.memories(code))
        step_guards, reset_guards = self._split_guards()
        replaced = self._replaced["reset"] & self._replaced["step"]
        if exits_in(reset + step, list(self._faults)):
            caches.check_none_mutable(captures)
            replaced = set()  # Python may write to any old object, or keep it
        if max(ir.local_bytes(reset), ir.local_bytes(step)) > MAX_LOCAL_BYTES:
            raise TooLarge(f"Its temporary arrays exceed the limit of {MAX_LOCAL_BYTES:,} bytes")
        anchors = {
            self._anchors[cell]: origins.Anchor(thing, None if cell.owner.shared else env)
            for cell, thing in captures.objects_by_cell().items()
            if cell.owner and cell in self._anchors
        }
        self._types.anchors |= anchors
        linked = {x for name in self._linked for x in layout.columns(self._slots[name])}
        loaded = {x.memory for x in ir.walk(code) if isinstance(x, ir.Load)}
        captures.settle_live_tables(used, self._anchors, not linked.isdisjoint(loaded))
        captures.tables = {table: data for table, data in captures.tables.items() if table in used}
        captures.clocks = {read: table for read, table in captures.clocks.items() if table in used}
        return Program(
            **{x.name: getattr(captures, x.name) for x in fields(Dependencies)},
            reset=reset,
            step=step,
            methods=self._methods,
            types=self._types,
            slots=self._slots,
            actions=interface.columns_for("action", env.action_space),
            observations=interface.columns_for("observation", env.observation_space),
            info=self._info,
            faults=[replace(x, stack=_users(x.stack)) for x in self._faults],
            step_guards=step_guards,
            reset_guards=reset_guards,
            parameters=self._request.parameters,
            linked=self._linked,
            anchors=set(anchors),
            read_only=self._slots.keys() - self._written - collection.names_in(self._slots),
            never_rebound=self._slots.keys() - self._rebound,
            replaced=replaced,
            takes_empty_options=self._request.takes_empty_options,
            reads_options=interface.is_tested(self._options, reset),
            resets_in_python=self._resets_in_python,
            is_provisional=self._is_provisional,
            step_statements=step_statements,
            only_in_python=self._request.only_in_python,
        )


def _users(stack: Stack) -> Stack:
    return tuple(at for at in stack if not at.file.startswith(_OWN_FOLDER))
