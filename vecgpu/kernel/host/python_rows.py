"""The results of the copies that have left a CPU kernel for one call, on their way to its batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from vecgpu.core.batch import Batch, Field, Fields
from vecgpu.core.seeds import Seeds
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel
from vecgpu.kernel.host.info_objects import with_objects
from vecgpu.pool.buffers import blank, new_batch
from vecgpu.pool.episodes import Episodes
from vecgpu.pool.info_table import InfoTable


class PythonRows:
    def __init__(
        self, factory: EnvFactory, kernel: LoadedKernel, as_kernel_gives: Callable[[Batch], Batch]
    ) -> None:
        self._factory = factory
        self._space, self._settings = kernel.program.env.observation_space, kernel.settings
        self._as_kernel_gives = as_kernel_gives
        # The copies that Python has run in the latest call.
        self.indices: list[int] = []
        # The latest and the final info columns that the kernel lacks, or has too narrow.
        self._wider: list[Fields] = [{}, {}]
        self.has_wider_infos = False

    @cached_property
    def _batch(self) -> Batch:
        return new_batch(self._space, self._settings)

    @cached_property
    def _episodes(self) -> Episodes:
        return Episodes(self._factory, [], self._space, self._batch)

    @contextmanager
    def filling(self) -> Iterator[None]:
        self._episodes.clear_rows(self.indices)
        self.indices = []
        with self._episodes.shared:
            yield

    def step(self, index: int, env: Env, action: Any, has_ended: bool) -> bool:
        self.indices.append(index)
        return self._episodes.step_one(index, env, action, has_ended)

    def reset(self, index: int, env: Env, seeds: Seeds, options: Any) -> None:
        self.indices.append(index)
        self._episodes.reset_one(index, env, seeds, options)

    def put_into(self, kernel: LoadedKernel, is_step: bool) -> Batch:
        """The kernel's batch, with these rows in place of its own."""
        rows, ours, own = np.array(self.indices, np.intp), self._batch, kernel.batch
        if is_step and ours.final:
            ours.final.mask[rows] = ours.terminations[rows] | ours.truncations[rows]
        ours, own = (self._as_kernel_gives(ours), own) if is_step else (ours, own.without_final())
        pairs = [*zip(own.observations, ours.observations, strict=True)]
        if is_step:
            pairs += (own.rewards, ours.rewards), (own.terminations, ours.terminations)
            pairs.append((own.truncations, ours.truncations))
        if own.final and ours.final:
            pairs += zip(own.final.observations, ours.final.observations, strict=True)
            pairs.append((own.final.mask, ours.final.mask))
        for target, source in pairs:
            target[rows] = source[rows]
        for column in (x for infos in own.infos() for field in infos.values() for x in field):
            if column is not None:
                column[rows] = 0
        batch = self.widened(own)
        for wider, known, theirs in zip(self._wider, batch.infos(), ours.infos(), strict=False):
            before = dict(known)
            InfoTable(len(batch.rewards), known).take(rows, theirs)
            wider |= {path: x for path, x in known.items() if x is not before.get(path)}
            self.has_wider_infos |= bool(wider)
        return batch

    def wider_fields(self) -> Fields:
        return self._wider[1] | self._wider[0]

    def widened(self, batch: Batch) -> Batch:
        """A kernel's batch with its objects, and with every info column that Python has needed."""
        batch = with_objects(batch) if batch.info or batch.final else replace(batch, info={})
        for wider, fields in zip(self._wider, batch.infos(), strict=False):
            for path, (mask, values) in wider.items():
                if path not in fields:
                    empty = None if values is None else blank(values.shape, values.dtype)
                    fields[path] = Field(np.zeros_like(mask), empty)
                elif _is_narrower(own := fields[path].values, values):
                    fields[path] = Field(fields[path].mask, own.astype(values.dtype))  # type: ignore[union-attr]
        return batch


def _is_narrower(own: Any, wide: Any) -> bool:
    if own is None or wide is None or wide.dtype.hasobject:
        return False
    return bool(own.shape == wide.shape and np.can_cast(own.dtype, wide.dtype))
