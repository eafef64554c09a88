"""Walking and comparing the Python objects that an env holds."""

from __future__ import annotations

import functools
import random
from collections import OrderedDict, deque
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np

from vecgpu.introspect import frames
from vecgpu.introspect.plain import MISSING, ComparedByValue, is_plain, is_time, same
from vecgpu.introspect.records import fields_of, is_pandas, is_record

_SEQUENCES = (list, tuple, deque)
_COLLECTIONS = (*_SEQUENCES, set, frozenset)
# Up to here, comparing the elements is quicker than asking where they are.
_SMALL_ARRAY = 2048
WRAPPERS = (functools.partial, MethodType, staticmethod, classmethod, property)


def is_atomic(thing: object) -> bool:
    return thing is MISSING or is_plain(thing) or isinstance(thing, ModuleType) or is_time(thing)


def parts_of(thing: Any) -> list[Any]:
    """What a data object directly holds."""
    kind = type(thing)
    # A subclass's own methods could do anything.
    if issubclass(kind, dict):
        base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        return [*base.keys(thing), *base.values(thing)]
    if issubclass(kind, _COLLECTIONS):
        base = kind if kind in _COLLECTIONS else next(x for x in kind.__mro__ if x in _COLLECTIONS)
        return list(base.__iter__(thing))
    if isinstance(thing, np.ndarray):
        return list(thing.flat) if thing.dtype.hasobject else []
    if isinstance(thing, type | FunctionType | MethodType) or is_pandas(thing):
        return []
    return list(_fields(thing).values())


def _bound_into(thing: Any) -> list[Any] | None:
    """What a callable carries with it."""
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, BuiltinMethodType) and isinstance(thing.__self__, random.Random):
        return [thing.__name__, thing.__self__]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, FunctionType):
        return [thing.__defaults__, thing.__kwdefaults__, *closure_of(thing)]
    return None


def wrapped_by(thing: Any) -> list[tuple[str | int, Any]]:
    """What a partial, a method or a descriptor leads to. Snapshots store the labels."""
    if isinstance(thing, functools.partial):
        return [("func", thing.func), *enumerate(thing.args), *thing.keywords.items()]
    return [(x, getattr(thing, x, None)) for x in ("__func__", "__self__", "fget", "fset")]


def cells_of(function: FunctionType) -> list[CellType]:
    """Those of its closure that hold something."""
    return [cell for cell in function.__closure__ or () if cell != CellType()]


def closure_of(function: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in cells_of(function)]


def defaults_of(function: FunctionType) -> tuple[Any, ...]:
    return (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())


def mutables_in(*roots: Any) -> Iterator[Any]:
    """Every mutable object within, once for each reference to it. Envs are not entered."""
    return walk(roots, parts_of, lambda thing: isinstance(thing, gymnasium.Env))


def held_by(
    roots: Iterable[Any],
    skips: Callable[[Any], bool] = lambda thing: False,
    ends: Container[int] = (),
) -> Iterator[Any]:
    """The same, through envs and callables too, except for those whose ids are in `ends`."""

    def parts(thing: Any) -> list[Any]:
        is_end = id(thing) in ends and (callable(thing) or isinstance(thing, gymnasium.Env))
        return [] if is_end else _bound_into(thing) or parts_of(thing)

    return walk(roots, parts, skips)


def walk(
    roots: Iterable[Any], parts: Callable[[Any], list[Any]], skips: Callable[[Any], bool]
) -> Iterator[Any]:
    """Every mutable object that `parts` leads to, once for each reference to it."""
    pending, seen = list(roots), set()
    while pending:
        thing = pending.pop()
        if is_atomic(thing) or skips(thing):
            continue
        if not isinstance(thing, tuple):
            yield thing
        if id(thing) not in seen:
            seen.add(id(thing))
            pending += parts(thing)


def owner_of_memory(thing: Any) -> Any:
    """What a view is a view of, or the bit generator that holds a generator's state."""
    if isinstance(thing, np.random.Generator | np.random.RandomState):
        return thing._bit_generator  # type: ignore[union-attr]
    while isinstance(thing, np.ndarray) and thing.base is not None:
        thing = thing.base.obj if isinstance(thing.base, memoryview) else thing.base
    return thing


