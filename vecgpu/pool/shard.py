"""Some of the copies, as a worker process or a Ray actor holds them."""

from __future__ import annotations

import gc
import io
import warnings
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import gymnasium
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from vecgpu.core.batch import AnyArray
from vecgpu.core.engine import Settings
from vecgpu.factory.env_factory import EnvFactory
from vecgpu.pool.buffers import batch_from
from vecgpu.pool.episodes import Episodes, check_distinct, close_each
from vecgpu.pool.inheritance import survey
from vecgpu.pool.messages import loads
from vecgpu.pool.mirror import apply_update
from vecgpu.pool.reach import Address, EnvReach
from vecgpu.pool.rngs import LibrarySettings, fingerprint, reseed


@dataclass
class Plan:
    """What every worker is given of the caller's process, to build its copies from."""

    factory: EnvFactory
    settings: Settings
    library_settings: LibrarySettings
    # `Mirror.objects`, or the addresses of those that importing makes.
    mirrored: Sequence[Any] = ()
    # The variables that differ from what importing gives.
    changes: Sequence[tuple[Address, Any]] = ()
    rngs: Sequence[Any] = ()
    # The specs whose ids the env's code names.
    specs: Sequence[EnvSpec] = ()
    # The caller's registry, sent only if a factory asks for an id that the worker lacks.
    registry: Sequence[EnvSpec] = ()


class Description(NamedTuple):
    observation_space: Space[Any]
    action_space: Space[Any]
    metadata: dict[str, Any]
    render_mode: str | None


class Shard:
    def __init__(self, plan: Plan | None = None) -> None:
        """A forked worker has its plan already. The others get theirs with `build`."""
        self._forked_plan = plan
        self._factory = EnvFactory(None, (), {})

    def read(self, request: bytes | bytearray) -> tuple[str, Any]:
        """A method and its arguments. Any generators among those come after them."""
        method, args, *rngs = loads(request)
        for rng, is_taken in rngs:
            if is_taken:
                reseed(rng, self._key)
        return method, args

    def answer(self, method: str, args: Sequence[Any]) -> Any:
        """A request names a method of this class, or else one of `Episodes`."""
        return getattr(self if hasattr(self, method) else self.episodes, method)(*args)

    survey = staticmethod(survey)

    def build(
        self, sent: Plan | None, copies: range, neighbours: int, life: int, taken: Container[int]
    ) -> list[Description]:
        """`taken` are the positions of the generators whose own streams another worker has."""
        plan = sent or self._forked_plan
        assert plan
        self._plan, self._key = plan, (copies.start, life)
        self.rows = slice(copies.start, copies.stop)
        self._factory = replace(plan.factory, first=copies.start, built=[])
        for address, value in plan.changes:
            address.set(value)
        self._mirrored = [x.get() if isinstance(x, Address) else x for x in plan.mirrored]
        for at, rng in enumerate(plan.rngs):
            if at in taken:
                reseed(rng, self._key)
        self._unused = list(map(fingerprint, plan.rngs))
        plan.library_settings.enter(self._key)
        with warnings.catch_warnings():
            if plan.specs or plan.registry:
                warnings.filterwarnings("ignore", ".*Overriding environment")
            gymnasium.registry.update({spec.id: spec for spec in plan.specs})
            for spec in plan.registry:
                gymnasium.registry.setdefault(spec.id, spec)
            self._factory.instances(1)
            if self._factory.spec:
                # Gymnasium's checker would say the same of the other copies, and slows each step.
                self._factory.spec = replace(self._factory.spec, disable_env_checker=True)
            envs = self._factory.all_instances(len(copies), neighbours)
        check_distinct(envs)
        # Pickle sends a repeated object once, and an image's bounds are large.
        first = Description(
            envs[0].observation_space, envs[0].action_space, envs[0].metadata, envs[0].render_mode
        )
        spaces = [(env.observation_space, env.action_space) for env in envs]
        return [first if own == first[:2] else Description(*own, *first[2:]) for own in spaces]

    def rngs_in_use(self) -> list[int]:
        """The positions of those that the envs have drawn from, or can."""
        held = EnvReach(self._factory.built).things
        rngs = enumerate(self._plan.rngs)
        return [at for at, rng in rngs if id(rng) in held or fingerprint(rng) != self._unused[at]]

    def attach(self, observation_space: Space[Any], arrays: Sequence[AnyArray]) -> None:
        """`arrays` have a row for each of this shard's copies."""
        self.batch = batch_from(arrays, self._plan.settings)
        self.episodes = Episodes(
            self._factory, self._factory.built, observation_space, self.batch, self.rows.start
        )

    def update_configs(self, update: bytes) -> None:
        for rng in apply_update(self._mirrored, update):
            if any(self._key):
                reseed(rng, self._key)

    def ping(self) -> None:
        """Answering shows that it is alive."""

    def close(self) -> None:
        """The worker is killed next, so this also does what a normal exit would do for files."""
        try:
            close_each(self._factory.built)
        finally:
            _flush_files()  # first, as the collector may close a file before the buffer over it
            self._factory.built.clear()
            vars(self).pop("episodes", None)
            gc.collect()


def _flush_files() -> None:
    for thing in gc.get_objects():
        if type(thing) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):  # it is closed, or nobody reads it any more
                thing.flush()
