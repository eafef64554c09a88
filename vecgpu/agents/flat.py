"""The flat view: a `VecEnv` with a row for each agent of each world."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from vecgpu.agents.agent_table import AgentTable
from vecgpu.agents.engine import AgentEngine, Relay, relayed
from vecgpu.agents.indicator import Indicator
from vecgpu.agents.infos import RowInfos
from vecgpu.agents.worlds import Worlds
from vecgpu.core.actions import bounds_of
from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, Batch, Fields, Mask
from vecgpu.core.seeds import Seeds
from vecgpu.device.workspace import Workspace
from vecgpu.unpickling import flat_view_of
from vecgpu.vector.vec_env import StepResult, VecEnv


class FlatVecEnv(VecEnv):
    """Row `world * num_agents + agent`. `ParallelVecEnv.as_vector_env` makes one.

    A row's episode is its agent's life. It ends, once, when the agent leaves. The row then waits,
    with zero observation and reward and no flags, until the agent or the world starts again.
    """

    # The views share one life, and either loads the other's snapshots.
    closed = relayed("_worlds", "closed")
    _is_stepping = relayed("_worlds", "_is_stepping")
    state_dict = relayed("_worlds", "state_dict")
    load_state_dict = relayed("_worlds", "load_state_dict")

    def __init__(self, worlds: Worlds, agent_indicator: bool) -> None:
        self._worlds = worlds
        self._rows = _Rows(worlds, agent_indicator)
        super().__init__(self._rows, worlds._declared_info)
        worlds._courier.serve(self)
        self._origin = partial(flat_view_of, worlds._origin, agent_indicator)
        self.num_worlds = worlds.num_envs
        self.possible_agents = list(worlds._engine.agent_table.agents)
        self.takes_turns = worlds.takes_turns

    @property
    def alive(self) -> Any:
        """The rows that act next. The others' actions are ignored, and their steps are no data."""
        return self._worlds._alive_rows()

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """World i gets `seed + i`. From a list with one seed for each row, its first row's."""
        if np.shape(seed.tolist() if hasattr(seed, "tolist") else seed) == (self.num_worlds,):
            seed = [own for own in seed for _ in self.possible_agents]
        return super().reset(seed=seed, options=options)

    def step(self, actions: Any, paused: Any = None) -> StepResult:
        """In a game of turns, the worlds that `paused` marks make no move."""
        if paused is None:
            return super().step(actions)
        with self._worlds._pausing(paused):
            return super().step(actions)

    def info_struct(self) -> tuple[Any, ...]:
        latest = self._worlds._latest  # another view may have taken the latest step
        self._latest = latest and self._rows.shown(latest)
        return super().info_struct()

    def __del__(self) -> None:
        """Gymnasium 1.2 would close the worlds, which other views may still use."""


