"""Builtins, `itertools` and their like that make or consume iterables."""

from __future__ import annotations

import enum
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from vecgpu.compiler.diagnostics import NotConstant, Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.library.arguments import Known
from vecgpu.compiler.library.entries import converting, implements, inline, method
from vecgpu.compiler.numeric.arrays import MAX_ITEMS, items_of
from vecgpu.compiler.numeric.casts import to_index
from vecgpu.compiler.numeric.doubts import doubt_if, unread
from vecgpu.compiler.objects import lists, objects, polyfills, sets, unordered
from vecgpu.compiler.objects.iteration import (
    Pace,
    Visit,
    each,
    has_item,
    keep_if,
    known_length,
    listed,
    sequence_of,
    stepped,
    unpacked,
)
from vecgpu.compiler.objects.operators import ADD, FLOOR_DIV, GT, LT, SUB, Operator, operate, truth
from vecgpu.compiler.objects.subscripts import get_item
from vecgpu.compiler.objects.tables import either
from vecgpu.compiler.tracing.loops import Checkpoint
from vecgpu.compiler.tracing.sparse import Sweep
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Iterating, Trace, Unreachable, temporarily
from vecgpu.compiler.values.kinds import (
    Integer,
    Iterator,
    List,
    Sequence,
    Stream,
    Union,
    Value,
    is_number,
    kind_of,
)
from vecgpu.compiler.values.registry import Entry, pure
from vecgpu.compiler.values.signatures import cases_of, children, nested_cases
from vecgpu.introspect.plain import MISSING, is_plain

pure(sorted)

_SUM_IS_COMPENSATED = sum([1e16, 1.0, -1e16]) == 1.0  # since Python 3.12


def _best(better: Operator, trace: Trace, best: Value, *others: Value) -> Value:
    for item in others:
        best = either(trace, truth(trace, operate(trace, better, item, best)), item, best)
    return best


def _extreme(
    better: Operator, trace: Trace, *args: Value, key: Value = None, default: Value = MISSING
) -> Value:
    items = args[0] if len(args) == 1 else args
    is_of_set = key is None and unordered.is_unordered(trace, items)
    items = sets.members(trace, items) if is_of_set else items
    if key is None and _is_spelt_out(trace, items) and (known := unpacked(trace, items)):
        doubts = (unordered.are_unlike(trace, known[0], item) for item in known)
        if not is_of_set or trace.known(trace.any(*doubts)) is False:
            return _best(better, trace, *known)
    fallback = () if default is MISSING else (default,)
    if is_of_set:
        items = unordered.extreme(trace, items, better is GT)
    return inline(polyfills.extreme, trace, items, key, better is GT, fallback)


implements(min)(partial(_extreme, LT))
implements(max)(partial(_extreme, GT))


def _is_spelt_out(trace: Trace, items: Value) -> bool:
    """Whether the items are values of their own, which a run-time loop would be slow to reach."""
    return isinstance(items, tuple | List) and lists.is_fixed(trace, items)


@implements(sum)
def _sum(trace: Trace, iterable: Value, /, start: Value = 0) -> Value:
    if unordered.is_unordered(trace, iterable):
        total = unordered.total(trace, iterable, start)
    elif _is_spelt_out(trace, iterable):
        total = functools.reduce(partial(operate, trace, ADD), unpacked(trace, iterable), start)
    else:
        total = inline(polyfills.total, trace, iterable, start)
    if _SUM_IS_COMPENSATED and any(kind_of(x) is float for _, x in cases_of(total, trace.flow)):
        trace.captures.inexact = True
    return total


def _test(decisive: bool, trace: Trace, iterable: Value, /) -> Value:
    if unordered.is_unordered(trace, iterable):
        return unordered.consume(trace, polyfills.verdict_in_any_order, iterable, decisive)
    return inline(polyfills.verdict, trace, iterable, decisive)


implements(any)(partial(_test, True))
implements(all)(partial(_test, False))


def _precedes(trace: Trace, a: Value, b: Value) -> Value:
    trace.fault_if(_has_nan(trace, (a, b)), ValueError, "a kernel cannot sort NaN")
    return operate(trace, LT, a, b)


def _precedes_member(trace: Trace, a: Value, b: Value) -> Value:
    """Members that neither precede nor equal each other would stay in the set's order."""
    result = _precedes(trace, a, b)
    parts = nested_cases((a, b), trace.flow)
    if any(objects.is_object(x) or isinstance(x, frozenset | enum.Enum) for x in parts):
        is_ordered = trace.any(truth(trace, result), truth(trace, operate(trace, LT, b, a)))
        doubt_if(trace, trace.negate(is_ordered), unordered.OWN_ORDER)
    return result


