"""`ParallelVecEnv`: PettingZoo's parallel API, with a batch of worlds in place of each value."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from vecgpu.agents.engine import AgentEngine
from vecgpu.agents.flat import FlatVecEnv
from vecgpu.agents.views import columns, leaves_by_agent
from vecgpu.agents.world_factory import WorldFactory
from vecgpu.agents.worlds import Worlds
from vecgpu.core.batch import flatten, nest
from vecgpu.unpickling import remade

ByAgent = dict[Any, Any]
StepResult = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]


class ParallelVecEnv:
    """Many worlds of a multi-agent env. `vecgpu.make_parallel_vec` makes one.

    Every result has every agent, with a first axis of `num_envs`. An agent's flags are set on the
    step on which it leaves. While it is out, its observation and reward are zero and its action is
    ignored. A world ends when all its agents are out.
    """

    def __init__(
        self,
        engine: AgentEngine,
        info_space: spaces.Dict | str | None,
        origin: Callable[[], Any],
        factory: WorldFactory,
    ) -> None:
        """Private: call `make_parallel_vec`. `origin` makes another like it."""
        self._worlds = Worlds(engine, info_space, factory)
        self._worlds._origin = origin
        self._agent_table = engine.agent_table
        self._batched: dict[tuple[str, Hashable], Space[Any]] = {}
        # With copy=False: by role, the arrays that were last split, and their views.
        self._kept: dict[str, tuple[list[Any], list[Any]]] = {}
        self.num_envs = self._worlds.num_envs
        self.possible_agents = list(self._agent_table.agents)
        self.metadata = self._worlds.metadata
        self.render_mode = self._worlds.render_mode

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
        return self._by_agent("alive", self._worlds.alive())

    @property
    def vectorization_mode(self) -> str:
        """The mode that is really running, such as "kernel" or "sync"."""
        return self._worlds.vectorization_mode

    @property
    def autoreset_mode(self) -> AutoresetMode:
        return self._worlds.autoreset_mode

    @property
    def device(self) -> Any:
        """A `torch.device` if results are tensors, otherwise "cpu" or "cuda:N"."""
        return self._worlds.device

    @property
    def closed(self) -> bool:
        return self._worlds.closed

    @closed.setter
    def closed(self, value: bool) -> None:
        self._worlds.closed = value

    @property
    def envs(self) -> list[Any]:
        """The `ParallelEnv` objects, in "sync" mode."""
        return self._worlds.envs

    @property
    def info_space(self) -> spaces.Dict:
        """By agent, its numeric info keys in one world."""
        return self._worlds.info_space

    @property
    def state_arrays(self) -> Mapping[str, Any]:
        """A kernel's numeric state by attribute name: live arrays with first axis `num_envs`."""
        return self._worlds.state_arrays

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
        observations, infos = self._worlds.reset(seed=seed, options=options)
        return self._observations(observations), infos

    def step(self, actions: Mapping[Any, Any]) -> StepResult:
        """Step every world. Bad actions raise `ValueError`, and then no world has moved."""
        return self._results(*self._worlds.step(self._worlds.rows_of(actions)))

    def step_async(self, actions: Mapping[Any, Any]) -> None:
        """Begin a step, whose results `step_wait` returns. Workers run meanwhile."""
        self._worlds.step_async(self._worlds.rows_of(actions))

    def step_wait(self, timeout: float | None = None) -> StepResult:
        return self._results(*self._worlds.step_wait(timeout))

    def state(self) -> Any:
        """Each world's global state, as its `state` method gives it, in a new array."""
        return self._worlds.state()

    def as_vector_env(self, agent_indicator: bool = False) -> FlatVecEnv:
        """These worlds as a `VecEnv`, with row `world * num_agents + agent`.

        Unlike spaces are padded. `agent_indicator` appends a one-hot agent index to observations.
        It is a view: stepping, resetting or closing either does so to both.
        """
        return FlatVecEnv(self._worlds, agent_indicator)

    def info_struct(self) -> tuple[Any, ...]:
        """The latest numeric infos as a nested namedtuple, with a field for each agent."""
        return self._worlds.info_struct()

    def synchronize(self) -> None:
        """Wait for the GPU, and raise the first fault that a world has had there."""
        self._worlds.synchronize()

    def render(self) -> Any:
        """One frame for each world."""
        return self._worlds.render()

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of every world, or get an attribute that is not callable."""
        return self._worlds.call(name, *args, **kwargs)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self._worlds.get_attr(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute: a list or tuple gives one value per world, anything else is for all."""
        self._worlds.set_attr(name, values)

    def apply(self, function: Callable[[Any], Any], indices: Any = None) -> tuple[Any, ...]:
        """`function(env)` for every world, or for those at `indices`, wherever they run."""
        return self._worlds.apply(function, indices)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of every world, with its generator and any reset that it awaits."""
        return self._worlds.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to a snapshot. One of another env or size is refused, with nothing changed."""
        self._worlds.load_state_dict(state_dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return remade, (self._worlds._origin, self.state_dict())

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return remade(copy.deepcopy(self._worlds._origin, memo), self.state_dict(), beside=self)

    def close(self) -> None:
        self._worlds.close()

    def __enter__(self) -> ParallelVecEnv:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        name = self.metadata.get("name", "unnamed")
        return f"ParallelVecEnv({name}, num_envs={self.num_envs}, agents={len(self._agent_table)})"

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
        if self._worlds.engine.settings.copy:
            return split()
        if role not in self._kept or not all(map(operator.is_, arrays, self._kept[role][0])):
            self._kept[role] = arrays, split()
        return self._kept[role][1]

    def _by_agent(self, role: str, rows: Any) -> ByAgent:
        views = self._views(role, [rows], lambda: columns(rows, len(self._agent_table)))
        return dict(zip(self._agent_table.agents, views, strict=True))

    def _observations(self, rows: Any) -> ByAgent:
        agent_table = self._agent_table
        arrays = flatten(self._worlds.single_observation_space, rows, "")
        leaves = self._views("observations", arrays, lambda: leaves_by_agent(agent_table, arrays))
        parts = zip(agent_table.agents, agent_table.observation_spaces, leaves, strict=True)
        return {agent: nest(space, iter(own)) for agent, space, own in parts}

    def _results(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: ByAgent
    ) -> StepResult:
        return (
            self._observations(observations),
            self._by_agent("rewards", rewards),
            self._by_agent("terminations", terminations),
            self._by_agent("truncations", truncations),
            infos or {agent: {} for agent in self._agent_table.agents},
        )
