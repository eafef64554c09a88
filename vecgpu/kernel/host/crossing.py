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
from itertools import compress, repeat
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
from vecgpu.introspect.pcg64 import OWN, has_spawned, is_pcg64
from vecgpu.introspect.plain import GENERATOR, MISSING, InPython, same
from vecgpu.introspect.records import (
    attributes_of,
    field_of,
    is_pandas,
    is_record,
    set_field,
    slots_of,
)
from vecgpu.introspect.twisters import is_twister
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel
from vecgpu.kernel.backend.source import ELAPSED, GENERATORS
from vecgpu.kernel.host import converters, transfer
from vecgpu.kernel.host.constants import Constants
from vecgpu.kernel.host.converters import Misfit
from vecgpu.kernel.host.copies import time_limits_in
from vecgpu.kernel.host.portable import Directory
from vecgpu.kernel.host.tables import still_equal

_DATA = frozenset({
    "number", "array", "tuple", "entries", "sparse", "constant", "object", "packed", "numeral",
    "list", "deque", "set", "dict", "defaultdict",
})  # fmt: skip
_LIMIT = operator.attrgetter("_max_episode_steps")
_GET: Callable[..., Any] = dict.get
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
    state_holders: list[Any]
    constant_holders: list[Any]
    # What `outside_references` gave then.
    outside: dict[int, int]
    # The reference counts of the objects that stay, such as wrappers and constant arrays.
    counts: list[int] = field(default_factory=list)
    # By test: the very numbers and strings that have last passed it.
    passed: dict[object, list[Any]] = field(default_factory=dict)
    # The generator's words, as the instance has them.
    words: list[int] | None = None


