"""The life cycle of a batch of worlds, which the view by agent and the flat view share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from gymnasium import spaces
from gymnasium.error import ResetNeeded

from vecgpu.agents.engine import AgentEngine
from vecgpu.agents.infos import AgentInfoFormat
from vecgpu.arrays import Converter, converter
from vecgpu.batch import Batch
from vecgpu.make import PYTHON_ENGINES
from vecgpu.snapshots.header import check_header, check_same
from vecgpu.upload import Downloader, Uploader
from vecgpu.vec_env import VecEnv


class Courier:
    """Trainers read `alive` at every step, so it joins the results' transfer to or from a GPU."""

    def __init__(self, engine: AgentEngine) -> None:
        self._engine = engine
        self.delivered: Callable[[], Any] | None = None

    def serve(self, view: VecEnv) -> None:
        if view._mover:
            mover: Any = SimpleNamespace(send=partial(self._send, view._mover, view._convert))
            view._mover = mover

    def _send(self, mover: Uploader | Downloader, convert: Converter, batch: Batch) -> None:
        alive = self._engine.alive()
        mover.send(replace(batch, observations=[*batch.observations, alive]))
        self.delivered = partial(convert, alive)


class Worlds(VecEnv):
    """A `VecEnv` whose copies are worlds. Its arrays are rows, and its infos are by agent."""

    def __init__(self, engine: AgentEngine, info_space: spaces.Dict | str | None) -> None:
        super().__init__(engine)
        self.engine = engine
        self.possible_agents = list(engine.roster.agents)
        self.declared_info = info_space
        self._infos = AgentInfoFormat(engine, self._convert, info_space)
        self._has_declared_info = isinstance(info_space, spaces.Dict)
        self.courier = Courier(engine)
        self.courier.serve(self)

    def rows_of(self, actions: Any) -> list[Any]:
        engine = self.engine
        if not engine.is_ready or self._is_stepping:
            self._refuse_step()
        with engine.borrowing(actions) as as_array:
            return engine.agent_actions.stacked(actions, as_array, engine.alive)

    def alive(self) -> Any:
        engine = self._running_engine("reading `alive`")
        if self.courier.delivered and self._latest is not None:
            return self.courier.delivered()
        with engine.active():
            return self._convert(engine.alive())

    def state(self) -> Any:
        engine = self._running_engine("state")
        placement = engine.settings.placement
        if self._leaves_device:
            engine.synchronize()
        convert = converter(placement, engine.is_on_device, True, Uploader(placement))
        return _converted(engine.state(), convert)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if name in ("reset", "step"):
            raise ValueError(
                f"A world's `{name}` cannot be called on its own, as the batch would lose track of "
                f"who is alive. Use the batch's `{name}`; `reset` takes options['reset_mask']."
            )
        return super().call(name, *args, **kwargs)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self._header()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        check_header(self._idle_engine(), state_dict)
        for name, own in self._header().items():
            check_same(name, state_dict.get(name), own)
        super().load_state_dict(state_dict)

    def _header(self) -> dict[str, Any]:
        """A kernel's class may not even be the one that runs as Python: MPE's are not."""
        is_python = self.vectorization_mode in PYTHON_ENGINES
        return {
            "possible_agents": list(self.engine.roster.agents),
            "engine": "Python" if is_python else self.vectorization_mode,
        }

    def _running_engine(self, wanted: str) -> AgentEngine:
        if not self._idle_engine().is_ready:
            raise ResetNeeded(f"Call reset() before {wanted}, and after an env has raised")
        return self.engine


def _converted(state: Any, convert: Converter) -> Any:
    if isinstance(state, dict):
        return {key: _converted(part, convert) for key, part in state.items()}
    return convert(state)
