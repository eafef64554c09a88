"""The standard library's smaller tools, as plain Python that gets inlined."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
import operator
import statistics
from collections import Counter, OrderedDict, deque
from typing import Any

import numpy as np

from vecgpu.compiler.library.entries import defines, defines_method, implements, widens
from vecgpu.compiler.objects.operators import OPERATORS, operate

# operator and functools

for _op in OPERATORS.values():
    implements(_op[0])(functools.partial(lambda op, trace, *xs: operate(trace, op, *xs), _op))


@defines(operator.attrgetter)
def attrgetter(name: str, /) -> Any:
    return lambda thing: functools.reduce(getattr, name.split("."), thing)


@defines(functools.reduce)
def reduce(function: Any, iterable: Any, /, *initial: Any) -> Any:
    total = initial[:1]
    for item in iterable:
        total = (function(total[0], item) if total else item,)
    if not total:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total[0]


# itertools. A bad argument raises at the call, so each generator is an inner function.


@defines(itertools.islice)
def islice(iterable: Any, first: Any, /, *others: Any) -> Any:
    def items() -> Any:
        at = 0
        for item in iterable:
            if at >= start and (at - start) % step == 0 and (stop is None or at < stop):
                yield item
            at += 1  # noqa: SIM113
            if stop is not None and at >= max(start, stop):
                return

    given = (first, *others, None)[:3] if others else (None, first, None)
    start, stop, step = given[0] or 0, given[1], 1 if given[2] is None else given[2]
    if not all(x is None or isinstance(x, int | np.integer) for x in given):
        raise ValueError("Indices for islice() must be None or an integer")
    if start < 0 or step < 1 or (stop is not None and stop < 0):
        raise ValueError("Indices for islice() must not be negative")
    return (item for _ in range(bool(start or stop is None or stop)) for item in items())


@defines(itertools.accumulate)
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    total = initial
    if initial is not None:
        yield total
    is_first = initial is None
    for item in iterable:
        total = item if is_first else total + item if func is None else func(total, item)
        is_first = False
        yield total


@defines(itertools.pairwise)
def pairwise(iterable: Any, /) -> Any:
    before: Any = ()
    for item in iterable:
        if before:
            yield before[0], item
        before = (item,)


@defines(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Any:
    while True:
        yield start
        start = start + step


@defines(itertools.repeat)
def repeat(object: Any, times: Any = None) -> Any:
    return (object for _ in (itertools.count() if times is None else range(times)))


@defines(itertools.compress)
def compress(data: Any, selectors: Any) -> Any:
    return (item for item, is_kept in zip(data, selectors, strict=False) if is_kept)


@defines(itertools.starmap)
def starmap(function: Any, iterable: Any, /) -> Any:
    return map(lambda args: function(*args), iterable)  # noqa: C417


@defines(itertools.takewhile)
def takewhile(predicate: Any, iterable: Any, /) -> Any:
    for item in iterable:
        if not predicate(item):
            return
        yield item


@defines_method("from_iterable", itertools.chain)
def from_iterable(cls: Any, iterables: Any, /) -> Any:
    return (item for iterable in iterables for item in iterable)


# Containers


def _best(n: Any, iterable: Any, key: Any, is_reversed: bool) -> Any:
    return sorted(iterable, key=key, reverse=is_reversed)[: max(n, 0)]


@defines(heapq.nsmallest)
def nsmallest(n: Any, iterable: Any, key: Any = None) -> Any:
    return _best(n, iterable, key, False)


@defines(heapq.nlargest)
def nlargest(n: Any, iterable: Any, key: Any = None) -> Any:
    return _best(n, iterable, key, True)


@defines_method("most_common", Counter)
def most_common(counts: Any, n: Any = None) -> Any:
    return _best(len(counts) if n is None else n, counts.items(), lambda pair: pair[1], True)


@defines_method("total", Counter)
def total(counts: Any) -> Any:
    return sum(counts.values())


@defines_method("popitem", dict)
def popitem(entries: Any, /) -> Any:
    return _pop_end(entries, True)


@defines_method("popitem", OrderedDict)
def _pop_end(entries: Any, last: Any = True) -> Any:
    if not entries:
        raise KeyError("dictionary is empty")
    key = next(reversed(entries)) if last else next(iter(entries))
    return key, entries.pop(key)


@defines_method("move_to_end", OrderedDict)
def move_to_end(entries: Any, key: Any) -> None:
    # The dict keeps the key that it has, which may be of another type.
    own = next((x for x in entries if x == key), key)
    entries[own] = entries.pop(key)


@defines_method("extendleft", deque)
def extendleft(items: Any, iterable: Any, /) -> None:
    for item in list(iterable):
        items.appendleft(item)


@defines_method("isdisjoint", set)
def isdisjoint(members: Any, other: Any, /) -> bool:
    return not members & set(other)


@defines_method("difference_update", set)
def difference_update(members: Any, other: Any, /) -> None:
    members -= set(other)


@defines_method("symmetric_difference", set)
def symmetric_difference(members: Any, other: Any, /) -> Any:
    return members ^ set(other)


@widens("list.index", "tuple.index")
def index_from(items: Any, wanted: Any, start: Any, stop: Any = None, /) -> Any:
    first = start if start >= 0 else max(start + len(items), 0)
    return first + list(items)[first:stop].index(wanted)


# Numbers


def _whole(n: Any) -> int:
    if not isinstance(n, int | np.integer):
        raise TypeError("an integer is required")
    return int(n)


def _natural(n: Any) -> int:
    if _whole(n) < 0:
        raise ValueError("the argument must not be negative")
    return int(n)


@defines(math.factorial)
def factorial(n: Any, /) -> int:
    return math.prod(range(2, _natural(n) + 1))


@defines(math.comb)
def comb(n: Any, k: Any, /) -> int:
    n, k = _whole(n), _whole(k)
    ways = int(_natural(n) >= _natural(k))
    for taken in range(min(k, n - k)):
        ways = ways * (n - taken) // (taken + 1)
    return ways


@defines(math.isqrt)
def isqrt(n: Any, /) -> int:
    root = int(math.sqrt(_natural(n)))
    return root - 1 if root * root > int(n) else root


@defines(math.lcm)
def lcm(a: Any, b: Any, /) -> int:
    divisor = math.gcd(a, b)
    return abs(int(a) // divisor * int(b)) if divisor else 0


@defines_method("bit_length", int)
def bit_length(n: Any, /) -> int:
    rest, length = abs(n), 0
    while rest:
        rest, length = rest >> 1, length + 1
    return length


@defines_method("bit_count", int)
def bit_count(n: Any, /) -> int:
    rest, ones = abs(n), 0
    while rest:
        rest, ones = rest & (rest - 1), ones + 1
    return ones


@defines_method("is_integer", float)
def is_integer(x: Any, /) -> bool:
    return math.isfinite(x) and bool(np.floor(x) == x)


@defines(statistics.median)
def median(data: Any) -> Any:
    ordered = sorted(data)
    if not ordered:
        raise statistics.StatisticsError("no median for empty data")
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2
