"""The cheap way for one running copy between a CPU kernel's columns and its Python instance.

`transfer` and `Recompiler.scatter` take anything, and work out aliases, types and constants each
time. This only tests that none of those has changed. Reference counts show that no object has got
a second name, inside the env or outside it.
"""

from __future__ import annotations

import operator
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from vecgpu.compiler.tracing import origins
from vecgpu.compiler.tracing.inferred_types import InferredType
from vecgpu.compiler.values.kinds import OwnedObject
from vecgpu.compiler.values.structure import Signature
from vecgpu.factory.env_factory import Env
from vecgpu.factory.layers import layers
from vecgpu.introspect import owned
from vecgpu.introspect.objects import equal, held_by, is_atomic
from vecgpu.introspect.pcg64 import is_pcg64
from vecgpu.introspect.plain import GENERATOR, MISSING, InPython, same
from vecgpu.introspect.records import attributes_of, field_of, is_record, set_field, slots_of
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel
from vecgpu.kernel.backend.source import ELAPSED, GENERATORS
from vecgpu.kernel.host import converters, transfer
from vecgpu.kernel.host.constants import Constants
from vecgpu.kernel.host.converters import Misfit
from vecgpu.kernel.host.copies import time_limits_in
from vecgpu.kernel.host.portable import Directory

_DATA = frozenset({
    "number", "array", "tuple", "entries", "constant", "object", "packed", "numeral",
    "list", "deque", "set", "dict", "defaultdict",
})  # fmt: skip
_HOLDER = [object()]
# The count of an object that one other holds, as seen from a list of such objects.
_ALONE = max(map(sys.getrefcount, [*_HOLDER]))

# Whether a constant still has its value. It lists the mutable objects within.
Test = Callable[[Any, "Visit", list[Any]], bool]


@dataclass(eq=False)
class Visit:
    """What is known of one copy's instance, from the general way's latest move to Python."""

    crossing: Crossing
    env: Env
    objects: dict[OwnedObject, Any]
    time_limits: list[Any]
    # The object that has each name of the state, and each constant.
    holders: list[Any]
    # What `outside_references` gave then.
    outside: dict[int, int]
    # By id, the counts of the objects that are more than `_ALONE`, and rightly so.
    counts: dict[int, int] = field(default_factory=dict)
    # The generator's words, as the instance has them.
    words: list[int] | None = None


