"""Decides when a run has reached its target.

Training draws its actions, and the policy that the user gets takes the likeliest, which can be far
worse. So once training's mean return is at the target, the likeliest actions have a trial.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from vecgpu.training.statistics import Episodes

_MOST_TRIALS = 10
# After a trial that fails, training goes on for this many times its length.
_PAUSE = 2


@dataclass
class Target:
    value: float
    is_reached: bool = False
    trials: int = 0
    updates_to_wait: int = 0

    def follow(self, training: Episodes, trial: Callable[[], tuple[Episodes, int]]) -> None:
        """`trial` gives greedy episodes, and the number of rollouts that they took."""
        self.is_reached, self.updates_to_wait = False, self.updates_to_wait - 1
        # The first episodes to end are not typical.
        if self.updates_to_wait > 0 or not training.has_every_copy or training.mean < self.value:
            return
        greedy, rollouts = trial()
        self.trials, self.updates_to_wait = self.trials + 1, _PAUSE * rollouts
        margin = 2 * greedy.deviation / math.sqrt(greedy.number)
        self.is_reached = greedy.mean - margin >= self.value or self.trials >= _MOST_TRIALS
        if self.is_reached and greedy.mean + margin < self.value:
            warnings.warn(
                f"Training has reached a mean return of {training.mean:.4g}, but the likeliest "
                f"actions get only {greedy.mean:.4g}. This policy relies on chance, so call it as "
                "policy(observations, rng=generator), and evaluate it with deterministic=False.",
                stacklevel=1,
            )
