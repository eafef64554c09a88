"""Every copy's state, in columns on the CPU or the GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from vecgpu.compiler.env import collection, layout
from vecgpu.compiler.ir import SMALL_ARRAY, Memory
from vecgpu.compiler.values.stand_ins import undecoded
from vecgpu.core.batch import AnyArray
from vecgpu.core.engine import Settings
from vecgpu.device.device import Device
from vecgpu.introspect import owned
from vecgpu.kernel.backend.source import ELAPSED, GENERATORS, STATUS, storage_dtype
from vecgpu.kernel.backend.unpacking import unpack_all

HostRows = dict[Memory, np.ndarray[Any, Any]]
Selection = Sequence[int] | slice
ALL = slice(None)


class Store:
    """The columns of a program's state. It shares with `previous` those that are the same."""

    def __init__(
        self,
        device: Device,
        settings: Settings,
        slots: dict[str, layout.Slot],
        scratch: list[Memory],
        previous: Store | None,
    ) -> None:
        self.device = device
        self.slots = slots
        self.num_envs = count = settings.num_envs
        self._precision = settings.precision
        # The state that the env and its objects hold. The rest is the kernel's own.
        self.attributes = [name for name in slots if not owned.is_hidden(name)]
        # Padded so that a column's rows do not compete for the same cache sets.
        self.pitch = count if count < 64 else (count // 64 + 1) * 64 + 32
        self.after_write: Callable[[], None] = lambda: None
        # Whether the caller has views, through which it may write at any time.
        self.has_views: bool = previous is not None and previous.has_views
        self.arrays: dict[Memory, AnyArray] = {}
        episode = [STATUS, ELAPSED, GENERATORS]
        if previous:
            # Handles are given out afresh, and `previous` must keep those that it has.
            kept_names = slots.keys() - collection.names_in(slots)
            same = [slots[name] for name in kept_names if previous.slots.get(name) == slots[name]]
            kept = chain(episode, *map(layout.columns, same))
            self.arrays = {column: previous.arrays[column] for column in kept}
        for c in chain(episode, *map(layout.columns, slots.values()), scratch):
            if c not in self.arrays:
                shape = (count, c.size) if self._is_by_copy(c) else (c.size, self.pitch)
                self.arrays[c] = device.zeros(shape, storage_dtype(c, self._precision))

    def view(self, column: Memory) -> AnyArray:
        """The live column, with the shape (num_envs, *column.shape)."""
        array = self.arrays[column]
        if self._is_by_copy(column):
            return array.reshape(self.num_envs, *column.shape)
        by_element = array.reshape(*column.shape, self.pitch)[..., : self.num_envs]
        return by_element.transpose(len(column.shape), *range(len(column.shape)))

    def flat(self, column: Memory, array: AnyArray = None) -> AnyArray:
        """The live column, or an array that is laid out as it is, as (num_envs, column.size)."""
        array = self.arrays[column] if array is None else array
        return array if self._is_by_copy(column) else array[:, : self.num_envs].T

    def expose(self) -> None:
        """The caller is about to get views."""
        self.has_views = True
        self.after_write()

    def read(self, columns: Iterable[Memory], copies: Selection = ALL) -> HostRows:
        """Copies of some rows, each flattened."""
        with self.device.active():
            found = {c: self.device.download(self.view(c)[self._index(copies)]) for c in columns}
        return {c: rows.reshape(len(rows), math.prod(c.shape)) for c, rows in found.items()}

    def write(self, rows: HostRows, copies: Selection = ALL) -> None:
        """One row serves all the copies."""
        self.after_write()
        with self.device.active():
            for column, values in rows.items():
                shaped = values.reshape(len(values), *column.shape)
                self.view(column)[self._index(copies)] = self.device.upload(shaped)

    def read_values(
        self, name: str, copies: Selection = ALL, identities: Sequence[layout.Identities] = ()
    ) -> list[Any]:
        """Each copy's value of some state. Its `identities` learn which objects those are."""
        slot, count = self.slots[name], self.num_envs if isinstance(copies, slice) else len(copies)
        rows = self.read(set(layout.columns(slot)), copies)
        if not identities:
            return unpack_all(slot, rows, count)
        return [
            layout.unpack(slot, rows, row, own)
            for row, own in zip_longest(range(count), identities)
        ]

    def write_values(self, name: str, values: Sequence[Any]) -> None:
        """One value for all copies, or one for each."""
        self.write(self.packed(name, values))

    def packed(
        self, name: str, values: Sequence[Any], identities: layout.Identities | None = None
    ) -> HostRows:
        """Values as rows that `write` takes."""
        rows = self.blank(name, len(values))
        for row, value in enumerate(values):
            layout.pack(self.slots[name], value, rows, row, identities)
        return rows

    def blank(self, name: str, count: int) -> HostRows:
        columns = layout.columns(self.slots[name])
        return {c: np.zeros((count, c.size), storage_dtype(c, self._precision)) for c in columns}

    @undecoded()
    def carry_over(self, old: Store, name: str) -> None:
        """Take some state from a store that may lay it out in another way."""
        before, after = old.slots[name], self.slots[name]
        if before == after:
            return
        pairs = list(zip(layout.columns(before), layout.columns(after), strict=False))
        is_alike = _without_capacity(before) == _without_capacity(after)
        if is_alike and all(source.size <= target.size for source, target in pairs):
            with self.device.active():
                for source, target in pairs:
                    self.view(target)[(ALL, *map(slice, source.shape))] = old.view(source)
        else:
            identities: layout.Identities = {}
            values = old.read_values(name, ALL, [identities] * self.num_envs)
            self.write(self.packed(name, values, identities))

    def _is_by_copy(self, column: Memory) -> bool:
        """Whether a column is laid out copy by copy, not element by element."""
        return not self.device.is_cuda and (column.size > SMALL_ARRAY or column == GENERATORS)

    def _index(self, copies: Selection) -> Any:
        is_slice = isinstance(copies, slice)
        return copies if is_slice else self.device.upload(np.array(copies, np.intp))


def _without_capacity(slot: layout.Slot) -> object:
    parts = [list(map(_without_capacity, case.parts)) for case in slot.cases]
    cases = [
        (x.signature, x.column, x.offset, x.origin, x.row_buffer and x.row_buffer.schema)
        for x in slot.cases
    ]
    return slot.tag, cases, parts
