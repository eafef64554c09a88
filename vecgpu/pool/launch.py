"""Starting worker processes, without `multiprocessing` and its global start method."""

from __future__ import annotations

import inspect
import json
import os
import socket
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import NamedTuple

from vecgpu.pool import worker
from vecgpu.pool.shard import Plan
from vecgpu.pool.system import system

# It never imports the caller's `__main__`, so scripts need no main guard.
_BOOTSTRAP = (
    "import json, sys; sys.path[:], sys.argv[:], descriptors = json.loads(sys.argv.pop()); "
    "from vecgpu.pool.worker import serve; serve(*descriptors)"
)
_THREAD_LIMITS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
)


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
    """A worker. Ctrl-C reaches only the caller, and ending the worker also ends whatever its envs
    have started. With a plan, it is forked."""

    def __init__(self, threads: int, surroundings: Surroundings, plan_to_fork: Plan | None) -> None:
        self.socket, theirs = system.socket_pair()
        self._lifeline, their_lifeline = system.socket_pair()
        self._owner = os.getpid()
        self._status: int | None = None
        with theirs, their_lifeline:
            self._child = _start([theirs, their_lifeline], threads, surroundings, plan_to_fork)

    def end_if_dead(self) -> bool:
        """What it has started goes at once, before its id can be reused."""
        if is_dead := self._child.poll() is not None:
            self.end()
        return is_dead

    def interrupt(self) -> None:
        if not self.end_if_dead():
            self._child.interrupt(self._lifeline)

    def end(self) -> int | None:
        """Its exit status, negative for a signal. Does nothing in a fork of the caller."""
        if self._status is None and self._owner == os.getpid():
            self._child.kill_all()
            self._status = self._child.wait()
            self.socket.close()
            self._lifeline.close()
        return self._status


def _start(
    ends: list[socket.socket], threads: int, surroundings: Surroundings, plan_to_fork: Plan | None
) -> system.Spawned | system.Forked:
    descriptors = ends[0].fileno(), ends[1].fileno()
    if plan_to_fork:
        worker.flush_output()
        return system.Forked(lambda: worker.serve(*descriptors, plan_to_fork))
    directory, paths, arguments, environment = surroundings
    # As after a fork, a set of strings has the same order in every worker.
    defaults = {**dict.fromkeys(_THREAD_LIMITS, str(threads)), "PYTHONHASHSEED": "0"}
    flags = ["-u", *["-O"] * sys.flags.optimize]
    return system.Spawned(
        [*flags, "-c", _BOOTSTRAP, json.dumps([paths, arguments, descriptors])],
        ends,
        env=defaults | environment,
        cwd=directory if directory and os.path.isdir(directory) else None,
    )
