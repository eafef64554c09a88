"""The "ray" engine: shards as actors on the caller's Ray cluster."""

from __future__ import annotations

import atexit
import math
import sys
from typing import Any

from vecgpu.core.arrays import require
from vecgpu.core.batch import AnyArray
from vecgpu.core.engine import Settings
from vecgpu.factory.env_factory import EnvFactory
from vecgpu.pool.buffers import blank
from vecgpu.pool.crew import Worker
from vecgpu.pool.launch import import_paths
from vecgpu.pool.messages import Failure, dumps, loads
from vecgpu.pool.shard import Shard
from vecgpu.pool.sharded import ShardedEngine


class _Actor:
    def __init__(self, paths: list[str]) -> None:
        sys.path += [path for path in paths if path not in sys.path]
        self._shard = Shard()
        self._arrays: list[AnyArray] = []

    def answer(self, request: bytes) -> bytes:
        """A result, and after a reset or a step this shard's rows and infos."""
        try:
            method, args = self._shard.read(request)
            if method == "attach":
                self._arrays = [blank(*layout) for layout in args[1]]
                args = args[0], self._arrays
            result = self._shard.answer(method, args)
            has_moved = method in ("reset", "step")
            return dumps((result, (self._arrays, self._shard.batch.infos()) if has_moved else None))
        except BaseException as error:  # even `sys.exit` in an env
            return dumps((Failure.of(error), None))


class RayWorker(Worker):
    def __init__(self, copies: range, ray: Any) -> None:
        super().__init__(copies)
        self._ray = ray
        # Reserving cores could wait for ever on a cluster that a trainer has filled.
        options = {"num_cpus": 0, "scheduling_strategy": "SPREAD"}
        self._actor = ray.remote(_Actor).options(**options).remote(import_paths())
        self.reply: Any = None

    def send(self, request: bytes) -> None:
        self._check_connected()
        self.reply = self._actor.answer.remote(request)
        self.is_busy = True

    def receive(self) -> Any:
        self._check_connected()
        try:
            reply = self._ray.get(self.reply)
        except self._ray.exceptions.RayError as error:
            raise self.lose(f"was lost ({type(error).__name__})") from error
        self.is_busy = False
        result, moved = loads(reply)
        if moved:
            for array, own in zip(self.arrays, moved[0], strict=True):
                array[self.rows] = own
            self.infos = moved[1]
        return result

    def stop(self) -> None:
        if self._actor is not None and self._ray.is_initialized():
            self._ray.kill(self._actor)
        self._actor = None

    def answering(self, workers: list[Any], timeout: float | None) -> list[Worker]:
        if not self._ray.is_initialized():
            return workers
        timeout = None if timeout == math.inf else timeout
        ready, _ = self._ray.wait([worker.reply for worker in workers], timeout=timeout)
        return [worker for worker in workers if worker.reply in ready]

    def _check_connected(self) -> None:
        """Any other call would start a new Ray."""
        if not self._ray.is_initialized():
            raise self.lose("ended with ray.shutdown()")


class RayEngine(ShardedEngine):
    mode = "ray"

    def __init__(self, factory: EnvFactory, settings: Settings) -> None:
        self._ray = ray = require("ray", "Install it")
        self._check_started()
        cores = max(1, int(ray.cluster_resources().get("CPU", 1)))
        super().__init__(factory, settings, settings.num_workers or cores)
        atexit.register(self._close_workers)  # ahead of Ray's own handler, which kills the actors

    def _start(self, copies: range, num_workers: int) -> Worker:
        self._check_started()
        return RayWorker(copies, self._ray)

    def _check_started(self) -> None:
        if not self._ray.is_initialized():
            raise RuntimeError('The "ray" mode runs on your Ray cluster. Call ray.init() first.')

    def _send_attach(self, worker: Worker) -> None:
        layouts = [(array[worker.rows].shape, array.dtype) for array in self._arrays]
        worker.send(dumps(("attach", (self.observation_space, layouts))))

    def _send_step(self, actions: list[AnyArray]) -> None:
        for worker in self._workers:
            worker.send(dumps(("step", ([leaf[worker.rows] for leaf in actions],))))
