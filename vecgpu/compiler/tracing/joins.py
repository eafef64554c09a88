"""Where paths meet: fresh variables for whatever differs, and the moves that fill them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from itertools import compress, repeat
from operator import is_not

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.ir import BOOL, INT64, Atom, Var
from vecgpu.compiler.tracing import origins, packed, storage
from vecgpu.compiler.tracing.inferred_types import Aliases, InferredType, Variant, inferred_type_for
from vecgpu.compiler.tracing.trace import Trace, temporarily
from vecgpu.compiler.values import sparse
from vecgpu.compiler.values.flow import Edge, Flow
from vecgpu.compiler.values.kinds import (
    Array,
    Buffer,
    Cell,
    Instance,
    Packed,
    Ref,
    Scalar,
    Symbolic,
    Union,
    Unusable,
    Value,
    clock,
    kind_of,
)
from vecgpu.compiler.values.signatures import assembled, cases_of, cell_of, cells_in, children
from vecgpu.compiler.values.sparse import Sparse
from vecgpu.compiler.values.structure import Signature
from vecgpu.introspect.plain import MISSING, same

MAX_VARIANTS = 64

_RESULT = "result"
# In place of the contents of a cell that a path has not created.
ABSENT = Symbolic()


def join(trace: Trace, edges: list[Edge]) -> tuple[Flow, Value]:
    """The flow after a join, and the value that the paths bring to it."""
    if len(edges) == 1:
        return edges[0].flow, edges[0].value
    merged = Flow(facts=dict(edges[0].flow.facts))
    for edge in edges:
        edge.flow.slots[_RESULT] = edge.value
        merged.slots.update(edge.flow.slots)
        merged.invalidated.update(edge.flow.invalidated)
        merged.facts = dict(merged.facts.items() & edge.flow.facts.items())
    inferred_types: dict[Hashable, InferredType] = {}
    is_spoilt_unevenly = any(len(x.flow.invalidated) < len(merged.invalidated) for x in edges)
    differing = dict.fromkeys(key for edge in edges for key in _differing(edge.flow, merged))
    for key in differing:
        found = [(slot(trace, edge.flow, key), edge.flow) for edge in edges]
        found = [(value, flow) for value, flow in found if value is not ABSENT]
        if not all(same(value, found[0][0]) for value, _ in found):
            doomed = _invalidated_elsewhere(found, merged) if is_spoilt_unevenly else set()
            keeps_objects = trace.captures.keeps_objects or _are_old_instances(trace, key, edges)
            inferred = inferred_type_for(key, keeps_objects=keeps_objects and not doomed)
            inferred_types[key] = inferred
            for value, flow in found:
                inferred.absorb(value, flow)
            if doomed:
                inferred.copy_out(doomed)
            # What was absorbed before the contents were packed is frozen now.
            for value, flow in found if inferred.was_rearranged() else ():
                inferred.absorb(value, flow)
    aliases = Aliases(born_before=math.inf)
    aliases.update(inferred_types)
    targets = Targets(trace, inferred_types, aliases, merged)
    for edge in edges:
        targets.fill(edge)
    for key in inferred_types:
        if isinstance(contents := merged.slots[key], Sparse):
            merged.slots[key] = _with_known_flags(contents, key, edges)
    result = merged.slots.pop(_RESULT)
    if trace.captures.heap.arenas and _RESULT in inferred_types:
        _correlate(trace, result, inferred_types[_RESULT], edges, merged)
    return merged, result


def _differing(flow: Flow, merged: Flow) -> Iterable[Hashable]:
    """Without a loop in Python, since there are hundreds of slots and thousands of joins."""
    own = map(flow.slots.get, merged.slots, repeat(ABSENT))
    return compress(merged.slots, map(is_not, own, merged.slots.values()))


def _invalidated_elsewhere(found: list[tuple[Value, Flow]], merged: Flow) -> set[Cell]:
    """The cells in a slot that are invalidated only on paths on which it does not hold them."""
    held = [(x, flow) for value, flow in found for x in cells_in(value, flow)]
    spoilt = {x for x, flow in held if x in flow.invalidated}
    return {x for x, _ in held if x in merged.invalidated} - spoilt


def _with_known_flags(joined: Sparse, key: Hashable, edges: list[Edge]) -> Sparse:
    """Where a condition tells whether a key is there, that is its flag.

    A dict that is filled from `self.agents` is then known to have whichever agent that has.
    """
    found = [sparse.of(edge.flow.slots.get(key)) for edge in edges]
    if not all(found):
        return joined
    facts = [edge.flow.facts for edge in edges]
    decided = [x for x in facts[0] if {each.get(x) for each in facts} == {False, True}]

    def flag(new: sparse.Flag, *own: sparse.Flag) -> sparse.Flag:
        def serves(var: Var) -> bool:
            pairs = zip(own, facts, strict=True)
            return all(
                (x.var is var or known.get(x.var, 0) is known.get(var))
                if isinstance(x, Scalar)
                else x is known.get(var)
                for x, known in pairs
            )

        options = (*(x.var for x in own if isinstance(x, Scalar)), *decided)
        return (
            next((Scalar(var, bool) for var in options if serves(var)), new)
            if isinstance(new, Scalar)
            else new
        )

    columns = (x.over(joined.universe).present for x in found if x)
    return replace(joined, present=tuple(map(flag, joined.present, *columns)))


def _correlate(
    trace: Trace, result: Value, inferred: InferredType, edges: list[Edge], merged: Flow
) -> None:
    """What a test of the result implies, so that `if item.is_movable():` rules out some classes."""

    def imply(test: Var, truth: bool, when: Callable[[Edge], Iterable[Atom]]) -> None:
        possible = []
        for edge, condition in [(each, x) for each in edges for x in when(each)]:
            with temporarily(trace, flow=Flow(facts=dict(edge.flow.facts))):
                if trace.known(condition) in (None, truth):
                    if isinstance(condition, Var):
                        trace.assume(condition, truth)
                    possible.append(set(trace.flow.facts.items()))
        if possible:
            trace.implied[test, truth] = dict(set.intersection(*possible))
        else:
            merged.facts[test] = not truth

    def guards_of(key: Signature, edge: Edge) -> list[Atom]:
        return [g for g, x in cases_of(edge.value, edge.flow) if inferred.fitted(x)[0] == key]

    if isinstance(result, Union):
        for (guard, _), key in zip(result.cases, inferred.variants, strict=True):
            imply(guard, True, partial(guards_of, key))
    elif isinstance(result, Scalar) and all(kind_of(edge.value) is bool for edge in edges):
        for truth in (False, True):
            imply(result.var, truth, lambda edge: [storage.atom_of(edge.value)])


def _are_old_instances(trace: Trace, key: Hashable, edges: list[Edge]) -> bool:
    """Whether a local or a result is one of several objects, all of which every path knows."""
    if key != _RESULT and not (isinstance(key, tuple) and key[0] is not trace.captures.attributes):
        return False
    cases = [x for edge in edges for _, x in cases_of(edge.flow.slots.get(key), edge.flow)]
    return all(
        x is None or (isinstance(x, Instance) and all(x in edge.flow.slots for edge in edges))
        for x in cases
    )


def slot(trace: Trace, flow: Flow, key: Hashable) -> Value:
    """A slot's value on a path that may never have set it."""
    if key in flow.slots:
        return flow.slots[key]
    if not isinstance(key, tuple):
        return ABSENT
    namespace, name = key
    return trace.captures.attribute(name) if namespace is trace.captures.attributes else MISSING


