"""What SB3's `Monitor` does for one env, for every row of a batch."""

from __future__ import annotations

import time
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
        self._history: dict[int, list[tuple[float, int, float]]] = defaultdict(list)
        self._writer = None
        if filename is not None:
            header: dict[str, float | str] = {"t_start": self._started, "env_id": str(env_id)}
            self._writer = ResultsWriter(filename, header, self._keywords, override_existing)

    def reset(self) -> None:
        if not self._allows_early_resets and self._lengths.any():
            raise RuntimeError("An episode is under way. Pass allow_early_resets=True to reset.")
        self._returns[:] = self._lengths[:] = 0

    def record(self, step: Step, infos: list[dict[str, Any]]) -> None:
        """Puts `episode` in the info of each row whose episode has ended."""
        self._returns += step.rewards
        self._lengths += step.acted
        self._steps += step.acted
        now = round(time.time() - self._started, 6)
        for row in np.flatnonzero(step.ended).tolist():
            info = infos[row]
            given = info.get("episode")
            if not (isinstance(given, dict) and given.keys() >= {"r", "l"}):
                if self.defers_to_env:
                    continue
                given = {"r": float(self._returns[row]), "l": int(self._lengths[row])}
            episode = {"r": round(given["r"], 6), "l": given["l"], "t": now}
            episode |= {key: info[key] for key in self._keywords}
            self._history[row].append((given["r"], given["l"], now))
            if self._writer:
                self._writer.write_row(episode)
            info["episode"] = given | episode
        self._returns[step.ended] = self._lengths[step.ended] = 0

    def get_total_steps(self, row: int) -> int:
        return int(self._steps[row])

    def get_episode_rewards(self, row: int) -> list[float]:
        return [episode[0] for episode in self._history[row]]

    def get_episode_lengths(self, row: int) -> list[int]:
        return [episode[1] for episode in self._history[row]]

    def get_episode_times(self, row: int) -> list[float]:
        return [episode[2] for episode in self._history[row]]

    def close(self) -> None:
        if self._writer:
            self._writer.close()
