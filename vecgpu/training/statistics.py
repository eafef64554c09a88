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

    def add(self, values: AnyArray, is_counted: AnyArray | None) -> None:
        """`values` go by step, copy and column. Summing one axis at a time is far quicker."""
        xp, (count, mean, variance) = self._xp, self.state
        rows = counted = xp.full_like(count, math.prod(values.shape[:2]))
        if is_counted is not None:
            values, counted = values * is_counted[..., None], 0 * rows + is_counted.sum()
        values = xp.asarray(values, dtype=xp.float64)
        sums = [rows, counted, values.sum(0).sum(0), (values * values).sum(0).sum(0)]
        rows, added, first, second = self._total(xp.stack(sums))
        divisor = (count + added).clip(1, None)
        square = ((variance + mean * mean) * count + second) / divisor
        mean[...] = (mean * count + first) / divisor
        variance[...] = square - mean * mean
        count[...] = xp.minimum(count + added, self._memory * rows)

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
        # The return and length of each copy's latest episodes, in a ring, and a row for the rest.
        self.kept = math.ceil(_EPISODES_IN_A_MEAN / rollout.worlds)
        self._latest = rollout.zeros(2, self.kept + 1, copies, dtype="float64")
        self._episodes = rollout.zeros(copies, dtype="int64")
        self._copies = xp.arange(copies, device=rollout.device)

    @property
    def state(self) -> list[AnyArray]:
        moments = self._features.state, self._discounted.state
        return [*moments, self._running, self._latest, self._episodes]

    def count_episodes(self) -> AnyArray:
        """Gives each step's discounted return so far. With many agents, episodes are worlds'."""
        rollout, xp, first = self._rollout, self._rollout.xp, self._rollout.first
        rollout.ended[...] = rollout.terminated | rollout.truncated
        is_step = xp.asarray(~rollout.over[first:-1], dtype=xp.float64)
        rewards = rollout.rewards[first:] * is_step
        terms = xp.stack([rewards, is_step, rewards], 1)
        discounts = self._decay(slice(first, -1), rollout.settings.gamma)
        factors = xp.stack([is_step, is_step, discounts], 1)
        terms[0] += factors[0] * self._running
        running = scan(terms, factors)
        self._running[...] = running[-1]

        is_last = rollout.over[first + 1 :]
        numbers = self._episodes + is_last.cumsum(0)
        self._episodes[...] = numbers[-1]
        is_kept = is_last & (numbers > self._episodes - self.kept)
        rows = xp.where(is_kept, (numbers - 1) % self.kept, self.kept)
        self._latest[0, rows, self._copies] = running[:, 0]
        self._latest[1, rows, self._copies] = running[:, 1]
        return running[:, 2]

    def _decay(self, steps: slice, factor: float) -> AnyArray:
        """`factor` where a move is made, 0 at an end, and 1 where an agent waits."""
        rollout, xp = self._rollout, self._rollout.xp
        idle = rollout.idle[steps]
        return factor * xp.asarray(~idle, dtype=xp.float64) + (idle & ~rollout.ended[steps])

    def prepare_update(self) -> None:
        """Count the rollout's episodes, and give it advantages and the critic's targets."""
        rollout, settings = self._rollout, self._rollout.settings
        xp, discounted, rewards = rollout.xp, self.count_episodes(), rollout.rewards
        if settings.normalize_rewards:
            closings = rollout.closings()
            closings = None if closings is None else closings[rollout.first :]
            self._discounted.add(discounted[..., None], closings)
            rewards = xp.clip(rewards * self._discounted.scale(), -MOST_DEVIATIONS, MOST_DEVIATIONS)

        # A row that waits has no value, so the errors of a transition's steps add up to its own.
        values, is_closed = rollout.values, rollout.close_transitions()
        later = settings.gamma * values[1:] * ~rollout.unread()[1:]
        errors = (rewards + later - values[:-1] * ~rollout.idle[:-1]) * is_closed
        decay = self._decay(slice(1, None), settings.gamma * settings.gae_lambda)
        is_used = xp.asarray(~rollout.unused[:-1], dtype=xp.float64)
        advantages = scan(errors, decay, backwards=True) * is_used
        rollout.targets[...] = values[:-1] + advantages
        sums = xp.stack([is_used.sum(), advantages.sum(), (advantages * advantages).sum()])
        count, first, second = self._total(sums)
        mean, square = first / (count + 1e-30), second / (count + 1e-30)
        rollout.advantages[...] = (advantages - mean) / (abs(square - mean * mean) ** 0.5 + 1e-8)

    def update_normalisation(self) -> None:
        """This comes after an update, which must see the inputs that its rollout saw."""
        rollout, where = self._rollout, self._rollout.xp.where
        if rollout.settings.normalize_observations and rollout.inputs.is_continuous.any():
            new = slice(rollout.first + 1, None)
            moves = ~rollout.idle[new] if rollout.has_agents else None
            self._features.add(rollout.features[new], moves)
            rollout.mean[...] = where(self._is_continuous, self._features.state[1], 0)
            rollout.scale[...] = where(self._is_continuous, self._features.scale(), 1)

    def latest(self) -> AnyArray:
        """Returns and lengths, by episode, agent and world. Where there is none, both are zero."""
        return self._latest[:, :-1].reshape(2, self.kept, -1, self._rollout.worlds)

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
