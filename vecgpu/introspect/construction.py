"""Whether constructing an env always gives the same one, and what the caller can reach of it."""

from __future__ import annotations

import sys

import gymnasium
from gymnasium.envs.registration import EnvSpec

from vecgpu.factory.env_factory import EnvFactory, load
from vecgpu.factory.layers import BUILT_IN_WRAPPERS, fused
from vecgpu.introspect.bytecode import Footprint, footprint_of
from vecgpu.introspect.objects import (
    equal,
    has_finalizer,
    held_by,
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
    """Whether every construction is known to give the same env. This traces the second."""
    # Instances that are never constructed, or never used, would show in a `__del__`.
    if len(factory.built) != 1 or any(map(has_finalizer, held_by(factory.built))):
        return False
    reach = reach_of(factory)
    guard = reach.guard()
    traced = () if reach.is_understood else reach.codes
    footprint = footprint_of(lambda: factory.instances(2), traced)
    if not footprint or not reach.covers(footprint):
        return False
    # If the path that one construction takes is deterministic, they all take it.
    if not reach.is_understood and not reach_of(factory, footprint).is_understood:
        return False
    first, second = map(fused, factory.instances(2))
    return (
        not guard.has_changed() and first.unwrapped is not second.unwrapped and equal(first, second)
    )
