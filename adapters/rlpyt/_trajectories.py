"""The summaries of finished episodes that rlpyt's runners log."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._host import Array
from .._rows import Step


class TrajInfo(dict[str, Any]):
    """Its keys are also attributes."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(fields)
        self.__dict__ = self


class Totals:
    """What rlpyt's own `TrajInfo` counts, for all rows at once."""

    def __init__(self, count: int, discount: float) -> None:
        self._discount = discount
        self._lengths, self._rewarded = np.zeros((2, count), np.int64)
        self._returns, self._discounted = np.zeros((2, count))
        self._weights = np.ones(count)

    def restart(self, rows: Array) -> None:
        for total in (self._lengths, self._rewarded, self._returns, self._discounted):
            total[rows] = 0
        self._weights[rows] = 1

    def add(self, step: Step, transitions: Any) -> list[Any]:
        self._lengths += step.acted
        self._rewarded += step.rewards != 0
        self._returns += step.rewards
        self._discounted += self._weights * step.rewards
        self._weights[step.acted] *= self._discount
        totals = (self._lengths, self._returns, self._rewarded, self._discounted)
        finished = [
            TrajInfo(Length=length, Return=total, NonzeroRewards=count, DiscountedReturn=value)
            for length, total, count, value in zip(
                *(total[step.ended].tolist() for total in totals), strict=True
            )
        ]
        self.restart(step.ended)
        return finished


class OnePerRow:
    """An instance of the user's `TrajInfoCls` for each row, stepped one by one."""

    def __init__(self, count: int, cls: Any, observation_space: Any) -> None:
        self._cls, self._observation_space = cls, observation_space
        self._running = [cls() for _ in range(count)]

    def restart(self, rows: Array) -> None:
        for row in np.flatnonzero(rows):
            self._running[row] = self._cls()

    def add(self, step: Step, transitions: Any) -> list[Any]:
        for row in np.flatnonzero(step.acted).tolist():
            self._running[row].step(*transitions[row])
        if not step.ended.any():
            return []
        finals = self._observation_space.arrange(iter(step.final_observations))
        ended = enumerate(np.flatnonzero(step.ended))
        finished = [self._running[row].terminate(finals[place]) for place, row in ended]
        self.restart(step.ended)
        return finished
