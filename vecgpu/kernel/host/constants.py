"""The attributes that a kernel took as fixed, kept to see whether Python code changes them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from vecgpu.compiler import Program
from vecgpu.factory.env_factory import Env
from vecgpu.introspect import owned
from vecgpu.introspect.clones import clone, clone_functions, clone_memory
from vecgpu.introspect.objects import equal, held_by, is_atomic
from vecgpu.introspect.plain import same
from vecgpu.introspect.records import is_pandas
from vecgpu.kernel.host.copies import Copies
from vecgpu.kernel.host.portable import Directory


class Constants:
    def __init__(self, program: Program, copies: Copies) -> None:
        self._copies = copies
        self._known = program.owned_objects
        # The copy that was compiled. The kept values go on referring to its owned objects.
        self._model = copies.directory(program.env, self._known)
        self.owned_objects = self._model.owned_objects
        memo = copies.shared | {id(thing): thing for thing in self._model.objects.values()}
        # A frame that shares its memory with the kept one is quick to compare.
        if any(map(is_pandas, program.constants.values())):
            clone_memory(list(held_by([program.env], copies.is_shared)), memo)
        self.values = {
            name: value if is_atomic(value) else clone(value, memo)
            for name, value in program.constants.items()
            if name not in program.slots
        }

    def changed(self, envs: list[Env]) -> list[str]:
        pairs = [(env, self._copies.directory(env, self._known)) for env in envs]
        return [name for name in self.values if not all(self._holds(name, *x) for x in pairs)]

    def unchanged(self, envs: list[Env]) -> set[str]:
        return self.values.keys() - self.changed(envs)

    def restore(self, env: Env, except_for: Collection[str] = ()) -> None:
        """An object is read before its fields, so it is put back before they are."""
        own = self._copies.directory(env, self._known)
        for name, value in self.values.items():
            if name in except_for or self._holds(name, env, own):
                continue
            memo: dict[int, Any] = dict(self._copies.shared)
            memo |= {id(self._model.objects[at]): thing for at, thing in own.objects.items()}
            clone_functions([value], memo)
            owned.put(env, name, clone(value, memo))
            own = self._copies.directory(env, self._known)

    def _holds(self, name: str, env: Env, own: Directory) -> bool:
        value, found = self.values[name], owned.get(env, name)
        return same(value, found) or equal(
            value, found, self._copies.is_shared, (self._model.owned_objects, own.owned_objects)
        )
