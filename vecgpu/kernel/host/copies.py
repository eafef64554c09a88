"""The Python instances behind a kernel's copies.

If the constructor is known to be deterministic, one instance stands for all, and a copy gets its
own only when Python code has to run on it. Otherwise each copy is constructed.
"""

from __future__ import annotations

import mmap
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import gymnasium
import numpy as np
from gymnasium import wrappers

from vecgpu.compiler.diagnostics import DRAWS_A_WINDOW, Unsupported
from vecgpu.compiler.env.program import location_of
from vecgpu.compiler.tracing.captures import OPT_IN
from vecgpu.compiler.values.heap import Heap
from vecgpu.compiler.values.kinds import OwnedObject
from vecgpu.errors import CompileError
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.factory.layers import built_in_layers, fused, layers, users_env
from vecgpu.factory.legacy import OldStyleEnv
from vecgpu.introspect import owned
from vecgpu.introspect.clones import clone_env
from vecgpu.introspect.local_classes import merge_local_classes
from vecgpu.introspect.objects import (
    equal,
    has_finalizer,
    held_by,
    is_atomic,
    is_read_only,
    mutables_in,
    owner_of_memory,
    place_of,
    with_owners,
)
from vecgpu.introspect.pcg64 import is_pcg64
from vecgpu.introspect.plain import MISSING, same
from vecgpu.introspect.reach import is_deterministic, reach_of
from vecgpu.introspect.records import field_of, fields_of, is_record
from vecgpu.introspect.references import drop_unreachable, held_elsewhere
from vecgpu.introspect.rngs import global_rngs
from vecgpu.introspect.twisters import is_twister
from vecgpu.kernel.backend.loaded_kernel import NO_TIME_LIMIT
from vecgpu.kernel.host.drawings import CommonDrawings, is_drawing
from vecgpu.kernel.host.portable import Directory
from vecgpu.kernel.host.tables import CommonTables, has_tables

Answer = TypeVar("Answer")

_SEEDS = (int, type(None))
_FAMILIES = {np.ndarray: "array", list: "list", deque: "deque", set: "set", dict: "dict"}


