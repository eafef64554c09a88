"""Slices with run-time bounds: where they start, and how many items they can take."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from vecgpu.compiler.ir import BOOL, Atom, Var
from vecgpu.compiler.ir.builder import Operand
from vecgpu.compiler.numeric.bounded import Length, as_length, at_most
from vecgpu.compiler.numeric.ufuncs import maximum, minimum
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Span, Value

MAX_FORKS = 8
WRAPPED = "an integer wrapped around in the arithmetic that gave a length"

# A sum of multiples of variables. The constant term has the key None.
Linear = dict[Var | None, int]


class Resolved(NamedTuple):
    start: Length
    length: Length
    step: int
    capacity: int
    # Whether the count is the capacity, unless the slice passes an end.
    is_window: bool


def resolved(trace: Trace, span: Span | slice, length: Length, capacity: int) -> Resolved:
    """As `slice.indices`, for a length of at most `capacity`."""
    step = 1 if span.step is None else span.step
    if isinstance(span, slice) and (isinstance(length, int) or not step):
        taken = trace.python(lambda: range(capacity)[span])
        return Resolved(taken.start if taken else 0, len(taken), taken.step, len(taken), True)
    if not step:
        trace.throw(ValueError, "slice step cannot be zero")
    op, sign = trace.op, 1 if step > 0 else -1
    lowest = atom_of(min(sign, 0))
    highest = op("add", length, lowest)

    def placed(bound: Value, default: Atom) -> Atom:
        if bound is None:
            return default
        at = atom_of(bound)
        from_end = maximum(trace, lowest, op("add", at, length))
        return trace.select(op("lt", at, 0), from_end, minimum(trace, highest, at))

    first, last = (lowest, highest)[::sign]
    start, stop = placed(span.start, first), placed(span.stop, last)
    count = maximum(trace, atom_of(0), op("mul", op("sub", stop, start), sign))
    if abs(step) > 1:
        count = op("quotient", op("add", count, abs(step) - 1), abs(step))
    most, is_window = _capacity(trace, span, sign, capacity)
    most = -(-most // abs(step))
    if not isinstance(start, Var):
        most = min(most, len(range(int(start), capacity if step > 0 else -1, step)))
    if most < capacity:
        trace.fault_if(op("lt", most, count), IndexError, "this slice wraps around its array's end")
    return Resolved(as_length(start), at_most(trace, count, most), step, most, is_window)


def _capacity(trace: Trace, span: Span | slice, sign: int, capacity: int) -> tuple[int, bool]:
    """The most that a slice with a step of `sign` takes, and whether that is its usual width."""
    if isinstance(span, slice):
        taken = len(range(capacity)[span.start : span.stop : sign])
        low, high = (span.start, span.stop)[::sign]
        # Counted from the end up to a fixed place, a shorter array can give more.
        shrinks = None not in (low, high) and low < 0 <= high
        return (min(capacity, -low), False) if shrinks else (taken, True)
    if span.start is None or span.stop is None:
        return capacity, False
    width = _linear(trace, [(atom_of(span.stop), sign), (atom_of(span.start), -sign)])
    most = _largest(trace, width, MAX_FORKS)
    is_window = width.keys() <= {None} and most <= capacity
    # A stop before the start can still count from the end.
    return (int(min(most, capacity)), is_window) if most >= 0 else (capacity, False)


def simplified(trace: Trace, length: Atom) -> Length:
    """The length; as a constant, if its run-time terms cancel."""
    terms = _linear(trace, [(length, 1)])
    if not terms.keys() <= {None}:
        return as_length(length)
    trace.fault_if(trace.op("ne", length, terms.get(None, 0)), OverflowError, WRAPPED)
    return terms.get(None, 0)


def upper_bound(trace: Trace, length: Atom) -> float:
    """What an integer cannot exceed, if the arithmetic that made it did not wrap."""
    return _largest(trace, _linear(trace, [(length, 1)]), MAX_FORKS)


def _linear(trace: Trace, terms: list[tuple[Operand, int]]) -> Linear:
    leaves: list[tuple[Operand, int]] = []
    # Sums that share parts could take very long to spell out.
    for _ in range(1000):
        if not terms:
            break
        atom, factor = terms.pop()
        made = trace.definitions.get(atom) if isinstance(atom, Var) else None
        op, args = (made.op, made.args) if made else ("", ())
        constants = [int(x) for x in args if op == "mul" and not isinstance(x, Var)]
        is_whole = isinstance(atom, Var) and atom.dtype.kind in "iu"
        if op in ("add", "sub") and is_whole:
            terms += [(args[0], factor), (args[1], factor if op == "add" else -factor)]
        elif op == "neg" or (op == "cast" and args[0].dtype.kind != "f" and is_whole):
            terms.append((args[0], -factor if op == "neg" else factor))
        elif op == "ne" or (op == "invert" and args[0].dtype == BOOL):
            # So that counts of a mask and of its opposite cancel.
            terms += [(1, factor), (trace.op("eq", *args) if op == "ne" else args[0], -factor)]
        elif constants:
            terms += [(x, factor * constants[0]) for x in args if isinstance(x, Var)]
        else:
            leaves.append((atom, factor))
    total: Counter[Var | None] = Counter()
    for atom, factor in leaves + terms:
        total.update({atom: factor} if isinstance(atom, Var) else {None: factor * int(atom)})
    return {key: factor for key, factor in total.items() if factor}


def _largest(trace: Trace, terms: Linear, forks: int) -> float:
    """An upper bound, from trying both sides of each `select`."""
    for var, factor in terms.items():
        made = var and trace.definitions.get(var)
        if not made or made.op != "select" or made.target.dtype == BOOL or not forks:
            continue
        condition, chosen, other = made.args
        rest = [(1 if key is None else key, n) for key, n in terms.items() if key is not var]
        bounds = [
            _largest(trace, _linear(trace, [*rest, (side, factor)]), forks - 1)
            for side in (chosen, other)
        ]
        # Subtracting a maximum, or adding a minimum, obeys both bounds.
        test = trace.definitions.get(condition) if isinstance(condition, Var) else None
        favoured = (chosen, other) if factor > 0 else (other, chosen)
        obeys_both = test and test.op in ("lt", "le") and all(map(_is_same, test.args, favoured))
        return min(bounds) if obeys_both else max(bounds)
    if any(var and var.dtype != BOOL for var in terms):
        return math.inf
    return sum(max(factor, 0) if var else factor for var, factor in terms.items())


def _is_same(a: Atom, b: Atom) -> bool:
    return a is b if isinstance(a, Var) or isinstance(b, Var) else bool(a == b)