class _Rows(Relay):
    """Shows an `AgentEngine`'s rows as copies. It mostly hands on that engine's own batch."""

    _inner: AgentEngine

    def __init__(self, worlds: Worlds, agent_indicator: bool) -> None:
        self._worlds = worlds
        self._inner = engine = worlds._engine
        _check_paddable(engine.agent_table)
        self._agents = len(engine.agent_table)
        self._indicator = Indicator(engine) if agent_indicator else None
        observed = self._indicator.space if self._indicator else engine.observation_space
        rows = engine.settings.num_envs * self._agents
        super().__init__(
            replace(engine.settings, num_envs=rows), observed, engine.action_space, engine
        )
        self._infos, self._final_infos = RowInfos(rows, self._agents), RowInfos(rows, self._agents)
        # For each leaf in which some agent has fewer choices: its own bounds, and the padded ones.
        # They are kept on the host and on the engine's device, as actions may be on either.
        self._narrower: dict[int, tuple[list[AnyArray], list[AnyArray]]] = {}
        pairs = zip(self.actions.leaves, engine.agent_actions.bounds, strict=True)
        for at, (leaf, own) in enumerate(pairs):
            if own and any((x != y).any() for x, y in zip(own, bounds_of(leaf), strict=True)):
                bounds = [*own, *bounds_of(leaf)]
                with engine.active():
                    self._narrower[at] = bounds, list(map(engine.as_array, bounds))
        if self._narrower and engine.is_on_device:
            self._work = Workspace(engine.settings.placement, fresh_outputs=False)

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        seeds = seeds[:: self._agents] if isinstance(seeds, list) else seeds
        worlds = None if mask is None else self._worlds_of(mask)
        self._worlds._has_run = True
        return self.shown(self._inner.reset(seeds, worlds, options))

    def step(self, actions: Any) -> Batch:
        return self.shown(self._inner.step(self._read(actions)))

    def step_async(self, actions: Any) -> None:
        self._inner.step_async(self._read(actions))

    def step_wait(self, timeout: float | None) -> Batch:
        return self.shown(self._inner.step_wait(timeout))

    def info_fields(self) -> Fields:
        if self._inner.has_infos_by_agent:
            return {**self._final_infos.fields, **self._infos.fields}
        return self._inner.info_fields()

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return self._repeated(self._worlds.call(name, *args, **kwargs))

    def apply(self, function: Callable[[int, Any], Any], indices: list[int]) -> tuple[Any, ...]:
        """Once for each world that has one of these rows."""
        worlds = sorted({row // self._agents for row in indices})
        results = dict(zip(worlds, self._inner.apply(function, worlds), strict=True))
        return tuple(results[row // self._agents] for row in indices)

    def set_attr(self, name: str, values: list[Any]) -> None:
        for row, value in enumerate(values):
            first = values[row - row % self._agents]
            if value is not first and not data_equivalence(value, first, exact=True):
                raise ValueError(
                    f"`{name}` belongs to a world, and the rows of world {row // self._agents} "
                    "were given different values"
                )
        self._inner.set_attr(name, values[:: self._agents])

    def instances(self) -> list[Any]:
        return list(self._repeated(self._inner.instances()))

    def _repeated(self, by_world: Any) -> tuple[Any, ...]:
        return tuple(value for value in by_world for _ in range(self._agents))

    def _read(self, actions: Any) -> list[AnyArray]:
        if not (self.is_on_device or self._narrower) and self.actions.is_usual(actions):
            return [actions]
        context, as_array = self._inner.borrowing(actions)
        with context:
            arrays = self.actions.shaped(actions, as_array)
            for at, (on_host, on_device) in self._narrower.items():
                given = arrays[at].reshape(-1, *on_host[0].shape)
                if isinstance(given, np.ndarray):
                    own = _own_choices(given, *on_host)
                else:
                    dtype = np.result_type(given.dtype, on_host[0].dtype)
                    out = self._work.buffer(at, given.shape, dtype)
                    own = self._work.run(_own_choices, given, *on_device, out=out)
                arrays[at] = own.reshape(arrays[at].shape)
        return arrays

    def _worlds_of(self, mask: Mask) -> Mask:
        """The worlds to reset. A marked row that is out waits while its world goes on."""
        marked = mask.reshape(-1, self._agents)
        with self.active():
            alive = to_numpy(self._inner.alive()).reshape(marked.shape)
        goes_on = (alive & ~marked).any(axis=1)
        for world in np.flatnonzero(goes_on & (alive & marked).any(axis=1)):
            raise ValueError(
                f"reset_mask marks some of the agents that are alive in world {world}, and a world "
                f"resets as a whole. Mark all of its rows, {world * self._agents} to "
                f"{(world + 1) * self._agents - 1}."
            )
        worlds: Mask = marked.any(axis=1) & ~goes_on
        return worlds

    def shown(self, batch: Batch) -> Batch:
        self._worlds._latest = batch
        has_own_infos, indicator = self._inner.has_infos_by_agent, self._indicator
        if not has_own_infos and indicator is None:
            return batch
        batch, final = replace(batch), batch.final
        if has_own_infos:
            batch.info = self._infos.merged(batch.info)
            final = final and final._replace(info=self._final_infos.merged(final.info))
        if indicator:
            batch.observations = indicator.marked(batch.observations, "latest")
            final = final and final._replace(
                observations=indicator.marked(final.observations, "final")
            )
        batch.final = final
        return batch


def _own_choices(given: Any, low: Any, high: Any, least: Any, greatest: Any) -> Any:
    """A choice that only other agents have means the agent's first, as in SuperSuit."""
    is_padding = (given >= least) & (given <= greatest) & ((given < low) | (given > high))
    if given.dtype.kind == "f":
        is_padding = is_padding & (given == np.floor(given))
    return np.where(is_padding, low, given)


def _check_paddable(agent_table: AgentTable) -> None:
    for verb, groups in (("observes", agent_table.observations), ("acts in", agent_table.actions)):
        if len(groups) > 1:
            one, other = (
                f"{agent_table.agents[g.members[0]]!r} {verb} {g.spaces[0]}" for g in groups[:2]
            )
            raise TypeError(
                f"{one} and {other}. Padding can make up for sizes and bounds, but not for another "
                "kind of space, dtype or number of axes. Make them alike with a wrapper, or use "
                "the results by agent."
            )
