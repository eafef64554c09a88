"""An env and the Gymnasium wrappers around it, which together are its layers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium import wrappers

# `gymnasium.make` adds these. Around all other wrappers, a kernel does their work itself.
BUILT_IN_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, then the env."""
    found = [env]
    while isinstance(found[-1], gymnasium.Wrapper):
        found.append(found[-1].env)
    return found


def by_name(outside_in: Sequence[Any]) -> dict[str, Any]:
    """The env, under an empty name, and then each wrapper under its class's.

    Snapshots store these names.
    """
    innermost, *around = reversed(outside_in)
    found, counts = {"": innermost}, Counter[str]()
    for layer in around:
        name = type(layer).__name__
        counts[name] += 1
        found[name if counts[name] == 1 else f"{name}#{counts[name]}"] = layer
    return found
