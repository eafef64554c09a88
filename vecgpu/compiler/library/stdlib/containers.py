"""Lists, tuples, deques, sets and dicts: constructors and methods."""

from __future__ import annotations

import collections
import copy
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.library.arguments import Case, known
from vecgpu.compiler.library.entries import Polyfill, implements, inline, method
from vecgpu.compiler.numeric.arrays import items_of
from vecgpu.compiler.numeric.casts import to_index
from vecgpu.compiler.objects import dicts, lists, objects, polyfills, sets
from vecgpu.compiler.objects.iteration import Pace, each, extend, gathered, listed, to_add, unpacked
from vecgpu.compiler.objects.operators import check_hashable
from vecgpu.compiler.objects.subscripts import contains
from vecgpu.compiler.tracing import packed, sparse, storage
from vecgpu.compiler.tracing.origins import Origins, assign
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import sparse as sparse_values
from vecgpu.compiler.values.kinds import (
    Array,
    Cell,
    Container,
    DefaultDict,
    Deque,
    Dict,
    Entries,
    List,
    OwnedObject,
    Packed,
    Set,
    Value,
    describe,
    is_number,
    kind_of,
)
from vecgpu.compiler.values.signatures import assembled, cases_of, cell_of, children, signature
from vecgpu.compiler.values.sparse import Sparse
from vecgpu.introspect.plain import is_plain

SEQUENCES = (list, deque)


@implements(tuple)
def _tuple(trace: Trace, iterable: Case = (), /) -> Value:
    if type(iterable) is tuple:
        return iterable
    cell = iterable if isinstance(iterable, List) else listed(trace, iterable)
    return lists.by_length(trace, partial(items_of, trace, cell), cell)


implements(list)(lambda trace, iterable=(), /: listed(trace, iterable))
implements(set)(lambda trace, iterable=(), /: sets.of(trace, iterable))


@implements(deque)
def _deque(trace: Trace, iterable: Value = (), maxlen: Value = None) -> Value:
    most = maxlen if maxlen is None else known(trace, to_index(trace, maxlen), "A deque's `maxlen`")
    empty = trace.new(Deque(trace.python(deque, (), most).maxlen), ())
    return gathered(trace, iterable, empty, partial(lists.push, trace))


def _dict(kind: type, trace: Trace, other: Value = (), /, **entries: Value) -> Value:
    cell = trace.new(Dict(kind), Entries((), ()))
    if isinstance(other, Dict) and isinstance(trace.contents(other), Sparse):
        cell, other = trace.new(cell, trace.contents(other)), ()
    _update(trace, cell, other, **entries)
    return cell


implements(dict)(partial(_dict, dict))
implements(collections.OrderedDict)(partial(_dict, collections.OrderedDict))


@implements(collections.defaultdict)
def _defaultdict(trace: Trace, factory: Value, /) -> Value:
    if not isinstance(factory, type):
        raise Unsupported("In a kernel, a `defaultdict` takes a class, such as `int`", "Use `.get`")
    return trace.new(DefaultDict(factory), Entries((), ()))


@implements(collections.Counter)
def _counter(trace: Trace, iterable: Value = (), /) -> Value:
    counts = trace.new(DefaultDict(), Entries((), ()))
    _count_more(trace, counts, iterable)
    return counts


@method("update", collections.Counter)
def _count_more(trace: Trace, counts: Value, iterable: Case, /) -> None:
    polyfill = polyfills.add_counts if isinstance(iterable, Dict) else polyfills.tally
    inline(polyfill, trace, counts, iterable)


@implements(copy.copy)
@method("copy", *SEQUENCES, set, dict)
def _copy(trace: Trace, x: Case) -> Value:
    if isinstance(x, Array):
        return storage.copied(trace, x)
    if isinstance(x, List | Set | Dict):
        return lists.copied(trace, x)
    if is_number(x) or is_plain(x) or isinstance(x, tuple):
        return x
    raise Unsupported(f"Kernels cannot copy {describe(x)}")


