"""The parts of the SB3 adapter that run beside each copy. Workers load them without torch."""

from __future__ import annotations

from typing import Any

import gymnasium

from vecgpu.core.lookup import holder


class EpisodeTally(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Reports an episode as the env played it, before outer wrappers clip rewards or end it.

    SB3 puts its `Monitor` there, which no kernel can hold. Snapshots name this class.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._return = 0.0
        self._length = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._return = 0.0
        self._length = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._return += float(reward)
        self._length += 1
        if terminated or truncated:
            info = {**info, "episode": {"r": self._return, "l": self._length}}
        return observation, reward, terminated, truncated, info


def tallied(env: Any) -> Any:
    return EpisodeTally(env) if isinstance(env, gymnasium.Env) else env


def set_attribute(env: Any, name: str, value: Any) -> None:
    """`env` is Gymnasium's or PettingZoo's."""
    if isinstance(env, gymnasium.Env):
        env.set_wrapper_attr(name, value)
    else:
        setattr(holder(env, name), name, value)


def is_wrapped(env: Any, names: set[tuple[str, str]]) -> bool:
    """Whether a wrapper is of a class with one of these modules and names."""
    while isinstance(env, gymnasium.Wrapper):
        if any((cls.__module__, cls.__qualname__) in names for cls in type(env).__mro__):
            return True
        env = env.env
    return False
