"""`np.random.RandomState` and `random.Random` objects, redone on a PCG64 stream each.

These are plain Python, so a kernel and its Python side hold the same stand-ins.
"""

from __future__ import annotations

import functools
import hashlib
import pickle
import random
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.library.entries import replaces
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry


class OwnRandomState:
    module: Any = np.random

    def __init__(self, seed: Any) -> None:
        self.generator = np.random.default_rng(seed)

    def __getattr__(self, name: str) -> Any:
        return functools.partial(substitute_for(self.module, name), self.generator)


class OwnRandom(OwnRandomState):
    module = random


def substitute_for(module: Any, name: str) -> Any:
    draw = registry.global_draw(getattr(module, name, None))
    if draw is None:
        raise AttributeError(f"A kernel's stand-in for a generator has no `{name}`")
    return draw.substitute


@registry.implements(substitute_for)
def _substitute_for(trace: Trace, module: Any, name: str) -> Any:
    if not registry.global_draw(getattr(module, name, None)):
        raise Unsupported(f"Kernels cannot call `{module.__name__}.{name}`", "Use `self.np_random`")
    trace.captures.require_opt_in(
        f"a `{module.__name__}` generator object is replaced with NumPy's PCG64: the "
        "distribution is the same, but the numbers differ"
    )
    return substitute_for(module, name)


def converted(original: np.random.RandomState | random.Random) -> OwnRandomState:
    """A stand-in whose stream depends on the original's state alone."""
    state = original.getstate() if isinstance(original, random.Random) else original.get_state()
    seed = int.from_bytes(hashlib.sha256(pickle.dumps(state)).digest(), "little")
    return (OwnRandom if isinstance(original, random.Random) else OwnRandomState)(seed)


@replaces(np.random, "RandomState")
def new_random_state(generator: np.random.Generator, seed: Any = None) -> OwnRandomState:
    return OwnRandomState(generator.integers(2**62) if seed is None else seed)


@replaces(random, "Random")
def new_random(generator: np.random.Generator, x: Any = None) -> OwnRandomState:
    return OwnRandom(generator.integers(2**62) if x is None else x)
