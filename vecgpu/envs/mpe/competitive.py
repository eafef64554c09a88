"""The MPE scenarios with adversaries. They come first among the agents."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vecgpu.core.limits import checked_count
from vecgpu.envs.drawing import Color
from vecgpu.envs.mpe.particles import Body, Particles, Vector, length

RED = (0.85, 0.35, 0.35)


class Tag(Particles):
    """Slow adversaries try to hit fast agents, among obstacles."""

    name = "simple_tag_v4"
    landmark_radius = 0.2
    landmark_range = 0.9
    agents_collide = True
    landmarks_collide = True

    def __init__(
        self, num_good: int = 1, num_adversaries: int = 3, num_obstacles: int = 2, **common: Any
    ) -> None:
        good = _count("num_good", num_good)
        hunters = _count("num_adversaries", num_adversaries)
        obstacles = _count("num_obstacles", num_obstacles)
        size = 2 + 2 * obstacles + 2 * hunters + 4 * good
        bodies = [Body(f"adversary_{k}", size, 0.075, 3.0, 1.0) for k in range(hunters)]
        bodies += [Body(f"agent_{k}", size - 2, 0.05, 4.0, 1.3) for k in range(good)]
        super().__init__(bodies, obstacles, **common)
        self.num_adversaries = hunters

    def step_world(self) -> None:
        self.num_hits = 0
        for prey in range(self.num_adversaries, self.num_bodies):
            self.num_hits += self.hits(prey)

    def hits(self, prey: int) -> int:
        count = 0
        for adversary in range(self.num_adversaries):
            count += self.touch(adversary, prey)
        return count

    def observe(self, agent: int) -> Vector:
        own = [self.velocities[agent], self.positions[agent]]
        seen = [*own, self.landmarks_from(agent), self.others_from(agent)]
        if agent < self.num_adversaries:
            return np.concatenate([*seen, self.velocities[self.num_adversaries :].ravel()])
        other_prey = [k + (k >= agent) for k in range(self.num_adversaries, self.num_bodies - 1)]
        return np.concatenate(seen + [self.velocities[prey] for prey in other_prey])

    def reward(self, agent: int) -> float:
        if agent < self.num_adversaries:
            return 10.0 * self.num_hits
        x, y = self.positions[agent]
        return -10.0 * self.hits(agent) - _cost_of_straying(x) - _cost_of_straying(y)

    def colors(self) -> list[Color]:
        prey = [(0.35, 0.85, 0.35)] * (self.num_bodies - self.num_adversaries)
        return [*[RED] * self.num_adversaries, *prey, *[(0.25, 0.25, 0.25)] * self.num_landmarks]


def _count(name: str, value: int) -> int:
    return 0 if value == 0 else checked_count(name, value)


def _cost_of_straying(coordinate: float) -> float:
    out = float(abs(coordinate))
    if out < 1.0:
        return max(out - 0.9, 0.0) * 10
    return min(math.exp(min(2 * out - 2, 3.0)), 10.0)


class _Contest(Particles):
    """One landmark is the goal, and the one adversary is not told which."""

    def reset_world(self, options: dict[str, Any] | None) -> None:
        self.goal = self.np_random.integers(self.num_landmarks)
        super().reset_world(options)

    def goal_from(self, agent: int) -> Any:
        return self.landmarks[self.goal] - self.positions[agent]


class Adversary(_Contest):
    """N agents cover N landmarks, so that the adversary cannot tell which is the goal."""

    name = "simple_adversary_v3"
    landmark_radius = 0.08

    def __init__(self, N: int = 2, **common: Any) -> None:
        count = checked_count("N", N)
        good = [Body(f"agent_{k}", 4 * count + 2, radius=0.15) for k in range(count)]
        adversary = Body("adversary_0", 4 * count, radius=0.15)
        super().__init__([adversary, *good], count, **common)

    def observe(self, agent: int) -> Vector:
        seen = np.concatenate([self.landmarks_from(agent), self.others_from(agent)])
        return seen if agent == 0 else np.concatenate([self.goal_from(agent), seen])

    def reward(self, agent: int) -> float:
        if agent == 0:
            return -length(self.goal_from(0))
        nearest = min([length(self.goal_from(good)) for good in range(1, self.num_bodies)])
        return length(self.goal_from(0)) - nearest

    def colors(self) -> list[Color]:
        marks = [(0.15, 0.65 if k == self.goal else 0.15, 0.15) for k in range(self.num_landmarks)]
        return [RED, *[(0.35, 0.35, 0.85)] * self.num_landmarks, *marks]


class Push(_Contest):
    """An agent goes to the goal, and the adversary pushes it away."""

    name = "simple_push_v3"
    agents_collide = True

    def __init__(self, **common: Any) -> None:
        bodies = [Body("adversary_0", 8), Body("agent_0", 19)]
        super().__init__(bodies, 2, **common)
        self.landmark_colors = np.array([[0.1, 0.9, 0.1], [0.1, 0.1, 0.9]])
        self.goal_colors = np.array([[0.25, 0.75, 0.25], [0.25, 0.25, 0.75]])

    def observe(self, agent: int) -> Vector:
        velocity, landmarks = self.velocities[agent], self.landmarks_from(agent)
        if agent == 0:
            return np.concatenate([velocity, landmarks, self.others_from(agent)])
        goal = [self.goal_from(agent), self.goal_colors[self.goal]]
        colors = self.landmark_colors.ravel()
        return np.concatenate([velocity, *goal, landmarks, colors, self.others_from(agent)])

    def reward(self, agent: int) -> float:
        miss = length(self.goal_from(1))
        return miss - length(self.goal_from(0)) if agent == 0 else -miss

    def colors(self) -> list[Color]:
        return [(0.75, 0.25, 0.25), self.goal_colors[self.goal], *self.landmark_colors]
