"""Plain Python classes that the compiler inlines in the place of a library's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from vecgpu.compiler.values import registry
from vecgpu.core.contexts import set_to
from vecgpu.introspect.plain import is_time


class StandIn:
    __slots__ = ()

    def original(self) -> Any:
        """The class of what this stands for. It is compiled like any other method."""
        raise NotImplementedError


class Coded(StandIn):
    """A named tuple that stands for an immutable object, which state and infos give back."""

    __slots__ = ()
    # Whether its fields mean the same after the caller has changed some data.
    is_lasting = True
    # Whether Python could write to the object after all, and so tell it from a copy.
    has_identity = False

    @classmethod
    def decoded(cls, *fields: Iterable[Any]) -> Iterable[Any]:
        """The objects, from a column for each field. A constant field is the same in all rows."""
        raise NotImplementedError


is_decoding = ContextVar("is_decoding", default=True)


@contextmanager
def undecoded() -> Iterator[None]:
    """For state on its way from one kernel to another. A string could not be coded again."""
    with set_to(is_decoding, False):
        yield


def coded(thing: Any) -> Any:
    """What stands for a time or a duration. Anything else stays as it is."""
    return registry.STAND_INS["time"](thing) if is_time(thing) else thing
