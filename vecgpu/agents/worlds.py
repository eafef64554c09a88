"""The life cycle of a batch of worlds, which the view by agent and the flat view share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from vecgpu.agents.engine import AgentEngine
from vecgpu.agents.infos import AgentInfoFormat
from vecgpu.core.arrays import Converter, converter, to_numbers, to_numpy
from vecgpu.core.batch import Batch
from vecgpu.core.upload import Uploader
from vecgpu.kernel.backend.rows import ALIVE, ENDED, TERMINATIONS, TRUNCATIONS
from vecgpu.snapshots.header import check_header, check_same
from vecgpu.vector.vec_env import BaseVecEnv

# Rewrites a snapshot of a kernel for Python worlds (if the flag is set), or the other way round.
Translate = Callable[[Mapping[str, Any], bool], Mapping[str, Any]]


class Courier:
    """Adds `alive` to each transfer to or from a GPU, since trainers read it at every step."""

    def __init__(self, engine: AgentEngine) -> None:
        self._engine = engine
        self.delivered: Callable[[], Any] | None = None

    def serve(self, view: BaseVecEnv) -> None:
        if view._send:
            view._send = partial(self._send, view._send, view._convert)

    def _send(self, send: Callable[[Batch], None], convert: Converter, batch: Batch) -> None:
        alive = self._engine.alive()
        send(replace(batch, observations=[*batch.observations, alive]))
        self.delivered = partial(convert, alive)


class Worlds(BaseVecEnv):
    """The part of `ParallelVecEnv` that its flat view uses. Arrays here are still rows."""

    _engine: AgentEngine

    def __init__(
        self, engine: AgentEngine, info_space: spaces.Dict | str | None, translate: Translate
    ) -> None:
        super().__init__(engine)
        self.possible_agents = list(engine.agent_table.agents)
        self.takes_turns = engine.takes_turns
        self._declared_info, self._translate = info_space, translate
        self._infos = AgentInfoFormat(engine, self._convert, info_space)
        self._has_declared_info = isinstance(info_space, spaces.Dict)
        self._courier = Courier(engine)
        self._courier.serve(self)

    def state(self) -> Any:
        """Each world's global state, as its `state` method gives it, in a new array."""
        engine = self._running_engine("state")
        placement = engine.settings.placement
        if self._leaves_device:
            engine.synchronize()
        state = engine.global_state()
        is_on_device = engine.is_on_device and state is not None
        convert = converter(placement, is_on_device, True, Uploader(placement))
        return _stacked(self.call("state"), convert) if state is None else convert(state)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if name in ("reset", "step"):
            raise ValueError(
                f"A world's `{name}` cannot be called on its own, as the batch would lose track of "
                f"who is alive. Use the batch's `{name}`; `reset` takes options['reset_mask']."
            )
        return super().call(name, *args, **kwargs)

    def state_dict(self) -> dict[str, Any]:
        own = {"possible_agents": self.possible_agents[:], "engine": self._engine.snapshot_format}
        return as_stored(super().state_dict() | own)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        check_header(self._idle_engine(), state_dict)
        check_same("possible_agents", state_dict.get("possible_agents"), self.possible_agents)
        saved, own = state_dict.get("engine"), self._engine.snapshot_format
        if {saved, own} == {"kernel", "Python"}:
            state_dict = self._translate(state_dict, own == "Python")
        else:
            check_same("engine", saved, own)
        super().load_state_dict(as_loaded(state_dict))

    @contextmanager
    def _pausing(self, paused: Any) -> Iterator[None]:
        if not self.takes_turns:
            raise ValueError("Only a game of turns can be paused, and these agents act at once")
        mask = to_numpy(paused)
        if mask.dtype != np.bool_ or mask.shape != (self.num_envs,):
            raise ValueError(
                f"paused needs one bool for each world, so the shape ({self.num_envs},), and has "
                f"{mask.dtype} in the shape {mask.shape}"
            )
        self._engine.paused = mask.copy()
        try:
            yield
        finally:
            self._engine.paused = None

    def _alive_rows(self) -> Any:
        engine = self._running_engine("reading `alive`")
        if self._courier.delivered and self._latest is not None:
            return self._courier.delivered()
        with engine.active():
            return self._convert(engine.alive())

    def _running_engine(self, wanted: str) -> AgentEngine:
        if not self._idle_engine().is_ready:
            raise ResetNeeded(f"Call reset() before {wanted}, and after an env has raised")
        return self._engine


def as_stored(snapshot: dict[str, Any]) -> dict[str, Any]:
    """Python's format has no array of the agents that have ended."""
    seen = [x for at, x in enumerate(snapshot["observations"]) if at != ENDED]
    return snapshot | {"observations": seen} if snapshot["engine"] == "Python" else snapshot


def as_loaded(snapshot: Mapping[str, Any]) -> Mapping[str, Any]:
    if snapshot["engine"] != "Python":
        return snapshot
    seen = list(snapshot["observations"])
    check_same("first observations", len(seen[:ALIVE]), ALIVE)
    seen.insert(ENDED, np.logical_or(seen[TERMINATIONS], seen[TRUNCATIONS]))
    return {**snapshot, "observations": seen}


def _stacked(states: Sequence[Any], convert: Converter) -> Any:
    if isinstance(states[0], Mapping):
        return {key: _stacked([state[key] for state in states], convert) for key in states[0]}
    return convert(np.stack([to_numbers(state) for state in states]))
