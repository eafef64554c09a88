"""State that Python has and the kernel must get back: whole copies, and single attributes."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from vecgpu.compiler.env import layout
from vecgpu.core.limits import check_host_memory
from vecgpu.factory.env_factory import LEAST_INSTANCE_BYTES, Env
from vecgpu.factory.layers import layers
from vecgpu.introspect import owned
from vecgpu.introspect.clones import clone
from vecgpu.introspect.objects import equal
from vecgpu.introspect.references import outside_references, reached_from
from vecgpu.kernel.backend.store import HostRows
from vecgpu.kernel.host import links, transfer
from vecgpu.kernel.host.copies import Copies
from vecgpu.kernel.recompile import Recompiler


class _WriteBack(NamedTuple):
    """An attribute of every copy as the caller got or gave it, and as the kernel has it."""

    live: list[Any]
    stored: list[Any]


class Checkout:
    def __init__(self, copies: Copies, recompiler: Recompiler) -> None:
        self._copies = copies
        self._recompiler = recompiler
        # The instances that are newer than the kernel's columns.
        self.envs: dict[int, Env] = {}
        # Attributes to write back, by name. They spare a large batch an instance for each copy.
        self.pending: dict[str, _WriteBack] = {}
        self._usual_references: dict[int, int] = {}
        # What `publish` left in the columns that the caller has views of, and for which copies.
        self._published: tuple[HostRows, list[int]] = {}, []

    @property
    def has_all(self) -> bool:
        return len(self.envs) == self._copies.num_envs

    def take(self, indices: Collection[int]) -> dict[int, Env]:
        """Up-to-date instances. Until `release`, they have the state and the kernel does not."""
        check_host_memory(len(indices), LEAST_INSTANCE_BYTES)
        self.follow_views()
        if new := {i: self._copies.instance(i) for i in indices if i not in self.envs}:
            transfer.gather(self._recompiler.kernel, new, self._recompiler.is_running)
            self._usual_references |= outside_references([new], self._copies.shared)
            self.envs |= new
        return {index: self.envs[index] for index in indices}

    def publish(self) -> None:
        """Write the instances to the kernel's columns. If that raises, those are unchanged."""
        self._recompiler.scatter(self.envs)
        kernel = self._recompiler.kernel
        if kernel.store.has_views:
            columns, indices = transfer.payloads(kernel).values(), [*self.envs]
            self._published = kernel.store.read(columns, indices), indices

    def follow_views(self) -> None:
        """Take in what the caller has written through `state_arrays` since `publish`."""
        kernel, (before, indices) = self._recompiler.kernel, self._published
        if not before:
            return
        now = kernel.store.read(before, indices)
        self._published = now, indices
        for name in kernel.store.attributes:
            columns = before.keys() & set(layout.columns(kernel.program.slots[name]))
            flags = [(now[c].view(np.uint8) != before[c].view(np.uint8)).any(1) for c in columns]
            changed = np.compress(np.any(flags, axis=0), indices).tolist() if flags else []
            for index, value in zip(changed, kernel.store.read_values(name, changed), strict=True):
                own = links.Instance(kernel.program, self.envs[index])
                if isinstance(array := own.get(name), np.ndarray):
                    array[...] = value  # the caller may hold it
                else:
                    own.put(name, value)

    def release(self) -> None:
        self.envs, self._usual_references, self._published = {}, {}, ({}, [])

    def is_held(self, *ours: dict[int, Env]) -> bool:
        """Whether the caller holds something of the instances' that the kernel reads or writes.

        `ours` are other containers of them that vecgpu still has.
        """
        counts = outside_references([self.envs, *ours], self._copies.shared).items()
        held = {key for key, count in counts if count > self._usual_references.get(key, 0)}
        if not held:
            return False
        program, envs = self._recompiler.kernel.program, self.envs.values()
        whole = {id(x) for env in envs for layer in layers(env) for x in (layer, vars(layer))}
        names = {*program.slots, *program.constants, "_np_random"}
        used = [owned.get(env, name) for env in envs for name in names]
        parts, _ = reached_from([used], whole | self._copies.shared.keys())
        # A space is only a description, unless the kernel has its generator.
        live = [x for x in parts.values() if not isinstance(x, Space)]
        live += (owned.get(env, x) for env in envs for x in program.seeded_spaces)
        return not held.isdisjoint([*whole, *map(id, live)])

    def write_back_later(self, name: str, values: list[Any]) -> None:
        """The caller has these objects, which equal the kernel's values now and may change."""
        self.pending[name] = _WriteBack(values, clone(values, dict(self._copies.shared)))

    def collect(self, is_final: Collection[str]) -> None:
        """Do the pending write-backs: to instances, if the caller holds one not `is_final`."""
        lasting = [x.live for name, x in self.pending.items() if name not in is_final]
        is_held = any(outside_references([live], self._copies.shared) for live in lasting)
        while self.pending:
            name, (live, stored) = self.pending.popitem()
            if not is_held and equal(live, stored):
                continue
            if not (is_held or self.envs) and self._recompiler.write_state(name, live):
                continue
            for env, value in zip(self.take(range(len(live))).values(), live, strict=True):
                owned.put(env, name, value)
