"""What each worker is given of the caller's process, to build its copies from."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gymnasium.envs.registration import EnvSpec

from vecgpu.core.engine import Settings
from vecgpu.factory.env_factory import EnvFactory
from vecgpu.pool.following import Finder
from vecgpu.pool.inheritance import Inheritance, Look
from vecgpu.pool.library_settings import LibrarySettings
from vecgpu.pool.messages import dumps
from vecgpu.pool.mirror import mirror_of, roots_of
from vecgpu.pool.reach import Reach
from vecgpu.pool.shard import Plan
from vecgpu.pool.specs import portable
from vecgpu.pool.variables import Address


class Planner:
    """For forked workers, ask for a `plan`. For fresh ones, a `survey` comes first."""

    def __init__(self, factory: EnvFactory, settings: Settings, is_forked: bool) -> None:
        self._factory = replace(factory, spec=portable(factory.spec)) if factory.spec else factory
        self._settings = settings
        self.mirror = mirror_of(self._factory)
        self._reach = Reach(roots_of(self._factory), self._factory.creators)
        self._library_settings = LibrarySettings.now()
        self.rngs: list[Any] = []
        self.registry: Sequence[EnvSpec] = ()
        self._specs: list[EnvSpec] = []
        self._changes: list[tuple[Address, Any]] = []
        self._addresses: dict[int, Address] = {}
        self._has_started = False
        if is_forked:
            self._follow(self._reach.things)
            return
        for spec in self._reach.specs:
            with suppress(TypeError):  # a worker may get it by importing
                dumps(spec := portable(spec))
                self._specs.append(spec)

    @property
    def has_one_factory(self) -> bool:
        return len(set(map(id, self._factory.factories))) < 2

    def survey(self, ask: Callable[[bytes], list[Look | None]]) -> None:
        """`ask` gives a fresh worker's answer to a request."""
        inheritance = Inheritance(self._reach, [*roots_of(self._factory), *self._specs])
        inheritance.compare(ask(dumps(("survey", inheritance.questions))))
        self._changes, self.reduce = inheritance.changes, inheritance.reduce
        addresses = self._follow(inheritance.carried).addresses
        self._addresses = {k: x for k, x in addresses.items() if k not in inheritance.carried}

    def plan(self, copies: range, on_this_machine: int) -> Plan:
        return Plan(
            factory=self._factory,
            settings=self._settings,
            copies=copies,
            on_this_machine=on_this_machine,
            mirrored=self.mirror.objects,
            followed=[self._addresses.get(id(x), x) for x in self.mirror.others],
            changes=self._changes,
            library_settings=self._library_settings,
            rngs=self.rngs,
            specs=self._specs,
            registry=self.registry,
        )

    def _follow(self, carried: Container[int]) -> Finder:
        finder = Finder(self._reach, self._factory.kwargs.values(), carried)
        if not self._has_started:
            self._has_started = True
            self.rngs = [rng for rng in self._reach.rngs if id(rng) in carried]
            self.mirror.start(finder.found.values(), self.rngs, self._reach.is_record)
        return finder
