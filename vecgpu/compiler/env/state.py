"""The env's state: which types it takes, loading it as a call starts and storing it at the end."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import repeat
from typing import Any

import numpy as np

from vecgpu.compiler.env.layout import Case, Slot, columns, purpose
from vecgpu.compiler.ir import INT64, SMALL_ARRAY, Atom, Memory
from vecgpu.compiler.tracing import fields, origins, packed, storage
from vecgpu.compiler.tracing.inferred_types import Aliases, InferredType, Variant
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.flow import NO_FLOW
from vecgpu.compiler.values.heap import Heap
from vecgpu.compiler.values.kinds import (
    Array,
    Cell,
    Owner,
    Packed,
    Ref,
    Union,
    Unusable,
    Value,
    is_number,
    number,
)
from vecgpu.compiler.values.signatures import assembled, cell_of, children
from vecgpu.compiler.values.sparse import NOTHING, Sparse
from vecgpu.compiler.values.structure import LOCAL_CAPACITY, RowBuffer
from vecgpu.core.batch import EXACT_IN_FLOAT
from vecgpu.introspect.plain import GENERATOR

GROWTH = 4

_MUTABLE = ("array", "list", "deque", "set", "dict", "instance")
_OLD_GENERATOR = Unusable(
    "This keeps or uses `self.np_random` as it was before `reset`, and a seed replaces it"
)


@dataclass
class Phase:
    """What the state can be at one point of an env's life."""

    inferred_types: dict[Hashable, InferredType] = field(default_factory=dict)
    aliases: Aliases = field(default_factory=lambda: Aliases(born_before=0))
    # Attributes whose Python values had aliases when they were stored, and in which families.
    aliased: set[tuple[str, str]] = field(default_factory=set)

    def inferred(self, name: str) -> InferredType:
        return self.inferred_types.setdefault(name, InferredType(always_varies=True))

    def variants(self) -> list[Variant]:
        return [x for inferred in self.inferred_types.values() for x in inferred.all_variants()]

    def copy(self) -> Phase:
        phase = Phase({name: inferred.copy() for name, inferred in self.inferred_types.items()})
        phase.aliased = set(self.aliased)
        # Links that an earlier kernel made are still in the state.
        new = dict(zip(self.variants(), phase.variants(), strict=True))
        stand_in = cache(lambda description: Cell(owner=Owner(description)))
        for one, other in self.aliases.pairs:
            if one in new and isinstance(other, Cell):
                owner = other.owner or Owner("an object from before the call")
                phase.aliases.pairs.add((new[one], stand_in(owner.description)))
            elif one in new and other in new:
                phase.aliases.pairs.add((new[one], new[other]))
        for name, family in self.aliased:
            shared = stand_in(f"an object that `self.{name}` shares with another name")
            variants = phase.inferred_types[name].all_variants()
            # Where aliases are concerned, a `defaultdict` or a `Counter` is a dict.
            alike = ("dict", "defaultdict") if family == "dict" else (family,)
            phase.aliases.pairs.update((v, shared) for v in variants if v.signature.family in alike)
        return phase


@dataclass
class StateTypes:
    """`reset` may start from anything `stored`. `step` starts only from what is `running`."""

    stored: Phase = field(default_factory=Phase)
    running: Phase = field(default_factory=Phase)
    # What is set aside for a temporary container, if no bound is proved.
    capacity: int = LOCAL_CAPACITY
    # What state may be another name for, by number.
    anchors: dict[int, origins.Anchor] = field(default_factory=dict)
    heap: Heap = field(default_factory=Heap)

    def copy(self) -> StateTypes:
        stored, running = self.stored.copy(), self.running.copy()
        return StateTypes(stored, running, self.capacity, dict(self.anchors), self.heap.copy())

    def with_more_capacity(self, name: str, factor: int = GROWTH) -> StateTypes:
        """For an attribute's containers, or for temporary ones if the name is empty."""
        types = self.copy()
        if types.heap.enlarge(name, factor):
            return types
        for rows in types.stored.inferred(name).all_rows() if name else ():
            rows.capacity *= factor
        types.capacity *= 1 if name else factor
        return types

    def admit(
        self, name: str, values: Iterable[Any], is_running: bool, is_aliased: bool | Iterable[str]
    ) -> bool:
        """Widen the types to cover Python values. Says whether the kernel must be compiled again.

        `is_aliased` can name the families of the parts that are.
        """
        families = _MUTABLE if is_aliased is True else is_aliased or ()
        aliased = {(name, family) for family in families}
        values = list({_likeness(value): value for value in values}.values())
        widened = fields.admit(self.heap, name, values)
        for phase in (self.stored, self.running) if is_running else (self.stored,):
            inferred = phase.inferred(name)
            widened |= sum(inferred.absorb(value, NO_FLOW) for value in values) > 0
            widened |= not aliased <= phase.aliased
            phase.aliased |= aliased
        return widened


