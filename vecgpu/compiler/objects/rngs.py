"""Generators besides the env's own: an inner env's, or one from `default_rng`.

Each is an `Instance` that holds its words. Around every draw they change places with the copy's
own stream, so the library's methods serve all generators alike.

A copy's `RandomState` or `random.Random` is an `Instance` too, whose words are an array that draws
work on in place. Where one has two names, all of its class go by reference, in an arena.

A generator that the copies share stands for itself, and is lent to the kernel.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from types import BuiltinMethodType, MethodType
from typing import Any, TypeGuard

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import UINT64, Atom
from vecgpu.compiler.ir.builder import as_index
from vecgpu.compiler.objects import references
from vecgpu.compiler.objects.by_kind import Result, per_case
from vecgpu.compiler.tracing import fields, storage
from vecgpu.compiler.tracing.captures import BecomesState
from vecgpu.compiler.tracing.exits import in_kernel
from vecgpu.compiler.tracing.scopes import Closure
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.sweeps import when
from vecgpu.compiler.tracing.trace import Trace, temporarily
from vecgpu.compiler.values import kinds, registry
from vecgpu.compiler.values.heap import GENERATOR_ROWS, HEAP
from vecgpu.compiler.values.kinds import (
    Array,
    Cell,
    Entries,
    Instance,
    Method,
    Packed,
    Ref,
    Union,
    Value,
    describe,
    kind_of,
    number,
)
from vecgpu.compiler.values.signatures import children, signature
from vecgpu.compiler.values.sparse import Sparse
from vecgpu.introspect import twisters
from vecgpu.introspect.objects import held_by, owner_of_memory
from vecgpu.introspect.pcg64 import NO_STREAM, OWN, is_pcg64
from vecgpu.introspect.plain import GENERATOR, is_tuple

# A stream's words. The seed that it started from comes after them.
_WORDS = 5
# This word is odd once a stream has been seeded.
_INCREMENT = 3
# Enough for a `Loan` of runtime/twister.h.
LOAN_WORDS = 8 + twisters.KEY_WORDS // 2
_IN_CXX: dict[type, Any] = {
    np.random.RandomState: "Twister",
    random.Random: "PythonTwister",
    np.random.Generator: "OtherGenerator",
}
_FOLLOWS = "`self.np_random`, as it is held here, follows the generator that replaces it"


def seeded(trace: Trace, seed: Atom) -> Instance | Ref:
    generator = trace.new(Instance(np.random.Generator), _contents((np.uint64(0),) * _WORDS))
    with drawing_from(trace, generator):
        trace.emit(ir.Draw(None, "seed", (seed,)))
    return _as_kept(trace, generator)


def _as_kept(trace: Trace, generator: Instance) -> Instance | Ref:
    """A new `Generator`, moved to its arena if they go by reference."""
    if not trace.captures.heap.holds(np.random.Generator):
        return generator
    ref = references.new(trace, np.random.Generator, {})
    row = _in_arena(trace, ref)
    for at, word in enumerate(_variables(trace, generator)[:_WORDS]):
        trace.store(row.memory, trace.op("add", row.start, at), word)
    return ref


def _in_arena(trace: Trace, ref: Ref) -> ir.Words:
    memory = trace.captures.heap.arenas[ref.cls].words
    assert memory is not None
    trace.last_change[HEAP] = tuple(trace.stack)
    start = trace.op("mul", fields.row_of(trace, ref.handle), GENERATOR_ROWS[ref.cls][1])
    return _words(trace, ref.cls, memory, start)


def drawing_from(trace: Trace, generator: Value) -> AbstractContextManager[None]:
    """Within this, draws come from `generator` if it is one."""
    stream, words = trace.stream, trace.words
    if generator is GENERATOR and stream:
        raise Unsupported("This draws from two generators at once")
    if _is_second(generator) and not (stream and stream[0] is generator):
        stream = generator, _variables(trace, generator)
        trace.set_contents(generator, _contents(stream[1]))
    if generator is GENERATOR or _is_second(generator):
        words = None
    elif kind_of(generator) is np.random.Generator:
        stream, words = None, _place_of(trace, generator)
    return temporarily(trace, stream=stream, words=words)


def new_twister(trace: Trace, kind: type) -> Instance | Ref:
    """One that has yet to be seeded."""
    if trace.captures.heap.holds(kind):
        return references.new(trace, kind, {})
    words = storage.in_memory(np.dtype(np.uint32), (twisters.WORDS,))
    return trace.new(Instance(kind), Entries(("words",), (words,)))


def twisting(trace: Trace, twister: Value) -> AbstractContextManager[None]:
    """Within this, draws come from a `RandomState` or a `random.Random`."""
    if not isinstance(twister, Instance):
        return temporarily(trace, stream=None, words=_place_of(trace, twister))
    (array,) = map(trace.narrowed, children(trace.contents(twister), trace.flow))
    assert isinstance(array, Array) and array.contiguous and array.buffer.memory
    trace.will_write(twister)
    storage.will_write(trace, array.buffer)
    words = _words(trace, twister.kind, array.buffer.memory, array.offset)
    return temporarily(trace, stream=None, words=words)


def draw(trace: Trace, target: ir.Var | None, op: str, *args: Atom) -> None:
    is_shared = trace.words is not None and trace.words.memory.role == "table"
    trace.emit(ir.Draw(target, op, args, is_shared=is_shared, words=trace.words))


def bound_method(trace: Trace, callee: Value) -> Method | None:
    """For a generator's method under a name of its own, such as `np.random.rand`."""
    if not isinstance(callee, MethodType | BuiltinMethodType) or trace.captures.has_opted_in:
        return None
    owner: Any = callee.__self__
    entry = registry.member(type(owner), callee.__name__) if type(owner) in _IN_CXX else None
    if entry is None:
        return None
    return Method(entry, trace.captures.adopt(owner, trace.captures.owner_of(callee)))


