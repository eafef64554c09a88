"""A group's rollout, with a column for each of its agents in each world.

A row from which no move is made is `idle`: its agent is out, waits for its turn, or is played by
an opponent. One transition runs from a move to the agent's next turn, or to its end. A move whose
transition is still open when the rollout ends is carried into a first row of the next one, so
each is learnt from exactly once. To drop those would favour the moves that end a game.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from vecgpu.core.batch import AnyArray
from vecgpu.training.model import Model
from vecgpu.training.rollout import Rollout
from vecgpu.training.settings import Hyperparameters


class AgentRollout(Rollout):
    has_agents = True

    def __init__(
        self,
        xp: ModuleType,
        device: Any,
        settings: Hyperparameters,
        model: Model,
        agents: Sequence[Any],
        takes_turns: bool,
    ) -> None:
        self.first, self.agents = int(takes_turns), agents
        steps, columns = settings.rollout_steps + self.first, settings.num_envs * len(agents)
        super().__init__(
            xp, device, replace(settings, num_envs=columns, rollout_steps=steps), model
        )
        self.worlds = settings.num_envs
        self.idle, self.unused, self.over = self.zeros(3, steps + 1, columns, dtype="bool")
        self.most_moves = self.worlds if takes_turns else columns
        self._columns = xp.arange(columns, device=device)

    @property
    def observed(self) -> list[AnyArray]:
        return [*super().observed, self.idle, self.over]

    @property
    def _moves(self) -> list[AnyArray]:
        return [self.features, *self.raw, self.masks, self.samples, self.log_probabilities]

    @property
    def state(self) -> list[AnyArray]:
        carried = [*self._moves, self.rewards, self.idle]
        return [*super().state, *(array[: self.first] for array in carried)]

    def restart(self, copies: AnyArray, observations: Any, infos: Any) -> None:
        super().restart(copies, observations, infos)
        self.idle[: self.first, copies] = True

    def unread(self) -> AnyArray:
        return self.terminated | (self.idle & ~self.truncated)

    def closings(self) -> AnyArray:
        """The steps that reach an agent's turn or its end."""
        return ~self.idle[1:] | self.ended[1:]

    def close_transitions(self) -> AnyArray:
        closings = self.closings()
        counts = closings.cumsum(0)
        is_closed = closings | (counts < counts[-1])
        self.unused[:-1] = self.idle[:-1] | ~is_closed
        return is_closed

    def carry_over(self) -> None:
        if not self.first:
            return
        is_open = self.unused[:-1] & ~self.idle[:-1]
        steps = (is_open * 1).argmax(0)
        for array in self._moves:
            array[0] = array[steps, self._columns]
        self.rewards[0] = (self.rewards * is_open.cumsum(0)).sum(0)
        self.idle[0] = ~is_open.any(0)

    def _needs_no_action(self, step: int) -> AnyArray:
        return self.idle[step]

    def _place(self, column: int, first_copy: int) -> str:
        member, world = divmod(column, self.worlds)
        return f"copy {first_copy + world}, for {self.agents[member]!r}"
