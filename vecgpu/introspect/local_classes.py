"""Classes that a function defines anew for every copy, as SuperSuit's wrappers do.

A kernel has one class at each place. Where the copies' classes are the same code over the same
constants, and hold no data, they all take the first copy's.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import Any

from vecgpu.factory.env_factory import Env
from vecgpu.introspect import owned
from vecgpu.introspect.bytecode import uses_of
from vecgpu.introspect.objects import cells_of, closure_of, defaults_of, held_by, parts_of
from vecgpu.introspect.plain import is_plain, same
from vecgpu.introspect.records import fields_of, set_field


def merge_local_classes(envs: Sequence[Env]) -> None:
    model, *others = envs
    classes = owned.find_owned(model, lambda thing: False, ())
    roots = owned.roots(model)
    local = {x: cls for x, cls in classes.items() if x not in roots and _is_only_code(cls)}
    for env in others if local else ():
        things = {path: owned.locate(env, path) for path in classes}
        for old, new in {type(things[path]): cls for path, cls in local.items()}.items():
            if old is not new and _are_alike(old, new):
                _replace(env, list(things.values()), old, new)


def _members(cls: type) -> dict[str, Any]:
    return {name: x for name, x in vars(cls).items() if name not in ("__dict__", "__weakref__")}


def _is_only_code(cls: type) -> bool:
    if "<locals>" not in cls.__qualname__ or type(cls) is not type or cls.__subclasses__():
        return False
    for name, member in _members(cls).items():
        if type(member) is FunctionType:
            uses = uses_of(member.__code__)
            if uses.operands("STORE_DEREF") or uses.mentions("type", "__class__") or vars(member):
                return False
        elif not (name.startswith("__") and is_plain(member)):
            return False
    return True


def _are_alike(one: type, other: type) -> bool:
    def parts(cls: type) -> list[Any]:
        found: list[Any] = [cls.__qualname__, cls.__bases__]
        for name, x in _members(cls).items():
            if type(x) is FunctionType:
                bound = tuple(None if y is cls else y for y in (*closure_of(x), *defaults_of(x)))
                found += name, x.__code__, x.__globals__, bound
            else:
                found += name, x
        return found

    ours, theirs = parts(one), parts(other)
    return _is_only_code(one) and len(ours) == len(theirs) and all(map(same, ours, theirs))


def _replace(env: Env, things: list[Any], old: type, new: type) -> None:
    """Only if these owned objects are the class's only instances, and its only holders."""
    places = set(map(id, things))
    cells = {id(x) for f in vars(old).values() if type(f) is FunctionType for x in cells_of(f)}
    for x in held_by([env]):
        is_function = type(x) is FunctionType
        parts = (*closure_of(x), *defaults_of(x)) if is_function else parts_of(x)
        if id(x) not in places and (type(x) is old or any(part is old for part in parts)):
            return
        if is_function and not cells.isdisjoint(map(id, cells_of(x))):
            return
    for thing in things:
        if type(thing) is old:
            object.__setattr__(thing, "__class__", new)
        for name in [name for name, value in fields_of(thing).items() if value is old]:
            set_field(thing, name, new)
