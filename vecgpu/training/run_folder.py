"""What a run leaves on disk: its figures, a learning curve, a checkpoint and the policy."""

from __future__ import annotations

import csv
import hashlib
import math
import pickle
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from vecgpu.training.history import BY_SIDE, Log, Row
from vecgpu.training.policy import Policy
from vecgpu.training.policy_file import POLICY, write_whole

CHECKPOINT, CURVE = "checkpoint.pkl", "curve.png"
CHECKPOINT_VERSION = 1
_OURS = ".vecgpu"
_START_AGAIN = "To start a new run, choose another run_dir."


def read_checkpoint(folder: Path) -> dict[str, Any] | None:
    path = folder / CHECKPOINT
    if folder.is_file():
        raise FileExistsError(f"run_dir must name a folder, and {folder} is a file")
    if not path.exists():
        if (folder / POLICY).exists():
            raise FileExistsError(f"{folder} has a policy, and no checkpoint of it. {_START_AGAIN}")
        return None
    contents = path.read_bytes()
    if hashlib.sha256(contents[:-32]).digest() != contents[-32:]:
        raise ValueError(f"{path} is damaged, so the run cannot go on. {_START_AGAIN}")
    checkpoint: dict[str, Any] = pickle.loads(contents)
    if checkpoint["version"] > CHECKPOINT_VERSION:
        raise ValueError(f"{path} was written by a later release. Upgrade vecgpu.")
    return checkpoint


def check_same_run(folder: Path, saved: dict[str, Any], asked: dict[str, Any]) -> None:
    for name in {**saved, **asked}:
        if saved.get(name) != asked.get(name):
            raise ValueError(
                f"{folder} holds a run whose {name} is {saved.get(name)!s:.200}, and this one's is "
                f"{asked.get(name)!s:.200}. To resume it, give the same arguments. {_START_AGAIN}"
            )


class RunFolder:
    """A resumed run writes its figures again, since a killed one may have written more or fewer."""

    def __init__(self, path: Path, log: Log, columns: tuple[str, ...]) -> None:
        from tensorboardX import event_file_writer

        self._path, self._log = path, log
        path.mkdir(parents=True, exist_ok=True)
        self._file = (path / "progress.csv").open("w", buffering=1, encoding="utf-8", newline="")
        self._table = csv.DictWriter(self._file, columns)
        self._table.writeheader()
        for old in path.glob(f"events.out.tfevents.*{_OURS}"):
            with suppress(PermissionError):  # on Windows, TensorBoard has it open
                old.unlink()
        # `SummaryWriter` adds a thread and a queue, which Ctrl-C can leave stuck for ever.
        self._events = event_file_writer.EventsWriter(str(path.absolute() / "events"), _OURS)
        self._write_event(step=0, session_log={"status": "START"})  # TensorBoard drops what it had
        self._steps = 0
        for row in log.all_rows():
            self.add(row)

    def add(self, row: Row) -> None:
        self._steps = int(row["steps"])
        self._table.writerow(row)
        names = [name for name in row if name != "steps" and not math.isnan(row[name])]
        values = [{"tag": name, "simple_value": row[name]} for name in names]
        self._write_event(step=self._steps, summary={"value": values})

    def _write_event(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._events.write_event(Event(wall_time=time.time(), **fields))

    def write_checkpoint(self, checkpoint: dict[str, Any], policy: Policy) -> None:
        contents = pickle.dumps({"version": CHECKPOINT_VERSION} | checkpoint)
        write_whole(self._path / CHECKPOINT, contents + hashlib.sha256(contents).digest())
        policy.save(self._path / POLICY)
        self._events.flush()

    def close(self, policy: Policy) -> None:
        with self._file, closing(self._events):
            # A policy without a checkpoint would stop the next call from using the folder.
            if self._log.latest and (self._path / CHECKPOINT).exists():
                policy.save(self._path / POLICY)
                if self._log.latest["steps"] > self._steps:
                    self.add(self._log.latest)
                draw_curve(policy, self._path / CURVE)


def draw_curve(policy: Policy, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    history, figure = policy.history, Figure((6, 3.6), 120, layout="constrained")
    axes = figure.subplots()
    sides = [name for name in history if name.startswith(BY_SIDE)]
    axes.plot(history["steps"], history["returns"], label="mean")
    if len(sides) > 1:
        for name in sides:
            axes.plot(history["steps"], history[name], label=name.removeprefix(BY_SIDE), lw=0.8)
        axes.legend()
    axes.set(xlabel=f"Steps, in {history['seconds'][-1]:.3g} s", ylabel="Mean return")
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.grid(alpha=0.3)
    figure.savefig(path)
