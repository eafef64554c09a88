"""`vecgpu train` and `vecgpu evaluate`."""

from __future__ import annotations

import inspect
import itertools
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from gymnasium.error import DependencyNotInstalled

from vecgpu.cli.target import Target, UsageError, blaming_the_command, raised_in
from vecgpu.training import evaluation, rollout, run_folder
from vecgpu.training.agents.seats import RANDOM
from vecgpu.training.policy_file import POLICY
from vecgpu.training.ranks import is_first_process
from vecgpu.training.train import train as train_policy

_RUNS = Path("runs")


def train(target: Target, name: str) -> int:
    keywords = dict(target.keywords)
    folder = Path(str(keywords.pop("run_dir", None) or _new_folder(name)))
    if (folder / run_folder.CHECKPOINT).exists() and is_first_process():
        print(f"Resuming the run in {folder}", flush=True)
    try:
        policy = _called(train_policy, target.id, run_dir=folder, **keywords)
    finally:
        if not target.keywords.get("run_dir"):
            with suppress(OSError):  # only empty folders go
                os.removedirs(folder)
    if not is_first_process() or not len(policy.history["steps"]):
        return 0
    steps, seconds = policy.history["steps"][-1], policy.history["seconds"][-1]
    print(f"Trained for {steps:,} steps, in {seconds:.3g} s.")
    print(f"Policy: {folder / POLICY}\nCurve:  {folder / run_folder.CURVE}", flush=True)
    ours = inspect.signature(train_policy).parameters
    for_envs = {name: x for name, x in keywords.items() if name not in ours}
    try:
        match = evaluation.Match(policy, keywords.get("opponent"), deterministic=True)
        evaluation.film(match, target.id, folder / "video.mp4", 0, for_envs)
        print(f"Video:  {folder / 'video.mp4'}")
    except (evaluation.NoPictures, DependencyNotInstalled) as error:
        print(f"No video. {error}.")
    return 0


def evaluate(policy: str, target: Target) -> int:
    path = Path(policy, POLICY) if Path(policy).is_dir() else Path(policy)
    if policy != RANDOM and not path.is_file():
        raise UsageError(f"There is no file {path}")
    print(_called(evaluation.evaluate, policy, target.id, **target.keywords))
    return 0


def _called(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """What the trainer itself refuses needs no traceback."""
    try:
        with blaming_the_command():
            return function(*args, **keywords)
    except (ValueError, TypeError, ImportError, FileExistsError, FileNotFoundError) as error:
        if not raised_in(error).startswith("vecgpu.training"):
            raise
        if raised_in(error) != rollout.__name__:
            raise UsageError(error) from error
        print(error, file=sys.stderr)
        raise SystemExit(1) from None


def _new_folder(env: str) -> Path:
    """It is made at once, since another run may be starting beside this one."""
    name, numbers = re.sub(r"[^\w.-]", "_", env.rpartition(":")[2]), itertools.count(1)
    _RUNS.mkdir(exist_ok=True)
    while True:
        folder = _RUNS / f"{name}-{next(numbers)}"
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
