"""Lends the caller's generators to a CPU kernel, whose copies draw from them in turn.

A Mersenne Twister is drawn from where it is. Its table is a `Loan` of runtime/twister.h.
"""

from __future__ import annotations

import random
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecgpu.compiler import Program
from vecgpu.compiler.ir import Memory
from vecgpu.core.batch import AnyArray
from vecgpu.device.device import address_of
from vecgpu.introspect import pcg64, twisters
from vecgpu.introspect.objects import owner_of_memory

# A `Loan` starts with three addresses, and these two words follow them.
_HAS_SPARE, _SPARE = 3, 4
_STREAM = struct.Struct("5Q")


class SharedRngs:
    """Between `lend` and `collect`, no Python code may draw in this thread."""

    def __init__(self, program: Program, tables: Mapping[Memory, AnyArray]) -> None:
        lent = [(x, tables[table]) for table, x in program.shared_rngs.items() if table in tables]
        self._pythons: list[tuple[Any, Any, Any]] = []
        self._generators = [(x, table) for x, table in lent if pcg64.is_pcg64(x)]
        for twister, table in lent:
            if type(twister) in twisters.KINDS:
                key, position, spare = twisters.addresses_of(twister)
                table[:3] = key, position, spare or address_of(table[_HAS_SPARE:])
            if type(twister) is random.Random:
                self._pythons.append((twister, table.data, table.view(np.float64).data))
        # Kept here too, since `np.random.set_bit_generator` would free the memory.
        self._bits = sorted(
            {owner_of_memory(x) for x, _ in lent if type(x) is not random.Random}, key=id
        )
        # NumPy draws without the GIL, and would run past a key that is changed meanwhile.
        self._locks = [bits.lock for bits in self._bits]
        self._held: list[Any] = []

    def lend(self) -> None:
        for lock in self._locks:
            lock.acquire()
            self._held.append(lock)
        for twister, words, floats in self._pythons:
            words[_HAS_SPARE], floats[_SPARE] = (
                twister.gauss_next is not None,
                twister.gauss_next or 0.0,
            )
        for generator, table in self._generators:
            _STREAM.pack_into(table, 0, *pcg64.words_of(generator))

    def collect(self) -> None:
        try:
            for twister, words, floats in self._pythons:
                twister.gauss_next = floats[_SPARE] if words[_HAS_SPARE] else None
            for generator, table in self._generators:
                generator.bit_generator.state = pcg64.state_for(_STREAM.unpack_from(table))
        finally:
            while self._held:
                self._held.pop().release()
