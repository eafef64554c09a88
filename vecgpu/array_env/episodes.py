"""Time limits, autoreset and infos around an `ArrayEnv`, with masks in place of branches."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from vecgpu.array_env import State
from vecgpu.array_env.dynamics import Dynamics
from vecgpu.array_env.streams import advanced
from vecgpu.core.batch import (
    AnyArray,
    Batch,
    Field,
    Fields,
    Final,
    Layout,
    Mask,
    Path,
    leaves_of,
    path_name,
)
from vecgpu.core.engine import Settings
from vecgpu.device.workspace import Shape, across, masked


class Episodes:
    """Use it inside `dynamics.active()`. Flags have an agent axis if the env has one."""

    def __init__(self, dynamics: Dynamics, settings: Settings) -> None:
        self._dynamics, self._mode = dynamics, settings.autoreset_mode
        self._work = work = dynamics.work
        self._lead = lead = dynamics.lead
        self._leaves = leaves_of(dynamics.env.observation_space)
        self._reward_dtype = settings.placement.reward_dtype
        # Every info key seen so far, with its shape and dtype unless it is a dict.
        self._info_layouts: dict[Path, Layout | None] = {}
        self.known_infos: Fields = {}

        def flags(shape: Shape) -> AnyArray:
            return work.keep(np.zeros(shape, bool))

        # By row: it acts next, and its observation is real.
        self.alive, self._is_shown = flags(lead), flags(lead)
        # By copy.
        self.is_running = self.alive if len(lead) == 1 else flags(lead[:1])
        self._restarts, self._is_late = flags(lead[:1]), flags(lead[:1])
        self._elapsed = work.keep(np.zeros(lead[:1], np.int64))
        self._no_flags = flags((math.prod(lead),))
        self._no_rewards = work.keep(np.zeros(math.prod(lead), self._reward_dtype))

    def saved_arrays(self, with_state: bool) -> dict[str, AnyArray]:
        """What a snapshot needs beside `is_running`, under the names that it is stored by."""
        state = self._dynamics.state if with_state else {}
        return {
            "alive": self.alive,
            "is_shown": self._is_shown,
            "elapsed": self._elapsed,
            "streams": self._dynamics.streams.positions,
        } | {f"state.{name}": array for name, array in state.items()}

    def reset(self, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        self._restarts[...] = True if mask is None else self._work.upload(mask)
        state, reported = self._dynamics.reset(options)
        info = self.known_infos = self._infos("info", reported, self._restarts)
        self._restart(state)
        return Batch(self.observations(), self._no_rewards, self._no_flags, self._no_flags, info)

    def step(self, actions: list[AnyArray]) -> Batch:
        work, dynamics = self._work, self._dynamics
        first = None  # the state and infos that start an episode, if any may start
        if self._mode is AutoresetMode.NEXT_STEP and self._mark_restarts():
            # The env steps every copy, and must never see a state that is past its episode's end.
            first = dynamics.reset(None)
            self._replace_state(first[0])
        state, outcome, reported = dynamics.step(actions)

        positions = dynamics.streams.positions
        inputs: Any = self.is_running, dynamics.time_limit, self._elapsed, positions
        work.run(_count_step, *inputs, out=(self._elapsed, positions, self._is_late))
        dtypes = self._reward_dtype, bool, bool, bool
        columns, views = zip(*(self._output(k, (), x) for k, x in enumerate(dtypes)), strict=True)
        inputs = self.alive, *outcome, across(self._is_late, self.alive)
        work.run(_conclude, *inputs, out=(*views, self._is_shown, self.alive))
        self._find_running()
        rewards, terminations, truncations, ended = columns

        # Infos may be views of the state, so they are stored before it is.
        info, final = self._infos("info", reported, self._is_shown), None
        if self._mode is AutoresetMode.SAME_STEP:
            final_info = self._infos("final info", reported, views[3])
            self._store_state(state)
            final = Final(ended, self._observe("final", views[3]), final_info)
            first = dynamics.reset(None) if self._mark_restarts() else None
        else:
            self._store_state(state)
        if first:
            info = self._infos("info", first[1], self._restarts, under=info)
            self._restart(first[0])
        self.known_infos = info
        return Batch(self.observations(), rewards, terminations, truncations, info, final)

    def observations(self, role: str = "observations") -> list[AnyArray]:
        return self._observe(role, self._is_shown)

    def _mark_restarts(self) -> bool:
        """Says whether any copy may restart. On a GPU, finding out would mean waiting."""
        self._work.run(np.invert, self.is_running, out=self._restarts)
        return self._work.gpu is not None or bool(self._restarts.any())

    def _restart(self, state: State) -> None:
        work, restarts, positions = self._work, self._restarts, self._dynamics.streams.positions
        self._replace_state(state)
        work.run(_count_reset, restarts, self._elapsed, positions, out=(self._elapsed, positions))
        flags = self.alive, self._is_shown
        work.run(_revive, across(restarts, self.alive), *flags, out=flags)
        self._find_running()

    def _find_running(self) -> None:
        if self.is_running is not self.alive:
            self.alive.any(axis=1, out=self.is_running)

    def _replace_state(self, state: State) -> None:
        for name, own in self._dynamics.state.items():
            self._work.run(np.where, across(self._restarts, own), state[name], own, out=own)

    def _store_state(self, state: State) -> None:
        """By way of copies, as one new array may be a view of another's old values."""
        own = self._dynamics.state
        staged = {name: array.copy() for name, array in state.items() if array is not own[name]}
        for name, array in staged.items():
            own[name][...] = array

    def _observe(self, role: str, rows: AnyArray) -> list[AnyArray]:
        is_needed = self._work.gpu or rows.any()
        values = self._dynamics.observe() if is_needed else [False] * len(self._leaves)
        columns = []
        for at, (leaf, value) in enumerate(zip(self._leaves, values, strict=True)):
            column, out = self._output((role, at), leaf.shape, leaf.dtype)
            self._work.run(masked, across(rows, out), value, out=out)
            columns.append(column)
        return columns

    def _infos(
        self, role: str, reported: Fields, rows: AnyArray, under: Fields | None = None
    ) -> Fields:
        """What `rows` report. The others keep what they have in `under`, or report nothing."""
        self._learn_layouts(reported)
        work, fields = self._work, {}
        masks: dict[Path, Any] = {(): True}
        for path, layout in self._info_layouts.items():
            given, values = reported.get(path) or (False, False)
            old_mask, old_values = (under or {}).get(path) or (None, None)
            column, mask = self._output((role, path, "mask"), (), bool)
            inputs = across(rows, mask), given, masks[path[:-1]], self._by_agent(old_mask)
            masks[path] = work.run(_info_mask, *inputs, out=mask)
            if layout is None:
                fields[path] = Field(column)
                continue
            stored, out = self._output((role, path), *layout)
            inputs = across(rows, out), across(mask, out), values, self._by_agent(old_values)
            work.run(_info_values, *inputs, out=out)
            fields[path] = Field(column, stored)
        return fields

    def _by_agent(self, column: AnyArray | None) -> Any:
        return False if column is None else column.reshape(self._lead + column.shape[1:])

    def _learn_layouts(self, reported: Fields) -> None:
        """A dtype widens rather than lose a value."""
        for path, (_, values) in reported.items():
            new = None if values is None else (values.shape[len(self._lead) :], values.dtype)
            old = self._info_layouts.setdefault(path, new)
            if (old and old[0]) != (new and new[0]):
                before, now = ("a dict" if x is None else f"shape {x[0]}" for x in (old, new))
                raise ValueError(f"{path_name('info', path)} had {before} for each, and has {now}")
            if old and new:
                self._info_layouts[path] = old[0], np.promote_types(old[1], new[1])

    def _output(self, key: Any, shape: Shape, dtype: Any) -> tuple[AnyArray, AnyArray]:
        """An array of rows, and its view with the env's axes."""
        column = self._work.output(key, (len(self._no_flags), *shape), dtype)
        return column, column.reshape(self._lead + shape)


def _count_step(is_running: Any, limit: Any, elapsed: Any, positions: Any) -> Any:
    elapsed = elapsed + is_running
    return elapsed, advanced(is_running, positions), elapsed >= limit


def _conclude(acted: Any, rewards: Any, terminated: Any, truncated: Any, is_late: Any) -> Any:
    terminated, truncated = acted & terminated, acted & (truncated | is_late)
    ended = terminated | truncated
    return masked(acted, rewards), terminated, truncated, ended, acted, acted & ~ended


def _count_reset(restarts: Any, elapsed: Any, positions: Any) -> Any:
    return masked(~restarts, elapsed), advanced(restarts, positions)


def _revive(restarts: Any, alive: Any, is_shown: Any) -> Any:
    return alive | restarts, is_shown | restarts


def _info_mask(rows: Any, given: Any, parent: Any, old: Any) -> Any:
    return np.where(rows, given & parent, old)


def _info_values(rows: Any, mask: Any, values: Any, old: Any) -> Any:
    return np.where(rows, masked(mask, values), old)
