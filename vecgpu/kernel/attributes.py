"""`get_attr` and `set_attr` straight on a kernel's columns: an instance for each copy is slow."""

from __future__ import annotations

import inspect
import warnings
from collections import Counter
from typing import Any

import numpy as np

from vecgpu.compiler.values.kinds import Handle, OwnedObject, Snapshot
from vecgpu.factory.layers import IN_WORLD, layers, users_env
from vecgpu.introspect import owned, pcg64
from vecgpu.introspect.clones import clone
from vecgpu.introspect.objects import is_atomic, mutables_in
from vecgpu.introspect.plain import MISSING, Dropped, InPython
from vecgpu.introspect.records import is_record
from vecgpu.kernel.host.copies import Copies
from vecgpu.kernel.host.write_backs import are_bare_arrays
from vecgpu.kernel.recompile import Recompiler
from vecgpu.kernel.router import Router


class Attributes:
    def __init__(self, copies: Copies, recompiler: Recompiler, router: Router) -> None:
        self._copies = copies
        self._recompiler = recompiler
        self._router = router

    def get(self, name: str) -> list[Any] | None:
        """Each copy's value, or None if only the copies' instances can give it."""
        field, kernel, copies = self._field_for(name), self._recompiler.kernel, self._copies
        if pending := self._router.pending.get(field):
            if not kernel.store.has_views:
                return pending.live
            self._router.settle()
            return self.get(name)
        if field in kernel.program.slots:
            return self.state(field)
        if not self._is_plain(field):
            return None
        values = [owned.get(copies.distinct[0], field)] * copies.num_envs
        for index, env in copies.own.items():
            values[index] = owned.get(env, field)
        return values

    def has_method(self, name: str) -> bool:
        """Whether the classes alone show that every copy has this attribute."""
        for layer in layers(self._copies.distinct[0]):
            found = getattr(type(layer), name, MISSING)
            if found is not MISSING or hasattr(type(layer), "__getattr__"):
                return inspect.isfunction(found) and layer in layers(self._copies.env)
        return False

    def set(self, name: str, values: list[Any]) -> bool:
        """Says whether it could do without the instances. If not, nothing has changed."""
        field, first = self._field_for(name), values[0]
        if field in self._recompiler.kernel.program.slots:
            return self._set_state(field, values)
        if not (_is_one(values) and _is_inert(first) and self._is_plain(field)):
            return False
        with self._router.in_python([0]):
            for env in self._copies.distinct:
                owned.put(env, field, first)
        return True

    def copied(self, name: str, values: list[Any]) -> list[Any]:
        """Under "kernel", copies share only an object that is given to all and is not written."""
        field, slots = self._field_for(name), self._recompiler.kernel.program.slots
        holds_state = any(f"{slot}.".startswith((f"{field}.", f"{field}[")) for slot in slots)
        if _is_one(values) and not holds_state:
            self._copies.share(values[:1])
            return values
        if _is_one(values) and len(values) > 1 and is_record(values[0]):
            warnings.warn(
                f"The env writes to `{name}`, so in a kernel each copy gets its own copy of this "
                'object. To share it, pass vectorization_mode="sync"; or give one for each copy.',
                stacklevel=4,
            )
        return [value if is_atomic(value) else clone(value, {}) for value in values]

    def state(self, field: str) -> list[Any] | None:
        kernel = self._recompiler.kernel
        values = kernel.store.read_values(field)
        if not are_bare_arrays(values):
            for value in values:
                if isinstance(value, InPython):
                    return None
                if isinstance(value, Dropped):
                    value.fail()
            if all(map(_is_inert, values)):
                return values
            parts = mutables_in(*values)
            has_objects = any(isinstance(x, OwnedObject | Snapshot | Handle) for x in parts)
            if has_objects or any(value is MISSING or callable(value) for value in values):
                return None
        if field in kernel.program.linked:
            return None
        if kernel.has_graphs:  # these cannot stay live
            for array in (x for x in mutables_in(*values) if isinstance(x, np.ndarray)):
                array.flags.writeable = False
        self._router.write_back_later(field, values)
        return values

    def _set_state(self, field: str, values: list[Any]) -> bool:
        recompiler, router = self._recompiler, self._router
        arrays = [x for x in values if type(x) is np.ndarray and x.flags.writeable]
        is_data = len(arrays) + sum(map(_is_inert, values)) == len(values)
        is_set = recompiler.is_running or owned.get(self._copies.env, field) is not MISSING
        stays_live = bool(arrays) and router.may_leave
        if stays_live and field not in recompiler.kernel.program.replaced and in_several(arrays):
            return False
        distinct = values[:1] if _is_one(values) else values
        if not (is_data and is_set and recompiler.write_state(field, distinct)):
            return False
        router.pending.pop(field, None)
        if stays_live:
            router.write_back_later(field, values)
        return True

    def _field_for(self, name: str) -> str:
        """The full name of the plain field that an attribute is; empty if Python has to look."""
        router = self._router
        # Once every copy is out, they stay so: more calls tend to follow.
        if router.envs and not (router.may_leave and router.has_all):
            router.settle()
        if router.envs:
            return ""
        env, slots = self._copies.distinct[0], self._recompiler.kernel.program.slots
        if (inner := users_env(env)) is not env.unwrapped:
            # One of PettingZoo's wrappers may answer to the name first, now or after a reset.
            *around, _ = env.pettingzoo_layers  # type: ignore[attr-defined]
            field = owned.name_of(IN_WORLD, name)
            is_hidden = any(x != field and x.endswith(f".{name}") for x in slots)
            is_hidden |= any(name in vars(x) or hasattr(type(x), name) for x in around)
            is_own = (name in vars(inner) or field in slots) and not hasattr(type(inner), name)
            return field if is_own and not is_hidden else ""
        paths = {id(layer): path for path, layer in owned.roots(env).items()}
        for layer in layers(env):
            field = owned.name_of(paths[id(layer)], name) if id(layer) in paths else ""
            if not name.isidentifier() or hasattr(getattr(type(layer), name, None), "__get__"):
                break
            if name in vars(layer) or hasattr(type(layer), name) or field in slots:
                return "" if field == pcg64.OWN else field
        return ""

    def _is_plain(self, field: str) -> bool:
        values = (owned.get(env, field) for env in self._copies.distinct)
        is_generator = field == "_np_random_seed"
        return bool(field) and not is_generator and all(map(_is_inert, values))


def in_several(values: list[Any]) -> list[Any]:
    """The objects that more than one copy is given."""
    if len(values) > 1 and _is_one(values):
        return [] if is_atomic(values[0]) else values[:1]
    found = [x for value in values for x in {id(x): x for x in mutables_in(value)}.values()]
    counts = Counter(map(id, found))
    return [thing for thing in found if counts[id(thing)] > 1]


def _is_one(values: list[Any]) -> bool:
    return all(value is values[0] for value in values)


def _is_inert(value: Any) -> bool:
    return value is not MISSING and is_atomic(value) and not callable(value)
