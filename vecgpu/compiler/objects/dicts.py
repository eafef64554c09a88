"""Reading and changing dicts. One that gains a run-time key becomes packed pairs."""

from __future__ import annotations

import operator
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NoReturn, cast

from vecgpu.compiler.diagnostics import NotConstant, Unsupported
from vecgpu.compiler.ir import Atom, Var
from vecgpu.compiler.objects import hashing, iteration, lists, operators, polyfills, subscripts
from vecgpu.compiler.objects.operators import EQ, NE, Operands, Operator, check_hashable
from vecgpu.compiler.tracing import packed, sparse
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Case, Trace
from vecgpu.compiler.values.flow import Namespace
from vecgpu.compiler.values.kinds import (
    DefaultDict,
    Dict,
    Entries,
    Integer,
    Keywords,
    List,
    Packed,
    Sequence,
    Value,
    is_number,
    kind_of,
    number,
)
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.compiler.values.sparse import MAX_KEYS, Key, Sparse, is_key
from vecgpu.introspect.plain import is_plain

Pairs = Entries | Packed | Sparse
Reader = Callable[[Trace, Pairs, Atom], Value]


def keywords(trace: Trace, value: Value) -> Keywords:
    """The arguments that `**value` gives."""
    if not isinstance(value, Dict):
        raise NotConstant("The keywords of a call must be known at compile time")
    if not isinstance(entries := trace.contents(value), Entries):
        raise NotConstant("This dict's keys are not known at compile time")
    return entries.as_dict()


def _at(trace: Trace, cell: Dict, key: Value, use: Callable[[Pairs, Atom, Value], Value]) -> Value:
    """Call `use` with the contents, the key's position in them or -1, and the key."""

    def run(contents: Pairs, wanted: Value) -> Value:
        if isinstance(contents, Entries):
            return use(contents, hashing.position(trace, contents.keys, wanted), wanted)
        if isinstance(contents, Sparse):
            return _by_key(trace, contents, wanted, partial(use, contents))
        check_hashable(trace, wanted)
        at = trace.call(polyfills.find_member, [trace.new(List(), contents), wanted, True], {})
        return use(contents, atom_of(at), wanted)

    return trace.dispatch(run, trace.contents(cell), key)


def _by_key(
    trace: Trace, contents: Sparse, wanted: Value, use: Callable[[Atom, Value], Value]
) -> Value:
    """`use` gets a position that is a constant: that among all the keys, or -1."""

    def found(at: int) -> Value:
        there, absent = (partial(use, atom_of(x), wanted) for x in (at, -1))
        return trace.branch(atom_of(contents.present[at]), there, absent)

    place, unknown = (
        hashing.position(trace, contents.keys, wanted),
        partial(use, atom_of(-1), wanted),
    )
    if not isinstance(place, Var):
        return found(int(place)) if int(place) >= 0 else unknown()
    cases: list[Case] = [
        (partial(trace.op, "eq", place, at), partial(found, at)) for at in range(len(contents.keys))
    ]
    return trace.switch(cases, unknown)


def _read(
    trace: Trace, contents: Pairs, at: Atom, is_key: bool = False, to_write: bool = False
) -> Value:
    """The value, or the key, at a position."""
    if isinstance(contents, Entries | Sparse):
        return lists.row(trace, contents.keys if is_key else contents.values or (), at, to_write)
    pair = packed.read(trace, contents, at)
    assert isinstance(pair, tuple)
    return pair[0 if is_key else 1]


@subscripts.searcher.on(Dict)
def _has(trace: Trace, cell: Dict, wanted: Value) -> Value:
    if isinstance(contents := trace.contents(cell), Sparse) and is_plain(wanted):
        return number(sparse.has(trace, contents, wanted), bool)
    return _at(trace, cell, wanted, lambda _, at, key: number(trace.op("le", 0, at), bool))


def lookup(
    trace: Trace, cell: Dict, key: Value, absent: Callable[[], Value], read: Reader = _read
) -> Value:
    """`cell[key]`, or `absent()`."""

    def use(contents: Pairs, at: Atom, _: Value) -> Value:
        return trace.branch(trace.op("lt", at, 0), absent, partial(read, trace, contents, at))

    return _at(trace, cell, key, use)


@subscripts.getter.on(Dict)
def _get(trace: Trace, cell: Dict, key: Value, to_write: bool) -> Value:
    def absent() -> Value:
        if not isinstance(cell, DefaultDict):
            key_error(trace, key)
        default = trace.call(cell.default_factory or int, [], {})
        if cell.default_factory:
            put(trace, cell, key, default)
        return default

    return lookup(trace, cell, key, absent, partial(_read, to_write=to_write))


def key_error(trace: Trace, key: Value) -> NoReturn:
    trace.throw(KeyError, repr(key) if is_plain(key) else "the key is not there")