def _has_nan(trace: Trace, key: Value) -> Atom:
    """Where a NaN ends up depends on the algorithm."""

    def in_case(case: Value) -> Atom:
        if is_number(case):
            return trace.is_nan(atom_of(case))
        parts = children(case, trace.flow) if isinstance(case, tuple | List) else ()
        return trace.any(*(_has_nan(trace, part) for part in parts))

    return trace.any(*(trace.all(guard, in_case(x)) for guard, x in cases_of(key, trace.flow)))


@implements(sorted)
def _sorted(
    trace: Trace, iterable: Value, /, *, key: Value = None, reverse: Value = False
) -> Value:
    items = listed(trace, sets.members(trace, iterable) if key is None else iterable)
    if key is None and unordered.is_unordered(trace, iterable):
        order = Entry("<", _precedes_member)
        return unordered.consume(trace, polyfills.ordered, items, None, reverse, order)
    return inline(polyfills.ordered, trace, items, key, reverse, Entry("<", _precedes))


@method("sort", list)
def _sort(trace: Trace, cell: List, *, key: Value = None, reverse: Value = False) -> None:
    trace.will_write(cell)
    if key is not None:
        _check_key(trace, cell, key)
    result = trace.call(sorted, [cell], {"key": key, "reverse": reverse})
    assert isinstance(result, List)
    trace.set_contents(cell, trace.contents(result))


def _check_key(trace: Trace, cell: List, key: Value) -> None:
    """CPython shows a list as empty while it is sorted."""

    def visit(item: Value) -> None:
        trace.call(key, [item], {})

    checkpoint, items = Checkpoint(trace), listed(trace, cell)
    unsupported = Unsupported("This `key` uses the list that it sorts", "Use `sorted`")
    try:
        with trace.handling(), unread(trace, [cell], unsupported):
            each(trace, items, visit, Pace())
    except (Unsupported, Unreachable) as error:
        if error is unsupported:
            raise
    checkpoint.restore()


@implements(operator.itemgetter)
def _itemgetter(trace: Trace, key: Value, /) -> Value:
    return Entry("itemgetter", lambda trace, container: get_item(trace, container, key))


@implements(range)
def _range(trace: Trace, first: Value, second: Value = None, step: Value = 1, /) -> Value:
    bounds = (0, first, step) if second is None else (first, second, step)
    start, stop, stride = (to_index(trace, bound) for bound in bounds)
    if not isinstance(stride, int):
        size = inline(_range_length, trace, start, stop, stride)
        return stepped(trace, to_index(trace, size), start, stride)
    if not stride:
        trace.throw(ValueError, "range() arg 3 must not be zero")
    count = operate(trace, SUB, *((stop, start) if stride > 0 else (start, stop)))
    if abs(stride) > 1:
        count = operate(trace, FLOOR_DIV, operate(trace, ADD, count, abs(stride) - 1), abs(stride))
    return stepped(trace, to_index(trace, _best(GT, trace, count, 0)), start, stride)


