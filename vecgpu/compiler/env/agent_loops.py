"""Traces the parts of a world's step that have launches of their own: phases, and `state`."""

from __future__ import annotations

from collections.abc import Callable

from vecgpu.compiler import ir
from vecgpu.compiler.codegen.independence import are_independent
from vecgpu.compiler.codegen.stages import EachAgent
from vecgpu.compiler.diagnostics import TooLarge, Unsupported
from vecgpu.compiler.ir import INT64, Memory, Var
from vecgpu.compiler.objects.attributes import get_attribute
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.loops import Checkpoint
from vecgpu.compiler.tracing.trace import Trace, Unreachable
from vecgpu.compiler.values.flow import Flow, born
from vecgpu.compiler.values.kinds import Array, Buffer, Value, clock, number
from vecgpu.compiler.values.registry import Entry
from vecgpu.introspect.plain import same

Body = Callable[[Value], object]


def each_agent(trace: Trace, agents: range, body: Body) -> bool:
    """A loop at the top of the function. Says whether its agents can run at once.

    If that cannot be proved, they take turns, as they do in Python.
    """
    _move_arrays_to_memory(trace)
    checkpoint = Checkpoint(trace)
    try:
        if len(agents) > 1 and _at_once(trace, agents, body):
            return True
    except TooLarge:
        raise
    except Unsupported:
        pass  # The body may need to know its agent, and an ordinary loop can be unrolled.
    checkpoint.restore()
    alone = EachAgent(Var(INT64), 1)
    trace.emit(alone)
    with trace.inside(alone.body):
        visit = Entry("a phase", lambda _, agent: body(agent))
        trace.call(_in_turn, [agents, visit], {})
    return len(agents) == 1


def _in_turn(agents: range, phase: Body) -> None:
    for agent in agents:
        phase(agent)


def _at_once(trace: Trace, agents: range, body: Body) -> bool:
    start, before = next(clock), trace.flow.copy()
    loop = EachAgent(Var(INT64), len(agents))
    trace.emit(loop)
    with trace.inside(loop.body):
        body(number(trace.op("add", loop.index, agents.start), int))
    after, trace.flow = trace.flow, before

    def is_private(memory: Memory) -> bool:
        return memory.role == "local" and isinstance(memory.key, int) and memory.key > start

    # Each thread may count the rounds of its own `while` loops.
    assigned = ir.assigned(loop.body).keys() - {trace.while_rounds}
    carried = assigned.intersection(ir.assigned(trace.block[:-1]))
    return not carried and _is_unchanged(before, after, start) and are_independent(loop, is_private)


def add_query(trace: Trace) -> None:
    """A world's `state`, if it gives an array and changes nothing. Otherwise it runs as Python."""
    if not hasattr(type(trace.captures.env), "_vg_state"):
        return
    query = ir.Query()
    checkpoint, start, before = Checkpoint(trace), next(clock), trace.flow.copy()
    mutated = set(trace.mutated)
    trace.emit(query)
    try:
        with trace.inside(query.body), trace.handling():
            method = get_attribute(trace, trace.captures.outermost, "_vg_state")
            state = trace.narrowed(trace.call(method, [], {}))
            if isinstance(state, Array):
                query.result = Memory("info", "state", state.dtype, state.shape)
                storage.copy_into_memory(trace, state, query.result)
    except (Unsupported, Unreachable):
        query.result = None
    is_pure = _is_unchanged(before, trace.flow, start) and not any(
        isinstance(s, ir.Draw) or (isinstance(s, ir.Store) and s.memory.role == "state")
        for s in ir.walk(query.body)
    )
    trace.flow, trace.mutated = before, mutated
    if not (query.result and is_pure):
        checkpoint.restore()


def _is_unchanged(before: Flow, after: Flow, start: int) -> bool:
    """Whether whatever existed at the time `start` has kept its value, memory aside."""
    for key, value in after.slots.items():
        if born(key) <= start and not (key in before.slots and same(value, before.slots[key])):
            return False
    is_invalidated = any(x.born < start for x in after.invalidated.keys() - set(before.invalidated))
    return not is_invalidated and before.slots.keys() <= after.slots.keys()


def _move_arrays_to_memory(trace: Trace) -> None:
    """In variables, a write at a run-time index is a write to every element."""
    for buffer in list(trace.flow.slots):
        if type(buffer) is Buffer and buffer.memory is None and buffer.size:
            buffer.memory = Memory("local", next(clock), buffer.dtype, (buffer.size,))
            items = trace.flow.slots.pop(buffer)
            assert isinstance(items, tuple)
            for at, item in enumerate(items):
                trace.store(buffer.memory, at, storage.atom_of(item))
