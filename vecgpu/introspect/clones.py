"""Deep copies of envs and of what they hold, made without running any constructor."""

from __future__ import annotations

import copy
from collections import Counter
from types import CellType, FunctionType
from typing import Any

import gymnasium
import numpy as np

from vecgpu.factory.env_factory import Env
from vecgpu.factory.layers import layers
from vecgpu.introspect import frames
from vecgpu.introspect.objects import (
    as_view,
    cells_of,
    defaults_of,
    held_by,
    is_atomic,
    owner_of_memory,
)
from vecgpu.introspect.plain import is_plain
from vecgpu.introspect.records import BOOKKEEPING, fields_of, is_pandas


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
    clone_memory(inner, memo)
    clone_functions([x for old in originals.values() for x in fields_of(old).values()], memo)
    for key, original in originals.items():
        for name, value in vars(original).items():
            is_kept = name in BOOKKEEPING or is_atomic(value)
            vars(memo[key])[name] = value if is_kept else clone(value, memo)
    _keep_read_only(inner, memo)
    new: Env = memo[id(env)]
    return new


def clone_data(tables: dict[str, Any], memo: dict[int, Any]) -> dict[str, Any]:
    """Arrays and frames, which go on sharing memory with one another as they do now."""
    clone_memory(list(tables.values()), memo)
    new = {name: clone(table, memo) for name, table in tables.items()}
    _keep_read_only(list(tables.values()), memo)
    return new


def _keep_read_only(things: list[Any], memo: dict[int, Any]) -> None:
    for array in things:
        if type(array) is np.ndarray and not array.flags.writeable and id(array) in memo:
            memo[id(array)].flags.writeable = False


def clone_memory(things: list[Any], memo: dict[int, Any]) -> None:
    """Add the views and the frames among `things` to `memo`. Most frames need no new memory."""
    found = {id(x): x for x in things if is_pandas(x) and id(x) not in memo}
    viewed = _viewed(list(found.values()), things, memo) if found else []
    _clone_views([*things, *(x for data in viewed for x in frames.blocks_of(data))], memo)
    for data in viewed:
        # pandas' own deep copy would leave the views behind.
        make, arguments, state = data.__reduce_ex__(4)[:3]
        memo[id(data)] = new = make(*arguments)
        new.__setstate__(copy.deepcopy(state, memo))
    for key, data in found.items():
        is_shared = frames.can_share_memory(data, lambda x: id(owner_of_memory(x)) in memo)
        if key not in memo and is_shared:
            memo[key] = data.copy(deep=False)


def _viewed(data: list[Any], things: list[Any], memo: dict[int, Any]) -> list[Any]:
    """The frames that pandas writes to in place, and of which one of the arrays is a view."""
    arrays = {id(owner_of_memory(x)) for x in things if type(x) is np.ndarray} - memo.keys()
    owners = [{id(owner_of_memory(x)) for x in frames.blocks_of(one)} for one in data]
    counts = Counter(key for own in owners for key in own)
    return [
        one
        for one, own in zip(data, owners, strict=True)
        if not arrays.isdisjoint(own) and all(counts[key] == 1 and key not in memo for key in own)
    ]


def _clone_views(things: list[Any], memo: dict[int, Any]) -> None:
    """`deepcopy` would give a view memory of its own."""
    bases = Counter(id(owner_of_memory(x)) for x in things if type(x) is np.ndarray)
    for view in things:
        arguments = id(view) not in memo and as_view(view)
        if arguments and (bases[id(view.base)] > 1 or id(view.base) in memo):
            shape, dtype, base, *place = arguments
            memo[id(view)] = np.ndarray(shape, dtype, clone(base, memo), *place)


def _holds_objects(function: FunctionType) -> bool:
    return bool(function.__closure__) or not is_plain(defaults_of(function))


def clone_functions(roots: list[Any], memo: dict[int, Any]) -> None:
    """`deepcopy` shares functions, but a lambda from `__init__` must see the new `self`."""
    held = held_by(roots, lambda thing: id(thing) in memo or isinstance(thing, gymnasium.Env))
    functions = {id(x): x for x in held if isinstance(x, FunctionType) and _holds_objects(x)}
    cells = {id(x): x for old in functions.values() for x in cells_of(old) if id(x) not in memo}
    memo |= {key: CellType() for key in cells}
    for key, old in functions.items():
        closure = tuple(memo.get(id(cell), cell) for cell in old.__closure__ or ())
        memo[key] = FunctionType(old.__code__, old.__globals__, old.__name__, None, closure)
    for key, cell in cells.items():
        memo[key].cell_contents = clone(cell.cell_contents, memo)
    for key, old in functions.items():
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            setattr(memo[key], name, clone(getattr(old, name), memo))
