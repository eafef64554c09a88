"""`len` and iteration: as a length and a way to get each item, or item after item."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeGuard, TypeVar

import numpy as np

from vecgpu.compiler.diagnostics import NotConstant, TooLarge, Unsupported
from vecgpu.compiler.ir import Atom, Var
from vecgpu.compiler.numeric import arrays, bounded
from vecgpu.compiler.numeric.arrays import MAX_ITEMS
from vecgpu.compiler.objects import lists, objects, subscripts
from vecgpu.compiler.objects.by_kind import ByKind, fold, per_case
from vecgpu.compiler.objects.operators import ADD, MUL, operate
from vecgpu.compiler.tracing import sparse
from vecgpu.compiler.tracing.loops import Checkpoint, loop_forever
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.sweeps import Register
from vecgpu.compiler.tracing.trace import Label, Trace, Unreachable, temporarily
from vecgpu.compiler.values import sparse as sparse_values
from vecgpu.compiler.values.kinds import (
    Container,
    Deque,
    Dict,
    Integer,
    Iterator,
    List,
    OwnedObject,
    Packed,
    Range,
    Scalar,
    Sequence,
    Set,
    Stream,
    Value,
    describe,
    forced,
    is_number,
    kind_of,
    number,
)
from vecgpu.compiler.values.sparse import Sparse
from vecgpu.compiler.values.stand_ins import Coded
from vecgpu.introspect.plain import is_plain, same

# Nested loops are unrolled while the product of their lengths stays within this.
UNROLL_BUDGET = 32
# A run-time loop over owned objects tests for each of them at every use of its item. So loops over
# this many are unrolled, and so are their pairs.
_FEW_OBJECTS = 16
# Code with objects by reference is large and has no lanes, so longer ranges gain nothing from it.
_FEW_ROUNDS = 4

Visit = Callable[[Value], None]
Filled = TypeVar("Filled", bound=Container)


@dataclass
class Pace:
    """How nested loops are traced. `rounds` bounds how often the present item's code runs."""

    # True: only unrolled, and no items but names are filtered. False: at run time if possible.
    unrolls: bool | None = None
    rounds: float = 1
    # Whether a filter that is decided at run time has let the present item through.
    is_filtered: bool = False


class _NotUnrollable(NotConstant):
    """`gathered` tries again with a run-time loop."""


class _Resized(Unsupported):
    """`each` tries again, and looks at the list's length in every round."""


def is_text_array(value: object) -> TypeGuard[np.ndarray[Any, Any]]:
    """Whether this is a constant array of strings. It stays the Python object."""
    return type(value) is np.ndarray and value.dtype.kind in "SU"


@ByKind
def length_of(trace: Trace, value: Value) -> Value:
    if isinstance(value, Sequence):
        return sequence_of(trace, value).length
    if is_number(value):
        trace.throw(TypeError, f"object of type '{kind_of(value).__name__}' has no len()")
    if isinstance(value, tuple) or is_plain(value) or is_text_array(value):
        return fold(trace, len, value)
    if type(value) in subscripts.COMPOSITE_SPACES:
        return length_of(trace, trace.captures.member(value, "spaces"))
    raise Unsupported(f"Kernels cannot take the length of {describe(value)}")


length_of.on(List, Dict, Set)(lists.length)


def sequence_of(trace: Trace, value: Value) -> Sequence:
    if objects.defines(value, "__iter__"):
        return sequence_of(trace, objects.special(trace, value, "__iter__"))
    if isinstance(value, Iterator):
        value = _consumed(trace, value)
    if isinstance(value, Stream):
        raise Unsupported("Kernels cannot pair or index a generator's items", "Make a list of it")
    if isinstance(value, Sequence):
        value.verify()
        return value
    return as_sequence(trace, value)


@ByKind
def as_sequence(trace: Trace, value: Value) -> Sequence:
    if is_text_array(value) and value.ndim:
        return Sequence(len(value), partial(subscripts.get_item, trace, value))
    if value is None or is_number(value):
        trace.throw(TypeError, f"'{kind_of(value).__name__}' object is not iterable")
    raise Unsupported(f"Kernels cannot iterate over {describe(value)}")


