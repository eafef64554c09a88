"""Tells by reference counts whether the caller holds a part of an env.

`get_attr`, `call`, `apply` and `set_attr` can all leave the caller and an env with one object.
Only Python can keep that live, so it matters whether the caller has let go of it since.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Container
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from vecgpu.introspect.construction import _referents
from vecgpu.introspect.plain import is_plain

_NUMBERS_AND_TEXT = frozenset({int, float, bool, str, type(None)})
_DESCRIPTIONS = (type, ModuleType, EnvSpec, np.generic)


def outside_references(roots: list[Any], ends: Container[int]) -> dict[int, int]:
    """By id, the objects within `roots` to which others refer as well, and how often."""
    things, inside = reached_from(roots, ends)
    # One reference is the dict's, and one the argument.
    counts = {key: sys.getrefcount(things[key]) - inside[key] - 2 for key in things}
    return {key: count for key, count in counts.items() if count > 0 and not is_plain(things[key])}


def reached_from(roots: list[Any], ends: Container[int]) -> tuple[dict[int, Any], Counter[int]]:
    """What some containers lead to, by id, and how often they and those refer to each.

    Each item of theirs is one copy's. What two copies reach, the second refers to from outside.
    """
    things: dict[int, Any] = {}
    owners: dict[int, int] = {}
    inside, pending = Counter[int](), [(root, 0) for root in roots]
    while pending:
        thing, owner = pending.pop()
        for part in _referents(thing):
            if type(part) in _NUMBERS_AND_TEXT or (key := id(part)) in ends:
                continue
            is_own = owners.setdefault(key, owner or key) == (owner or key)
            # Rows of one array have their base in common, and nothing else.
            inside[key] += is_own or type(thing) is np.ndarray or callable(part)
            if key not in things and not isinstance(part, _DESCRIPTIONS):
                things[key] = part
                if not isinstance(part, Space):
                    pending.append((part, owner or key))
    return things, inside
