"""Taggers chase runners in a square. A runner that is caught is out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from vecgpu.agents.multi_agent_env import MultiAgentEnv
from vecgpu.core.limits import checked_count
from vecgpu.envs.drawing import Picture, blank, draw_disc

MAX_AGENTS = 1024
MAX_NEIGHBORS = 32
TAGGER_SPEED = 0.05
RUNNER_SPEED = 0.04
REACH = 0.1
SURVIVAL_REWARD = 0.01
NOBODY = -1
PICTURE_SIZE = 600


class Tag(MultiAgentEnv):
    """Taggers come first among the agents. The square grows to give each agent the same room.

    Actions are stay, left, right, down and up. An observation is the agent's own `x, y,
    is_tagger`, then `dx, dy, is_tagger, is_there` for each of its nearest neighbours.
    """

    metadata = {"name": "Tag-v0", "render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self,
        num_taggers: int = 1,
        num_runners: int = 4,
        num_neighbors: int = 4,
        max_cycles: int | None = 200,
        render_mode: str | None = None,
    ) -> None:
        self.num_taggers = checked_count("num_taggers", num_taggers)
        self.num_players = self.num_taggers + checked_count("num_runners", num_runners)
        self.num_neighbors = checked_count("num_neighbors", num_neighbors)
        if self.num_players > MAX_AGENTS or self.num_neighbors > MAX_NEIGHBORS:
            raise ValueError(
                f"Tag takes up to {MAX_AGENTS:,} agents and {MAX_NEIGHBORS} neighbours, "
                f"not {self.num_players:,} and {self.num_neighbors:,}"
            )
        self.half_width = math.sqrt(self.num_players / 5)
        names = [f"tagger_{k}" for k in range(self.num_taggers)]
        names += [f"runner_{k}" for k in range(self.num_players - self.num_taggers)]
        bound = max(1.0, 2 * self.half_width)
        view = spaces.Box(-bound, bound, (3 + 4 * self.num_neighbors,), np.float32)
        moves: spaces.Space[Any] = spaces.Discrete(5)
        super().__init__(
            dict.fromkeys(names, view), dict.fromkeys(names, moves), max_cycles, render_mode
        )
        self.state_space = spaces.Box(-1, 1, (3 * self.num_players,), np.float32)

    def reset_world(self, options: dict[str, Any] | None) -> None:
        self.x = self.np_random.uniform(-self.half_width, self.half_width, self.num_players)
        self.y = self.np_random.uniform(-self.half_width, self.half_width, self.num_players)
        self.tagged_by = np.full(self.num_players, NOBODY)
        self.new_tags = np.zeros(self.num_taggers)
        self.runners_left = self.num_players - self.num_taggers

    def act(self, agent: int, action: Any) -> None:
        speed = TAGGER_SPEED if agent < self.num_taggers else RUNNER_SPEED
        x = self.x[agent] + speed * (float(action == 2) - float(action == 1))
        y = self.y[agent] + speed * (float(action == 4) - float(action == 3))
        self.x[agent] = min(max(x, -self.half_width), self.half_width)
        self.y[agent] = min(max(y, -self.half_width), self.half_width)

    def react(self, agent: int) -> None:
        """A runner is tagged by the nearest tagger within reach."""
        if agent < self.num_taggers:
            return
        x, y, nearest = self.x[agent], self.y[agent], np.float64(REACH * REACH)
        for tagger in range(self.num_taggers):
            dx, dy = self.x[tagger] - x, self.y[tagger] - y
            if dx * dx + dy * dy < nearest:
                nearest, self.tagged_by[agent] = dx * dx + dy * dy, tagger

    def step_world(self) -> None:
        self.new_tags[:] = 0
        for runner in range(self.num_taggers, self.num_players):
            if self.alive[runner] and self.tagged_by[runner] != NOBODY:
                self.new_tags[self.tagged_by[runner]] += 1
                self.runners_left -= 1

    def terminated(self, agent: int) -> bool:
        return bool(self.tagged_by[agent] != NOBODY or self.runners_left == 0)

    def observe(self, agent: int) -> NDArray[np.float64]:
        x, y, last = self.x[agent], self.y[agent], self.num_neighbors - 1
        # The nearest so far, in order, with their squared distances.
        nearest, squares = np.full(last + 1, NOBODY), np.full(last + 1, np.inf)
        for other in range(self.num_players):
            dx, dy = self.x[other] - x, self.y[other] - y
            square = dx * dx + dy * dy
            if square < squares[last] and other != agent and self.alive[other]:
                nearest[last], squares[last] = other, square
                for k in range(last, 0, -1):
                    if squares[k] < squares[k - 1]:
                        nearest[k], nearest[k - 1] = nearest[k - 1], nearest[k]
                        squares[k], squares[k - 1] = squares[k - 1], squares[k]
        seen = np.zeros((last + 1, 4))
        for k in range(last + 1):
            other = int(nearest[k])
            if other != NOBODY:
                seen[k] = self.x[other] - x, self.y[other] - y, other < self.num_taggers, 1.0
        own = np.array([x / self.half_width, y / self.half_width, agent < self.num_taggers])
        return np.concatenate([own, seen.ravel()])

    def reward(self, agent: int) -> float:
        if agent < self.num_taggers:
            return float(self.new_tags[agent])
        return SURVIVAL_REWARD if self.tagged_by[agent] == NOBODY else -1.0

    def state(self) -> NDArray[np.float32]:
        """Every x, every y, and who has not been tagged."""
        parts = [self.x / self.half_width, self.y / self.half_width, self.tagged_by == NOBODY]
        return np.concatenate(parts).astype(np.float32)

    def render(self) -> Picture | None:
        """Taggers are red and runners blue. Two that touch are within reach."""
        if self.render_mode is None:
            return None
        picture, middle = blank(PICTURE_SIZE), PICTURE_SIZE / 2
        scale = middle / (self.half_width + REACH)
        for agent in np.flatnonzero(self.tagged_by == NOBODY):
            color = (215, 60, 50) if agent < self.num_taggers else (60, 110, 215)
            column, row = middle + scale * self.x[agent], middle - scale * self.y[agent]
            draw_disc(picture, column, row, max(3.0, scale * REACH / 2), color)
        return picture
