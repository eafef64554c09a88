"""The MPE scenarios in which all agents want the same."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecgpu.core.limits import checked_count
from vecgpu.envs.drawing import Color
from vecgpu.envs.mpe.particles import Body, Particles, Vector, length, squared

GREY = (0.25, 0.25, 0.25)


class Simple(Particles):
    """One agent goes to one landmark."""

    name = "simple_v3"

    def __init__(self, **common: Any) -> None:
        super().__init__([Body("agent_0", 4)], 1, **common)

    def observe(self, agent: int) -> Vector:
        return np.concatenate([self.velocities[agent], self.landmarks_from(agent)])

    def reward(self, agent: int) -> float:
        return -squared(self.landmarks_from(agent))

    def colors(self) -> list[Color]:
        return [GREY, (0.75, 0.25, 0.25)]


class Spread(Particles):
    """N agents cover N landmarks without bumping into each other."""

    name = "simple_spread_v4"
    agents_collide = True

    def __init__(self, N: int = 3, local_ratio: float = 0.5, **common: Any) -> None:
        count = checked_count("N", N)
        bodies = [Body(f"agent_{k}", 6 * count, radius=0.15) for k in range(count)]
        super().__init__(bodies, count, **common)
        self.local_ratio = _proportion(local_ratio)

    def step_world(self) -> None:
        self.uncovered = 0.0
        for landmark in self.landmarks:
            nearest = min([squared(position - landmark) for position in self.positions])
            self.uncovered += float(np.sqrt(nearest))

    def observe(self, agent: int) -> Vector:
        own = [self.velocities[agent], self.positions[agent]]
        silence = np.zeros(2 * (self.num_bodies - 1))
        return np.concatenate([*own, self.landmarks_from(agent), self.others_from(agent), silence])

    def reward(self, agent: int) -> float:
        bumps = 0.0
        for other in range(self.num_bodies):
            if other != agent:
                bumps += self.touch(agent, other)
        return -self.uncovered * (1 - self.local_ratio) - bumps * self.local_ratio

    def colors(self) -> list[Color]:
        return [*[(0.35, 0.35, 0.85)] * self.num_bodies, *[GREY] * self.num_landmarks]


class Reference(Particles):
    """Each of two agents knows where the other must go, and has ten words to say so."""

    name = "simple_reference_v3"
    num_words = 10

    def __init__(self, local_ratio: float = 0.5, **common: Any) -> None:
        bodies = [Body(f"agent_{k}", 21, speaks=True) for k in range(2)]
        super().__init__(bodies, 3, **common)
        self.local_ratio = _proportion(local_ratio)
        self.landmark_colors = np.where(np.eye(3), 0.75, 0.25)

    def reset_world(self, options: dict[str, Any] | None) -> None:
        # Where each agent wants the other one.
        self.goals = np.array([self.np_random.integers(3), self.np_random.integers(3)])
        super().reset_world(options)

    def observe(self, agent: int) -> Vector:
        seen = [self.velocities[agent], self.landmarks_from(agent)]
        wanted = self.landmark_colors[self.goals[agent]]
        return np.concatenate([*seen, wanted, self.speech[1 - agent]])

    def reward(self, agent: int) -> float:
        misses = [length(self.positions[1 - k] - self.landmarks[self.goals[k]]) for k in range(2)]
        shared = (misses[0] + misses[1]) / 2
        return -shared * (1 - self.local_ratio) - misses[agent] * self.local_ratio

    def colors(self) -> list[Color]:
        return [*self.landmark_colors[self.goals[::-1]], *self.landmark_colors]


class SpeakerListener(Particles):
    """A speaker, who cannot move, tells a listener which landmark to go to."""

    name = "simple_speaker_listener_v4"
    landmark_radius = 0.04
    num_words = 3

    def __init__(self, **common: Any) -> None:
        speaker = Body("speaker_0", 3, radius=0.075, moves=False, speaks=True)
        listener = Body("listener_0", 11, radius=0.075)
        super().__init__([speaker, listener], 3, **common)
        self.landmark_colors = np.where(np.eye(3), 0.65, 0.15)

    def reset_world(self, options: dict[str, Any] | None) -> None:
        self.goal = self.np_random.integers(3)
        super().reset_world(options)

    def observe(self, agent: int) -> Any:
        if agent == 0:
            return self.landmark_colors[self.goal]
        return np.concatenate([self.velocities[agent], self.landmarks_from(agent), self.speech[0]])

    def reward(self, agent: int) -> float:
        return -squared(self.positions[1] - self.landmarks[self.goal])

    def colors(self) -> list[Color]:
        return [GREY, self.landmark_colors[self.goal] + 0.45, *self.landmark_colors]


def _proportion(local_ratio: float) -> float:
    if not 0 <= local_ratio <= 1:
        raise ValueError(f"local_ratio must be between 0 and 1, not {local_ratio!r}")
    return float(local_ratio)
