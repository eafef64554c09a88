"""The "sync" engine: a plain loop over Python envs in this process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from vecgpu.core.batch import AnyArray, Batch, Mask
from vecgpu.core.engine import Settings
from vecgpu.core.seeds import Seeds
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.pool.buffers import new_batch
from vecgpu.pool.episodes import Episodes, check_distinct, close_each, observation_spaces
from vecgpu.pool.host_engine import LoopEngine


class SyncEngine(LoopEngine):
    mode = "sync"

    def __init__(self, factory: EnvFactory, settings: Settings) -> None:
        self._envs = envs = factory.all_instances(settings.num_envs)
        check_distinct(envs)
        single, batched = observation_spaces(envs, settings.observation_mode)
        super().__init__(settings, single, envs[0].action_space, envs[0])
        self.batched_observation_space = batched
        self._use(new_batch(single, settings))
        gpu = settings.placement if settings.placement.is_on_gpu else None
        self._episodes = Episodes(factory, envs, single, self._batch, placement=gpu)

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        return self._reset_by(lambda: self._episodes.reset(seeds, mask, options), mask)

    def _begin_step(self, actions: list[AnyArray]) -> None:
        self._episodes.step(actions)

    def _from_every_copy(self, method: str, *args: Any) -> tuple[Any, ...]:
        return tuple(getattr(self._episodes, method)(*args))

    def set_attr(self, name: str, values: list[Any]) -> None:
        self._episodes.set_attr(name, values)

    def _load(self, snapshot: Mapping[str, Any]) -> None:
        self._episodes.load(snapshot, is_trial=False)

    def set_ended(self, ended: Mask) -> None:
        self._ended[:] = ended
        self._episodes.resume(ended, self._batch.observations)

    def instances(self) -> list[Env]:
        return list(self._envs)

    def close(self) -> None:
        close_each(self._envs)
