"""What a run counts from one rollout to the next, and the advantages that follow from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from vecgpu.core.batch import AnyArray
from vecgpu.training.rollout import Rollout, scan
from vecgpu.training.settings import MOST_DEVIATIONS

# An array's sum over all processes.
Total = Callable[[AnyArray], AnyArray]

# The mean return is over each copy's latest episodes, and at least this many in all.
_EPISODES_IN_A_MEAN = 64
# The large costs of early, clumsy play must not drown the small ones that are left later.
_UPDATES_IN_A_REWARD_SCALE = 50


class Episodes(NamedTuple):
    """Each copy's latest. The figures are NaN if there are none."""

    number: int
    mean: float
    deviation: float
    length: float
    has_every_copy: bool
    is_full: bool

    @classmethod
    def of(cls, sums: Sequence[float]) -> Episodes:
        *totals, count, without_any, with_too_few = sums
        mean, square, length = (total / count if count else math.nan for total in totals)
        deviation = abs(square - mean * mean) ** 0.5
        return cls(int(count), mean, deviation, length, not without_any, not with_too_few)


class Moments:
    """The running mean and variance of each column, over about `memory` calls of `add`."""

    def __init__(self, rollout: Rollout, width: int, total: Total, memory: float) -> None:
        self._xp, self._total, self._memory = rollout.xp, total, memory
        self.state = rollout.zeros(3, width, dtype="float64")

    def add(self, values: AnyArray) -> None:
        """`values` go by step, copy and column. Summing one axis at a time is far quicker."""
        xp, (count, mean, variance) = self._xp, self.state
        values, rows = xp.asarray(values, dtype=xp.float64), math.prod(values.shape[:2])
        sums = [xp.full_like(count, rows), values.sum(0).sum(0), (values * values).sum(0).sum(0)]
        added, first, second = self._total(xp.stack(sums))
        square = ((variance + mean * mean) * count + second) / (count + added)
        mean[...] = (mean * count + first) / (count + added)
        variance[...] = square - mean * mean
        count[...] = xp.minimum(count + added, self._memory * added)

    def scale(self) -> AnyArray:
        return (abs(self.state[2]) + 1e-8) ** -0.5


class Statistics:
    def __init__(self, rollout: Rollout, total: Total) -> None:
        self._rollout, self._total = rollout, total
        xp, copies = rollout.xp, rollout.settings.num_envs
        self._features = Moments(rollout, rollout.inputs.width, total, math.inf)
        self._discounted = Moments(rollout, 1, total, _UPDATES_IN_A_REWARD_SCALE)
        self._is_continuous = xp.asarray(rollout.inputs.is_continuous, device=rollout.device)
        # Each copy's episode so far: its return, length and discounted return.
        self._running = rollout.zeros(3, copies, dtype="float64")
        self._discounts = rollout.zeros(3, 1, dtype="float64") + 1
        self._discounts[2] = rollout.settings.gamma
        # The return and length of each copy's latest episodes, in a ring, and a row for the rest.
        self.kept = math.ceil(_EPISODES_IN_A_MEAN / copies)
        self._latest = rollout.zeros(2, self.kept + 1, copies, dtype="float64")
        self._episodes = rollout.zeros(copies, dtype="int64")
        self._copies = xp.arange(copies, device=rollout.device)

    @property
    def state(self) -> list[AnyArray]:
        moments = self._features.state, self._discounted.state
        return [*moments, self._running, self._latest, self._episodes]

    def count_episodes(self) -> tuple[AnyArray, AnyArray]:
        """Returns which rows are steps and not resets, and the discounted return so far at each."""
        rollout, xp = self._rollout, self._rollout.xp
        rollout.ended[...] = rollout.terminated | rollout.truncated
        is_step = xp.asarray(~rollout.ended[:-1], dtype=xp.float64)
        rewards = rollout.rewards * is_step
        terms = xp.stack([rewards, is_step, rewards], 1)
        factors = is_step[:, None] * self._discounts
        terms[0] += factors[0] * self._running
        running = scan(terms, factors)
        self._running[...] = running[-1]

        numbers = self._episodes + rollout.ended[1:].cumsum(0)
        self._episodes[...] = numbers[-1]
        is_kept = rollout.ended[1:] & (numbers > self._episodes - self.kept)
        rows = xp.where(is_kept, (numbers - 1) % self.kept, self.kept)
        self._latest[0, rows, self._copies] = running[:, 0]
        self._latest[1, rows, self._copies] = running[:, 1]
        return is_step, running[:, 2]

    def prepare_update(self) -> None:
        """Count the rollout's episodes, and give it advantages and the critic's targets."""
        rollout, settings, xp = self._rollout, self._rollout.settings, self._rollout.xp
        is_step, discounted = self.count_episodes()
        rewards = rollout.rewards
        if settings.normalize_rewards:
            self._discounted.add(discounted[..., None])
            rewards = xp.clip(rewards * self._discounted.scale(), -MOST_DEVIATIONS, MOST_DEVIATIONS)

        values = rollout.values
        errors = rewards + settings.gamma * values[1:] * ~rollout.terminated[1:] - values[:-1]
        decay = settings.gamma * settings.gae_lambda * is_step
        advantages = scan(errors * is_step, decay, backwards=True)
        rollout.targets[...] = values[:-1] + advantages
        sums = xp.stack([is_step.sum(), advantages.sum(), (advantages * advantages).sum()])
        count, first, second = self._total(sums)
        mean, square = first / (count + 1e-30), second / (count + 1e-30)
        rollout.advantages[...] = (advantages - mean) / (abs(square - mean * mean) ** 0.5 + 1e-8)

    def update_normalisation(self) -> None:
        """This comes after an update, which must see the inputs that its rollout saw."""
        rollout, where = self._rollout, self._rollout.xp.where
        if rollout.settings.normalize_observations and rollout.inputs.is_continuous.any():
            self._features.add(rollout.features[1:])
            rollout.mean[...] = where(self._is_continuous, self._features.state[1], 0)
            rollout.scale[...] = where(self._is_continuous, self._features.scale(), 1)

    def sums(self) -> AnyArray:
        """Over all processes, for `Episodes.of`."""
        returns, lengths = self._latest[:, :-1]
        counts = lengths.clip(0, 1)
        parts = returns, returns * returns, lengths, counts, 1 - counts[0], 1 - counts[-1]
        return self._total(self._rollout.xp.stack([part.sum() for part in parts]))

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Count some episodes by themselves, and then go on from the earlier ones."""
        earlier = self._latest * 1, self._episodes * 1
        self._latest[...], self._episodes[...] = 0, 0
        yield
        self._latest[...], self._episodes[...] = earlier

    def count_unfinished(self) -> None:
        """A copy that has ended no episode counts with what it has so far."""
        is_first = self._episodes == 0
        self._latest[:, 0, is_first] = self._running[:2, is_first]

    def forget(self, copies: AnyArray) -> None:
        """Drop the unfinished episodes of the copies that a mask marks."""
        self._running[:, copies] = 0