@subscripts.setter.on(Dict)
def put(trace: Trace, cell: Dict, key: Value, value: Value, was_read: bool = False) -> None:
    def use(old: Pairs, at: Atom, wanted: Value) -> None:
        def overwrite() -> None:
            new: Value
            if isinstance(old, Packed):
                new = packed.replaced(trace, old, at, (_read(trace, old, at, is_key=True), value))
            else:
                new = replace(old, values=lists.replaced(trace, old.values or (), at, value))
            trace.set_contents(cell, new)

        def add() -> None:
            new: Value
            if isinstance(old, Entries) and is_plain(wanted):
                new = Entries((*old.keys, wanted), (*old.values, value))
            else:
                rows = packed.dense(trace, old)
                end = packed.length_of(rows)
                new = packed.inserted(trace, rows, end, (wanted, value), cell.limit)
            trace.set_contents(cell, new)

        if is_present and not isinstance(at, Var) and int(at) < 0:
            key_error(trace, wanted)
        trace.branch(atom_of(False) if is_present else trace.op("lt", at, 0), add, overwrite)

    is_present = was_read and not isinstance(cell, DefaultDict)
    trace.will_write(cell)
    if type(key) is str:
        trace.captures.stored_at.setdefault(key, []).append((value, tuple(trace.stack)))
    hashing.admit(trace, key)

    def run(old: Pairs, wanted: Value) -> None:
        if isinstance(old, Sparse) and _can_add(old, wanted) and not is_present:
            trace.set_contents(cell, sparse.with_key(trace, old, cast(Key, wanted), value))
        else:
            _at(trace, cell, wanted, use)

    trace.dispatch(run, trace.contents(cell), key)


def _can_add(contents: Sparse, key: Value) -> bool:
    return is_key(key, is_dict=True) and (key in contents.keys or len(contents.keys) < MAX_KEYS)


def pop(trace: Trace, cell: Dict, key: Value, absent: Callable[[], Value]) -> Value:
    def take(trace: Trace, old: Pairs, at: Atom) -> Value:
        value = _read(trace, old, at)
        new: Value
        if isinstance(old, Entries) and not isinstance(at, Var):
            k = int(at)
            new = Entries(old.keys[:k] + old.keys[k + 1 :], old.values[:k] + old.values[k + 1 :])
        elif isinstance(old, Sparse):
            new = sparse.without(trace, old, [(atom_of(True), old.keys[int(cast(int, at))])])
        else:
            rows = old if isinstance(old, Packed) else packed.copied(trace, old)
            new = packed.deleted(trace, rows, at)
        trace.set_contents(cell, new)
        note_removal(trace, cell)
        return value

    trace.will_write(cell)
    return lookup(trace, cell, key, absent, take)


@subscripts.deleter.on(Dict)
def _delete(trace: Trace, cell: Dict, key: Value) -> None:
    pop(trace, cell, key, lambda: None if cell.kind is Counter else key_error(trace, key))


def note_removal(trace: Trace, cell: Dict) -> None:
    """Tell the dict's views, since a new key may bring its length back."""
    views = [key for key in trace.flow.slots if isinstance(key, tuple) and key[1] is cell]
    trace.flow.slots.update(dict.fromkeys(views, True))


@iteration.as_sequence.on(Dict)
def _keys(trace: Trace, cell: Dict) -> Sequence:
    return view(trace, cell, lambda key, _: key)


def view(
    trace: Trace, cell: Dict, item_for: Callable[[Value, Callable[[], Value]], Value]
) -> Sequence:
    """The dict's items in order. `item_for` gets a key, and a way to get its value."""
    length, start = lists.length(trace, cell), trace.contents(cell)
    has_lost_key = Namespace(), cell
    if not isinstance(start, Entries):
        trace.flow.slots[has_lost_key] = False

    def item(at: Integer) -> Value:
        def run(contents: Pairs) -> Value:
            if isinstance(contents, Sparse):
                return sparse.sweep(trace, contents, item_of).item(at)
            key = _read(trace, contents, atom_of(at), is_key=True)
            return item_for(key, partial(_read, trace, contents, atom_of(at)))

        verify()
        return trace.dispatch(run, trace.contents(cell))

    def verify() -> None:
        if isinstance(start, Entries):
            if getattr(trace.contents(cell), "keys", None) != start.keys:
                raise Unsupported("This dict changes its keys while it is iterated over")
        else:
            is_resized = trace.op("ne", atom_of(lists.length(trace, cell)), atom_of(length))
            trace.fault_if(is_resized, RuntimeError, "dictionary changed size during iteration")
            cases = cases_of(trace.flow.slots.get(has_lost_key), trace.flow)
            is_changed = trace.any(*(trace.all(g, atom_of(x)) for g, x in cases if is_number(x)))
            trace.fault_if(is_changed, RuntimeError, "dictionary keys changed during iteration")

    def item_of(key: Value) -> Value:
        verify()
        return item_for(key, partial(lookup, trace, cell, key, partial(key_error, trace, key)))

    if isinstance(start, Sparse):
        return replace(sparse.sweep(trace, start, item_of), verify=verify)
    return Sequence(length, item, verify, bound=lists.bound(trace, cell))


@operators.on_container.on(Dict)
def _operate(trace: Trace, cell: Dict, op: Operator, operands: Operands) -> Value:
    if op[0] is operator.or_ and all(kind_of(x) is dict for x in operands):
        return trace.call(polyfills.merged, list(operands), {})
    if op in (operators.LT, operators.GT) and all(kind_of(x) is dict for x in operands):
        trace.throw(TypeError, "dicts have no order")  # as at the end of a heap's tuples
    if op not in (EQ, NE) or any(type(x) is not Dict for x in operands):
        raise operators.unsupported(op, operands)
    are_ordered = all(kind_of(x) is OrderedDict for x in operands)
    polyfill = polyfills.same_in_order if are_ordered else polyfills.same_entries
    return operators.operate(trace, op, trace.call(polyfill, list(operands), {}), True)
