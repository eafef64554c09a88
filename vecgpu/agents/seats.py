"""Where each agent's values lie in the arrays of one world, and how they get there and back.

Kernels compile the functions that take a `Seat`, so those keep to plain Python.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_differing_spaces, batch_space

from vecgpu.agents.actions import member_bounds
from vecgpu.agents.agent_table import AgentTable, Group, array_space
from vecgpu.agents.padding import corner, nearest_to_zero
from vecgpu.core.arrays import to_numbers
from vecgpu.core.batch import AnyArray, Path, nest, path_name
from vecgpu.kernel.backend.rows import OBSERVED, RowSpace
from vecgpu.pool.recorder import check_layout


class Part(NamedTuple):
    """One leaf of an agent's own space. A "stack" is an array over the agents of a group."""

    stack: int
    place: Any
    path: Path
    shape: tuple[int, ...]
    # None if it is not numeric.
    dtype: Any
    # The path as messages show it, such as "['mask']". A kernel cannot put that together.
    suffix: str
    # For an action: a valid one, for an agent that is done and that its env still lists.
    idle: Any = None


class Seat(NamedTuple):
    name: Hashable
    number: int
    observed: tuple[Part, ...]
    # A `Part`, or `(dict, pairs of key and this)` or `(tuple, several of this)`.
    acted: Any


class Seating(NamedTuple):
    seats: tuple[Seat, ...]
    # The shape and dtype of each stack of observations.
    stacks: tuple[tuple[tuple[int, ...], Any], ...]


class WorldSpace(RowSpace):
    """A world's space as one env. It carries the agent table from a worker, and compares by agent.

    Gymnasium's spaces are attributes and PettingZoo's are methods, so it is both.
    """

    # The pool need not check values that `show` has checked.
    is_checked = True

    def __init__(
        self, parts: list[Any], members: list[range], table: AgentTable, own: list[Space[Any]]
    ) -> None:
        super().__init__(parts, members)
        self.agent_table = table
        self._by_agent = dict(zip(table.agents, own, strict=True))

    def __call__(self, agent: Hashable) -> Any:
        return self._by_agent[agent]

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, WorldSpace) and len(self) == len(other)
        return is_alike and [*self._by_agent.items()] == [*other._by_agent.items()]  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return repr(self._by_agent)


# The pool wants this if bounds may differ. Nothing reads the result.
batch_differing_spaces.register(WorldSpace, itemgetter(0))


def observation_space_of(table: AgentTable, reward_dtype: Any) -> WorldSpace:
    """Every agent's reward and flags, in the order of `rows`, and then the stacks."""
    parts: list[Any] = [array_space((len(table),), reward_dtype)]
    parts += [array_space((len(table),), bool)] * (OBSERVED - 1)
    members = [range(len(table))] * OBSERVED
    for group in table.observations:
        for leaf in group.leaves:
            shape = (len(group.members), *leaf.shape)
            stack = array_space(shape, leaf.dtype) if leaf.is_numeric else None
            parts.append(spaces.Sequence(leaf.space) if stack is None else stack)
            members.append(span(group.members))
    return WorldSpace(parts, members, table, table.observation_spaces)


def action_space_of(table: AgentTable, can_pause: bool = False) -> WorldSpace:
    """The stacks, and then perhaps a flag that says to make no move."""
    leaves = [(group, at) for group in table.actions for at in range(len(group.leaves))]
    parts = [_action_stack(*leaf) for leaf in leaves] + [array_space((1,), bool)] * can_pause
    members = [span(group.members) for group, _ in leaves] + [range(1)] * can_pause
    space = WorldSpace(parts, members, table, table.action_spaces)
    space.can_pause = can_pause
    return space


def _action_stack(group: Group, at: int) -> Space[Any]:
    leaf, bounds = group.leaves[at], member_bounds(group, at)
    if bounds is None:
        return spaces.Sequence(leaf.space)
    if leaf.discrete_bounds() is None:
        return batch_space(leaf.space, len(group.members))
    low, high = bounds
    return spaces.MultiDiscrete(high - low + 1, low.dtype, start=low)


def span(agents: Sequence[int]) -> range:
    return range(agents[0], agents[-1] + 1)


def seating_of(table: AgentTable) -> Seating:
    observed = dict(_parts(table.observations, with_idle=False))
    acted = dict(_parts(table.actions, with_idle=True))
    seats = (
        Seat(name, at, observed[at], _tagged(nest(table.action_spaces[at], iter(acted[at]))))
        for at, name in enumerate(table.agents)
    )
    stacks = (
        ((len(group.members), *leaf.shape), leaf.dtype if leaf.is_numeric else None)
        for group in table.observations
        for leaf in group.leaves
    )
    return Seating(tuple(seats), tuple(stacks))


def _parts(groups: list[Group], with_idle: bool) -> Iterator[tuple[int, tuple[Part, ...]]]:
    start = 0
    for group in groups:
        for place, member in enumerate(group.members):
            parts = []
            for at, leaf in enumerate(group.own_leaves[place]):
                where = (place, *corner(leaf.shape)) if place in group.corners[at] else place
                # NumPy's own object for it, which the dtype of a copied space is not.
                dtype, idle = np.dtype(leaf.dtype.str) if leaf.is_numeric else None, None
                if with_idle and leaf.is_numeric:
                    idle = nearest_to_zero(leaf)[()]
                elif with_idle:
                    idle = copy.deepcopy(leaf.space).sample()
                suffix = path_name("", leaf.path)
                parts.append(Part(start + at, where, leaf.path, leaf.shape, dtype, suffix, idle))
            yield member, tuple(parts)
        start += len(group.leaves)


def _tagged(parts: Any) -> Any:
    if isinstance(parts, dict):
        return dict, tuple((key, _tagged(part)) for key, part in parts.items())
    return parts if isinstance(parts, Part) else (tuple, tuple(map(_tagged, parts)))


def action_of(acted: Any, stacks: Any, is_in: bool) -> Any:
    if type(acted) is Part:
        value = stacks[acted.stack][acted.place] if is_in else acted.idle
        return value.copy() if acted.shape else value
    kind, parts = acted
    if kind is dict:
        return {key: action_of(part, stacks, is_in) for key, part in parts}
    return tuple([action_of(part, stacks, is_in) for part in parts])


def blank_stacks(seating: Seating) -> list[AnyArray]:
    return [
        [None] * shape[0] if dtype is None else np.zeros(shape, dtype)
        for shape, dtype in seating.stacks
    ]


def show(stacks: list[AnyArray], seat: Seat, observation: Any) -> None:
    for part in seat.observed:
        stack, place, path, shape, dtype, _, _ = part
        value = observation
        if (
            path
            or type(value) is not np.ndarray
            or value.dtype is not dtype
            or value.shape != shape
        ):
            value = _leaf_of(observation, part, seat.name)
        stacks[stack][place] = value


def _leaf_of(observation: Any, part: Part, agent: Hashable) -> Any:
    """The value for one part, checked against the agent's space."""
    value = observation
    try:
        for key in part.path:
            value = value[key]
    except (LookupError, TypeError):
        raise ValueError(
            f"The observation of {agent!r} does not fit its space, by which it{part.suffix} "
            "must exist"
        ) from None
    if part.dtype is None:
        return value
    array = value if type(value) is np.ndarray and value.dtype is part.dtype else to_numbers(value)
    if array.shape != part.shape or array.dtype is not part.dtype:
        check_layout(array, part.shape, part.dtype, f"The observation of {agent!r}{part.suffix}")
    return array
