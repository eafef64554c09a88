"""PPO's loop, over any vector env and either learner."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol

import numpy as np

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, Mask
from vecgpu.training.history import COLUMNS, Row
from vecgpu.training.model import Weights
from vecgpu.training.policy import Policy
from vecgpu.training.policy_file import History, described
from vecgpu.training.ranks import Ranks
from vecgpu.training.rollout import Rollout
from vecgpu.training.settings import LOSSES, Hyperparameters
from vecgpu.training.statistics import Episodes, Statistics
from vecgpu.training.target import Target
from vecgpu.vector.vec_env import BaseVecEnv

# As a multiple of training's mean length.
_LONGEST_TRIAL = 10


class Learner(Protocol):
    """It reads and writes the arrays of the `Rollout` that it was made for."""

    def set_learning_rate(self, rate: float) -> None: ...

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
    """It has a rollout and a learner for each network. With one agent, that is one."""

    def __init__(
        self,
        envs: BaseVecEnv,
        settings: Hyperparameters,
        rollouts: Sequence[Rollout],
        learners: Sequence[Learner],
        ranks: Ranks,
    ) -> None:
        self.envs, self.settings, self._ranks = envs, settings, ranks
        self.rollouts, self.learners, self.xp = rollouts, learners, rollouts[0].xp
        self._statistics = [Statistics(rollout, ranks.total) for rollout in rollouts]
        # By agent and world: 1 where its return counts.
        self._shares = rollouts[0].zeros(1, settings.num_envs, dtype="float64") + 1
        self.columns: tuple[str, ...] = COLUMNS
        # CUDA graphs may take the place of these two.
        self.collect: Callable[[], None] = self._collect
        self.learn: Callable[[], AnyArray] = self._learn
        # As the last update that went well left them.
        self.weights = [learner.weights() for learner in learners]
        self._updates, self._rollouts, self._seconds = 0, 0, 0.0
        # How many copies have been staggered, and how many more are after each update.
        self._staggered, self._stagger_rate = 0.0, 0.0

    def updates(self, target: Target) -> Iterator[Row]:
        """Train for as long as the caller asks for rows."""
        started = time.perf_counter() - self._seconds
        while True:
            for learner in self.learners:
                learner.set_learning_rate(self.settings.learning_rate_of(self._updates + 1))
                learner.shuffle()
            self._collect_and_check()
            figures = self.learn().tolist()
            losses, episodes = figures[: len(LOSSES)], Episodes.of(figures[len(LOSSES) :])
            if not math.isfinite(sum(losses)):
                raise ValueError(
                    "The losses are no longer finite. Lower learning_rate, or leave "
                    "normalize_observations and normalize_rewards on."
                )
            self.weights = [learner.weights() for learner in self.learners]
            self._stagger(episodes.length)
            target.follow(episodes, partial(self._trial, episodes.length))
            self._updates, self._seconds = self._updates + 1, time.perf_counter() - started
            yield {
                "steps": self._updates * self.settings.rows * self._ranks.count,
                "seconds": self._seconds,
                "returns": episodes.mean,
                "lengths": episodes.length,
                **dict(zip(LOSSES, losses, strict=True)),
                **self._further_figures(target),
            }

    def policy(self, history: History) -> Policy:
        return Policy(self.rollouts[0].model, self.weights[0], history)

    def _further_figures(self, target: Target) -> Row:
        return {}

    def _collect(self) -> None:
        (rollout,), (learner,), envs = self.rollouts, self.learners, self.envs
        rollout.begin()
        for step in range(rollout.settings.rollout_steps):
            learner.act(step)
            rollout.record(step, *envs.step(rollout.actions(step)))

    def _learn(self) -> AnyArray:
        losses = []
        for rollout, learner, own in zip(
            self.rollouts, self.learners, self._statistics, strict=True
        ):
            learner.estimate_values()
            own.prepare_update()
            losses.append(learner.update())
            own.update_normalisation()
            rollout.carry_over()
        return self.xp.concatenate([sum(losses) / len(losses), self._sums()])

    def _latest(self) -> tuple[AnyArray, AnyArray]:
        """The latest episodes' returns by episode, agent and world, and their lengths."""
        returns, lengths = self.xp.concatenate([own.latest() for own in self._statistics], 2)
        return returns, lengths[:, 0]

    def _sums(self) -> AnyArray:
        """Over all processes, for `Episodes.of`. A world's return is the mean of its learners'."""
        returns, lengths = self._latest()
        returns, counts = (returns * self._shares).sum(1) / self._shares.sum(0), lengths.clip(0, 1)
        parts = returns, returns * returns, lengths, counts, 1 - counts[0], 1 - counts[-1]
        return self._ranks.total(self.xp.stack([part.sum() for part in parts]))

    def _collect_and_check(self) -> None:
        try:
            self.collect()
            self.envs.synchronize()
        except Exception:  # a bad observation or mask leads to actions that the env refuses
            self._check()
            raise
        self._check()
        self._rollouts += 1

    def _check(self) -> None:
        steps, copies = self.settings.rollout_steps, self.settings.num_envs
        for rollout in self.rollouts:
            rollout.check(self._rollouts * steps, self._ranks.rank * copies)

    def _trial(self, usual_length: float) -> tuple[Episodes, int]:
        """New episodes with the likeliest actions. Those that are far too long are cut short."""
        first = self._rollouts
        self.reset()
        self._staggered, self._stagger_rate = 0.0, 0.0
        with ExitStack() as stack:
            for rollout, own in zip(self.rollouts, self._statistics, strict=True):
                rollout.noise[...] = 0
                stack.enter_context(own.apart())
            most = _LONGEST_TRIAL * self._statistics[0].kept * (usual_length + 1)
            for _ in range(math.ceil(most / self.settings.rollout_steps)):
                self._collect_and_check()
                for own in self._statistics:
                    own.count_episodes()
                if Episodes.of(self._sums().tolist()).is_full:
                    break
            for own in self._statistics:
                own.count_unfinished()
            return Episodes.of(self._sums().tolist()), self._rollouts - first

    def _stagger(self, length: float) -> None:
        """Copies that end together would fill each rollout with one part of an episode.

        Once that is seen, a few are reset after each update, until all are spread evenly.
        """
        count, steps = self.settings.num_envs, self.settings.rollout_steps
        if self._staggered >= count or self.envs.vectorization_mode == "vector_entry_point":
            return
        if self._stagger_rate:
            first, self._staggered = self._staggered, self._staggered + self._stagger_rate
            mask = (first <= np.arange(count)) & (np.arange(count) < self._staggered)
            if mask.any():
                self.reset(options={"reset_mask": mask})
        elif length > 2 * steps and 2 * self.rollouts[0].over[-steps:, :count].sum(1).max() > count:
            self._stagger_rate = count * steps / length

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """`envs.reset`, between two updates."""
        results = self.envs.reset(seed=seed, options=options)
        self.take_reset(results, (options or {}).get("reset_mask"))
        return results

    def take_reset(self, results: tuple[Any, dict[str, Any]], mask: Any = None) -> None:
        mask = np.ones(self.envs.num_envs, bool) if mask is None else to_numpy(mask).astype(bool)
        parts = zip(self.rollouts, self._statistics, self._restart(results, mask), strict=True)
        for rollout, own, shown in parts:
            columns = np.tile(mask, rollout.settings.num_envs // len(mask))
            copies = self.xp.asarray(columns, device=rollout.device)
            rollout.restart(copies, *shown)
            own.forget(copies)

    def _restart(self, results: tuple[Any, Any], mask: Mask) -> list[tuple[Any, Any]]:
        """A reset's observations and infos, for each rollout."""
        return [results]

    def identity(self) -> dict[str, Any]:
        """What a checkpoint has to agree in."""
        found: dict[str, Any] = {}
        for at, (rollout, weights) in enumerate(zip(self.rollouts, self.weights, strict=True)):
            model, group = rollout.model, f" of group {at}" if at else ""
            found |= {
                f"observation space{group}": described(model.inputs.space),
                f"action space{group}": described(model.outputs.space),
                "device": str(rollout.device).partition(":")[0],
                "network": {
                    name: list(x.shape) for name, x in weights.items() if "network." in name
                },
            }
        return found | vars(self.settings)

    def _arrays(self) -> list[AnyArray]:
        parts = zip(self.rollouts, self._statistics, strict=True)
        return [array for rollout, own in parts for array in (*rollout.state, *own.state)]

    def state_dict(self) -> dict[str, Any]:
        """All but the envs."""
        first, *others = (learner.state_dict() for learner in self.learners)
        return {
            "arrays": list(map(to_numpy, self._arrays())),
            "learner": first,
            "other learners": others,
            "progress": (self._updates, self._rollouts, self._seconds),
            "stagger": (self._staggered, self._stagger_rate),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for own, saved in zip(self._arrays(), state["arrays"], strict=True):
            own[...] = self.xp.asarray(saved, device=self.rollouts[0].device)
        states = state["learner"], *state.get("other learners", ())
        for learner, saved in zip(self.learners, states, strict=True):
            learner.load_state_dict(saved)
        self._updates, self._rollouts, self._seconds = state["progress"]
        self._staggered, self._stagger_rate = state["stagger"]
        self.weights = [learner.weights() for learner in self.learners]
