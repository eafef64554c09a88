"""The names that a function reads and writes, from its bytecode."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_MUTATORS = frozenset({"append", "extend", "insert", "add", "pop", "update", "setdefault", "clear"})


class Uses(NamedTuple):
    """Of one function, with those that are nested in it."""

    globals: list[str]
    # The attributes that it reads, and its strings.
    words: list[str]
    imports: list[str]
    # Globals and attributes, other than those of `self`, that it assigns or changes in place.
    written: set[str]
    # Those of them that it tests and then sets to True, to do something once.
    flags: set[str]

    def mentions(self, *names: str) -> bool:
        return not {*self.globals, *self.words}.isdisjoint(names)

    @property
    def reads_any_name(self) -> bool:
        return self.mentions("getattr", "vars", "globals", "__dict__", "attrgetter", "eval")


@lru_cache(4096)
def uses_of(code: CodeType) -> Uses:
    uses = Uses([], [], [], set(), set())
    steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        kind, name = step.opname, step.argval
        before = [x.argval for x in steps[max(at - 2, 0) : at]]
        if kind in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
            (uses.globals if kind in ("LOAD_GLOBAL", "LOAD_NAME") else uses.words).append(name)
            if _changes_in_place(steps[at + 1 : at + 3]):
                uses.written.add(name)
        elif kind == "STORE_GLOBAL" or (kind == "STORE_ATTR" and not _is_self(before[-1])):
            uses.written.add(name)
            if any(x is True for x in before) and uses.mentions(name):
                uses.flags.add(name)
        elif kind == "IMPORT_NAME":
            uses.imports.append("." * (before[0] if type(before[0]) is int else 0) + name)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = uses_of(constant)
            uses = Uses(
                uses.globals + inner.globals,
                uses.words + inner.words,
                uses.imports + inner.imports,
                uses.written | inner.written,
                uses.flags | inner.flags,
            )
        else:
            items = constant if isinstance(constant, tuple) else [constant]
            uses.words.extend(x for x in items if isinstance(x, str))
    return uses


def _is_self(loaded: Any) -> bool:
    """Since Python 3.13, one instruction may load two variables."""
    return "self" in (loaded[-1:] if isinstance(loaded, tuple) else [loaded])


def _changes_in_place(after: list[dis.Instruction]) -> bool:
    """Whether what was just loaded is the `x` of `x.append(...)`, `x[k] = ...` or `x[k] += ...`."""
    if after[0].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return after[0].argval in _MUTATORS
    is_stored = after[-1].opname in ("STORE_SUBSCR", "DUP_TOP_TWO", "COPY")
    return is_stored and after[0].opname.startswith("LOAD")
