"""rlpyt's DQN and C51, with replay buffers that keep whole observations.

rlpyt's own take an observation for a stack of frames and keep only the last, which scrambles
anything else without an error.
"""

from __future__ import annotations

from typing import Any

from rlpyt.algos.dqn import cat_dqn, dqn
from rlpyt.replays.non_sequence import prioritized, uniform

__all__ = ["DQN", "CategoricalDQN"]


def _with_whole_observations(kwargs: dict[str, Any]) -> dict[str, Any]:
    is_prioritized = kwargs.get("prioritized_replay")
    default = prioritized.PrioritizedReplayBuffer if is_prioritized else uniform.UniformReplayBuffer
    return kwargs | {"ReplayBufferCls": kwargs.get("ReplayBufferCls") or default}


class DQN(dqn.DQN):  # type: ignore[misc]
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**_with_whole_observations(kwargs))


class CategoricalDQN(cat_dqn.CategoricalDQN):  # type: ignore[misc]
    """`V_min` and `V_max` must span the discounted returns. No default suits every env."""

    def __init__(self, V_min: float, V_max: float, **kwargs: Any) -> None:
        super().__init__(V_min, V_max, **_with_whole_observations(kwargs))