def _likeness(value: Any) -> object:
    """Equal for values that are sure to widen a type alike. Each copy may bring its own."""
    if type(value) is np.ndarray and value.base is None and value.dtype.kind in "biuf":
        return value.dtype, value.shape, value.strides
    return (type(value),) if isinstance(value, float) else id(value)


class Loader:
    """`pins` makes constants of the integers that never change, since a shape may need one."""

    def __init__(self, trace: Trace, pins: bool = False, may_reseed: bool = False) -> None:
        self._trace = trace
        self._pins = pins
        self._may_reseed = may_reseed
        self.cells: dict[Variant, Cell] = {}

    def load(self, slot: Slot, inferred: InferredType, is_live: Atom = np.True_) -> Value:
        """The value in a slot, which is one of the inferred type's variants."""
        trace = self._trace
        inferred.follow(case.signature for case in slot.cases)
        if not inferred.variants:
            return NOTHING
        variants = {slot.index_of(key): variant for key, variant in inferred.variants.items()}
        values = {
            at: self._case(slot.cases[at], variant, trace.all(is_live, self._has(slot, at)))
            for at, variant in variants.items()
        }
        if len(values) == 1:
            return values.popitem()[1]
        assert slot.tag is not None
        tag = trace.cast(trace.load(slot.tag), INT64)
        guards = {at: trace.op("eq", tag, at) for at in values}
        for at in values:
            case, instead = slot.cases[at], slot.fraction_case(slot.cases[at])
            if instead in guards and instead is not None and case.column:
                stored = trace.load(case.column, case.offset)
                is_fraction = trace.op("ne", trace.op("trunc", stored), stored)
                has_fraction = trace.all(guards[at], is_fraction)
                guards[at] = trace.all(guards[at], trace.negate(has_fraction))
                guards[instead] = trace.any(guards[instead], has_fraction)
        return Union(tuple((trace.copy(guards[at]), values[at]) for at in values))

    def _has(self, slot: Slot, at: int) -> Atom:
        if not self._pins or slot.tag is None:
            return np.True_
        return self._trace.op("eq", self._trace.load(slot.tag), at)

    def _case(self, case: Case, variant: Variant, is_live: Atom) -> Value:
        trace, (family, detail) = self._trace, case.signature
        if family in ("constant", "object"):
            return _OLD_GENERATOR if case.only is GENERATOR and self._may_reseed else case.only
        if case.column and case.row_buffer:
            length = trace.load(case.column) if case.length is None else np.int64(case.length)
            return Packed(case.row_buffer, length, case.bound)
        if case.column and family == "ref":
            return Ref(detail, trace.load(case.column))
        if case.column and family == "number":
            kind: type = detail
            stored = trace.cast(trace.load(case.column, case.offset), np.dtype(kind))
            if not self._pins or variant.constant is None:
                return number(stored, kind)
            variant.is_pinned = True
            is_other = trace.all(is_live, trace.op("ne", stored, variant.constant))
            trace.fault_if(is_other, ValueError, "state that the kernel takes as fixed was written")
            return variant.constant
        if case.column:
            value: Value = self._array(case.column, case.offset, *detail)
        else:
            # The columns of a key that is not there hold anything.
            is_live = np.False_ if family == "sparse" else is_live
            parts = tuple(map(partial(self.load, is_live=is_live), case.parts, variant.parts))
            value = assembled(case.signature, parts, trace.flow)
        if cell := cell_of(value):
            self.cells[variant] = cell
        if case.origin:
            origins.assign(value, [trace.load(case.origin, at) for at in range(case.origin.size)])
        return value

    def _array(
        self, column: Memory, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...]
    ) -> Array:
        trace, home = self._trace, storage.over(column, shape, offset)
        if home.size > SMALL_ARRAY and dtype == column.dtype:
            return home
        read = partial(storage.element, trace, home)
        return storage.build(trace, dtype, shape, lambda index: trace.cast(read(index), dtype))


