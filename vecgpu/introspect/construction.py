"""What constructing an env implies: whether its copies are alike, and what the caller can reach."""

from __future__ import annotations

import gc
import logging
import sys
from collections import Counter
from collections.abc import Iterable
from types import FrameType, FunctionType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from vecgpu.factory.env_factory import Env, EnvFactory, load
from vecgpu.factory.layers import BUILT_IN_WRAPPERS, fused
from vecgpu.introspect.footprint import Footprint, footprint_of
from vecgpu.introspect.objects import (
    equal,
    has_finalizer,
    held_by,
    is_atomic,
    owner_of_memory,
    parts_of,
    with_owners,
)
from vecgpu.introspect.reach import Reach
from vecgpu.introspect.records import is_record


def reach_of(factory: EnvFactory, footprint: Footprint | None = None) -> Reach:
    # What a factory hands to `gymnasium.make` is in the spec of the env that it returned.
    spec = vars(factory.built[0].unwrapped).get("spec")
    entry_point = spec.entry_point if isinstance(spec, EnvSpec) else None
    # If its module is not imported, the env gave itself that spec.
    is_used = callable(entry_point) or str(entry_point).partition(":")[0] in sys.modules
    made = [load(entry_point)] if is_used else []
    makers = [*factory.creators, *made, *factory.wrappers]
    held = list(held_by(factory.built[:1]))
    classes = {type(x) for x in held if isinstance(x, gymnasium.Env) or is_record(x)}
    code = [*makers, *(base for cls in classes for base in cls.__mro__)]
    reach = Reach({str(getattr(x, "__module__", "")).partition(".")[0] for x in code}, footprint)
    reach.add(type(env.unwrapped) for env in factory.built)
    inner = [type(x) for x in held if isinstance(x, gymnasium.Env)]
    roots = [*makers, *factory.kwargs.values(), *inner]
    roots += [extra.kwargs for extra in (factory.spec.additional_wrappers if factory.spec else ())]
    reach.add(roots, allowed=[gymnasium.make, *BUILT_IN_WRAPPERS])
    return reach


def is_deterministic(factory: EnvFactory) -> bool:
    """Whether every construction is known to give the same env. This watches the second."""
    # Instances that are never constructed, or never used, would show in a `__del__`.
    if len(factory.built) != 1 or any(map(has_finalizer, held_by(factory.built))):
        return False
    reach = reach_of(factory)
    before = reach.snapshot()
    guarded = () if reach.is_understood else reach.codes
    footprint = footprint_of(lambda: factory.instances(2), guarded)
    if not footprint or not reach.covers(footprint):
        return False
    # If the path that one construction takes is deterministic, they all take it.
    if not reach.is_understood and not reach_of(factory, footprint).is_understood:
        return False
    first, second = map(fused, factory.instances(2))
    return (
        reach.is_unchanged(before)
        and first.unwrapped is not second.unwrapped
        and equal(first, second)
    )


def held_elsewhere(envs: Iterable[Env], known: dict[int, Any]) -> dict[int, Any]:
    """The objects in each env that others hold too, by id, and that are not `known` to be.

    This needs no second instance to compare with, and no name in the code.
    """
    suspects = [env for env in envs if _held_elsewhere(env, known)]
    if suspects:
        gc.collect()  # the other holder may be the constructor's garbage
    found: dict[int, Any] = {}
    for env in suspects:
        found |= _held_elsewhere(env, known)
    return found


def _held_elsewhere(env: Env, known: dict[int, Any]) -> dict[int, Any]:
    things, references = _contents(env, known)
    lone = object()
    things[id(lone)] = lone
    del lone
    counts = {key: sys.getrefcount(things[key]) - references[key] for key in things}
    # A lone object shows how many references the counting itself takes.
    _, unheld = counts.popitem()
    outside = [things[key] for key, count in counts.items() if count > unheld]
    own = {id(owner_of_memory(x)) for x in held_by([env], ends=known)} - known.keys()
    reached = held_by(outside, _is_held_by_vecgpu, known)
    return with_owners(x for x in reached if id(owner_of_memory(x)) in own)


def _contents(env: Env, known: dict[int, Any]) -> tuple[dict[int, Any], Counter[int]]:
    """All that an env leads to, by id, and how often those refer to each other."""
    things, references, pending = {id(env): env}, Counter[int](), [env]
    while pending:
        for part in _referents(pending.pop()):
            references[id(part)] += 1
            if id(part) not in things and id(part) not in known and not is_atomic(part):
                things[id(part)] = part
                pending.append(part)
    return things, references


def _referents(thing: Any) -> list[Any]:
    if isinstance(thing, np.ndarray):  # the collector does not look into these
        return [thing.base, *parts_of(thing)]
    if isinstance(thing, FunctionType):
        return [thing.__closure__, thing.__defaults__, thing.__kwdefaults__]
    return [] if isinstance(thing, FrameType | logging.Logger) else gc.get_referents(thing)


def _is_held_by_vecgpu(thing: Any) -> bool:
    """An env, of Gymnasium or of PettingZoo, or a space."""
    is_env = hasattr(type(thing), "step") and hasattr(type(thing), "reset")
    return is_env or isinstance(thing, gymnasium.Space)
