"""Run-time loops: the body is traced again until the types at its start are stable."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import TooLarge, Unsupported
from vecgpu.compiler.tracing.inferred_types import Aliases, InferredType, Variant, inferred_type_for
from vecgpu.compiler.tracing.joins import ABSENT, Targets, slot
from vecgpu.compiler.tracing.trace import Label, Trace, Unreachable, temporarily
from vecgpu.compiler.values.flow import Edge, Flow, born
from vecgpu.compiler.values.kinds import Cell, List, Symbolic, Union, Unusable, Value, clock
from vecgpu.compiler.values.signatures import signature

MAX_PASSES = 12
MAX_DEPTH = 6

_ONE_ROUND_ONLY = Unusable("A function or iterator cannot outlive one round of a run-time loop")
_KEPT_FOR_LATER = (
    "A method, or an array whose length is decided at run time, cannot be kept in a container "
    "from one round of a run-time loop to the next",
    "Use an array of fixed length",
)


class Checkpoint:
    """A point to which tracing can return, forgetting everything emitted since."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.flow = trace.flow.copy()
        self._mark = trace.mark()
        self._edges = [(label, len(label.edges)) for label in trace.open_labels]

    def restore(self) -> None:
        self._trace.flow = self.flow.copy()
        self._trace.rewind(self._mark)
        for label, count in self._edges:
            del label.edges[count:]

    def later_edges(self) -> list[Edge]:
        """The paths that have left the code since."""
        return [edge for label, count in self._edges for edge in label.edges[count:]]


def loop_forever(trace: Trace, body: Callable[[], None], can_unroll: bool = False) -> None:
    """Repeat `body` until it jumps out. Nothing follows this call on the current path.

    If the caller `can_unroll` it instead, a list is not packed whose length would then be known.
    """
    if trace.loop_depth >= MAX_DEPTH:
        raise TooLarge(f"Run-time loops are nested deeper than the limit of {MAX_DEPTH}")
    start = next(clock)
    checkpoint = Checkpoint(trace)
    entry = trace.flow.copy()
    inferred_types: dict[Hashable, InferredType] = {}
    aliases = Aliases(born_before=start)
    invalidated = dict(entry.invalidated)
    for _ in range(MAX_PASSES):
        checkpoint.restore()
        trace.flow.invalidated.update(invalidated)
        targets = Targets(trace, inferred_types, aliases, trace.flow)
        header = trace.flow.copy()
        targets.fill(Edge(trace.block, entry))
        back_edges = _trace_body(trace, body)

        if can_unroll and _resizes_steadily(header, back_edges):
            raise Unsupported("A list changes its length in every round of this loop")
        widened = False
        for edge in back_edges:
            for key, value in list(edge.flow.slots.items()):
                if born(key) > start or value is header.slots.get(key, ABSENT):
                    continue
                if key not in inferred_types:
                    inferred_types[key], widened = inferred_type_for(key, always_varies=True), True
                    inferred_types[key].absorb(slot(trace, entry, key), entry)
                if _is_made_anew(value):
                    edge.flow.slots[key] = _ONE_ROUND_ONLY
            for key, inferred in inferred_types.items():
                value = slot(trace, edge.flow, key)
                widened |= value is not ABSENT and inferred.absorb(value, edge.flow)
                if inferred.was_rearranged():
                    widened |= inferred.absorb(slot(trace, entry, key), entry)
                if any(_needs_cell_after(x.only, start) for x in _objects_in(inferred)):
                    raise Unsupported(*_KEPT_FOR_LATER)
            outer = {cell: at for cell, at in edge.flow.invalidated.items() if cell.born < start}
            widened |= not outer.keys() <= invalidated.keys()
            invalidated.update(outer)
        if not aliases.update(inferred_types) and not widened:
            for edge in back_edges:
                targets.fill(edge, in_parallel=True)
            raise Unreachable
    raise Unsupported(
        "A value's size or layout keeps changing in this loop",
        "Use a NumPy array and a count",
    )


def _trace_body(trace: Trace, body: Callable[[], None]) -> list[Edge]:
    label = Label(ir.Loop())
    trace.emit(label.destination)
    deeper = temporarily(trace, loop_depth=trace.loop_depth + 1)
    with deeper, trace.inside(label.destination.body), suppress(Unreachable):
        body()
        trace.jump(label)
    return label.edges


def _resizes_steadily(header: Flow, back_edges: list[Edge]) -> bool:
    for key, items in header.slots.items():
        if isinstance(key, List) and type(items) is tuple:
            found = [edge.flow.slots[key] for edge in back_edges]
            lengths = {len(x) if type(x) is tuple else len(items) for x in found}
            if len(lengths) == 1 and len(items) not in lengths:
                return True
    return False


def _is_made_anew(value: Value) -> bool:
    """Whether each pass would see a different object here, and so never settle."""
    if isinstance(value, Union):
        return any(_is_made_anew(case) for _, case in value.cases)
    return isinstance(value, Symbolic) and signature(value).family == "object"


def _objects_in(inferred: InferredType) -> Iterator[Variant]:
    return (x for x in inferred.all_variants() if x.signature.family == "object")


def _needs_cell_after(value: object, start: int) -> bool:
    """Whether a value leads to a cell made since `start`, which the next pass will not have."""
    if isinstance(value, Cell):
        return value.born > start
    if isinstance(value, Symbolic) and is_dataclass(value):
        value = tuple(getattr(value, x.name) for x in fields(value))
    return isinstance(value, tuple) and any(_needs_cell_after(x, start) for x in value)
