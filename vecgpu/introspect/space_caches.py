"""The `lru_cache` that PettingZoo advises on `observation_space` and `action_space`.

It holds every instance, but hands out nothing except spaces. So its entries count as their env's.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Iterator
from typing import Any

CACHE = type(functools.cache(len))
_METHODS = ("observation_space", "action_space")


def is_space_cache(thing: Any) -> bool:
    return type(thing) is CACHE and getattr(thing, "__name__", "") in _METHODS


def held_for(thing: Any) -> Iterator[Any]:
    """An env and a space, for each entry that the caches of its classes have for it."""
    cls = type(thing)
    is_env = hasattr(cls, "action_space") and cls.__hash__ is not None
    found = (vars(base).get(name) for base in cls.__mro__ for name in _METHODS) if is_env else ()
    cache: Any
    for cache in filter(is_space_cache, found):
        # Only the garbage collector can show the entries.
        tables = [x for x in gc.get_referents(cache) if type(x) is dict]
        for agent in getattr(thing, "possible_agents", ()):
            if any((thing, agent) in table for table in tables):
                yield from (thing, cache(thing, agent))
