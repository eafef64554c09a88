"""Actions as an `ArrayEnv` gets them: valid, contiguous, and in the space's dtype."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.error import ResetNeeded

from vecgpu.agents.padding import nearest_to_zero
from vecgpu.core.actions import bounds_of
from vecgpu.core.batch import AnyArray, leaves_of
from vecgpu.core.engine import still_ended
from vecgpu.device.workspace import Shape, Workspace, across

_ENDED, _BAD_ACTION, _CODES = 1, 2, 4

# A fault is one word of pinned host memory, which the host reads without waiting.
_CHECK = (
    "check_actions",
    "A given, T low, T high, T blank, bool is_whole, bool acts, bool is_running, bool must_run, "
    "int64 per_copy, uint64 record",
    "T action",
    f"""
    const double x = (double)given;
    const bool is_valid = x >= (double)low && x <= (double)high && (!is_whole || x == floor(x));
    action = acts && is_valid ? (T)x : blank;
    const int code = must_run && !is_running ? {_ENDED} : acts && !is_valid ? {_BAD_ACTION} : 0;
    volatile long long* fault = (long long*)record;
    if (code && !*fault) *fault = i / per_copy * {_CODES} + code;
    """,
)


class Intake:
    def __init__(self, work: Workspace, space: Space[Any], lead: Shape, must_run: bool) -> None:
        self._work, self._space, self._lead, self._must_run = work, space, lead, must_run
        self._leaves = leaves = leaves_of(space)
        self._limits = [[*map(work.keep, (*bounds_of(x), nearest_to_zero(x)))] for x in leaves]
        self._record = np.zeros(1, np.int64)
        if work.gpu:
            with work.active():
                pinned, self._record = work.gpu.pinned_words(1)
            self._address = np.uint64(work.hold(pinned).ptr)

    @property
    def has_fault(self) -> bool:
        return bool(self._record[0])

    def read(self, arrays: list[AnyArray], acts: AnyArray, is_running: AnyArray) -> list[AnyArray]:
        """On the host, `arrays` have been checked. An ignored action becomes a harmless one."""
        work, results = self._work, []
        for at, (leaf, array) in enumerate(zip(self._leaves, arrays, strict=True)):
            out = work.buffer(("action", at), self._lead + leaf.shape, leaf.dtype)
            given = array if array.shape == out.shape else array.reshape(out.shape)
            if work.gpu:
                flags = leaf.dtype.kind != "f", across(acts, out), across(is_running, out)
                where = self._must_run, out.size // len(out), self._address
                work.kernel(*_CHECK)(given, *self._limits[at], *flags, *where, out)
            else:
                work.run(np.where, across(acts, out), given, self._limits[at][2], out=out)
            results.append(out)
        return results

    def take_fault(self) -> Exception:
        index, code = divmod(int(self._record[0]), _CODES)
        self._record[0] = 0
        moved = "The GPU found this during a step, so the copies have moved: reset them all."
        if code == _ENDED:
            return ResetNeeded(f"{still_ended(index)} {moved}")
        return ValueError(
            f"The action for copy {index} is NaN, fractional or out of range for {self._space}. "
            + moved
        )
