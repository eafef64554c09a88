"""`container[key]`, for reading and writing, and `key in container`."""

from __future__ import annotations

from functools import partial

import numpy as np
from gymnasium import spaces

from vecgpu.compiler import arrays, attributes, calls, indexing, storage
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.forms import forced
from vecgpu.compiler.indexing import checked_index
from vecgpu.compiler.ir import SMALL_ARRAY, Atom, Var
from vecgpu.compiler.operators import EQ, matches, operate, truth
from vecgpu.compiler.storage import atom_of
from vecgpu.compiler.trace import Case, Trace
from vecgpu.compiler.values import (
    Array,
    Dict,
    Entries,
    List,
    Union,
    Value,
    describe,
    is_number,
    is_plain,
    kind_of,
    number,
)


def get_item(trace: Trace, container: Value, key: Value) -> Value:
    def run(case: Value, at: Value) -> Value:
        if isinstance(case, Array):
            return indexing.get_item(trace, case, at)
        if isinstance(case, Dict):
            return lookup(trace, case, at, partial(_key_error, trace, at))
        if is_plain(case) and is_plain(at):
            return trace.python(lambda: case[at])
        if arrays.is_sequence(case) or isinstance(case, str):
            return _sequence_item(trace, tuple(case) if isinstance(case, str) else case, at)
        if type(case) in (spaces.Dict, spaces.Tuple):
            return get_item(trace, trace.outside.member(case, "spaces"), at)
        if case is None or is_number(case):
            kind = IndexError if issubclass(kind_of(case), np.generic) else TypeError
            trace.throw(kind, f"'{kind_of(case).__name__}' object is not subscriptable")
        raise Refusal(f"Kernels cannot index {describe(case)}")

    return trace.dispatch(run, container, key)


def set_item(trace: Trace, container: Value, key: Value, value: Value) -> None:
    def run(case: Value, at: Value) -> None:
        if isinstance(case, Array):
            indexing.set_item(trace, case, at, value)
        elif isinstance(case, Dict):
            trace.dispatch(partial(_set_entry, trace, case, at, value), trace.contents(case))
        elif isinstance(case, List) and isinstance(at, slice):
            trace.dispatch(partial(_set_list_slice, trace, case, at), value)
        elif isinstance(case, List):
            _set_list_item(trace, case, at, value)
        elif case is None or is_number(case) or isinstance(case, tuple):
            trace.throw(TypeError, f"'{kind_of(case).__name__}' does not support item assignment")
        else:
            raise Refusal(f"Kernels cannot make this assignment to {describe(case)}")

    trace.dispatch(run, container, key)


def contains(trace: Trace, container: Value, item: Value) -> Atom:
    def run(case: Value, wanted: Value) -> Value:
        if type(case) is set and all(map(is_plain, case)):
            case = frozenset(case)
        if is_plain(case) and is_plain(wanted):
            return trace.python(lambda: wanted in case)
        if isinstance(case, Dict):
            return lookup(trace, case, wanted, lambda: False, found=lambda value: True)
        if isinstance(case, Array):
            equal = arrays.as_array(trace, operate(trace, EQ, case, wanted))
            return number(arrays.fold(trace, np.logical_or, equal, np.False_), bool)
        if isinstance(case, spaces.Space):
            method = attributes.get_attribute(trace, case, "contains")
            return number(truth(trace, calls.call(trace, method, [wanted], {})), bool)
        if case is None:
            trace.throw(TypeError, "argument of type 'NoneType' is not iterable")
        if isinstance(case, frozenset):
            # Sorted, so that the kernel's text does not depend on this process's hashes.
            members, test = tuple(sorted(case, key=repr)), partial(_is_key, trace)
        elif arrays.is_sequence(case):
            members, test = arrays.items_of(trace, case), partial(matches, trace)
        else:
            raise Refusal(f"Kernels cannot search {describe(case)}")
        tests: list[Case] = [(partial(test, x, wanted), lambda: True) for x in members]
        return trace.switch(tests, lambda: False)

    return atom_of(trace.dispatch(run, container, item))


# Tuples and lists


