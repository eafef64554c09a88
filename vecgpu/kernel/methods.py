"""Answers `call` from the kernel, for methods that are called often."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from operator import contains
from typing import Any
from weakref import ref

from gymnasium import Space

from vecgpu.compiler import Program
from vecgpu.compiler.env.program import Rearranged
from vecgpu.core.lookup import Lookup
from vecgpu.errors import CompileError
from vecgpu.factory.layers import built_in_layers
from vecgpu.introspect import owned
from vecgpu.introspect.plain import is_plain, same
from vecgpu.introspect.references import outside_references, reached_from
from vecgpu.kernel.attributes import Attributes
from vecgpu.kernel.backend.method_calls import run_method
from vecgpu.kernel.host.copies import Copies
from vecgpu.kernel.recompile import Recompiler
from vecgpu.kernel.router import Router

# A method is compiled once it has been called so often, and for so many copies in all. These are
# counts and not times, so that a run repeats.
FEWEST_CALLS = 4
FEWEST_COPIES = 2048
# Arguments that keep changing would fill the tally.
_MOST_TALLIED = 256
# The kernel answers for all copies, so a few of many are better asked in Python.
_SMALLEST_SHARE = 16


class Methods:
    def __init__(
        self, copies: Copies, recompiler: Recompiler, router: Router, attributes: Attributes
    ) -> None:
        self._copies = copies
        self._recompiler = recompiler
        self._router = router
        self._attributes = attributes
        self._calls = Counter[str]()
        # Each attempt doubles the wait for the next, so that builds never take over a run.
        self._patience = 1
        # The wrappers that are not compiled, and so have no guards. To hold them, or their
        # attributes, would look like the caller's doing.
        self._outer: list[ref[Any]] = []
        self._outer_for = -1

    def answer(
        self, lookup: Lookup, indices: Sequence[int], is_in_kernel: Callable[[], bool]
    ) -> list[Any] | None:
        """Each copy's result, or None if Python must compute it. Nothing has changed then.

        `is_in_kernel` brings the kernel up to date, if it can.
        """
        if lookup.use == "has":
            return [True] * len(indices) if self._attributes.has_method(lookup.name) else None
        if len(indices) * _SMALLEST_SHARE < self._copies.num_envs:
            return None
        if lookup.use != "call" and (values := self._attributes.get(lookup.name)) is not None:
            return [values[at] for at in indices]
        if not is_plain(lookup) or self._router.detour:
            return None
        if self._position(lookup) is None and not self._is_due(lookup, len(indices)):
            return None
        if self._is_hidden(lookup.name) or not is_in_kernel():
            return None
        if self._position(lookup) is None:
            self._compile(lookup)
        if (position := self._position(lookup)) is None:
            return None
        return run_method(self._recompiler.kernel, position, indices, self._attributes.state)

    def _position(self, lookup: Lookup) -> int | None:
        methods = self._recompiler.kernel.program.methods
        return next((at for at, x in enumerate(methods) if same(x.lookup, lookup)), None)

    def _is_due(self, lookup: Lookup, count: int) -> bool:
        if len(self._calls) > _MOST_TALLIED:
            self._calls = Counter(dict(self._calls.most_common(_MOST_TALLIED // 2)))
        self._calls[repr(lookup)] += 1
        calls = self._calls[repr(lookup)] // self._patience
        is_worth_it = calls >= FEWEST_CALLS and calls * count >= FEWEST_COPIES
        # A new kernel would end the caller's CUDA graphs.
        return is_worth_it and not self._recompiler.kernel.has_graphs

    def _is_hidden(self, name: str) -> bool:
        """Whether one of Gymnasium's own wrappers answers to the name first."""
        copies = self._copies
        if self._outer_for != len(copies.own):
            outer = [layer for env in copies.distinct for layer in built_in_layers(env)]
            classes = {cls for layer in outer for cls in type(layer).__mro__}
            self._outer, self._outer_for = list(map(ref, [*outer, *classes])), len(copies.own)
        alive = filter(None, map(ref.__call__, self._outer))
        return any(map(contains, map(vars, alive), repeat(name)))

    def _compile(self, lookup: Lookup) -> None:
        self._patience *= 2
        del self._calls[repr(lookup)]
        gc.collect()  # compiling leaves cycles that hold parts of the instances, as a caller might
        held = set(outside_references([self._copies.distinct], self._copies.shared))
        with suppress(CompileError, Rearranged):
            self._recompiler.add_method(lookup, partial(self._is_sound, held))
        gc.collect()

    def _is_sound(self, held: set[int], program: Program) -> bool:
        before, envs = self._recompiler.kernel.program, self._copies.distinct
        if len(program.exits) > len(before.exits) or program.in_python.keys() - before.in_python:
            return False
        # The caller may have kept an attribute from before the kernel had any use for it.
        names = {*program.constants, *program.slots} - {*before.constants, *before.slots}
        parts, _ = reached_from([[owned.get(x, n) for x in envs for n in names]], self._ends())
        return not any(key in held and _is_data(part) for key, part in parts.items())

    def _ends(self) -> set[int]:
        compiled = (id(x) for env in self._copies.distinct for x in owned.roots(env).values())
        return {*self._copies.shared, *compiled}


def _is_data(thing: object) -> bool:
    return not callable(thing) and not isinstance(thing, Space)