class Crossing:
    def __init__(self, kernel: LoadedKernel, constants: Constants) -> None:
        self._kernel, self._program = kernel, kernel.program
        program, store, running = kernel.program, kernel.store, kernel.program.types.running
        # What each crossing copies or compares.
        self.bytes = 2 * sum(x.size * x.dtype.itemsize for x in program.state_columns)
        self._constants, self._is_shared = constants, program.subject.is_shared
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
        self._keys = [name.rpartition(".")[2] for name in constants.values]
        self._test_constants = self._test_for_each(list(constants.values.values()), ())
        self._has_slots = any(slots_of(x.cls) for x in program.owned_objects)
        paths = set(map(owned.path_of, [*store.attributes, *constants.values]))
        self._paths = paths - owned.roots(program.env).keys()
        self._generators, self._elapsed = store.flat(GENERATORS), store.flat(ELAPSED)[:, 0]

    @staticmethod
    def suits(kernel: LoadedKernel) -> bool:
        types = kernel.program.types.stored.inferred_types.values()
        return all(key.family in {*_DATA, "instance"} for x in types for key in _signatures(x))

    def meet(self, env: Env, outside: dict[int, int]) -> Visit | None:
        """For an instance that has just been gathered. `learn` comes next."""
        starts = owned.roots(env)
        of_state, of_constants = (
            [owned.locate(env, owned.path_of(name), starts) for name in names]
            for names in (self._kernel.store.attributes, self._constants.values)
        )
        if any(holder is MISSING for holder in (*of_state, *of_constants)):
            return None
        objects = self._directory(env).objects
        return Visit(self, env, objects, time_limits_in(env), of_state, of_constants, outside)

    def learn(self, visit: Visit) -> None:
        """Call this, and `put`, when no local variable holds the instance."""
        lasting: list[Any] = []
        self._holds_constants(visit, lasting)
        visit.counts = list(map(sys.getrefcount, lasting))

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
        for (name, key, _, _, is_data), holder, value in zip(
            self._state, visit.state_holders, values, strict=True
        ):
            if not is_data:
                self._directory(visit.env).put(name, value)
            elif type(value) is not InPython:
                if self._has_slots or value is MISSING:
                    set_field(holder, key, value)
                else:
                    vars(holder)[key] = value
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
        if has_second_name(fresh):
            return False
        is_unseen = all(map(operator.le, map(sys.getrefcount, lasting), visit.counts))
        if not is_unseen or len(lasting) != len(visit.counts):
            return False
        for layer in visit.time_limits[:1]:
            self._elapsed[index] = layer._elapsed_steps or 0
        return not visit.time_limits or self._kernel.time_limit == min(
            map(_LIMIT, visit.time_limits)
        )

    def _directory(self, env: Env) -> Directory:
        directory = Directory(env, self._program.owned_objects, self._is_shared)
        directory.linked = self._program.linked
        return directory

    def _write_state(self, index: int, visit: Visit, mutables: list[Any]) -> None:
        for (name, key, _, write, is_data), holder in zip(
            self._state, visit.state_holders, strict=True
        ):
            count = len(mutables)
            try:
                if is_data:
                    write(index, field_of(holder, key), mutables)
                    continue
                directory = self._directory(visit.env)
                write(index, directory.get(name), [])
                mutables += held_by([field_of(holder, key)], self._is_tag(visit, directory))
                if any(map(has_spawned, mutables[count:])):  # its count lasts as long as it does
                    raise Misfit
            except (Misfit, OverflowError):
                if name not in self._program.in_python:
                    raise
                del mutables[count:]
                write(index, InPython(name), mutables)

    def _is_tag(self, visit: Visit, directory: Directory) -> Callable[[Any], bool]:
        """Whether the state keeps only which object a thing is."""
        stream = visit.env.unwrapped._np_random
        known = {*directory.owned_objects, id(stream if is_pcg64(stream) else None)}
        return lambda x: id(x) in known or (self._is_shared(x) and (is_record(x) or callable(x)))

    def _holds_constants(self, visit: Visit, mutables: list[Any]) -> bool:
        env = visit.env
        for layer in layers(env):
            mutables += layer, vars(layer)
        if (generator := layer._np_random) is not None:
            is_in_state = type(generator) is np.random.RandomState and OWN in self._program.slots
            is_known = is_twister(generator) if is_in_state else is_pcg64(generator)
            if not is_known or type(layer._np_random_seed) is not int:
                return False
            mutables += () if is_in_state else (generator, generator.bit_generator)
        for path in self._paths:
            mutables.append(thing := owned.locate(env, path))
            if not any(thing is x for x in (*visit.state_holders, *visit.constant_holders)):
                return False
        holders, keys = visit.constant_holders, self._keys
        if self._has_slots:
            return self._test_constants(list(map(field_of, holders, keys)), visit, mutables)
        values = map(_GET, map(vars, holders), keys, repeat(MISSING))
        return self._test_constants(list(values), visit, mutables)

    def _test_for_each(self, kept: list[Any], outer: tuple[int, ...]) -> Test:
        are_atoms = list(map(is_atomic, kept))
        atoms = list(compress(kept, are_atoms))
        others = [(at, self._test_for(x, outer)) for at, x in enumerate(kept) if not are_atoms[at]]

        def test(values: list[Any], visit: Visit, mutables: list[Any]) -> bool:
            if len(values) != len(kept):
                return False
            passed = visit.passed.get(test, atoms)
            if not all(map(operator.is_, compress(values, are_atoms), passed)):
                now = list(compress(values, are_atoms))
                if not all(same(*pair) or equal(*pair) for pair in zip(atoms, now, strict=True)):
                    return False
                visit.passed[test] = now
            for at, own in others:  # noqa: SIM110, since a generator would cost as much as the rest
                if not own(values[at], visit, mutables):
                    return False
            return True

        return test

    def _test_for(self, kept: Any, outer: tuple[int, ...]) -> Test:
        places = self._constants.owned_objects
        if self._is_shared(kept):
            return lambda value, *_: value is kept
        if place := places.get(id(kept)):
            return lambda value, visit, _: value is visit.objects.get(place)
        if type(kept) is np.ndarray and not kept.dtype.hasobject:
            self.bytes += kept.nbytes
            return _array_test(kept)
        if is_pandas(kept):
            return lambda value, visit, mutables: still_equal(kept, value, visit.passed, mutables)
        if (found := _contents(kept)) is None or id(kept) in outer:
            return self._general_test(kept)
        kind, test_parts = type(kept), self._test_for_each(found, (*outer, id(kept)))
        is_counted = not isinstance(kept, gymnasium.Space)  # which is only a description

        def test(value: Any, visit: Visit, mutables: list[Any]) -> bool:
            parts = _contents(value) if type(value) is kind else None
            mutables += [value] * is_counted
            return parts is not None and test_parts(parts, visit, mutables if is_counted else [])

        return test

    def _general_test(self, kept: Any) -> Test:
        def test(value: Any, visit: Visit, mutables: list[Any]) -> bool:
            own = {id(thing): place for place, thing in visit.objects.items()}
            mutables += held_by([value], lambda x: id(x) in own or self._is_shared(x))
            return equal(kept, value, self._is_shared, (self._constants.owned_objects, own))

        return test


def has_second_name(things: list[Any]) -> bool:
    """Whether any of them has more than one reference besides this list's."""
    return max(map(sys.getrefcount, things), default=0) > _ALONE


def _array_test(kept: np.ndarray[Any, Any]) -> Test:
    layout, data = (kept.dtype, kept.shape), bytearray(kept.tobytes())
    has_buffer = kept.dtype.kind in "biuf"

    def test(value: Any, _: Visit, mutables: list[Any]) -> bool:
        if type(value) is not np.ndarray or (value.dtype, value.shape) != layout:
            return False
        mutables += [value] if value.base is None else [value, value.base]
        now: object = value.data if has_buffer and value.flags.c_contiguous else value.tobytes()
        return data == now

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
