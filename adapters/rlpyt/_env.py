"""One Gymnasium env with rlpyt's API, for rlpyt's own samplers."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

import numpy as np
from gymnasium import spaces

import vecgpu

from ._infos import InfoLayout, probed_info_space
from ._spaces import env_spaces

EnvStep = namedtuple("EnvStep", ["observation", "reward", "done", "env_info"])

# A sampler makes the same env many times, and forks its workers after the first. By `repr`; the
# arguments are kept so that no other object takes an address that is in one.
_PROBED: dict[str, tuple[spaces.Dict, Any]] = {}


class RlpytEnv:
    """Pass this class as `EnvCls`, with `env_kwargs=dict(id="CartPole-v1", ...)`.

    `id`, `wrappers`, `info_space`, `env_kwargs` and the env's arguments are as in `make_vec`.
    """

    def __init__(self, id: Any, **kwargs: Any) -> None:
        declared: Any = kwargs.get("info_space")
        is_declared = isinstance(declared, spaces.Dict)
        self._infos = InfoLayout(declared if is_declared else _probed(id, kwargs), is_declared)
        self._owner = vecgpu.make_vec(id, 1, "sync", **kwargs)
        self.env = self._owner.envs[0]
        self.spaces = env_spaces(self.env.observation_space, self.env.action_space)
        self.observation_space, self.action_space = self.spaces
        self._seed: int | None = None

    @property
    def horizon(self) -> int | None:
        return self.env.spec.max_episode_steps if self.env.spec else None

    def seed(self, seed: int | None = None) -> None:
        """Applies at the next reset."""
        self._seed = None if seed is None else int(seed)

    def reset(self) -> Any:
        seed, self._seed = self._seed, None
        return self.observation_space.from_env(self.env.reset(seed=seed)[0])

    def step(self, action: Any) -> EnvStep:
        observation, reward, terminated, truncated, info = self.env.step(
            self.action_space.for_env(action)
        )
        done = bool(terminated or truncated)
        return EnvStep(
            self.observation_space.from_env(observation),
            np.float32(float(reward)),
            done,
            self._infos.of_one(info or {}, done and not terminated, done),
        )

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self._owner.close()


def _probed(id: Any, kwargs: dict[str, Any]) -> Any:
    key = repr((id, kwargs))
    if key not in _PROBED:
        with vecgpu.make_vec(id, 1, "sync", autoreset_mode="SameStep", **kwargs) as envs:
            _PROBED[key] = probed_info_space(envs), (id, kwargs)
    return _PROBED[key][0]
