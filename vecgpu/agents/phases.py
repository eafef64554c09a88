"""`MultiAgentEnv.reset` and `step` for the compiler: the same phases, with results in rows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np

from vecgpu.agents.joint import MASK, VALUES, Joint
from vecgpu.agents.multi_agent_env import MultiAgentEnv
from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.env import interface
from vecgpu.compiler.env.agent_loops import each_agent
from vecgpu.compiler.env.program import location_of
from vecgpu.compiler.ir import BOOL, INT64, Atom, Memory, Var
from vecgpu.compiler.ir.builder import as_index
from vecgpu.compiler.numeric import arrays, bounded
from vecgpu.compiler.objects import attributes, lists
from vecgpu.compiler.objects.operators import ADD, operate, truth
from vecgpu.compiler.objects.subscripts import get_item
from vecgpu.compiler.syntax import calls
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Method, Value, number
from vecgpu.compiler.values.registry import implements
from vecgpu.core.batch import Leaf, Path, nest
from vecgpu.introspect import lookups
from vecgpu.kernel.backend import rows

# Up to this many agents are unrolled into one function: SIMD lanes, and a single launch.
SMALL_WORLD = 8
_ALIVE = "_vg_alive"

# Gets the agent, and the index of an agent with the same spaces.
Phase = Callable[[Value, int], object]


@implements(Joint.reset)
def _reset(trace: Trace, env: Value, *, seed: Value, options: Value) -> Value:
    world = _World(trace, env)
    calls.call(trace, gymnasium.Env.reset, [env], {"seed": seed})
    world.set_alive(lambda index: np.True_)
    attributes.set_attribute(trace, env, "_vg_cycles", 0)
    world.call("reset_world", options)

    def report(agent: Value, like: int) -> None:
        world.write_observation(agent, like, world.call("observe", agent))
        world.write_reward(agent, 0.0)
        world.write_info(agent, world.call("info", agent))
        world.write_flags(agent, np.False_, np.False_, np.True_)

    world.each("observe", report, by_space=True)
    return world.results()


@implements(Joint.step)
def _step(trace: Trace, env: Value, action: Value) -> Value:
    world = _World(trace, env)
    acting = world.alive()
    # If nobody ever leaves early, then everyone is in.
    can_leave = world.overrides("terminated")

    def when(flags: Array, agent: Value, then: Any, otherwise: Any = lambda: None) -> None:
        def run(function: Callable[[], object]) -> None:
            function()

        is_set = world.flag(flags, agent) if can_leave else np.True_
        trace.branch(is_set, partial(run, then), partial(run, otherwise))

    def act(agent: Value, like: int) -> None:
        when(acting, agent, lambda: world.call("act", agent, world.action(agent, like)))

    def react(agent: Value, like: int) -> None:
        when(acting, agent, lambda: world.call("react", agent))

    cycles = attributes.get_attribute(trace, env, "_vg_cycles")
    attributes.set_attribute(trace, env, "_vg_cycles", operate(trace, ADD, cycles, 1))
    world.each("act", act, by_space=True)
    if world.overrides("react"):
        world.each("react", react)
    world.call("step_world")

    is_time_up = truth(trace, world.call("_vg_is_time_up"))
    goes_on = trace.negate(is_time_up)
    terminated, shown = world.new_flags(False), world.new_flags(True)

    def judge(agent: Value, like: int) -> None:
        def leave() -> None:
            world.set_flag(terminated, agent, world.ask("terminated", agent))

        def rejoin() -> None:
            is_back = trace.branch(goes_on, lambda: world.ask("rejoins", agent), lambda: False)
            world.set_flag(shown, agent, is_back)

        when(acting, agent, leave, rejoin)

    def stays(agent: Value) -> Atom:
        return trace.all(world.flag(shown, agent), trace.negate(world.flag(terminated, agent)))

    def report(agent: Value, like: int) -> None:
        def show() -> None:
            world.write_observation(agent, like, world.call("observe", agent))
            world.write_reward(agent, world.call("reward", agent))
            world.write_info(agent, world.call("info", agent))

        def hide() -> None:
            world.clear_observation(agent, like)
            world.write_reward(agent, 0.0)
            world.write_info(agent, None)

        when(shown, agent, show, hide)
        is_truncated = trace.all(is_time_up, world.flag(shown, agent))
        is_alive = trace.all(goes_on, stays(agent))
        world.write_flags(agent, world.flag(terminated, agent), is_truncated, is_alive)

    if can_leave:
        world.each("terminated", judge)
        world.set_alive(stays)
    world.each("observe", report, by_space=True)
    world.set_alive(lambda agent: trace.all(goes_on, stays(agent)))
    is_over = trace.negate(arrays.fold(trace, np.logical_or, world.alive(), np.False_))
    observation, info = world.results()
    return observation, 0.0, number(is_over, bool), False, info


class _World:
    """Traces calls of a world's phases, and stores each agent's results in its row."""

    def __init__(self, trace: Trace, env: Value) -> None:
        self._trace = trace
        self._env = env
        self._class = cast(type[Joint], type(trace.captures.env))
        self._layout = self._class._vg_joint
        lookups.note_filling(self._layout.info)
        self._count = len(self._layout.agent_table)
        self._outputs = interface.columns_for("observation", self._layout.observation_space)
        self._actions = interface.columns_for("action", self._layout.action_space)

    def call(self, name: str, *args: Value) -> Value:
        trace, alive = self._trace, self.alive()
        with self._blaming(name):
            method = attributes.get_attribute(trace, self._env, name)
            result = calls.call(trace, method, [*args], {})
        written_at = trace.last_change.get(alive.buffer) or trace.flow.invalidated.get(alive.buffer)
        if written_at:
            fix = "Let `terminated` and `rejoins` say who is in"
            raise Unsupported("`self.alive` is read-only", fix, written_at)
        return result

    def ask(self, name: str, agent: Value) -> Value:
        answer = self.call(name, agent)
        with self._at(name):
            return number(truth(self._trace, answer), bool)

    def overrides(self, name: str) -> bool:
        found = attributes.get_attribute(self._trace, self._env, name)
        return not isinstance(found, Method) or found.function is not getattr(MultiAgentEnv, name)

    def each(self, name: str, phase: Phase, by_space: bool = False) -> None:
        if self._count <= SMALL_WORLD:
            for agent in range(self._count):
                phase(agent, agent)
            return
        for run in self._layout.runs() if by_space else [range(self._count)]:
            if not each_agent(self._trace, run, partial(phase, like=run.start)):  # type: ignore[call-arg]
                with self._at(name):
                    self._trace.captures.note(
                        f"on a GPU the agents take turns in the phase of `{name}`, since they may "
                        "draw, or write to what another one uses"
                    )

    # Flags, one for each agent

    def alive(self) -> Array:
        alive = attributes.get_attribute(self._trace, self._env, _ALIVE)
        assert isinstance(alive, Array)
        return alive

    def set_alive(self, is_alive: Callable[[Value], Atom]) -> None:
        def at(index: storage.Index) -> Atom:
            return is_alive(number(as_index(index[0]), int))

        alive = storage.build(self._trace, BOOL, (self._count,), at)
        attributes.set_attribute(self._trace, self._env, _ALIVE, alive)

    def new_flags(self, value: bool) -> Array:
        return storage.build(self._trace, BOOL, (self._count,), lambda index: np.bool_(value))

    def flag(self, flags: Array, agent: Value) -> Atom:
        return storage.element(self._trace, flags, [atom_of(agent)])

    def set_flag(self, flags: Array, agent: Value, value: Value) -> None:
        is_true = truth(self._trace, value)
        storage.write(self._trace, self._row(flags, agent, ()), lambda index: is_true)

    # Rows

    def action(self, agent: Value, like: int) -> Value:
        def read(at: int, first: int, leaf: Leaf) -> Value:
            own = self._row(_whole(self._actions[at]), agent, leaf.shape, first)
            if leaf.shape:
                return storage.copied(self._trace, own)
            return number(storage.element(self._trace, own, ()))

        leaves = itertools.starmap(read, self._layout.acted(like))
        space = self._layout.agent_table.action_spaces[like]
        action: Value = nest(space, leaves, self._trace.new_dict)
        return action

    def write_observation(self, agent: Value, like: int, observation: Value) -> None:
        trace = self._trace

        def write(at: int, first: int, leaf: Leaf, array: Array) -> None:
            interface.check_fit(trace, leaf, array)
            column = self._outputs[at]
            if leaf.shape != column.shape[1:]:
                self._clear(column, agent, first)
            storage.fill(
                trace,
                self._row(_whole(column), agent, leaf.shape, first),
                lambda index: trace.cast(storage.element(trace, array, index), column.dtype),
            )

        with self._at("observe"):
            for at, first, leaf in self._layout.observed(like):
                value = observation
                for key in leaf.path:
                    value = get_item(trace, value, cast(Value, key))
                value = bounded.with_shape(trace, value, leaf.shape, leaf.name("the observation"))
                store = partial(arrays.with_arrays, trace, partial(write, at, first, leaf), value)
                lists.by_length(trace, store, value)

    def clear_observation(self, agent: Value, like: int) -> None:
        for at, first, _ in self._layout.observed(like):
            self._clear(self._outputs[at], agent, first)

    def write_reward(self, agent: Value, reward: Value) -> None:
        column = self._outputs[rows.REWARDS]
        with self._at("reward"):
            paid = atom_of(calls.call(self._trace, float, [reward], {}))
        self._trace.store(column, atom_of(agent), self._trace.cast(paid, column.dtype))

    def write_flags(self, agent: Value, terminated: Atom, truncated: Atom, alive: Atom) -> None:
        flags = terminated, truncated, self._trace.any(terminated, truncated), alive
        for at, flag in enumerate(flags, rows.TERMINATIONS):
            self._trace.store(self._outputs[at], atom_of(agent), flag)

    def write_info(self, agent: Value, info: Value) -> None:
        """As for a whole env, with each store then moved to this agent's row.

        If the schema grows, so does the joint info's, and the function is traced again.
        """
        trace, schema, written = self._trace, self._layout.info, ir.Block()
        with self._at("info"):
            interface.widen_schema(trace, schema, info)
            homes = dict(self._info_columns())
            starts = {own: trace.op("mul", atom_of(agent), own.size) for own in homes}
            trace.emit(written)
            with trace.inside(written.body):
                interface.write_info(trace, schema, info)

        def moved(statement: ir.Statement) -> list[ir.Statement]:
            if not isinstance(statement, ir.Store) or statement.memory not in homes:
                return [statement]
            home, parts = homes[statement.memory], (starts[statement.memory], statement.index)
            if not any(isinstance(part, Var) for part in parts):
                return [replace(statement, memory=home, index=trace.op("add", *parts))]
            index = Var(INT64)
            return [ir.Compute(index, "add", parts), replace(statement, memory=home, index=index)]

        for block in [s for s in ir.walk([written]) if isinstance(s, ir.Nested)]:
            block.body[:] = [new for statement in block.body for new in moved(statement)]

    def results(self) -> tuple[Value, Value]:
        """The joint observation and info, which are in their columns already."""
        info: dict[Hashable, Value] = {
            cast(Path, joint.key)[0]: _whole(joint) for _, joint in self._info_columns()
        }
        return tuple(map(_whole, self._outputs)), self._trace.new_dict(info)

    def _info_columns(self) -> Iterator[tuple[Memory, Memory]]:
        """Each column of one agent's info, with the joint one."""
        for path, values in self._layout.info.items():
            for kind, own in ((MASK, interface.mask_for(path)), (VALUES, values)):
                if own:
                    yield own, replace(own, key=((kind, path),), shape=(self._count, *own.shape))

    def _row(self, array: Array, agent: Value, shape: tuple[int, ...], first: int = 0) -> Array:
        place = self._trace.op("add", atom_of(agent), -first)
        start = storage.position(self._trace, array, [place, *[0] * len(shape)])
        return Array(array.buffer, shape, array.strides[1:], start)

    def _clear(self, column: Memory, agent: Value, first: int) -> None:
        row = self._row(_whole(column), agent, column.shape[1:], first)
        storage.fill(self._trace, row, lambda index: column.dtype.type(0))

    @contextmanager
    def _at(self, name: str) -> Iterator[None]:
        """Blames a method for what is done with its result."""
        stack, depth = self._trace.stack, len(self._trace.stack)
        stack += location_of(getattr(self._class, name))
        try:
            with self._blaming(name):
                yield
        finally:
            del stack[depth:]

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        """Gives a method's first line to an `Unsupported` that has none of its own."""
        try:
            yield
        except Unsupported as unsupported:
            unsupported.stack = unsupported.stack or location_of(getattr(self._class, name))
            raise


def _whole(column: Memory) -> Array:
    return storage.over(column, column.shape)
