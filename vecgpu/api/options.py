"""The arguments of the two makers, `make_vec` and `make_parallel_vec`, and their checks.

A new keyword goes in `_signature` and `Options`. A field of that name in `Settings` receives it.
"""

from __future__ import annotations

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ParamSpec, TypeVar

from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from vecgpu.core.arrays import resolve_placement
from vecgpu.core.engine import Settings
from vecgpu.core.info import check_info_space
from vecgpu.core.limits import checked_count
from vecgpu.factory.env_factory import EnvFactory

Parameters = ParamSpec("Parameters")
Envs = TypeVar("Envs")

MODES = ("kernel", "sync", "async", "ray", "vector_entry_point", "array")
_CHOICES = {
    "precision": ("float64", "exact", "float32"),
    "start_method": ("spawn", "forkserver", "fork"),
    "copy": (True, False),
}
# Gymnasium's names. Its "context" is our `start_method`, and the last two have no effect here.
_VECTOR_KWARGS = "autoreset_mode", "copy", "context", "observation_mode", "shared_memory", "daemon"


def _signature(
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
    precision: str = "float64",
    num_workers: int | None = None,
    start_method: str | None = None,
    timeout: float | None = None,
    info_space: spaces.Dict | str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    **kwargs: Any,
) -> None:
    """What callers, `help` and type checkers see of a maker."""


@dataclass
class Options:
    """One call of a maker, as `make_vec` documents it. None stands for an omitted argument."""

    id: Any
    num_envs: int = 1
    vectorization_mode: Any = None
    vector_kwargs: dict[str, Any] | None = None
    wrappers: Sequence[Callable[[Any], Any]] | None = None
    env_kwargs: dict[str, Any] | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    # An env's constructor may take these names too.
    _: KW_ONLY
    device: Any = None
    output: str | None = None
    autoreset_mode: AutoresetMode | str | None = None
    copy: bool | None = None
    precision: str | None = None
    num_workers: int | None = None
    start_method: str | None = None
    timeout: float | None = None
    info_space: spaces.Dict | str | None = None

    @property
    def mode(self) -> str | None:
        mode = self.vectorization_mode
        name = getattr(mode, "value", mode)
        if name not in (None, *MODES):
            raise ValueError(f"vectorization_mode must be None or one of {MODES}, not {mode!r}")
        return None if name is None else str(name)

    def call_of(self, make: Callable[..., Envs]) -> Callable[[], Envs]:
        """This call again. Pickles store it, so it names only the public function."""
        given = {name: x for name, x in vars(self).items() if x is not None}
        id, for_env = given.pop("id"), given.pop("kwargs")
        return functools.partial(make, id, **given, **for_env)

    def complete(self, factory: EnvFactory) -> None:
        """Give the factory its wrappers and `env_kwargs`."""
        wrappers, env_kwargs = self.wrappers, self.env_kwargs or {}
        if callable(wrappers):
            raise TypeError(f"wrappers must be a list of wrappers. Write wrappers=[{wrappers!r}].")
        for name in env_kwargs.keys() & self.kwargs.keys():
            raise TypeError(f"`{name}` is given both as a keyword and in env_kwargs")
        check_unambiguous(self._keywords().keys() - env_kwargs.keys(), factory)
        if self.mode == "array" and not factory.is_array_env:
            raise ValueError('The "array" mode is for subclasses of vecgpu.ArrayEnv')
        factory.wrappers = list(wrappers or ())
        factory.kwargs.update(env_kwargs)

    def settings(self) -> Settings:
        """What an engine needs to know, checked."""
        given = self._keywords()
        _add_vector_kwargs(given, self.vector_kwargs or {})
        given["num_envs"] = _count(self.num_envs, self.id)
        given.setdefault("autoreset_mode", AutoresetMode.NEXT_STEP)
        for name, choices in _CHOICES.items():
            if name in given and given[name] not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {given[name]!r}")
        given["copy"] = bool(given.get("copy", True))
        timeout = given.get("timeout", math.inf)
        if not isinstance(timeout, numbers.Real) or not float(timeout) > 0:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        given["timeout"] = None if timeout == math.inf else float(timeout)
        if self.num_workers is not None:
            given["num_workers"] = checked_count("num_workers", self.num_workers)
        if given.get("info_space", "auto") != "auto":
            check_info_space(given["info_space"])
        is_exact = self.precision == "exact"
        if is_exact and (str(self.device).startswith("cuda") or self.output == "cupy"):
            raise ValueError(
                'precision="exact" needs the CPU, whose math library is the one that Python uses. '
                'Pass device="cpu", or precision="float64".'
            )
        given["placement"] = resolve_placement(self.device, self.output, allow_gpu=not is_exact)
        return Settings(**{x.name: given[x.name] for x in fields(Settings) if x.name in given})

    def _keywords(self) -> dict[str, Any]:
        given = {x.name: getattr(self, x.name) for x in fields(self) if x.kw_only}
        given["autoreset_mode"] = _autoreset_mode(self.autoreset_mode)
        return {name: x for name, x in given.items() if x is not None}


OPTION_NAMES = {x.name for x in fields(Options)} - {"kwargs"}


def _maker_with(
    model: Callable[Parameters, None],
) -> Callable[[Callable[[Options], Envs]], Callable[Parameters, Envs]]:
    def decorate(make: Callable[[Options], Envs]) -> Callable[Parameters, Envs]:
        @functools.wraps(make)
        def public(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Envs:
            return make(Options(**signature.bind(*args, **kwargs).arguments))

        returned = make.__annotations__["return"]
        signature = inspect.signature(model).replace(return_annotation=returned)
        vars(public)["__signature__"] = signature
        public.__module__ = "vecgpu"  # where stored pickles look for it
        return public

    return decorate


# Turns a function of `Options` into a public one, which has the parameters of `_signature`.
maker = _maker_with(_signature)


def check_unambiguous(ours: set[str], factory: EnvFactory) -> None:
    """`ours` are the keywords that vecgpu has taken, and that `env_kwargs` does not settle."""
    for name in ours and ours & factory.parameter_names():
        raise TypeError(
            f"`{name}` could be for vecgpu or for the env, whose constructor also takes it. "
            f'Say what the env gets with env_kwargs={{"{name}": ...}}.'
        )


def keywords_for_env(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Of a maker's keywords, those that `gymnasium.make` would take."""
    theirs = {name: value for name, value in keywords.items() if name not in OPTION_NAMES}
    return theirs | (keywords.get("env_kwargs") or {})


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


def _add_vector_kwargs(given: dict[str, Any], vector_kwargs: dict[str, Any]) -> None:
    for key, value in vector_kwargs.items():
        if key not in _VECTOR_KWARGS:
            raise TypeError(f"vector_kwargs has no `{key}`. It takes {list(_VECTOR_KWARGS)}.")
        name = "start_method" if key == "context" else key
        value = _autoreset_mode(value) if name == "autoreset_mode" else value
        if value is not None and given.setdefault(name, value) != value:
            raise ValueError(
                f"{name}={given[name]!r} disagrees with vector_kwargs[{key!r}]={value!r}"
            )
