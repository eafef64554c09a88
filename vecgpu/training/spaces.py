"""Observations as a network's inputs, and its outputs as actions.

The array code here runs in NumPy and in torch alike. `xp` is whichever of the two it is given.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecgpu.core.batch import NUMERIC_SPACES, AnyArray, Leaf, leaves_of

MAX_WIDTH = 1 << 16
# A Box with more numbers than this, and two sides this long, is an image.
_MOST_NUMBERS_IN_A_GRID, _LEAST_SIDE = 2048, 16
# People write the largest float, or another huge number, for "no bound".
_WIDEST_RANGE = 1e9
_SUPPORTED = "Box, Discrete, MultiDiscrete and MultiBinary"


def image_axes(leaf: Leaf) -> tuple[int, int] | None:
    """An image's height and width are the two neighbouring axes of the greatest area."""
    shape = leaf.shape
    if not isinstance(leaf.space, spaces.Box) or math.prod(shape) <= _MOST_NUMBERS_IN_A_GRID:
        return None
    pairs = [at for at in range(len(shape) - 1) if min(shape[at : at + 2]) >= _LEAST_SIDE]
    at = max(pairs, key=lambda at: shape[at] * shape[at + 1], default=None)
    return None if at is None else (at, at + 1)


def is_bounded(box: spaces.Box) -> AnyArray:
    return box.high.astype(np.float64) < box.low.astype(np.float64) + _WIDEST_RANGE


class Inputs:
    """One row of float32 features for each observation, with discrete values one-hot.

    Images stay as they are, for a convolutional network. So does every leaf for the user's own.
    The last `marks` features are not observed: they say which side an agent is on.
    """

    def __init__(self, space: Space[Any], is_raw: bool = False, marks: int = 0) -> None:
        self.space, self.leaves = space, leaves_of(space)
        for leaf in self.leaves:
            if not leaf.is_numeric:
                raise TypeError(
                    f"{leaf.name('observation_space')} is {leaf.space}, and train takes "
                    f"{_SUPPORTED}, also in a Dict or Tuple. Convert it with an ObservationWrapper."
                )
        self.raw = [at for at, leaf in enumerate(self.leaves) if is_raw or image_axes(leaf)]
        self.flat = [at for at in range(len(self.leaves)) if at not in self.raw]
        counts = [_counts(self.leaves[at]) for at in self.flat]
        widths = [int(x.sum()) for x in counts]
        self.width = _checked_width("observations", sum(widths) + marks)
        ends = itertools.accumulate(widths)
        self.columns = [slice(end - width, end) for width, end in zip(widths, ends, strict=True)]
        self.is_continuous = np.zeros(self.width, bool)
        # For each one-hot column, the element that it tests and the value that it stands for.
        self.codes = np.zeros((2, self.width), np.int64)
        for at, columns, count in zip(self.flat, self.columns, counts, strict=True):
            own = self.leaves[at].space
            self.is_continuous[columns] = isinstance(own, spaces.Box)
            if isinstance(own, spaces.Discrete | spaces.MultiDiscrete):
                elements = np.repeat(np.arange(len(count)), count)
                firsts = np.ravel(own.start).astype(np.int64) - (count.cumsum() - count)
                self.codes[:, columns] = elements, np.arange(len(elements)) + firsts[elements]
        self._is_one_hot = [hasattr(self.leaves[at].space, "start") for at in self.flat]

    def encoded(
        self, xp: ModuleType, leaves: Sequence[AnyArray], codes: AnyArray
    ) -> list[AnyArray]:
        """The values for each of `columns`. `codes` are this object's, as an array of `xp`."""
        parts = []
        for at, columns, is_one_hot in zip(self.flat, self.columns, self._is_one_hot, strict=True):
            part = leaves[at].reshape(-1, math.prod(self.leaves[at].shape))
            if is_one_hot:
                part = xp.asarray(part, dtype=xp.int64)[:, codes[0, columns]] == codes[1, columns]
            parts.append(part)
        return parts

    def are_in_space(self, features: AnyArray) -> list[AnyArray]:
        """For each one-hot leaf, whether every element has a column for its value."""
        parts = zip(self.flat, self.columns, self._is_one_hot, strict=True)
        return [
            features[..., columns].sum(-1) == math.prod(self.leaves[at].shape)
            for at, columns, is_one_hot in parts
            if is_one_hot
        ]


