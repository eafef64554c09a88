"""Tells a Gymnasium env with a tuple of agents from one whose single agent has Tuple spaces."""

from __future__ import annotations

import copy
import random
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.errors import HasAgentsError


def tuple_length(env: Any) -> int:
    """The number of agents that the spaces can stand for, which may be none."""
    observed, acted = env.observation_space, env.action_space
    are_tuples = isinstance(observed, spaces.Tuple) and isinstance(acted, spaces.Tuple)
    return len(acted) if are_tuples and len(observed) == len(acted) else 0


def wrapped_as_one_agent(env: Any, wrap: Callable[[Any], Any]) -> Any:
    """Refuses an env that says it has several agents, and gives a reward for each.

    With one reward, of its own or from a wrapper, a single policy may control them all.
    """
    count, names = tuple_length(env), ("n_agents", "num_agents")
    is_counted = count > 1 and any(
        np.array_equal(getattr(env.unwrapped, name, 0), count) for name in names
    )
    if not is_counted or _rewards_in_a_step(env) != count:
        return wrap(env)
    cause = None
    try:
        if _rewards_in_a_step(wrapped := wrap(env)) in (1, None):
            return wrapped
    except Exception as error:  # the wrappers may be PettingZoo's
        cause = error
    env.close()
    message = f"{env.unwrapped} has a tuple of agents. Use make_parallel_vec."
    raise HasAgentsError(message) from cause


def _rewards_in_a_step(env: Any) -> int | None:
    """A copy takes the step, so that `env` stays as it is. None if there can be no copy."""
    states, count = (random.getstate(), np.random.get_state()), None
    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Gymnasium's checker objects to a list of rewards
        trial, count = copy.deepcopy(env), 0
        trial.reset(seed=0)
        count = int(np.size(trial.step(trial.action_space.sample())[1]))
    random.setstate(states[0])
    np.random.set_state(states[1])
    return count
