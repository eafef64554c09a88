"""A run's figures after each update: kept for the policy, and shown in a progress bar."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from vecgpu.training.policy_file import History
from vecgpu.training.settings import LOSSES, Limits

COLUMNS = ("steps", "seconds", "returns", "lengths", *LOSSES)
# With many agents, each side has a column too, whose name starts with this.
BY_SIDE = "returns/"
_MOST_ROWS = 2000

Row = dict[str, float]


@dataclass
class Log:
    """It keeps every update's row at first, and ever fewer, so that it does not grow for ever."""

    rows: list[Row] = field(default_factory=list)
    latest: Row | None = None
    updates: int = 0
    stride: int = 1

    def add(self, row: Row) -> bool:
        """Says whether the row is kept."""
        is_kept = self.updates % self.stride == 0
        self.latest, self.updates = row, self.updates + 1
        if is_kept:
            self.rows.append(row)
        if len(self.rows) > _MOST_ROWS:
            self.rows, self.stride = self.rows[::2], 2 * self.stride
        return is_kept

    def all_rows(self) -> list[Row]:
        is_extra = self.latest and self.latest["steps"] != self.rows[-1]["steps"]
        return [*self.rows, self.latest] if is_extra and self.latest else self.rows

    def history(self, columns: tuple[str, ...]) -> History:
        rows = self.all_rows()
        dtypes = dict.fromkeys(columns, "float64") | {"steps": "int64"}
        return {name: np.array([row[name] for row in rows], x) for name, x in dtypes.items()}


class ProgressBar:
    def __init__(self, limits: Limits, latest: Row | None, is_shown: bool) -> None:
        self._bar = tqdm(
            desc="Training",
            total=int(limits.steps) if math.isfinite(limits.steps) else None,
            initial=int(latest["steps"]) if latest else 0,
            unit=" steps",
            unit_scale=True,
            disable=not is_shown,
            # A log file keeps every redraw.
            mininterval=0.1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 5,
        )

    def show(self, row: Row) -> None:
        if not self._bar.disable:
            figure = "no episode yet" if math.isnan(row["returns"]) else f"{row['returns']:.4g}"
            sides = [f"{x[len(BY_SIDE) :]} {row[x]:.3g}" for x in row if x.startswith(BY_SIDE)]
            if len(sides) == 2 and not math.isnan(row["returns"]):  # their mean may say nothing
                figure = ", ".join(sides)
            self._bar.set_postfix_str(f"return: {figure}", refresh=False)
            self._bar.update(min(row["steps"], self._bar.total or math.inf) - self._bar.n)

    def close(self) -> None:
        self._bar.close()
