"""How to construct each copy, from whatever `make_vec` was given as its id."""

from __future__ import annotations

import copy
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import gymnasium
import numpy as np
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from vecgpu.core.batch import leaves_of
from vecgpu.core.limits import check_host_memory, checked_count
from vecgpu.errors import HasAgentsError, PettingZooIdError, blame_copy
from vecgpu.factory.agent_count import wrapped_as_one_agent
from vecgpu.factory.layers import users_env
from vecgpu.factory.legacy import OldStyleEnv, create_modernised, is_old_style, modernised

# An env object with its spaces takes more than this.
LEAST_INSTANCE_BYTES = 2000
# `gymnasium.make` keeps these for itself.
MAKE_KEYWORDS = ("max_episode_steps", "disable_env_checker")
_PETTINGZOO_NAMESPACES = ("atari/", "butterfly/", "classic/", "mpe/", "sisl/", "vecgpu/")

Env = gymnasium.Env[Any, Any]
T = TypeVar("T")


@dataclass
class EnvFactory:
    """One of `spec` and `factories` is set. A single factory serves every copy."""

    spec: EnvSpec | None
    factories: Sequence[Callable[..., Env]]
    kwargs: dict[str, Any]
    wrappers: Sequence[Callable[[Env], Env]] = ()
    # Instances that exist already. A constructor may count its calls, so none is made twice.
    built: list[Env] = field(default_factory=list)
    # The index of the copy that `built` starts with.
    first: int = 0
    # What a constructor has raised.
    failure: Exception | None = field(default=None, init=False)
    # Gives the `built` instances back what an engine has taken from them.
    make_whole: Callable[[], None] | None = field(default=None, init=False, compare=False)
    _results: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def once(self, function: Callable[[EnvFactory], T]) -> T:
        """`function(self)`, kept for every engine that runs these instances."""
        if function not in self._results:
            self._results[function] = function(self)
        result: T = self._results[function]
        return result

    @property
    def creators(self) -> list[Any]:
        """The user's own callables that construct the env."""
        if self.spec is None:
            return list(self.factories)
        return [load(self.spec.entry_point)] if self.spec.entry_point else []

    @property
    def is_array_env(self) -> bool:
        return any(getattr(getattr(x, "func", x), "_is_array_env", False) for x in self.creators)

    def instances(self, count: int, then: Callable[[Env], object] | None = None) -> list[Env]:
        """`then` is given each new one."""
        while len(self.built) < count:
            index = self.first + len(self.built)
            try:
                self.built.append(self._build(index))
            except Exception as error:
                self.failure = error
                if index:  # what stops the very first is not about one copy
                    blame_copy(error, index)
                raise
            if then:
                then(self.built[-1])
        return self.built[:count]

    def all_instances(self, count: int, on_this_machine: int = 0) -> list[Env]:
        """One instance for each copy, unless the first shows that they cannot fit in memory."""
        if self.make_whole:
            self.make_whole()
            self.make_whole = None
        self.check_memory(count, on_this_machine)
        return self.instances(count)

    def check_memory(self, count: int, on_this_machine: int = 0, saved_bytes: int = 0) -> None:
        first = self.instances(1)[0]
        arrays = [x for x in vars(users_env(first)).values() if issubclass(type(x), np.ndarray)]
        second = vars(users_env(self.instances(min(count, 2))[-1])).values()
        others = [x for x in second if issubclass(type(x), np.ndarray)]
        own = sum(x.nbytes for x in arrays if not any(np.may_share_memory(x, y) for y in others))
        observation = sum(
            math.prod(x.shape) * x.dtype.itemsize for x in leaves_of(first.observation_space)
        )
        own = max(own - saved_bytes, 0)
        check_host_memory(on_this_machine or count, LEAST_INSTANCE_BYTES + own + observation)

    def close(self) -> None:
        while self.built:
            self.built.pop().close()

    def parameter_names(self) -> set[str]:
        names: set[str] = set()
        for creator in {id(creator): creator for creator in self.creators}.values():
            with suppress(ValueError):  # written in C
                names.update(inspect.signature(creator).parameters)
        return names

    def split_kwargs(self) -> tuple[dict[str, Any], int | None]:
        """Those for a constructor, and `max_episode_steps`."""
        own = {name: x for name, x in self.kwargs.items() if name not in MAKE_KEYWORDS}
        limit = self.kwargs.get("max_episode_steps")
        if limit is not None and self.factories and _requires_limit(self.factories[0]):
            own["max_episode_steps"] = limit
        return own, limit

    def _build(self, index: int) -> Env:
        if self.spec is not None:
            env = gymnasium.make(self._modern_spec(self.spec), **self.kwargs)
            if env.unwrapped.spec and not isinstance(env.unwrapped, OldStyleEnv):
                env.unwrapped.spec.entry_point = self.spec.entry_point
        else:
            kwargs, limit = self.split_kwargs()
            env = self.factories[index % len(self.factories)](**kwargs)
            if callable(getattr(env, "action_space", None)):
                raise HasAgentsError(f"{env} is a PettingZoo env. Use make_parallel_vec.")
            env = modernised(env)
            if limit not in (None, -1):
                env = gymnasium.wrappers.TimeLimit(env, limit)
        return self._wrapped(env) if index else wrapped_as_one_agent(env, self._wrapped)

    def _wrapped(self, env: Env) -> Env:
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def _modern_spec(self, spec: EnvSpec) -> EnvSpec:
        creator = spec.entry_point and load(spec.entry_point)
        # What a function returns shows only when it is called.
        is_function = inspect.isfunction(creator) and not hasattr(creator, "metadata")
        is_old = is_function or (isinstance(creator, type) and is_old_style(creator))
        return replace(spec, entry_point=partial(create_modernised, creator)) if is_old else spec


