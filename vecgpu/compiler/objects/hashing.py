"""Finding keys in dicts and sets, also where a class has its own `__eq__` or `__hash__`.

Python compares two keys only if their hashes are equal. A kernel runs `__hash__` and compares
what would have been hashed. Where that differs and the hashes may not, it leaves equal keys to
Python.
"""

from __future__ import annotations

import dataclasses
import math
import sys
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import FLOAT64, INT64, UINT64, Atom
from vecgpu.compiler.numeric import casts, ufuncs
from vecgpu.compiler.numeric.doubts import doubt_if, without_effects
from vecgpu.compiler.objects import attributes, objects, operators, tables
from vecgpu.compiler.objects.by_kind import per_case
from vecgpu.compiler.tracing import schemas
from vecgpu.compiler.tracing.loops import Checkpoint
from vecgpu.compiler.tracing.storage import MAX_SELECTS, atom_of
from vecgpu.compiler.tracing.trace import Trace, temporarily
from vecgpu.compiler.values.kinds import (
    Instance,
    Object,
    OwnedObject,
    Ref,
    Scalar,
    Symbolic,
    Value,
    dense_strides,
    is_number,
    kind_of,
    number,
)
from vecgpu.compiler.values.signatures import cases_of, nested_cases
from vecgpu.compiler.values.stand_ins import Coded
from vecgpu.introspect import records
from vecgpu.introspect.owned import name_of
from vecgpu.introspect.plain import is_plain

MAX_KEY_VOLUME = 1 << 20

_COLLISION = "equal keys are two keys if different things are hashed, even if the hashes collide"
_REHASHED = "a key whose hash changes is found by its present fields"
# Those of CPython's hash of a tuple.
_PRIMES = tuple(map(np.uint64, (11400714785074694791, 14029467366897019727, 2870177450012600261)))


class _Hash:
    """The hash of its field `of`. It has no operators, since its number is not known."""


def _has_own_rule(trace: Trace, key: Value) -> bool:
    """Whether a class within this key may hash other things than it compares."""

    def has(case: Value) -> bool:
        cls = kind_of(case)
        if objects.is_object(case) and any(map(objects.is_written, (cls.__eq__, cls.__hash__))):
            return True
        return not all(item.compare for item in _hashed_fields(cls)) or any(
            _has_own_rule(trace, part) for part in _parts(trace, case)
        )

    return any(has(case) for _, case in cases_of(key, trace.flow))


@per_case(1)
def hashed(trace: Trace, key: Value) -> Value:
    """What decides a key's hash."""

    def returned(result: Value) -> Value:
        if not issubclass(kind_of(result), int | _Hash):
            trace.throw(TypeError, "__hash__ method should return an integer")
        return hashed(trace, result)

    cls = kind_of(key)
    operators.check_hashable(trace, key)
    if cls is _Hash:
        return objects.field(trace, key, "of")
    if objects.is_object(key) and objects.is_written(cls.__hash__):
        return trace.dispatch(returned, _own_hash(trace, key))
    if isinstance(key, tuple) or _hashed_fields(cls):
        return tuple(hashed(trace, part) for part in _parts(trace, key))
    if objects.defines(key, "__eq__") and cls.__hash__ is vars(object)["__hash__"]:
        _unknown_hash(cls)
    if is_number(key) and cls not in (bool, np.bool_):
        key = casts.to_float(trace, key) if cls is np.float32 else key
        # Python gives -1 the hash of -2.
        is_reserved = operators.operate(trace, operators.EQ, key, -1)
        return operators.operate(trace, operators.SUB, key, is_reserved)
    return key


def _is_rounded(trace: Trace, a: Value, b: Value) -> bool:
    """Whether `==` rounds a Python number to float32, which its hash does not."""

    def test(x: Value, y: Value) -> bool:
        if isinstance(x, tuple) and isinstance(y, tuple):
            return any(_is_rounded(trace, *pair) for pair in zip(x, y, strict=False))
        return {kind_of(x), kind_of(y)} in ({np.float32, float}, {np.float32, int})

    return any(test(x, y) for _, x in cases_of(a, trace.flow) for _, y in cases_of(b, trace.flow))


def _apart(trace: Trace, a: Value, b: Value, is_equal: Callable[[], Value]) -> bool:
    """For two keys of which different things are hashed. The hashes may yet be equal."""

    def compare() -> None:
        with without_effects(trace, _COLLISION):
            doubt_if(trace, atom_of(is_equal()), _COLLISION)

    if trace.captures.has_opted_in:
        trace.captures.note(_COLLISION)
        return False
    (first, is_first_known), (second, is_second_known) = _number(trace, a), _number(trace, b)
    differ = trace.all(is_first_known, is_second_known, trace.op("ne", first, second))
    trace.branch(differ, lambda: None, compare)
    return False


