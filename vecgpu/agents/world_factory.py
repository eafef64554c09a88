"""How to construct each world, from whatever `make_parallel_vec` was given as its id."""

from __future__ import annotations

import copy
import importlib
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo.env_registry.exceptions import NamespaceNotFound, PettingZooRegistryError
from pettingzoo.utils import aec_to_parallel

from vecgpu.agents.world import World
from vecgpu.core.arrays import require
from vecgpu.factory.env_factory import Env, EnvFactory, factories_in, load, with_checked_limit

# Importing these registers the ids of a namespace.
_REGISTRARS = {"mpe": "mpe2", "vecgpu": "vecgpu.envs"}


@dataclass
class WorldFactory(EnvFactory):
    """Its instances are `World`s, whose `env` is the `ParallelEnv` inside its wrappers."""

    # If the factory is one of mpe2's own: its id, spelt as "mpe/simple_spread-v4".
    id: str | None = None

    def _build(self, index: int) -> Env:
        kwargs, limit = self.split_kwargs()
        env = _parallel(self.factories[index % len(self.factories)](**kwargs))
        for wrapper in self.wrappers:
            env = _parallel(wrapper(env))
        like: Any = self.built[0] if self.built else None
        return World(env, limit, like)


def world_factory_for(id: Any, kwargs: dict[str, Any]) -> WorldFactory:
    kwargs = with_checked_limit(kwargs)
    if isinstance(id, str | pettingzoo.EnvSpec):
        spec = _find(id) if isinstance(id, str) else id
        merged = {**copy.deepcopy(spec.kwargs), **kwargs}
        # As in `pettingzoo.make`, None means the spec's limit, and -1 the env's own default.
        cycles = merged.pop("max_cycles", None) if "max_cycles" in kwargs else None
        cycles = spec.max_cycles if cycles is None else cycles
        if cycles not in (None, -1):
            merged.setdefault("max_cycles", cycles)
        factory = load(spec.entry_point)
        name = spec.id if factory is _lacks_mpe2 else _mpe2_id(factory)
        return WorldFactory(None, [factory], merged, id=name)
    kinds = (
        "a PettingZoo id, a ParallelEnv class, a function that returns a new env "
        "(such as `simple_spread_v4.parallel_env`)"
    )
    return WorldFactory(None, factories_in(id, kinds), kwargs, id=_mpe2_id(id))


def _mpe2_id(factory: Any) -> str | None:
    modules = getattr(sys.modules.get("mpe2.all_modules"), "mpe_environments", {})
    ids = (id for id, module in modules.items() if factory is module.parallel_env)
    return next((pettingzoo.EnvSpec(id).id for id in ids), None)


def _find(id: str) -> Any:
    module, _, id = id.rpartition(":")
    if module:
        importlib.import_module(module)
    wanted = pettingzoo.EnvSpec(id, _lacks_mpe2)
    if wanted.namespace in _REGISTRARS:
        try:
            importlib.import_module(_REGISTRARS[wanted.namespace])
        except ModuleNotFoundError as error:
            if error.name != "mpe2":
                raise
            return wanted  # a kernel does not need it
    try:
        return pettingzoo.spec("parallel", id)
    except PettingZooRegistryError as error:
        if wanted.namespace == "mpe" and isinstance(error, NamespaceNotFound):
            return wanted  # mpe2 is too old to register its ids
        with suppress(PettingZooRegistryError):
            return pettingzoo.spec("aec", id)
        if id in gymnasium.registry:
            raise TypeError(f"{id!r} is a Gymnasium env, with one agent. Use make_vec.") from error
        raise


def _lacks_mpe2(**kwargs: Any) -> Any:
    version = require("mpe2", "Install it to run this env as Python").__version__
    raise ImportError(
        f"To run this id as Python needs mpe2 1.2 or later, not {version}. Upgrade it, or pass "
        "the `parallel_env` function of one of its modules."
    )


def _parallel(env: Any) -> Any:
    if isinstance(env, pettingzoo.AECEnv):
        if not getattr(env, "metadata", {}).get("is_parallelizable"):
            raise TypeError(
                f"{env} is an AEC env whose agents take turns, so they cannot be stepped at once. "
                'If it changes only at the end of a cycle, set metadata["is_parallelizable"]. '
                "Otherwise let a factory wrap it in pettingzoo.utils.turn_based_aec_to_parallel."
            )
        return aec_to_parallel(env)
    methods = ("reset", "step", "observation_space", "action_space")
    if not all(callable(getattr(env, name, None)) for name in methods):
        fix = ". For a Gymnasium env, use make_vec." if isinstance(env, gymnasium.Env) else ""
        raise TypeError(f"Factories and wrappers must return a ParallelEnv, not {env!r}{fix}")
    return env
