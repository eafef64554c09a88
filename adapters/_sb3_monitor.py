"""What SB3's `Monitor` does for one env, for every row of a batch."""

from __future__ import annotations

import time
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import ResultsWriter

from ._rows import Step


class BatchMonitor:
    def __init__(
        self,
        count: int,
        env_id: str | None,
        filename: str | None = None,
        allow_early_resets: bool = True,
        info_keywords: tuple[str, ...] = (),
        override_existing: bool = True,
    ) -> None:
        # Set where a wrapper inside each copy knows better where its episodes end.
        self.defers_to_env = False
        self._allows_early_resets = allow_early_resets
        self._keywords = tuple(info_keywords)
        self._started = time.time()
        self._returns = np.zeros(count)
        self._lengths = np.zeros(count, np.int64)
        self._steps = np.zeros(count, np.int64)
        # For each row: the first episode's return, length and time, then the next one's.
        self._history: dict[int, list[Any]] = defaultdict(list)
        self._writer = None
        if filename is not None:
            header: dict[str, float | str] = {"t_start": self._started, "env_id": str(env_id)}
            self._writer = ResultsWriter(filename, header, self._keywords, override_existing)

    def reset(self) -> None:
        if not self._allows_early_resets and self._lengths.any():
            raise RuntimeError("An episode is under way. Pass allow_early_resets=True to reset.")
        self._returns[:] = self._lengths[:] = 0

    def adopt(self, row: int, first: dict[str, Any], last: dict[str, Any]) -> None:
        """A wrapper around the batch puts an episode's record in the next one's first info."""
        if not _is_record(first["episode"]):
            return
        given = first.pop("episode")
        if given["l"] == self._lengths[row] + 1:
            last["episode"] = given
        else:
            warnings.warn(
                "A vector wrapper miscounts episodes, as Gymnasium 1.2's does with same-step "
                "autoreset, and is ignored. Use vecgpu.wrappers.RecordEpisodeStatistics.",
                stacklevel=2,
            )

    def record(self, step: Step, infos: list[dict[str, Any]]) -> None:
        """Puts `episode` in the info of each row whose episode has ended."""
        self._returns += step.rewards
        self._lengths += step.acted
        self._steps += step.acted
        ended, now = step.ended.nonzero()[0], round(time.time() - self._started, 6)
        totals = ended.tolist(), self._returns[ended].tolist(), self._lengths[ended].tolist()
        self._returns[ended] = self._lengths[ended] = 0
        for row, reward, length in zip(*totals, strict=True):
            info = infos[row]
            given: Any = info.get("episode")
            if _is_record(given):
                reward, length = given["r"], given["l"]
            elif self.defers_to_env:
                continue
            else:
                given = None
            episode = {"r": round(reward, 6), "l": length, "t": now}
            for key in self._keywords:
                episode[key] = info[key]
            self._history[row] += reward, length, now
            if self._writer:
                self._writer.write_row(episode)
            info["episode"] = given | episode if given else episode

    # `Monitor`'s own methods, which `env_method` finds by their `get_`.

    def get_total_steps(self, row: int) -> int:
        return int(self._steps[row])

    def get_episode_rewards(self, row: int) -> list[float]:
        return self._history[row][0::3]

    def get_episode_lengths(self, row: int) -> list[int]:
        return self._history[row][1::3]

    def get_episode_times(self, row: int) -> list[float]:
        return self._history[row][2::3]

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"r", "l"}
