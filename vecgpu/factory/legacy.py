"""Envs written for older APIs: four-value steps, resets without a seed, gym's or rlpyt's spaces."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium import spaces, wrappers
from gymnasium.utils.step_api_compatibility import convert_to_terminated_truncated_step_api

from vecgpu.core.arrays import require
from vecgpu.core.batch import flatten
from vecgpu.factory.layers import BUILT_IN_WRAPPERS, layers


class OldStyleEnv(gymnasium.Env[Any, Any]):
    """Gymnasium's API over an object that has `reset`, `step` and the two spaces."""

    def __init__(self, old: Any) -> None:
        self.old = old
        self.observation_space, self.action_space = spaces_of(old)
        metadata = dict(getattr(old, "metadata", {}))
        self.metadata = {"render_modes": metadata.get("render.modes", []), **metadata}
        self.render_mode = getattr(old, "render_mode", None)
        self._takes = {name for name in ("seed", "options") if _accepts(old.reset, name)}
        self._has_composites = any(map(is_composite, (old.observation_space, old.action_space)))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        if options and "options" not in self._takes:
            raise TypeError(f"{type(self.old).__name__}.reset takes no options")
        if seed is not None and "seed" not in self._takes:
            self._seed(seed)
        given = {"seed": seed, "options": options}
        kwargs = {name: given[name] for name in self._takes if given[name] is not None}
        observation, info = reset_result(self.old.reset(**kwargs), self)
        return _as_dict(observation) if self._has_composites else observation, _as_dict(info)

    def step(self, action: Any) -> Any:
        if not self._has_composites:
            return step_result(self.old.step(action))
        observation, *rest = step_result(self.old.step(as_composite(self.old.action_space, action)))
        return _as_dict(observation), *rest

    def render(self) -> Any:
        takes_mode = self.render_mode and _accepts(self.old.render, "mode")
        return self.old.render(mode=self.render_mode) if takes_mode else self.old.render()

    def close(self) -> None:
        if hasattr(self.old, "close"):
            self.old.close()

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self.old, name) or hasattr(self, name)

    def get_wrapper_attr(self, name: str) -> Any:
        is_ours = name in ("reset", "step", "render", "observation_space", "action_space")
        return getattr(self if is_ours or not hasattr(self.old, name) else self.old, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if not force and not hasattr(self.old, name):
            return False
        holder = self.old
        while name not in getattr(holder, "__dict__", ()) and hasattr(
            getattr(holder, "env", None), name
        ):
            holder = holder.env  # an old wrapper passes reads on, but not writes
        setattr(holder, name, value)
        return True

    def _seed(self, seed: int) -> None:
        if callable(getattr(self.old, "seed", None)):
            self.old.seed(seed)
        elif isinstance(inspect.getattr_static(self.old, "np_random", None), property):
            self.old.np_random = gymnasium.utils.seeding.np_random(seed)[0]
        else:
            warnings.warn(
                f"{type(self.old).__name__} cannot be seeded: give it a `seed` method, or let "
                "its `reset` take a seed",
                stacklevel=2,
            )


class _Translator:
    """Stands in for a wrapper's `reset` or `step`. It stays only if the env's is old-style."""

    def __init__(self, wrapper: Any, name: str) -> None:
        self._wrapper, self._name = wrapper, name
        self._is_needed = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        wrapper, name, env = self._wrapper, self._name, self._wrapper.env
        method = getattr(env, name)

        @functools.wraps(method)
        def once(*args: Any, **kwargs: Any) -> Any:
            del vars(env)[name]  # the env's calls to itself expect its own style
            return self._translated(method(*args, **kwargs))

        vars(env).setdefault(name, once)
        try:
            result = getattr(type(wrapper), name)(wrapper, *args, **kwargs)
        finally:
            if vars(env).get(name) is once:  # the wrapper raised first
                del vars(env)[name]
        if not self._is_needed and vars(wrapper).get(name) is self:
            del vars(wrapper)[name]
        return result

    def _translated(self, result: Any) -> tuple[Any, ...]:
        is_step = self._name == "step"
        *values, info = step_result(result) if is_step else reset_result(result, self._wrapper.env)
        is_whole = isinstance(result, tuple) and len(result) == len(values) + 1
        self._is_needed |= not (is_whole and result[-1] is info and isinstance(info, dict))
        return *values, _as_dict(info)


def users_own(layer: Any) -> Any:
    """An env or wrapper itself, or the old-style env that it adapts."""
    return layer.old if isinstance(layer, OldStyleEnv) else layer


def translate_for_wrappers(env: Any) -> None:
    """Gymnasium's own choke on four values or `info=None`, which only a call brings to light."""
    _, *around = reversed(layers(env))
    # A wrapper of the user's may be there to do the translating.
    own = list(itertools.takewhile(lambda x: type(x) in BUILT_IN_WRAPPERS, around))
    if any(type(wrapper) is not wrappers.OrderEnforcing for wrapper in own):
        for name in ("reset", "step"):
            vars(own[0]).setdefault(name, _Translator(own[0], name))


def modernised(env: Any) -> gymnasium.Env[Any, Any]:
    parts = ("reset", "step", "observation_space", "action_space")
    if not all(hasattr(env, name) for name in parts):
        raise TypeError(
            f"The factory must return a gymnasium.Env, or an object with {parts}, not {env!r}"
        )
    pair = env.observation_space, env.action_space
    has_own_spaces = all(isinstance(space, spaces.Space) for space in pair)
    cls: Any = type(env)
    return env if has_own_spaces and not is_old_style(cls) else OldStyleEnv(env)


def create_modernised(creator: Any, /, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    return modernised(creator(**kwargs))


@functools.lru_cache(maxsize=256)
def is_old_style(cls: Any) -> bool:
    """As far as the class shows. Wrappers such as `TimeLimit` need to be told before it runs."""
    if not issubclass(cls, gymnasium.Env) or not (
        _accepts(cls.reset, "seed") and _accepts(cls.reset, "options")
    ):
        return True
    return inspect.isfunction(cls.step) and any(
        made.opname == "BUILD_TUPLE" and made.arg == 4 and returned.opname == "RETURN_VALUE"
        for made, returned in itertools.pairwise(dis.get_instructions(cls.step))
    )


def step_result(result: Any) -> tuple[Any, ...]:
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        found = (
            f"{len(result)} values" if isinstance(result, tuple | list) else type(result).__name__
        )
        raise TypeError(
            f"step must return (observation, reward, terminated, truncated, info), not {found}"
        )
    values = (*result[:-1], _as_dict(result[-1]))
    if len(values) == 5:
        return values
    observation, reward, done, info = values
    if hasattr(result[-1], "_asdict"):
        # rlpyt resets an env only at `traj_done`, and `timeout` is its word for a time limit.
        done = info.get("traj_done", done)
        if info.get("timeout"):
            return observation, reward, False, bool(done), info
    return tuple(
        convert_to_terminated_truncated_step_api((observation, reward, bool(done), dict(info)))
    )


def reset_result(result: Any, env: gymnasium.Env[Any, Any]) -> tuple[Any, Any]:
    """The observation and the info, from a `reset` that may return the first alone."""
    is_pair = isinstance(result, (tuple, list)) and len(result) == 2
    observation, info = result if is_pair else (result, None)  # rlpyt's tuples cannot be indexed
    if not is_pair or not (info is None or isinstance(info, (dict, Mapping))):
        if result is None:
            raise TypeError("reset must return (observation, info), not None")
        return result, None
    space = env.observation_space if info else None
    if isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict):
        try:
            flatten(space, observation, "")
        except ValueError:
            return result, None
    return observation, info


def _as_dict(info: Any) -> Any:
    if not hasattr(info, "_asdict"):
        return {} if info is None else info
    return {key: None if x is None else _as_dict(x) for key, x in info._asdict().items()}


def _accepts(function: Any, name: str) -> bool:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # written in C
        return True
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    inner = getattr(getattr(function, "__self__", None), "env", None)
    if takes_any and name not in parameters and hasattr(inner, function.__name__):
        return _accepts(getattr(inner, function.__name__), name)  # a wrapper passes it on
    return takes_any or name in parameters


def spaces_of(old: Any) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    """An env's observation space and action space."""
    pair = old.observation_space, old.action_space
    if all(isinstance(space, spaces.Space) for space in pair):
        return pair
    if all(_is_rlpyt(space, "IntBox", "FloatBox", "Composite") for space in pair):
        return _from_rlpyt(pair[0]), _from_rlpyt(pair[1])
    if not any(
        base.__module__.startswith("gym.") for space in pair for base in type(space).__mro__
    ):
        raise TypeError(f"The spaces must be Gymnasium's, gym's or rlpyt's, not {pair}")
    shim = require("shimmy", "Install it to use gym's spaces").GymV21CompatibilityV0(env=old)
    return shim.observation_space, shim.action_space


def is_composite(space: Any) -> bool:
    return _is_rlpyt(space, "Composite")


def _is_rlpyt(space: Any, *names: str) -> bool:
    return hasattr(space, "null_value") and any(x.__name__ in names for x in type(space).__mro__)


def _from_rlpyt(space: Any) -> spaces.Space[Any]:
    if is_composite(space):
        return spaces.Dict(list(zip(space.names, map(_from_rlpyt, space.spaces), strict=True)))
    if _is_rlpyt(space, "FloatBox"):
        return spaces.Box(space.low, space.high, dtype=space.dtype)
    if not _is_rlpyt(space, "IntBox"):
        raise TypeError(f"A Composite must hold IntBox, FloatBox and Composite, not {space!r}")
    # An IntBox excludes its upper bound.
    if shape := space.null_value().shape:
        return spaces.Box(space.low, space.high - 1, shape, space.dtype)
    return spaces.Discrete(space.high - space.low, start=space.low)


def as_composite(space: Any, action: Any) -> Any:
    """A dict of actions as the named tuple that a Composite space stands for."""
    if not is_composite(space):
        return action
    parts = zip(space.spaces, space.names, strict=True)
    return space.null_value()._make([as_composite(part, action[name]) for part, name in parts])
