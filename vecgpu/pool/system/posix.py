"""Linux and macOS: a worker leads a process group, and descriptors pass over its socket."""

from __future__ import annotations

import ctypes
import fcntl
import gc
import mmap
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

assert sys.platform != "win32"

# Shared memory that has no name, so nothing is left behind, come what may.
Segment: TypeAlias = int

# Writing to a dead worker must not kill a caller that has restored SIGPIPE.
SEND_FLAGS = getattr(socket, "MSG_NOSIGNAL", 0)

_MAP_FIXED = 0x10  # on Linux and macOS alike
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)

_callers_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()

close_segment = os.close
yield_core = os.sched_yield


def new_segment(size: int) -> Segment:
    if hasattr(os, "memfd_create"):
        descriptor: int = os.memfd_create("vecgpu")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


def map_segment(segment: Segment) -> mmap.mmap:
    """The mapping outlives `close_segment`."""
    # Given the descriptor, Python would keep a duplicate open for as long as any array lives.
    memory = mmap.mmap(-1, os.fstat(segment).st_size, mmap.MAP_PRIVATE)
    _map_over(memory, mmap.MAP_SHARED, segment)
    return memory


def unshare(memory: mmap.mmap) -> None:
    """Put ordinary memory in its place, with the same address and contents."""
    contents = memory[:]
    _map_over(memory, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
    memory[:] = contents


def _map_over(memory: mmap.mmap, flags: int, descriptor: int) -> None:
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    access = mmap.PROT_READ | mmap.PROT_WRITE
    if _mmap(address, len(memory), access, flags | _MAP_FIXED, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), "The pool's memory could not be mapped")


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """The caller's end, and the worker's."""
    ours, theirs = socket.socketpair()
    _callers_ends.add(ours)
    return ours, theirs


def _close_callers_ends() -> None:
    """A fork that kept these open would keep the workers alive after the caller's death."""
    for end in list(_callers_ends):
        end.close()


os.register_at_fork(after_in_child=_close_callers_ends)


def send_header(connection: socket.socket, header: bytes, segments: Sequence[Segment]) -> None:
    """With at most one segment."""
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [x])) for x in segments]
    connection.sendmsg([header], rights, SEND_FLAGS)


def receive_header(connection: socket.socket, size: int) -> tuple[bytes, list[Segment]]:
    """It is short if the other end has closed."""
    header, segments, _, _ = socket.recv_fds(connection, size, 1)
    for segment in segments:
        os.set_inheritable(segment, False)
    return header, segments


def poller(sockets: Iterable[socket.socket]) -> Callable[[float | None], list[tuple[int, int]]]:
    """It waits some milliseconds for any to be readable, and gives pairs that start with those."""
    poll = select.poll()
    for connection in sockets:
        poll.register(connection, select.POLLIN)
    return poll.poll


class _Leader:
    """A worker that Ctrl-C does not reach, and that ends with whatever its envs have started."""

    pid: int

    def interrupt(self, lifeline: socket.socket) -> None:
        os.kill(self.pid, signal.SIGINT)

    def kill_all(self) -> None:
        for kill in (os.killpg, os.kill):  # a new fork has no group of its own yet
            with suppress(ProcessLookupError, PermissionError):
                kill(self.pid, signal.SIGKILL)


class Spawned(_Leader, subprocess.Popen[bytes]):
    """A fresh Python with these arguments. It gets `ends` from `join`."""

    def __init__(self, arguments: list[str], ends: Sequence[socket.socket], **options: Any) -> None:
        super().__init__(
            [sys.executable, *arguments],
            stdin=subprocess.DEVNULL,
            pass_fds=[end.fileno() for end in ends],
            start_new_session=True,
            **options,
        )


class Forked(_Leader):
    """A fork that runs `serve`. Its methods are those of `subprocess.Popen`."""

    def __init__(self, serve: Callable[[], object]) -> None:
        _check_fork_is_safe()
        self._status: int | None = None
        self.pid = os.fork()
        if self.pid:
            return
        try:
            os.setsid()
            gc.freeze()  # the caller's files and garbage are not for this one to flush or finalise
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)  # its threads did not come along, and it would wait
            serve()
        finally:
            os._exit(1)  # come what may, it must not go on with the caller's program

    def poll(self) -> int | None:
        return self.wait(os.WNOHANG)

    def wait(self, flags: int = 0) -> int | None:
        try:
            if self._status is None and (ended := os.waitpid(self.pid, flags))[0]:
                self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:  # the caller ignores SIGCHLD, or reaps children itself
            self._status = 0
        return self._status


def join(connection: int, lifeline: int) -> socket.socket:
    """In a worker: its connection. Its group is killed when the caller's lifeline closes.

    That needs no help from Python, so it works on an env that is stuck holding the GIL.
    """
    for descriptor in (connection, lifeline):
        os.set_inheritable(descriptor, False)
    os.set_blocking(lifeline, True)
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    else:  # only Linux can choose the signal, so elsewhere a shell keeps watch
        watch = f"(read line <&3; kill -9 -{os.getpid()}) &"
        subprocess.run(f"exec 3<&0; {watch}", shell=True, stdin=lifeline, check=True)
    return socket.socket(fileno=connection)


def _check_fork_is_safe() -> None:
    torch = sys.modules.get("torch")
    if (torch and torch.cuda.is_initialized()) or _driver_is_initialised():
        raise RuntimeError(
            'start_method="fork" cannot be used after CUDA is initialised, since CUDA fails in '
            'a forked process. Leave start_method out, or pass "spawn".'
        )


def _driver_is_initialised() -> bool:
    """By CuPy, JAX or anything else. Asking does not initialise it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)
