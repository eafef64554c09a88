"""Reading and changing dicts. One that gains a run-time key becomes packed pairs."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

from vecgpu.compiler.diagnostics import NotConstant, Unsupported
from vecgpu.compiler.ir import Atom, Var
from vecgpu.compiler.objects import hashing, lists, operators, polyfills
from vecgpu.compiler.objects.operators import EQ, NE, Operands, Operator, check_hashable
from vecgpu.compiler.tracing import packed
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.flow import Namespace
from vecgpu.compiler.values.kinds import (
    DefaultDict,
    Dict,
    Entries,
    Packed,
    Scalar,
    Sequence,
    Value,
    is_number,
    kind_of,
    number,
)
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.introspect.plain import is_plain


def keys_of(trace: Trace, cell: Dict) -> tuple[Value, ...]:
    entries = trace.contents(cell)
    if not isinstance(entries, Entries):
        raise NotConstant("This dict's keys are not known at compile time")
    return entries.keys


def _at(trace: Trace, cell: Dict, key: Value, use: Callable[[Value, Atom, Value], Value]) -> Value:
    """Call `use` with the contents, the key's position in them or -1, and the key."""

    def run(contents: Value, wanted: Value) -> Value:
        if isinstance(contents, Entries):
            return use(contents, hashing.position(trace, contents.keys, wanted), wanted)
        check_hashable(trace, wanted)
        at = trace.call(polyfills.find_key, [lists.new(trace, contents), wanted], {})
        return use(contents, atom_of(at), wanted)

    return trace.dispatch(run, trace.contents(cell), key)


def _value(trace: Trace, contents: Value, at: Atom, to_write: bool = False) -> Value:
    if isinstance(contents, Packed):
        return packed.read(trace, contents, at)[1]
    return lists.row(trace, contents.values, at, to_write)


def has(trace: Trace, cell: Dict, key: Value) -> Value:
    return _at(trace, cell, key, lambda _, at, key: number(trace.op("le", 0, at), bool))


def lookup(
    trace: Trace, cell: Dict, key: Value, absent: Callable[[], Value], to_write: bool = False
) -> Value:
    """`cell[key]`, or `absent()`."""

    def use(contents: Value, at: Atom, _: Value) -> Value:
        found = partial(_value, trace, contents, at, to_write)
        return trace.branch(trace.op("lt", at, 0), absent, found)

    return _at(trace, cell, key, use)


def get(trace: Trace, cell: Dict, key: Value, to_write: bool = False) -> Value:
    def absent() -> Value:
        if not isinstance(cell, DefaultDict):
            return key_error(trace, key)
        default = trace.call(cell.default_factory or int, [], {})
        if cell.default_factory:
            put(trace, cell, key, default)
        return default

    return lookup(trace, cell, key, absent, to_write)


def key_error(trace: Trace, key: Value) -> Any:
    trace.throw(KeyError, repr(key) if is_plain(key) else "the key is not there")


def put(trace: Trace, cell: Dict, key: Value, value: Value, is_present: bool = False) -> None:
    def use(old: Value, at: Atom, wanted: Value) -> None:
        def replace() -> None:
            new: Value
            if isinstance(old, Packed):
                new = packed.replaced(trace, old, at, (packed.read(trace, old, at)[0], value))
            else:
                new = Entries(old.keys, lists.replaced(trace, old.values, at, value))
            trace.set_contents(cell, new)

        def add() -> None:
            new: Value
            if isinstance(old, Entries) and is_plain(wanted):
                new = Entries((*old.keys, wanted), (*old.values, value))
            else:
                end = packed.length_of(old)
                new = packed.inserted(trace, old, end, (wanted, value), cell.limit)
            trace.set_contents(cell, new)

        trace.branch(atom_of(False) if is_present else trace.op("lt", at, 0), add, replace)

    trace.will_write(cell)
    hashing.admit(trace, key)
    _at(trace, cell, key, use)


def pop(trace: Trace, cell: Dict, key: Value, absent: Callable[[], Value]) -> Value:
    def take(old: Value, at: Atom) -> Value:
        value = _value(trace, old, at)
        new: Value
        if isinstance(old, Entries) and not isinstance(at, Var):
            k = int(at)
            new = Entries(old.keys[:k] + old.keys[k + 1 :], old.values[:k] + old.values[k + 1 :])
        else:
            rows = old if isinstance(old, Packed) else packed.copied(trace, old)
            new = packed.deleted(trace, rows, at)
        trace.set_contents(cell, new)
        note_removal(trace, cell)
        return value

    def use(old: Value, at: Atom, _: Value) -> Value:
        return trace.branch(trace.op("lt", at, 0), absent, partial(take, old, at))

    trace.will_write(cell)
    return _at(trace, cell, key, use)


def note_removal(trace: Trace, cell: Dict) -> None:
    """Tell the dict's views, since a new key may bring its length back."""
    views = [key for key in trace.flow.slots if isinstance(key, tuple) and key[1] is cell]
    trace.flow.slots.update(dict.fromkeys(views, True))


def copied(trace: Trace, cell: Dict) -> Value:
    def run(contents: Value) -> Value:
        if isinstance(contents, Packed):
            return lists.like(trace, cell, packed.copied(trace, contents))
        return lists.like(trace, cell, Entries.of(contents.as_dict()))

    return lists.with_contents(trace, cell, run)


def view(
    trace: Trace, cell: Dict, item_for: Callable[[Value, Callable[[], Value]], Value]
) -> Sequence:
    """The dict's items in order. `item_for` gets a key, and a way to get its value."""
    length, start = lists.length(trace, cell), trace.contents(cell)
    has_lost_key = Namespace(), cell
    if not isinstance(start, Entries):
        trace.flow.slots[has_lost_key] = False

    def item(at: int | Scalar) -> Value:
        def run(contents: Value) -> Value:
            index = atom_of(at)
            if isinstance(contents, Packed):
                key = packed.read(trace, contents, index)[0]
            else:
                key = lists.row(trace, contents.keys, index)
            return item_for(key, partial(_value, trace, contents, index))

        verify()
        return lists.with_contents(trace, cell, run)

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

    return Sequence(length, item, verify, bound=lists.bound(trace, cell))


@operators.on_container.on(Dict)
def _compare(trace: Trace, cell: Dict, op: Operator, operands: Operands) -> Value:
    if op not in (EQ, NE) or any(type(x) is not Dict for x in operands):
        raise operators.unsupported(op, operands)
    are_ordered = all(kind_of(x) is OrderedDict for x in operands)
    polyfill = polyfills.same_in_order if are_ordered else polyfills.same_entries
    return operators.operate(trace, op, trace.call(polyfill, list(operands), {}), True)
