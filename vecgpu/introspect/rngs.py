"""The random generators of NumPy, `random` and torch, and their states."""

from __future__ import annotations

import random
import sys
from typing import Any

import numpy as np

_KINDS = (
    *(np.random.Generator, np.random.RandomState, np.random.BitGenerator),
    *(np.random.SeedSequence, random.Random),
)


def is_rng(thing: Any) -> bool:
    kind = type(thing)
    if issubclass(kind, _KINDS):
        return not issubclass(kind, random.SystemRandom)
    return issubclass(kind, getattr(sys.modules.get("torch"), "Generator", ()))


def has_state(thing: Any) -> bool:
    """Whether `state_of` and `set_state` take it."""
    return is_rng(thing) and not isinstance(thing, np.random.SeedSequence)


def global_rngs() -> dict[str, Any]:
    """Those behind `random.random`, `np.random.rand` and, if it is imported, `torch.rand`."""
    functions: dict[str, Any] = {"random": random.getstate, "numpy": np.random.get_state}
    found = {name: function.__self__ for name, function in functions.items()}
    torch = sys.modules.get("torch")
    return found | ({"torch": torch.default_generator} if torch else {})


def global_rng(library: str) -> Any:
    __import__(library)
    return global_rngs()[library]


def is_global(thing: Any) -> bool:
    return any(thing is generator for generator in global_rngs().values())


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        bits: Any = getattr(generator, "bit_generator", generator)
        return bits.state, getattr(bits.seed_seq, "state", None)  # `spawn` counts its children
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        bits: Any = getattr(generator, "bit_generator", generator)
        bits.state, sequence = state
        if sequence and hasattr(bits.seed_seq, "state"):
            bits.seed_seq.__init__(**sequence)
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
