"""The Mersenne Twisters of `np.random.RandomState` and `random.Random`, in their own memory.

Their public ways to get and set a state take tens of microseconds, which is more than a launch.
So each class's layout is found once, by looking for a known state in an instance.
"""

from __future__ import annotations

import ctypes
import functools
import random
import struct
from typing import Any, NamedTuple, cast

import numpy as np

KEY_WORDS = 624
# As `runtime/twister.h` has them: the key, the position in it, and a normal that is left over.
WORDS = KEY_WORDS + 5
KINDS: tuple[type, ...] = (np.random.RandomState, random.Random)

_KEY = struct.Struct(f"{KEY_WORDS}I")
_POSITION = struct.Struct("i")
_SPARE = struct.Struct("i4xd")

Words = np.ndarray[Any, Any]


class Addresses(NamedTuple):
    key: int
    position: int
    # Zero for a `random.Random`, which keeps that normal in an attribute.
    spare: int


def is_twister(thing: Any) -> bool:
    """Whether this is one of the two classes, unchanged, and laid out in a way that is known."""
    if type(thing) is random.Random:
        is_plain = vars(thing).keys() == {"gauss_next"}
    else:
        is_plain = type(thing) is np.random.RandomState
        is_plain = is_plain and type(_holder_of_key(thing)) is np.random.MT19937
    return is_plain and _offsets(type(thing) is random.Random) is not None


def addresses_of(twister: Any) -> Addresses:
    offsets, start = _offsets(type(twister) is random.Random), id(_holder_of_key(twister))
    assert offsets is not None
    key, position, spare = offsets
    return Addresses(start + key, start + position, spare and id(twister) + spare)


def words_of(twister: Any) -> Words:
    key, position, spare = addresses_of(twister)
    if spare:
        is_set, normal = _SPARE.unpack(ctypes.string_at(spare, _SPARE.size))
    else:
        is_set, normal = twister.gauss_next is not None, twister.gauss_next or 0.0
    parts = ctypes.string_at(key, _KEY.size), ctypes.string_at(position, _POSITION.size)
    return np.frombuffer(bytearray().join([*parts, _SPARE.pack(is_set, normal)]), np.uint32)


def set_words(twister: Any, words: Words) -> None:
    data, (key, position, spare) = words.tobytes(), addresses_of(twister)
    if len(data) != 4 * WORDS or words[KEY_WORDS] > KEY_WORDS:
        raise ValueError(f"These are not the words of a `{type(twister).__name__}`")
    ctypes.memmove(key, data, _KEY.size)
    ctypes.memmove(position, data[_KEY.size :], _POSITION.size)
    if spare:
        ctypes.memmove(spare, data[-_SPARE.size :], _SPARE.size)
    else:
        is_set, normal = _SPARE.unpack(data[-_SPARE.size :])
        twister.gauss_next = normal if is_set else None


class _Blank(np.random.bit_generator.ISeedSequence):
    """A real `SeedSequence` takes twenty times as long to fill a key."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return [0] * n_words


def twister_from(kind: type, words: Words) -> Any:
    twister = kind(0 if kind is random.Random else np.random.MT19937(cast(Any, _Blank())))
    if kind is np.random.RandomState:
        twister.seed(0)  # which forgets the sequence, so that no pickle names it
    set_words(twister, words)
    return twister


def _holder_of_key(twister: Any) -> Any:
    return twister if type(twister) is random.Random else twister._bit_generator


@functools.cache
def _offsets(is_pythons: bool) -> Addresses | None:
    key, position, normal = [*range(1000, 1000 + KEY_WORDS)], 321, 1.2345
    probe: Any = random.Random(0) if is_pythons else np.random.RandomState(0)
    if is_pythons:
        probe.setstate((probe.VERSION, (*key, position), None))
    else:
        probe.set_state(("MT19937", np.array(key, np.uint32), position, 1, normal))
    holder = _holder_of_key(probe)
    found = Addresses(
        _offset_of(_KEY.pack(*key), holder),
        _offset_of(_POSITION.pack(position), holder),
        0 if is_pythons else _offset_of(_SPARE.pack(1, normal), probe),
    )
    return found if min(found) >= 0 else None


def _offset_of(part: bytes, thing: object) -> int:
    """Where some bytes are in an object's C struct; -1 unless that is in exactly one place."""
    memory = ctypes.string_at(id(thing), type(thing).__basicsize__)
    places = [at for at in range(0, len(memory), 4) if memory.startswith(part, at)]
    return places[0] if len(places) == 1 else -1
