"""Each agent's share of arrays of rows, as views. They may be NumPy, CuPy or torch arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vecgpu.agents.agent_table import AgentTable
from vecgpu.core.arrays import is_tensor


def columns(rows: Any, count: int) -> list[Any]:
    """`rows[0::count]`, `rows[1::count]` and so on."""
    if is_tensor(rows):  # much quicker than slicing it
        return list(rows.unflatten(0, (-1, count)).unbind(1))
    return [rows[at::count] for at in range(count)]


def leaves_by_agent(agent_table: AgentTable, leaves: Sequence[Any]) -> list[list[Any]]:
    """Each agent's observation leaves, without padding, from those of the groups."""
    result: list[list[Any]] = [[] for _ in agent_table.agents]
    remaining = iter(leaves)
    for group in agent_table.observations:
        for corners in group.corners:
            views = columns(next(remaining), len(group.members))
            for place, corner in corners.items():
                views[place] = views[place][(slice(None), *corner)]
            for member, view in zip(group.members, views, strict=True):
                result[member].append(view)
    return result
