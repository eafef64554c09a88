"""Replays a function's GPU work as a CUDA graph, which spares Python and most launch costs."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from vecgpu.core.devices import CannotCapture


class Replayed:
    """The first call runs the function, the second captures it, and from then on calls replay.

    If an env refuses the capture, the function goes on running.
    """

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function, self._calls = function, 0
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> Any:
        self._calls += 1
        if self._calls == 1:
            return self._warm_up()
        # A checkpoint can leave the env's state in Python, which one more ordinary call settles.
        if self._graph is None and self._calls <= 3:
            self._capture()
        if self._graph is None:
            return self._function()
        self._graph.replay()
        return self._result

    def _capture(self) -> None:
        graph = torch.cuda.CUDAGraph()
        gc.collect()  # freeing another graph in the middle of this capture would spoil it
        with suppress(CannotCapture), torch.cuda.graph(graph, stream=self._stream):
            self._result = self._function()
            self._graph = graph

    def close(self) -> None:
        """A process group cannot end while a graph holds its work."""
        torch.cuda.synchronize()
        self._graph = self._result = None

    def _warm_up(self) -> Any:
        """What libraries set up on first use must exist for the stream that will be captured."""
        usual = torch.cuda.current_stream()
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                return self._function()
        finally:
            usual.wait_stream(self._stream)
