"""rlpyt's agents, with models for vector, Discrete and Dict observations.

They take rlpyt's arguments, such as `model_kwargs=dict(hidden_sizes=[64, 64])`.
"""

from __future__ import annotations

from typing import Any

from rlpyt.agents.dqn import catdqn_agent, dqn_agent
from rlpyt.agents.pg import categorical, gaussian

from . import models

__all__ = ["CatDqnAgent", "CategoricalPgAgent", "DqnAgent", "GaussianPgAgent"]


class _Agent:
    _default_model: type

    def __init__(self, ModelCls: Any = None, **kwargs: Any) -> None:
        super().__init__(ModelCls=ModelCls or self._default_model, **kwargs)  # type: ignore[call-arg]

    def make_env_to_model_kwargs(self, env_spaces: Any) -> dict[str, Any]:
        size = self._action_size(env_spaces.action)
        return {"observation_space": env_spaces.observation, "action_size": size}

    def _action_size(self, space: Any) -> Any:
        if not hasattr(space, "n"):
            raise TypeError(
                f"{type(self).__name__} needs Discrete actions, not {space}. "
                "For a Box, use GaussianPgAgent."
            )
        return space.n


class DqnAgent(_Agent, dqn_agent.DqnAgent):  # type: ignore[misc]
    _default_model = models.DqnModel


class CatDqnAgent(_Agent, catdqn_agent.CatDqnAgent):  # type: ignore[misc]
    _default_model = models.CatDqnModel


class CategoricalPgAgent(_Agent, categorical.CategoricalPgAgent):  # type: ignore[misc]
    _default_model = models.CategoricalPgModel


class GaussianPgAgent(_Agent, gaussian.GaussianPgAgent):  # type: ignore[misc]
    _default_model = models.GaussianPgModel

    def _action_size(self, space: Any) -> Any:
        is_vector = hasattr(space, "bounds") and len(space.shape) == 1
        if not is_vector or len({*space.high, *-space.low}) != 1:
            raise TypeError(
                f"GaussianPgAgent needs a vector of actions that all lie in one range around "
                f"zero, not {space}. Use RescaleAction on a Box, or CategoricalPgAgent on Discrete."
            )
        return space.shape[0]
