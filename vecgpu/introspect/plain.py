"""Plain data, which is immutable and runs no user code, and markers for a value that is absent."""

from __future__ import annotations

import datetime
import enum
from dataclasses import dataclass
from types import UnionType
from typing import Any, NoReturn

import numpy as np
from typing_extensions import TypeIs

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_STRINGS = (str, bytes, np.str_, np.bytes_)
_PLAIN_TYPES = (type(None), bool, int, float, *_STRINGS, range, slice, type(...), UnionType)
_TIMES = (datetime.datetime, datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
# What NumPy says about a number type.
DESCRIPTIONS = (np.dtype, np.finfo, np.iinfo)


class Marker(enum.Enum):
    MISSING = "an unset name"
    GENERATOR = "the env's generator"


MISSING = Marker.MISSING
GENERATOR = Marker.GENERATOR


class ComparedByValue:
    """A base for vecgpu's frozen classes whose equal instances `same` takes as one."""


@dataclass(frozen=True, repr=False)
class Dropped(ComparedByValue):
    """Stands in an attribute whose value a kernel did not keep."""

    name: str

    def __repr__(self) -> str:
        return f"<`self.{self.name}`, which the kernel did not keep>"

    @property
    def reason(self) -> str:
        return f"`self.{self.name}` is not kept in a kernel, since `reset` and `step` never read it"

    def fail(self, *_: object) -> NoReturn:
        raise RuntimeError(f'{self.reason}. Pass vectorization_mode="sync" to keep it.')

    def append(self, _: object = None) -> None:
        """Python code may go on logging."""

    clear = append
    __len__ = __iter__ = __getitem__ = __contains__ = __bool__ = __str__ = __array__ = fail


class InPython(Dropped):
    """In a kernel's state, this says that the copy's Python instance has the value."""


# By `id`, since a class need not be hashable.
_PLAIN_BY_TYPE = {id(x): x in _PLAIN_TYPES for x in (*_PLAIN_TYPES, list, dict, np.ndarray)}
_PLAIN_BASES = (np.number, np.bool_, type, Dropped, *DESCRIPTIONS)


def is_tuple(value: object) -> TypeIs[tuple[Any, ...]]:
    """Whether this is a tuple or a named tuple."""
    return type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields"))


def is_time(value: object) -> bool:
    """Whether this is a time or a duration of `datetime`'s, NumPy's or pandas'."""
    if not isinstance(value, _TIMES):
        return False
    kind = type(value)
    is_pandas = kind.__name__ in ("Timestamp", "Timedelta") and kind.__module__.startswith("pandas")
    return is_pandas or kind in _TIMES


def is_plain(value: object) -> bool:
    """Whether this is known, immutable data, on which Python's operators run no user code."""
    if (answer := _PLAIN_BY_TYPE.get(id(type(value)))) is not None:
        return answer
    if is_tuple(value) or type(value) is frozenset:
        return all(map(is_plain, value))
    if isinstance(value, enum.Enum):
        return not isinstance(value, Marker)
    return isinstance(value, _PLAIN_BASES)


def same(a: Any, b: Any) -> bool:
    """Whether two values are interchangeable. Zeros of different sign are not."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if is_tuple(a):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, float | np.floating):
        return float(a).hex() == float(b).hex()
    if is_time(a):
        return repr(a) == repr(b) and getattr(a, "unit", "") == getattr(b, "unit", "")
    comparable = int | str | bytes | np.generic | ComparedByValue
    return isinstance(a, comparable) and bool(a == b)
