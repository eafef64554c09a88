"""Tells by reference counts whether the caller holds a part of an env.

`get_attr`, `call`, `apply` and `set_attr` can all leave the caller and an env with one object.
Only Python can keep that live, so it matters whether the caller has let go of it since.
"""

from __future__ import annotations

import gc
import logging
import sys
from collections import Counter
from collections.abc import Container, Iterable
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from vecgpu.factory.env_factory import Env
from vecgpu.introspect import frames, space_caches
from vecgpu.introspect.objects import held_by, is_atomic, owner_of_memory, parts_of, with_owners
from vecgpu.introspect.plain import ATOMS
from vecgpu.introspect.records import is_pandas

_NOT_COUNTED = (type, ModuleType, np.generic)


def outside_references(
    roots: list[Any], ends: Container[int], enters_descriptions: bool = False
) -> dict[int, int]:
    """By id, the objects within `roots` to which others refer as well, and how often."""
    return _surplus(*reached_from(roots, ends, enters_descriptions))


def _surplus(things: dict[int, Any], inside: Counter[int]) -> dict[int, int]:
    # One reference is the dict's, and one the argument.
    counts = {key: sys.getrefcount(things[key]) - inside[key] - 2 for key in things}
    return {key: count for key, count in counts.items() if count > 0 and not is_atomic(things[key])}


def drop_unreachable(things: dict[int, Any]) -> None:
    """Remove those to which only this dict refers. A container is best listed before its items."""
    for key in list(things):
        if sys.getrefcount(things[key]) <= 2:
            del things[key]


def reached_from(
    roots: list[Any], ends: Container[int], enters_descriptions: bool = False
) -> tuple[dict[int, Any], Counter[int]]:
    """What some containers lead to, by id, and how often they and those refer to each.

    Each item of theirs is one copy's. What two copies reach, the second refers to from outside.
    The descriptions are spaces, specs and frames, whose insides no other holder can change.
    """
    things: dict[int, Any] = {}
    owners: dict[int, int] = {}
    inside, pending = Counter[int](), [(root, 0) for root in roots]
    left_out = _NOT_COUNTED if enters_descriptions else (*_NOT_COUNTED, EnvSpec)
    while pending:
        thing, owner = pending.pop()
        for part in _referents(thing):
            if type(part) in ATOMS or (key := id(part)) in ends:
                continue
            is_own = owners.setdefault(key, owner or key) == (owner or key)
            # Rows of one array have their base in common, and nothing else.
            inside[key] += is_own or type(thing) is np.ndarray or callable(part)
            if key not in things and not isinstance(part, left_out):
                things[key] = part
                if enters_descriptions or not (isinstance(part, Space) or _copies_on_write(part)):
                    pending.append((part, owner or key))
    return things, inside


def held_elsewhere(envs: Iterable[Env], known: dict[int, Any]) -> dict[int, Any]:
    """The objects in each env that others hold too, by id, and that are not `known` to be.

    This needs no second instance to compare with, and no name in the code.
    """
    suspects = [env for env in envs if _held_elsewhere(env, known)]
    if suspects:
        gc.collect()  # the other holder may be the constructor's garbage
    return {key: x for env in suspects for key, x in _held_elsewhere(env, known).items()}


def _held_elsewhere(env: Env, known: dict[int, Any]) -> dict[int, Any]:
    ends = known.keys() - {id(env)} if id(env) in known else known
    things, inside = reached_from([[env]], ends, enters_descriptions=True)
    outside = [things[key] for key in _surplus(things, inside)]
    if not outside:
        return {}
    own = {id(owner_of_memory(x)) for x in held_by([env], lambda x: id(x) in ends)} - known.keys()
    reached = held_by(outside, _is_held_by_vecgpu, known)
    return with_owners(x for x in reached if id(owner_of_memory(x)) in own)


def _copies_on_write(thing: Any) -> bool:
    return is_pandas(thing) and frames.copies_on_write()


def _referents(thing: Any) -> list[Any]:
    if isinstance(thing, np.ndarray):  # the collector does not look into these
        return [thing.base, *parts_of(thing)]
    if isinstance(thing, FunctionType):
        return [thing.__closure__, thing.__defaults__, thing.__kwdefaults__]
    if isinstance(thing, FrameType | logging.Logger):
        return []
    found = gc.get_referents(thing)
    return found if type(thing) in (list, dict, tuple) else [*found, *space_caches.held_for(thing)]


def _is_held_by_vecgpu(thing: Any) -> bool:
    """An env, of Gymnasium or of PettingZoo, or a space."""
    is_env = hasattr(type(thing), "step") and hasattr(type(thing), "reset")
    return is_env or isinstance(thing, Space)
