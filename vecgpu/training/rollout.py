"""The steps that one update learns from, in NumPy arrays or in tensors on the env's device.

Copies reset on the step after they end. So an episode's last observation is a row like any other,
whose value bootstraps a truncation. The step from such a row is a reset, and is not learnt from.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, flatten
from vecgpu.core.limits import check_host_memory
from vecgpu.training import masks
from vecgpu.training.model import Model
from vecgpu.training.settings import Hyperparameters


class Rollout:
    """Its arrays go by step and copy, and never move: C++ and CUDA graphs point at them."""

    has_agents = False
    # The step that a rollout starts from. Those before it are carried over from earlier ones.
    first = 0
    # Set for CUDA graphs, in which no shape may depend on the data.
    is_captured = False

    def __init__(
        self, xp: ModuleType, device: Any, settings: Hyperparameters, model: Model
    ) -> None:
        self.xp, self.device, self.settings, self.model = xp, device, settings, model
        inputs, outputs, mask_source = model.inputs, model.outputs, model.mask_source
        self.inputs, self.outputs, self.mask_source = inputs, outputs, mask_source
        steps, copies = settings.rollout_steps, settings.num_envs
        raw = [inputs.leaves[at] for at in inputs.raw]
        row_bytes = 4 * inputs.width + 13 * outputs.width + 8 * settings.epochs + 100
        row_bytes += sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in raw)
        check_host_memory(copies, (steps + 1) * row_bytes)

        # What each step starts from, and what the last one reaches.
        self.features = self.zeros(steps + 1, copies, inputs.width)
        self.raw = [self.zeros(steps + 1, copies, *x.shape, dtype=x.dtype.name) for x in raw]
        self.terminated, self.truncated, self.ended = self.zeros(3, steps + 1, copies, dtype="bool")
        # With one agent these are all the same: the rows from which no move is made, those that are
        # not learnt from, and those at which the copy's episode has ended.
        self.idle = self.unused = self.over = self.ended
        # The env's copies, and how many rows can move at one step.
        self.worlds = self.most_moves = copies
        width = outputs.width if mask_source else 0
        self.masks = ~self.zeros(steps + 1, copies, width, dtype="bool")
        self.values = self.zeros(steps + 1, copies)
        # The steps themselves.
        self.noise = self.zeros(steps, copies, outputs.width)
        kind = "float32" if outputs.is_gaussian else "int64"
        self.samples = self.zeros(steps, copies, len(outputs.sizes), dtype=kind)
        self.rewards = self.zeros(steps, copies, dtype="float64")
        self.log_probabilities, self.advantages, self.targets = self.zeros(3, steps, copies)
        # Each epoch's order of the rows, which are numbered step by step.
        self.order = self.zeros(settings.epochs, settings.rows, dtype="int64")
        # A network takes `(features - mean) * scale`.
        self.mean, self.scale = self.zeros(inputs.width), self.zeros(inputs.width) + 1

        self._shaped_samples = list(self.samples.reshape(steps, copies, *outputs.shape))
        self._codes = xp.asarray(inputs.codes, device=device)
        self._scaling = xp.asarray(outputs.scaling, device=device)
        is_row = isinstance(inputs.space, Box) and inputs.space.shape == (inputs.width,)
        self._is_one_row = is_row and not inputs.raw

    def zeros(self, *shape: int, dtype: str = "float32") -> AnyArray:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype), device=self.device)

    @property
    def observed(self) -> list[AnyArray]:
        """The arrays whose last step is the next rollout's first."""
        return [self.features, *self.raw, self.terminated, self.truncated, self.ended, self.masks]

    @property
    def state(self) -> list[AnyArray]:
        """What lasts from one rollout to the next."""
        return [*(array[-1] for array in self.observed), self.mean, self.scale]

    def unread(self) -> AnyArray:
        """The rows whose observations nothing is learnt from."""
        return self.terminated

    def closings(self) -> AnyArray | None:
        """The steps that end a transition, unless all do."""
        return None

    def close_transitions(self) -> AnyArray | bool:
        """Settle `unused`, and return which steps are in a transition that this rollout ends."""
        return True

    def carry_over(self) -> None:
        """After an update, keep the transitions that have not ended."""

    def actions(self, step: int) -> AnyArray:
        return self.outputs.actions(self.xp, self._shaped_samples[step], self._scaling)

    def record(
        self,
        step: int,
        observations: Any,
        rewards: AnyArray,
        terminated: AnyArray,
        truncated: AnyArray,
        infos: Mapping[str, Any],
    ) -> None:
        self.rewards[step] = rewards
        self.terminated[step + 1] = terminated
        self.truncated[step + 1] = truncated
        self._observe(step + 1, observations, infos)

    def restart(self, copies: AnyArray, observations: Any, infos: Mapping[str, Any]) -> None:
        """Take in a reset of the copies that a mask marks, between two rollouts."""
        first = self.first
        self.terminated[first], self.truncated[first], self.ended[first] = False, False, False
        self._observe(first, observations, infos)
        for array in self.observed:  # every step, so that `check` finds no blank rows
            array[:, copies] = array[first][copies]

    def begin(self) -> None:
        for array in self.observed:
            array[self.first] = array[-1]

    def _observe(self, step: int, observations: Any, infos: Mapping[str, Any]) -> None:
        inputs = self.inputs
        if self._is_one_row:
            self.features[step] = observations
        else:
            leaves = flatten(inputs.space, observations, "observations")
            parts = inputs.encoded(self.xp, leaves, self._codes)
            for columns, part in zip(inputs.columns, parts, strict=True):
                self.features[step, :, columns] = part
            for array, at in zip(self.raw, inputs.raw, strict=True):
                array[step] = leaves[at]
        if self.mask_source:
            given = self.mask_source, self.outputs, observations, infos
            self.masks[step] = masks.of_step(self.xp, *given, self._needs_no_action(step))
        elif masks.KEY in infos and not self.outputs.is_gaussian:
            raise ValueError(
                f'step gave info["{masks.KEY}"], and the first reset did not. Give it in both.'
            )

    def _needs_no_action(self, step: int) -> AnyArray:
        return self.terminated[step] | self.truncated[step]

    def _place(self, column: int, first_copy: int) -> str:
        return f"copy {first_copy + column}"

    def check(self, steps_before: int, first_copy: int) -> None:
        """Raise for the first thing that the env gave which cannot be learnt from."""
        xp, outputs = self.xp, self.outputs
        not_finite = "is NaN or infinite, or too large for float32"
        tests = [
            (0, xp.isfinite(x), f"observation {not_finite}") for x in (self.features, *self.raw)
        ]
        tests.append((1, abs(self.rewards) < np.finfo(np.float32).max, f"reward {not_finite}"))
        for is_inside in self.inputs.are_in_space(self.features):
            # Nothing is learnt from a terminal observation, and many envs let it stray.
            problem = "observation has a discrete value outside its space"
            tests.append((0, is_inside | self.unread(), problem))
        if self.mask_source:
            problem = "action mask is missing or allows no action, though the episode goes on"
            tests.append((0, outputs.has_legal_action(xp, self.masks), problem))
        faults = []
        for first_step, is_good, problem in tests:
            if not is_good.all():
                step, copy, *_ = np.argwhere(~to_numpy(is_good))[0]
                faults.append((steps_before + first_step + step - self.first, copy, problem))
        if faults:
            step, copy, problem = min(faults)
            place = self._place(copy, first_copy)
            raise ValueError(f"At step {step} of {place}, the {problem}. Correct the env.")


def scan(terms: AnyArray, factors: AnyArray, backwards: bool = False) -> AnyArray:
    """Turns `terms` into `y[t] = terms[t] + factors[t] * y[t - 1]`, and overwrites `factors`.

    Doubling the span takes a few large operations, where a loop over steps would take many small.
    """
    for span in (1 << bit for bit in range((len(terms) - 1).bit_length())):
        own, other = slice(span, None), slice(None, -span)
        own, other = (other, own) if backwards else (own, other)
        terms[own] += factors[own] * terms[other]
        factors[own] = factors[own] * factors[other]
    return terms
