"""How far containers grow when one is full. Each time takes a compilation, so it should be rare."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from vecgpu.compiler.env.layout import Case, Slot
from vecgpu.compiler.env.program import Program
from vecgpu.compiler.env.state import GROWTH, StateTypes
from vecgpu.kernel.backend.store import Store

# A log grows at once to the length of a usual episode, if all copies' logs then fit in these bytes.
_LOG_ITEMS = 1024
_LOG_BYTES = 256 << 20


def enlarged(program: Program, store: Store, name: str) -> StateTypes:
    """Types with more room for a full container, and for the logs that will be full soon."""
    logs = {x: list(_growing(slot)) for x, slot in store.slots.items()}
    logs = {x: cases for x, cases in logs.items() if any(_is_filling(store, c) for c in cases)}
    if name not in logs:
        return program.types.with_more_capacity(name)
    buffers = [x.row_buffer for cases in logs.values() for x in cases if x.row_buffer]
    size = sum(store.arrays[column].nbytes for rows in buffers for column in rows.columns)
    most = min(_LOG_BYTES // max(size, 1), _LOG_ITEMS // max(rows.capacity for rows in buffers))
    # Around frequent exits all of the state is saved at each step, whether in use or not.
    factor = GROWTH if program.exits else 2 ** int(math.log2(max(most, GROWTH)))
    types = program.types
    for log in logs:
        types = types.with_more_capacity(log, factor)
    return types


def _growing(slot: Slot) -> Iterator[Case]:
    for case in slot.cases:
        if case.row_buffer and math.isinf(case.bound):
            yield case
        for part in case.parts:
            yield from _growing(part)


def _is_filling(store: Store, case: Case) -> bool:
    """Whether a good part of the copies have used up most of the room."""
    assert case.column is not None and case.row_buffer is not None
    lengths = store.read([case.column])[case.column]
    return bool(np.mean(lengths * 4 > case.row_buffer.capacity * 3) >= 0.25)
