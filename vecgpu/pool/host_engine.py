"""What the engines that run Python have in common: checks before a step, and who has ended."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from vecgpu.batch import AnyArray, Batch, Fields, Mask
from vecgpu.engine import Engine, check_none_ended
from vecgpu.seeds import Seeds


class HostEngine(Engine):
    """A subclass calls `_use` with the batch that its `_reset` and `_finish_step` fill."""

    def _use(self, batch: Batch) -> None:
        self._batch = batch
        self._ended = np.zeros(self.settings.num_envs, bool)

    @abstractmethod
    def _reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> None: ...

    @abstractmethod
    def _begin_step(self, actions: list[AnyArray]) -> None:
        """The actions are valid, and are the engine's own to keep."""

    def _finish_step(self, timeout: float | None) -> None:
        """Wait for whatever `_begin_step` left running."""

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        self.is_ready = False
        self._reset(seeds, mask, options)
        self._ended[slice(None) if mask is None else mask] = False
        self.is_ready = True
        return self._batch.without_final()

    def step(self, actions: Any) -> Batch:
        self.step_async(actions)
        return self.step_wait(None)

    def step_async(self, actions: Any) -> None:
        if self.settings.autoreset_mode is AutoresetMode.DISABLED:
            check_none_ended(self._ended)
        leaves = self.actions.read(actions, lambda: self._ended)
        self.is_ready = False
        self._begin_step(leaves)

    def step_wait(self, timeout: float | None) -> Batch:
        self._finish_step(timeout)
        batch = self._batch
        ended = batch.final.mask if batch.final else self._ended
        np.logical_or(batch.terminations, batch.truncations, out=ended)
        self.is_ready = True
        return batch

    def info_fields(self) -> Fields:
        final = self._batch.final
        return {**(final.info if final else {}), **self._batch.info}
