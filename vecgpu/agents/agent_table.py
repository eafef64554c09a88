"""A world's agents, and the groups in which their observations and actions are stacked."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from gymnasium import Space, spaces
from gymnasium.spaces.utils import is_space_dtype_shape_equiv

from vecgpu.agents.padding import corner, kind_of, padded
from vecgpu.core.arrays import is_tensor
from vecgpu.core.batch import leaves_of

# Comparing spaces is slow, and like agents are listed near each other.
_LOOK_BACK = 8


class Group:
    """Agents that share arrays, with a row `world * len(members) + place` for each."""

    def __init__(self, members: list[int], own: list[Space[Any]], is_observed: bool) -> None:
        self.members = members
        self.spaces = own
        distinct = {id(space): space for space in own}
        self.space = padded(list(distinct.values()), is_observed)
        self.leaves = leaves_of(self.space)
        leaves = {key: leaves_of(space) for key, space in distinct.items()}
        self.own_leaves = [leaves[id(space)] for space in own]
        # For each leaf, the members that fill only a corner of it: by place, that corner.
        self.corners = [
            {
                place: corner(own[at].shape)
                for place, own in enumerate(self.own_leaves)
                if own[at].shape != leaf.shape
            }
            for at, leaf in enumerate(self.leaves)
        ]


class AgentTable:
    """Agents whose spaces can be padded to one are in one `Group`."""

    def __init__(
        self,
        agents: Iterable[Any],
        observation_spaces: Iterable[Space[Any]],
        action_spaces: Iterable[Space[Any]],
    ) -> None:
        self.agents = list(agents)
        self.index = {agent: at for at, agent in enumerate(self.agents)}
        if not self.agents or len(self.index) < len(self.agents):
            raise ValueError(f"possible_agents must name each agent once, and is {self.agents}")
        self.observation_spaces = _shared(observation_spaces)
        self.action_spaces = _shared(action_spaces)
        self.observations = _groups(self.observation_spaces, is_observed=True)
        self.actions = _groups(self.action_spaces, is_observed=False)

    @classmethod
    def of(cls, env: Any, known: AgentTable | None = None) -> AgentTable:
        """A `ParallelEnv`'s: `known` itself, if that describes it."""
        if not hasattr(env, "possible_agents"):
            raise TypeError(
                f"{env} has no `possible_agents`. A batch has a fixed shape, so the env's "
                "constructor must list every agent that can appear."
            )
        agents = list(env.possible_agents)
        parts = agents, [*map(env.observation_space, agents)], [*map(env.action_space, agents)]
        if known and agents == known.agents:
            given, own = [*parts[1], *parts[2]], [*known.observation_spaces, *known.action_spaces]
            pairs = {(id(a), id(b)): (a, b) for a, b in zip(given, own, strict=True)}
            if all(a is b or a == b for a, b in pairs.values()):
                return known
        return cls(*parts)

    def __len__(self) -> int:
        return len(self.agents)

    def leaves_by_agent(self, leaves: Sequence[Any]) -> list[list[Any]]:
        """Each agent's observation leaves, without padding, as views of the groups' rows."""
        result: list[list[Any]] = [[] for _ in self.agents]
        remaining = iter(leaves)
        for group in self.observations:
            for corners in group.corners:
                views = columns(next(remaining), len(group.members))
                for place, own in corners.items():
                    views[place] = views[place][(slice(None), *own)]
                for member, view in zip(group.members, views, strict=True):
                    result[member].append(view)
        return result


def columns(rows: Any, count: int) -> list[Any]:
    """`rows[0::count]`, `rows[1::count]` and so on, of a NumPy, CuPy or torch array."""
    if is_tensor(rows):  # much quicker than slicing it
        return list(rows.unflatten(0, (-1, count)).unbind(1))
    return [rows[at::count] for at in range(count)]


def widened(tables: Sequence[AgentTable]) -> AgentTable:
    """For worlds whose observations differ in their bounds: one whose spaces hold them all."""
    first = tables[0]
    by_agent = list(zip(*(table.observation_spaces for table in tables), strict=True))
    for agent, own in zip(first.agents, by_agent, strict=True):
        for index, space in enumerate(own):
            if not is_space_dtype_shape_equiv(space, own[0]):
                raise RuntimeError(f"{agent!r} observes {space} in copy {index}, not {own[0]}")
    return AgentTable(first.agents, [padded(own, False) for own in by_agent], first.action_spaces)


def space_of(groups: Sequence[Group]) -> Space[Any]:
    """The space whose leaves are the groups', in order."""
    return groups[0].space if len(groups) == 1 else spaces.Tuple([g.space for g in groups])


def array_space(shape: tuple[int, ...], dtype: Any) -> spaces.Box:
    """For an array over agents, of which an engine reads only the shape and the dtype."""
    return spaces.Box(0, 1, shape, dtype)


def _shared(given: Iterable[Space[Any]]) -> list[Space[Any]]:
    """Equal spaces become one object, so that a thousand like agents cost as little as one."""
    distinct: list[Space[Any]] = []
    result = []
    for space in given:
        if not isinstance(space, Space):
            raise TypeError(f"An agent's spaces must be Gymnasium's, not {space!r}")
        recent = distinct[-_LOOK_BACK:]
        same = next((x for x in reversed(recent) if x is space or _is_same(x, space)), None)
        if same is None:
            distinct.append(space)
        result.append(distinct[-1] if same is None else same)
    copies = {id(space): _detached(space) for space in distinct}
    return [copies[id(space)] for space in result]


def _detached(space: Space[Any]) -> Space[Any]:
    """All worlds hold the table, and a kernel would take the first one's spaces for shared."""
    other = copy.deepcopy(space)
    return other if other == space else space


def _is_same(one: Space[Any], other: Space[Any]) -> bool:
    return kind_of(one) == kind_of(other) and one == other


def _groups(own: list[Space[Any]], is_observed: bool) -> list[Group]:
    members: dict[Any, list[int]] = {}
    for at, space in enumerate(own):
        members.setdefault(kind_of(space), []).append(at)
    return [Group(each, [own[at] for at in each], is_observed) for each in members.values()]
