"""What the compiler is asked for, and what it gives back."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import FaultSite, Unsupported
from vecgpu.compiler.env import interface, layout
from vecgpu.compiler.env.methods import Method
from vecgpu.compiler.env.state import StateTypes
from vecgpu.compiler.ir import Memory
from vecgpu.compiler.tracing.captures import Dependencies, Subject
from vecgpu.compiler.values.kinds import OwnedObject
from vecgpu.compiler.values.survey import Skips
from vecgpu.core.lookup import Lookup
from vecgpu.introspect.code import Location, Stack
from vecgpu.introspect.guards import Guard


@dataclass
class Program(Dependencies):
    reset: list[ir.Statement]
    step: list[ir.Statement]
    methods: list[Method]
    types: StateTypes
    slots: dict[str, layout.Slot]
    actions: list[Memory]
    observations: list[Memory]
    info: interface.InfoSchema
    faults: list[FaultSite]
    # Checked before each step, and before each reset.
    step_guards: list[Guard]
    reset_guards: list[Guard]
    parameters: dict[str, Guard]
    # State attributes that may be one object with something else.
    linked: set[str]
    # The numbers in `types.anchors` that the code itself may store.
    anchors: set[int]
    # State that is only read. It is state because it differs between copies, or has changed.
    read_only: set[str]
    # State that always stays the object that it is, though it may be written in place.
    never_rebound: set[str]
    # State that every call rebinds, having done nothing with the old object but read it.
    replaced: set[str]
    takes_empty_options: bool
    # Whether `reset` does anything else for a dict than for None.
    reads_options: bool
    # Whether every reset is an exit. Until one has run, the types of the state are then a guess,
    # and the program is provisional: it is never built.
    resets_in_python: bool
    is_provisional: bool
    # How many statements of Python `step` stands for.
    step_statements: int
    only_in_python: frozenset[str]

    @cached_property
    def exits(self) -> list[FaultSite]:
        """The code that is left to Python."""
        return exits_in([*self.reset, *self.step], self.faults)

    @cached_property
    def in_order(self) -> set[str]:
        """Which of "reset" and "step" the copies must run one after another."""
        if self.live_tables and self.exits:  # Python may write to one, and no guard would tell
            return {"reset", "step"}
        return {
            name
            for name, body in (("reset", self.reset), ("step", self.step))
            if any(isinstance(x, ir.Draw) and x.is_shared for x in ir.walk(body))
        }

    @property
    def state_columns(self) -> list[Memory]:
        return list(dict.fromkeys(c for slot in self.slots.values() for c in layout.columns(slot)))

    @property
    def info_columns(self) -> list[Memory]:
        masks = [interface.mask_for(path) for path in self.info]
        return [*masks, *filter(None, self.info.values())]


@dataclass
class Request:
    subject: Subject
    has_opted_in: bool
    types: StateTypes = field(default_factory=StateTypes)
    is_running: bool = False
    # Guarded numbers to read from state, by its name for them, so that they may change freely.
    parameters: dict[str, Guard] = field(default_factory=dict)
    # Methods to compile too. They need a running env.
    methods: tuple[Lookup, ...] = ()
    # The objects that the names in `types` were given for.
    owned_objects: list[OwnedObject] | None = None
    # Whether `reset` must be compiled for options, and whether this attempt does so.
    needs_options: bool = False
    takes_empty_options: bool = True
    # See `Loader` and `InferredType`.
    pins: bool = False
    keeps_objects: bool = False
    # The lines to leave out, in a survey.
    skips: Skips | None = None
    # Whether unsupported code becomes an exit. The rest is what earlier attempts have shown:
    # the lines that must be exits, and the state that may stay in Python, or always does.
    takes_exits: bool = False
    # Whether `print` leaves its lines among the infos, in place of being an exit.
    buffers_prints: bool = False
    exit_lines: dict[tuple[str, int], Unsupported] = field(default_factory=dict)
    in_python: dict[str, Unsupported] = field(default_factory=dict)
    only_in_python: frozenset[str] = frozenset()


class Rearranged(Exception):
    """The objects that the given state belongs to have moved, or its types cannot be kept."""


def exits_in(body: list[ir.Statement], faults: list[FaultSite]) -> list[FaultSite]:
    sites = (faults[x.code - 1] for x in ir.walk(body) if isinstance(x, ir.Fault))
    return list(dict.fromkeys(site for site in sites if site.kind is Unsupported))


def location_of(function: Any) -> Stack:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return (Location.of(code),) if code else ()
