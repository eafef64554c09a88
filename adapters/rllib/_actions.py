"""From the model's outputs to the env's actions, for the whole batch at once."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from ray.rllib.connectors import module_to_env
from ray.rllib.core.columns import Columns
from ray.rllib.utils.spaces import space_utils

from .._host import map_leaves

# These split the batch, scale one action at a time, and stack them again.
_COPY_BY_COPY = [
    module_to_env.UnBatchToIndividualItems,
    module_to_env.RemoveSingleTsTimeRankFromBatch,
    module_to_env.NormalizeAndClipActions,
    module_to_env.ListifyDataForVectorEnv,
]


def batched(pipeline: Any) -> Any:
    """A module-to-env pipeline with the same results. Users' own connectors need the split."""
    head, tail = pipeline.connectors[:-4], pipeline.connectors[-4:]
    if list(map(type, tail)) != _COPY_BY_COPY:
        return pipeline
    pipeline = copy.copy(pipeline)
    pipeline.connectors = [*head, BatchedActions(scaling=tail[2])]
    return pipeline


class BatchedActions:
    """A connector that does what the four above do, without splitting the actions."""

    def __init__(self, scaling: Any) -> None:
        self._scaling = scaling
        self._space = space_utils.get_base_struct_from_space(scaling.input_action_space)

    def __call__(self, *, batch: dict[str, Any], shared_data: dict[str, Any], **_: Any) -> Any:
        has_time_axis = shared_data.get("_added_single_ts_time_rank")
        for column, values in batch.items():
            if has_time_axis and column != Columns.STATE_OUT:
                values = map_leaves(lambda array: np.squeeze(array, 1), values)
            is_indexable = column == Columns.ACTIONS or isinstance(values, np.ndarray)
            batch[column] = values if is_indexable else space_utils.unbatch(values)
        if self._scaling.normalize_actions:
            scale = space_utils.unsquash_action
        elif self._scaling.clip_actions:
            scale = space_utils.clip_action
        else:
            return batch
        return batch | {Columns.ACTIONS_FOR_ENV: scale(batch[Columns.ACTIONS], self._space)}
