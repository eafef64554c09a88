"""`RecordEpisodeStatistics`."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from vecgpu.core.batch import AnyArray
from vecgpu.core.info import struct_of
from vecgpu.device.workspace import masked
from vecgpu.vector.vec_env import StepResult
from vecgpu.wrappers.wrapper import Wrapper

_FIELDS = ("r", "l", "t")

# `ranks` counts the ended rows up to each. Only the last `size` are stored, so no slot has two.
_REMEMBER = (
    "remember_episodes",
    "bool ended, R r, int64 l, R t, raw int64 ranks, raw int64 count",
    "raw float64 returns, raw int64 lengths, raw float64 times",
    """
    if (ended && ranks[ranks.size() - 1] - ranks[i] < returns.size()) {
      const long long slot = (count[0] + ranks[i] - 1) % returns.size();
      returns[slot] = r, lengths[slot] = l, times[slot] = t;
    }
    """,
)


class RecordEpisodeStatistics(Wrapper):
    """Adds each ended episode's return, length and seconds to the infos, as `r`, `l` and `t`.

    The last `buffer_length` episodes are also kept, where the results are. Reading them, or
    `episode_count`, waits for the GPU.
    """

    def __init__(
        self, env: VectorEnv, buffer_length: int = 100, stats_key: str = "episode"
    ) -> None:
        super().__init__(env, follows_episodes=True)
        if not isinstance(stats_key, str) or not stats_key.isidentifier() or stats_key[0] == "_":
            raise ValueError(f'stats_key must be a name such as "episode", not {stats_key!r}')
        self._key = stats_key
        self._size = self._checked_size("buffer_length", buffer_length, 3 * 8)
        keep, real = self._work.keep, self._placement.reward_dtype
        self._dtypes = real, np.dtype(np.int64), real, np.dtype(bool)
        kinds = float, np.int64, float
        self._running = tuple(keep(np.zeros(self.num_envs, kind)) for kind in kinds)
        self._past = tuple(keep(np.zeros(self._size, kind)) for kind in kinds)
        self._count = keep(np.zeros(1, np.int64))
        names = "returns", "lengths", "seconds"
        self._arrays |= zip(names, self._running, strict=True)
        self._arrays |= zip((f"past_{name}" for name in names), self._past, strict=True)
        self._arrays["episode_count"] = self._count
        self._latest: tuple[AnyArray, ...] | None = None
        self._clock = time.perf_counter()

    @property
    def episode_count(self) -> int:
        return int(self._work.read(self._count)[0])

    @property
    def return_queue(self) -> tuple[float, ...]:
        return self._queue(self._past[0])

    @property
    def length_queue(self) -> tuple[int, ...]:
        return self._queue(self._past[1])

    @property
    def time_queue(self) -> tuple[float, ...]:
        return self._queue(self._past[2])

    @property
    def info_space(self) -> spaces.Dict:
        real: Any = self._dtypes[0]
        length = spaces.Box(0, np.iinfo(np.int64).max, (), np.int64)
        own = spaces.Box(-np.inf, np.inf, (), real), length, spaces.Box(0, np.inf, (), real)
        episode = spaces.Dict(list(zip(_FIELDS, own, strict=True)))
        return spaces.Dict([*self.__getattr__("info_space").items(), (self._key, episode)])

    def info_struct(self) -> tuple[Any, ...]:
        inner = self.__getattr__("info_struct")()
        with self._work.active():
            latest = self._latest or self._blank_outputs()
            episode = struct_of(_FIELDS, map(self._give, latest[:3]))
        return struct_of((*inner._fields, self._key), (*inner, episode))

    def _restore(self, values: Mapping[str, Any]) -> None:
        super()._restore(values)
        self._clock, self._latest = time.perf_counter(), None

    def _queue(self, ring: AnyArray) -> tuple[Any, ...]:
        count = self.episode_count
        slots = np.arange(max(count - self._size, 0), count) % self._size
        return tuple(self._work.read(ring)[slots].tolist())

    def _before_step(self, actions: Any) -> Any:
        with self._work.active():
            self._work.refuse_capture("RecordEpisodeStatistics reads the host's clock")
        return super()._before_step(actions)

    def _after_reset(self, observations: Any, infos: Any) -> tuple[Any, dict[str, Any]]:
        return observations, self._record(0.0, infos)

    def _after_step(self, result: StepResult) -> StepResult:
        return *result[:4], self._record(self._take(result[1]), result[4])

    def _record(self, rewards: Any, infos: dict[str, Any]) -> dict[str, Any]:
        self._check_infos(infos)
        if self._key in infos:
            raise ValueError(
                f"The infos have {self._key!r} already. Remove the other recorder, or give "
                "RecordEpisodeStatistics another stats_key."
            )
        before, self._clock = self._clock, time.perf_counter()
        record = self._record_on_gpu if self._work.gpu else self._record_on_host
        self._latest = record(rewards, self._clock - before)
        if self._latest is None and not self._has_dense_infos:
            return infos
        *values, ended = map(self._give, self._latest or self._blank_outputs())
        episode = dict(zip(_FIELDS, values, strict=True))
        return {**infos, self._key: episode, f"_{self._key}": ended}

    def _record_on_gpu(self, rewards: Any, passed: float) -> tuple[AnyArray, ...]:
        work, rows, outputs = self._work, self._rows, self._outputs()
        inputs = rewards, passed, rows.paid(), rows.acted, rows.ended, rows.starts
        work.run(_count_episodes, *inputs, *self._running, out=outputs + self._running)
        ranks = rows.ended.cumsum(out=work.buffer("ranks", (self.num_envs,), np.int64))
        work.kernel(*_REMEMBER)(rows.ended, *outputs[:3], ranks, self._count, *self._past)
        work.run(np.add, self._count, ranks[-1:], out=self._count)
        return outputs

    def _record_on_host(self, rewards: Any, passed: float) -> tuple[AnyArray, ...] | None:
        """Few rows end or start in a step, and here only those need be touched."""
        rows, (returns, lengths, seconds), outputs = self._rows, self._running, None
        np.add(returns, rewards, out=returns, where=rows.paid())
        lengths += rows.acted
        seconds += passed
        (ended,), (starts,) = rows.ended.nonzero(), rows.starts.nonzero()
        if len(ended):
            outputs, last = self._blank_outputs(), ended[-self._size :]
            outputs[3][ended] = True
            self._count += len(ended)
            slots = np.arange(self._count[0] - len(last), self._count[0]) % self._size
            for total, output, ring in zip(self._running, outputs, self._past, strict=False):
                output[ended] = total[ended]
                ring[slots] = output[last]
        if len(starts):
            returns[starts] = lengths[starts] = seconds[starts] = 0
        return outputs

    def _outputs(self) -> tuple[AnyArray, ...]:
        return tuple(self._work.output(k, (self.num_envs,), x) for k, x in enumerate(self._dtypes))

    def _blank_outputs(self) -> tuple[AnyArray, ...]:
        outputs = self._outputs()
        for output in outputs:
            output.fill(0)
        return outputs


def _count_episodes(
    rewards: Any, passed: Any, is_paid: Any, acted: Any, ended: Any, starts: Any, *running: Any
) -> tuple[Any, ...]:
    totals = running[0] + masked(is_paid, rewards), running[1] + acted, running[2] + passed
    goes_on = ~starts
    return *(masked(ended, x) for x in totals), ended, *(masked(goes_on, x) for x in totals)
