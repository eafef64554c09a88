"""Waiting for workers, and closing them. None of it needs the engine, which may be gone."""

from __future__ import annotations

import operator
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from vecgpu.core.batch import AnyArray, Fields
from vecgpu.errors import WorkerError
from vecgpu.pool.messages import Failure, UnreadableMessage, dumps

_TIME_TO_FINISH_A_STEP = 2.0
_TIME_TO_CLOSE = 30.0

is_busy = operator.attrgetter("is_busy")


class Worker(ABC):
    """The caller's end of one shard. It has at most one request open."""

    def __init__(self, copies: range) -> None:
        self.copies = copies
        self.rows = slice(copies.start, copies.stop)
        self.is_busy = False
        self.is_lost, self.how_lost = False, ""
        # The whole batch's arrays, of which it fills its `rows`.
        self.arrays: list[AnyArray] = []
        self.infos: list[Fields] = []

    @abstractmethod
    def send(self, request: bytes) -> None:
        """A pickled `(method, args)` for the shard."""

    @abstractmethod
    def receive(self) -> Any:
        """The shard's result or `Failure`. After a reset or a step, fills its rows and `infos`."""

    @abstractmethod
    def stop(self) -> None:
        """End it now."""

    @abstractmethod
    def answering(self, workers: list[Any], timeout: float | None) -> list[Worker]:
        """Of workers like this, those that have answered or died. It may return early with none."""

    def interrupt(self) -> None:  # noqa: B027
        """Make it give up its request, if that can be done."""

    def lose(self, what_happened: str) -> WorkerError:
        self.stop()
        self.is_busy, self.is_lost = False, True
        first, last = self.copies[0], self.copies[-1]
        copies = f"copy {first}" if first == last else f"copies {first} to {last}"
        self.how_lost = f"The worker for {copies} {what_happened}. reset() will replace it."
        return WorkerError(self.how_lost)


def tell_all(workers: list[Worker], request: bytes) -> None:
    for worker in workers:
        if not worker.is_lost:
            with suppress(WorkerError):
                worker.send(request)


def answers(workers: list[Worker], timeout: float | None) -> Iterator[tuple[Worker, Any]]:
    """Each busy worker with its result, `Failure` or `WorkerError`, as they come."""
    deadline = None if timeout is None else time.monotonic() + timeout
    while busy := list(filter(is_busy, workers)):
        left = None if deadline is None else max(0.0, deadline - time.monotonic())
        answering = busy[0].answering(busy, left)
        if not answering and left == 0:
            late = [(w, w.lose(f"did not answer within {timeout:g} s")) for w in busy]
            yield from late
        for worker in answering:
            try:
                result = worker.receive()
            except WorkerError as error:
                result = error
            except UnreadableMessage as error:
                result = Failure.of(error)
            yield worker, result


def close_all(workers: list[Worker], timeout: float | None) -> None:
    """Envs get a moment to close. Then the workers end, whatever they are doing."""
    try:
        _interrupt_the_slow(workers)
        list(answers(workers, _TIME_TO_FINISH_A_STEP))
        tell_all(workers, dumps(("close", ())))
        results = dict(answers(workers, timeout or _TIME_TO_CLOSE))
    finally:
        while workers:
            workers.pop().stop()
    for result in results.values():
        if isinstance(result, Failure):
            raise result.exception()


def _interrupt_the_slow(workers: list[Worker]) -> None:
    """Killing them would lose whatever their envs have yet to write."""
    deadline = time.monotonic() + _TIME_TO_FINISH_A_STEP
    for worker in filter(is_busy, workers):
        while not worker.answering([worker], max(0.0, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                worker.interrupt()
                break
