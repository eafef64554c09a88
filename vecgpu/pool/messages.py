"""What goes between the caller and a worker: pickles and exceptions, over a socket."""

from __future__ import annotations

import io
import socket
import struct
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle

from vecgpu.errors import WorkerError
from vecgpu.introspect.rngs import global_rng, global_rngs, is_rng
from vecgpu.pool.system import system
from vecgpu.snapshots.pickled import Unpickler

_LENGTH = struct.Struct("Q")
_NOTHING, _SOMETHING = b"0", b"1"
# Some systems take no more than an int holds, of milliseconds or of bytes.
_LONGEST_TIMEOUT, _LARGEST_PIECE = 1e6, 1 << 20


class RemoteTraceback(Exception):
    """The cause of an exception that a worker raised: its traceback there, as text."""


class UnreadableMessage(TypeError):
    """One process could pickle it, but the other cannot load it."""


class Failure(NamedTuple):
    """An exception, with its class and its text in case it cannot be pickled or rebuilt."""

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
            try_dumps(error), try_dumps(type(error)), f"{type(error).__name__}: {summary}", trace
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


def try_dumps(value: Any) -> bytes | None:
    try:
        return dumps(value)
    except TypeError:
        return None


def _try_loads(pickled: bytes | None) -> Any:
    with suppress(UnreadableMessage):
        return pickled and loads(pickled)


class Channel:
    """Carries byte strings, each with at most one segment. The usual step sends one byte."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        self.socket = connection
        # A message that the other end stops reading for this many seconds raises `TimeoutError`.
        self.patience: float | None = None

    def send(self, message: bytes = b"", segments: Sequence[system.Segment] = ()) -> None:
        if not message:
            self.socket.send(_NOTHING, system.SEND_FLAGS)
            return
        self.socket.send(_SOMETHING, system.SEND_FLAGS)
        system.send_header(self.socket, _LENGTH.pack(len(message)), segments)
        rest = memoryview(message)
        if self.patience:
            self.socket.settimeout(min(self.patience, _LONGEST_TIMEOUT))
        while rest:
            rest = rest[self.socket.send(rest[:_LARGEST_PIECE], system.SEND_FLAGS) :]
        if self.patience:
            self.socket.setblocking(True)

    def receive(self) -> tuple[bytes | bytearray, list[system.Segment]]:
        """Raises `ConnectionError` if the other end has closed."""
        if self.socket.recv(1) == _NOTHING:
            return b"", []
        header, segments = system.receive_header(self.socket, _LENGTH.size)
        if len(header) < _LENGTH.size:
            raise ConnectionError
        message = bytearray(_LENGTH.unpack(header)[0])
        rest = memoryview(message)
        while rest:
            count = self.socket.recv_into(rest[:_LARGEST_PIECE])
            if not count:
                raise ConnectionError
            rest = rest[count:]
        return message, segments
