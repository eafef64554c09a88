"""The "array" engine for an `ArrayEnv` with an agent axis."""

from __future__ import annotations

from typing import Any

from vecgpu.agents.agent_table import AgentTable
from vecgpu.agents.engine import AgentEngine
from vecgpu.array_env.engine import ArrayEngine
from vecgpu.core.arrays import to_numbers
from vecgpu.core.batch import AnyArray
from vecgpu.core.engine import Settings


class ArrayWorlds(ArrayEngine, AgentEngine):
    def _describe(self, settings: Settings, env: Any) -> None:
        agents = env.possible_agents
        if agents is None:
            raise TypeError(f"{self._dynamics.name} has no possible_agents. Use make_vec.")
        spaces = ([space] * len(agents) for space in (env.observation_space, env.action_space))
        AgentEngine.__init__(self, settings, AgentTable(agents, *spaces), env)

    def alive(self) -> AnyArray:
        alive = self._episodes.alive
        with self.active():
            rows = self._work.output("alive", (alive.size,), bool)
            rows[...] = alive.reshape(-1)
        return rows

    def as_array(self, value: Any) -> AnyArray:
        gpu = self._work.gpu
        if gpu and gpu.holds(value):
            with gpu.borrowing([value]):
                return gpu.take(value).copy()
        array = to_numbers(value)
        return self._work.upload(array) if gpu and array.dtype.kind in "biuf" else array

    def state(self) -> AnyArray:
        with self.active():
            return self._dynamics.global_state()

    def _read_actions(self, actions: list[AnyArray]) -> list[AnyArray]:
        if not self.is_on_device:
            actions = self.agent_actions.checked(actions, self._episodes.alive.reshape(-1))
        return self._take_in(actions)