@as_sequence.on(List)
def _list_items(trace: Trace, cell: List) -> Sequence:
    if type(cell) is List and isinstance(names := trace.contents(cell), Sparse):
        return _sparse_list(trace, cell, names)
    length = lists.known_length(trace, cell)
    sequence = _live_list(trace, cell) if length is None else _fixed_list(trace, cell, length)
    return _unchanging(trace, cell, sequence) if isinstance(cell, Deque) else sequence


def _consumed(trace: Trace, iterator: Iterator) -> Sequence | Stream:
    if iterator in trace.flow.invalidated:
        raise Unsupported("This iterator may have been used up already", "Make a list of it")
    trace.flow.invalidated[iterator] = tuple(trace.stack)
    return iterator.sequence


def stepped(trace: Trace, length: Integer, start: Value, step: Integer) -> Sequence:
    return Range(length, lambda at: operate(trace, ADD, start, operate(trace, MUL, at, step)))


def _fixed_list(trace: Trace, cell: List, length: int) -> Sequence:
    def verify() -> None:
        if lists.known_length(trace, cell) != length:
            raise _Resized("This list changes its length while it is iterated over")

    def item(at: Integer) -> Value:
        verify()
        return lists.with_contents(trace, cell, partial(lists.row, trace, at=atom_of(at)))

    items = trace.contents(cell)
    if type(items) is not tuple or not 0 < length <= _FEW_OBJECTS:
        return Sequence(length, item, verify)
    are_owned = all(isinstance(forced(x), OwnedObject) for x in items)
    return Sequence(length, item, verify, is_few_objects=are_owned)


def _sparse_list(trace: Trace, cell: List, names: Sparse) -> Sequence:
    def verify() -> None:
        if not same(trace.contents(cell), names):
            raise _Resized("This list changes while it is iterated over")

    return replace(sparse.sweep(trace, names, lambda name: name), verify=verify)


def _live_list(trace: Trace, cell: List) -> Sequence:
    length = lists.length(trace, cell)

    def has(at: Integer) -> Atom:
        now = atom_of(lists.length(trace, cell))
        if isinstance(cell, Deque):
            is_resized = trace.op("ne", now, atom_of(length))
            trace.throw_if(is_resized, RuntimeError, "deque mutated during iteration")
        return trace.op("lt", atom_of(at), now)

    def item(at: Integer) -> Value:
        contents = trace.contents(cell)
        if isinstance(contents, Packed) and contents.length is atom_of(length):
            return lists.row(trace, contents, atom_of(at))
        return lists.get(trace, cell, at)

    return Sequence(length, item, has=has, bound=lists.bound(trace, cell))


def _unchanging(trace: Trace, cell: Deque, sequence: Sequence) -> Sequence:
    """Python raises if a loop goes on after its deque has changed, even to the same length."""
    contents = last_change = None

    def item(at: Integer) -> Value:
        nonlocal contents, last_change
        contents, last_change = trace.contents(cell), trace.last_change.get(cell)
        return sequence.item(at)

    def verify() -> None:
        is_written = contents is not None and trace.last_change.get(cell) is not last_change
        if is_written and trace.contents(cell) is not contents:
            raise Unsupported(
                "This deque changes while it is iterated over", "Loop over a list of it"
            )
        sequence.verify()

    return replace(sequence, item=item, verify=verify)


def has_item(trace: Trace, sequence: Sequence, at: Integer) -> Atom:
    if sequence.has:
        return sequence.has(at)
    return trace.op("lt", atom_of(at), atom_of(sequence.length))


def known_length(sequence: Sequence) -> int:
    if not isinstance(sequence.length, int):
        raise NotConstant("The number of items is not known at compile time", "Use a `for` loop")
    if sequence.length > MAX_ITEMS:
        raise TooLarge(
            f"This takes {sequence.length:,} items one by one, and the limit is {MAX_ITEMS:,}",
            "Use NumPy arrays",
        )
    return sequence.length


