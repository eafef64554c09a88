"""`make_vec`, and how it and `make_parallel_vec` choose an engine."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast

from gymnasium.vector import AutoresetMode

from vecgpu.api.options import Options, maker
from vecgpu.core.engine import Engine, Settings
from vecgpu.errors import FallbackWarning, is_kernels_failure, reason_for
from vecgpu.factory.env_factory import EnvFactory, env_factory_for
from vecgpu.pool.actors import RayEngine
from vecgpu.pool.entry_point import EntryPointEngine, NoSpacesError, obstacle_to_entry_point
from vecgpu.pool.processes import ProcessEngine
from vecgpu.pool.sync import SyncEngine
from vecgpu.vector.vec_env import VecEnv

PYTHON_ENGINES = {x.mode: x for x in (SyncEngine, ProcessEngine, RayEngine, EntryPointEngine)}

Factory = TypeVar("Factory", bound=EnvFactory)
Chosen = TypeVar("Chosen", bound=Engine)

# A vector env's own spec carries these among its kwargs, so that it can be made again.
_IN_A_VECTOR_SPEC = {"num_envs", "vectorization_mode", "vector_kwargs", "wrappers"}


@maker
def make_vec(options: Options) -> VecEnv:
    """Make `num_envs` copies of an env, as `gymnasium.make_vec` does.

    Args:
        id: A Gymnasium id or `EnvSpec`, an env class, a factory, or a list of factories.
        vectorization_mode: "kernel" compiles the env or raises `CompileError`. "sync", "async"
            (worker processes), "ray" and "vector_entry_point" run Python. None compiles if that
            keeps the env's behaviour, and otherwise runs Python with a `FallbackWarning`.
        device: None gives NumPy results. "cpu", "cuda", "cuda:1", "auto" or a `torch.device`
            gives torch tensors there.
        output: "numpy", "torch" or "cupy" overrides the type of the results.
        autoreset_mode: As in Gymnasium; next-step by default.
        copy: If false, every step returns the same buffers.
        precision: "float64", "exact" (bit for bit, on the CPU) or "float32".
        num_workers: The number of workers, or the most threads that a CPU kernel may use.
        start_method: "spawn" (the default; "forkserver" means the same) or "fork".
        timeout: Seconds after which a worker that has not answered is a `WorkerError`.
        info_space: A `spaces.Dict` or "auto" puts every info key in every step's infos.
        env_kwargs: Arguments for the env whose names collide with the ones above.
        **kwargs: Arguments for the env, and `max_episode_steps`.
    """
    factory = env_factory_for(options.id, options.kwargs)
    if factory.spec is not None:
        # The spec stands for an id, which may not be registered when the env is made again.
        options.id = replace(factory.spec, kwargs=dict(factory.kwargs))
    origin = options.call_of(make_vec)
    for name in _IN_A_VECTOR_SPEC & factory.kwargs.keys() if factory.spec else ():
        setattr(options, name, factory.kwargs.pop(name))
    options.complete(factory)
    mode, settings, info_space = options.mode, options.settings(), options.info_space
    try:
        envs = VecEnv(choose_engine(_engine, factory, settings, mode), info_space)
    except NoSpacesError as error:
        if settings.placement.output != "numpy" or info_space is not None:
            error.envs.close()
            raise
        error.envs.unwrapped.spec = options.id
        return cast(VecEnv, error.envs)  # as Gymnasium returns it
    except BaseException:
        factory.close()
        raise
    envs._origin = origin
    if factory.spec is not None:
        used: dict[str, Any] = {
            "num_envs": envs.num_envs if envs.num_envs != 1 else None,
            "wrappers": factory.wrappers,
            "vectorization_mode": envs.vectorization_mode,
            "vector_kwargs": _in_gymnasium_terms(settings) | (options.vector_kwargs or {}),
        }
        if mode is None and envs.vectorization_mode == "kernel":
            del used["vectorization_mode"]  # naming it would opt in, and Gymnasium lacks it
        envs.spec = replace(
            factory.spec, kwargs=factory.kwargs | {k: v for k, v in used.items() if v}
        )
    return envs


def _in_gymnasium_terms(settings: Settings) -> dict[str, Any]:
    """The `vector_kwargs` that give these settings."""
    mode = settings.autoreset_mode
    found: dict[str, Any] = {} if settings.copy else {"copy": False}
    return found if mode is AutoresetMode.NEXT_STEP else found | {"autoreset_mode": mode.value}


def _engine(factory: EnvFactory, settings: Settings, mode: str | None) -> Engine:
    if factory.is_array_env:
        from vecgpu.array_env.engine import ArrayEngine

        return ArrayEngine(factory, settings, mode)
    if mode in PYTHON_ENGINES:
        return PYTHON_ENGINES[mode](factory, settings)
    # Imported here, so that workers start without the compiler.
    from vecgpu.kernel.engine import KernelEngine

    return KernelEngine(factory, settings, has_opted_in=mode == "kernel")


def choose_engine(
    start: Callable[[Factory, Settings, str | None], Chosen],
    factory: Factory,
    settings: Settings,
    mode: str | None,
) -> Chosen:
    """What `start` gives for `mode`. For None: a kernel, or else Python and a warning."""
    if mode is not None or factory.is_array_env:
        return start(factory, settings, mode)
    from vecgpu.kernel.backend.build import NoCompiler

    can_use_entry_point = obstacle_to_entry_point(factory, settings) is None
    try:
        return start(factory, settings, None)
    except Exception as error:
        if error is factory.failure or not is_kernels_failure(error):
            raise
        # An entry point draws other numbers, and installing a compiler must not change results.
        can_use_entry_point &= not isinstance(error, NoCompiler) and settings.precision != "exact"
        can_use_entry_point |= factory.spec is not None and factory.spec.entry_point is None
        chosen = "vector_entry_point" if can_use_entry_point else "sync"
        reason = reason_for(error)
    if can_use_entry_point:
        factory.close()
    engine = start(factory, settings, chosen)
    warnings.warn(f'Running in "{chosen}" mode. {reason}', FallbackWarning, stacklevel=4)
    return engine
