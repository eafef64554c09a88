"""The special methods of plain data, such as an enum's `__add__`, are run and not traced."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.tracing.captures import Captures
from vecgpu.introspect.code import is_library
from vecgpu.introspect.contents import Variable
from vecgpu.introspect.guards import ContentsGuard
from vecgpu.introspect.reach import Reach


def guard_reads(captures: Captures, values: Iterable[object]) -> None:
    """Compile again once anything changes that such a method of these values may read."""
    for value in values:
        if isinstance(value, tuple | frozenset):
            guard_reads(captures, value)
        cls, known = type(value), captures.special_reads
        if isinstance(value, enum.Enum | tuple) and cls not in known:
            known[cls] = _reads_of(cls)
        if reads := known.get(cls):
            if reads.has_changed():
                raise Unsupported(f"A special method of `{cls.__name__}` has side effects")
            captures.guard_class(cls)
            captures.guard(_has_changed, reads, cls.__name__, False)


def _reads_of(cls: Any) -> ContentsGuard | None:
    members = (x for base in cls.__mro__ for x in vars(base).items())
    special = (x for name, x in members if name[:2] == "__" and name != "__init__")
    own = [x for x in special if type(x) is FunctionType and not _is_fixed(str(x.__module__))]
    if not own:
        return None
    reach = Reach([cls, *own])
    reach.add([cls, *own, *map(vars, getattr(cls, "__members__", {}).values())])
    if not reach.is_understood:
        reason = f"A special method of `{cls.__name__}` may do what a kernel cannot follow"
        raise Unsupported(reason, "Make it an ordinary method")
    used = [Variable(x.variables, name) for x in reach.scopes.values() for name in x.names]
    reach.objects |= {id(variable): variable for variable in used}
    return reach.guard()


def _is_fixed(module: str) -> bool:
    return is_library(module) or module.startswith("vecgpu.compiler.")


def _has_changed(reads: ContentsGuard, _: object) -> bool:
    return reads.has_changed()
