"""How a world's agents fall into sides, and into groups that share a network."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vecgpu.agents.parallel_vec_env import ParallelVecEnv

# Each side is an input of the network and a column of the history.
_MOST_SEATS = 16


def stem_of(agent: Any) -> str:
    """Its name without a number at the end."""
    return re.sub(r"[\W_]*\d+$", "", str(agent)) or "agent"


def sides_of(agents: Sequence[Any]) -> dict[Any, str]:
    """Agents are on the side of their stem. Where a few all have one stem, each is a side."""
    stems = {agent: stem_of(agent) for agent in agents}
    if len({*stems.values()}) == 1 and len(agents) <= _MOST_SEATS:
        return {agent: str(agent) for agent in agents}
    return stems


def named(name: Any, sides: Mapping[Any, str], keyword: str) -> list[Any]:
    """The agent of this name, or else those of this side."""
    found = [agent for agent in sides if str(agent) == str(name)]
    found = found or [agent for agent, side in sides.items() if side == name]
    if not found:
        raise ValueError(
            f"{keyword} names {name!r}, which is neither an agent nor a side. The sides are "
            f"{list(dict.fromkeys(sides.values()))}."
        )
    return found


def by_spaces(envs: ParallelVecEnv, agents: Iterable[Any]) -> list[list[Any]]:
    found: list[tuple[Any, list[Any]]] = []
    for agent in agents:
        spaces = envs.single_observation_space(agent), envs.single_action_space(agent)
        members = next((members for theirs, members in found if theirs == spaces), None)
        if members is None:
            found.append((spaces, members := []))
        members.append(agent)
    return [members for _, members in found]


def groups_of(envs: ParallelVecEnv, learning: Sequence[Any], groups: Any) -> list[list[Any]]:
    """`groups` is `train`'s argument. Agents that it leaves out are grouped as by default.

    Stems are kept apart: in one network, a small side such as Tag's taggers learns far more slowly.
    """
    sides = sides_of(envs.possible_agents)
    if isinstance(groups, str) and groups in ("shared", "separate"):
        groups = [learning] if groups == "shared" else [[agent] for agent in learning]
    groups = [] if groups is None else groups
    if not isinstance(groups, list | tuple) or not all(isinstance(x, list | tuple) for x in groups):
        raise TypeError(
            'groups must be "shared", "separate", or a list of lists of agents and sides, and not '
            f"{groups!r}"
        )
    left, found = list(learning), []
    for names in filter(None, groups):
        members = [agent for name in names for agent in named(name, sides, "groups")]
        for agent in members:
            if agent not in left:
                raise ValueError(f"groups names {agent!r} twice, or `opponent` has it too")
            left.remove(agent)
        first, *others = by_spaces(envs, members)
        if others:
            raise ValueError(
                f"{first[0]!r} and {others[0][0]!r} have different spaces, so they cannot share a "
                "network. Put them in different groups, or make the spaces alike with `wrappers`, "
                "such as SuperSuit's pad_observations_v0 and pad_action_space_v0."
            )
        found.append(members)
    for stem in dict.fromkeys(map(stem_of, left)):
        found += by_spaces(envs, (agent for agent in left if stem_of(agent) == stem))
    return found


class Roster:
    """Which of a policy's parts plays each agent. A part is a side, and its agents' names."""

    def __init__(self, parts: Sequence[tuple[str, Sequence[str]]]) -> None:
        self.parts = parts
        self.by_name = {name: at for at, (_, names) in enumerate(parts) for name in names}
        sides = [side for side, _ in parts]
        # For a world with more agents on a side than training had.
        self._by_side = {side: at for at, side in enumerate(sides) if sides.count(side) == 1}

    def __contains__(self, agent: Any) -> bool:
        return str(agent) in self.by_name or stem_of(agent) in self._by_side

    def __getitem__(self, agent: Any) -> int:
        if agent not in self:
            raise KeyError(f"The policy does not play {agent!r}. It plays {self}.")
        name = str(agent)
        return self.by_name[name] if name in self.by_name else self._by_side[stem_of(agent)]

    def __str__(self) -> str:
        return ", ".join(names[0] if len(names) == 1 else side for side, names in self.parts)

    def calls(self, observations: Any, masks: Any) -> list[tuple[Any, int, Any, Any]]:
        """From a policy's arguments: each agent, its part, its observations and its masks."""
        for name, given in (("observations", observations), ("masks", masks)):
            if not isinstance(given, Mapping) and (name == "observations" or given is not None):
                raise TypeError(
                    f"This policy is for many agents, so {name} must be a dict by agent, and not "
                    f"a {type(given).__name__}. policy[agent] is one agent's policy."
                )
        return [(x, self[x], own, (masks or {}).get(x)) for x, own in observations.items()]
