"""What goes between the caller and a worker: pickles, and exceptions with their tracebacks."""

from __future__ import annotations

import io
import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle

from vecgpu.errors import WorkerError
from vecgpu.pool.rngs import global_rng, global_rngs, is_rng

_TRAVELLED_CLASSES = getattr(cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_CLASS", ())


class RemoteTraceback(Exception):
    """The cause of an exception that a worker raised: its traceback there, as text."""


class UnreadableMessage(TypeError):
    """One process could pickle it, but the other cannot load it."""


class Failure(NamedTuple):
    """An exception, in forms that survive even if it cannot be pickled or rebuilt."""

    whole: bytes | None
    kind: bytes | None
    summary: str
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        notes = getattr(error, "__notes__", ())
        summary = " ".join([str(error), *(f"({note})" for note in notes)])
        trace = "".join(traceback.format_exception(error))
        return cls(
            _try_dumps(error), _try_dumps(type(error)), f"{type(error).__name__}: {summary}", trace
        )

    def exception(self) -> BaseException:
        error = _try_loads(self.whole)
        # A class with its own constructor can unpickle with another message, or not at all.
        if not isinstance(error, Exception) or Failure.of(error).summary != self.summary:
            error = self._stand_in()
        error.__cause__ = RemoteTraceback("\n" + self.trace)
        return error

    def _stand_in(self) -> Exception:
        kind = _try_loads(self.kind)
        message = self.summary.partition(": ")[2]
        try:
            error = kind.__new__(kind)
            error.args = (message,)
            if isinstance(error, Exception) and str(error) == message:
                return error
        except Exception:  # its class is missing here, or needs more than a message
            pass
        return WorkerError(f"An env raised {self.summary}")


class Unpickler(pickle.Unpickler):
    """Leaves alone the classes that this process has already.

    A class from `__main__` travels by value. cloudpickle would overwrite the original's methods
    and attributes with the copy's, which see a frozen copy of the globals.
    """

    def __init__(self, pickled: bytes | bytearray) -> None:
        super().__init__(io.BytesIO(pickled))
        self._known = set(_TRAVELLED_CLASSES)

    def find_class(self, module: str, name: str) -> Any:
        found, known = super().find_class(module, name), self._known
        if name == "_class_setstate" and module.startswith("cloudpickle"):
            return lambda cls, state: cls if cls in known else found(cls, state)
        return found


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """`reduce` comes before the usual ways to pickle, and may return `NotImplemented`."""

    def __init__(self, file: Any, reduce: Callable[[Any], Any] | None = None) -> None:
        super().__init__(file)
        self._reduce = reduce

    def reducer_override(self, thing: Any) -> Any:
        if self._reduce and (reduced := self._reduce(thing)) is not NotImplemented:
            return reduced
        if is_rng(thing):  # `from random import choice` is a method of the global generator
            for library, rng in global_rngs().items():
                if thing is rng:
                    return global_rng, (library,)
        return super().reducer_override(thing)


def rngs_in(value: Any) -> list[Any]:
    """The generators that a pickle of it would copy."""
    found: list[Any] = []

    def note(thing: Any) -> Any:
        if not is_rng(thing):
            return NotImplemented
        if all(thing is not rng for rng in global_rngs().values()):
            found.append(thing)
        return list, ()

    with suppress(Exception):  # sending it will say what is wrong
        Pickler(SimpleNamespace(write=id), note).dump(value)
    return found


def dumps(value: Any, reduce: Callable[[Any], Any] | None = None) -> bytes:
    file = io.BytesIO()
    try:
        Pickler(file, reduce).dump(value)
    except Exception as error:
        raise TypeError(
            f"This cannot pass between processes, as it cannot be pickled: {error}. "
            'Create such objects inside the env, or use vectorization_mode="sync".'
        ) from error
    return file.getvalue()


def loads(pickled: bytes | bytearray) -> Any:
    try:
        return Unpickler(pickled).load()
    except Exception as error:
        raise UnreadableMessage(
            "This cannot pass between processes, as its pickle cannot be loaded: "
            f"{type(error).__name__}: {error}. Create such objects inside the env and keep them "
            'there, or use vectorization_mode="sync".'
        ) from error


def _try_dumps(value: Any) -> bytes | None:
    try:
        return dumps(value)
    except TypeError:
        return None


def _try_loads(pickled: bytes | None) -> Any:
    try:
        return pickled and loads(pickled)
    except Exception:
        return None
