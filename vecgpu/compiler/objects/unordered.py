"""The ways to go through a set that give one result in any order, since Python's is unknown."""

from __future__ import annotations

from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.numeric.doubts import doubt_if, without_effects
from vecgpu.compiler.objects import polyfills, sets
from vecgpu.compiler.objects.operators import GT, LT, operate, truth
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Iterator, Set, Value, is_number, kind_of, number
from vecgpu.compiler.values.registry import Entry
from vecgpu.compiler.values.signatures import cases_of

OWN_ORDER = "a set's items come in another order, which can show here"
# For polyfills: leaves the call to Python if its argument is true.
DOUBT = Entry("doubt", lambda trace, x: doubt_if(trace, truth(trace, x), OWN_ORDER))
_ADD_IN_ANY_ORDER = (int, bool, np.int64, np.bool_)


class Items(Iterator):
    """A comprehension over a set."""


def is_unordered(trace: Trace, iterable: Value) -> bool:
    return any(isinstance(x, Set | frozenset | Items) for _, x in cases_of(iterable, trace.flow))


def consume(trace: Trace, polyfill: Value, items: Value, *args: Value) -> Value:
    """Run a polyfill that takes every item, and so meets any exception that Python might."""
    items = items.sequence if isinstance(items, Items) else sets.members(trace, items)
    run = partial(trace.call, polyfill, [items, *args], {})
    if trace.captures.has_opted_in and trace.handlers:
        trace.captures.note(OWN_ORDER)
        return run()
    start, caught = len(trace.raised), tuple(kinds for kinds, _ in trace.handlers)
    try:
        with without_effects(trace, OWN_ORDER):
            return run()
    finally:
        # A set that has been through a kernel has lost its history, and with it Python's order.
        if any(x.is_certain and issubclass(x.kind, caught) for x in trace.raised[start:]):
            trace.captures.require_opt_in(OWN_ORDER)


def total(trace: Trace, items: Value, start: Value) -> Value:
    """`sum`. Floats round, and narrow integers wrap, in a way that depends on the order."""

    def checked(trace: Trace, item: Value) -> Value:
        for _, x in cases_of(item, trace.flow):
            if (x.dtype.type if isinstance(x, Array) else kind_of(x)) not in _ADD_IN_ANY_ORDER:
                raise Unsupported(sets.UNKNOWN_ORDER, "Use `sorted`")
        return item

    return consume(trace, polyfills.total_in_any_order, items, start, Entry("checked", checked))


def are_unlike(trace: Trace, a: Value, b: Value) -> Atom:
    """Whether it can matter which of two items comes first, if neither is the smaller."""

    def compare(x: Value, y: Value) -> Atom:
        if type(x) is type(y) is tuple:
            return trace.any(*(are_unlike(trace, *pair) for pair in zip(x, y, strict=False)))
        if kind_of(x) is not kind_of(y) or not (is_number(x) or type(x) in (str, bytes)):
            return np.True_
        if not issubclass(kind_of(x), float | np.floating):
            return np.False_
        p, q = atom_of(x), atom_of(y)
        signs = trace.op("ne", trace.op("copysign", 1, p), trace.op("copysign", 1, q))
        return trace.any(signs, trace.is_nan(p), trace.is_nan(q))

    pairs = [(x, y) for x in cases_of(a, trace.flow) for y in cases_of(b, trace.flow)]
    return trace.any(*(trace.all(g, h, compare(x, y)) for (g, x), (h, y) in pairs))


def extreme(trace: Trace, items: Value, is_max: bool) -> Value:
    """The best item in a tuple, which is empty if there is none."""

    def beats(trace: Trace, a: Value, b: Value) -> Value:
        start = len(trace.raised)
        result = operate(trace, GT if is_max else LT, a, b)
        # Python compares other pairs of items, and one of those might raise.
        if any(site.kind is TypeError for site in trace.raised[start:]):
            trace.captures.require_opt_in(OWN_ORDER)
        return result

    unlike = Entry("unlike", lambda trace, a, b: number(are_unlike(trace, a, b), bool))
    return consume(trace, polyfills.extreme_in_any_order, items, Entry("<", beats), unlike, DOUBT)
