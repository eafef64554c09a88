"""`ParallelVecEnv`: PettingZoo's parallel API, with a batch of worlds in place of each value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from vecgpu.agents.agent_table import columns
from vecgpu.agents.engine import AgentEngine
from vecgpu.agents.flat import FlatVecEnv
from vecgpu.agents.worlds import Translate, Worlds
from vecgpu.core.batch import Batch, flatten, nest

ByAgent = dict[Any, Any]
StepResult = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]


class ParallelVecEnv(Worlds):
    """Many worlds of a multi-agent env. `vecgpu.make_parallel_vec` makes one.

    Every result has every agent, with a first axis of `num_envs`. An agent's flags are set on the
    step on which it leaves. While it is out, its observation and reward are zero and its action is
    ignored. A world ends when all its agents are out.
    """

    if hasattr(VectorEnv, "__del__"):  # Gymnasium 1.2 closes a vector env that is dropped
        __del__ = VectorEnv.__del__

    def __init__(
        self, engine: AgentEngine, info_space: spaces.Dict | str | None, translate: Translate
    ) -> None:
        """Private: call `make_parallel_vec`."""
        super().__init__(engine, info_space, translate)
        self._agent_table = engine.agent_table
        self._batched: dict[tuple[str, Hashable], Space[Any]] = {}
        # With copy=False: by role, the arrays that were last split, and their views.
        self._split: dict[str, tuple[list[Any], list[Any]]] = {}

    def single_observation_space(self, agent: Hashable) -> Space[Any]:
        return self._agent_table.observation_spaces[self._index(agent)]

    def single_action_space(self, agent: Hashable) -> Space[Any]:
        return self._agent_table.action_spaces[self._index(agent)]

    def observation_space(self, agent: Hashable) -> Space[Any]:
        """The space of this agent's batch of observations."""
        return self._batch_of("observation", agent, self.single_observation_space(agent))

    def action_space(self, agent: Hashable) -> Space[Any]:
        """The space of this agent's batch of actions."""
        return self._batch_of("action", agent, self.single_action_space(agent))

    @property
    def alive(self) -> ByAgent:
        """For each agent, the worlds in which it acts next."""
        return self._by_agent("alive", self._alive_rows())

    def reset(
        self, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """Start new episodes: in every world, or in those that `options["reset_mask"]` marks.

        World i is seeded `seed + i`, or `seed[i]`. Without a seed, its stream continues.
        """
        if isinstance(options, Mapping) and isinstance(options.get("reset_mask"), Mapping):
            raise TypeError(
                "reset_mask needs one flag for each world, not a dict by agent. The worlds that "
                "have ended are `sum(envs.alive.values()) == 0`."
            )
        observations, infos = super().reset(seed=seed, options=options)
        return self._split_observations(observations), infos

    def step(self, actions: Mapping[Any, Any], paused: Any = None) -> StepResult:
        """Step every world. Bad actions raise `ValueError`, and then no world has moved.

        In a game of turns, the worlds that `paused` marks make no move.
        """
        if paused is not None:
            with self._pausing(paused):
                return self.step(actions)
        return super().step(self._rows_of(actions))

    def step_async(self, actions: Mapping[Any, Any]) -> None:
        """Begin a step, whose results `step_wait` returns. Workers run meanwhile."""
        super().step_async(self._rows_of(actions))

    def as_vector_env(self, agent_indicator: bool = False) -> FlatVecEnv:
        """These worlds as a `VecEnv`, with row `world * num_agents + agent`.

        Unlike spaces are padded. `agent_indicator` appends a one-hot agent index to observations.
        It is a view: stepping, resetting or closing either does so to both.
        """
        return FlatVecEnv(self, agent_indicator)

    def __repr__(self) -> str:
        name = self.metadata.get("name", "unnamed")
        return f"ParallelVecEnv({name}, num_envs={self.num_envs}, agents={len(self._agent_table)})"

    def _rows_of(self, actions: Mapping[Any, Any]) -> list[Any]:
        engine = self._engine
        if not engine.is_ready or self._is_stepping:
            self._refuse_step()
        context, as_array = engine.borrowing(actions)
        with context:
            return engine.agent_actions.stacked(actions, as_array, engine.acting)

    def _index(self, agent: Hashable) -> int:
        if agent not in self._agent_table.index:
            raise KeyError(
                f"There is no agent {agent!r}. The agents are {self._agent_table.agents}."
            )
        return self._agent_table.index[agent]

    def _batch_of(self, role: str, agent: Hashable, single: Space[Any]) -> Space[Any]:
        if (role, agent) not in self._batched:
            self._batched[role, agent] = batch_space(single, self.num_envs)
        return self._batched[role, agent]

    def _views(self, role: str, arrays: list[Any], split: Callable[[], list[Any]]) -> list[Any]:
        if self._engine.settings.copy:
            return split()
        if role not in self._split or not all(map(operator.is_, arrays, self._split[role][0])):
            self._split[role] = arrays, split()
        return self._split[role][1]

    def _by_agent(self, role: str, rows: Any) -> ByAgent:
        views = self._views(role, [rows], lambda: columns(rows, len(self._agent_table)))
        return dict(zip(self._agent_table.agents, views, strict=True))

    def _split_observations(self, rows: Any) -> ByAgent:
        agent_table = self._agent_table
        arrays = flatten(self._engine.observation_space, rows, "")
        leaves = self._views("observations", arrays, lambda: agent_table.leaves_by_agent(arrays))
        parts = zip(agent_table.agents, agent_table.observation_spaces, leaves, strict=True)
        return {agent: nest(space, iter(own)) for agent, space, own in parts}

    def _results(self, batch: Batch) -> StepResult:
        observations, rewards, terminations, truncations, infos = super()._results(batch)
        return (
            self._split_observations(observations),
            self._by_agent("rewards", rewards),
            self._by_agent("terminations", terminations),
            self._by_agent("truncations", truncations),
            infos or {agent: {} for agent in self._agent_table.agents},
        )
