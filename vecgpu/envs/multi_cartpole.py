"""A cart and a pole for each agent. An agent is out when its pole falls."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.agents.multi_agent_env import MultiAgentEnv
from vecgpu.core.limits import checked_count

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_LENGTH = 0.5
FORCE = 10.0
TIME_STEP = 0.02
MAX_OFFSET = 2.4
MAX_ANGLE = math.radians(12)


class MultiCartPole(MultiAgentEnv):
    """Each agent has the spaces, physics and rewards of CartPole-v1."""

    metadata = {"name": "MultiCartPole-v0", "render_modes": []}  # noqa: RUF012

    def __init__(
        self, num_agents: int = 2, max_cycles: int | None = 500, render_mode: str | None = None
    ) -> None:
        self.num_poles = checked_count("num_agents", num_agents)
        names = [f"agent_{k}" for k in range(self.num_poles)]
        bound = np.array([2 * MAX_OFFSET, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)
        view = spaces.Box(-bound, bound)
        pushes: spaces.Space[Any] = spaces.Discrete(2)
        super().__init__(
            dict.fromkeys(names, view), dict.fromkeys(names, pushes), max_cycles, render_mode
        )
        self.state_space = spaces.Box(-np.inf, np.inf, (4 * self.num_poles,), np.float32)

    def reset_world(self, options: dict[str, Any] | None) -> None:
        self.poles = self.np_random.uniform(-0.05, 0.05, (self.num_poles, 4))

    def act(self, agent: int, action: Any) -> None:
        _, speed, angle, spin = self.poles[agent]
        sine, cosine = np.sin(angle), np.cos(angle)
        leverage = POLE_MASS * HALF_LENGTH / TOTAL_MASS
        drive = (FORCE if action == 1 else -FORCE) / TOTAL_MASS + leverage * spin * spin * sine
        inertia = HALF_LENGTH * 4 / 3 - leverage * cosine * cosine
        tipping = (GRAVITY * sine - cosine * drive) / inertia
        rates = np.array([speed, drive - leverage * tipping * cosine, spin, tipping])
        self.poles[agent] += TIME_STEP * rates

    def terminated(self, agent: int) -> bool:
        offset, _, angle, _ = self.poles[agent]
        return bool(abs(offset) > MAX_OFFSET or abs(angle) > MAX_ANGLE)

    def observe(self, agent: int) -> Any:
        return self.poles[agent]

    def reward(self, agent: int) -> float:
        return 1.0

    def state(self) -> Any:
        return self.poles.ravel().astype(np.float32)
