"""Takes back a CPU kernel's call that failed half way.

The state is saved now and then, and the kernel logs each step's actions. Replaying those gives the
state before the failed call, at a cost of about a byte for each copy and step. While calls fail
often it is saved before each, so that any one copy can be put back at once.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vecgpu.core.actions import bounds_of
from vecgpu.core.batch import AnyArray, Leaf
from vecgpu.kernel.backend.loaded_kernel import Words

# The log may be as large as the state, or as this. Only the part in use takes memory.
_LEAST_LOG_BYTES = 16 << 20
# Saving should take one part in this many of the caller's time. A longer log only replays slowly.
_TIME_PER_SAVE = 200
_FIRST_STEPS = 64
# Where the words of `runtime/cpu.h`'s `Log` are.
LOGGED, LIMIT, COLUMNS = range(3)


class Journal:
    """`state` is all that a call changes and a later one reads. An empty one keeps nothing.

    `words` are those of the `Log` that the kernel reads and counts its steps in.
    """

    def __init__(
        self, state: Sequence[AnyArray], actions: Sequence[Leaf], count: int, words: Words
    ) -> None:
        self.words = words
        self._state, self.is_kept = state, bool(state)
        self.saved: list[AnyArray] = []
        self._saved_at, self._earlier_steps = 0.0, 0
        # What else happened since, such as a reset, and after how many steps.
        self._events: list[tuple[int, Callable[[], object]]] = []
        self._actions = actions = actions if state else ()
        rows = [np.empty((count, *x.shape), _logged_dtype(x)) for x in actions]
        step_bytes = sum(row.nbytes for row in rows)
        log_bytes = max(sum(array.nbytes for array in state), _LEAST_LOG_BYTES)
        self._capacity = max(1, log_bytes // step_bytes) if step_bytes else 2**62
        self.logs = [np.empty((self._capacity, *x.shape), x.dtype) for x in rows]

    @property
    def is_full(self) -> bool:
        return bool(self.words[LOGGED] >= self.words[LIMIT])

    @property
    def is_fresh(self) -> bool:
        """Whether the saved state is the one from just before the latest call."""
        return not (self.words[LOGGED] or self._events)

    @property
    def steps(self) -> int:
        """How many the kernel has made without stopping."""
        return self._earlier_steps + int(self.words[LOGGED])

    def expire(self) -> None:
        """The state has been written in a way that a replay would miss."""
        self.words[LIMIT] = 0

    def save(self) -> None:
        started, steps = time.perf_counter(), self.words[LOGGED]
        self.saved = self.saved or [np.empty_like(array) for array in self._state]
        for saved, array in zip(self.saved, self._state, strict=True):
            saved[...] = array
        finished = time.perf_counter()
        share = (finished - started) / (finished - self._saved_at)
        wanted = int(steps * share * _TIME_PER_SAVE) if self.is_kept else self._capacity
        self._saved_at, self._events, self._earlier_steps = finished, [], self.steps
        self.words[LOGGED], self.words[LIMIT] = 0, min(self._capacity, _FIRST_STEPS + wanted)

    def note(self, event: Callable[[], object], steps: int = 0) -> None:
        """Remember something to do again in a replay. It takes the memory of this many steps."""
        if self.is_kept:
            self._events.append((self.words[LOGGED], event))
            self.words[LIMIT] -= steps

    def _actions_at(self, step: int) -> list[AnyArray]:
        return [log[step].astype(x.dtype) for log, x in zip(self.logs, self._actions, strict=True)]

    def take_back(self, step: Callable[[list[AnyArray]], object]) -> None:
        """`step` counts itself in the log, as any step does."""
        for saved, array in zip(self.saved, self._state, strict=True):
            array[...] = saved
        steps, self.words[LOGGED] = self.words[LOGGED], 0
        for position, event in [*self._events, (steps, lambda: None)]:
            for at in range(self.words[LOGGED], position):
                step(self._actions_at(at))
            event()
        self.expire()


def _logged_dtype(leaf: Leaf) -> np.dtype[Any]:
    low, high = bounds_of(leaf)
    fits_a_byte = leaf.dtype == np.int64 and np.all(low >= -128) and np.all(high < 128)
    return np.dtype(np.int8) if fits_a_byte else leaf.dtype
