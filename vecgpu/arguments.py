"""The arguments that `make_vec` and `make_parallel_vec` share, checked and put in one form."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from vecgpu.arrays import resolve_placement
from vecgpu.declared_info import check_info_space
from vecgpu.engine import Settings
from vecgpu.limits import checked_count
from vecgpu.recipe import Recipe

MODES = ("kernel", "sync", "async", "ray", "vector_entry_point", "array")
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


FLOAT64 = _Default("float64")


class Request(NamedTuple):
    mode: str | None
    settings: Settings
    info_space: spaces.Dict | str | None


def settle(
    recipe: Recipe,
    id: Any,
    num_envs: Any,
    mode: Any,
    vector_kwargs: dict[str, Any] | None,
    wrappers: Any,
    kwargs: dict[str, Any],
    env_kwargs: dict[str, Any] | None,
    **ours: Any,
) -> Request:
    """Gives `recipe` its wrappers and `env_kwargs`. `ours` are the keywords for vecgpu itself."""
    ours["autoreset_mode"] = _autoreset_mode(ours["autoreset_mode"])
    given = {k: value for k, value in ours.items() if value is not None and value is not FLOAT64}
    if callable(wrappers):
        raise TypeError(f"wrappers must be a list of wrappers. Write wrappers=[{wrappers!r}].")
    recipe.wrappers = list(wrappers or ())
    _add_env_kwargs(recipe, given, kwargs, env_kwargs or {})
    _add_vector_kwargs(given, vector_kwargs or {})
    if _mode(mode) == "array" and not recipe.is_array_env:
        raise ValueError('The "array" mode is for subclasses of vecgpu.ArrayEnv')
    return Request(_mode(mode), _settings(_count(num_envs, id), given), given.get("info_space"))


def origin_of(make: Callable[..., Any], given: dict[str, Any], spec: Any) -> Callable[[], Any]:
    """A call that repeats one of `make`. `spec` stands for an id, which may not be known later."""
    keywords = {name: x for name, x in given.items() if x is not None and x is not FLOAT64}
    id, for_env = keywords.pop("id"), keywords.pop("kwargs")
    return partial(make, spec or id, **keywords, **for_env)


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