class Crossing:
    def __init__(self, kernel: LoadedKernel, constants: Constants) -> None:
        self._kernel, self._program = kernel, kernel.program
        program, store, running = kernel.program, kernel.store, kernel.program.types.running
        self._constants, self._is_shared = constants, program.subject.is_shared
        self._names = [*store.attributes, *constants.values]
        self._state = [
            (
                name,
                name.rpartition(".")[2],
                converters.reader(store, program.slots[name]),
                converters.writer(store, program.slots[name], running.inferred(name)),
                _is_data(program.types.stored.inferred(name)) and "_np_random" not in name,
            )
            for name in store.attributes
        ]
        self._tests = [
            (name.rpartition(".")[2], self._test_for(value, ()))
            for name, value in constants.values.items()
        ]
        self._paths = {owned.path_of(name) for name in self._names} - owned.roots(
            program.env
        ).keys()
        self._generators, self._elapsed = store.flat(GENERATORS), store.flat(ELAPSED)[:, 0]

    @staticmethod
    def suits(kernel: LoadedKernel) -> bool:
        types = kernel.program.types.stored.inferred_types.values()
        return all(key.family in {*_DATA, "instance"} for x in types for key in _signatures(x))

    def meet(self, env: Env, outside: dict[int, int]) -> Visit | None:
        """For an instance that has just been gathered. `learn` comes next."""
        objects = self._directory(env).objects
        holders = [owned.locate(env, owned.path_of(name)) for name in self._names]
        if any(holder is MISSING for holder in holders):
            return None
        return Visit(self, env, objects, time_limits_in(env), holders, outside)

    def learn(self, visit: Visit) -> None:
        """Call this, and `put`, when no local variable holds the instance."""
        lasting: list[Any] = []
        self._holds_constants(visit, lasting)
        counts = zip(map(id, lasting), map(sys.getrefcount, lasting), strict=True)
        visit.counts = {key: count for key, count in counts if count > _ALONE}

    def take(self, index: int, visit: Visit) -> bool:
        """Bring the instance up to date, if that takes no links. If not, nothing has changed."""
        numbers: list[int] = []
        try:
            values = [state[2](index, numbers) for state in self._state]
        except Misfit:
            return False
        if numbers and (len(set(numbers)) < len(numbers) or not all(map(_is_unnamed, numbers))):
            return False
        if (words := self._generators[index].tolist()) != visit.words:
            transfer.put_generator(self._kernel, index, visit.env, words)
        for (name, key, *_, is_data), holder, value in zip(
            self._state, visit.holders, values, strict=False
        ):
            if not is_data:
                self._directory(visit.env).put(name, value)
            elif type(value) is not InPython:
                set_field(holder, key, value)
        for layer in visit.time_limits:
            layer._elapsed_steps = self._elapsed.item(index)
        return True

    def put(self, index: int, visit: Visit) -> bool:
        """Write the instance to the columns. If that fails, they are in no defined state."""
        self._kernel.store.after_write()
        fresh: list[Any] = []
        lasting: list[Any] = []
        try:
            if not self._holds_constants(visit, lasting):
                return False
            self._write_state(index, visit, fresh)
            visit.words = self._generators[index] = transfer.generator_words(visit.env.unwrapped)
        except (Misfit, OverflowError):
            return False
        if max(map(sys.getrefcount, fresh), default=0) > _ALONE:
            return False
        counts = zip(map(id, lasting), map(sys.getrefcount, lasting), strict=True)
        if any(count > visit.counts.get(key, _ALONE) for key, count in counts):
            return False
        if visit.time_limits:
            self._elapsed[index] = visit.time_limits[0]._elapsed_steps or 0
            limit: int = min(layer._max_episode_steps for layer in visit.time_limits)
            return limit == self._kernel.time_limit
        return True

    def _directory(self, env: Env) -> Directory:
        return Directory(env, self._program.owned_objects, self._is_shared)

    def _write_state(self, index: int, visit: Visit, mutables: list[Any]) -> None:
        for (name, key, _, write, is_data), holder in zip(self._state, visit.holders, strict=False):
            count = len(mutables)
            try:
                if is_data:
                    write(index, field_of(holder, key), mutables)
                    continue
                directory = self._directory(visit.env)
                write(index, directory.get(name), [])
                mutables += held_by([field_of(holder, key)], self._is_tag(visit, directory))
            except (Misfit, OverflowError):
                if name not in self._program.in_python:
                    raise
                del mutables[count:]
                write(index, InPython(name), mutables)

    def _is_tag(self, visit: Visit, directory: Directory) -> Callable[[Any], bool]:
        """Whether the state keeps only which object a thing is."""
        known = {*directory.owned_objects, id(visit.env.unwrapped._np_random)}
        return lambda x: id(x) in known or (self._is_shared(x) and (is_record(x) or callable(x)))

    def _holds_constants(self, visit: Visit, mutables: list[Any]) -> bool:
        env = visit.env
        for layer in layers(env):
            mutables += layer, vars(layer)
        if (generator := env.unwrapped._np_random) is not None:
            if not is_pcg64(generator) or type(env.unwrapped._np_random_seed) is not int:
                return False
            mutables += generator, generator.bit_generator
        for path in self._paths:
            mutables.append(thing := owned.locate(env, path))
            if not any(thing is holder for holder in visit.holders):
                return False
        holds = True
        for (key, test), holder in zip(self._tests, visit.holders[len(self._state) :], strict=True):
            holds &= test(field_of(holder, key), visit, mutables)
        return holds

    def _test_for(self, kept: Any, outer: tuple[int, ...]) -> Test:
        places = self._constants.owned_objects
        if is_atomic(kept) or self._is_shared(kept):
            return lambda value, *_: value is kept or same(value, kept)
        if place := places.get(id(kept)):
            return lambda value, visit, _: value is visit.objects.get(place)
        if type(kept) is np.ndarray and not kept.dtype.hasobject:
            return _array_test(kept)
        if (found := _contents(kept)) is None or id(kept) in outer:
            return self._general_test(kept)
        kind, is_flat = type(kept), all(map(is_atomic, found))
        is_counted = not isinstance(kept, gymnasium.Space)  # which is only a description
        tests = [self._test_for(part, (*outer, id(kept))) for part in found]

        def test(value: Any, visit: Visit, mutables: list[Any]) -> bool:
            parts = _contents(value) if type(value) is kind else None
            if parts is None or len(parts) != len(found):
                return False
            mutables += [value] * is_counted
            if is_flat and all(map(operator.is_, parts, found)):
                return True
            inner = mutables if is_counted else []
            return all(own(part, visit, inner) for own, part in zip(tests, parts, strict=True))

        return test

    def _general_test(self, kept: Any) -> Test:
        def test(value: Any, visit: Visit, mutables: list[Any]) -> bool:
            own = {id(thing): place for place, thing in visit.objects.items()}
            mutables += held_by([value], lambda x: id(x) in own or self._is_shared(x))
            return equal(kept, value, self._is_shared, (self._constants.owned_objects, own))

        return test


def _array_test(kept: np.ndarray[Any, Any]) -> Test:
    layout, data = (kept.dtype, kept.shape), kept.tobytes()

    def test(value: Any, _: Visit, mutables: list[Any]) -> bool:
        if type(value) is not np.ndarray or (value.dtype, value.shape) != layout:
            return False
        mutables += [value] if value.base is None else [value, value.base]
        return value.tobytes() == data

    return test


def _contents(thing: Any) -> list[Any] | None:
    """All that a plain container, a record or a space holds. None for anything else."""
    kind = type(thing)
    if kind is list or kind is tuple:
        return list(thing)
    if kind is deque:
        return [thing.maxlen, *thing]
    if kind is dict:
        return [*thing, *thing.values()]
    if isinstance(thing, gymnasium.Space):
        return [x for name, x in vars(thing).items() if name != "_np_random"]
    if is_record(thing) and not (isinstance(thing, gymnasium.Env) or slots_of(kind)):
        return _contents(attributes_of(thing))
    return None


def _signatures(inferred: InferredType) -> list[Signature]:
    in_rows = (x for rows in inferred.all_rows() for x in rows.schema.nested())
    own = (variant.signature for variant in inferred.all_variants())
    return [*own, *(key for schema in in_rows for key, _ in schema.cases)]


def _is_data(inferred: InferredType) -> bool:
    """Whether layouts take these values just as Python has them."""
    keys = _signatures(inferred)
    constants = (key.detail[1] for key in keys if key.family == "constant")
    has_stand_ins = any(x is GENERATOR or isinstance(x, OwnedObject) for x in constants)
    return not has_stand_ins and all(key.family in _DATA for key in keys)


def _is_unnamed(number: int) -> bool:
    """Whether nothing outside the state can be the object with this number."""
    return origins.is_new(number) or (number < 0 and number % 2 == 1)
