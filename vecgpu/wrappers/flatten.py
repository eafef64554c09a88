"""`FlattenObservation`."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from vecgpu.core.batch import AnyArray, Leaf
from vecgpu.device.workspace import across, masked
from vecgpu.wrappers.observations import ObservationWrapper
from vecgpu.wrappers.wrapper import has_agents


class FlattenObservation(ObservationWrapper):
    """Gives each observation as one vector, as `gymnasium.spaces.flatten` does."""

    def __init__(self, env: VectorEnv) -> None:
        # An agent that is out keeps its zeros, which a one-hot vector would not.
        super().__init__(env, follows_episodes=has_agents(env))
        self.single_observation_space = spaces.flatten_space(self._inner_space)
        self._columns = [self._one_hot_columns(leaf) for leaf in self._leaves]

    def _one_hot_columns(self, leaf: Leaf) -> tuple[AnyArray, AnyArray] | None:
        """For each column, the element that it is about and the value that it stands for."""
        if not isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            return None
        low, high = (bound.ravel().tolist() for bound in leaf.discrete_bounds() or ())
        values = [np.arange(first, last + 1) for first, last in zip(low, high, strict=True)]
        elements = np.repeat(np.arange(len(values)), list(map(len, values)))
        return self._work.keep(elements), self._work.keep(np.concatenate(values))

    def _transform(self, leaves: list[AnyArray], final: AnyArray | None) -> list[AnyArray]:
        work, count, space = self._work, self.num_envs, self.single_observation_space
        out = work.output(final is None, (count, *(space.shape or ())), space.dtype)
        is_shown = across(self._shown(final), out)
        start = 0
        for leaf, columns in zip(leaves, self._columns, strict=True):
            values = leaf.reshape(count, -1)
            width = len(columns[0]) if columns else values.shape[1]
            part, start = out[:, start : start + width], start + width
            if not columns:
                work.run(masked, is_shown, values, out=part)
                continue
            if values.shape[1] > 1:
                values = values.take(columns[0], 1, work.buffer("spread", part.shape, leaf.dtype))
            work.run(_one_hot, is_shown, values, columns[1], out=part)
        return [out]


def _one_hot(is_shown: Any, values: Any, meanings: Any) -> Any:
    return is_shown & (values == meanings)
