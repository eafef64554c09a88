"""Traces a method or a property of the env, such as `action_masks`.

It is part of the env's program, so whatever it takes as fixed is guarded as the step's is.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.env import layout
from vecgpu.compiler.env.state import store_state
from vecgpu.compiler.ir import BOOL, Memory
from vecgpu.compiler.objects.attributes import get_attribute
from vecgpu.compiler.syntax.calls import CALLABLES
from vecgpu.compiler.tracing.arenas import Retrace
from vecgpu.compiler.tracing.inferred_types import InferredType
from vecgpu.compiler.tracing.storage import MAX_LOCAL_BYTES
from vecgpu.compiler.tracing.trace import Trace, Unreachable, temporarily
from vecgpu.compiler.values.heap import BecomesReferenced, BecomesValues
from vecgpu.compiler.values.kinds import Bounded, Cell, Value, clock, number
from vecgpu.compiler.values.signatures import cases_of, cell_of, cells_in, children, signature
from vecgpu.compiler.values.structure import Signature
from vecgpu.core.lookup import Lookup
from vecgpu.introspect.plain import is_plain, same

# Whether the latest method ran to its end. If not, Python makes the call.
FINISHED = Memory("state", ("<methods>", "finished"), BOOL)

_IMMUTABLE = ("number", "tuple", "constant", "numeral")
_DATA = (*_IMMUTABLE, "array", "list", "deque", "dict", "entries", "sparse", "packed")


@dataclass
class Method:
    lookup: Lookup
    body: list[ir.Statement]
    # Where it leaves a new value, or the name of the state that it returns itself.
    result: layout.Slot | str
    # Whether that value stands for an array: it is a larger one, and the lengths to cut it to.
    is_cut: bool

    @cached_property
    def written(self) -> list[Memory]:
        """The columns of the state that it may change."""
        return [column for column in _stored_to(self.body) if column not in self.columns]

    @cached_property
    def columns(self) -> list[Memory]:
        own = () if isinstance(self.result, str) else layout.columns(self.result)
        return list(dict.fromkeys([FINISHED, *own]))


class MethodCall:
    """Calls it, on a trace that has just loaded the state."""

    def __init__(self, trace: Trace, lookup: Lookup) -> None:
        self._trace, self._lookup, self._start = trace, lookup, next(clock)
        captures, clocks = trace.captures, dict(trace.captures.clocks)
        try:
            # Nobody has agreed that a `print` in it is dropped.
            with temporarily(captures, has_opted_in=False):
                self._value = _answer(trace, lookup)
        except (BecomesReferenced, BecomesValues, Retrace, Unreachable):
            raise Unsupported("It needs more objects by reference, or never returns") from None
        if captures.clocks != clocks or any(isinstance(x, ir.Draw) for x in ir.walk(trace.block)):
            raise Unsupported("It draws a number, or reads a clock")
        # As the method leaves it.
        self.state: dict[str, Value] = {
            key[1]: value
            for key, value in trace.flow.slots.items()
            if isinstance(key, tuple) and key[0] is captures.attributes
        }

    def finish(self, changed: dict[str, layout.Slot], position: int) -> Method:
        """Store its result, and then the state that it has changed."""
        trace, value, state = self._trace, self._value, self.state
        own_columns = {column for slot in changed.values() for column in layout.columns(slot)}
        if not own_columns.issuperset(_stored_to(trace.block)):
            raise Unsupported("It changes something other than the env's attributes")
        is_cut = isinstance(value, Bounded)
        if isinstance(value, Bounded):
            lengths = (number(x, int) if isinstance(x, ir.Var) else x for x in value.lengths)
            value = value.capacity, *lengths
        is_mutable = any(cells_in(value, trace.flow))
        own = [name for name, held in state.items() if is_mutable and same(held, value)]
        name = f"<result {position}>"
        result = own[0] if own else _stored(trace, value, name, state, self._start)
        if changed:
            store_state(trace, [(slot, state[name]) for name, slot in changed.items()])
        trace.store(FINISHED, 0, np.True_)
        body = ir.without_dead_code([ir.Store(FINISHED, np.int64(0), np.False_), *trace.block])
        if ir.local_bytes(body) > MAX_LOCAL_BYTES:
            raise Unsupported("Its temporary arrays are too large")
        return Method(self._lookup, body, result, is_cut)


def _answer(trace: Trace, lookup: Lookup) -> Value:
    def used(found: Value) -> Value:
        is_method = isinstance(found, CALLABLES) or callable(found)
        if lookup.use == "call" or (lookup.use == "either" and is_method):
            return trace.call(found, list(lookup.args), dict(lookup.kwargs))
        return found

    find = get_attribute(trace, trace.captures.outermost, "get_wrapper_attr")
    return trace.dispatch(used, trace.call(find, [lookup.name], {}))


def _stored_to(body: list[ir.Statement]) -> list[Memory]:
    stores = (x for x in ir.walk(body) if isinstance(x, ir.Store) and x.memory.role != "local")
    return list(dict.fromkeys(store.memory for store in stores))


def _stored(
    trace: Trace, value: Value, name: str, state: dict[str, Value], start: int
) -> layout.Slot:
    """Columns keep no identities, so no part may have a second name."""
    kept = {cell for held in state.values() for cell in cells_in(held, trace.flow)}
    for cell in cells_in(value, trace.flow):
        trace.check_fresh(cell)
        if any(x in kept or x.born < start for x in (cell, *cell.may_alias)):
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
