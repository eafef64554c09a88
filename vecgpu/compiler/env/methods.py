"""Traces a method or a property that only reads the state, such as `action_masks`.

It is part of the env's program, so whatever it takes as fixed is guarded as the step's is.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.env import layout
from vecgpu.compiler.env.state import store_state
from vecgpu.compiler.ir import BOOL, Memory
from vecgpu.compiler.objects.attributes import get_attribute
from vecgpu.compiler.syntax.calls import CALLABLES
from vecgpu.compiler.tracing.arenas import Retrace
from vecgpu.compiler.tracing.captures import BecomesState
from vecgpu.compiler.tracing.inferred_types import InferredType
from vecgpu.compiler.tracing.storage import MAX_LOCAL_BYTES
from vecgpu.compiler.tracing.trace import Trace, Unreachable, temporarily
from vecgpu.compiler.values.heap import BecomesReferenced
from vecgpu.compiler.values.kinds import Bounded, Cell, Value, clock, number
from vecgpu.compiler.values.signatures import cases_of, cell_of, cells_in, children, signature
from vecgpu.compiler.values.structure import Signature
from vecgpu.core.lookup import Lookup
from vecgpu.introspect.plain import is_plain, same

# Whether the latest method ran to its end. One that faults changes nothing, so Python takes over.
FINISHED = Memory("state", ("<methods>", "finished"), BOOL)

_IMMUTABLE = ("number", "tuple", "constant", "numeral")
_DATA = (*_IMMUTABLE, "array", "list", "deque", "dict", "entries", "packed")
_CHANGES = "It changes something"


@dataclass
class Method:
    lookup: Lookup
    body: list[ir.Statement]
    # Where it leaves a new value, or the name of the state that it returns itself.
    result: layout.Slot | str
    # Whether that value stands for an array: it is a larger one, and the lengths to cut it to.
    is_cut: bool

    @property
    def columns(self) -> list[Memory]:
        own = () if isinstance(self.result, str) else layout.columns(self.result)
        return list(dict.fromkeys([FINISHED, *own]))


def trace_method(trace: Trace, lookup: Lookup, state: dict[str, Value], position: int) -> Method:
    """`state` is what the trace has loaded."""
    start, clocks = next(clock), dict(trace.captures.clocks)
    trace.block.insert(0, ir.Store(FINISHED, np.int64(0), np.False_))
    try:
        # Nobody has agreed that a `print` in it is dropped.
        with temporarily(trace.captures, has_opted_in=False):
            value = _answer(trace, lookup)
    except (BecomesReferenced, BecomesState, Retrace, Unreachable):
        raise Unsupported("It changes something, or never returns") from None
    _check_state_kept(trace, state, start)
    if trace.captures.clocks != clocks or _has_effects(trace.block[1:]):
        raise Unsupported(_CHANGES)
    is_cut = isinstance(value, Bounded)
    if isinstance(value, Bounded):
        value = (
            value.capacity,
            *(number(x, int) if isinstance(x, ir.Var) else x for x in value.lengths),
        )
    is_mutable = any(cells_in(value, trace.flow))
    own = [name for name, held in state.items() if is_mutable and same(held, value)]
    result = own[0] if own else _stored(trace, value, f"<result {position}>", start)
    trace.store(FINISHED, 0, np.True_)
    body = ir.without_dead_code(trace.block)
    if ir.local_bytes(body) > MAX_LOCAL_BYTES:
        raise Unsupported("Its temporary arrays are too large")
    return Method(lookup, body, result, is_cut)


def _answer(trace: Trace, lookup: Lookup) -> Value:
    def used(found: Value) -> Value:
        is_method = isinstance(found, CALLABLES) or callable(found)
        if lookup.use == "call" or (lookup.use == "either" and is_method):
            return trace.call(found, list(lookup.args), dict(lookup.kwargs))
        return found

    find = get_attribute(trace, trace.captures.outermost, "get_wrapper_attr")
    return trace.dispatch(used, trace.call(find, [lookup.name], {}))


def _check_state_kept(trace: Trace, state: dict[str, Value], start: int) -> None:
    for key, value in trace.flow.slots.items():
        is_attribute = isinstance(key, tuple) and key[0] is trace.captures.attributes
        if is_attribute and not (key[1] in state and same(value, state[key[1]])):  # type: ignore[index]
            raise Unsupported(_CHANGES)
    if not all(_is_new(cell, start) for cell in trace.mutated):
        raise Unsupported(_CHANGES)


def _has_effects(body: list[ir.Statement]) -> bool:
    return any(
        isinstance(x, ir.Draw) or (isinstance(x, ir.Store) and x.memory.role != "local")
        for x in ir.walk(body)
    )


def _is_new(cell: Cell, start: int) -> bool:
    return all(each.born > start for each in (cell, *cell.may_alias))


def _stored(trace: Trace, value: Value, name: str, start: int) -> layout.Slot:
    """Columns keep no identities, so no part may have a second name."""
    for cell in cells_in(value, trace.flow):
        trace.check_fresh(cell)
        if not _is_new(cell, start):
            raise Unsupported("It returns a part of the env")
    _distinct_cells(trace, value)
    inferred = InferredType(always_varies=True)
    inferred.absorb(value, trace.flow)
    if not all(_is_data(key, families) for key, families in _signatures(inferred)):
        raise Unsupported("It returns something other than numbers, arrays and their containers")
    for variant in inferred.all_variants():
        variant.is_linked = False
    slot = layout.lay_out(name, inferred)
    with temporarily(trace, origins=None):
        store_state(trace, [(slot, value)])
    return slot


def _distinct_cells(trace: Trace, value: Value) -> set[Cell]:
    """The cases of a union may share cells, but no two parts of one case."""
    found: set[Cell] = set()
    for _, case in cases_of(value, trace.flow):
        own = set(filter(None, [cell_of(case)]))
        for part in children(case, trace.flow):
            cells = _distinct_cells(trace, part)
            if any(x in own for cell in cells for x in (cell, *cell.may_alias)):
                raise Unsupported("It returns one object in two places")
            own |= cells
        if signature(case).family == "object":
            raise Unsupported("It returns an object")
        found |= own
    return found


def _signatures(inferred: InferredType) -> Iterator[tuple[Signature, tuple[str, ...]]]:
    """Each with the families that it may be of."""
    for variant in inferred.all_variants():
        yield variant.signature, _DATA
        for schema in variant.rows.schema.nested() if variant.rows else ():
            yield from ((key, _IMMUTABLE) for key, _ in schema.cases)


def _is_data(key: Signature, families: tuple[str, ...]) -> bool:
    if key.family == "constant":
        return is_plain(key.detail[1]) and not callable(key.detail[1])
    return key.family in families and (key.family != "entries" or is_plain(tuple(key.detail)))