def store_state(trace: Trace, values: list[tuple[Slot, Value]]) -> None:
    """Write attributes back. Large arrays may be views of one another's columns, so all are
    set aside before any is overwritten."""
    arrays: dict[Case, Array] = {}
    rows: dict[Case, RowBuffer] = {}

    def set_aside(case: Case, value: Value) -> None:
        if case.row_buffer and _are_rows_elsewhere(case, value):
            blank = packed.new_row_buffer(trace, case.row_buffer.schema, case.bound)
            packed.move_into(trace, rows.setdefault(case, blank), value)
        elif isinstance(value, Array) and _is_array_elsewhere(case, value):
            aside = arrays.setdefault(case, storage.in_memory(value.dtype, value.shape))
            storage.fill(trace, aside, partial(storage.element, trace, value))

    def write(case: Case, value: Value) -> None:
        assert case.column is not None
        if case.row_buffer:
            if isinstance(value, Packed) and _are_rows_elsewhere(case, value):
                value = replace(value, row_buffer=rows[case])
            packed.move_into(trace, case.row_buffer, value)
            trace.store(case.column, 0, packed.length_of(value))
        elif isinstance(value, Ref):
            trace.store(case.column, 0, value.handle)
        elif not isinstance(value, Array):
            trace.store(
                case.column, case.offset, _stored(trace, case.column, storage.atom_of(value))
            )
        elif not _is_at_home(case, value):
            source = arrays[case] if _is_array_elsewhere(case, value) else value
            column, read = case.column, partial(storage.element, trace, source)
            target = storage.over(column, source.shape, case.offset)
            storage.fill(trace, target, lambda index: _stored(trace, column, read(index)))

    for slot, value in values:
        if any(x.size > SMALL_ARRAY or purpose(x) == "length" for x in columns(slot)):
            _visit(trace, slot, value, set_aside, with_tags=False)
    for slot, value in values:
        _visit(trace, slot, value, write, with_tags=True)
    if trace.origins:
        trace.origins.finish()


def _is_at_home(case: Case, array: Array) -> bool:
    return array.buffer.memory == case.column and array.contiguous and array.offset == case.offset


def _is_array_elsewhere(case: Case, array: Array) -> bool:
    memory = array.buffer.memory
    return memory is not None and memory.role == "state" and not _is_at_home(case, array)


def _are_rows_elsewhere(case: Case, value: Value) -> bool:
    if not isinstance(value, Packed) or value.row_buffer == case.row_buffer:
        return False
    return any(column.role == "state" for column in value.row_buffer.columns)


def _visit(
    trace: Trace, slot: Slot, value: Value, leaf: Callable[[Case, Value], None], with_tags: bool
) -> None:
    def run(chosen: Value) -> None:
        index, chosen = slot.place(chosen)
        case = slot.cases[index]
        if slot.tag and with_tags:
            trace.store(slot.tag, 0, np.uint8(index))
        if case.origin and with_tags and trace.origins:
            trace.origins.store(case.origin, chosen)
        if case.column:
            leaf(case, packed.dense(trace, chosen))
            return
        parts = zip(case.parts, children(chosen, trace.flow), strict=True)
        flags = (True, True, *chosen.present) if isinstance(chosen, Sparse) else repeat(True)
        for (part, item), is_there in zip(parts, flags, strict=False):
            visit = partial(_visit, trace, part, item, leaf, with_tags)
            trace.branch(storage.atom_of(is_number(item) or is_there), visit, lambda: None)

    trace.dispatch(run, value)


def _stored(trace: Trace, column: Memory, atom: Atom) -> Atom:
    if column.dtype.kind == "f" and atom.dtype.kind in "iu" and atom.dtype.itemsize == 8:
        low = -EXACT_IN_FLOAT if atom.dtype.kind == "i" else 0
        message = "state that mixes ints with floats holds ints only up to 2**53"
        trace.fault_if(trace.outside_range(atom, low, EXACT_IN_FLOAT), OverflowError, message)
    return trace.cast(atom, column.dtype)