def _number(trace: Trace, value: Value) -> tuple[Atom, Atom]:
    """CPython's hash of what `hashed` gave, and whether it could be worked out."""

    def of_tuple(parts: tuple[Value, ...]) -> tuple[Atom, Atom]:
        total: Atom = _PRIMES[2]
        lanes = [_number(trace, part) for part in parts]
        for lane, _ in lanes:
            total = trace.op("add", total, trace.op("mul", lane, _PRIMES[1]))
            high = ufuncs.apply(trace, np.right_shift, [total, np.uint64(33)])
            rotated = trace.op("add", trace.op("mul", total, 2**31), high)
            total = trace.op("mul", rotated, _PRIMES[0])
        total = trace.op("add", total, len(parts) ^ int(_PRIMES[2]) ^ 3527539)
        return total, trace.all(*(is_known for _, is_known in lanes))

    def of(case: Value) -> tuple[Atom, Atom]:
        if isinstance(case, tuple):
            return of_tuple(case)
        if case is None or (type(case) in (str, bytes) and case):
            # Its hash is random in each process, so another large number does as well.
            return np.uint64(zlib.crc32(repr(case).encode()) << 32), np.True_
        if not is_number(case):
            return np.uint64(0), np.False_
        x = trace.cast(atom_of(case), FLOAT64)
        is_small = trace.op("lt", trace.op("abs", x), 2**24)  # exact with any `precision`
        is_whole = trace.all(is_small, trace.op("eq", trace.op("trunc", x), x))
        return trace.cast(trace.cast(trace.select(is_whole, x, 0), INT64), UINT64), is_whole

    result: tuple[Atom, Atom] = np.uint64(0), np.False_
    for guard, case in cases_of(value, trace.flow):
        found, is_known = of(case)
        result = trace.select(guard, found, result[0]), trace.select(guard, is_known, result[1])
    return result


def admit(trace: Trace, key: Value) -> None:
    """Python keeps the hash that a key has as it is added, so what that reads must not change."""
    if any(isinstance(x, Object) for x in nested_cases(key, trace.flow)):
        checkpoint = Checkpoint(trace)
        with temporarily(trace, is_admitting=True):
            hashed(trace, key)
        checkpoint.restore()


def note_read(trace: Trace, thing: Object, name: str, value: Value) -> None:
    if not trace.is_admitting:
        return
    if isinstance(thing, Instance):
        thing.hashed_fields.add(name)
    elif isinstance(thing, Ref):
        if not records.is_frozen_field(thing.cls, name):
            trace.captures.require_opt_in(_REHASHED)
    elif (trace.captures.attributes, name_of(thing.path, name)) in trace.flow.slots:
        trace.captures.require_opt_in(_REHASHED)
    if not trace.captures.has_opted_in and not isinstance(value, Instance | OwnedObject):
        schemas.freeze(value, trace.flow)


def check_write(trace: Trace, thing: Instance, name: str) -> None:
    if any(name in x.hashed_fields for x in (thing, *thing.may_alias) if isinstance(x, Instance)):
        trace.captures.require_opt_in(_REHASHED)


@per_case(1)
def stand_in(trace: Trace, source: Value) -> Value:
    """What `hash` gives within `__hash__`, for a result of `hashed`. An integer is its own hash."""
    if not issubclass(kind_of(source), int | np.integer):
        return objects.new_instance(trace, _Hash, {"of": source})
    whole, most = casts.to_int(trace, source), sys.hash_info.modulus - 1
    is_reduced = trace.outside_range(atom_of(whole), -most, most)
    trace.fault_if(is_reduced, OverflowError, "a kernel cannot hash so large an integer")
    return whole


def _own_hash(trace: Trace, thing: Value) -> Value:
    call = partial(objects.special, trace, thing, "__hash__")
    with temporarily(trace, is_hashing=True):
        return trace.catching(TypeError, call, partial(_unknown_hash, kind_of(thing)))


def _unknown_hash(cls: type) -> NoReturn:
    raise Unsupported(
        f"Kernels cannot tell when two `{cls.__name__}` objects have one hash",
        "Let `__hash__` return the `hash` of a tuple of fields",
    )


def _parts(trace: Trace, key: Value) -> list[Value]:
    """What a tuple's or a dataclass's hash is made of."""
    if isinstance(key, tuple):
        return list(key)
    return [attributes.get_attribute(trace, key, x.name) for x in _hashed_fields(kind_of(key))]


