"""A detour runs a kernel's copies as Python, and puts the results in the kernel's buffers."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecgpu.core.batch import AnyArray, Batch, Field, Fields, Final
from vecgpu.core.engine import Engine
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel
from vecgpu.kernel.backend.source import ELAPSED, STATUS, Code
from vecgpu.kernel.host.info_objects import decoded
from vecgpu.pool.buffers import blank, new_batch
from vecgpu.pool.episodes import Episodes
from vecgpu.pool.recorder import Recorder
from vecgpu.pool.sync import SyncEngine


class Detour(SyncEngine):
    """The "sync" engine over gathered instances."""

    def __init__(self, kernel: LoadedKernel, factory: EnvFactory, envs: list[Env]) -> None:
        model, settings = kernel.program.env, kernel.settings
        # Not `SyncEngine`'s: the copies' spaces were compared when they were made.
        Engine.__init__(self, settings, model.observation_space, kernel.actions.space, model)
        self._envs = envs
        self._use(new_batch(self.observation_space, settings))
        self._episodes = Episodes(factory, envs, self.observation_space, self._batch)
        with kernel.device.active():
            seen = list(map(kernel.device.download, kernel.batch.observations))
        ended = kernel.ended()
        self._episodes.resume(ended, seen)
        self.ended = self._ended
        self.ended[:] = ended


def shown(kernel: LoadedKernel, batch: Batch) -> Batch:
    """A host batch in the kernel's own buffers, which the caller may hold, and on its device."""
    own, device = kernel.batch, kernel.device

    def put(target: AnyArray, values: AnyArray) -> AnyArray:
        target[...] = device.upload(values)
        return target.copy() if device.is_cuda and kernel.settings.copy else target

    with device.active():
        result = Batch(
            list(map(put, own.observations, batch.observations)),
            put(own.rewards, batch.rewards),
            put(own.terminations, batch.terminations),
            put(own.truncations, batch.truncations),
            _merged(kernel, batch.info),
        )
        if own.final and batch.final:
            observations = list(map(put, own.final.observations, batch.final.observations))
            mask, info = put(own.final.mask, batch.final.mask), _merged(kernel, batch.final.info)
            result.final = Final(mask, observations, info)
    return result


def shown_reset(kernel: LoadedKernel, recorder: Recorder, indices: list[int]) -> Batch:
    """The batch after some copies have been reset in Python."""
    kernel.store.write({STATUS: np.full((1, 1), Code.RUNNING, np.uint8)}, indices)
    kernel.store.write({ELAPSED: np.zeros((1, 1), np.int64)}, indices)
    kernel.is_faulted = False
    device, batch = kernel.device, kernel.batch.without_final()
    with device.active():
        rows = device.upload(np.array(indices))
        for last, new in zip(batch.observations, recorder.observations, strict=True):
            last[rows] = device.upload(new[indices])
        if kernel.settings.copy:
            batch.observations = [last.copy() for last in batch.observations]
        batch.info = _merged(kernel, recorder.infos.fields)
    return batch


def _merged(kernel: LoadedKernel, fields: Fields) -> Fields:
    """Python's infos on the kernel's device, with every key and dtype that it reports."""
    info: Fields = {}
    for path, (mask, values) in decoded(kernel.batch.info).items():
        empty = None if values is None else blank(values.shape, values.dtype)
        info[path] = Field(np.zeros(mask.shape, bool), empty)
    for path, (mask, values) in fields.items():
        known = info[path].values if path in info else None
        if known is not None and values is not None and np.can_cast(values.dtype, known.dtype):
            values = values.astype(known.dtype)
        info[path] = Field(mask, values)

    def uploaded(array: Any) -> Any:
        return array if array is None or array.dtype.hasobject else kernel.device.upload(array)

    return {path: Field(*map(uploaded, field)) for path, field in info.items()}
