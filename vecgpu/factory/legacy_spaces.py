"""The spaces of gym and rlpyt, as Gymnasium's."""

from __future__ import annotations

from typing import Any

from gymnasium import spaces

from vecgpu.core.arrays import require


def spaces_of(old: Any) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    """An env's observation space and action space."""
    pair = old.observation_space, old.action_space
    if all(isinstance(space, spaces.Space) for space in pair):
        return pair
    if all(_is_rlpyt(space, "IntBox", "FloatBox", "Composite") for space in pair):
        return _from_rlpyt(pair[0]), _from_rlpyt(pair[1])
    if not any(
        base.__module__.startswith("gym.") for space in pair for base in type(space).__mro__
    ):
        raise TypeError(f"The spaces must be Gymnasium's, gym's or rlpyt's, not {pair}")
    shim = require("shimmy", "Install it to use gym's spaces").GymV21CompatibilityV0(env=old)
    return shim.observation_space, shim.action_space


def is_composite(space: Any) -> bool:
    return _is_rlpyt(space, "Composite")


def _is_rlpyt(space: Any, *names: str) -> bool:
    return hasattr(space, "null_value") and any(x.__name__ in names for x in type(space).__mro__)


def _from_rlpyt(space: Any) -> spaces.Space[Any]:
    if is_composite(space):
        return spaces.Dict(list(zip(space.names, map(_from_rlpyt, space.spaces), strict=True)))
    if _is_rlpyt(space, "FloatBox"):
        return spaces.Box(space.low, space.high, dtype=space.dtype)
    if not _is_rlpyt(space, "IntBox"):
        raise TypeError(f"A Composite must hold IntBox, FloatBox and Composite, not {space!r}")
    # An IntBox excludes its upper bound.
    if shape := space.null_value().shape:
        return spaces.Box(space.low, space.high - 1, shape, space.dtype)
    return spaces.Discrete(space.high - space.low, start=space.low)


def as_composite(space: Any, action: Any) -> Any:
    """A dict of actions as the named tuple that a Composite space stands for."""
    if not is_composite(space):
        return action
    parts = zip(space.spaces, space.names, strict=True)
    return space.null_value()._make([as_composite(part, action[name]) for part, name in parts])
