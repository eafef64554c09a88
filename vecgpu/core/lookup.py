"""A request for an env's attribute or method, as data, so that a kernel can answer it."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import gymnasium


class Lookup(NamedTuple):
    """Calling it on an env, of Gymnasium or of PettingZoo, gives Python's answer."""

    name: str
    # "either" is Gymnasium's `call`, which calls what it finds if that is callable.
    use: Literal["either", "call", "get", "has"]
    args: tuple[Any, ...] = ()
    kwargs: tuple[tuple[str, Any], ...] = ()

    def __call__(self, env: Any) -> Any:
        name, is_gymnasiums = self.name, isinstance(env, gymnasium.Env)
        if self.use == "has":
            return env.has_wrapper_attr(name) if is_gymnasiums else hasattr(holder(env, name), name)
        found = env.get_wrapper_attr(name) if is_gymnasiums else getattr(holder(env, name), name)
        is_called = self.use == "call" or (self.use == "either" and callable(found))
        return found(*self.args, **dict(self.kwargs)) if is_called else found


def holder(env: Any, name: str) -> Any:
    """The layer that has an attribute. PettingZoo's wrappers pass on some reads and no writes."""
    while name not in vars(env) and not hasattr(type(env), name) and env is not env.unwrapped:
        env = vars(env).get("env", env.unwrapped)
    return env
