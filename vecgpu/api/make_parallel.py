"""`make_parallel_vec`: chooses an engine for a multi-agent env."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from vecgpu.agents.engine import AgentEngine
from vecgpu.agents.parallel_vec_env import ParallelVecEnv
from vecgpu.agents.pooled import PooledEngine
from vecgpu.agents.world_factory import WorldFactory, world_factory_for
from vecgpu.api.arguments import FLOAT64, origin_of, settle
from vecgpu.core.engine import Settings
from vecgpu.errors import CompileError, FallbackWarning
from vecgpu.pool.engines import PYTHON_ENGINES


def make_parallel_vec(
    id: Any,
    num_envs: int = 1,
    vectorization_mode: Any = None,
    vector_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[Callable[[Any], Any]] | None = None,
    *,
    device: Any = None,
    output: str | None = None,
    autoreset_mode: AutoresetMode | str | None = None,
    copy: bool | None = None,
    precision: str = FLOAT64,
    num_workers: int | None = None,
    start_method: str | None = None,
    timeout: float | None = None,
    info_space: spaces.Dict | str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    **kwargs: Any,
) -> ParallelVecEnv:
    """Make `num_envs` worlds of a PettingZoo env. The other arguments are `make_vec`'s.

    Args:
        id: A PettingZoo registry id, a `ParallelEnv` or `vecgpu.MultiAgentEnv` class, a factory,
            or a list of factories. An AEC env is converted if it is parallelizable.
        vectorization_mode: "kernel", "sync", "async" or "ray". None compiles if it can, and
            otherwise runs "sync" with a `FallbackWarning`.
        wrappers: Functions from one world's `ParallelEnv` to another, such as SuperSuit's.
        info_space: A `spaces.Dict` of one agent's info keys, which holds for all; or "auto".
        **kwargs: Arguments for the env, and `max_episode_steps`.
    """
    arguments = dict(locals())
    factory = world_factory_for(id, kwargs)
    mode, settings, info_space = settle(factory, arguments)
    if mode == "vector_entry_point":
        raise ValueError('PettingZoo envs have no vector entry point. Use "sync" or "async".')
    if settings.observation_mode not in ("same", "different"):
        raise ValueError('observation_mode must be "same" or "different" for many agents')
    try:
        engine = _engine(mode, factory, settings)
        if engine.mode == "sync":
            # Elsewhere the default mode may give a kernel, which cannot hold every Python state.
            arguments["vectorization_mode"] = "sync"
        return ParallelVecEnv(engine, info_space, origin_of(make_parallel_vec, arguments), factory)
    except BaseException:
        factory.close()
        raise


make_parallel_vec.__module__ = "vecgpu"  # where stored pickles look for it


def _engine(mode: str | None, factory: WorldFactory, settings: Settings) -> AgentEngine:
    if factory.is_array_env:
        from vecgpu.array_env.agents import ArrayWorlds

        return ArrayWorlds(factory, settings, mode)
    if mode in PYTHON_ENGINES:
        return PooledEngine(PYTHON_ENGINES[mode](factory, settings))
    # Imported here, so that workers start without the compiler.
    from vecgpu.agents.kernels import kernel_engine

    try:
        return kernel_engine(factory, settings, has_opted_in=mode == "kernel")
    except CompileError as error:
        if mode == "kernel":
            raise
        reason = str(error)
    engine = _engine("sync", factory, settings)
    warnings.warn(f'Running in "sync" mode. {reason}', FallbackWarning, stacklevel=3)
    return engine
