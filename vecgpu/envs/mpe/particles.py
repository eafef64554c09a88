"""What the MPE scenarios share: discs in a plane that push, collide and speak."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from vecgpu.agents.multi_agent_env import MultiAgentEnv
from vecgpu.envs.drawing import Color, Picture, blank, draw_disc

Vector = NDArray[np.float64]

TIME_STEP = 0.1
DAMPING = 0.25
STIFFNESS = 100.0
SOFTNESS = 1e-3
# Beyond this many `SOFTNESS`, a soft contact is a hard one to float64's last digit.
SOFT_RANGE = 37.0
# Stay, left, right, down, up.
MOVES = 5
PICTURE_SIZE = 700


class Body(NamedTuple):
    name: str
    observation_size: int
    radius: float = 0.05
    acceleration: float = 5.0
    top_speed: float = math.inf
    moves: bool = True
    speaks: bool = False


class Particles(MultiAgentEnv):
    """Agents and fixed landmarks. A scenario adds `observe`, `reward` and `colors`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    # What a scenario may change. They are not arguments, as mpe2's envs would refuse them.
    name: str
    landmark_radius = 0.05
    landmark_range = 1.0
    agents_collide = False
    landmarks_collide = False
    num_words = 0

    def __init__(
        self,
        bodies: Sequence[Body],
        num_landmarks: int,
        *,
        max_cycles: int = 25,
        continuous_actions: bool = False,
        render_mode: str | None = None,
        dynamic_rescaling: bool = True,
    ) -> None:
        super().__init__(
            {body.name: _unbounded(body.observation_size) for body in bodies},
            {x.name: _action_space(x, self.num_words, continuous_actions) for x in bodies},
            max_cycles,
            render_mode,
        )
        self.metadata = {**self.metadata, "name": self.name}
        self.state_space = _unbounded(sum(body.observation_size for body in bodies))
        self.continuous_actions = continuous_actions
        self.dynamic_rescaling = dynamic_rescaling
        self.num_bodies = len(bodies)
        self.num_landmarks = num_landmarks
        self.radii = np.array([body.radius for body in bodies])
        self.accelerations = np.array([body.acceleration for body in bodies])
        self.top_speeds = np.array([body.top_speed for body in bodies])
        self.has_speed_limit = any(body.top_speed < math.inf for body in bodies)
        self.moves = tuple(body.moves for body in bodies)
        self.speaks = tuple(body.speaks for body in bodies)

    def reset_world(self, options: dict[str, Any] | None) -> None:
        reach = self.landmark_range
        self.positions = self.np_random.uniform(-1, 1, (self.num_bodies, 2))
        self.landmarks = self.np_random.uniform(-reach, reach, (self.num_landmarks, 2))
        self.velocities = np.zeros((self.num_bodies, 2))
        self.forces = np.zeros((self.num_bodies, 2))
        if self.num_words:
            self.speech = np.zeros((self.num_bodies, self.num_words))
        if self.render_mode is not None:
            self.first_extent = self.extent()

    def act(self, agent: int, action: Any) -> None:
        if self.continuous_actions:
            action = np.clip(action, 0, 1)
        if self.num_words and self.speaks[agent]:
            if self.continuous_actions:
                self.speech[agent] = action[-self.num_words :]
            else:
                word = action // MOVES if self.moves[agent] else action
                self.speech[agent] = np.arange(self.num_words) == word
                action = action % MOVES
        if not self.moves[agent]:
            return
        if self.continuous_actions:
            push = np.array([action[2] - action[1], action[4] - action[3]], np.float64)
        else:
            push = np.array([action == 2, action == 4], np.float64) - [action == 1, action == 3]
        force = push * self.accelerations[agent]
        here, radius = self.positions[agent], self.radii[agent]
        for other in range(self.num_bodies if self.agents_collide else 0):
            if other != agent:
                force = force + _contact(here - self.positions[other], radius + self.radii[other])
        for landmark in range(self.num_landmarks if self.landmarks_collide else 0):
            force = force + _contact(here - self.landmarks[landmark], radius + self.landmark_radius)
        self.forces[agent] = force

    def react(self, agent: int) -> None:
        """Move, now that every force has been worked out from the old positions."""
        self.positions[agent] += self.velocities[agent] * TIME_STEP
        velocity = self.velocities[agent] * (1 - DAMPING) + self.forces[agent] * TIME_STEP
        if self.has_speed_limit and length(velocity) > self.top_speeds[agent]:
            velocity = velocity / length(velocity) * self.top_speeds[agent]
        self.velocities[agent] = velocity

    def state(self) -> NDArray[np.float32]:
        views = [self.observe(agent) for agent in range(self.num_bodies)]
        return np.concatenate(views).astype(np.float32)

    def landmarks_from(self, agent: int) -> Vector:
        offsets: Vector = self.landmarks - self.positions[agent]
        return offsets.ravel()

    def others_from(self, agent: int) -> Vector:
        others = [self.positions[k + (k >= agent)] for k in range(self.num_bodies - 1)]
        return np.array([other - self.positions[agent] for other in others]).ravel()

    def touch(self, agent: int, other: int) -> bool:
        apart = length(self.positions[agent] - self.positions[other])
        return bool(apart < self.radii[agent] + self.radii[other])

    def colors(self) -> list[Color]:
        """The agents' colours and then the landmarks', from 0 to 1."""
        raise NotImplementedError

    def extent(self) -> float:
        return float(np.abs(np.concatenate([self.positions, self.landmarks])).max())

    def render(self) -> Picture | None:
        """The camera keeps everything in view, as mpe2's does. Speech is not shown."""
        if self.render_mode is None:
            return None
        picture, half, extent = blank(PICTURE_SIZE), PICTURE_SIZE // 2, self.extent()
        zoom = 0.9 * self.first_extent / extent if self.dynamic_rescaling else 1.0
        places = np.concatenate([self.positions, self.landmarks]) * (1, -1) * 0.9 * half / extent
        radii = [*self.radii, *[self.landmark_radius] * self.num_landmarks]
        for (x, y), radius, color in zip(places, radii, self.colors(), strict=True):
            draw_disc(picture, half + x, half + y, radius * half * zoom, [200 * c for c in color])
        return picture


def squared(offset: Vector) -> float:
    total: float = offset[0] * offset[0] + offset[1] * offset[1]
    return total


def length(offset: Vector) -> float:
    root: float = np.sqrt(squared(offset))
    return root


def _contact(offset: Vector, touching: float) -> Vector:
    """The push that a disc gets from another. It grows with their overlap, as a softplus."""
    distance = length(offset)
    if distance > touching + SOFT_RANGE * SOFTNESS:
        return np.zeros(2)
    depth = (touching - distance) / SOFTNESS
    if depth < SOFT_RANGE:
        depth = max(depth, 0.0) + math.log1p(math.exp(-abs(depth)))
    return STIFFNESS * offset / distance * (depth * SOFTNESS)


def _unbounded(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


def _action_space(body: Body, num_words: int, is_continuous: bool) -> spaces.Space[Any]:
    choices = [MOVES] * body.moves + [num_words] * body.speaks
    if is_continuous:
        return spaces.Box(0, 1, (sum(choices),), np.float32)
    return spaces.Discrete(math.prod(choices))
