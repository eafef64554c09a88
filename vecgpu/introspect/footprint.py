"""Which functions, and which instructions of some of them, really run during one call."""

from __future__ import annotations

import dis
import gc
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

# Watching is slow, so it is given up after this many instructions.
MAX_INSTRUCTIONS = 3_000_000


@dataclass
class Footprint:
    # Every code object that was entered, with its module's name.
    modules: dict[CodeType, str] = field(default_factory=dict)
    # The instructions that ran, in those that were watched.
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


def instructions_run(code: CodeType, footprint: Footprint | None) -> Iterator[dis.Instruction]:
    """All that may have run. Some Pythons report calls, but no instructions."""
    if footprint is not None and code not in footprint.modules:
        return
    offsets, is_prefixed = footprint and footprint.offsets.get(code), False
    for instruction in dis.get_instructions(code):
        has_run = is_prefixed or not offsets or instruction.offset in offsets
        is_prefixed = has_run and instruction.opname == "EXTENDED_ARG"
        if has_run:
            yield instruction
