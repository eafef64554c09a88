"""An `ArrayEnv`'s infos as columns: every key seen so far, zero where it is not reported."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vecgpu.array_env.dynamics import Reported
from vecgpu.core.batch import AnyArray, Field, Fields, Layout, Path, path_name
from vecgpu.device.workspace import Shape, Workspace, across, masked


class Infos:
    def __init__(self, work: Workspace, lead: Shape) -> None:
        self._work, self._lead, self._rows = work, lead, math.prod(lead)
        self._layouts: dict[Path, Layout | None] = {}

    def fields(
        self, role: str, reported: Reported, rows: AnyArray, under: Fields | None = None
    ) -> Fields:
        """What `rows` report. The others keep what they have in `under`, or report nothing."""
        self._learn(reported)
        work, fields = self._work, {}
        masks: dict[Path, Any] = {(): True}
        for path, layout in self._layouts.items():
            given, values = reported.get(path, (False, False))
            old_mask, old_values = (under or {}).get(path) or (None, None)
            column, mask = self._column((role, path, "mask"), (), np.dtype(bool))
            inputs = across(rows, mask), given, masks[path[:-1]], self._by_agent(old_mask)
            masks[path] = work.run(_info_mask, *inputs, out=mask)
            if layout is None:
                fields[path] = Field(column)
                continue
            stored, out = self._column((role, path), *layout)
            inputs = across(rows, out), across(mask, out), values, self._by_agent(old_values)
            work.run(_info_values, *inputs, out=out)
            fields[path] = Field(column, stored)
        return fields

    def _column(self, key: Any, shape: Shape, dtype: Any) -> tuple[AnyArray, AnyArray]:
        column = self._work.output(key, (self._rows, *shape), dtype)
        return column, self._by_agent(column)

    def _by_agent(self, column: AnyArray | None) -> Any:
        return False if column is None else column.reshape(self._lead + column.shape[1:])

    def _learn(self, reported: Reported) -> None:
        """A dtype widens rather than lose a value."""
        for path, (_, values) in reported.items():
            new = None if values is None else (values.shape[len(self._lead) :], values.dtype)
            old = self._layouts.setdefault(path, new)
            if (old and old[0]) != (new and new[0]):
                before, now = ("a dict" if x is None else f"shape {x[0]}" for x in (old, new))
                raise ValueError(f"{path_name('info', path)} had {before} for each, and has {now}")
            if old and new:
                self._layouts[path] = old[0], np.promote_types(old[1], new[1])


def _info_mask(rows: Any, given: Any, parent: Any, old: Any) -> Any:
    return np.where(rows, given & parent, old)


def _info_values(rows: Any, mask: Any, values: Any, old: Any) -> Any:
    return np.where(rows, masked(mask, values), old)