def _counts(leaf: Leaf) -> AnyArray:
    """How many features each element takes."""
    if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
        counts = leaf.space.n if isinstance(leaf.space, spaces.Discrete) else leaf.space.nvec
        return np.ravel(counts).astype(np.int64)
    return np.ones(math.prod(leaf.shape), np.int64)


def _checked_width(what: str, width: int) -> int:
    if width > MAX_WIDTH:
        raise ValueError(
            f"The {what} need a layer of {width:,} numbers, and the limit is {MAX_WIDTH:,}. "
            "A discrete space takes one for each value: split it into a MultiDiscrete."
        )
    return width


class Outputs:
    """Logits for each of some choices, or else the means of a Gaussian for which ±1 are the bounds.

    A sample has a column for each choice or mean.
    """

    def __init__(self, space: Space[Any]) -> None:
        if not isinstance(space, NUMERIC_SPACES) or not math.prod(space.shape or ()):
            raise TypeError(
                f"action_space is {space}, and train takes {_SUPPORTED}. Convert it with an "
                "ActionWrapper."
            )
        leaf = Leaf((), space)
        self.space, self.shape, self.dtype = space, leaf.shape, leaf.dtype
        self.is_gaussian = isinstance(space, spaces.Box)
        counts = _counts(leaf) * (2 if isinstance(space, spaces.MultiBinary) else 1)
        self.sizes: list[int] = counts.tolist()
        self.width = _checked_width("actions", sum(self.sizes))
        if isinstance(space, spaces.Box):
            low, high = space.low.astype(np.float64), space.high.astype(np.float64)
            bounded = is_bounded(space)
            first, last = np.where(bounded, low, -1), np.where(bounded, high, 1)
            # Where only one side has a bound, the first actions should be on its right side.
            middle = np.clip((first + last) / 2, low, high)
            scaling = np.stack([middle, (last - first) / 2, low, high])
            self.scaling = scaling.astype(self.dtype if self.dtype == np.float32 else np.float64)
        else:
            self.scaling = np.full((1, *self.shape), getattr(space, "start", 0), np.int64)
        self._is_shifted = bool(self.scaling.any())

    def actions(self, xp: ModuleType, samples: AnyArray, scaling: AnyArray) -> AnyArray:
        """`samples` are shaped as a batch of actions. `scaling` is this object's, in `xp`."""
        if not self.is_gaussian:
            return samples + scaling[0] if self._is_shifted else samples
        actions = xp.minimum(xp.maximum(samples * scaling[1] + scaling[0], scaling[2]), scaling[3])
        return actions if self.dtype.kind == "f" else actions.round()

    def by_choice(self, values: AnyArray) -> list[AnyArray]:
        """Splits the last axis, which has a place for each logit."""
        ends = itertools.accumulate(self.sizes)
        return [values[..., end - size : end] for size, end in zip(self.sizes, ends, strict=True)]

    def likeliest(self, xp: ModuleType, outputs: AnyArray, masks: AnyArray | None) -> AnyArray:
        """Samples that are shaped as a batch of actions."""
        if self.is_gaussian:
            return outputs.reshape(len(outputs), *self.shape)
        logits = outputs if masks is None else xp.where(masks, outputs, -math.inf)
        choices = [part.argmax(-1) for part in self.by_choice(logits)]
        return xp.stack(choices, -1).reshape(len(outputs), *self.shape)

    def at_random(self, rng: np.random.Generator, count: int, masks: AnyArray | None) -> AnyArray:
        """Legal actions, all equally likely."""
        samples = self.likeliest(np, rng.uniform(-1, 1, (count, self.width)), masks)
        return self.actions(np, samples, self.scaling).astype(self.dtype)

    def has_legal_action(self, xp: ModuleType, masks: AnyArray) -> AnyArray:
        return xp.stack([part.any(-1) for part in self.by_choice(masks)]).all(0)
