"""Action masks, wherever an env keeps them, as one row of flags for each agent that acts."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.core.lookup import Lookup

from ._host import Array

KEY = "action_mask"
METHOD = "action_masks"


def choice_sizes(space: Any) -> list[int]:
    """The number of values of each choice. A mask has a flag for each, one choice after another."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return list(space.nvec.ravel().tolist())
    return [2] * int(np.prod(space.shape)) if isinstance(space, spaces.MultiBinary) else []


def reported(observations: Any, infos: Mapping[Any, Any], indices: Array) -> Any:
    """The masks at these indices of a batch's results, or None if the env reports none there."""
    if isinstance(observations, dict) and KEY in observations:
        return _taken(observations[KEY], indices)
    if KEY not in infos:
        return None
    masks, is_given = _taken(infos[KEY], indices), infos.get(f"_{KEY}")
    if is_given is None or is_given[indices].all():
        return masks
    return [mask if given else None for mask, given in zip(masks, is_given[indices], strict=True)]


def as_flags(masks: Any, space: Any) -> Array:
    """None allows everything. A Discrete space may be padded beyond an agent's own choices."""
    width = sum(choice_sizes(space))
    if isinstance(masks, np.ndarray) and not masks.dtype.hasobject and masks[:1].size == width:
        flags: Array = masks.reshape(-1, width) != 0
        return flags
    flags = np.zeros((len(masks), width), bool)
    for row, mask in zip(flags, masks, strict=True):
        own = np.ones(width) if mask is None else _flat(mask)
        if len(own) > width or (len(own) < width and not isinstance(space, spaces.Discrete)):
            raise ValueError(f"An action mask for {space} needs {width} flags, not {len(own)}")
        row[: len(own)] = own
    return flags


class MaskMethod:
    """The `action_masks` of a world, which may take an agent.

    Without one, it gives a mask for each agent, in a dict or in order, or one for whoever acts.
    """

    def __init__(self, envs: Any) -> None:
        self._envs = envs
        self._places = {agent: at for at, agent in enumerate(envs.possible_agents)}
        method = Lookup(METHOD, "get")
        self._takes_agent = envs.apply(lambda env: _has_parameters(method(env)), [0])[0]

    @classmethod
    def of(cls, envs: Any) -> MaskMethod | None:
        is_array_env = envs.vectorization_mode == "array"
        return None if is_array_env or not envs.apply(Lookup(METHOD, "has"), [0])[0] else cls(envs)

    def __call__(self, agents: Sequence[Any], indices: Array, space: Any) -> list[Any]:
        """The mask of each agent, in the world at its index of the batch."""
        if not self._takes_agent:
            results = self._envs.apply(Lookup(METHOD, "call"), indices.tolist())
            width = sum(choice_sizes(space))
            return [self._own(x, agent, width) for x, agent in zip(results, agents, strict=True)]
        answers = {}
        for agent in dict.fromkeys(agents):
            own = [index for index, x in zip(indices.tolist(), agents, strict=True) if x == agent]
            answers[agent] = iter(self._envs.apply(Lookup(METHOD, "call", (agent,)), own))
        return [next(answers[agent]) for agent in agents]

    def _own(self, result: Any, agent: Any, width: int) -> Any:
        if isinstance(result, Mapping):
            return result[agent]
        is_for_each = len(result) == len(self._places) and len(_flat(result)) > width
        return result[self._places[agent]] if is_for_each else result


def _has_parameters(method: Any) -> bool:
    return bool(inspect.signature(method).parameters)


def _taken(batch: Any, indices: Array) -> Any:
    """Several choices may have a mask each, in a tuple."""
    if isinstance(batch, tuple):
        return list(zip(*(part[indices] for part in batch), strict=True))
    return batch[indices]


def _flat(mask: Any) -> Array:
    has_parts = isinstance(mask, list | tuple) and not np.isscalar(mask[0])
    return np.concatenate([_flat(part) for part in mask]) if has_parts else np.ravel(mask)
