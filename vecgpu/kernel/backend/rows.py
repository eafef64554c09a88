"""Envs whose copies are worlds of agents, as the kernel's episode logic sees them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gymnasium import Space, spaces

# The first parts of such an env's observation. Its agents' own observations follow.
REWARDS, TERMINATIONS, TRUNCATIONS, ENDED, ALIVE, OBSERVED = range(6)


class RowSpace(spaces.Tuple):  # type: ignore[type-arg]
    """Arrays with a first axis over agents. `members` says which agents, for each array."""

    # For actions: whether the last array is one flag, which says that they are all ignored.
    can_pause = False
    # For observations: whether the paths of an info begin with an agent's index. If not, each of
    # its values is an array over the agents.
    has_infos_by_agent = True

    def __init__(self, parts: Sequence[Space[Any]], members: Sequence[range]) -> None:
        super().__init__(parts)
        self.members = list(members)


def agents_in(space: Space[Any]) -> int:
    """The number of agents behind an observation space; zero for an ordinary env."""
    return len(space.members[ALIVE]) if isinstance(space, RowSpace) else 0