def _sequence_item(trace: Trace, sequence: Value, key: Value) -> Value:
    items = trace.contents(sequence) if isinstance(sequence, List) else sequence
    if type(items) is not tuple or isinstance(key, slice):
        items = arrays.items_of(trace, sequence)
    if isinstance(key, slice):
        part = trace.python(items.__getitem__, key)
        return trace.new_list(part) if isinstance(sequence, List) else part
    at = checked_index(trace, key, len(items))
    return forced(items[at]) if isinstance(at, int) else choose(trace, at, items)


def choose(trace: Trace, at: Var, items: tuple[Value, ...]) -> Value:
    """`items[at]`, for an index within bounds."""
    items = tuple(map(forced, items))
    kinds = {kind_of(item) for item in items}
    if len(kinds) == 1 and is_number(items[0]):
        atoms = [atom_of(item) for item in items]
        if len(items) > SMALL_ARRAY and is_plain(items):
            return number(trace.load(trace.outside.table(np.array(atoms)), at), kinds.pop())
        return number(storage.pick(trace, at, atoms), kinds.pop())
    guards = [trace.op("eq", at, k) for k in range(len(items))]
    if len(items) > 1 and all(isinstance(item, List | Dict) for item in items):
        # Left unmerged, so that `rows[i][j] = x` writes to the row itself.
        return Union(
            tuple((g, x) for g, x in zip(guards, items, strict=True) if isinstance(g, Var))
        )
    cases: list[Case] = [
        (partial(guards.__getitem__, k), partial(items.__getitem__, k))
        for k in range(len(items) - 1)
    ]
    return trace.switch(cases, lambda: items[-1])


def _set_list_item(trace: Trace, cell: List, key: Value, value: Value) -> None:
    items = list(arrays.items_of(trace, cell))
    at = checked_index(trace, key, len(items))
    if isinstance(at, int):
        items[at] = value
    else:
        items = [either(trace, trace.op("eq", at, k), value, old) for k, old in enumerate(items)]
    trace.set_contents(cell, tuple(items))


def _set_list_slice(trace: Trace, cell: List, span: slice, value: Value) -> None:
    if not arrays.is_sequence(value):
        raise Refusal(f"A slice of a list takes a list or a tuple, not {describe(value)}")
    items = list(arrays.items_of(trace, cell))
    trace.python(items.__setitem__, span, arrays.items_of(trace, value))
    trace.set_contents(cell, tuple(items))


def either(trace: Trace, condition: Atom, chosen: Value, other: Value) -> Value:
    if is_number(chosen) and kind_of(chosen) is kind_of(other):
        return number(trace.select(condition, atom_of(chosen), atom_of(other)), kind_of(chosen))
    return trace.branch(condition, lambda: chosen, lambda: other)


# Dicts


def lookup(trace: Trace, cell: Dict, key: Value, absent: Value, found: Value = forced) -> Value:
    """`found(cell[key])`, or `absent()`."""

    def run(entries: Entries, wanted: Value) -> Value:
        if is_plain(wanted):
            trace.python(hash, wanted)
            table = dict(zip(entries.keys, entries.values, strict=True))
            return found(table[wanted]) if wanted in table else absent()
        cases = [
            (partial(_is_key, trace, candidate, wanted), partial(found, value))
            for candidate, value in zip(entries.keys, entries.values, strict=True)
        ]
        return trace.switch(cases, absent)

    return trace.dispatch(run, trace.contents(cell), key)


def _is_key(trace: Trace, candidate: Value, wanted: Value) -> Atom:
    if isinstance(wanted, Array | List | Dict):
        trace.throw(TypeError, f"unhashable type: '{kind_of(wanted).__name__}'")
    if isinstance(candidate, tuple) != isinstance(wanted, tuple):
        return np.False_
    return truth(trace, operate(trace, EQ, candidate, wanted))


def _key_error(trace: Trace, key: Value) -> None:
    trace.throw(KeyError, repr(key) if is_plain(key) else "the key is not in the dict")


def _set_entry(trace: Trace, cell: Dict, key: Value, value: Value, entries: Entries) -> None:
    if not is_plain(key):
        raise Refusal("A dict's keys must be known at compile time", "Use a NumPy array")
    updated = dict(zip(entries.keys, entries.values, strict=True)) | {key: value}
    trace.set_contents(cell, Entries(tuple(updated), tuple(updated.values())))
