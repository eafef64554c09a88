"""What the engines that run Python have in common: checks before a step, and who has ended."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, Batch, Fields, Mask
from vecgpu.core.engine import Engine, check_none_ended
from vecgpu.snapshots.header import checked_like


class HostEngine(Engine):
    """A subclass calls `_use` with the batch that its resets and steps fill."""

    def _use(self, batch: Batch) -> None:
        self._batch = batch
        self._ended = np.zeros(self.settings.num_envs, bool)

    @abstractmethod
    def _begin_step(self, actions: list[AnyArray]) -> None:
        """The actions are valid, and are the engine's own to keep."""

    def _finish_step(self, timeout: float | None) -> None:
        """Wait for whatever `_begin_step` left running."""

    def _reset_by(self, reset: Callable[[], None], mask: Mask | None) -> Batch:
        """If `reset` raises, the engine is left needing another."""
        self.is_ready = False
        reset()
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


class LoopEngine(HostEngine):
    """Its copies are env objects, in one or more `Episodes`."""

    @abstractmethod
    def _from_every_copy(self, method: str, *args: Any) -> tuple[Any, ...]:
        """What a method of each `Episodes` returns for its copies, joined in order."""

    @abstractmethod
    def _load(self, snapshot: Mapping[str, Any]) -> None:
        """Into every `Episodes`, or into none."""

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return self._from_every_copy("call", name, args, kwargs)

    def apply(self, function: Callable[[int, Any], Any], indices: list[int]) -> tuple[Any, ...]:
        return self._from_every_copy("apply", function, indices)

    def state_dict(self) -> dict[str, Any]:
        seen = [leaf.copy() for leaf in self._batch.observations]
        for rows, leaf in zip(seen, self._batch.observations, strict=True):
            for row, values in self._batch.gpu_rows.get(id(leaf), {}).items():
                rows[row] = to_numpy(values)
        found = {"is_running": self.is_ready, "ended": self._ended.copy(), "observations": seen}
        return found | {"pickles": list(self._from_every_copy("pickles"))}

    def load_state_dict(self, snapshot: Mapping[str, Any]) -> None:
        seen = checked_like("observations", snapshot["observations"], self._batch.observations)
        (ended,) = checked_like("ended", [snapshot["ended"]], [self._ended])
        self._load(snapshot)
        self._ended[:] = ended
        for own, values in zip(self._batch.observations, seen, strict=True):
            own[...] = values
        self.is_ready = snapshot["is_running"]
