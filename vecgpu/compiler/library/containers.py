"""Lists, tuples and dicts: constructors and methods."""

from __future__ import annotations

import copy
from functools import partial

from vecgpu.compiler import storage, subscripts
from vecgpu.compiler.arrays import items_of
from vecgpu.compiler.casts import to_index
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.forms import forced
from vecgpu.compiler.iteration import dict_view, keys_of, unpacked
from vecgpu.compiler.library.table import implements, method
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Array, Dict, Entries, List, Value, describe, is_number, is_plain


@implements(tuple)
def _tuple(trace: Trace, iterable: Value = (), /) -> Value:
    return unpacked(trace, iterable)


@implements(list)
def _list(trace: Trace, iterable: Value = (), /) -> Value:
    return trace.new_list(unpacked(trace, iterable))


@implements(dict)
def _dict(trace: Trace, other: Value = (), /, **entries: Value) -> Value:
    cell = trace.new_dict({})
    _update(trace, cell, other, **entries)
    return cell


@implements(copy.copy)
@method("copy", list, dict)
def _copy(trace: Trace, x: Value) -> Value:
    def run(case: Value) -> Value:
        if isinstance(case, Array):
            return storage.copied(trace, case)
        if isinstance(case, List):
            return _list(trace, case)
        if isinstance(case, Dict):
            return trace.dispatch(_dict_from, trace, trace.contents(case))
        if is_number(case) or is_plain(case) or type(case) is tuple:
            return case
        raise Refusal(f"Kernels cannot copy {describe(case)}")

    return trace.dispatch(run, x)


@implements(copy.deepcopy)
def _deepcopy(trace: Trace, x: Value) -> Value:
    def run(case: Value) -> Value:
        parts = items_of(trace, case) if isinstance(case, tuple | List) else ()
        if isinstance(case, Dict) or not all(map(is_number, parts)):
            raise Refusal("Kernels deep-copy only arrays and flat lists", "Copy each part")
        return _copy(trace, case)

    return trace.dispatch(run, x)


def _dict_from(trace: Trace, entries: Entries) -> Value:
    return trace.new_dict(dict(zip(entries.keys, map(forced, entries.values), strict=True)))


@method("append", list)
def _append(trace: Trace, cell: List, item: Value, /) -> None:
    _extend(trace, cell, (item,))


@method("extend", list)
def _extend(trace: Trace, cell: List, iterable: Value, /) -> None:
    more = unpacked(trace, iterable)
    trace.will_write(cell)
    trace.set_contents(cell, trace.dispatch(lambda items: items + more, trace.contents(cell)))


@method("pop", list)
def _pop(trace: Trace, cell: List, index: Value = -1, /) -> Value:
    items, at = list(items_of(trace, cell)), to_index(trace, index)
    if not isinstance(at, int):
        raise Refusal("The index for `pop` must be known at compile time")
    item = trace.python(items.pop, at)
    trace.set_contents(cell, tuple(items))
    return item


@method("get", dict)
def _get(trace: Trace, cell: Dict, key: Value, default: Value = None, /) -> Value:
    return subscripts.lookup(trace, cell, key, lambda: default)


@method("update", dict)
def _update(trace: Trace, cell: Dict, other: Value = (), /, **entries: Value) -> None:
    def run(case: Value) -> None:
        if isinstance(case, Dict):
            pairs = [(key, subscripts.get_item(trace, case, key)) for key in keys_of(trace, case)]
        else:
            pairs = [unpacked(trace, pair) for pair in unpacked(trace, case)]
        if any(len(pair) != 2 for pair in pairs):
            trace.throw(ValueError, "a dict is made from pairs")
        for key, value in [*pairs, *entries.items()]:
            subscripts.set_item(trace, cell, key, value)

    trace.dispatch(run, other)


@method("keys", dict)
def _keys(trace: Trace, cell: Dict) -> Value:
    return dict_view(trace, cell, lambda key: key)


@method("values", dict)
def _values(trace: Trace, cell: Dict) -> Value:
    return dict_view(trace, cell, partial(subscripts.get_item, trace, cell))


@method("items", dict)
def _items(trace: Trace, cell: Dict) -> Value:
    return dict_view(trace, cell, lambda key: (key, subscripts.get_item(trace, cell, key)))
