"""What each worker is given of the caller's process, to build its copies from."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from vecgpu.core.engine import Settings
from vecgpu.factory.env_factory import EnvFactory, load
from vecgpu.pool.inheritance import Inheritance, Look
from vecgpu.pool.messages import dumps, loads, try_dumps
from vecgpu.pool.mirror import Finder, Mirror
from vecgpu.pool.reach import EnvReach
from vecgpu.pool.rngs import LibrarySettings
from vecgpu.pool.shard import Plan
from vecgpu.snapshots.configs import configs_of, roots_of


class Planner:
    """For forked workers the `plan` is ready at once. For fresh ones, a `survey` comes first."""

    # How the plan's functions are to be pickled, once a survey has shown it.
    reduce: Callable[[Any], Any] | None = None

    def __init__(self, factory: EnvFactory, settings: Settings, is_forked: bool) -> None:
        factory = replace(factory, spec=portable(factory.spec)) if factory.spec else factory
        self._configs = configs_of(factory)
        self._reach = EnvReach(roots_of(factory), factory.creators)
        self.plan = Plan(factory, settings, LibrarySettings.now())
        if is_forked:
            self._follow(self._reach.things)
        else:  # a worker may get the others by importing
            self.plan.specs = list(filter(try_dumps, map(portable, self._reach.specs)))

    def survey(self, ask: Callable[[bytes], list[Look | None]]) -> None:
        """`ask` gives a fresh worker's answer to a request."""
        inheritance = Inheritance(self._reach, [*roots_of(self.plan.factory), *self.plan.specs])
        inheritance.compare(ask(dumps(("survey", inheritance.questions))))
        self.plan.changes, self.reduce = inheritance.changes, inheritance.reduce
        self._follow(inheritance.carried)

    def _follow(self, carried: Container[int]) -> None:
        """`carried` has the ids of the objects that reach a worker with the plan."""
        plan, reach = self.plan, self._reach
        finder = Finder(reach, plan.factory.kwargs.values(), carried)
        if not hasattr(self, "mirror"):
            plan.rngs = rngs = [rng for rng in reach.rngs if id(rng) in carried]
            self.mirror = Mirror(self._configs, finder.found.values(), rngs, reach.is_record)
        plan.mirrored = [
            x if id(x) in carried else finder.addresses.get(id(x), x) for x in self.mirror.objects
        ]


def portable(spec: EnvSpec) -> EnvSpec:
    """A worker's `__main__` is not the caller's, so what is defined there goes by value."""
    is_in_main = str(spec.entry_point).startswith("__main__:")
    entry_point = load(spec.entry_point) if is_in_main else spec.entry_point
    return replace(spec, entry_point=entry_point, vector_entry_point=None)


def portable_registry() -> Iterator[EnvSpec]:
    """Every registered spec that can be pickled."""
    for spec in map(portable, gymnasium.registry.values()):
        with suppress(TypeError):
            if callable(spec.entry_point):
                spec = replace(spec, entry_point=partial(_create, dumps(spec.entry_point)))
            dumps(spec)
            yield spec


def _create(pickled: bytes, /, **kwargs: Any) -> Any:
    """An entry point is unpickled only if it is used, since that imports its module."""
    return loads(pickled)(**kwargs)
