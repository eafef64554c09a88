"""What the latest step or reset meant for each row, whatever the autoreset mode."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecgpu.core.batch import AnyArray
from vecgpu.device.workspace import Workspace


class RowFlags:
    """A row is a copy, or one agent of a world. Each array has a flag for each row."""

    def __init__(self, work: Workspace, count: int, is_same_step: bool) -> None:
        self._work = work
        self.is_same_step = is_same_step
        self._flags = flags = tuple(work.keep(np.zeros(count, bool)) for _ in range(6))
        # It took a real step, and was not being reset or sitting out.
        self.acted = flags[0]
        # That step was its episode's last.
        self.ended = flags[1]
        # Its observation is the first of an episode.
        self.starts = flags[2]
        # Its observation has not been given before, not even as `final_obs`.
        self.is_new = flags[3]
        # Its observation is real, and not the zeros of an agent that is out.
        self.is_shown = flags[4]
        # It acts next.
        self.alive = flags[5]

    def reset(self, mask: AnyArray | None, alive: AnyArray | None) -> None:
        # A reset of every row is a masked one with nothing before it.
        inputs = (True, False, False) if mask is None else (mask, self.is_shown, self.alive)
        self._work.run(_mark_reset, *inputs, inputs[0] if alive is None else alive, out=self._flags)

    def step(self, terminated: AnyArray, truncated: AnyArray, alive: AnyArray | None) -> None:
        run, flags = self._work.run, self._flags
        if alive is not None:
            inputs = terminated, truncated, self.is_same_step, self.alive, alive
            run(_mark_agents, *inputs, out=flags)
        elif self.is_same_step:
            run(_mark_same_step, terminated, truncated, out=flags[:4])
        else:
            run(_mark_next_step, terminated, truncated, self.alive, out=(*flags[:4], self.alive))


def _mark_reset(mask: Any, is_shown: Any, was_alive: Any, present: Any) -> Any:
    # A world resets as a whole, which may bring back rows that are not marked, or leave some out.
    starts = present & (mask | ~was_alive)
    return False, False, starts, starts, is_shown | starts, starts | (was_alive & ~mask)


def _mark_same_step(terminated: Any, truncated: Any) -> Any:
    ended = terminated | truncated
    return True, ended, ended, True


def _mark_next_step(terminated: Any, truncated: Any, acted: Any) -> Any:
    ended = terminated | truncated
    return acted, ended, ~acted, True, ~ended


def _mark_agents(terminated: Any, truncated: Any, is_same_step: Any, acted: Any, alive: Any) -> Any:
    ended = acted & (terminated | truncated)
    starts = alive & (ended | ~acted)
    return acted, ended, starts, alive | (ended & ~is_same_step), alive | ended, alive