def is_replaced(trace: Trace, callee: Value) -> bool:
    """Whether a global draw is redone on the copy's own stream, which takes the opt-in."""
    return trace.captures.has_opted_in or not registry.lookup(callee)


def _place_of(trace: Trace, generator: Value) -> ir.Words:
    return _in_arena(trace, generator) if isinstance(generator, Ref) else _lent(trace, generator)


def _lent(trace: Trace, generator: Any) -> ir.Words:
    captures, name = trace.captures, type(generator).__name__
    if not captures.subject.is_shared(generator):
        # Each copy may have its own, in a closure or a default.
        own = held_by([captures.env], captures.subject.is_shared)
        if not captures.owner_of(generator).shared or any(x is generator for x in own):
            reason = f"This uses a `{name}` that is kept where a kernel's state cannot be"
            raise Unsupported(reason, "Keep it in an attribute of the env")
    if type(generator) is np.random.RandomState:  # `np.random.set_bit_generator` replaces it
        captures.guard(getattr, generator, "_bit_generator", owner_of_memory(generator))
    if not (twisters.is_twister(generator) or is_pcg64(generator)):
        raise Unsupported(f"Kernels draw from a `{name}` only with its usual bit generator")
    lent = captures.shared_rngs
    table = next((x for x in lent if owner_of_memory(lent[x]) is owner_of_memory(generator)), None)
    table = table or ir.Memory("table", f"generator {len(lent)}", ir.INT64, (LOAN_WORDS,))
    if lent.setdefault(table, generator) is not generator and not is_pcg64(generator):
        raise Unsupported(f"Two `{name}`s share one bit generator")
    captures.tables.setdefault(table, np.zeros(table.shape, table.dtype))
    return _words(trace, type(generator), table, 0)


def _words(trace: Trace, kind: type, memory: ir.Memory, start: int | Atom) -> ir.Words:
    return ir.Words(_IN_CXX[kind], memory, as_index(start), tuple(trace.stack))


def own(trace: Trace) -> Value:
    """The env's `np_random`. Its state is None, unless that is a `RandomState`."""
    held = in_kernel(trace, OWN, trace.flow.slots.get((trace.captures.attributes, OWN)))
    if isinstance(held := trace.narrowed(held), Union):
        return Union(tuple((guard, GENERATOR if x is None else x) for guard, x in held.cases))
    return GENERATOR if held is None else held


