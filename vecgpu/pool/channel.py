"""One end of a socket between the caller and a worker process."""

from __future__ import annotations

import math
import os
import socket
import struct
from array import array
from collections.abc import Sequence

_LENGTH = struct.Struct("Q")
_NOTHING, _SOMETHING = b"0", b"1"
# Writing to a dead worker must not kill a caller that has restored SIGPIPE.
_FLAGS = getattr(socket, "MSG_NOSIGNAL", 0)


class Channel:
    """Carries byte strings, each with at most one descriptor. The usual step sends one byte."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        self.socket = connection

    def limit_sending(self, seconds: float) -> None:
        """A message that the other end stops reading for this long raises `BlockingIOError`."""
        limit = struct.pack("ll", *divmod(math.ceil(min(seconds, 1e9) * 1e6), 10**6))
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)

    def send(self, message: bytes = b"", descriptors: Sequence[int] = ()) -> None:
        if not message:
            self.socket.send(_NOTHING, _FLAGS)
            return
        self.socket.send(_SOMETHING, _FLAGS)
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors)
        self.socket.sendmsg([_LENGTH.pack(len(message))], [rights], _FLAGS)
        self.socket.sendall(message, _FLAGS)

    def receive(self) -> tuple[bytes | bytearray, list[int]]:
        """Raises `ConnectionError` if the other end has closed."""
        if self.socket.recv(1) == _NOTHING:
            return b"", []
        header, descriptors, _, _ = socket.recv_fds(self.socket, _LENGTH.size, 1)
        if len(header) < _LENGTH.size:
            raise ConnectionError
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        message = bytearray(_LENGTH.unpack(header)[0])
        rest = memoryview(message)
        while rest:
            count = self.socket.recv_into(rest)
            if not count:
                raise ConnectionError
            rest = rest[count:]
        return message, descriptors
