"""Strings with run-time parts, kept as a pattern and its values until the host needs the text.

They can be stored, reported and printed. What needs their characters is an exit.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from string import Formatter
from typing import Any, NamedTuple, NoReturn

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import SMALL_ARRAY
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.kinds import (
    Array,
    List,
    Numeral,
    Union,
    Value,
    forced,
    is_number,
    kind_of,
)
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.compiler.values.sparse import MAX_KEYS
from vecgpu.compiler.values.stand_ins import Coded
from vecgpu.core.contexts import set_to
from vecgpu.introspect import owned
from vecgpu.introspect.code import is_library
from vecgpu.introspect.plain import is_plain

_ONLY_SHOWN = "A string built at run time can only be kept, reported, printed, logged or raised"

is_message = ContextVar("is_message", default=False)


@contextmanager
def in_message(is_within: bool = True) -> Iterator[None]:
    """Within this, no kernel shows or keeps a string, so its parts do not matter."""
    with set_to(is_message, is_within or is_message.get()):
        yield


def _needs_characters() -> NoReturn:
    raise NotImplementedError(_ONLY_SHOWN)


@registry.implements(_needs_characters)
def _refuse(trace: Trace) -> NoReturn:
    raise Unsupported(_ONLY_SHOWN)


class _Fields(NamedTuple):
    pattern: str
    # Whether the pattern is for `%`, and not for `str.format`.
    is_printf: bool
    values: tuple[Any, ...]


class Formatted(Coded, _Fields):
    __slots__ = ()

    @classmethod
    def decoded(cls, *fields: Iterable[Any]) -> Iterable[Any]:
        return map(_text, *fields)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


@registry.rewrites(__name__, "Formatted")
class _AsString:
    """What compiled code sees. To the compiler itself, a `Formatted` is a tuple."""

    def original(self) -> Any:
        return str

    def spelled(self) -> Any:
        return self

    def __add__(self, other: Any) -> Any:
        return f"{self}{other}" if isinstance(other, str) else _needs_characters()

    def __radd__(self, other: Any) -> Any:
        return f"{other}{self}" if isinstance(other, str) else _needs_characters()

    def __eq__(self, other: object) -> Any:
        return False if other is None else _needs_characters()

    def _unsupported(self, *_: Any) -> Any:
        _needs_characters()

    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __bool__ = _unsupported
    __len__ = __iter__ = __getitem__ = __contains__ = __int__ = __float__ = _unsupported
    __mul__ = __rmul__ = __mod__ = __getattr__ = _unsupported


def _text(pattern: str, is_printf: bool, values: tuple[Any, ...]) -> str:
    return pattern % values if is_printf else pattern.format(*values)


def deferred(trace: Trace, pattern: str, values: Iterable[Value], is_printf: bool = False) -> Value:
    """The string as a `Formatted`. None if it is not worth keeping, or making it might raise."""
    parts = tuple(values)
    if not is_message.get() and (
        name := _as_agent(trace, partial(_text, pattern, is_printf), parts)
    ):
        return name
    if not trace.captures.takes_exits or is_message.get():
        return None
    models = [_models(trace, x) for x in parts]
    if not all(models):
        return None
    usual = [options[0] for options in models]
    try:
        _text(pattern, is_printf, tuple(usual))
        for at, options in enumerate(models):
            for model in options:
                _text(pattern, is_printf, (*usual[:at], model, *usual[at + 1 :]))
    except (TypeError, ValueError, LookupError, OverflowError, AttributeError):
        return None
    # These would let the pattern look inside a value, or take its format from another.
    fields = () if is_printf else [x for x in Formatter().parse(pattern) if x[1] is not None]
    if any(set(name or "") & set(".[") or "{" in (spec or "") for _, name, spec, _ in fields):
        return None
    if is_printf and "*" in pattern:
        return None
    if is_plain(parts):
        return _text(pattern, is_printf, parts)
    return Formatted(pattern, is_printf, tuple(_frozen(trace, x) for x in parts))


def _as_agent(trace: Trace, spell: Callable[[Any], str], parts: tuple[Value, ...]) -> Value:
    """`f"player_{k}"` as a choice among constants, if that is how the env names its agents."""
    varying = [x for x in parts if not is_plain(x)]
    whole = varying[0] if len(varying) == 1 else None
    convert: Callable[[int], Value] = str if isinstance(whole, Numeral) else int
    cases = cases_of(whole.value if isinstance(whole, Numeral) else whole, trace.flow)
    if not all(kind_of(x) in (int, np.int64) for _, x in cases):
        return None
    captures = trace.captures
    paths = (owned.name_of(x.path, "possible_agents") for x in captures.owned_objects)
    lists = (x for path in paths if type(x := owned.get(captures.env, path)) in (list, tuple))
    agents = {name for names in lists for name in names if type(name) is str}
    try:
        spellings = [
            spell(tuple(x if is_plain(x) else convert(k) for x in parts))
            for k in range(min(len(agents) + 1, MAX_KEYS))
        ]
    except (TypeError, ValueError, LookupError, AttributeError):
        return None
    names = {k: x for k, x in enumerate(spellings) if x in agents and not x.isdigit()}
    if len(names) < 2:
        return None
    guards = [
        trace.copy(trace.any(*(trace.all(g, trace.op("eq", atom_of(x), k)) for g, x in cases)))
        for k in names
    ]
    reason = "a kernel spells only the names in `possible_agents` in this way"
    trace.fault_if(trace.negate(trace.any(*guards)), ValueError, reason)
    return Union(tuple(zip(guards, names.values(), strict=True)))


def _models(trace: Trace, value: Value) -> list[Any]:
    """Stand-ins: a format that takes these takes whatever the value is. Empty if unknown."""
    found: list[Any] = []
    for _, case in cases_of(value, trace.flow):
        items = trace.contents(case) if type(case) is List else case
        kind: Any = kind_of(case)
        if isinstance(case, Formatted | Numeral):
            found.append("")
        elif type(items) is tuple:
            inner = [_models(trace, forced(x)) for x in items]
            if not all(inner) or len(items) > SMALL_ARRAY:
                return []
            found.append(kind(x[0] for x in inner))
        elif is_number(case) and not is_plain(case):
            is_float = issubclass(kind, float | np.floating)
            worst = (
                "nan" if is_float else np.iinfo(kind).max if issubclass(kind, np.integer) else -1
            )
            found.append(kind(worst))
        elif isinstance(case, Array) and case.shape and case.size <= SMALL_ARRAY:
            found.append(np.zeros(case.shape, case.dtype))
        elif _is_spelled_by_python(case):
            found.append(case)
        else:
            return []
    return found


def _is_spelled_by_python(value: Value) -> bool:
    """Whether this is a constant that rows and infos take, and whose text runs no user code."""
    if isinstance(value, enum.Enum):
        hooks = (getattr(type(value), x) for x in ("__str__", "__repr__", "__format__"))
        return is_plain(value) and all(is_library(getattr(x, "__module__", "enum")) for x in hooks)
    return value is None or is_number(value) or type(value) is str


def _frozen(trace: Trace, value: Value) -> Value:
    """A copy that later writes do not reach."""

    def run(case: Value) -> Value:
        if isinstance(case, Array):
            return storage.copied(trace, case)
        if isinstance(case, Numeral):
            return Formatted("{}", False, (case.value,))
        items = trace.contents(case) if type(case) is List else case
        if type(items) is not tuple:
            return case
        copies = tuple(_frozen(trace, forced(x)) for x in items)
        return copies if items is case else trace.new_list(copies)

    cases = [x for _, x in cases_of(value, trace.flow)]
    is_flat = all(is_number(x) or is_plain(x) for x in cases)
    return value if is_flat else trace.dispatch(run, value)
