"""What the latest step or reset meant for each row, whatever the autoreset mode."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecgpu.core.arrays import to_numpy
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

    def paid(self) -> AnyArray:
        """The rows whose reward belongs to their episode. Ask once after each step and reset."""
        return self.acted

    def reset(self, mask: AnyArray | None, alive: AnyArray | None) -> None:
        # A reset of every row is a masked one with nothing before it.
        inputs = (True, False, False) if mask is None else (mask, self.is_shown, self.alive)
        self._work.run(_mark_reset, *inputs, inputs[0] if alive is None else alive, out=self._flags)

    def step(
        self, terminated: AnyArray, truncated: AnyArray, alive: AnyArray | None, paused: Any = None
    ) -> None:
        run, flags = self._work.run, self._flags
        if alive is not None:
            inputs = terminated, truncated, self.is_same_step, self.alive, alive
            run(_mark_agents, *inputs, out=flags)
        elif self.is_same_step:
            run(_mark_same_step, terminated, truncated, out=flags[:4])
        else:
            run(_mark_next_step, terminated, truncated, self.alive, out=(*flags[:4], self.alive))


class TurnFlags(RowFlags):
    """For a game of turns. `starts` marks the rows whose totals start again, not a first turn."""

    def __init__(self, work: Workspace, count: int, is_same_step: bool, agents: int) -> None:
        super().__init__(work, count, is_same_step)
        self._agents = agents
        self._has_left = work.keep(np.zeros(count, bool))

    def paid(self) -> AnyArray:
        """A reward may come at anybody's move, and even after the agent's episode has ended."""
        is_in = ~self._has_left
        has_left = (self.ended | (self._has_left & ~self.starts)).reshape(-1, self._agents)
        is_new_game = (has_left & self.alive.reshape(has_left.shape)).any(axis=1).reshape(-1, 1)
        self._has_left[...] = (has_left & ~is_new_game).reshape(-1)
        return is_in

    def reset(self, mask: AnyArray | None, alive: AnyArray | None) -> None:
        work, is_reset = self._work, True
        if mask is not None:  # a world resets if it has a marked row, and its mover is one
            marked, moved = (work.read(x).reshape(-1, self._agents) for x in (mask, self.alive))
            is_reset = self._by_row(marked.any(axis=1) & (marked | ~moved).all(axis=1))
        work.run(_mark_new_games, is_reset, self.is_shown, alive, out=self._flags)

    def step(
        self, terminated: AnyArray, truncated: AnyArray, alive: AnyArray | None, paused: Any = None
    ) -> None:
        waits = False if paused is None else self._by_row(to_numpy(paused))
        inputs = terminated, truncated, self.is_same_step, waits, self.alive, alive
        self._work.run(_mark_move, *inputs, out=self._flags)

    def _by_row(self, by_world: AnyArray) -> Any:
        return self._work.upload(np.repeat(by_world, self._agents))


def _mark_new_games(is_reset: Any, is_shown: Any, alive: Any) -> Any:
    return False, False, is_reset, alive & is_reset, np.where(is_reset, alive, is_shown), alive


def _mark_move(
    terminated: Any, truncated: Any, is_same_step: Any, waits: Any, was_alive: Any, alive: Any
) -> Any:
    ended = terminated | truncated
    is_shown = alive | (ended & ~is_same_step)
    return was_alive & ~waits, ended, ended, is_shown & ~waits, is_shown, alive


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
