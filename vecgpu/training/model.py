"""The shape of a policy, which the learners, `Policy` and its torch module all share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from vecgpu.core.batch import AnyArray, flatten
from vecgpu.training import masks as action_masks
from vecgpu.training.settings import MOST_DEVIATIONS, Hyperparameters
from vecgpu.training.spaces import Inputs, Outputs

# By the names of `Policy.to_torch().state_dict()`.
Weights = dict[str, AnyArray]


class Call(NamedTuple):
    """A policy's arguments as batches."""

    leaves: list[AnyArray]
    masks: AnyArray | None
    is_single: bool


@dataclass(frozen=True)
class Model:
    inputs: Inputs
    outputs: Outputs
    hidden: tuple[int, ...]
    mask_source: action_masks.Source
    is_normalized: bool
    # The user's own torch module, which comes before the hidden layers.
    network: Any = None
    # A batch of one of many agents has rows in which it does not act, and whose masks are empty.
    is_for_agent: bool = False

    @classmethod
    def of(
        cls,
        observed: Space[Any],
        acted: Space[Any],
        settings: Hyperparameters,
        network: Any,
        infos: Mapping[str, Any],
        marks: int = 0,
    ) -> Model:
        """`infos` are a reset's."""
        inputs, outputs = Inputs(observed, network is not None, marks), Outputs(acted)
        source = action_masks.source_of(observed, outputs, infos)
        is_normalized = bool(settings.normalize_observations)
        return cls(inputs, outputs, settings.hidden, source, is_normalized, network)

    @property
    def input_limit(self) -> float:
        return MOST_DEVIATIONS if self.is_normalized else float(np.finfo(np.float32).max)

    def read(
        self, xp: ModuleType, convert: Callable[[Any], AnyArray], observations: Any, masks: Any
    ) -> Call:
        """Check the shapes. `convert` makes an array of `xp`."""
        inputs = self.inputs
        match observations:
            case (_, dict()) if not isinstance(inputs.space, spaces.Tuple):
                raise TypeError("Give the policy observations, and not the pair that reset returns")
        leaves = list(map(convert, flatten(inputs.space, observations, "observations")))
        is_single = leaves[0].shape == inputs.leaves[0].shape
        batch = () if is_single else tuple(leaves[0].shape[:1])
        for leaf, array in zip(inputs.leaves, leaves, strict=True):
            if array.shape != (*batch, *leaf.shape):
                raise ValueError(
                    f"{leaf.name('observations')} has the shape {tuple(array.shape)}. The policy "
                    f"was trained on {leaf.space}, and takes one of those or a batch of them."
                )
        is_info = self.is_for_agent and isinstance(masks, Mapping)
        if is_info:  # it has no mask if the agent acts in no world
            masks = masks.get(action_masks.KEY) if self.mask_source == "info" else None
        if masks is None and self.mask_source == "observation":
            masks = observations[action_masks.KEY]
        if masks is None and self.mask_source and not is_info:
            raise ValueError(
                "This policy was trained with action masks, and knows nothing of illegal actions. "
                "Call it as policy(observations, masks)."
            )
        if masks is not None:
            if self.outputs.is_gaussian:
                raise ValueError("Masks are for discrete actions, and this policy's are a Box")
            # A tuple has a part for each choice, unless it is the rows that `envs.call` gives.
            is_by_choice = isinstance(masks, tuple) and self.outputs.sizes == [
                np.shape(part)[-1] if np.ndim(part) == 1 + len(batch) else 0 for part in masks
            ]
            masks = tuple(map(convert, masks)) if is_by_choice else convert(masks)
            masks = masks[None] if is_single and not is_by_choice else masks
            masks = action_masks.as_flags(xp, masks, math.prod(batch), self.outputs)
        return Call([array[None] if is_single else array for array in leaves], masks, is_single)

    def check(self, xp: ModuleType, call: Call) -> None:
        """Check the values."""
        for leaf, array in zip(self.inputs.leaves, call.leaves, strict=True):
            if not xp.isfinite(array).all():
                raise ValueError(f"{leaf.name('observations')} has a value that is NaN or infinite")
        if call.masks is not None and not self.is_for_agent:
            is_legal = self.outputs.has_legal_action(xp, call.masks).tolist()
            if not all(is_legal):
                raise ValueError(
                    f"The mask of observation {is_legal.index(False)} allows no action. If its "
                    "episode has ended, pass masks that allow any action there."
                )


def layer_shapes(network: str, widths: Sequence[int]) -> dict[str, tuple[int, int]]:
    """The outputs and inputs of each linear layer. A tanh has the number between two."""
    pairs = itertools.pairwise(widths)
    return {f"{network}.{2 * at}": (after, before) for at, (before, after) in enumerate(pairs)}


def first_weights(
    rng: np.random.Generator, inputs: int, hidden: Sequence[int], outputs: int
) -> Weights:
    """Orthogonal matrices. The actor's last is small, so that it starts by trying everything."""
    weights = {}
    for network, width, last_gain in (("actor", outputs, 0.01), ("critic", 1, 1.0)):
        shapes = layer_shapes(network, [inputs, *hidden, width])
        gains = [*[math.sqrt(2)] * len(hidden), last_gain]
        for (name, shape), gain in zip(shapes.items(), gains, strict=True):
            q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
            q *= gain * np.sign(np.diagonal(r))
            weights[f"{name}.weight"] = (q if q.shape == shape else q.T).astype(np.float32)
    return weights
