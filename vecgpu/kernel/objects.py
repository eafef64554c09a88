"""Comparing, cloning and walking the Python objects that an env holds."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np

from vecgpu.compiler.values import MISSING, is_plain, same
from vecgpu.recipe import Env

_CONTAINERS = (list, tuple, set, frozenset, dict)


def is_atomic(thing: object) -> bool:
    return thing is MISSING or is_plain(thing) or isinstance(thing, ModuleType)


def parts_of(thing: Any) -> list[Any]:
    """What a data object directly holds."""
    if isinstance(thing, dict):
        return [*thing, *thing.values()]
    if isinstance(thing, _CONTAINERS):
        return list(thing)
    if isinstance(thing, np.ndarray):
        return list(thing.flat) if thing.dtype.hasobject else []
    if isinstance(thing, type | FunctionType | MethodType):
        return []
    return list(_fields(thing).values())


def mutables_in(*roots: Any) -> Iterator[Any]:
    """Every mutable object within, once for each reference to it. Envs are not entered."""
    pending, seen = list(roots), set()
    while pending:
        thing = pending.pop()
        if is_atomic(thing) or isinstance(thing, gymnasium.Env):
            continue
        if not isinstance(thing, tuple):
            yield thing
        if id(thing) not in seen:
            seen.add(id(thing))
            pending += parts_of(thing)


def owner_of_memory(thing: Any) -> Any:
    while isinstance(thing, np.ndarray) and thing.base is not None:
        thing = thing.base
    return thing


def equal(a: Any, b: Any, by_identity: Callable[[Any], bool] = lambda thing: False) -> bool:
    """Whether two objects hold the same data. If that cannot be told, they do not."""
    pending, seen = [(a, b)], set()
    while pending:
        x, y = pending.pop()
        if same(x, y) or (id(x), id(y)) in seen:
            continue
        seen.add((id(x), id(y)))
        if type(x) is not type(y) or by_identity(x) or by_identity(y):
            return False
        if isinstance(x, gymnasium.Env):
            continue  # each copy's reference to itself
        if isinstance(x, np.ndarray) and not x.dtype.hasobject:
            if (x.dtype, x.shape, x.tobytes()) != (y.dtype, y.shape, y.tobytes()):
                return False
            continue
        left, right = _comparable_parts(x), _comparable_parts(y)
        if left is None or right is None:
            if (
                not (is_plain(x) or isinstance(x, set))
                or isinstance(x, float | np.floating)
                or x != y
            ):
                return False
        elif len(left) != len(right):
            return False
        else:
            pending += zip(left, right, strict=True)
    return True


def _comparable_parts(thing: Any) -> list[Any] | None:
    if isinstance(thing, list | tuple | dict | np.ndarray):
        return parts_of(thing)
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or () if cell != CellType()]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *cells]
    fields = {} if is_atomic(thing) else _fields(thing)
    return [*fields, *fields.values()] if fields else None


def _fields(thing: Any) -> dict[str, Any]:
    fields = dict(getattr(thing, "__dict__", {}))
    for cls in type(thing).__mro__:
        slots = vars(cls).get("__slots__", ())
        fields |= {
            name: getattr(thing, name, MISSING)
            for name in ([slots] if isinstance(slots, str) else slots)
            if not name.startswith("__")
        }
    if isinstance(thing, gymnasium.Space):
        fields.pop("_np_random", None)  # kernels never draw from it
    return fields


def layers(env: Env) -> list[Env]:
    """The wrappers from the outside in, then the env."""
    found = [env]
    while isinstance(found[-1], gymnasium.Wrapper):
        found.append(found[-1].env)
    return found


def clone(thing: Any, memo: dict[int, Any]) -> Any:
    """A deep copy. What cannot be copied, such as a window or a lock, is shared."""
    try:
        return copy.deepcopy(thing, memo)
    except Exception:
        return thing


def attributes_of(env: Env) -> dict[str, Any]:
    """What an env holds, without its spec: that is large, and nothing changes it."""
    return {name: value for name, value in vars(env).items() if name != "spec"}


def clone_env(env: Env, shared: dict[int, Any]) -> Env:
    """A copy that runs no constructor, and keeps the objects in `shared` shared."""
    originals = layers(env)
    twins = [object.__new__(type(layer)) for layer in originals]
    memo = {**shared, **{id(old): new for old, new in zip(originals, twins, strict=True)}}
    _clone_functions(list(attributes_of(originals[-1]).values()), memo)
    for original, twin in zip(originals, twins, strict=True):
        for name, value in vars(original).items():
            # A spec is large, and nothing changes it.
            vars(twin)[name] = value if name == "spec" or is_atomic(value) else clone(value, memo)
    return twins[0]


def _holds_objects(function: FunctionType) -> bool:
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return bool(function.__closure__) or not is_plain(defaults)


def _clone_functions(roots: list[Any], memo: dict[int, Any]) -> None:
    """`deepcopy` shares functions, but a lambda from `__init__` must see the new `self`."""
    functions: list[FunctionType] = []
    cells: list[CellType] = []
    seen = set()
    while roots:
        found, roots = list(mutables_in(*roots)), []
        for old in found:
            if id(old) in memo or id(old) in seen:
                continue
            seen.add(id(old))
            if isinstance(old, functools.partial):
                roots += [old.func, *old.args, *old.keywords.values()]
            if not isinstance(old, FunctionType) or not _holds_objects(old):
                continue
            for cell in old.__closure__ or ():
                if id(cell) not in memo and cell != CellType():
                    memo[id(cell)] = CellType()
                    cells.append(cell)
                    roots.append(cell.cell_contents)
            closure = tuple(memo.get(id(cell), cell) for cell in old.__closure__ or ())
            memo[id(old)] = FunctionType(old.__code__, old.__globals__, old.__name__, None, closure)
            functions.append(old)
    for cell in cells:
        memo[id(cell)].cell_contents = clone(cell.cell_contents, memo)
    for old in functions:
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            setattr(memo[id(old)], name, clone(getattr(old, name), memo))
