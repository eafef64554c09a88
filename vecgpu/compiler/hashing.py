"""Keys whose class has its own `__eq__` or `__hash__`.

Python compares two keys only if their hashes are equal. A kernel works out no hash, but runs
`__hash__` and compares what would have been hashed.
"""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import Any, NoReturn

import numpy as np

from vecgpu.compiler import attributes, casts, objects, operators
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.signatures import cases_of
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Symbolic, Value, is_number, kind_of


class _Hash:
    """The hash of its field `of`. It has no operators, since its number is not known."""


def has_own_rule(trace: Trace, key: Value) -> bool:
    """Whether a class within this key may hash other things than it compares."""

    def has(case: Value) -> bool:
        cls: Any = kind_of(case)
        if objects.is_object(case) and any(map(objects.is_written, (cls.__eq__, cls.__hash__))):
            return True
        return not all(item.compare for item in _hashed_fields(cls)) or any(
            has_own_rule(trace, part) for part in _parts(trace, case)
        )

    return any(has(case) for _, case in cases_of(key, trace.flow))


def hashed(trace: Trace, key: Value) -> Value:
    """What decides a key's hash."""

    def returned(case: Value) -> Value:
        if not issubclass(kind_of(case), int | _Hash):
            trace.throw(TypeError, "__hash__ method should return an integer")
        return run(case)

    def run(case: Value) -> Value:
        cls: Any = kind_of(case)
        operators.check_hashable(trace, case)
        if cls is _Hash:
            return objects.field(trace, case, "of")
        if objects.is_object(case) and objects.is_written(cls.__hash__):
            return trace.dispatch(returned, _own_hash(trace, case))
        if isinstance(case, tuple) or _hashed_fields(cls):
            return tuple(hashed(trace, part) for part in _parts(trace, case))
        if objects.defines(case, "__eq__") and cls.__hash__ is object.__hash__:
            _refuse(cls)
        if is_number(case) and cls not in (bool, np.bool_):
            # Python gives -1 the hash of -2.
            is_reserved = operators.operate(trace, operators.EQ, case, -1)
            return operators.operate(trace, operators.SUB, case, is_reserved)
        return case

    return trace.dispatch(run, key)


def stand_in(trace: Trace, key: Value) -> Value:
    """`hash(key)`, within `__hash__`. An integer is its own hash."""

    def run(case: Value) -> Value:
        if issubclass(kind_of(case), int | np.integer):
            return casts.to_int(trace, case)
        return objects.new_instance(trace, _Hash, {"of": case})

    return trace.dispatch(run, hashed(trace, key))


def _own_hash(trace: Trace, thing: Value) -> Value:
    outer, trace.is_hashing = trace.is_hashing, True
    try:
        call = partial(objects.special, trace, thing, "__hash__")
        return trace.catching(TypeError, call, partial(_refuse, kind_of(thing)))
    finally:
        trace.is_hashing = outer


def _refuse(cls: type) -> NoReturn:
    raise Refusal(
        f"Kernels cannot tell when two `{cls.__name__}` objects have one hash",
        "Let `__hash__` return the `hash` of a tuple of fields",
    )


def _parts(trace: Trace, key: Value) -> list[Value]:
    """What a tuple's or a dataclass's hash is made of."""
    if isinstance(key, tuple):
        return list(key)
    return [attributes.get_attribute(trace, key, x.name) for x in _hashed_fields(kind_of(key))]


def _hashed_fields(cls: Any) -> list[dataclasses.Field[Any]]:
    owner = objects.defining_class(cls, "__hash__")
    is_generated = objects.is_from_dataclass(getattr(cls.__hash__, "__code__", None))
    if issubclass(cls, Symbolic) or not is_generated:
        return []
    return [x for x in dataclasses.fields(owner) if (x.compare if x.hash is None else x.hash)]
