"""Windows: a worker is in a job object, and shared memory passes by its name."""

from __future__ import annotations

import ctypes
import mmap
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from ctypes.wintypes import HANDLE
from functools import partial
from multiprocessing.shared_memory import SharedMemory
from typing import Any, TypeAlias

assert sys.platform == "win32"

# It goes with the last process that has it open or mapped.
Segment: TypeAlias = SharedMemory

SEND_FLAGS = 0

_NAME_BYTES = 32
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = HANDLE
_EXTENDED_LIMITS = 9
# Its flags: end with the last handle, let a child leave on request, and show no dialog on a crash.
_LIMITS = struct.pack("16xI124x", 0x2000 | 0x800 | 0x400)
_MAY_PUT_IN_A_JOB = 0x101

close_segment = SharedMemory.close
yield_core = partial(time.sleep, 0)


def new_segment(size: int) -> Segment:
    return SharedMemory(create=True, size=size)


def map_segment(segment: Segment) -> mmap.mmap:
    return mmap.mmap(-1, segment.size, segment.name)


def unshare(memory: mmap.mmap) -> None:
    """With the workers gone, it is as good as ordinary memory already."""


def socket_pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair()
    # They meet at a loopback port, and not every Python checks who has come.
    if (ours.getpeername(), theirs.getpeername()) != (theirs.getsockname(), ours.getsockname()):
        raise ConnectionError("Another program connected in a worker's place. Try again.")
    for end in (ours, theirs):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return ours, theirs


def send_header(connection: socket.socket, header: bytes, segments: Sequence[Segment]) -> None:
    name = "".join(segment.name for segment in segments)
    connection.sendall(header + name.encode().ljust(_NAME_BYTES))


def receive_header(connection: socket.socket, size: int) -> tuple[bytes, list[Segment]]:
    """Raises `FileNotFoundError` if the segment has gone with its sender."""
    whole = b""
    while len(whole) < size + _NAME_BYTES:
        if not (part := connection.recv(size + _NAME_BYTES - len(whole))):
            return b"", []
        whole += part
    return whole[:size], list(map(SharedMemory, whole[size:].decode().split()))


def poller(sockets: Iterable[socket.socket]) -> Callable[[float | None], list[tuple[int, int]]]:
    watched = list(sockets)

    def poll(milliseconds: float | None) -> list[tuple[int, int]]:
        ready, _, _ = select.select(watched, [], [], milliseconds and milliseconds / 1000)
        return [(connection.fileno(), 0) for connection in ready]

    return poll


class Spawned(subprocess.Popen[bytes]):
    """Only the caller has its job open, so the caller's death ends all that is in it."""

    def __init__(self, arguments: list[str], ends: Sequence[socket.socket], **options: Any) -> None:
        # A venv's python.exe only starts the real one, which must be the one to get the sockets.
        options["env"] = options["env"] | {"__PYVENV_LAUNCHER__": sys.executable}
        super().__init__(
            [vars(sys)["_base_executable"], *arguments],
            stdin=subprocess.PIPE,
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,  # which Ctrl-C does not reach
            **options,
        )
        assert self.stdin
        with self.stdin:
            self._job = _job_for(self.pid)
            pickle.dump([end.share(self.pid) for end in ends], self.stdin)

    def interrupt(self, lifeline: socket.socket) -> None:
        with suppress(OSError):  # it has just died
            lifeline.send(b"!")

    def kill_all(self) -> None:
        _kernel.TerminateJobObject(self._job, 0)  # a monitoring tool may have it open too
        job, self._job = self._job, HANDLE()
        if job:
            _kernel.CloseHandle(job)


class Forked(Spawned):
    def __init__(self, serve: Callable[[], object]) -> None:
        raise ValueError('Windows has no start_method="fork". Leave it out, or pass "spawn".')


def _job_for(pid: int) -> HANDLE:
    job = HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
    _checked(_kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, _LIMITS, len(_LIMITS)))
    process = HANDLE(_checked(_kernel.OpenProcess(_MAY_PUT_IN_A_JOB, False, pid)))
    _checked(_kernel.AssignProcessToJobObject(job, process))
    _kernel.CloseHandle(process)
    return job


def _checked(result: int) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def join(*callers_numbers: int) -> socket.socket:
    connection, lifeline = map(socket.fromshare, pickle.load(sys.stdin.buffer))
    for end in (connection, lifeline):
        end.set_inheritable(False)
    lifeline.setblocking(True)
    threading.Thread(target=_relay_interrupts, args=[lifeline], daemon=True).start()
    return connection


def _relay_interrupts(lifeline: socket.socket) -> None:
    """One process cannot signal another."""
    with suppress(OSError):
        while lifeline.recv(1):
            signal.raise_signal(signal.SIGINT)
