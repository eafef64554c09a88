"""What goes between the caller and a worker: pickles, and exceptions with their tracebacks."""

from __future__ import annotations

import pickle
import traceback
from typing import Any, NamedTuple

import cloudpickle

from vecgpu.errors import WorkerError


class RemoteTraceback(Exception):
    """The cause of an exception that a worker raised: its traceback there, as text."""


class Failure(NamedTuple):
    """An exception, in forms that survive even if it cannot be pickled or rebuilt."""

    whole: bytes | None
    kind: bytes | None
    summary: str
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        notes = getattr(error, "__notes__", ())
        summary = " ".join([str(error), *(f"({note})" for note in notes)])
        trace = "".join(traceback.format_exception(error))
        return cls(
            _try_dumps(error), _try_dumps(type(error)), f"{type(error).__name__}: {summary}", trace
        )

    def exception(self) -> BaseException:
        error = _try_loads(self.whole)
        # A class with its own constructor can unpickle with another message, or not at all.
        if not isinstance(error, Exception) or Failure.of(error).summary != self.summary:
            error = self._stand_in()
        error.__cause__ = RemoteTraceback("\n" + self.trace)
        return error

    def _stand_in(self) -> Exception:
        kind = _try_loads(self.kind)
        message = self.summary.partition(": ")[2]
        try:
            error = kind.__new__(kind)
            error.args = (message,)
            if isinstance(error, Exception) and str(error) == message:
                return error
        except Exception:  # its class is missing here, or needs more than a message
            pass
        return WorkerError(f"An env raised {self.summary}")


def dumps(value: Any) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(value)
    except Exception as error:
        raise TypeError(
            f"This cannot pass between processes, as it cannot be pickled: {error}. "
            'Create such objects inside the env, or use vectorization_mode="sync".'
        ) from error
    return pickled


def _try_dumps(value: Any) -> bytes | None:
    try:
        return dumps(value)
    except TypeError:
        return None


def _try_loads(pickled: bytes | None) -> Any:
    try:
        return pickled and pickle.loads(pickled)
    except Exception:
        return None
