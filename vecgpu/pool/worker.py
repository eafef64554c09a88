"""A worker process: answers the caller's requests until its socket closes."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from gymnasium import Space

from vecgpu.core.batch import Layout, Mask
from vecgpu.core.seeds import Seeds
from vecgpu.pool.buffers import arrays_in
from vecgpu.pool.messages import Channel, Failure, dumps
from vecgpu.pool.shard import Plan, Shard
from vecgpu.pool.shared_infos import InfoWriter
from vecgpu.pool.system import system

# Waking from sleep costs more than a cheap step. So a worker whose requests come quickly stays
# awake this long for the next, yielding its core to anything else that wants it.
SPIN_SECONDS = 0.001


def serve(connection: int, lifeline: int, plan: Plan | None = None) -> NoReturn:
    """A forked worker brings its plan, which then need not be picklable."""
    try:
        _Server(Channel(system.join(connection, lifeline)), plan).run()
    except ConnectionError:
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        flush_output()
        os._exit(1)


def flush_output() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):  # closed, or nobody reads it any more
            stream.flush()


class _Server(Shard):
    def __init__(self, channel: Channel, plan: Plan | None) -> None:
        super().__init__(plan)
        self._channel = channel
        self._infos = InfoWriter()
        # Segments to send with the next reply, and then close.
        self._outgoing: list[system.Segment] = []
        self._poll = system.poller([channel.socket])
        self._is_in_demand = self._is_answering = False
        signal.signal(signal.SIGINT, self._interrupt)

    def run(self) -> NoReturn:
        while True:
            self._wait()
            request, segments = self._channel.receive()
            try:
                self._is_answering = True
                reply = self._reply_to(request, segments)
                self._is_answering = False
            except BaseException as error:  # even `sys.exit` in an env
                self._is_answering = False
                reply = dumps((Failure.of(error), None, {}))
            if request:
                flush_output()
            self._channel.send(reply, self._outgoing)
            while self._outgoing:
                system.close_segment(self._outgoing.pop())

    def _interrupt(self, *_: Any) -> None:
        """The caller is closing. The signal may come just after the answer has gone."""
        if self._is_answering:
            raise KeyboardInterrupt

    def _wait(self) -> None:
        started = time.perf_counter()
        while self._is_in_demand and time.perf_counter() - started < SPIN_SECONDS:
            if self._poll(0):
                return
            system.yield_core()
        self._poll(None)
        self._is_in_demand = time.perf_counter() - started < SPIN_SECONDS

    def _reply_to(self, request: bytes | bytearray, segments: list[system.Segment]) -> bytes:
        """A result, news of the infos and rows of objects. A usual step has empty messages."""
        if not request:
            self.step({})
            return self._report()
        method, args = self.read(request)
        result = self.answer(method, (*args, *segments))
        return self._report() if method in ("reset", "step") else dumps((result, None, {}))

    def attach_segment(
        self, space: Space[Any], layouts: list[Layout], count: int, segment: system.Segment
    ) -> None:
        """The segment holds `count` arrays of results, and then the actions."""
        arrays = [array[self.rows] for array in arrays_in(system.map_segment(segment), layouts)]
        system.close_segment(segment)
        self.attach(space, arrays[:count])
        self._actions = arrays[count:]
        self._objects = {at: x for at, x in enumerate(arrays[:count]) if x.dtype.hasobject}

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> None:
        if mask is None or mask.all():
            self._infos = InfoWriter()  # a fault or an interrupt may have lost the last news
        self.episodes.reset(seeds, mask, options)

    def step(self, objects: dict[int, list[Any]]) -> None:
        """`objects` are the actions that shared memory cannot hold, by leaf."""
        # Copies, since an env may keep its action.
        actions: list[Any] = list(map(np.ndarray.copy, self._actions))
        for at, values in objects.items():
            actions[at] = values
        self.episodes.step(actions)

    def _report(self) -> bytes:
        """Whatever shared memory cannot say: usually nothing."""
        news, self._outgoing = self._infos.write(self.batch.infos())
        return dumps((None, news, self._objects)) if news or self._objects else b""
