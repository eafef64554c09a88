"""The "async" engine: worker processes, with actions and results in shared memory."""

from __future__ import annotations

import math
import mmap
import signal
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from vecgpu.core.batch import AnyArray, Batch, Layout
from vecgpu.core.engine import Settings
from vecgpu.core.limits import check_host_memory
from vecgpu.core.machine import host_memory, usable_cores
from vecgpu.errors import WorkerError
from vecgpu.factory.env_factory import LEAST_INSTANCE_BYTES, EnvFactory
from vecgpu.pool.buffers import arrays_in, layouts_for, new_segment
from vecgpu.pool.crew import Worker
from vecgpu.pool.launch import Process, Surroundings
from vecgpu.pool.messages import Channel, dumps, loads
from vecgpu.pool.sharded import ShardedEngine
from vecgpu.pool.shared_infos import read_news
from vecgpu.pool.system import system

# A dead worker's socket closes at once, unless a process that it forked still holds it.
_LOOK_FOR_DEATHS_EVERY = 0.2
_HEAD_START_MS = 2
# Less than an interpreter with NumPy and Gymnasium takes.
_LEAST_WORKER_BYTES = 16 << 20
_NOT_OURS = "This pool belongs to the process that made it. Call make_vec after forking."


class ProcessWorker(Worker):
    def __init__(self, copies: range, process: Process) -> None:
        super().__init__(copies)
        self.process = process
        self.channel = Channel(process.socket)
        # Left true by an interrupt in the middle of a message, after which none makes sense.
        self.is_torn = False
        self.poll = system.poller([process.socket])

    def send(self, request: bytes, segments: Sequence[system.Segment] = ()) -> None:
        self.is_torn = self.is_busy = True
        try:
            self.channel.send(request, segments)
        except TimeoutError:
            raise self.lose("did not take a request within the timeout") from None
        except OSError:
            raise self._death() from None
        self.is_torn = False

    def receive(self) -> Any:
        if self.is_torn:
            raise self.lose("was interrupted in the middle of a message")
        self.is_torn = True
        try:
            reply, segments = self.channel.receive()
        except OSError:
            raise self._death() from None
        self.is_busy = self.is_torn = False
        if not reply:
            return None
        try:
            result, news, objects = loads(reply)
            if news:
                read_news(news, segments, self.infos)
        finally:
            for segment in segments:
                system.close_segment(segment)
        for at, values in objects.items():
            self.arrays[at][self.rows] = values
        return result

    def interrupt(self) -> None:
        self.process.interrupt()

    def stop(self) -> None:
        self.process.end()
        self.arrays, self.infos = [], []

    def answering(self, workers: list[Any], timeout: float | None) -> list[Worker]:
        # Waking for whichever is first would interrupt the others, so one gets a head start.
        if workers[0].channel.socket.fileno() < 0 or workers[0].poll(_HEAD_START_MS):
            return workers[:1]
        by_descriptor = {}
        for worker in workers:
            if worker.is_torn or worker.channel.socket.fileno() < 0:
                return [worker]
            by_descriptor[worker.channel.socket.fileno()] = worker
        seconds = min(math.inf if timeout is None else timeout, _LOOK_FOR_DEATHS_EVERY)
        if events := system.poller(worker.channel.socket for worker in workers)(1000 * seconds):
            return [by_descriptor[descriptor] for descriptor, _ in events]
        return [worker for worker in workers if worker.process.end_if_dead()]

    def _death(self) -> WorkerError:
        status = self.process.end()
        if status is None:
            self.is_busy = self.is_torn = False
            return WorkerError(_NOT_OURS)
        if status == 0:  # or unknown, if the caller ignores SIGCHLD
            return self.lose("has ended")
        if status >= 2**31:  # as Windows reports a crash
            return self.lose(f"crashed with status 0x{status:X}")
        if status > 0:
            return self.lose(f"exited with status {status}")
        name = next((s.name for s in signal.Signals if s == -status), "a signal")
        return self.lose(f"was killed by {name} (signal {-status})")


class ProcessEngine(ShardedEngine):
    mode = "async"
    is_on_one_machine = True

    def __init__(self, factory: EnvFactory, settings: Settings) -> None:
        check_host_memory(settings.num_envs, LEAST_INSTANCE_BYTES)
        count = min(settings.num_workers or usable_cores(), settings.num_envs)
        if count * _LEAST_WORKER_BYTES > host_memory():
            raise MemoryError(
                f"{count:,} worker processes do not fit in this machine's memory. Each runs many "
                f"copies, so leave num_workers out, or pass at most {usable_cores()}, one per core."
            )
        self._surroundings = Surroundings.now()
        self._memory: weakref.ref[mmap.mmap] | None = None
        super().__init__(factory, settings, count)

    def _start(self, copies: range, num_workers: int) -> Worker:
        plan = self._planner.plan if self._is_forked else None
        threads = max(1, usable_cores() // num_workers)
        return ProcessWorker(copies, Process(threads, self._surroundings, plan))

    def _allocate(self, layouts: list[Layout]) -> list[AnyArray]:
        self._layouts = layouts + layouts_for(self.action_space, self.settings.num_envs)
        self._segment = new_segment(self._layouts)
        self._close_segment = weakref.finalize(self, system.close_segment, self._segment)
        memory = system.map_segment(self._segment)
        self._memory = weakref.ref(memory)
        arrays = arrays_in(memory, self._layouts)
        self._actions = arrays[len(layouts) :]
        return arrays[: len(layouts)]

    def _send_attach(self, worker: Worker) -> None:
        assert isinstance(worker, ProcessWorker)
        worker.channel.patience = self.settings.timeout
        arguments = self.observation_space, self._layouts, len(self._arrays)
        worker.send(dumps(("attach_segment", arguments)), [self._segment])

    def _send_step(self, actions: list[AnyArray]) -> None:
        objects = {}
        for at, (shared, given) in enumerate(zip(self._actions, actions, strict=True)):
            if shared.dtype.hasobject:
                objects[at] = list(given)
            else:
                shared[...] = given
        for worker in self._workers:
            own = objects and {at: values[worker.rows] for at, values in objects.items()}
            worker.send(dumps(("step", (own,))) if own else b"")

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._release()

    def _release(self) -> None:
        """Give up the shared memory. Arrays that somebody still holds keep their values."""
        if self._memory is None:
            return
        self._close_segment()
        memory, self._memory = self._memory, None
        self._actions, self._arrays = [], []
        # `info_space` goes on showing the keys that were seen.
        self._batch = Batch([], np.empty(0), np.empty(0), np.empty(0), self.info_fields())
        if (held := memory()) is not None:
            system.unshare(held)
