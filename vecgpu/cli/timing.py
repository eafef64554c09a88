"""The sides of a comparison take turns in one process, and each keeps its best time, so that a
ratio holds even on a machine whose speed wanders."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

TURN_SECONDS = 0.1
WARM_UP_SECONDS = 3
ACTION_BATCHES = 32


def stepper(envs: Any, convert: Callable[[Any], Any] = lambda x: x) -> Callable[[], float]:
    """A function that steps with random actions for a while, and returns seconds per step."""
    envs.reset(seed=0)
    envs.action_space.seed(0)
    actions = itertools.cycle([convert(envs.action_space.sample()) for _ in range(ACTION_BATCHES)])
    wait = getattr(envs, "synchronize", lambda: None)
    count = 1

    def turn() -> float:
        nonlocal count
        started = time.perf_counter()
        for action in itertools.islice(actions, count):
            envs.step(action)
        wait()
        seconds = (time.perf_counter() - started) / count
        count = max(1, int(TURN_SECONDS / seconds))
        return seconds

    # CartPoles start to fall after ten steps or so, and their resets belong in the time.
    deadline = time.perf_counter() + WARM_UP_SECONDS
    for action in itertools.islice(actions, ACTION_BATCHES):
        if time.perf_counter() < deadline:
            envs.step(action)
    turn()
    return turn


def best_times(steppers: list[Callable[[], float]], turns: int) -> list[float]:
    return list(np.min([[turn() for turn in steppers] for _ in range(turns)], axis=0))


def rate(steps_per_second: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if steps_per_second >= 0.9995 * size:
            return f"{steps_per_second / size:.3g} {unit}"
    return f"{steps_per_second:.3g}"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x"