def unpacked(trace: Trace, value: Value) -> tuple[Value, ...]:
    """All items of something whose length is known."""

    def run(case: Value) -> tuple[Value, ...]:
        if isinstance(case, Iterator) and isinstance(case.sequence, Stream):
            case = listed(trace, case)
        if isinstance(case, tuple | List) and not isinstance(case, Coded):
            return arrays.items_of(trace, case)
        sequence = sequence_of(trace, case)
        return tuple(map(sequence.item, range(known_length(sequence))))

    items = trace.narrowed(trace.dispatch(run, bounded.fixed(trace, value)))
    if type(items) is not tuple:
        raise NotConstant("The number of items is not known at compile time")
    return items


@per_case(1)
def listed(trace: Trace, iterable: Value) -> Value:
    """`list(iterable)`."""
    if isinstance(iterable, List):
        return lists.copied(trace, iterable, as_list=True)
    return gathered(trace, iterable, trace.new_list(()), partial(lists.push, trace))


def to_add(trace: Trace, cell: Container, iterable: Value) -> Value:
    """The items that `cell` is to take in, as a list, unless Python's way can be told from that.

    Python adds an iterator's items one by one, which shows if it fails or looks at `cell`.
    """
    if isinstance(iterable, Iterator):
        if trace.handlers:
            return iterable
        checkpoint = Checkpoint(trace)
        trace.flow.invalidated[cell] = tuple(trace.stack)  # so that any use of it is unsupported
        try:
            with trace.handling():
                listed(trace, iterable)
        except (Unsupported, Unreachable):
            return iterable
        finally:
            checkpoint.restore()
    return listed(trace, iterable)


@per_case(2)
def extend(trace: Trace, cell: List, iterable: Value) -> None:
    more = to_add(trace, cell, iterable)
    if isinstance(cell, Deque):
        each(trace, more, partial(lists.push, trace, cell), Pace())
    elif isinstance(more, Iterator):
        gathered(trace, more, cell, partial(lists.push, trace), is_new=False)
    else:
        lists.extend(trace, cell, more)


def gathered(
    trace: Trace,
    iterable: Value,
    cell: Filled,
    add: Callable[[Filled, Value], None],
    is_new: bool = True,
) -> Filled:
    """Fill a container. Its length is known at compile time wherever it can be."""

    def add_unrolled(item: Value) -> None:
        if pace.is_filtered and not _stays_sparse(trace, cell, item):
            raise _NotUnrollable("This filter makes the length depend on run-time values")
        add(cell, item)
        if pace.is_filtered:  # at once, so that each key's flag is the filter's own condition
            trace.flow.slots[cell] = sparse_values.of(trace.contents(cell))

    checkpoint, pace = Checkpoint(trace), Pace(unrolls=True)
    try:
        with trace.handling(_NotUnrollable):
            each(trace, iterable, add_unrolled, pace)
        return cell
    except _NotUnrollable:
        checkpoint.restore()
    pace = Pace(unrolls=False)

    def visit(item: Value) -> None:
        cell.limit = pace.rounds if is_new else math.inf
        add(cell, item)

    each(trace, iterable, visit, pace)
    cell.limit = math.inf
    return cell


def _stays_sparse(trace: Trace, cell: Container, item: Value) -> bool:
    """Whether an item is a name for a list or a dict of names, or such a name and its value."""
    contents = sparse_values.of(trace.contents(cell))
    if not contents or len(contents.keys) == sparse_values.MAX_KEYS:
        return False
    if isinstance(cell, Dict):
        return type(item[0] if type(item) is tuple and item else item) is str
    return type(cell) is List and type(item) is str and item not in contents.keys


@per_case(1)
def each(trace: Trace, iterable: Value, visit: Visit, pace: Pace) -> None:
    """Visit every item in turn. `visit` may jump out."""

    def walk(_: Value = None) -> None:
        _walk(trace, sequence_of(trace, source), visit, pace)

    def walk_list(cell: List, _: Value) -> None:
        checkpoint = Checkpoint(trace)
        try:
            with trace.handling(_Resized):
                walk()
        except _Resized:
            checkpoint.restore()
            _walk(trace, _live_list(trace, cell), visit, pace)

    source = _consumed(trace, iterable) if isinstance(iterable, Iterator) else iterable
    if isinstance(source, Stream):
        source.run(visit, pace)
    elif isinstance(source, List):
        lists.with_layouts(trace, source, partial(walk_list, source))
    elif isinstance(source, Dict):
        lists.with_layouts(trace, source, walk)
    else:
        walk()


