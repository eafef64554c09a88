"""Which instructions of some functions really run during one call."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Collection, Iterator
from types import CodeType, FrameType
from typing import Any

# Watching is slow, so it is given up after this many instructions.
MAX_INSTRUCTIONS = 3_000_000

# The offsets that ran, for each code object that was entered.
Footprint = dict[CodeType, set[int]]


def footprint_of(action: Callable[[], object], codes: Collection[CodeType]) -> Footprint | None:
    footprint: Footprint = {}
    left = MAX_INSTRUCTIONS

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code not in codes:
            return None
        note = footprint.setdefault(frame.f_code, set()).add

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

    outer = sys.gettrace()
    sys.settrace(on_call)
    try:
        action()
        return footprint if sys.gettrace() is on_call else None
    finally:
        sys.settrace(outer)


def instructions_run(code: CodeType, footprint: Footprint | None) -> Iterator[dis.Instruction]:
    """All that may have run. Some Pythons report calls, but no instructions."""
    if footprint is not None and code not in footprint:
        return
    offsets, is_prefixed = footprint and footprint[code], False
    for instruction in dis.get_instructions(code):
        has_run = is_prefixed or not offsets or instruction.offset in offsets
        is_prefixed = has_run and instruction.opname == "EXTENDED_ARG"
        if has_run:
            yield instruction
