"""Agents' actions: stacked into rows, and checked against each agent's own space."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from vecgpu.agents.agent_table import AgentTable, Group
from vecgpu.agents.padding import corner
from vecgpu.core.actions import ActionReader, Bounds, bounds_of, cast_and_judge
from vecgpu.core.arrays import is_cupy
from vecgpu.core.batch import NUMERIC_SPACES, AnyArray, Mask, leaves_of, nest
from vecgpu.core.devices import is_any_capturing


class AgentActions:
    """Arrays here are lists with one array of rows for each leaf of each group."""

    def __init__(self, agent_table: AgentTable, num_worlds: int) -> None:
        self._agent_table = agent_table
        self._num_worlds = num_worlds
        self.leaves = [
            (group, at) for group in agent_table.actions for at in range(len(group.leaves))
        ]
        # Each has a first axis over the group's members. Discrete padding must be zero.
        self.bounds = [member_bounds(group, at) for group, at in self.leaves]
        # On a GPU, where a graph goes on using them.
        self._buffers: dict[tuple[Any, ...], AnyArray] = {}
        first = agent_table.actions[0]
        is_one_array = len(agent_table.actions) == 1 and isinstance(first.space, NUMERIC_SPACES)
        self._shapes = (
            [(num_worlds, *x[0].shape) for x in first.own_leaves] if is_one_array else None
        )

    @cached_property
    def _readers(self) -> list[ActionReader]:
        """One for each agent, whose messages name it."""
        pairs = zip(self._agent_table.agents, self._agent_table.action_spaces, strict=True)
        return [ActionReader(space, self._num_worlds, (agent,)) for agent, space in pairs]

    def stacked(
        self, actions: Any, as_array: Callable[[Any], AnyArray], alive: Callable[[], Mask]
    ) -> list[AnyArray]:
        """From `{agent: batch}`. An agent that is out in every world may be left out."""
        agent_table = self._agent_table
        if not isinstance(actions, Mapping):
            raise ValueError(
                f"actions must be a dict with a batch for each agent, not {type(actions).__name__}."
                " To pass one array with a row for each agent, use as_vector_env()."
            )
        if actions.keys() != agent_table.index.keys():
            actions = self._completed(actions, alive().reshape(self._num_worlds, -1))
        if (parts := self._plain(actions, as_array)) is not None:
            return [self._stack(agent_table.actions[0], 0, parts)]
        own = [
            reader.shaped(actions[agent], as_array)
            for agent, reader in zip(agent_table.agents, self._readers, strict=True)
        ]
        return [
            self._stack(group, at, [own[member][at] for member in group.members])
            for group, at in self.leaves
        ]

    def checked(self, arrays: list[AnyArray], alive: Callable[[], Mask]) -> list[AnyArray]:
        """New host arrays in the spaces' dtypes. A bad action raises, unless it is ignored."""
        results = []
        for (group, at), array, bounds in zip(self.leaves, arrays, self.bounds, strict=True):
            if bounds is not None:
                by_member = array.reshape(self._num_worlds, *bounds[0].shape)
                cast, is_bad = cast_and_judge(group.leaves[at], by_member, bounds)
                if np.count_nonzero(is_bad):
                    self._refuse(group, at, by_member, is_bad, alive())
                    cast = np.where(is_bad, np.clip(np.zeros_like(bounds[0]), *bounds), cast)
                array = cast.reshape(array.shape)
            results.append(array)
        return results

    def _plain(self, actions: Any, as_array: Callable[[Any], AnyArray]) -> list[AnyArray] | None:
        """The usual case, one well-shaped array for each agent, read quickly; otherwise None."""
        given = [actions[agent] for agent in self._agent_table.agents]
        if self._shapes is None or [getattr(x, "shape", None) for x in given] != self._shapes:
            return None
        parts = list(map(as_array, given))
        return parts if all(dtype.kind in "biuf" for dtype in {x.dtype for x in parts}) else None

    def _refuse(self, group: Group, at: int, array: AnyArray, is_bad: Mask, alive: Mask) -> None:
        """Raises for the first bad action that is not ignored, if there is one."""
        acts = alive.reshape(self._num_worlds, -1)[:, group.members]
        culprits = is_bad.reshape(*acts.shape, -1).any(axis=2) & acts
        for place in np.flatnonzero(culprits.any(axis=0)).tolist():
            own = array[:, place][(..., *group.corners[at].get(place, ()))]
            self._readers[group.members[place]].check_leaf(at, own, ~acts[:, place])

    def _completed(self, actions: Mapping[Any, Any], alive: Mask) -> dict[Any, Any]:
        agent_table, completed = self._agent_table, dict(actions)
        for agent in actions.keys() - agent_table.index.keys():
            raise ValueError(
                f"actions has the key {agent!r}, and the agents are {agent_table.agents}"
            )
        for agent, space, acts in zip(
            agent_table.agents, agent_table.action_spaces, alive.T, strict=True
        ):
            if agent in actions:
                continue
            if acts.any():
                raise ValueError(f"actions lacks {agent!r}, which acts in copy {np.argmax(acts)}")
            blanks = (np.zeros((self._num_worlds, *x.shape), x.dtype) for x in leaves_of(space))
            completed[agent] = nest(space, blanks)
        return completed

    def _stack(self, group: Group, at: int, parts: list[AnyArray]) -> AnyArray:
        leaf, corners = group.leaves[at], group.corners[at]
        if not leaf.is_numeric:
            return [value for world in zip(*parts, strict=True) for value in world]
        is_on_gpu = is_cupy(parts[0])
        rows: AnyArray = self._zeros(group, at, parts) if corners or is_on_gpu else None
        # To stack many arrays CuPy uploads their addresses, which a replay cannot do again.
        if corners or (is_on_gpu and is_any_capturing()):
            for place, part in enumerate(parts):
                rows[:, place][(..., *corners.get(place, ()))] = part
        else:
            rows = np.stack(parts, axis=1, out=rows)
        return rows.reshape(self._num_worlds * len(parts), *leaf.shape)

    def _zeros(self, group: Group, at: int, parts: list[AnyArray]) -> AnyArray:
        """On a GPU the same array each time, in which only the padding is still zero."""
        dtype = np.result_type(*{part.dtype for part in parts})
        key = id(group), at, dtype
        if key in self._buffers and is_cupy(parts[0]):
            return self._buffers[key]
        shape = (self._num_worlds, len(parts), *group.leaves[at].shape)
        rows = np.zeros_like(parts[0], dtype, shape=shape)
        # Zeros made in a capture are not there until it is replayed.
        if is_cupy(rows) and not is_any_capturing():
            self._buffers[key] = rows
        return rows


def member_bounds(group: Group, at: int) -> Bounds | None:
    leaf = group.leaves[at]
    if not leaf.is_numeric:
        return None
    low, high = (np.zeros((len(group.members), *leaf.shape), leaf.dtype) for _ in range(2))
    is_box = leaf.discrete_bounds() is None
    for place, own in enumerate(group.own_leaves):
        bounded = leaf if is_box else own[at]
        where = (place, *corner(bounded.shape))
        low[where], high[where] = bounds_of(bounded)
    return low, high