def as_view(thing: Any) -> tuple[Any, ...] | None:
    """If it is a view of an array, the arguments with which `np.ndarray` makes it again."""
    base = thing.base if type(thing) is np.ndarray else None
    if type(base) is not np.ndarray or not base.flags.forc or base.dtype.hasobject:
        return None
    return thing.shape, thing.dtype, base, thing.ctypes.data - base.ctypes.data, thing.strides


def place_of(thing: Any) -> Hashable:
    """Equal for one object, and for views of the same elements."""
    if isinstance(thing, np.ndarray):
        return thing.ctypes.data, thing.shape, thing.strides, thing.dtype
    return id(thing)


def with_owners(things: Iterable[Any]) -> dict[int, Any]:
    """These and the owners of their memory, by id."""
    return {id(x): x for thing in things for x in (thing, owner_of_memory(thing))}


def has_finalizer(thing: object) -> bool:
    return any(type(vars(base).get("__del__")) is FunctionType for base in type(thing).__mro__)


def is_read_only(thing: object) -> bool:
    return isinstance(thing, np.ndarray) and not thing.flags.writeable


def equal(
    a: Any,
    b: Any,
    by_identity: Callable[[Any], bool] = lambda thing: False,
    owned_objects: tuple[dict[int, Any], dict[int, Any]] = ({}, {}),
) -> bool:
    """Whether two objects hold the same data. If that cannot be told, they do not.

    `owned_objects` are those of each side, by id. They need only be in the same place.
    """
    pending, seen = [(a, b)], {}
    while pending:
        x, y = pending.pop()
        if same(x, y) or (id(x), id(y)) in seen:
            continue
        seen[id(x), id(y)] = x, y  # kept, or a temporary's id could be used again
        if type(x) is not type(y) or by_identity(x) or by_identity(y):
            return False
        if isinstance(x, ComparedByValue):  # so `same` has decided
            return False
        if id(x) in owned_objects[0] or id(y) in owned_objects[1]:
            if owned_objects[0].get(id(x)) != owned_objects[1].get(id(y)):
                return False
            continue
        is_large_view = (
            type(x) is np.ndarray
            and x.base is not None
            and (x.size > _SMALL_ARRAY or x.dtype.hasobject)
        )
        if is_large_view and place_of(x) == place_of(y):
            continue
        if is_pandas(x) and frames.is_shallow_copy(x, y):
            continue
        if isinstance(x, np.ndarray) and not x.dtype.hasobject:
            if not same_elements(x, y):
                return False
            continue
        left, right = _comparable_parts(x), _comparable_parts(y)
        if left is None or right is None:
            has_equality = is_plain(x) or isinstance(x, set)
            if not has_equality or isinstance(x, float | np.floating) or x != y:
                return False
        elif len(left) != len(right):
            return False
        else:
            pending += zip(left, right, strict=True)
    return True


def same_elements(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    """Bit for bit, with as few copies as will do."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    a, b = (a.T, b.T) if b.flags.f_contiguous else (a, b)
    return a.tobytes().startswith(b if b.flags.c_contiguous else b.tobytes())  # type: ignore[arg-type]


def _comparable_parts(thing: Any) -> list[Any] | None:
    if isinstance(thing, (*_SEQUENCES, dict, np.ndarray)):
        maxlen = thing.maxlen if isinstance(thing, deque) else None
        return [maxlen, thing.shape if isinstance(thing, np.ndarray) else None, *parts_of(thing)]
    if (bound := _bound_into(thing)) is not None:
        return [getattr(thing, "__code__", None), *bound]
    if type(thing) is np.random.Generator:
        return [thing.bit_generator.state]
    if type(thing) is random.Random:
        return [np.array(thing.getstate()[1]), vars(thing)]
    if is_pandas(thing):
        return frames.comparable_parts(thing)
    fields = {} if is_atomic(thing) else _fields(thing)
    return [*fields, *fields.values()] if fields or is_record(thing) else None


def _fields(thing: Any) -> dict[str, Any]:
    fields = fields_of(thing)
    if isinstance(thing, gymnasium.Space):
        fields.pop("_np_random", None)  # kernels never draw from it
    return fields
