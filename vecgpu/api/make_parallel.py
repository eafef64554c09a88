"""`make_parallel_vec`: finds a multi-agent env by its id, and an engine for it."""

from __future__ import annotations

import copy
import importlib
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import pettingzoo
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec
from pettingzoo.env_registry.exceptions import NamespaceNotFound, PettingZooRegistryError

from vecgpu.agents.engine import AgentEngine
from vecgpu.agents.parallel_vec_env import ParallelVecEnv
from vecgpu.agents.pooled import PooledEngine
from vecgpu.agents.world_factory import WorldFactory
from vecgpu.api import mpe
from vecgpu.api.make import PYTHON_ENGINES, choose_engine
from vecgpu.api.options import Options, maker
from vecgpu.core.arrays import require
from vecgpu.core.engine import Settings
from vecgpu.errors import CompileError
from vecgpu.factory.env_factory import factories_in, load, with_checked_limit


@maker
def make_parallel_vec(options: Options) -> ParallelVecEnv:
    """Make `num_envs` worlds of a PettingZoo env. The other arguments are `make_vec`'s.

    Args:
        id: A PettingZoo registry id, a `ParallelEnv` or `AECEnv` class, a factory, or a list of
            factories. An AEC env is a game of turns, unless it is parallelizable. A Gymnasium env
            needs Tuple spaces, with a part for each agent.
        vectorization_mode: "kernel", "sync", "async" or "ray". None compiles if it can, and
            otherwise runs "sync" with a `FallbackWarning`.
        wrappers: Functions from one world's `ParallelEnv` to another, such as SuperSuit's.
        info_space: A `spaces.Dict` of one agent's info keys, which holds for all; or "auto".
        **kwargs: Arguments for the env, and `max_episode_steps`.
    """
    factory = world_factory_for(options.id, options.kwargs)
    options.complete(factory)
    mode, settings = options.mode, options.settings()
    factory.reward_dtype = settings.placement.reward_dtype
    if mode == "vector_entry_point":
        raise ValueError('PettingZoo envs have no vector entry point. Use "sync" or "async".')
    if settings.observation_mode not in ("same", "different"):
        raise ValueError('observation_mode must be "same" or "different" for many agents')
    try:
        engine = choose_engine(_engine, factory, settings, mode)
        translate = partial(mpe.translated, factory, settings)
        envs = ParallelVecEnv(engine, options.info_space, translate)
    except BaseException:
        factory.close()
        raise
    if engine.mode == "sync":
        # Elsewhere the default mode may give a kernel, which cannot hold every Python state.
        options.vectorization_mode = "sync"
    envs._origin = options.call_of(make_parallel_vec)
    return envs


def _engine(factory: WorldFactory, settings: Settings, mode: str | None) -> AgentEngine:
    if factory.is_array_env:
        from vecgpu.array_env.engine import ArrayWorlds

        return ArrayWorlds(factory, settings, mode)
    if mode in PYTHON_ENGINES:
        return PooledEngine(PYTHON_ENGINES[mode](factory, settings))
    # Imported here, so that Python worlds start without the compiler.
    from vecgpu.agents.kernel_engine import KernelWorlds

    *preferred, compiled = mpe.compilable(factory)
    for own in preferred:
        with suppress(CompileError):
            return KernelWorlds(own, settings, has_opted_in=mode == "kernel")
        own.close()
    try:
        return KernelWorlds(compiled, settings, has_opted_in=mode == "kernel")
    finally:
        factory.failure = compiled.failure


def world_factory_for(id: Any, kwargs: dict[str, Any]) -> WorldFactory:
    kwargs = with_checked_limit(kwargs)
    spec = _find(id) if isinstance(id, str) else id
    if isinstance(spec, EnvSpec):
        # The world keeps the time limit. Gymnasium's checker would object to a list of rewards.
        bare = replace(spec, max_episode_steps=None, order_enforce=False, disable_env_checker=True)
        if kwargs.get("max_episode_steps") is None:
            kwargs["max_episode_steps"] = spec.max_episode_steps
        return WorldFactory(None, [partial(gymnasium.make, bare)], kwargs)
    if isinstance(spec, pettingzoo.EnvSpec):
        merged = {**copy.deepcopy(spec.kwargs), **kwargs}
        # As in `pettingzoo.make`, None means the spec's limit, and -1 the env's own default.
        cycles = merged.pop("max_cycles", None) if "max_cycles" in kwargs else None
        cycles = spec.max_cycles if cycles is None else cycles
        if cycles not in (None, -1):
            merged.setdefault("max_cycles", cycles)
        factory = load(spec.entry_point)
        name = spec.id if factory is _lacks_mpe2 else _mpe2_id(factory)
        return WorldFactory(None, [factory], merged, id=name, is_by_id=True)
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
    # Importing mpe2 registers its ids, as `api.mpe` has registered ours with `vecgpu.envs`.
    if wanted.namespace == "mpe":
        try:
            importlib.import_module("mpe2")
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
        with suppress(gymnasium.error.Error):
            return registration._find_spec(id)
        raise


def _lacks_mpe2(**kwargs: Any) -> Any:
    version = require("mpe2", "Install it to run this env as Python").__version__
    raise ImportError(
        f"To run this id as Python needs mpe2 1.2 or later, not {version}. Upgrade it, or pass "
        "the `parallel_env` function of one of its modules."
    )
