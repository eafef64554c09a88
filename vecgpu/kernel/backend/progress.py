"""A line on stderr while compiling takes long, which says what is going on."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

# Seconds.
DELAY = 2.0
_INTERVAL = 0.25
_NOTEBOOKS = ("ipykernel", "google", "marimo")


class _Line:
    """A terminal's line is redrawn and then cleared. A log gets one line, and one at the end."""

    def __init__(self) -> None:
        self.stages: list[str] = []
        self._stream = sys.stderr
        self._is_notebook = type(self._stream).__module__.partition(".")[0] in _NOTEBOOKS
        self._is_redrawn = self._is_notebook
        with suppress(AttributeError, OSError, ValueError):  # it is None, or closed
            self._is_redrawn |= self._stream.isatty()
        self._started = time.monotonic()
        self._shown = ""
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._run, name="vecgpu progress", daemon=True)

    def start(self) -> None:
        with suppress(RuntimeError):  # no more threads are to be had
            self._thread.start()

    def finish(self, has_succeeded: bool) -> None:
        self._is_over.set()
        if self._thread.is_alive():
            self._thread.join()
        if not self._shown:
            return
        if self._is_redrawn and not self._is_notebook:
            self._draw("", "\r")
        else:
            verb = "compiled the env in" if has_succeeded else "stopped compiling the env after"
            self._draw(f"vecgpu: {verb} {time.monotonic() - self._started:.1f} s", "\n")

    def _run(self) -> None:
        pause = DELAY
        while not self._is_over.wait(pause):
            pause, seconds = _INTERVAL, time.monotonic() - self._started
            text = (
                f"vecgpu: compiling the env ({''.join(self.stages[-1:])}), {seconds:.0f} s so far"
            )
            if text != self._shown:
                self._draw(text, "" if self._is_redrawn else "\n")
            if not self._is_redrawn:
                return

    def _draw(self, text: str, end: str) -> None:
        padded = "\r" + text.ljust(len(self._shown)) if self._is_redrawn else text
        self._shown = text
        with suppress(AttributeError, OSError, ValueError):
            self._stream.write(padded + end)
            self._stream.flush()


_line: ContextVar[_Line | None] = ContextVar("progress", default=None)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Stages nest. The outermost one has the line, and its thread ends with it."""
    outer = _line.get()
    line, has_succeeded = outer or _Line(), False
    line.stages.append(name)
    token = _line.set(line)
    try:
        if not outer and os.environ.get("VECGPU_PROGRESS") != "0":
            line.start()
        yield
        has_succeeded = True
    finally:
        _line.reset(token)
        if outer:
            line.stages.pop()
        else:
            line.finish(has_succeeded)
