"""An env and the Gymnasium wrappers around it, which together are its layers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium
from gymnasium import wrappers

# `gymnasium.make` adds these. Around all other wrappers, a kernel does their work itself.
BUILT_IN_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
# The attribute under which a world of many agents holds the user's env. Messages leave it out.
IN_WORLD = "_vg_env"


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, then the env."""
    found = [env]
    while isinstance(found[-1], gymnasium.Wrapper):
        found.append(found[-1].env)
    return found


def users_env(env: Any) -> Any:
    """The innermost env. In a world of many agents, that is PettingZoo's."""
    return vars(env.unwrapped).get(IN_WORLD, env.unwrapped)


def by_name(outside_in: Sequence[Any]) -> dict[str, Any]:
    """The env, under an empty name, and then each wrapper under its class's.

    Snapshots store these names.
    """
    innermost, *around = reversed(outside_in)
    found = {"": innermost}
    counts: dict[str, int] = {}
    for layer in around:
        name = type(layer).__name__
        counts[name] = counts.get(name, 0) + 1
        found[name if counts[name] == 1 else f"{name}#{counts[name]}"] = layer
    return found


def fused(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """The layer whose `reset` and `step` are compiled."""
    while type(env) in BUILT_IN_WRAPPERS and isinstance(env, gymnasium.Wrapper):
        env = env.env
    return env


def built_in_layers(env: gymnasium.Env[Any, Any]) -> list[Any]:
    """The wrappers that the kernel's episode logic stands for. The others are compiled."""
    return layers(env)[: -len(layers(fused(env)))]


def skip_first_checks(layers: Iterable[Any]) -> None:
    """Gymnasium's checker compares the first step with a reset, which happened elsewhere."""
    for layer in layers:
        if isinstance(layer, wrappers.PassiveEnvChecker):
            vars(layer).update(checked_reset=True, checked_step=True, checked_data_reuse=True)