def _hashed_fields(cls: type) -> list[dataclasses.Field[Any]]:
    owner = objects.defining_class(cls, "__hash__")
    is_generated = objects.is_from_dataclass(getattr(cls.__hash__, "__code__", None))
    if issubclass(cls, Symbolic) or not is_generated:
        return []
    return [x for x in dataclasses.fields(owner) if (x.compare if x.hash is None else x.hash)]


def is_key(trace: Trace, candidate: Value, wanted: Value) -> Atom:
    """Equality as dicts and sets test it: what has another hash is not compared."""

    def compare(x: Value, y: Value) -> Value:
        def is_equal() -> Value:
            return number(operators.matches(trace, x, y), bool)

        if not _has_own_rule(trace, (x, y)) and not _is_rounded(trace, x, y):
            # What is coded is a tuple only to the compiler.
            is_tuple = [isinstance(z, tuple) and not isinstance(z, Coded) for z in (x, y)]
            return is_tuple[0] == is_tuple[1] and is_equal()
        hashes = hashed(trace, x), hashed(trace, y)
        differ = partial(_apart, trace, *hashes, is_equal)
        return trace.branch(is_key(trace, *hashes), is_equal, differ)

    return atom_of(trace.dispatch(compare, candidate, wanted))


def position(trace: Trace, keys: Sequence[Value], key: Value) -> Atom:
    """Where a key is among distinct constant ones, or -1."""

    def run(wanted: Value) -> Value:
        operators.check_hashable(trace, wanted)
        if is_plain(wanted):
            return {known: at for at, known in enumerate(keys)}.get(wanted, -1)
        found = _in_grid(trace, keys, wanted) if len(keys) > 2 else None
        if found is None:
            found = np.int64(-1)
            for at, known in enumerate(keys):
                found = trace.select(is_key(trace, known, wanted), at, found)
        return number(found, int)

    return atom_of(trace.dispatch(run, key))


def are_integer_keys(trace: Trace, keys: Sequence[Value], wanted: Value) -> bool:
    """Whether these are all integers, or all tuples of as many."""
    # A named tuple may have its own `__eq__`.
    if _has_own_rule(trace, tuple(filter(objects.is_object, (wanted, *keys)))):
        return False
    shapes = {len(key) if isinstance(key, tuple) else None for key in (wanted, *keys)}
    parts = (x for key in (wanted, *keys) for x in (key if isinstance(key, tuple) else [key]))
    return shapes != {0} and len(shapes) == 1 and all(_is_integer(trace.narrowed(x)) for x in parts)


def _in_grid(trace: Trace, keys: Sequence[Value], wanted: Value) -> Atom | None:
    """Integers, or tuples of them, index a dense table of positions."""
    if not are_integer_keys(trace, keys, wanted):
        return None
    parts = [trace.narrowed(x) for x in (wanted if isinstance(wanted, tuple) else [wanted])]
    grid = np.array(keys, INT64).reshape(len(keys), -1)
    low, high = grid.min(0).tolist(), grid.max(0).tolist()
    shape = tuple(b - a + 1 for a, b in zip(low, high, strict=True))
    # A few scattered keys are quicker to compare one by one.
    if math.prod(shape) > (MAX_KEY_VOLUME if len(keys) > MAX_SELECTS else len(keys)):
        return None
    positions = np.full(shape, -1)
    positions[tuple((grid - low).T)] = range(len(keys))
    index: Atom = np.int64(0)
    is_outside: Atom = np.False_
    for part, first, last, stride in zip(parts, low, high, dense_strides(shape), strict=True):
        x = np.int64(part) if isinstance(part, int) else trace.cast(atom_of(part), INT64)
        is_outside = trace.any(is_outside, trace.outside_range(x, first, last))
        index = trace.op("add", index, trace.op("mul", trace.op("add", x, -first), stride))
    if not np.array_equal(positions.ravel(), np.arange(positions.size)):
        index = tables.column(trace, trace.select(is_outside, 0, index), list(positions.flat))
    return trace.select(is_outside, -1, index)


def _is_integer(value: Value) -> bool:
    if isinstance(value, Scalar):
        return value.var.dtype.kind in "iub" and value.var.dtype != UINT64
    # An Enum of ints may have an `__eq__` of its own.
    is_usual = isinstance(value, np.integer) or type(value).__eq__ is int.__eq__
    return isinstance(value, int | np.integer) and is_usual and abs(int(value)) < 2**62
