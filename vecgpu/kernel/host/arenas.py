"""Moves the objects that a kernel keeps by reference between its arenas and plain values."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from vecgpu.compiler import Program
from vecgpu.compiler.env import layout
from vecgpu.compiler.tracing.schemas import decode_plain, encode_plain
from vecgpu.compiler.values.boxes import FIELD, Box
from vecgpu.compiler.values.heap import CLASSES, GENERATOR_ROWS, HEAP, MADE
from vecgpu.compiler.values.kinds import Handle, Referent, Snapshot
from vecgpu.compiler.values.signatures import assembled_plain, signature
from vecgpu.compiler.values.structure import RowBuffer
from vecgpu.introspect.plain import MISSING
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel
from vecgpu.kernel.backend.store import ALL, HostRows, Selection

_LISTS = (list, deque)


class Objects:
    """One copy's objects, by their handles."""

    def __init__(self, program: Program, rows: HostRows, row: int) -> None:
        self._arenas = list(program.types.heap.arenas.values())
        self._rows, self._row = rows, row

    def __getitem__(self, handle: Handle) -> Referent:
        at, number = divmod(handle.handle, CLASSES)
        arena, fields = self._arenas[number - 1], {}
        if words := arena.words:
            fields["words"] = self._rows[words][self._row, _row_of_words(arena.cls, at)]
        for name, schema in arena.fields.items():
            value = self._item(arena.rows(name), at) if schema.dtypes else decode_plain(schema, [])
            if name in arena.lists and type(value) in _LISTS:
                rows, start = arena.item_rows(name), at * arena.lists[name].width
                value += [self._item(rows, start + k) for k in range(value.pop())]
            if value is not MISSING:
                fields[name] = value
        return Referent(arena.cls, fields)

    def _item(self, rows: RowBuffer, at: int) -> Any:
        return decode_plain(rows.schema, [self._rows[x][self._row, at] for x in rows.columns])


class Pairing:
    """Matches one copy's objects with Python's, one for one, as a comparison meets them."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._theirs: dict[int, Referent] = {}
        self._taken: set[Referent] = set()
        self._new: list[Handle] = []

    def pairs(self, ours: Handle, theirs: object) -> bool:
        if ours.handle in self._theirs:
            return self._theirs[ours.handle] is theirs
        if ours.cls is Box and type(theirs) is list:  # it has left the list that held it
            theirs = Referent(Box, {FIELD: theirs})
        if not isinstance(theirs, Referent) or theirs in self._taken:
            return False
        self._theirs[ours.handle] = theirs
        self._taken.add(theirs)
        self._new.append(ours)
        return True

    def new_pairs(self) -> Iterator[tuple[Snapshot, Snapshot]]:
        """Those whose fields are still to be compared, which may lead to more."""
        while self._new:
            handle = self._new.pop()
            ours, theirs = self._objects[handle], self._theirs[handle.handle]
            yield Snapshot(ours.cls, ours.fields), Snapshot(theirs.cls, theirs.fields)


def read(kernel: LoadedKernel, copies: Selection = ALL) -> list[Objects]:
    program = kernel.program
    columns = layout.columns(program.slots[HEAP]) if HEAP in program.slots else ()
    rows = kernel.store.read(columns, copies)
    count = kernel.store.num_envs if isinstance(copies, slice) else len(copies)
    return [Objects(program, rows, row) for row in range(count)]


def packed(kernel: LoadedKernel, copies: Sequence[Collection[Referent]]) -> HostRows:
    """The arenas for each copy's objects, which get their handles here."""
    arenas, rows = kernel.program.types.heap.arenas, kernel.store.blank(HEAP, len(copies))
    stored: dict[type, Any] = {
        cls: [(name, x.rows(name)) for name, schema in x.fields.items() if schema.dtypes]
        for cls, x in arenas.items()
    }
    for row, referents in enumerate(copies):
        counts: Counter[type] = Counter()
        for referent in referents:
            referent.handle = counts[referent.cls] * CLASSES + arenas[referent.cls].number
            counts[referent.cls] += 1
        rows[MADE][row] = len(referents)
        for arena in filter(lambda x: x.has_rows, arenas.values()):
            free = np.arange(counts[arena.cls], arena.capacity)[::-1]
            rows[arena.free_count][row], rows[arena.free_rows][row, : len(free)] = len(free), free
        for referent in referents:
            arena, at = arenas[referent.cls], referent.handle // CLASSES
            if referent.cls in GENERATOR_ROWS and (words := arena.words):
                rows[words][row, _row_of_words(arena.cls, at)] = referent.fields["words"]
            for name, field in stored[referent.cls]:
                value = referent.fields.get(name, MISSING)
                if name in arena.lists and type(value) in _LISTS:
                    items = arena.item_rows(name)
                    for place, item in enumerate(value, at * arena.lists[name].width):
                        _put(rows, row, items, place, item)
                    value = assembled_plain(signature(value), ([len(value)],))
                _put(rows, row, field, at, value)
    return rows


def _put(rows: HostRows, row: int, target: RowBuffer, at: int, value: Any) -> None:
    for column, number in zip(target.columns, encode_plain(target.schema, value), strict=True):
        rows[column][row, at] = number


def _row_of_words(cls: type, at: int) -> slice:
    width = GENERATOR_ROWS[cls][1]
    return slice(at * width, (at + 1) * width)