class Copies:
    def __init__(self, factory: EnvFactory, num_envs: int, has_opted_in: bool = False) -> None:
        self.num_envs = num_envs
        self.reads_in_place = self.is_exact = False
        # Stands for every copy that is not in `own`.
        self.template: Env | None = None
        self.own: dict[int, Env] = {}
        # The second instance, which showed that the constructor is deterministic.
        self._spare: Env | None = None
        self._commons: list[CommonTables | CommonDrawings] = []
        self._has_opted_in = has_opted_in
        self._answers: dict[Hashable, Any] | None = None
        self._sweep_at = 0

        if factory.spec is not None and factory.spec.entry_point is None:
            raise CompileError(
                f"{factory.spec.id} has only a vector entry point, and no env to compile. "
                'Pass vectorization_mode="vector_entry_point" to run that.'
            )
        first = factory.instances(1)[0]
        check_compilable(first, has_opted_in)
        _check_walkable(first)
        is_worth_asking = len(factory.factories) <= 1 and num_envs > 2
        self.is_known_deterministic = is_worth_asking and is_deterministic(factory)
        self.shared: dict[int, Any] = {}
        if self.is_known_deterministic:
            self._find_shared(factory)
        if self.is_known_deterministic and self._clones_well(first):
            self.template, self._spare = factory.instances(2)
        else:
            self.own = dict(enumerate(self._construct_all(factory)))
            merge_local_classes(self.distinct)
            self._find_shared(factory)
        for env in factory.built:
            check_compilable(env, has_opted_in)
            if _classes(env) != _classes(first):
                raise unsupported(first.unwrapped, "The copies are of different classes")
        self.shared |= held_elsewhere(self.own.values(), self.shared | self._common_objects)
        self.check_generators(self.distinct)

    def _construct_all(self, factory: EnvFactory) -> list[Env]:
        """The first two stay whole, since they show what the copies share."""
        count, first = self.num_envs, factory.built[0]
        is_bulky = has_tables(first) or any(map(is_drawing, held_by([first])))
        if count <= len(factory.built) or count <= 2 or not is_bulky:
            return factory.all_instances(count)
        factory.instances(2)
        self._find_shared(factory)
        if any(self.is_shared(users_env(env)) for env in factory.built):
            return factory.all_instances(count)  # a later constructor may use the earlier ones
        tables = CommonTables(factory.built[1], self.shared)
        drawings = CommonDrawings(factory.built[1], self.shared)
        self._commons = [tables, drawings]

        def lend(env: Env) -> int:
            drawings.lend(env)
            return tables.lend(env)

        def make_whole() -> None:
            for env in factory.built:
                tables.give_own(env)
                drawings.give_own(env)

        factory.make_whole = make_whole
        factory.check_memory(count, saved_bytes=lend(factory.instances(3)[2]))
        return factory.instances(count, lend)

    def keep_drawings_common(self) -> None:
        """Before `close`, for which it is not worth making a surface and a font for each copy."""
        self._commons = [x for x in self._commons if isinstance(x, CommonTables)]

    @property
    def _common_objects(self) -> dict[int, Any]:
        return {key: x for common in self._commons for key, x in common.objects.items()}

    def _find_shared(self, factory: EnvFactory) -> None:
        self.shared = reach_of(factory).objects | with_owners(global_rngs().values())
        if len(factory.built) > 1:
            self.shared |= self._held_by_both(*factory.built[:2])

    def _clones_well(self, env: Env) -> bool:
        """Whether a clone is as good as a new env. Some objects cannot be copied, or not whole."""
        other = clone_env(env, self.shared)
        common = self._held_by_both(env, other).values()
        if not all(callable(x) or self.is_shared(x) for x in common):
            return False
        flags = [sum(map(is_read_only, held_by([x], self.is_shared))) for x in (env, other)]
        return flags[0] == flags[1] and equal(fused(env), fused(other))

    @property
    def distinct(self) -> list[Env]:
        return [*([self.template] if self.template is not None else []), *self.own.values()]

    @property
    def env(self) -> Env:
        return fused(self.template if self.template is not None else self.own[0])

    def instance(self, index: int) -> Env:
        """A copy's own instance. Its state is out of date until it is gathered."""
        if index not in self.own:
            assert self.template is not None
            if len(self.own) == self.num_envs - 1:
                self.own[index], self.template = self.template, None
            else:
                self.own[index] = clone_env(self.template, self.shared)
        else:
            for common in self._commons:
                common.give_own(self.own[index])
        return self.own[index]

    def check_generators(self, envs: Iterable[Env]) -> None:
        """A kernel takes over each env's `np_random`, and draws from a copy of its state."""
        for env in envs:
            generator: object = env.unwrapped._np_random
            if generator is None:
                continue
            is_legacy = type(generator) is np.random.RandomState and not self._has_opted_in
            is_known = is_pcg64(generator) or (is_legacy and is_twister(generator))
            if not is_known or type(env.unwrapped._np_random_seed) not in _SEEDS:
                reason = "Kernels need `np_random` as Gymnasium makes it: PCG64, with an `int` seed"
                raise unsupported(env.unwrapped, reason, "Leave it to `super().reset(seed=seed)`")
            if self.is_shared(generator) and not self._has_opted_in:
                reason = "`np_random` is held elsewhere too, and a kernel would draw from a copy"
                raise unsupported(env.unwrapped, reason, OPT_IN)

    @property
    def has_random_state(self) -> bool:
        return any(is_twister(env.unwrapped._np_random) for env in self.distinct)

    def unseed_spaces(self) -> None:
        """The vector env's single spaces are the first instance's, so that one becomes copy 0.

        A space seeds itself on first use, and the template must not pass that seed on to all.
        """
        if self.template is None or self._spare is None:
            return
        self.own[0], self.template, self._spare = self.template, self._spare, None
        pairs = (
            [x for x in held_by([env], self.is_shared) if isinstance(x, gymnasium.Space)]
            for env in (self.template, self.own[0])
        )
        for space, other in zip(*pairs, strict=False):
            if not equal(space._np_random, other._np_random):
                space._np_random = None

    def sample(self, count: int) -> list[Env]:
        """Throw-away clones of some copies."""
        distinct = self.distinct
        step = max(1, len(distinct) // count)
        return [self._throw_away(distinct[at * step % len(distinct)]) for at in range(count)]

    def _throw_away(self, env: Env) -> Env:
        """It shares objects that have a `__del__`, which kernels only read."""
        mortal = filter(has_finalizer, held_by([env], self.is_shared))
        kept = {id(x): x for x in mortal if not isinstance(x, gymnasium.Env)}
        return clone_env(env, self.shared | kept)

    def share(self, things: Iterable[Any]) -> None:
        """Note objects that the caller has handed in, and may change later."""
        self.shared |= with_owners(mutables_in(*things))
        if len(self.shared) > self._sweep_at:  # each reset may bring new options
            drop_unreachable(self.shared)
            self._sweep_at = len(self.shared) * 5 // 4 + 64

    def directory(self, env: Env, known: Sequence[OwnedObject]) -> Directory:
        new = partial(Directory, env, known, self.is_shared, None, self._has_opted_in)
        return self._remembered(("directory", id(env), self._key_for(known)), new)

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """While compiling, which asks the same questions of every instance many times."""
        self._answers = {}
        try:
            yield
        finally:
            self._answers = None

    def _remembered(self, question: Hashable, answer: Callable[[], Answer]) -> Answer:
        if self._answers is None:
            return answer()
        if question not in self._answers:
            self._answers[question] = answer()
        found: Answer = self._answers[question]
        return found

    def _key_for(self, known: Sequence[OwnedObject]) -> int:
        """One number for all equal lists. Keeping each list keeps its id from being used again."""
        if self._answers is None:
            return 0
        first = partial(self._remembered, answer=lambda: id(known))
        return self._remembered(id(known), lambda: (first(tuple(known)), known))[0]

    def values(self, name: str, known: Sequence[OwnedObject], heap: Heap) -> list[Any]:
        if heap.families:
            rest = known, self.is_shared, heap, self._has_opted_in
            return [Directory(env, *rest).get(name) for env in self.distinct]

        def answer() -> list[Any]:
            return [self.directory(env, known).get(name) for env in self.distinct]

        return self._remembered(("values", name, self._key_for(known)), answer)

    def _held(self, name: str) -> list[Any]:
        """`owned.get` for each distinct instance. An object is found once for all its fields."""
        path, _, field = name.rpartition(".")
        holders = self._remembered(
            ("holders", path), lambda: [owned.locate(env, path) for env in self.distinct]
        )
        return [MISSING if x is MISSING else field_of(x, field) for x in holders]

    def differs(self, name: str, known: Sequence[OwnedObject]) -> bool:
        question = "differs", name, self._key_for(known)
        return self._remembered(question, partial(self._differs, name, known))

    def _differs(self, name: str, known: Sequence[OwnedObject]) -> bool:
        (model, first), *others = zip(self.distinct, self._held(name), strict=True)
        places = self.directory(model, known).owned_objects
        # Many copies may hold one of the common tables.
        return not all(
            same(first, other)
            or equal(first, other, owned_objects=(places, self.directory(env, known).owned_objects))
            for env, other in {id(x): (env, x) for env, x in others}.values()
        )

    def has_separate_shared_objects(self, name: str) -> bool:
        """Whether copies differ in which objects of the caller's an attribute leads to."""

        def shared_in(value: Any) -> tuple[Hashable, ...]:
            held = held_by([value], self._is_named_apart, self.shared)
            return tuple(place_of(x) for x in held if self.is_shared(x))

        def answer() -> bool:
            values = {id(x): x for x in self._held(name)}.values()
            return len(values) > 1 and len(set(map(shared_in, values))) > 1

        return self._remembered(("separate", name), answer)

    def _is_named_apart(self, thing: object) -> bool:
        """Whether an object's fields have names of their own."""
        return isinstance(thing, gymnasium.Env) or (is_record(thing) and not self.is_shared(thing))

    def is_shared(self, thing: object) -> bool:
        owner = owner_of_memory(thing)
        # Other processes can write to a mapped file, or to shared memory.
        return id(thing) in self.shared or id(owner) in self.shared or isinstance(owner, mmap.mmap)

    def has_alias(self, name: str, known: Sequence[OwnedObject], heap: Heap) -> set[str]:
        def answer() -> set[str]:
            pairs = zip(self.distinct, self._held(name), strict=True)
            envs = (env for env, value in pairs if not is_atomic(value))
            return set().union(*(self.aliases(x, [name], known, heap)[name] for x in envs))

        return self._remembered(("alias", name, self._key_for(known), *heap.families), answer)

    def aliases(
        self, env: Env, names: Iterable[str], known: Sequence[OwnedObject], heap: Heap
    ) -> dict[str, set[str]]:
        """For each name, the families of its parts that are also reached in another way.

        Read-only arrays count too, since the kernel may not write to either kind.
        """
        directory = self.directory(env, known)
        boxes = Directory(env, known, self.is_shared, heap).boxes

        def is_tag(thing: Any) -> bool:
            is_data = isinstance(thing, tuple(_FAMILIES))
            is_stream = thing is env.unwrapped._np_random and is_pcg64(thing)
            is_known = id(thing) in directory.owned_objects or is_stream
            return is_known or (id(thing) in self.shared and not is_data)

        held = {name: list(held_by([owned.get(env, name)], is_tag)) for name in names}
        references: Counter[int] = Counter()
        if any(held.values()):
            question = "references", id(env)
            references = self._remembered(question, lambda: Counter(map(id, self._memory_in(env))))
        return {
            name: {
                _family_of(part)
                for part in parts
                if not heap.holds(type(part)) and (self.is_shared(part) or not boxes(part))
                if references[id(owner_of_memory(part))] > 1
                or self.is_shared(part)
                or is_read_only(part)
            }
            for name, parts in held.items()
        }

    def _held_by_both(self, first: Env, second: Env) -> dict[int, Any]:
        others = set(map(id, self._memory_in(second)))
        return {id(x): x for x in self._memory_in(first) if id(x) in others}

    def _memory_in(self, env: Env) -> list[Any]:
        own = layers(fused(env))
        roots = [value for layer in own for value in fields_of(layer).values()]
        inside = held_by(roots, lambda thing: any(thing is layer for layer in own), self.shared)
        return list(map(owner_of_memory, inside))

    def time_limit(self) -> int:
        limits = set(map(time_limit_of, self.distinct))
        if len(limits) > 1:
            raise unsupported(self.env, "The copies have different time limits")
        return limits.pop()


def time_limits_in(env: Env) -> list[wrappers.TimeLimit[Any, Any]]:
    return [layer for layer in built_in_layers(env) if isinstance(layer, wrappers.TimeLimit)]


def time_limit_of(env: Env) -> int:
    return min([NO_TIME_LIMIT, *(layer._max_episode_steps for layer in time_limits_in(env))])


def unsupported(env: Env, reason: str, fix: str = "", function: Any = None) -> CompileError:
    cls = type(users_env(env))
    where = location_of(function or cls.__init__) or location_of(cls.step)
    return CompileError(Unsupported(reason, fix, where).explain(cls.__name__))


def check_compilable(env: Env, has_opted_in: bool) -> None:
    if isinstance(env.unwrapped, OldStyleEnv):
        reason = "Kernels need Gymnasium's API, with `reset(seed, options)` and a five-value `step`"
        old = type(env.unwrapped.old)
        raise CompileError(Unsupported(reason, stack=location_of(old.step)).explain(old.__name__))
    for layer in () if has_opted_in else filter(has_finalizer, [*layers(env), users_env(env)]):
        reason = f"In a kernel, `{type(layer).__name__}.__del__` does not see the copy's state"
        raise unsupported(env.unwrapped, reason, OPT_IN, type(layer).__del__)
    if env.render_mode == "human" and not has_opted_in:
        raise unsupported(env.unwrapped, *DRAWS_A_WINDOW, type(users_env(env)).render)


def _check_walkable(env: Env) -> None:
    """Looking through an env's objects runs some of their code, such as `__iter__`."""
    try:
        deque(held_by([env]), maxlen=0)
    except TimeoutError:  # from the caller's own alarm
        raise
    except Exception as error:
        reason = f"It holds an object that cannot be looked into: {error!r:.200}"
        raise unsupported(env.unwrapped, reason) from error


def _family_of(thing: Any) -> str:
    return next((name for kind, name in _FAMILIES.items() if isinstance(thing, kind)), "instance")


def _classes(env: Env) -> list[type]:
    return list(map(type, [*layers(fused(env)), *getattr(env, "pettingzoo_layers", ())]))
