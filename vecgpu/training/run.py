"""One call of `train`, from its first update to its last: limits, reports and checkpoints."""

from __future__ import annotations

import pickle
import signal
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from vecgpu.training.envs import global_rng_states, set_global_rng_states
from vecgpu.training.history import Log, ProgressBar, Row
from vecgpu.training.policy import Policy
from vecgpu.training.ppo import PPO
from vecgpu.training.ranks import Ranks
from vecgpu.training.run_folder import RunFolder
from vecgpu.training.settings import Limits
from vecgpu.training.target import Target

_WITH_WORKERS = ("async", "ray")


def _set_rngs(state: bytes, _: object) -> None:
    set_global_rng_states(pickle.loads(state))


class _EnvsInTraining:
    """The vector env as a callback gets it. The loop has to know of every reset and step."""

    def __init__(self, ppo: PPO) -> None:
        self._envs, self.reset = ppo.envs, ppo.reset

    def __getattr__(self, name: str) -> Any:
        return getattr(self._envs, name)

    def step(self, *_: object) -> NoReturn:
        raise RuntimeError("A callback cannot move the envs that are in training. Make another.")

    step_async = load_state_dict = step


class Update:
    """What a callback gets: the latest of each of the history's figures, `envs` and `policy`."""

    def __init__(self, run: Run, row: Row) -> None:
        vars(self).update(row)
        self.envs, self._run = _EnvsInTraining(run.ppo), run

    @property
    def policy(self) -> Policy:
        return self._run.policy()


@dataclass
class Run:
    ppo: PPO
    ranks: Ranks
    limits: Limits
    target: Target
    callback: Callable[[Any], Any] | None
    path: Path | None
    checkpoint_seconds: float
    # What a checkpoint has to agree in.
    identity: dict[str, Any]
    log: Log = field(default_factory=Log)
    _folder: RunFolder | None = None
    _saves_envs: bool = True
    _is_interrupted: bool = False

    def to_its_end(self, shows_progress: bool) -> Policy:
        try:
            with ExitStack() as stack, suppress(KeyboardInterrupt):
                is_first = self.ranks.rank == 0
                if self.ranks.count > 1:  # one that left at once would keep the others waiting
                    usual = signal.signal(signal.SIGINT, self._interrupt)
                    stack.callback(signal.signal, signal.SIGINT, usual)
                if self.path and is_first:
                    folder = self._folder = RunFolder(self.path, self.log, self.ppo.columns)
                    stack.callback(lambda: folder.close(self.policy()))
                bar = ProgressBar(self.limits, self.log.latest, shows_progress and is_first)
                self._train(stack.enter_context(closing(bar)))
        except Exception as error:
            vars(error)["policy"] = self.policy()
            raise
        return self.policy()

    def _train(self, bar: ProgressBar) -> None:
        updates, due = self.ppo.updates(self.target), 0.0
        is_over = self.ranks.of_first(self._is_at_a_limit())
        while not is_over:
            row = next(updates)
            if self.log.add(row) and self._folder:
                self._folder.add(row)
            bar.show(row)
            answer = self.callback and self.callback(Update(self, row))
            is_over = self._is_at_a_limit() or (isinstance(answer, bool | np.bool_) and not answer)
            # Each process has its own clock and callback, and they must agree.
            votes = self.ranks.of_each((is_over, time.monotonic() >= due))
            is_over, is_due = map(any, zip(*votes, strict=True))
            if self.path and (is_over or is_due):
                self._write_checkpoint()
                due = time.monotonic() + self.checkpoint_seconds

    def _is_at_a_limit(self) -> bool:
        limits, row = self.limits, self.log.latest or {"steps": 0, "seconds": 0}
        is_spent = row["steps"] >= limits.steps or row["seconds"] >= limits.seconds
        return is_spent or self.target.is_reached or self._is_interrupted

    def _interrupt(self, *_: object) -> None:
        self._is_interrupted = True

    def policy(self) -> Policy:
        return self.ppo.policy(self.log.history(self.ppo.columns))

    def _write_checkpoint(self) -> None:
        own = {"ppo": self.ppo.state_dict(), "envs": self._snapshot(), "rngs": global_rng_states()}
        states = self.ranks.of_each(pickle.dumps(own | {"workers' rngs": self._workers_rngs()}))
        if self._folder:
            checkpoint = {"identity": self.identity, "log": vars(self.log), "states": states}
            checkpoint["target"] = vars(self.target)
            self._folder.write_checkpoint(checkpoint, self.policy())

    def _snapshot(self) -> dict[str, Any] | None:
        try:
            return self.ppo.envs.state_dict() if self._saves_envs else None
        except TypeError as error:
            self._saves_envs = False
            message = f"A resumed run will start new episodes, so its weights will differ. {error}"
            warnings.warn(message, stacklevel=1)
            return None

    def _workers_rngs(self) -> dict[bytes, int]:
        """Each worker's global generators, which a snapshot leaves out, and one of its copies."""
        if self.ppo.envs.vectorization_mode not in _WITH_WORKERS:
            return {}
        states = self.ppo.envs.apply(lambda _: pickle.dumps(global_rng_states()))
        return {state: copy for copy, state in enumerate(states)}

    def resume(self, checkpoint: dict[str, Any]) -> None:
        own = pickle.loads(checkpoint["states"][self.ranks.rank])
        self.log = Log(**checkpoint["log"])
        if checkpoint["target"]["value"] == self.target.value:
            self.target = Target(**checkpoint["target"])
        self.ppo.load_state_dict(own["ppo"])
        if own["envs"] is None:
            self.ppo.reset()
        else:
            self.ppo.envs.load_state_dict(own["envs"])
        if self.ppo.envs.vectorization_mode in _WITH_WORKERS:
            for state, copy in own["workers' rngs"].items():
                self.ppo.envs.apply(partial(_set_rngs, state), copy)
        set_global_rng_states(own["rngs"])