@per_case(2)
def replace_own(trace: Trace, name: str, value: Value) -> None:
    """Set the env's `_np_random` or `_np_random_seed`."""
    changes: dict[int, Atom]
    if name == "_np_random_seed" and kind_of(value) is int:
        changes = {_WORDS: trace.cast(atom_of(value), UINT64)}
    elif (
        name == OWN
        and kind_of(value) is np.random.RandomState
        and isinstance(value, Instance | Ref)
    ):
        if (key := (trace.captures.attributes, OWN)) not in trace.flow.slots:
            raise BecomesState([OWN])
        trace.captures.check_write(OWN, value)
        retire_own(trace)
        trace.flow.slots[key], trace.last_change[OWN] = value, tuple(trace.stack)
        changes = dict(enumerate(map(np.uint64, NO_STREAM)))
    elif name == OWN and _is_second(value):
        retire_own(trace)
        changes = dict(enumerate(_variables(trace, value)[:_WORDS]))
        trace.will_write(value)
        trace.flow.invalidated[value] = tuple(trace.stack)
    elif value is GENERATOR:
        return
    else:
        raise Unsupported(
            f"This replaces the env's generator with {describe(value)}",
            "Use `super().reset(seed=seed)`",
        )
    words = tuple(trace.copy(np.uint64(0)) for _ in range(_WORDS + 1))
    trace.emit(ir.Draw(None, "exchange", words))
    for at, word in changes.items():
        trace.move(words[at], word)
    trace.emit(ir.Draw(None, "exchange", words))


def retire_own(trace: Trace) -> None:
    """The env is about to get a new generator. Whatever holds the old one keeps that."""
    if (key := (trace.captures.attributes, OWN)) in trace.flow.slots:
        trace.flow.slots[key] = None
    if "numpy.random.Generator" in trace.captures.global_generators:
        return  # its stand-in is the copy's own stream, before and after

    @cache
    def old() -> Instance | Ref:
        def start() -> None:
            trace.emit(ir.Draw(ir.Var(ir.FLOAT64), "unit", ()))  # which picks the seed
            trace.emit(ir.Draw(None, "seed", (trace.cast(_own_words(trace)[_WORDS], ir.INT64),)))

        when(trace, trace.op("eq", _own_words(trace)[_INCREMENT], 0), start)
        return _as_kept(
            trace, trace.new(Instance(np.random.Generator), _contents(_own_words(trace)))
        )

    trace.last_change[GENERATOR] = tuple(trace.stack)
    for slot, value in list(trace.flow.slots.items()):
        if (new := _swapped(trace, value, old)) is not value:
            trace.flow.slots[slot] = new
            trace.mutated.update([slot] if isinstance(slot, Cell) else [])


def holding(trace: Trace, held: object, compute: Callable[[], Result]) -> Result:
    """Run `compute` while values that have no name wait, out of `retire_own`'s reach."""
    before, result = trace.last_change.get(GENERATOR), compute()
    if trace.last_change.get(GENERATOR) is not before and _swapped(trace, held, object) is not held:
        trace.captures.require_opt_in(_FOLLOWS)
    return result


def _swapped(trace: Trace, value: object, old: Callable[[], object]) -> Any:
    """The value with `old()` in place of the env's generator; the same object if it has none."""

    def rebuilt(build: Callable[..., object], *parts: object) -> object:
        new = [_swapped(trace, part, old) for part in parts]
        return value if all(a is b for a, b in zip(new, parts, strict=True)) else build(*new)

    if value is GENERATOR:
        return old()
    if is_tuple(value) or type(value) is list:
        return rebuilt(lambda *x: tuple.__new__(type(value), x) if is_tuple(value) else x, *value)
    match value:
        case dict():
            return rebuilt(lambda *x: dict(zip(value, x, strict=True)), *value.values())
        case Union() | Entries() | Sparse() | Method() | Closure():
            return rebuilt(type(value), *vars(value).values())
        case Packed():
            may_hold = any(
                signature(GENERATOR) in x.positions for x in value.row_buffer.schema.nested()
            )
        case _:
            may_hold = isinstance(value, kinds.Iterator) and value not in trace.flow.invalidated
    if may_hold:
        trace.captures.require_opt_in(_FOLLOWS)
    return value


def _own_words(trace: Trace) -> tuple[ir.Var, ...]:
    words = tuple(trace.copy(np.uint64(0)) for _ in range(_WORDS + 1))
    trace.emit(ir.Draw(None, "exchange", words))
    seen = tuple(map(trace.copy, words))
    trace.emit(ir.Draw(None, "exchange", words))
    return seen


def _contents(words: tuple[Atom, ...]) -> Entries:
    return Entries(("words",), (tuple(map(number, words[:_WORDS])),))


def _is_second(value: Value) -> TypeGuard[Instance]:
    return isinstance(value, Instance) and value.kind is np.random.Generator


def _variables(trace: Trace, generator: Instance) -> tuple[ir.Var, ...]:
    (words,) = children(trace.contents(generator), trace.flow)
    assert isinstance(words, tuple)
    return tuple(trace.copy(atom_of(word)) for word in (*words, np.uint64(0)))