class Targets:
    """Sets the slots of `flow` to new values that can hold anything that its types cover."""

    def __init__(
        self,
        trace: Trace,
        inferred_types: dict[Hashable, InferredType],
        aliases: Aliases,
        flow: Flow,
    ) -> None:
        self._trace = trace
        self._inferred_types = inferred_types
        self._flow = flow
        self._values: dict[Variant, Value] = {}
        self._in_parallel = False
        self._guards: dict[Variant, Var] = {}
        self._elements: dict[Variant, tuple[Var, ...]] = {}
        self._born = next(clock)
        for key, inferred in inferred_types.items():
            flow.slots[key] = self._create(inferred)
        cells = {v: cell for v, x in self._values.items() if v.varies and (cell := cell_of(x))}
        aliases.apply(cells, flow)
        self._origins: dict[Variant, list[Var]] = {}
        for v in cells if trace.origins else ():
            self._origins[v] = [Var(INT64) for _ in range(origins.width(v.signature, v.is_view))]
            origins.assign(self._values[v], self._origins[v])

    def fill(self, edge: Edge, in_parallel: bool = False) -> None:
        """Emit one path's moves. Around a loop the sources are targets too, so all read first."""
        trace = self._trace
        writes: list[ir.Statement] = []
        self._in_parallel = in_parallel
        current, trace.flow = trace.flow, Flow(dict(edge.flow.slots), dict(edge.flow.facts))
        with trace.inside(edge.moves):
            if trace.origins and self._origins and in_parallel:
                trace.origins.start_round()
            for key, inferred in self._inferred_types.items():
                value = slot(trace, edge.flow, key)
                if value is not ABSENT:
                    self._assign(inferred, value, writes)
        edge.moves += writes
        trace.flow = current

    def _create(self, inferred: InferredType) -> Value:
        variants = list(inferred.variants.values())
        if len(variants) > MAX_VARIANTS:
            return Unusable(f"This value can have more than {MAX_VARIANTS} types or layouts")
        for variant in variants:
            self._values[variant] = self._create_variant(variant)
        if len(variants) == 1:
            return self._values[variants[0]]
        self._guards.update({variant: Var(BOOL) for variant in variants})
        return Union(tuple((self._guards[v], self._values[v]) for v in variants))

    def _create_variant(self, variant: Variant) -> Value:
        if not variant.varies:
            return variant.only
        family, detail = variant.signature
        if rows := variant.rows:
            row_buffer = rows.row_buffer
            if not row_buffer or not row_buffer.holds(rows.schema, rows.bound):
                row_buffer = packed.new_row_buffer(self._trace, rows.schema, rows.bound)
            length = Var(INT64) if rows.length is None else np.int64(rows.length)
            return Packed(row_buffer, length, rows.bound)
        if family == "ref":
            return Ref(detail, Var(INT64))
        if family == "number" and variant.constant is not None and self._trace.captures.heap.arenas:
            # Such code passes whole grids around its loops, and needs to know their widths.
            variant.is_pinned = True
            return variant.constant
        if family == "number":
            return Scalar(Var(np.dtype(detail)), detail)
        if family == "array":
            dtype, shape = detail
            if math.prod(shape) > ir.SMALL_ARRAY:
                return storage.in_memory(dtype, shape)
            self._elements[variant] = tuple(Var(dtype) for _ in np.ndindex(shape))
            return storage.in_variables(self._flow, dtype, shape, self._elements[variant])
        parts = tuple(self._create(part) for part in variant.parts)
        return assembled(variant.signature, parts, self._flow)

    def _assign(self, inferred: InferredType, value: Value, writes: list[ir.Statement]) -> None:
        if len(inferred.variants) > MAX_VARIANTS:
            return
        trace = self._trace
        cases = [(guard, *inferred.fitted(x)) for guard, x in cases_of(value, trace.flow)]
        for variant in inferred.variants.values():
            matching = [(guard, case) for guard, key, case in cases if key == variant.signature]
            if variant in self._guards:
                self._move(self._guards[variant], trace.any(*(g for g, _ in matching)), writes)
            for guard, case in matching if variant.varies else ():
                if len(matching) > 1:
                    guarded = ir.If(trace.copy(guard))
                    self._assign_variant(variant, case, guarded.body)
                    writes.append(guarded)
                else:
                    self._assign_variant(variant, case, writes)

    def _assign_variant(self, variant: Variant, value: Value, writes: list[ir.Statement]) -> None:
        trace, target = self._trace, self._values[variant]
        if trace.origins and (numbers := self._origins.get(variant)):
            number, *view = trace.origins.of(value, len(numbers))
            number = trace.origins.carried(number, self._born) if self._in_parallel else number
            for var, atom in zip(numbers, (number, *view), strict=True):
                self._move(var, atom, writes)
        match target, value:
            case Scalar(var), _:
                self._move(var, storage.atom_of(value), writes)
            case Ref(_, var), Ref(_, handle):
                self._move(var, handle, writes)
            case Array(Buffer(memory=ir.Memory() as memory)), Array() as array:
                if array != target:
                    source = storage.copied(trace, array) if self._in_parallel else array
                    with trace.inside(writes):
                        storage.copy_into_memory(trace, source, memory)
            case Array(), Array() as array:
                for var, at in zip(self._elements[variant], np.ndindex(array.shape), strict=True):
                    self._move(var, storage.element(trace, array, at), writes)
            case Packed() as rows, _:
                self._assign_rows(rows, packed.dense(trace, value), writes)
            case _:
                for inferred, part in zip(variant.parts, children(value, trace.flow), strict=True):
                    self._assign(inferred, part, writes)

    def _assign_rows(self, target: Packed, contents: Value, writes: list[ir.Statement]) -> None:
        trace = self._trace
        if not isinstance(contents, Packed) or contents.row_buffer != target.row_buffer:
            source = packed.copied(trace, contents) if self._in_parallel else contents
            if isinstance(source, Packed):
                source = replace(source, length=trace.copy(source.length))
            with trace.inside(writes):
                packed.move_into(trace, target.row_buffer, source)
        if isinstance(target.length, Var):
            self._move(target.length, packed.length_of(contents), writes)

    def _move(self, target: Var, source: Atom, writes: list[ir.Statement]) -> None:
        if source is not target:
            if self._in_parallel and isinstance(source, Var):
                source = self._trace.copy(source)
            writes.append(ir.Compute(target, "copy", (source,)))
