"""The attributes and methods of the envs behind chosen rows, as SB3 reaches for them."""

from __future__ import annotations

from functools import partial
from typing import Any

from . import _sb3_each_copy as each
from ._rows import Rows


def attributes_of(rows: Rows) -> OfCopies | OfArrayEnv:
    envs = rows.envs.unwrapped
    is_array_env = envs.vectorization_mode == "array"
    return OfArrayEnv(envs, rows.rows_per_world) if is_array_env else OfCopies(envs)


class OfCopies:
    """Each copy is an env object, except within a vector entry point, which shows none."""

    def __init__(self, envs: Any) -> None:
        self._apply = envs.apply
        self._is_opaque = envs.vectorization_mode == "vector_entry_point"

    def has(self, name: str) -> bool:
        return not self._is_opaque and all(self._apply(partial(each.has_attribute, name=name)))

    def get(self, name: str, rows: list[int]) -> list[Any]:
        return list(self._apply(partial(each.get_attribute, name=name), rows))

    def set(self, name: str, value: Any, rows: list[int]) -> None:
        self._apply(partial(each.set_attribute, name=name, value=value), rows)

    def call(self, name: str, args: Any, kwargs: Any, rows: list[int]) -> list[Any]:
        call = partial(each.call_method, name=name, args=args, kwargs=kwargs)
        return list(self._apply(call, rows))

    def are_wrapped_in(self, wrappers: list[type], rows: list[int]) -> list[bool]:
        if self._is_opaque:
            return [False] * len(rows)
        # By name, since a worker would import a class's module, and with SB3's comes torch.
        names = {(cls.__module__, cls.__qualname__) for cls in wrappers}
        return list(self._apply(partial(each.is_wrapped, names=names), rows))


class OfArrayEnv:
    """A name in the state has a value for each copy. Any other is the one env object's."""

    def __init__(self, envs: Any, rows_per_world: int) -> None:
        self._envs, self._per_world = envs, rows_per_world

    def has(self, name: str) -> bool:
        try:
            self.get(name, [])
        except AttributeError:
            return False
        return True

    def get(self, name: str, rows: list[int]) -> list[Any]:
        if name in self._envs.state_arrays:
            return self.call(name, (), {}, rows)
        return self.call("__getattribute__", (name,), {}, rows)  # `get_attr` would call a method

    def set(self, name: str, value: Any, rows: list[int]) -> None:
        worlds = {row // self._per_world for row in rows}
        old = enumerate(self.get(name, list(range(self._envs.num_envs))))
        self._envs.set_attr(name, [value if i // self._per_world in worlds else x for i, x in old])

    def call(self, name: str, args: Any, kwargs: Any, rows: list[int]) -> list[Any]:
        results = self._envs.call(name, *args, **kwargs)
        return [results[row] for row in rows]

    def are_wrapped_in(self, wrappers: list[type], rows: list[int]) -> list[bool]:
        return [False] * len(rows)
