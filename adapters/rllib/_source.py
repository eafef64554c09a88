"""What an env runner needs to make its batch, in any process."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import pettingzoo
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from pettingzoo.env_registry.exceptions import PettingZooRegistryError
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.tune.registry import ENV_CREATOR, _global_registry

import vecgpu
from vecgpu.errors import HasAgentsError

from ._parallel import create_parallel

_TUNE_REGISTRY: Any = _global_registry
_FOR_RLLIB = {"autoreset_mode": AutoresetMode.NEXT_STEP, "copy": True}


class EnvSource:
    """RLlib's checkpoints hold pickles of it, so its place and attributes must stay."""

    def __init__(self, id: Any, keywords: dict[str, Any], is_multi_agent: bool) -> None:
        # `config.env` has to be a string. Tune names its trials after it.
        given = id.id if isinstance(id, EnvSpec) else id
        self.name = given if isinstance(given, str) else f"vecgpu-{getattr(id, '__name__', 'env')}"
        self.is_multi_agent = is_multi_agent
        self._id = _registered(id, is_multi_agent) if isinstance(id, str) else id
        if _is_rllibs_multi_agent_class(id) and not is_multi_agent:
            raise _needs_multi_agent(id.__name__)
        if isinstance(self._id, EnvSpec):
            _check_keywords(self._id.kwargs)
        _check_keywords(keywords)
        self._keywords = keywords

    def make(self, name: Any, num_envs: int, env_config: Any) -> Any:
        """`name` and `env_config` are the runner's, which evaluation or Tune may have changed."""
        id = self._id if name == self.name else name
        env_kwargs, parameter = {}, _config_parameter(id, env_config)
        if isinstance(name, str) and _TUNE_REGISTRY.contains(ENV_CREATOR, name):
            id = partial(_TUNE_REGISTRY.get(ENV_CREATOR, name), env_config)
            id = partial(create_parallel, id) if self.is_multi_agent else id
        elif parameter and parameter not in self._keywords:
            env_kwargs[parameter] = env_config
        else:
            env_kwargs.update(env_config)
        if _is_rllibs_multi_agent_class(id):
            id = partial(create_parallel, id)

        keywords = dict(self._keywords)
        keywords["env_kwargs"] = env_kwargs | (keywords.get("env_kwargs") or {})
        keywords["vector_kwargs"] = (keywords.get("vector_kwargs") or {}) | _FOR_RLLIB
        if keywords.get("device") is not None:
            keywords["output"] = "numpy"
        make = vecgpu.make_parallel_vec if self.is_multi_agent else vecgpu.make_vec
        try:
            return make(id, num_envs, **keywords)
        except HasAgentsError as error:
            raise _needs_multi_agent(name) from error


def _needs_multi_agent(name: Any) -> ValueError:
    return ValueError(f"{name} has several agents. Call config.multi_agent() before configure().")


def _registered(id: str, is_multi_agent: bool) -> Any:
    """The id's spec, since a remote runner lacks what the user's script has registered."""
    for kind in ("parallel", "aec") if is_multi_agent else ():
        with suppress(PettingZooRegistryError):
            return pettingzoo.spec(kind, id)
    return gymnasium.registry.get(id, id)


def _is_rllibs_multi_agent_class(id: Any) -> bool:
    return isinstance(id, type) and issubclass(id, MultiAgentEnv)


def _config_parameter(id: Any, env_config: Any) -> str | None:
    """An env written for RLlib takes the whole `env_config`, as `config` or the like."""
    first = next(iter(inspect.signature(id).parameters.values()), None) if callable(id) else None
    if first is None or not re.fullmatch(r"(env_)?(config|cfg|context|ctx)", first.name):
        return None
    # A default with content is the env's own, and an empty `env_config` must not replace it.
    has_own_default = first.default is not first.empty and first.default
    return None if has_own_default and not env_config else first.name


def _check_keywords(keywords: Mapping[str, Any]) -> None:
    """RLlib checks none of these, and would train on corrupt data."""
    for given in keywords, keywords.get("vector_kwargs") or {}:
        mode = given.get("autoreset_mode") or AutoresetMode.NEXT_STEP
        if re.sub("[-_]", "", str(getattr(mode, "value", mode))).lower() != "nextstep":
            raise ValueError(f"RLlib needs next-step autoreset. Leave out autoreset_mode={mode!r}.")
        if given.get("copy") not in (None, True):
            raise ValueError("RLlib keeps the arrays that it is given. Leave out copy=False.")
    if keywords.get("output") not in (None, "numpy"):
        raise ValueError(
            f"RLlib needs NumPy arrays. Leave out output={keywords['output']!r}; "
            'device="cuda" still runs the env on the GPU.'
        )
