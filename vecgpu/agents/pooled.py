"""Python worlds on the "sync", "async" or "ray" engine, with their results shown as rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from vecgpu.agents.agent_table import Group, widened
from vecgpu.agents.engine import AgentEngine, Relay
from vecgpu.agents.seats import WorldSpace
from vecgpu.core.batch import AnyArray, Batch, Final, Mask
from vecgpu.core.engine import Engine
from vecgpu.core.seeds import Seeds
from vecgpu.kernel.backend.rows import ALIVE, OBSERVED
from vecgpu.pool.buffers import blank
from vecgpu.pool.info_table import InfoTable, value_at


class PooledEngine(Relay, AgentEngine):
    """Reshapes the results of `pool`, an engine that steps and resets `World`s, into rows."""

    has_infos_by_agent = True
    snapshot_format = "Python"

    def __init__(self, pool: Engine) -> None:
        assert isinstance(pool.action_space, WorldSpace)
        agent_table, self.takes_turns = pool.action_space.agent_table, pool.action_space.can_pause
        if pool.settings.observation_mode == "different":
            everyone = list(range(pool.settings.num_envs))
            agent_table = widened(pool.apply(lambda _, world: world.agent_table, everyone))
        super().__init__(pool.settings, agent_table, pool)
        self._inner = pool
        self._count = pool.settings.num_envs
        self._groups = [group for group in self.agent_table.observations for _ in group.leaves]
        self._alive = np.zeros(self._count * len(self.agent_table), bool)
        self._batch: Batch | None = None
        self._final_infos = InfoTable(self._count, {})

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        return self._as_rows(self._inner.reset(seeds, mask, options)).without_final()

    def step(self, actions: Any) -> Batch:
        self.step_async(actions)
        return self.step_wait(None)

    def step_async(self, actions: Any) -> None:
        arrays = self.agent_actions.checked(actions, self.acting)
        if self.takes_turns:
            arrays.append(np.zeros(self._count, bool) if self.paused is None else self.paused)
        self._inner.step_async([self._by_world(rows) for rows in arrays])

    def step_wait(self, timeout: float | None) -> Batch:
        worlds = self._inner.step_wait(timeout)
        if worlds.final and worlds.final.mask.any():
            # The reset has replaced the step's rewards and flags, which a world observes.
            ended = worlds.final.mask
            for new, last in zip(worlds.observations[:3], worlds.final.observations, strict=False):
                new[ended] = last[ended]
        batch = self._as_rows(worlds)
        if worlds.final:
            self._fill_final(batch, worlds, worlds.final)
        return batch

    def alive(self) -> AnyArray:
        return self._alive

    def apply(self, function: Callable[[int, Any], Any], indices: list[int]) -> tuple[Any, ...]:
        return self._inner.apply(lambda index, world: function(index, world.env), indices)

    def load_state_dict(self, snapshot: Mapping[str, Any]) -> None:
        self._inner.load_state_dict(snapshot)
        self._alive[:] = np.ravel(snapshot["observations"][ALIVE])

    def instances(self) -> list[Any]:
        worlds: list[Any] = self._inner.instances()
        return [world.env for world in worlds]

    def _by_world(self, rows: AnyArray) -> AnyArray:
        size = len(rows) // self._count
        if isinstance(rows, np.ndarray) and not rows.dtype.hasobject:
            return rows.reshape(self._count, size, *rows.shape[1:])
        return [list(rows[start : start + size]) for start in range(0, len(rows), size)]

    def _as_rows(self, worlds: Batch) -> Batch:
        """Observations and flags are views of the pool's buffers, the same at every step."""
        rewards, terminations, truncations, _, alive, *stacks = worlds.observations
        if self._batch is None:
            self._batch = Batch(
                list(self._rows(stacks)),
                np.zeros(rewards.size, self.settings.placement.reward_dtype),
                terminations.reshape(-1),
                truncations.reshape(-1),
                worlds.info,
            )
        self._batch.rewards[:], self._alive[:] = rewards.ravel(), alive.ravel()
        for at, stack in enumerate(stacks):
            if stack.dtype.hasobject:
                self._batch.observations[at][:] = _objects(stack, self._groups[at])
        return self._batch

    def _rows(self, stacks: Sequence[AnyArray]) -> Iterator[AnyArray]:
        for stack, group in zip(stacks, self._groups, strict=True):
            shape = (self._count * len(group.members), *stack.shape[2:])
            yield _objects(stack, group) if stack.dtype.hasobject else stack.reshape(shape)

    def _fill_final(self, batch: Batch, worlds: Batch, last: Final) -> None:
        """The pool keeps a world's last step. An agent's may come while its world goes on."""
        if batch.final is None:
            rows = [blank(x.shape, x.dtype) for x in batch.observations]
            batch.final = Final(np.zeros_like(self._alive), rows, self._final_infos.fields)
        final = batch.final
        if final.mask.any():
            self._final_infos.clear()
            for leaf in final.observations:
                leaf.fill(None if leaf.dtype.hasobject else 0)
        np.logical_or(batch.terminations, batch.truncations, out=final.mask)
        if not final.mask.any():
            return
        left = final.mask.reshape(self._count, -1)
        sources = [
            (left & last.mask[:, None], self._rows(last.observations[OBSERVED:]), last.info),
            (left & ~last.mask[:, None], iter(batch.observations), worlds.info),
        ]
        for chosen, observations, infos in sources:
            for into, own, group in zip(
                final.observations, observations, self._groups, strict=True
            ):
                where = chosen[:, group.members].ravel()
                into[where] = own[where]
            for world, agent in np.argwhere(chosen).tolist() if infos else ():
                if (agent,) in infos and infos[agent,].mask[world]:
                    self._final_infos.record(world, {agent: value_at(infos, (agent,), world)})


def _objects(stack: AnyArray, group: Group) -> AnyArray:
    """Each world has a list, or None before it has been written."""
    nobody = [None] * len(group.members)
    return np.fromiter((value for own in stack for value in own or nobody), object)
