"""Starting worker processes, without `multiprocessing` and its global start method."""

from __future__ import annotations

import ctypes
import gc
import inspect
import json
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import NamedTuple

from vecgpu.pool import worker
from vecgpu.pool.shard import Plan

# It never imports the caller's `__main__`, so scripts need no main guard.
_BOOTSTRAP = (
    "import json, sys; sys.path[:], sys.argv[:], descriptors = json.loads(sys.argv.pop()); "
    "from vecgpu.pool.worker import serve; serve(*descriptors)"
)
_THREAD_LIMITS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
)

_processes: weakref.WeakSet[Process] = weakref.WeakSet()


class Surroundings(NamedTuple):
    """As they were when the pool was made, so that a replacement starts as its neighbours did."""

    directory: str | None
    paths: list[str]
    arguments: list[str]
    environment: dict[str, str]

    @classmethod
    def now(cls) -> Surroundings:
        directory = None
        with suppress(FileNotFoundError):  # it has been deleted
            directory = os.getcwd()
        return cls(directory, import_paths(), list(map(str, sys.argv)), {**os.environ})


def import_paths() -> list[str]:
    """`sys.path`, then where modules came from that it no longer leads to, as after a `chdir`."""
    paths = [path for path in sys.path if isinstance(path, str)]
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute would load it.
        spec = None if "." in name else inspect.getattr_static(module, "__spec__", None)
        if isinstance(spec, ModuleSpec) and spec.has_location and spec.origin:
            stem = os.path.splitext(spec.origin)[0].removesuffix(f"{os.sep}__init__")
            if os.path.basename(stem) == name:
                paths.append(os.path.dirname(stem))
    return list(dict.fromkeys(paths))


class Process:
    """A worker in a session of its own: Ctrl-C reaches only the caller, and ending the worker
    also ends whatever its envs have started. With a plan, it is forked."""

    def __init__(self, threads: int, surroundings: Surroundings, plan_to_fork: Plan | None) -> None:
        if plan_to_fork:
            _check_fork_is_safe()
        self.socket, theirs = socket.socketpair()
        self._lifeline, their_lifeline = socket.socketpair()
        self._owner = os.getpid()
        self._status: int | None = None
        _processes.add(self)
        with theirs, their_lifeline:
            descriptors = theirs.fileno(), their_lifeline.fileno()
            if plan_to_fork:
                self.pid = pid = _fork(descriptors, plan_to_fork)
                self._wait: Callable[[], int] = lambda: os.waitstatus_to_exitcode(
                    os.waitpid(pid, 0)[1]
                )
            else:
                popen = _spawn(descriptors, threads, surroundings)
                self.pid, self._wait = popen.pid, popen.wait

    def has_ended(self) -> bool:
        """It stays a zombie until `end`, so that its id cannot be reused meanwhile."""
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        try:
            return self._status is not None or os.waitid(os.P_PID, self.pid, flags) is not None
        except ChildProcessError:  # the caller ignores SIGCHLD, or reaps children itself
            return True

    def interrupt(self) -> None:
        if not self.has_ended():
            os.kill(self.pid, signal.SIGINT)

    def end(self) -> int | None:
        """Its exit status, negative for a signal. Does nothing in a fork of the caller."""
        if self._status is None and self._owner == os.getpid():
            for kill in (os.killpg, os.kill):  # a new fork has no group of its own yet
                with suppress(ProcessLookupError, PermissionError):
                    kill(self.pid, signal.SIGKILL)
            try:
                self._status = self._wait()
            except ChildProcessError:  # its status is lost, and `subprocess` then says the same
                self._status = 0
            self.disconnect()
        return self._status

    def disconnect(self) -> None:
        self.socket.close()
        self._lifeline.close()


def _disconnect_all() -> None:
    """A fork that kept these open would keep the workers alive after the caller's death."""
    for process in list(_processes):
        process.disconnect()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disconnect_all)


def _spawn(
    descriptors: tuple[int, int], threads: int, surroundings: Surroundings
) -> subprocess.Popen[bytes]:
    directory, paths, arguments, environment = surroundings
    # As after a fork, a set of strings has the same order in every worker.
    defaults = {**dict.fromkeys(_THREAD_LIMITS, str(threads)), "PYTHONHASHSEED": "0"}
    python = [sys.executable, "-u", *["-O"] * sys.flags.optimize]
    return subprocess.Popen(
        [*python, "-c", _BOOTSTRAP, json.dumps([paths, arguments, descriptors])],
        env=defaults | environment,
        cwd=directory if directory and os.path.isdir(directory) else None,
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        start_new_session=True,
    )


def _fork(descriptors: tuple[int, int], plan: Plan) -> int:
    worker.flush_output()
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        gc.freeze()  # the caller's files and garbage are not for this process to flush or finalise
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # its threads did not come along, and it would wait for them
        worker.serve(*descriptors, plan)
    finally:
        os._exit(1)  # come what may, it must not go on with the caller's program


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