def _range_length(start: int, stop: int, step: int) -> int:
    if not step:
        raise ValueError("range() arg 3 must not be zero")
    return max(0, -((start - stop) // step))


def _sequence(trace: Trace, iterable: Value) -> Sequence:
    iterable = trace.narrowed(iterable)
    if not isinstance(iterable, Union):
        return sequence_of(trace, iterable)

    # Each item is taken when it is due, since the loop may write to the container.
    def ask(question: Callable[[Sequence], Value]) -> Value:
        return trace.dispatch(lambda case: question(sequence_of(trace, case)), iterable)

    def checked_length(expected: int | None = None) -> int:
        found = ask(known_length)
        if not isinstance(found, int) or expected not in (None, found):
            raise NotConstant("The number of items is not known at compile time")
        return found

    length = checked_length()
    verify = partial(checked_length, length)
    return Sequence(length, lambda at: ask(lambda items: items.item(at)), verify)


@implements(enumerate)
def _enumerate(trace: Trace, iterable: Value, start: Value = 0) -> Value:
    def numbered(visit: Visit, pace: Pace) -> None:
        def count(item: Value) -> None:
            (at,) = items_of(trace, counter)
            trace.set_contents(counter, (operate(trace, ADD, at, 1),))
            visit((at, item))

        counter = trace.new_list([first])
        each(trace, iterable, count, pace)

    first = to_index(trace, start)
    if _is_stream(iterable):
        return _stream(numbered)
    items = _sequence(trace, iterable)

    def pair(at: Integer) -> Value:
        return operate(trace, ADD, first, at), items.item(at)

    return Iterator(replace(items, item=pair))


@implements(zip)
def _zip(trace: Trace, first: Value, /, *others: Value, strict: Value = False) -> Value:
    parts = [_sequence(trace, iterable) for iterable in (first, *others)]
    lengths = tuple(part.length for part in parts)
    if strict is not False and not (is_plain(lengths) and len(set(lengths)) == 1):
        raise NotConstant("A strict `zip` needs equal lengths that are known at compile time")

    def has(at: Integer) -> Atom:
        return trace.all(*(has_item(trace, part, at) for part in parts))

    return Iterator(
        Sequence(
            to_index(trace, _best(LT, trace, *lengths)),
            lambda at: tuple(part.item(at) for part in parts),
            lambda: [part.verify() for part in parts],
            has if any(part.has for part in parts) else None,
            min(part.length if isinstance(part.length, int) else part.bound for part in parts),
        )
    )


@implements(reversed)
def _reversed(trace: Trace, sequence: Value, /) -> Value:
    items = _sequence(trace, sequence)
    last = operate(trace, SUB, items.length, 1)

    def mirrored(at: Integer) -> Integer:
        return to_index(trace, operate(trace, SUB, last, at))

    def has(at: Integer) -> Atom:
        is_due = truth(trace, operate(trace, LT, at, items.length))
        return trace.all(is_due, has_item(trace, items, mirrored(at)))

    def item(at: Integer) -> Value:
        return items.item(mirrored(at))

    # A sweep would go through its keys from the front.
    kind = Sequence if isinstance(items, Sweep) else type(items)
    return Iterator(kind(items.length, item, items.verify, items.has and has, items.bound))


@implements(iter)
def _iter(trace: Trace, iterable: Value, /) -> Value:
    return iterable if isinstance(iterable, Iterator) else Iterator(_sequence(trace, iterable))


@implements(next)
def _next(trace: Trace, iterator: Value, /, *default: Value) -> Value:
    if not isinstance(iterator, Iterator):
        raise Unsupported("In a kernel, `next` takes a generator expression or a new iterator")
    return inline(polyfills.first, trace, iterator, default)


def _apply(trace: Trace, function: Value, args: list[Value]) -> Value:
    with temporarily(trace, iterating=Iterating(False, len(trace.handlers))):
        return trace.call(function, args, {})


@implements(map)
def _map(trace: Trace, function: Value, iterable: Value, /, *others: Value) -> Value:
    def mapped(item: Value) -> Value:
        return _apply(trace, function, list(items_of(trace, item)) if others else [item])

    source = _zip(trace, iterable, *others) if others else iterable
    # Another function may have effects, so its items must be taken in order, and once.
    if _is_stream(source) or not any(function is kind for kind in (bool, int, float, abs, round)):
        return _stream(lambda visit, pace: each(trace, source, lambda x: visit(mapped(x)), pace))
    items = _sequence(trace, source)
    return Iterator(replace(items, item=lambda at: mapped(items.item(at))))


def _stream(run: Callable[[Visit, Pace], None]) -> Iterator:
    return Iterator(Stream(run))


def _is_stream(iterable: Value) -> bool:
    return isinstance(iterable, Iterator) and isinstance(iterable.sequence, Stream)


@implements(filter)
def _filter(trace: Trace, function: Value, iterable: Value, /) -> Value:
    def consider(visit: Visit, pace: Pace, item: Value) -> None:
        test = item if function is None else _apply(trace, function, [item])
        keep_if(trace, truth(trace, test), partial(visit, item), pace)

    return _stream(lambda visit, pace: each(trace, iterable, partial(consider, visit, pace), pace))


@implements(itertools.chain)
def _chain(trace: Trace, *iterables: Value) -> Value:
    def run(visit: Visit, pace: Pace) -> None:
        with temporarily(pace, rounds=math.inf):
            for iterable in iterables:
                each(trace, iterable, visit, pace)

    return _stream(run)


@implements(itertools.product)
def _product(trace: Trace, *iterables: Value, repeat: Value = 1) -> Value:
    if not isinstance(repeat, int) or repeat < 0:
        raise NotConstant("`repeat` must be a count that is known at compile time")
    pools = [x if isinstance(x, range) else listed(trace, x) for x in iterables] * repeat

    def level(chosen: tuple[Value, ...], visit: Visit, pace: Pace) -> None:
        if len(chosen) == len(pools):
            return visit(chosen)
        each(trace, pools[len(chosen)], lambda x: level((*chosen, x), visit, pace), pace)

    return _stream(partial(level, ()))


@converting
def _selections(
    function: Callable[..., Iterable[Value]],
    trace: Trace,
    iterable: Value,
    r: Known[int | None] = None,
) -> Value:
    items = unpacked(trace, iterable)
    found = tuple(itertools.islice(trace.python(function, items, r), MAX_ITEMS + 1))
    sequence = sequence_of(trace, found)
    known_length(sequence)
    return Iterator(sequence)


implements(itertools.combinations)(partial(_selections, itertools.combinations))
implements(itertools.permutations)(partial(_selections, itertools.permutations))
