"""The arguments that `make_vec` and `make_parallel_vec` share, checked and put in one form."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from vecgpu.core.arrays import resolve_placement
from vecgpu.core.declared_info import check_info_space
from vecgpu.core.engine import Settings
from vecgpu.core.limits import checked_count
from vecgpu.factory.env_factory import EnvFactory

MODES = ("kernel", "sync", "async", "ray", "vector_entry_point", "array")
PRECISIONS = ("float64", "exact", "float32")
START_METHODS = ("spawn", "forkserver", "fork")

# The keywords that are for vecgpu itself, and that an env's constructor may take too.
_KEYWORDS = (
    *("device", "output", "autoreset_mode", "copy", "precision"),
    *("num_workers", "start_method", "timeout", "info_space"),
)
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


def settle(factory: EnvFactory, arguments: Mapping[str, Any]) -> Request:
    """From a maker's `arguments` by name. Gives `recipe` its wrappers and `env_kwargs`."""
    ours = {name: arguments[name] for name in _KEYWORDS}
    given = _given(ours | {"autoreset_mode": _autoreset_mode(ours["autoreset_mode"])})
    if callable(wrappers := arguments["wrappers"]):
        raise TypeError(f"wrappers must be a list of wrappers. Write wrappers=[{wrappers!r}].")
    factory.wrappers = list(wrappers or ())
    _add_env_kwargs(factory, given, arguments["kwargs"], arguments["env_kwargs"] or {})
    _add_vector_kwargs(given, arguments["vector_kwargs"] or {})
    mode = _mode(arguments["vectorization_mode"])
    if mode == "array" and not factory.is_array_env:
        raise ValueError('The "array" mode is for subclasses of vecgpu.ArrayEnv')
    settings = _settings(_count(arguments["num_envs"], arguments["id"]), given)
    return Request(mode, settings, given.get("info_space"))


def origin_of(make: Callable[..., Any], arguments: Mapping[str, Any]) -> Callable[[], Any]:
    """A call that repeats one of `make`."""
    keywords = _given(arguments)
    id, for_env = keywords.pop("id"), keywords.pop("kwargs")
    return partial(make, id, **keywords, **for_env)


def _given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in arguments.items() if x is not None and x is not FLOAT64}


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
    factory: EnvFactory, given: dict[str, Any], kwargs: dict[str, Any], env_kwargs: dict[str, Any]
) -> None:
    for name in env_kwargs.keys() & kwargs.keys():
        raise TypeError(f"`{name}` is given both as a keyword and in env_kwargs")
    for name in (given.keys() - env_kwargs.keys()) & (
        factory.parameter_names() if given else set()
    ):
        raise TypeError(
            f"`{name}` could be for vecgpu or for the env, whose constructor also takes it. "
            f'Say what the env gets with env_kwargs={{"{name}": ...}}.'
        )
    factory.kwargs.update(env_kwargs)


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
