"""Gymnasium's generator, to and from the 64-bit words that kernels and snapshots keep."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vecgpu.factory.env_factory import Env
from vecgpu.introspect.seed_recovery import seed_for

_HAS_SPARE = 1 << 32
# In a generator's seed word: Gymnasium's -1, and a seed that only the instance can hold.
_UNKNOWN_SEED = 2**64 - 1
SEED_IN_INSTANCE = 2**64 - 2


def is_pcg64(thing: Any) -> bool:
    return type(thing) is np.random.Generator and type(thing.bit_generator) is np.random.PCG64


def has_spawned(generator: np.random.Generator) -> bool:
    return bool(getattr(generator.bit_generator.seed_seq, "n_children_spawned", 0))


def words_of(generator: np.random.Generator) -> list[int]:
    """The state, the increment, and the unused half of a draw, as `runtime/random.h` has them."""
    state: Any = generator.bit_generator.state
    words = [*divmod(state["state"]["state"], 2**64), *divmod(state["state"]["inc"], 2**64)]
    return [*words, state["uinteger"] | _HAS_SPARE if state["has_uint32"] else 0]


def generator_from(words: Sequence[int], earlier: Iterable[Any] = ()) -> np.random.Generator:
    """If this is a later state of something in `earlier`, it takes over that one's seed."""
    state_high, state_low, step_high, step_low, spare = words
    increment = step_high << 64 | step_low
    old = next((x for x in earlier if is_pcg64(x) and words_of(x)[2:4] == list(words[2:4])), None)
    bits = np.random.PCG64(copy.copy(old.bit_generator.seed_seq) if old else seed_for(increment))
    bits.state = {
        "bit_generator": "PCG64",
        "state": {"state": state_high << 64 | state_low, "inc": increment},
        "has_uint32": int(spare != 0),
        "uinteger": spare % _HAS_SPARE,
    }
    return np.random.Generator(bits)


def set_generator(env: Env, words: list[int], entropy: int) -> None:
    *stream, seed = words
    if not any(stream):
        env._np_random, env._np_random_seed = np.random.default_rng(entropy), entropy
        return
    old = env._np_random
    is_kept = seed == SEED_IN_INSTANCE or not (old and has_spawned(old))
    env._np_random = generator_from(stream, [old] if is_kept else [])
    if seed != SEED_IN_INSTANCE:
        env._np_random_seed = -1 if seed == _UNKNOWN_SEED else seed