def keep_if(trace: Trace, condition: Atom, action: Callable[[], None], pace: Pace) -> None:
    """A filter within `each`."""
    with temporarily(pace, is_filtered=pace.is_filtered or trace.known(condition) is None):
        trace.branch(condition, action, lambda: None)


def _sweep(
    trace: Trace, sweep: sparse.Sweep, one_round: Callable[[Integer, int, float], None], pace: Pace
) -> None:
    """Keys that may be out of order are swept again and again, for those that are due."""

    def take(at: Atom) -> None:
        trace.count_statement()
        one_round(number(at, int), len(sweep.turns), len(sweep.turns))

    def again_and_again(finished: Label) -> None:
        def take_due(is_there: Atom, at: Atom) -> None:
            if isinstance(is_there, Var):
                trace.assume(is_there, True)
            taken.add(1)
            take(at)

        def body() -> None:
            is_done = trace.op("le", atom_of(sweep.length), taken.get())
            trace.leave_if(is_done, partial(trace.jump, finished))
            for is_there, at in sweep.turns:
                is_due = trace.all(is_there, trace.op("eq", at, taken.get()))
                keep_if(trace, is_due, partial(take_due, is_there, at), pace)

        taken = Register(trace, 0)
        loop_forever(trace, body)

    if sweep.is_ordered:
        for is_there, at in sweep.turns:
            keep_if(trace, is_there, partial(take, at), pace)
    elif pace.unrolls:
        raise _NotUnrollable("The order of the items is not known at compile time")
    else:
        trace.region(again_and_again)


def _walk(trace: Trace, sequence: Sequence, visit: Visit, pace: Pace) -> None:
    length = None if sequence.has or isinstance(sequence.length, Scalar) else sequence.length

    def one_round(at: Integer, copies: int, rounds: float) -> None:
        unrolled, rounds = trace.unrolled * copies, pace.rounds * rounds
        with temporarily(trace, unrolled=unrolled), temporarily(pace, rounds=rounds):
            visit(sequence.item(at))
        sequence.verify()

    def at_run_time(finished: Label) -> None:
        def body() -> None:
            at = number(trace.copy(counter), int)
            is_done = trace.negate(has_item(trace, sequence, at))
            trace.leave_if(is_done, partial(trace.jump, finished))
            trace.move(counter, trace.op("add", at.var, 1))
            one_round(at, 1, max(sequence.bound if length is None else length, 1))

        counter = trace.copy(atom_of(0))
        loop_forever(trace, body, can_unroll and pace.unrolls is None)

    def looped() -> None:
        trace.region(at_run_time)

    def unrolled() -> None:
        assert length is not None
        for at in range(length):
            trace.count_statement()
            one_round(at, length, math.inf)

    if isinstance(sequence, sparse.Sweep):
        return _sweep(trace, sequence, one_round, pace)
    can_unroll = length is not None and length <= MAX_ITEMS
    if pace.unrolls and not can_unroll:
        raise _NotUnrollable("The number of items is not known at compile time")
    budget = max(UNROLL_BUDGET, trace.unrolled) if pace.unrolls is None else 0
    if budget and sequence.is_few_objects:
        budget = max(budget, _FEW_OBJECTS**2)
    if trace.captures.heap.arenas and isinstance(sequence, Range) and (length or 0) > _FEW_ROUNDS:
        budget = 0
    if length is not None and (pace.unrolls or length * trace.unrolled <= budget):
        return unrolled()
    if not can_unroll:
        return looped()
    # The body may need to know which round it is in, to build a list, say.
    checkpoint = Checkpoint(trace)
    failures: list[object] = []
    for way in (looped, unrolled):
        try:
            with trace.handling():
                return way()
        except Unsupported as unsupported:
            is_final = isinstance(unsupported, TooLarge | _Resized)
            if is_final or (failures and isinstance(unsupported, trace.handled)):
                raise
            failures.append(unsupported.stack)
            checkpoint.restore()
    # There has to be an exit. If unrolling got no further, it would only make more code.
    return looped() if failures[0] == failures[1] else unrolled()