@implements(copy.deepcopy)
def _deepcopy(trace: Trace, x: Value) -> Value:
    # Python copies an object once, however often it is held, so the copies of one may alias.
    copies: dict[Cell | OwnedObject, list[Cell]] = {}

    def run(case: Value) -> Value:
        if isinstance(case, Packed):
            if any(case.row_buffer.schema.families):
                raise Unsupported("Kernels cannot `deepcopy` a list of objects", "Copy each one")
            return packed.copied(trace, case)
        originals: list[Cell | OwnedObject] = (
            [old, *old.may_alias] if (old := cell_of(case)) else []
        )
        if isinstance(case, OwnedObject) and not objects.defines(case, "__copy__"):
            originals, case = [case], objects.copied(trace, case, is_deep=False)
        if isinstance(case, Container | tuple | Entries | Sparse):
            if objects.defines(case, "__deepcopy__"):
                raise Unsupported(f"{kind_of(case).__name__} defines `__deepcopy__`")
            if isinstance(case, Container):
                trace.check_fresh(case)
            parts = tuple(trace.dispatch(run, part) for part in children(case, trace.flow))
            new = assembled(signature(case), parts, trace.flow)
        else:
            new = _copy(trace, case)
        if originals and (cell := cell_of(new)):
            for alias in [alias for x in originals for alias in copies.get(x, ())]:
                alias.may_alias.add(cell)
                cell.may_alias.add(alias)
            if trace.origins and isinstance(old, List):
                _number_copy(trace.origins, trace, old, cell, copies)
            copies.setdefault(originals[0], []).append(cell)
        return new

    return trace.dispatch(run, x)


def _number_copy(
    origins: Origins,
    trace: Trace,
    old: Cell,
    new: Cell,
    copies: dict[Cell | OwnedObject, list[Cell]],
) -> None:
    """The copies of one list are one list."""
    for other in (old, *old.may_alias):
        for earlier in copies.get(other, ()):
            is_same = trace.op("eq", origins.number(other), origins.number(old))
            assign(new, [trace.select(is_same, origins.number(earlier), origins.number(new))])


@method("clear", *SEQUENCES, set, dict)
def _clear(trace: Trace, cell: Container) -> None:
    with lists.writing(trace, cell):
        trace.set_contents(cell, Entries((), ()) if isinstance(cell, Dict) else ())
    if isinstance(cell, Dict):
        dicts.note_removal(trace, cell)


# Lists and deques

method("append", *SEQUENCES)(lambda trace, cell, item, /: lists.push(trace, cell, item))
method("appendleft", deque)(lambda trace, cell, x, /: lists.push(trace, cell, x, is_left=True))
method("extend", *SEQUENCES)(lambda trace, cell, iterable, /: extend(trace, cell, iterable))
method("count", *SEQUENCES, tuple)(lambda trace, a, x, /: inline(polyfills.count, trace, a, x))


@method("insert", list)
def _insert(trace: Trace, cell: List, index: Value, item: Value, /) -> None:
    lists.insert(trace, cell, to_index(trace, index), item)


@method("pop", list)
def _pop(trace: Trace, cell: List, index: Value = -1, /) -> Value:
    def run(_: Value) -> Value:
        item = lists.get(trace, cell, index)
        lists.delete(trace, cell, index)
        return item

    with lists.writing(trace, cell):
        return lists.with_layouts(trace, cell, run)


method("pop", deque)(lambda trace, cell: _pop(trace, cell))
method("popleft", deque)(lambda trace, cell: _pop(trace, cell, 0))
method("maxlen", deque, is_property=True)(lambda trace, cell: cell.maxlen)


def _with_name(
    trace: Trace,
    items: Value,
    wanted: Value,
    use: Callable[..., Value],
    otherwise: Callable[[], Value],
) -> Value:
    """A name in a list of names needs no search. `use` gets the list, and each name's guard."""

    def run(contents: Value) -> Value:
        names, cases = sparse_values.of(contents), cases_of(wanted, trace.flow)
        if not names or not all(type(x) is str for _, x in cases):
            return otherwise()
        is_there = trace.any(*(trace.all(g, sparse.has(trace, names, x)) for g, x in cases))
        trace.throw_if(trace.negate(is_there), ValueError, "the item is not there")
        return use(names, cases)

    return lists.with_layouts(trace, items, run)


@method("index", *SEQUENCES, tuple)
def _index(trace: Trace, items: Value, wanted: Value, /) -> Value:
    search = partial(inline, polyfills.index, trace, items, wanted)
    return _with_name(trace, items, wanted, partial(sparse.index, trace), search)


@method("remove", *SEQUENCES)
def _remove(trace: Trace, cell: List, wanted: Value, /) -> None:
    def drop(names: Sparse, cases: Sequence[tuple[Atom, Value]]) -> None:
        trace.set_contents(cell, sparse.without(trace, names, cases))

    with lists.writing(trace, cell):
        _with_name(
            trace,
            cell,
            wanted,
            drop,
            lambda: lists.delete(trace, cell, _index(trace, cell, wanted)),
        )


