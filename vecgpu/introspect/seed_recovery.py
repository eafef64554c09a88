"""The seed that a stream started from, which a kernel does not keep and `spawn` needs.

Seeding fixes the increment of a PCG64 stream for good, and each step of that can be undone.
"""

from __future__ import annotations

_U32 = 1 << 32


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
    """`Generator::start` in `runtime/random.h`, backwards. It drops one bit, so both are tried."""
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
