"""Comparing, cloning and walking the Python objects that an env holds."""

from __future__ import annotations

import copy
import functools
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np

from vecgpu.compiler.records import BOOKKEEPING, fields_of, is_pandas, is_record
from vecgpu.compiler.residents import layers
from vecgpu.compiler.values import MISSING, is_plain, same
from vecgpu.compiler.watches import bytes_of
from vecgpu.recipe import Env

_SEQUENCES = (list, tuple, deque)


def is_atomic(thing: object) -> bool:
    return thing is MISSING or is_plain(thing) or isinstance(thing, ModuleType)


def parts_of(thing: Any) -> list[Any]:
    """What a data object directly holds."""
    if isinstance(thing, dict):
        return [*thing, *thing.values()]
    if isinstance(thing, (*_SEQUENCES, set, frozenset)):
        return list(thing)
    if isinstance(thing, np.ndarray):
        return list(thing.flat) if thing.dtype.hasobject else []
    if isinstance(thing, type | FunctionType | MethodType) or is_pandas(thing):
        return []
    return list(_fields(thing).values())


def _bound_into(thing: Any) -> list[Any] | None:
    """What a callable carries with it."""
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or () if cell != CellType()]
        return [thing.__defaults__, thing.__kwdefaults__, *cells]
    return None


def mutables_in(*roots: Any) -> Iterator[Any]:
    """Every mutable object within, once for each reference to it. Envs are not entered."""
    return _walk(roots, parts_of, lambda thing: isinstance(thing, gymnasium.Env))


def held_by(
    roots: Iterable[Any],
    skips: Callable[[Any], bool] = lambda thing: False,
    ends: Container[int] = (),
) -> Iterator[Any]:
    """The same, through envs and callables too, except for those whose ids are in `ends`."""

    def parts(thing: Any) -> list[Any]:
        is_end = id(thing) in ends and (callable(thing) or isinstance(thing, gymnasium.Env))
        return [] if is_end else _bound_into(thing) or parts_of(thing)

    return _walk(roots, parts, skips)


def _walk(
    roots: Iterable[Any], parts: Callable[[Any], list[Any]], skips: Callable[[Any], bool]
) -> Iterator[Any]:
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
    while isinstance(thing, np.ndarray) and thing.base is not None:
        thing = thing.base
    return thing


def equal(
    a: Any,
    b: Any,
    by_identity: Callable[[Any], bool] = lambda thing: False,
    residents: tuple[dict[int, Any], dict[int, Any]] = ({}, {}),
) -> bool:
    """Whether two objects hold the same data. If that cannot be told, they do not.

    `residents` are those of each side, by id. They need only be in the same place.
    """
    pending, seen = [(a, b)], {}
    while pending:
        x, y = pending.pop()
        if same(x, y) or (id(x), id(y)) in seen:
            continue
        seen[id(x), id(y)] = x, y  # kept, or a temporary's id could be used again
        if type(x) is not type(y) or by_identity(x) or by_identity(y):
            return False
        if id(x) in residents[0] or id(y) in residents[1]:
            if residents[0].get(id(x)) != residents[1].get(id(y)):
                return False
            continue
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
    if isinstance(thing, (*_SEQUENCES, dict, np.ndarray)):
        return [getattr(thing, "maxlen", None), getattr(thing, "shape", None), *parts_of(thing)]
    if (bound := _bound_into(thing)) is not None:
        return [getattr(thing, "__code__", None), *bound]
    if type(thing) is np.random.Generator:
        return [thing.bit_generator.state]
    if is_pandas(thing):
        return [bytes_of(thing, None)]
    fields = {} if is_atomic(thing) else _fields(thing)
    return [*fields, *fields.values()] if fields or is_record(thing) else None


def _fields(thing: Any) -> dict[str, Any]:
    fields = fields_of(thing)
    if isinstance(thing, gymnasium.Space):
        fields.pop("_np_random", None)  # kernels never draw from it
    return fields


def clone(thing: Any, memo: dict[int, Any]) -> Any:
    """A deep copy. What cannot be copied, such as a window or a lock, is shared."""
    try:
        return copy.deepcopy(thing, memo)
    except Exception:
        return thing


def clone_env(env: Env, shared: dict[int, Any]) -> Env:
    """A copy that runs no constructor, and keeps the objects in `shared` shared."""
    own = set(map(id, layers(env)))
    inner = list(held_by([env], lambda thing: id(thing) in shared and id(thing) not in own))
    originals = {id(x): x for x in inner if isinstance(x, gymnasium.Env)}
    # Not by `deepcopy`: an env may pickle as its constructor's arguments.
    memo = shared | {key: object.__new__(type(old)) for key, old in originals.items()}
    _clone_views(inner, memo)
    clone_functions([x for old in originals.values() for x in fields_of(old).values()], memo)
    for key, original in originals.items():
        for name, value in vars(original).items():
            is_kept = name in BOOKKEEPING or is_atomic(value)
            vars(memo[key])[name] = value if is_kept else clone(value, memo)
    twin: Env = memo[id(env)]
    return twin


def _clone_views(things: list[Any], memo: dict[int, Any]) -> None:
    """`deepcopy` would give a view memory of its own."""
    bases = Counter(id(owner_of_memory(x)) for x in things if type(x) is np.ndarray)
    for view in things:
        base = view.base if type(view) is np.ndarray else None
        if type(base) is not np.ndarray or not base.flags.forc or base.dtype.hasobject:
            continue
        if bases[id(base)] > 1 and id(view) not in memo:
            offset = view.ctypes.data - base.ctypes.data
            twin = np.ndarray(view.shape, view.dtype, clone(base, memo), offset, view.strides)
            memo[id(view)] = twin


def _holds_objects(function: FunctionType) -> bool:
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return bool(function.__closure__) or not is_plain(defaults)


def clone_functions(roots: list[Any], memo: dict[int, Any]) -> None:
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