def load(entry_point: Any) -> Any:
    return entry_point if callable(entry_point) else registration.load_env_creator(entry_point)


def _requires_limit(creator: Any) -> bool:
    """A constructor that cannot do without `max_episode_steps`, as lbforaging's, gets it."""
    with suppress(ValueError, KeyError):  # written in C, or without that parameter
        parameter = inspect.signature(creator).parameters["max_episode_steps"]
        return parameter.default is parameter.empty
    return False


def with_checked_limit(kwargs: dict[str, Any]) -> dict[str, Any]:
    """A new dict, whose `max_episode_steps` is an int if it is given."""
    limit = kwargs.get("max_episode_steps")
    if limit in (None, -1) or (type(limit) is int and limit > 0):
        return dict(kwargs)
    return kwargs | {"max_episode_steps": checked_count("max_episode_steps", limit)}


def factories_in(id: Any, kinds: str) -> list[Callable[..., Any]]:
    """`kinds` lists, for the error, what an id may be."""
    factories = list(id) if isinstance(id, list | tuple) else [id]
    if not factories or not all(map(callable, factories)):
        raise TypeError(f"id must be {kinds}, or a list of those; not {id!r}")
    return factories


def _find_spec(id: str) -> EnvSpec:
    """`gymnasium.spec` takes neither "module:Id" nor an id without a version."""
    try:
        return registration._find_spec(id)
    except gymnasium.error.UnregisteredEnv:
        if not _is_pettingzoos(id.rpartition(":")[2]):
            raise
        raise PettingZooIdError(f"{id!r} is a PettingZoo id. Use make_parallel_vec.") from None


def _is_pettingzoos(id: str) -> bool:
    """Its own namespaces count even before anything has imported it."""
    pettingzoo: Any = sys.modules.get("pettingzoo")
    for kind in ("parallel", "aec") if pettingzoo else ():
        with suppress(pettingzoo.env_registry.exceptions.PettingZooRegistryError):
            return bool(pettingzoo.spec(kind, id))
    return id.startswith(_PETTINGZOO_NAMESPACES)


def env_factory_for(id: Any, kwargs: dict[str, Any]) -> EnvFactory:
    kwargs = with_checked_limit(kwargs)
    if isinstance(id, str | EnvSpec):
        spec = copy.deepcopy(_find_spec(id) if isinstance(id, str) else id)
        is_given = spec.entry_point and "max_episode_steps" in spec.kwargs
        if is_given and _requires_limit(creator := load(spec.entry_point)):
            limit = spec.kwargs.pop("max_episode_steps")
            spec.entry_point = partial(creator, max_episode_steps=limit)
        return EnvFactory(replace(spec, kwargs={}), (), {**spec.kwargs, **kwargs})
    if type(id) is getattr(sys.modules.get("pettingzoo"), "EnvSpec", None):
        raise HasAgentsError(f"{id.id!r} is a PettingZoo spec. Use make_parallel_vec.")
    kinds = "a Gymnasium id or EnvSpec, an env class, a function that returns a new env"
    return EnvFactory(None, factories_in(id, kinds), kwargs)