@method("reverse", *SEQUENCES)
def _reverse(trace: Trace, cell: List) -> None:
    trace.set_contents(cell, trace.contents(lists.sliced(trace, cell, slice(None, None, -1))))


@method("rotate", deque)
def _rotate(trace: Trace, cell: Deque, steps: Value = 1, /) -> None:
    rotated = inline(polyfills.rotated, trace, cell, to_index(trace, steps))
    assert isinstance(rotated, List)
    trace.set_contents(cell, trace.contents(rotated))


# Sets

method("add", set)(lambda trace, cell, item, /: sets.add(trace, cell, item))


@method("discard", set)
def _discard(trace: Trace, cell: Set, item: Value, /) -> None:
    trace.will_write(cell)
    trace.dispatch(partial(check_hashable, trace), item)
    at = inline(polyfills.find_member, trace, trace.new(List(), trace.contents(cell)), item)
    is_absent = trace.op("lt", atom_of(at), 0)
    trace.branch(is_absent, lambda: None, partial(lists.delete, trace, cell, at))


@method("remove", set)
def _remove_member(trace: Trace, cell: Set, item: Value, /) -> None:
    is_absent = trace.negate(contains(trace, cell, item))
    trace.leave_if(is_absent, partial(dicts.key_error, trace, item))
    _discard(trace, cell, item)


@method("update", set)
def _add_all(trace: Trace, cell: Set, iterable: Value, /) -> None:
    each(trace, sets.members(trace, iterable), partial(sets.add, trace, cell), Pace())


def _with_set(polyfill: Polyfill, trace: Trace, cell: Set, other: Value, /) -> Value:
    return sets.combine(trace, polyfill, cell, sets.of(trace, other))


@method("intersection", set)
def _intersection(trace: Trace, cell: Set, other: Case, /) -> Value:
    if isinstance(other, Set | frozenset):
        return sets.combine(trace, polyfills.intersection, cell, other)
    return inline(polyfills.found_in, trace, other, cell)


method("union", set)(partial(_with_set, polyfills.union))
method("difference", set)(partial(_with_set, polyfills.difference))
method("issubset", set)(partial(_with_set, polyfills.is_subset))
method("issuperset", set)(partial(_with_set, polyfills.is_superset))


# Dicts


@method("fromkeys", dict)
def _fromkeys(trace: Trace, holder: Value, keys: Value, value: Value = None, /) -> Value:
    kind = holder if isinstance(holder, type) else kind_of(holder)
    if kind not in (dict, collections.OrderedDict):
        raise Unsupported(f"Kernels cannot call `{kind.__name__}.fromkeys`", "Use `dict.fromkeys`")
    empty = trace.new(Dict(kind), Entries((), ()))
    return gathered(trace, keys, empty, lambda cell, key: dicts.put(trace, cell, key, value))


@method("get", dict)
def _get(trace: Trace, cell: Dict, key: Value, default: Value = None, /) -> Value:
    return dicts.lookup(trace, cell, key, lambda: default)


@method("setdefault", dict)
def _setdefault(trace: Trace, cell: Dict, key: Value, default: Value = None, /) -> Value:
    def absent() -> Value:
        dicts.put(trace, cell, key, default)
        return default

    return dicts.lookup(trace, cell, key, absent)


@method("pop", dict)
def _pop_entry(trace: Trace, cell: Dict, key: Value, /, *default: Value) -> Value:
    absent = (lambda: default[0]) if default else partial(dicts.key_error, trace, key)
    return dicts.pop(trace, cell, key, absent)


@method("update", dict)
def _update(trace: Trace, cell: Dict, other: Value = (), /, **entries: Value) -> None:
    def add(_: Dict, pair: Value) -> None:
        parts = unpacked(trace, pair)
        if len(parts) != 2:
            trace.throw(ValueError, "a dict is made from pairs")
        dicts.put(trace, cell, parts[0], parts[1])

    def run(case: Value) -> None:
        if isinstance(case, Dict):
            lists.with_layouts(trace, case, lambda _: run(_items(trace, case)))
        else:
            gathered(trace, to_add(trace, cell, case), cell, add, is_new=False)

    trace.dispatch(run, other)
    for pair in entries.items():
        add(cell, pair)


@method("items", dict)
def _items(trace: Trace, cell: Dict) -> Value:
    return dicts.view(trace, cell, lambda key, value: (key, value()))


method("keys", dict)(lambda trace, cell: dicts.view(trace, cell, lambda key, value: key))
method("values", dict)(lambda trace, cell: dicts.view(trace, cell, lambda key, value: value()))
