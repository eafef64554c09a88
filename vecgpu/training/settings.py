"""PPO's hyperparameters, and the limits at which a run ends."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any

from vecgpu.core.limits import checked_count

DEFAULT_STEPS = 1_000_000
ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-5
# Normalised observations and rewards are clipped to this.
MOST_DEVIATIONS = 10.0
# A probability ratio stops growing here, long before it could overflow.
MOST_LOG_RATIO = 20.0
# What a learner reports of an update, as means over its minibatches.
LOSSES = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")

# At a steady rate, a policy that is sure of its actions sooner or later takes a step that ruins it.
# The decay goes by updates and not by a limit, so that a run can be resumed with another limit.
_UPDATES_AT_FULL_RATE, _FINAL_SHARE_OF_RATE = 100, 0.1
_WIDEST_LAYER = 16_384
_COUNTS = ("num_envs", "rollout_steps", "epochs", "minibatches")
_POSITIVE = ("learning_rate", "clip_range", "max_grad_norm")


@dataclass
class Hyperparameters:
    """All that decides the weights, besides the env and the seed. `train` describes each."""

    num_envs: int
    rollout_steps: int
    epochs: int
    minibatches: int
    hidden: tuple[int, ...]
    learning_rate: float
    final_learning_rate: float | None
    gamma: float
    gae_lambda: float
    clip_range: float
    ent_coef: float
    vf_coef: float
    max_grad_norm: float
    normalize_observations: bool
    normalize_rewards: bool

    @classmethod
    def of(
        cls, given: dict[str, Any], has_agents: bool = False, takes_turns: bool = False
    ) -> Hyperparameters:
        """From `train`'s arguments, some of whose defaults depend on the env."""
        # With many agents, a critic that looks far past a short time limit drifts.
        defaults: dict[str, Any] = {"gamma": 0.95 if has_agents else 0.99, "ent_coef": 0.003}
        if takes_turns:
            # Self-play that stops exploring knows only its own few games, and loses to any other.
            # With this much entropy it does not decay, and a steady rate learns more.
            defaults |= {"ent_coef": 0.3, "final_learning_rate": given["learning_rate"]}
        chosen = given | {name: x for name, x in defaults.items() if given[name] is None}
        return cls(**{name: chosen[name] for name in cls.__annotations__})

    def __post_init__(self) -> None:
        for name in _COUNTS:
            setattr(self, name, checked_count(name, _plain(getattr(self, name))))
        for name in (*_POSITIVE, "gamma", "gae_lambda", "ent_coef", "vf_coef"):
            most = 1 if name in ("gamma", "gae_lambda") else math.inf
            value = checked_number(name, getattr(self, name), 0, most)
            if name in _POSITIVE and not value:
                raise ValueError(f"{name} must be above 0")
            setattr(self, name, value)
        if self.final_learning_rate is not None:
            self.final_learning_rate = checked_number(
                "final_learning_rate", self.final_learning_rate, 0, self.learning_rate
            )
        widths = _plain(self.hidden)
        if not isinstance(widths, list | tuple):
            raise TypeError(f"hidden must list the layers' widths, as in (64, 64), not {widths!r}")
        self.hidden = tuple(checked_count("each width in hidden", _plain(x)) for x in widths)
        if max(self.hidden, default=0) > _WIDEST_LAYER:
            raise ValueError(f"A width in hidden can be at most {_WIDEST_LAYER:,}, not {widths}")
        if self.rows < self.minibatches:
            raise ValueError(
                f"A rollout has num_envs * rollout_steps = {self.rows} rows, which is too few for "
                f"{self.minibatches} minibatches. Lower minibatches."
            )

    def learning_rate_of(self, update: int) -> float:
        """Updates are numbered from 1."""
        first, final = self.learning_rate, self.final_learning_rate
        final = first * _FINAL_SHARE_OF_RATE if final is None else final
        return max(first * min(_UPDATES_AT_FULL_RATE / update, 1), final)

    @property
    def rows(self) -> int:
        return self.num_envs * self.rollout_steps

    @property
    def minibatch_starts(self) -> list[int]:
        """Where each minibatch starts in an epoch's order of rows, and then where the last ends."""
        return [at * self.rows // self.minibatches for at in range(self.minibatches + 1)]


@dataclass(frozen=True)
class Limits:
    """Infinite where there is none."""

    steps: float
    target: float
    seconds: float

    @classmethod
    def of(cls, steps: Any, target: Any, seconds: Any, threshold: float | None) -> Limits:
        if steps is None and target is None and seconds is None:
            steps, target = DEFAULT_STEPS, threshold
        return cls(
            math.inf if steps is None else checked_number("steps", steps, 0),
            math.inf if target is None else checked_number("target", target, -math.inf),
            math.inf if seconds is None else checked_number("seconds", seconds, 0),
        )


def checked_number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    value = _plain(value)
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (least <= float(value) <= most and math.isfinite(value)):
        raise ValueError(f"{name} must be finite, and from {least} to {most}, not {value!r}")
    return float(value)


def checked_seed(seed: Any) -> int | None:
    seed = _plain(seed)
    if seed is not None and (type(seed) is not int or not 0 <= seed < 2**62):
        raise ValueError(f"seed must be None or a whole number from 0 to 2**62, not {seed!r}")
    return seed


def _plain(value: Any) -> Any:
    """NumPy's and torch's scalars and arrays as Python's numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value
