"""Checks that the copies fit in one batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gymnasium import Space
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector.utils import batch_differing_spaces

from vecgpu.factory.env_factory import Env


def check_distinct(envs: Sequence[Env]) -> None:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise ValueError(
            "Several copies are one env object. A factory must return a new env each time."
        )


def observation_spaces(envs: Sequence[Any], mode: Any) -> tuple[Space[Any], Space[Any] | None]:
    """The single space, and the batched one unless it is just the single one repeated."""
    single, batched = envs[0].observation_space, None
    if isinstance(mode, tuple) and len(mode) == 2 and all(isinstance(x, Space) for x in mode):
        batched, single = mode
    elif mode == "different":
        batched = batch_differing_spaces([env.observation_space for env in envs])
    elif mode != "same":
        raise ValueError(
            'observation_mode must be "same", "different" or (batched space, single space), '
            f"not {mode!r}"
        )
    for index, env in enumerate(envs):
        space = env.observation_space
        if not (space == single if batched is None else is_space_dtype_shape_equiv(space, single)):
            raise RuntimeError(
                f"Copy {index} observes {space}, not {single}. If only the bounds differ, pass "
                'vector_kwargs={"observation_mode": "different"}.'
            )
        if env.action_space != envs[0].action_space:
            raise RuntimeError(
                f"Copy {index} acts in {env.action_space}, not {envs[0].action_space}"
            )
    return single, batched
