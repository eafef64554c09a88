"""The names that a function reads and writes, and which of its instructions really run."""

from __future__ import annotations

import dis
import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
_READERS_OF_ANY_NAME = ("getattr", "vars", "globals", "__dict__", "attrgetter", "eval")
_MUTATORS = frozenset({"append", "extend", "insert", "add", "pop", "update", "setdefault", "clear"})

# Tracing is slow, so it is given up after this many instructions.
MAX_INSTRUCTIONS = 3_000_000


class Uses:
    """Of one function, with those that are nested in it. With a footprint, only of what ran."""

    def __init__(self, code: CodeType, footprint: Footprint | None = None) -> None:
        self.codes = nested_codes(code)
        self._operands: dict[str, list[str]] = defaultdict(list)
        self.imports: list[str] = []
        # Globals and attributes, other than those of `self`, that it assigns or changes in place.
        self.written: set[str] = set()
        # Those of them that it tests and then sets to True, to do something once.
        self.flags: set[str] = set()
        for inner in self.codes:
            self._read([x for x in _run(inner, footprint) if x.opname != "EXTENDED_ARG"])
        self.globals = self.operands(*_GLOBAL_READS)
        # The attributes that it reads, and its strings, which `getattr` may be given.
        self.words = self.operands(*_ATTRIBUTE_READS, "string")
        self.names = set(self.operands(*self._operands.keys() - {"STORE_DEREF"}))
        self.reads_any_name = self.mentions(*_READERS_OF_ANY_NAME)

    def operands(self, *opnames: str) -> list[str]:
        return [name for opname in opnames for name in self._operands.get(opname, ())]

    def mentions(self, *names: str) -> bool:
        return not {*self.globals, *self.words}.isdisjoint(names)

    def _read(self, steps: list[dis.Instruction]) -> None:
        read: set[str] = set()
        for at, step in enumerate(steps):
            kind, name = step.opname, step.argval
            if step.opcode in dis.hasconst:
                items = name if isinstance(name, tuple) else [name]
                self._operands["string"] += (x for x in items if isinstance(x, str))
                read.update(x for x in items if isinstance(x, str))
            elif step.opcode in dis.hasname or kind == "STORE_DEREF":
                self._operands[kind].append(name)
            before = [x.argval for x in steps[max(at - 2, 0) : at]]
            if kind in _GLOBAL_READS or kind in _ATTRIBUTE_READS:
                read.add(name)
                if (after := steps[at + 1 : at + 3]) and _changes_in_place(after):
                    self.written.add(name)
            elif kind == "STORE_GLOBAL" or (kind == "STORE_ATTR" and not _is_self(before[-1])):
                self.written.add(name)
                if any(x is True for x in before) and name in read:
                    self.flags.add(name)
            elif kind == "IMPORT_NAME":
                self.imports.append("." * (before[0] if type(before[0]) is int else 0) + name)


uses_of = lru_cache(4096)(Uses)


def nested_codes(code: CodeType) -> list[CodeType]:
    """It and all that it defines. Snapshots rely on the order."""
    return [code, *(x for y in code.co_consts if type(y) is CodeType for x in nested_codes(y))]


def _is_self(loaded: Any) -> bool:
    """Since Python 3.13, one instruction may load two variables."""
    return "self" in (loaded[-1:] if isinstance(loaded, tuple) else [loaded])


def _changes_in_place(after: list[dis.Instruction]) -> bool:
    """Whether what was just loaded is the `x` of `x.append(...)`, `x[k] = ...` or `x[k] += ...`."""
    if after[0].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return after[0].argval in _MUTATORS
    is_stored = after[-1].opname in ("STORE_SUBSCR", "DUP_TOP_TWO", "COPY")
    return is_stored and after[0].opname.startswith("LOAD")


@dataclass
class Footprint:
    """What ran during one call."""

    # Every code object that was entered, with its module's name.
    modules: dict[CodeType, str] = field(default_factory=dict)
    # The instructions that ran, in those that were traced.
    offsets: dict[CodeType, set[int]] = field(default_factory=dict)


def footprint_of(action: Callable[[], object], codes: Collection[CodeType]) -> Footprint | None:
    footprint = Footprint()
    left = MAX_INSTRUCTIONS

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        footprint.modules[frame.f_code] = str(frame.f_globals.get("__name__"))
        if frame.f_code not in codes:
            return None
        note = footprint.offsets.setdefault(frame.f_code, set()).add

        def on_instruction(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal left
            if event == "opcode":
                note(frame.f_lasti)
                left -= 1
                if not left:
                    sys.settrace(None)
            return on_instruction

        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return on_instruction

    outer, was_collecting = sys.gettrace(), gc.isenabled()
    gc.disable()  # or the finalisers of unrelated objects would count as run
    sys.settrace(on_call)
    try:
        action()
        return footprint if sys.gettrace() is on_call else None
    finally:
        sys.settrace(outer)
        if was_collecting:
            gc.enable()


def _run(code: CodeType, footprint: Footprint | None) -> Iterator[dis.Instruction]:
    """All that may have run. Some Pythons report calls, but no instructions."""
    if footprint is not None and code not in footprint.modules:
        return
    offsets, is_prefixed = footprint and footprint.offsets.get(code), False
    for instruction in dis.get_instructions(code):
        has_run = is_prefixed or not offsets or instruction.offset in offsets
        is_prefixed = has_run and instruction.opname == "EXTENDED_ARG"
        if has_run:
            yield instruction
