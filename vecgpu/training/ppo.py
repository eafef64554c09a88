"""PPO's loop, over any vector env and either learner."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray
from vecgpu.training.history import Row
from vecgpu.training.model import Weights
from vecgpu.training.ranks import Ranks
from vecgpu.training.rollout import Rollout
from vecgpu.training.settings import LOSSES
from vecgpu.training.statistics import Episodes, Statistics
from vecgpu.training.target import Target
from vecgpu.vector.vec_env import VecEnv

# As a multiple of training's mean length.
_LONGEST_TRIAL = 10


class Learner(Protocol):
    """It reads and writes the arrays of the `Rollout` that it was made for."""

    def shuffle(self) -> None:
        """Draw the next rollout's `noise` and `order`."""

    def act(self, step: int) -> None:
        """Fill a step's `samples` and `log_probabilities`."""

    def estimate_values(self) -> None: ...

    def update(self) -> AnyArray:
        """Take all epochs' Adam steps, and return the `LOSSES`."""

    def weights(self) -> Weights:
        """A copy of those that a policy needs."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def close(self) -> None: ...


class PPO:
    def __init__(self, envs: VecEnv, rollout: Rollout, learner: Learner, ranks: Ranks) -> None:
        self.envs, self.rollout, self.learner, self._ranks = envs, rollout, learner, ranks
        self._statistics = Statistics(rollout, ranks.total)
        # CUDA graphs may take the place of these two.
        self.collect: Callable[[], None] = self._collect
        self.learn: Callable[[], AnyArray] = self._learn
        # As the last update that went well left them.
        self.weights = learner.weights()
        self._updates, self._rollouts, self._seconds = 0, 0, 0.0
        # How many copies have been staggered, and how many more are after each update.
        self._staggered, self._stagger_rate = 0.0, 0.0

    def updates(self, target: Target) -> Iterator[Row]:
        """Train for as long as the caller asks for rows."""
        started = time.perf_counter() - self._seconds
        while True:
            self.learner.shuffle()
            self._collect_and_check()
            figures = self.learn().tolist()
            losses, episodes = figures[: len(LOSSES)], Episodes.of(figures[len(LOSSES) :])
            if not math.isfinite(sum(losses)):
                raise ValueError(
                    "The losses are no longer finite. Lower learning_rate, or leave "
                    "normalize_observations and normalize_rewards on."
                )
            self.weights = self.learner.weights()
            self._stagger(episodes.length)
            target.follow(episodes, partial(self._trial, episodes.length))
            self._updates, self._seconds = self._updates + 1, time.perf_counter() - started
            yield {
                "steps": self._updates * self.rollout.settings.rows * self._ranks.count,
                "seconds": self._seconds,
                "returns": episodes.mean,
                "lengths": episodes.length,
                **dict(zip(LOSSES, losses, strict=True)),
            }

    def _collect(self) -> None:
        rollout, learner, envs = self.rollout, self.learner, self.envs
        rollout.begin()
        for step in range(rollout.settings.rollout_steps):
            learner.act(step)
            rollout.record(step, *envs.step(rollout.actions(step)))

    def _learn(self) -> AnyArray:
        self.learner.estimate_values()
        self._statistics.prepare_update()
        losses = self.learner.update()
        self._statistics.update_normalisation()
        return self.rollout.xp.concatenate([losses, self._statistics.sums()])

    def _collect_and_check(self) -> None:
        settings = self.rollout.settings
        firsts = self._rollouts * settings.rollout_steps, self._ranks.rank * settings.num_envs
        try:
            self.collect()
            self.envs.synchronize()
        except Exception:  # a bad observation or mask leads to actions that the env refuses
            self.rollout.check(*firsts)
            raise
        self.rollout.check(*firsts)
        self._rollouts += 1

    def _trial(self, usual_length: float) -> tuple[Episodes, int]:
        """New episodes with the likeliest actions. Those that are far too long are cut short."""
        statistics, first = self._statistics, self._rollouts
        self.reset()
        self.rollout.noise[...], self._staggered, self._stagger_rate = 0, 0.0, 0.0
        with statistics.apart():
            most = _LONGEST_TRIAL * statistics.kept * (usual_length + 1)
            for _ in range(math.ceil(most / self.rollout.settings.rollout_steps)):
                self._collect_and_check()
                statistics.count_episodes()
                if Episodes.of(statistics.sums().tolist()).is_full:
                    break
            statistics.count_unfinished()
            return Episodes.of(statistics.sums().tolist()), self._rollouts - first

    def _stagger(self, length: float) -> None:
        """Copies that end together would fill each rollout with one part of an episode.

        Once that is seen, a few are reset after each update, until all are spread evenly.
        """
        count, steps = self.rollout.settings.num_envs, self.rollout.settings.rollout_steps
        if self._staggered >= count or self.envs.vectorization_mode == "vector_entry_point":
            return
        if self._stagger_rate:
            first, self._staggered = self._staggered, self._staggered + self._stagger_rate
            mask = (first <= np.arange(count)) & (np.arange(count) < self._staggered)
            if mask.any():
                self.reset(options={"reset_mask": mask})
        elif length > 2 * steps and 2 * self.rollout.ended[1:].sum(1).max() > count:
            self._stagger_rate = count * steps / length

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """`envs.reset`, between two updates."""
        results = self.envs.reset(seed=seed, options=options)
        self.take_reset(results, (options or {}).get("reset_mask"))
        return results

    def take_reset(self, results: tuple[Any, dict[str, Any]], mask: Any = None) -> None:
        mask = np.ones(self.envs.num_envs, bool) if mask is None else to_numpy(mask).astype(bool)
        copies = self.rollout.xp.asarray(mask, device=self.rollout.device)
        self.rollout.restart(copies, *results)
        self._statistics.forget(copies)

    def _arrays(self) -> list[AnyArray]:
        rollout = self.rollout
        last = [array[-1] for array in rollout.observed]
        return [*last, rollout.mean, rollout.scale, *self._statistics.state]

    def state_dict(self) -> dict[str, Any]:
        """All but the envs."""
        return {
            "arrays": list(map(to_numpy, self._arrays())),
            "learner": self.learner.state_dict(),
            "progress": (self._updates, self._rollouts, self._seconds),
            "stagger": (self._staggered, self._stagger_rate),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for own, saved in zip(self._arrays(), state["arrays"], strict=True):
            own[...] = self.rollout.xp.asarray(saved, device=self.rollout.device)
        self.learner.load_state_dict(state["learner"])
        self._updates, self._rollouts, self._seconds = state["progress"]
        self._staggered, self._stagger_rate = state["stagger"]
        self.weights = self.learner.weights()
