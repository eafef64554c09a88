"""Random streams that differ between workers, and are the same in every run."""

from __future__ import annotations

import hashlib
import pickle
import random
import sys
from typing import Any

import numpy as np

# A worker's first copy, and how many times the pool had replaced workers when it started.
Key = tuple[int, int]

_KINDS = (
    *(np.random.Generator, np.random.RandomState, np.random.BitGenerator),
    *(np.random.SeedSequence, random.Random),
)
# Where the Mersenne Twister's first word is in the state of torch's generator.
_TORCH_WORD = slice(24, 28)


def is_rng(thing: Any) -> bool:
    kind = type(thing)
    if issubclass(kind, _KINDS):
        return not issubclass(kind, random.SystemRandom)
    return kind is getattr(sys.modules.get("torch"), "Generator", None)


def global_rngs() -> dict[str, Any]:
    """Those behind `random.random`, `np.random.rand` and, if it is imported, `torch.rand`."""
    functions: dict[str, Any] = {"random": random.getstate, "numpy": np.random.get_state}
    found = {name: function.__self__ for name, function in functions.items()}
    torch = sys.modules.get("torch")
    return found | ({"torch": torch.default_generator} if torch else {})


def global_rng(library: str) -> Any:
    __import__(library)
    return global_rngs()[library]


def fingerprint(rng: Any) -> int:
    """It changes with every draw, and with every child that is spawned."""
    if isinstance(rng, np.random.Generator):
        rng = rng.bit_generator
    state: Any
    if isinstance(rng, np.random.BitGenerator):
        state = rng.state, getattr(rng._seed_seq, "state", None)  # type: ignore[attr-defined]
    elif isinstance(rng, np.random.SeedSequence):
        state = rng.state
    elif isinstance(rng, np.random.RandomState):
        state = rng.get_state(legacy=False)
    elif isinstance(rng, random.Random):
        state = rng.getstate()
    else:
        state = rng.get_state().tolist()
    return int.from_bytes(hashlib.blake2b(pickle.dumps(state, 4), digest_size=16).digest(), "big")


def reseed(rng: Any, key: Key, entropy: int | None = None) -> None:
    """In place, from the key and from its own state or else `entropy`."""
    seeds = np.random.SeedSequence(fingerprint(rng) if entropy is None else entropy, spawn_key=key)
    number = int(seeds.generate_state(1, np.uint64)[0])
    if isinstance(rng, np.random.Generator):
        rng = rng.bit_generator
    if isinstance(rng, np.random.BitGenerator):
        type(rng).__init__(rng, seeds)  # setting its state would leave what `spawn` gives
    elif isinstance(rng, np.random.SeedSequence):
        # As a seed it is a constant. Only its children are a stream.
        state: Any = {**rng.state, "n_children_spawned": number >> 33}
        np.random.SeedSequence.__init__(rng, **state)
    elif isinstance(rng, np.random.RandomState):
        kind = type(rng._bit_generator)
        rng.set_state({**kind(seeds).state, "has_gauss": 0, "gauss": 0.0})
    elif isinstance(rng, random.Random):
        rng.seed(number)
    else:
        rng.manual_seed(number)


def entropy_for_a_pool() -> dict[str, int]:
    """From each global generator. Their later draws are the same as without this call.

    The next pool must get other numbers unless they are seeded again. So pools are counted in
    the low 31 bits of a Mersenne Twister's first word, which it never reads once it has started.
    """
    rngs = global_rngs()
    entropy = {name: fingerprint(rng) for name, rng in rngs.items()}
    version, (first, *rest), gauss = random.getstate()
    if rest[-1]:  # its position
        random.setstate((version, (_counted(first), *rest), gauss))
    state: Any = np.random.get_state(legacy=False)
    if state["bit_generator"] == "MT19937" and state["state"]["pos"]:
        state["state"]["key"][0] = _counted(state["state"]["key"][0])
        np.random.set_state(state)
    if "torch" in rngs:
        state = rngs["torch"].get_state()
        word = state.numpy()[_TORCH_WORD].view(np.uint32)
        word[0] = _counted(word[0])
        rngs["torch"].set_state(state)
    return entropy


def _counted(word: Any) -> int:
    return int(word) & 1 << 31 | (int(word) + 1) % (1 << 31)
