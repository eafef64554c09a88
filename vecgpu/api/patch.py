"""`patch_gymnasium`: vecgpu for code that calls `gymnasium.make_vec` itself."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from types import ModuleType
from typing import Any

from gymnasium.envs import registration
from gymnasium.vector import VectorEnv

from vecgpu.api.make import make_vec
from vecgpu.api.options import OPTION_NAMES
from vecgpu.core.contexts import set_to

_GYMNASIUMS_MAKE_VEC = registration.make_vec

_patches: list[Patch] = []
_is_making = ContextVar("is_making", default=False)


class Patch(AbstractContextManager["Patch"]):
    """In force until `undo`, or the end of its `with` block. Of several, the latest counts."""

    def __init__(self, defaults: dict[str, Any]) -> None:
        self._defaults = defaults

    def undo(self) -> None:
        if self in _patches:
            _patches.remove(self)
        if not _patches:
            _rebind(_patched_make_vec, _GYMNASIUMS_MAKE_VEC)

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch_gymnasium(**defaults: Any) -> Patch:
    """Make `gymnasium.make_vec` return vecgpu's envs, in this process.

    Trainers often hard-code "sync", so a call that asks for it is compiled where that keeps the
    env's behaviour, and runs in "sync" mode otherwise.

    Args:
        **defaults: Keywords of `vecgpu.make_vec`. What a call says takes precedence, except that
            a `vectorization_mode` given here replaces every call's.
    """
    if "id" in defaults:
        raise TypeError("patch_gymnasium takes no id: each call of gymnasium.make_vec has its own")
    _patches.append(Patch(defaults))
    _rebind(_GYMNASIUMS_MAKE_VEC, _patched_make_vec)
    return _patches[-1]


def _rebind(old: Callable[..., Any], new: Callable[..., Any]) -> None:
    """In Gymnasium, and wherever `from gymnasium import make_vec` has run."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
            if names.get("make_vec") is old:
                names["make_vec"] = new


def _patched_make_vec(*args: Any, **kwargs: Any) -> VectorEnv:
    # An env or vector entry point that makes a vector env of its own expects Gymnasium's.
    if not _patches or _is_making.get():
        return _GYMNASIUMS_MAKE_VEC(*args, **kwargs)
    call = inspect.signature(_GYMNASIUMS_MAKE_VEC).bind(*args, **kwargs).arguments
    with set_to(_is_making, True):
        return make_vec(**_arguments(call, _patches[-1]._defaults))


def _arguments(call: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `vecgpu.make_vec` for a call of Gymnasium's."""
    for_env = call.pop("kwargs", {})
    call = {name: value for name, value in call.items() if value is not None}
    arguments = defaults | call

    asked = call.get("vector_kwargs", {})
    settled = {*asked, *(["start_method"] if "context" in asked else [])}
    arguments = {name: value for name, value in arguments.items() if name not in settled}
    arguments["vector_kwargs"] = {**(defaults.get("vector_kwargs") or {}), **asked}

    # To Gymnasium, a `device` or a `timeout` is the env's.
    env_kwargs = arguments["env_kwargs"] = dict(defaults.get("env_kwargs") or {})
    for name, value in for_env.items():
        (env_kwargs if name in OPTION_NAMES or name in env_kwargs else arguments)[name] = value

    mode = call.get("vectorization_mode")
    if "vectorization_mode" in defaults:
        arguments["vectorization_mode"] = defaults["vectorization_mode"]
    elif getattr(mode, "value", mode) == "sync":
        id = call["id"]
        spec = registration._find_spec(id) if isinstance(id, str) else id
        if isinstance(spec, registration.EnvSpec) and spec.entry_point is not None:
            # A vector entry point has its own seeding, so it may not be the fallback.
            arguments |= {"id": replace(spec, vector_entry_point=None), "vectorization_mode": None}
    return arguments


_patched_make_vec.__wrapped__ = _GYMNASIUMS_MAKE_VEC  # type: ignore[attr-defined]
