"""Puts the caller's generators back after Python code has run only to be compared or checked."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium
import numpy as np

from vecgpu.introspect.reach import Reach


@contextmanager
def rewinding(things: Iterable[Any], with_globals: bool) -> Iterator[None]:
    """For the generators and the spaces among some things."""
    with ExitStack() as undo:
        if with_globals:
            undo.callback(np.random.set_state, np.random.get_state(legacy=False))
            undo.callback(random.setstate, random.getstate())
        for thing in things:
            if isinstance(thing, gymnasium.Space):
                undo.callback(setattr, thing, "_np_random", thing._np_random)
                thing = thing._np_random
            thing = thing.bit_generator if isinstance(thing, np.random.Generator) else thing
            if isinstance(thing, np.random.BitGenerator):
                undo.callback(setattr, thing, "state", thing.state)
            elif isinstance(thing, np.random.RandomState):
                undo.callback(thing.set_state, thing.get_state(legacy=False))
            elif isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom):
                undo.callback(thing.setstate, thing.getstate())
        yield


@contextmanager
def rewinding_all_of(*roots: Any) -> Iterator[None]:
    """For the global generators, and all that an env's class, factory or arguments lead to."""
    reach = Reach({str(getattr(x, "__module__", "")).partition(".")[0] for x in roots})
    reach.add(roots, allowed=[gymnasium.make])
    with rewinding(reach.objects.values(), with_globals=True):
        yield
