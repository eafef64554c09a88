"""Chains of subscripts into constants, such as `table[state][action]`, as one look-up."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom, Var
from vecgpu.compiler.objects import dicts, hashing, lists, subscripts, tables
from vecgpu.compiler.objects.iteration import is_text_array
from vecgpu.compiler.objects.operators import check_hashable
from vecgpu.compiler.objects.tables import is_constant
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    Dict,
    Entries,
    List,
    Symbolic,
    Union,
    Value,
    forced,
    is_number,
    kind_of,
)
from vecgpu.introspect.plain import is_plain


@dataclass(frozen=True, eq=False)
class Choice(Symbolic):
    """`options[at]`, of constants. It is not read out yet, since another subscript may follow."""

    at: Atom
    options: tuple[Value, ...]


def narrow(trace: Trace, container: Value, key: Value) -> Value:
    """`container[key]`, where both that and the result may be a `Choice`. See `settled`."""
    container, key = trace.narrowed(container), trace.narrowed(key)
    choice = container if isinstance(container, Choice) else Choice(np.int64(0), (container,))
    is_mixed = isinstance(key, Union) and not all(is_number(case) for _, case in key.cases)
    is_worthwhile = isinstance(choice.at, Var) or not (is_plain(key) or is_mixed)
    is_grid_point = isinstance(key, tuple) and any(map(is_text_array, choice.options))
    if is_worthwhile and kind_of(key) is not slice and not is_grid_point:
        rows = [_constant_row(trace, option) for option in choice.options]
        if len(entries := [row for row in rows if isinstance(row, Entries)]) == len(rows):
            return _narrow_dicts(trace, choice.at, entries, key)
        if len(tuples := [row for row in rows if isinstance(row, tuple)]) == len(rows):
            return _narrow_sequences(trace, choice.at, tuples, key)
    return subscripts.get_item(trace, settled(trace, container), key)


def settled(trace: Trace, value: Value) -> Value:
    return tables.choose(trace, value.at, value.options) if isinstance(value, Choice) else value


def _constant_row(trace: Trace, value: Value) -> Value:
    """A container's items as a tuple or as entries, if they are constant and there are some."""
    row: Value = None
    if is_text_array(value) and value.ndim:
        return tuple(value) or None
    if type(value) is tuple or type(value) is str:
        row = tuple(value)
    elif type(value) is List or type(value) is Dict:
        row = trace.contents(value)
    if not isinstance(row, tuple | Entries):
        return None
    items = tuple(map(forced, row.values if isinstance(row, Entries) else row))
    if not all(map(is_constant, items)):
        return None
    return Entries(row.keys, items) if isinstance(row, Entries) else items


def _narrow_sequences(trace: Trace, at: Atom, rows: list[tuple[Value, ...]], key: Value) -> Choice:
    lengths = [len(row) for row in rows]
    index = lists.checked(trace, key, tables.integers(trace, at, lengths))
    if not any(lengths):
        trace.throw(IndexError, "index out of range")
    if isinstance(key, int):
        # Only this column, since the others may have other types.
        return _among(trace, at, [row[key:][:1] if -len(row) <= key else () for row in rows])
    start = tables.integers(trace, at, [0, *itertools.accumulate(lengths[:-1])])
    return Choice(trace.op("add", start, index), tuple(itertools.chain(*rows)))


def _among(trace: Trace, at: Atom, found: Sequence[tuple[Value, ...]]) -> Choice:
    """Each row has one item, or none if it has been ruled out."""
    if not any(found):
        trace.throw(LookupError, "no row has this item")
    filler = next(filter(None, found))
    return Choice(at, tuple((row or filler)[0] for row in found))


def _narrow_dicts(trace: Trace, at: Atom, rows: list[Entries], key: Value) -> Choice:
    fail = partial(dicts.key_error, trace, key)
    if is_plain(key):
        check_hashable(trace, key)
        found = [(row.values[row.keys.index(key)],) if key in row.keys else () for row in rows]
        trace.leave_if(trace.op("eq", tables.integers(trace, at, list(map(len, found))), 0), fail)
        return _among(trace, at, found)
    keys = {key: k for k, key in enumerate(dict.fromkeys(k for row in rows for k in row.keys))}
    if len(rows) * len(keys) > hashing.MAX_KEY_VOLUME:
        reason = "These dicts have too many different keys for one table"
        raise Unsupported(reason, "Use tuple keys")
    column = hashing.position(trace, list(keys), key)
    trace.leave_if(trace.op("lt", column, 0), fail)
    positions = [-1] * (len(rows) * len(keys))
    for count, (r, known) in enumerate((r, k) for r, row in enumerate(rows) for k in row.keys):
        positions[r * len(keys) + keys[known]] = count
    if not positions:
        fail()
    index = trace.op("add", trace.op("mul", at, len(keys)), column)
    if positions != list(range(len(positions))):
        index = tables.integers(trace, index, positions)
        trace.leave_if(trace.op("lt", index, 0), fail)
    return Choice(index, tuple(value for row in rows for value in row.values))
