"""`make_vec`: chooses an engine for a Gymnasium env."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from vecgpu.api.arguments import FLOAT64, origin_of, settle
from vecgpu.core.engine import Engine, Settings
from vecgpu.errors import FallbackWarning, is_kernels_failure, reason_for
from vecgpu.factory.env_factory import Env, EnvFactory, env_factory_for
from vecgpu.pool.engines import PYTHON_ENGINES
from vecgpu.pool.entry_point import NoSpacesError, obstacle_to_entry_point
from vecgpu.vector.vec_env import VecEnv

# A vector env's own spec carries these among its kwargs, so that it can be made again.
_IN_A_VECTOR_SPEC = {"num_envs", "vectorization_mode", "vector_kwargs", "wrappers"}


def make_vec(
    id: Any,
    num_envs: int = 1,
    vectorization_mode: Any = None,
    vector_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[Callable[[Env], Env]] | None = None,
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
) -> VecEnv:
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
    arguments = dict(locals())
    factory = env_factory_for(id, kwargs)
    if factory.spec is not None:
        # The spec stands for an id, which may not be registered when the env is made again.
        arguments["id"] = replace(factory.spec, kwargs=dict(factory.kwargs))
    origin = origin_of(make_vec, arguments)
    for name in _IN_A_VECTOR_SPEC & factory.kwargs.keys() if factory.spec else ():
        arguments[name] = factory.kwargs.pop(name)
    mode, settings, info_space = settle(factory, arguments)
    try:
        envs = VecEnv(_engine(mode, factory, settings), info_space)
    except NoSpacesError as error:
        if settings.placement.output != "numpy" or info_space is not None:
            error.envs.close()
            raise
        error.envs.unwrapped.spec = arguments["id"]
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
            "vector_kwargs": _in_gymnasium_terms(settings) | (arguments["vector_kwargs"] or {}),
        }
        if mode is None and envs.vectorization_mode == "kernel":
            del used["vectorization_mode"]  # naming it would be consent, and Gymnasium lacks it
        envs.spec = replace(
            factory.spec, kwargs=factory.kwargs | {k: v for k, v in used.items() if v}
        )
    return envs


make_vec.__module__ = "vecgpu"  # where stored pickles look for it


def _in_gymnasium_terms(settings: Settings) -> dict[str, Any]:
    """The `vector_kwargs` that give these settings."""
    mode = settings.autoreset_mode
    found: dict[str, Any] = {} if settings.copy else {"copy": False}
    return found if mode is AutoresetMode.NEXT_STEP else found | {"autoreset_mode": mode.value}


def _engine(mode: str | None, factory: EnvFactory, settings: Settings) -> Engine:
    if factory.is_array_env:
        from vecgpu.array_env.engine import ArrayEngine

        return ArrayEngine(factory, settings, mode)
    if mode in PYTHON_ENGINES:
        return PYTHON_ENGINES[mode](factory, settings)
    # Imported here, so that workers start without the compiler.
    from vecgpu.kernel.backend.build import NoCompiler
    from vecgpu.kernel.engine import KernelEngine

    can_use_entry_point = obstacle_to_entry_point(factory, settings) is None
    try:
        return KernelEngine(factory, settings, has_opted_in=mode == "kernel")
    except Exception as error:
        if mode == "kernel" or error is factory.failure or not is_kernels_failure(error):
            raise
        # Its draws differ from the env's own, and installing a compiler must not change results.
        can_use_entry_point &= not isinstance(error, NoCompiler) and settings.precision != "exact"
        can_use_entry_point |= factory.spec is not None and factory.spec.entry_point is None
        chosen = "vector_entry_point" if can_use_entry_point else "sync"
        reason = reason_for(error)
    if can_use_entry_point:
        factory.close()
    engine = _engine(chosen, factory, settings)
    warnings.warn(f'Running in "{chosen}" mode. {reason}', FallbackWarning, stacklevel=3)
    return engine
