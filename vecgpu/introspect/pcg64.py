"""Gymnasium's generator, to and from the 64-bit words that kernels and snapshots keep."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vecgpu.factory.env_factory import Env

_U32 = _HAS_SPARE = 1 << 32
# In a generator's seed word: Gymnasium's -1, and a seed that only the instance can hold.
_UNKNOWN_SEED = 2**64 - 1
SEED_IN_INSTANCE = 2**64 - 2
# The env's field for its generator. If that is a `RandomState`, it is state like any other field,
# and these words stand where the stream's would.
OWN = "_np_random"
NO_STREAM = [1, 0, 0, 0, 0]


def is_pcg64(thing: Any) -> bool:
    return type(thing) is np.random.Generator and type(thing.bit_generator) is np.random.PCG64


def has_spawned(generator: object) -> bool:
    sequence = isinstance(generator, np.random.Generator) and generator.bit_generator.seed_seq
    return bool(getattr(sequence, "n_children_spawned", 0))


def words_of(generator: np.random.Generator) -> list[int]:
    """The state, the increment, and the unused half of a draw, as `runtime/random.h` has them."""
    state: Any = generator.bit_generator.state
    words = [*divmod(state["state"]["state"], 2**64), *divmod(state["state"]["inc"], 2**64)]
    return [*words, state["uinteger"] | _HAS_SPARE if state["has_uint32"] else 0]


def generator_from(words: Sequence[int], earlier: Iterable[Any] = ()) -> np.random.Generator:
    """If this is a later state of something in `earlier`, it takes over that one's seed."""
    words = list(map(int, words))
    increment = words[2] << 64 | words[3]
    old = next((x for x in earlier if is_pcg64(x) and words_of(x)[2:4] == words[2:4]), None)
    bits = np.random.PCG64(copy.copy(old.bit_generator.seed_seq) if old else seed_for(increment))
    bits.state = state_for(words)
    return np.random.Generator(bits)


def state_for(words: Sequence[int]) -> Any:
    state_high, state_low, step_high, step_low, spare, *_ = words
    return {
        "bit_generator": "PCG64",
        "state": {"state": state_high << 64 | state_low, "inc": step_high << 64 | step_low},
        "has_uint32": int(spare != 0),
        "uinteger": spare % _HAS_SPARE,
    }


def move_on(env: Env, words: list[int]) -> bool:
    """`set_generator` in place, if the words are of the stream that the env's generator is on."""
    old: Any = env._np_random
    if not is_pcg64(old) or env._np_random_seed != words[5] or has_spawned(old):
        return False
    state = state_for(words)
    if old.bit_generator.state["state"]["inc"] != state["state"]["inc"]:
        return False
    old.bit_generator.state = state
    return True


def set_generator(env: Env, words: list[int], entropy: int) -> None:
    *stream, seed = words
    if not any(stream):
        env._np_random, env._np_random_seed = np.random.default_rng(entropy), entropy
        return
    old = env._np_random
    is_kept = seed == SEED_IN_INSTANCE or not (old and has_spawned(old))
    if stream != NO_STREAM:
        env._np_random = generator_from(stream, [old] if is_kept else [])
    if seed != SEED_IN_INSTANCE:
        env._np_random_seed = -1 if seed == _UNKNOWN_SEED else seed


def _hash_keys(key: int, factor: int, count: int) -> list[tuple[int, int, int]]:
    """For each use of a hash: what it xors with, what it multiplies by, and that one's inverse."""
    keys = [key * factor**at % _U32 for at in range(count + 1)]
    return [(keys[at], keys[at + 1], pow(keys[at + 1], -1, _U32)) for at in range(count)]


_STIR = _hash_keys(0x43B0D7E5, 0x931E8875, 16)
_EXPAND = _hash_keys(0x8B51F9DD, 0x58F38DED, 8)
_MIXES = [(source, target) for source in range(4) for target in range(4) if source != target]
_UNMIX = pow(0xCA01F9DD, -1, _U32)


def _unhashed(word: int, keys: tuple[int, int, int]) -> int:
    return (word ^ word >> 16) * keys[2] % _U32 ^ keys[0]


def seed_for(increment: int) -> int:
    """The seed that a stream started from, which a kernel does not keep and `spawn` needs.

    This is `Generator::start` in `runtime/random.h`, backwards. It drops a bit, so both are tried.
    """
    seeds = []
    for material in (increment >> 1, increment >> 1 | 1 << 127):
        words = [(material >> shift) % _U32 for shift in (64, 96, 0, 32)]
        pool = list(map(_unhashed, words, _EXPAND[4:]))
        for (source, target), (key, factor, _) in zip(_MIXES[::-1], _STIR[:3:-1], strict=True):
            stirred = (pool[source] ^ key) * factor % _U32
            mixed = pool[target] ^ pool[target] >> 16
            pool[target] = (mixed + 0x4973F715 * (stirred ^ stirred >> 16)) * _UNMIX % _U32
        seeds.append(sum(x << 32 * at for at, x in enumerate(map(_unhashed, pool, _STIR))))
        if seeds[-1] < 2**64:  # as any seed of a kernel's is
            break
    return min(seeds)
