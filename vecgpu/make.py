"""`make_vec`: settles the arguments and chooses an engine."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from vecgpu.arrays import resolve_placement
from vecgpu.declared_info import check_info_space
from vecgpu.engine import Engine, Settings
from vecgpu.errors import CompileError, FallbackWarning
from vecgpu.limits import checked_count
from vecgpu.pool.actors import RayEngine
from vecgpu.pool.entry_point import EntryPointEngine, obstacle_to_entry_point
from vecgpu.pool.processes import ProcessEngine
from vecgpu.pool.sync import SyncEngine
from vecgpu.recipe import Env, Recipe, recipe_for
from vecgpu.vec_env import VecEnv

_PYTHON_ENGINES: dict[str, Callable[[Recipe, Settings], Engine]] = {
    "sync": SyncEngine,
    "async": ProcessEngine,
    "ray": RayEngine,
    "vector_entry_point": EntryPointEngine,
}
MODES = ("kernel", *_PYTHON_ENGINES)
PRECISIONS = ("float64", "exact", "float32")
START_METHODS = ("spawn", "forkserver", "fork")

# Gymnasium's spellings in `vector_kwargs`, and ours. The last two have no effect here.
_VECTOR_KWARGS = {
    "autoreset_mode": "autoreset_mode",
    "copy": "copy",
    "context": "start_method",
    "observation_mode": "observation_mode",
    "shared_memory": "shared_memory",
    "daemon": "daemon",
}


class _Default(str):
    """Tells an omitted argument from one that was given its default value."""


_FLOAT64 = _Default("float64")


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
    precision: str = _FLOAT64,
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
    ours = {
        "device": device,
        "output": output,
        "autoreset_mode": _autoreset_mode(autoreset_mode),
        "copy": copy,
        "precision": None if precision is _FLOAT64 else precision,
        "num_workers": num_workers,
        "start_method": start_method,
        "timeout": timeout,
        "info_space": info_space,
    }
    given = {name: value for name, value in ours.items() if value is not None}
    recipe = recipe_for(id, kwargs)
    if recipe.spec is not None:
        # A vector env's own spec carries these, so that it can be made again.
        num_envs = recipe.kwargs.pop("num_envs", num_envs)
        vectorization_mode = recipe.kwargs.pop("vectorization_mode", vectorization_mode)
        vector_kwargs = recipe.kwargs.pop("vector_kwargs", vector_kwargs)
        wrappers = recipe.kwargs.pop("wrappers", wrappers)
    if callable(wrappers):
        raise TypeError(f"wrappers must be a list of wrappers. Write wrappers=[{wrappers!r}].")
    recipe.wrappers = wrappers = list(wrappers or ())
    _add_env_kwargs(recipe, given, kwargs, env_kwargs or {})
    _add_vector_kwargs(given, vector_kwargs or {})

    mode = _mode(vectorization_mode)
    settings = _settings(_count(num_envs, id), given)
    try:
        envs = VecEnv(_engine(mode, recipe, settings), given.get("info_space"))
    except BaseException:
        recipe.close()
        raise
    if recipe.spec is not None:
        used: dict[str, Any] = {
            "num_envs": envs.num_envs if envs.num_envs != 1 else None,
            "wrappers": wrappers,
            "vectorization_mode": envs.vectorization_mode,
            "vector_kwargs": _in_gymnasium_terms(settings) | (vector_kwargs or {}),
        }
        if mode is None and envs.vectorization_mode == "kernel":
            del used["vectorization_mode"]  # naming it would be consent, and Gymnasium lacks it
        envs.spec = replace(
            recipe.spec, kwargs=recipe.kwargs | {k: v for k, v in used.items() if v}
        )
    return envs


def _in_gymnasium_terms(settings: Settings) -> dict[str, Any]:
    """The `vector_kwargs` that give these settings."""
    mode = settings.autoreset_mode
    found: dict[str, Any] = {} if settings.copy else {"copy": False}
    return found if mode is AutoresetMode.NEXT_STEP else found | {"autoreset_mode": mode.value}


def _engine(mode: str | None, recipe: Recipe, settings: Settings) -> Engine:
    if mode in _PYTHON_ENGINES:
        return _PYTHON_ENGINES[mode](recipe, settings)
    # Imported here, so that workers start without the compiler.
    from vecgpu.kernel.build import NoCompiler
    from vecgpu.kernel.engine import KernelEngine

    can_use_entry_point = obstacle_to_entry_point(recipe, settings) is None
    try:
        return KernelEngine(recipe, settings, has_consent=mode == "kernel")
    except CompileError as error:
        if mode == "kernel":
            raise
        # Its draws differ from the env's own, and installing a compiler must not change results.
        can_use_entry_point &= not isinstance(error, NoCompiler) and settings.precision != "exact"
        can_use_entry_point |= recipe.spec is not None and recipe.spec.entry_point is None
        chosen = "vector_entry_point" if can_use_entry_point else "sync"
        warnings.warn(f'Running in "{chosen}" mode. {error}', FallbackWarning, stacklevel=3)
    if can_use_entry_point:
        recipe.close()
    return _engine(chosen, recipe, settings)


def _mode(mode: Any) -> str | None:
    name = getattr(mode, "value", mode)
    if name not in (None, *MODES):
        raise ValueError(f"vectorization_mode must be None or one of {MODES}, not {mode!r}")
    return None if name is None else str(name)


def _count(num_envs: Any, id: Any) -> int:
    count = checked_count("num_envs", num_envs)
    if not isinstance(id, list | tuple):
        return count
    if count not in (1, len(id)):
        raise ValueError(f"num_envs is {count}, but {len(id)} factories were given")
    return len(id)


def _autoreset_mode(mode: Any) -> AutoresetMode | None:
    if mode is None or isinstance(mode, AutoresetMode):
        return mode
    spelling = str(mode).lower().replace("_", "").replace("-", "")
    for candidate in AutoresetMode:
        if candidate.value.lower() == spelling:
            return candidate
    raise ValueError(
        f"autoreset_mode must be one of {[m.value for m in AutoresetMode]}, not {mode!r}"
    )


def _add_env_kwargs(
    recipe: Recipe, given: dict[str, Any], kwargs: dict[str, Any], env_kwargs: dict[str, Any]
) -> None:
    for name in env_kwargs.keys() & kwargs.keys():
        raise TypeError(f"`{name}` is given both as a keyword and in env_kwargs")
    for name in (given.keys() - env_kwargs.keys()) & (recipe.parameter_names() if given else set()):
        raise TypeError(
            f"`{name}` could be for vecgpu or for the env, whose constructor also takes it. "
            f'Say what the env gets with env_kwargs={{"{name}": ...}}.'
        )
    recipe.kwargs.update(env_kwargs)


def _add_vector_kwargs(given: dict[str, Any], vector_kwargs: dict[str, Any]) -> None:
    for key, value in vector_kwargs.items():
        if key not in _VECTOR_KWARGS:
            raise TypeError(f"vector_kwargs has no `{key}`. It takes {list(_VECTOR_KWARGS)}.")
        name = _VECTOR_KWARGS[key]
        value = _autoreset_mode(value) if name == "autoreset_mode" else value
        if value is not None and given.setdefault(name, value) != value:
            raise ValueError(
                f"{name}={given[name]!r} disagrees with vector_kwargs[{key!r}]={value!r}"
            )


def _settings(num_envs: int, given: dict[str, Any]) -> Settings:
    for name, choices in (
        ("precision", PRECISIONS),
        ("start_method", START_METHODS),
        ("copy", (True, False)),
    ):
        if name in given and given[name] not in choices:
            raise ValueError(f"{name} must be one of {choices}, not {given[name]!r}")
    timeout = given.get("timeout", math.inf)
    if not isinstance(timeout, numbers.Real) or not float(timeout) > 0:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if given.get("info_space", "auto") != "auto":
        check_info_space(given["info_space"])
    precision, device = given.get("precision", "float64"), given.get("device")
    if precision == "exact" and (str(device).startswith("cuda") or given.get("output") == "cupy"):
        raise ValueError(
            'precision="exact" needs the CPU, whose math library is the one that Python uses. '
            'Pass device="cpu", or precision="float64".'
        )
    workers = given.get("num_workers")
    return Settings(
        num_envs=num_envs,
        autoreset_mode=given.get("autoreset_mode", AutoresetMode.NEXT_STEP),
        placement=resolve_placement(device, given.get("output"), allow_gpu=precision != "exact"),
        copy=bool(given.get("copy", True)),
        precision=precision,
        num_workers=None if workers is None else checked_count("num_workers", workers),
        observation_mode=given.get("observation_mode", "same"),
        start_method=given.get("start_method", "spawn"),
        timeout=None if timeout == math.inf else float(timeout),
    )
