"""Plays an agent in a batch of envs, one step at a time."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch

from .._host import Array
from .._rows import Rows, Step
from ._infos import InfoLayout
from ._records import map_arrays, named
from ._spaces import env_spaces
from ._trajectories import OnePerRow, Totals


def to_tensors(value: Any) -> Any:
    return map_arrays(torch.from_numpy, value)


def to_arrays(value: Any) -> Any:
    return map_arrays(lambda tensor: tensor.numpy(force=True), value)


class Player:
    def __init__(self, rows: Rows, infos: InfoLayout, TrajInfoCls: Any, discount: float) -> None:
        self.rows, self.infos = rows, infos
        self.spaces = env_spaces(rows.envs.single_observation_space, rows.envs.single_action_space)
        self._trajectories = (
            OnePerRow(rows.count, TrajInfoCls, self.spaces.observation)
            if TrajInfoCls
            else Totals(rows.count, discount)
        )
        # The summaries of the episodes that have ended since the last `reset`, or were taken.
        self.finished: list[Any] = []

    def reset(self, seed: int | None) -> None:
        count = self.rows.count
        self._observe(self.rows.reset(seed)[0])
        self.action = map_arrays(
            lambda null: np.zeros((count, *null.shape), null.dtype), self.spaces.action.null_value()
        )
        self.reward = np.zeros(count, np.float32)
        self._trajectories.restart(np.ones(count, bool))
        self.finished = []

    def inputs(self) -> Any:
        """The observation, the previous action and the previous reward, as tensors."""
        return to_tensors((self.observation, self.action, self.reward))

    def play(self, agent: Any) -> Any:
        action, agent_info = map(to_arrays, agent.step(*self.inputs()))
        transitions = self._advance(action, agent_info)
        for row in np.flatnonzero(transitions.done).tolist():
            agent.reset_one(idx=row)
        return transitions

    def forget(self, rows: Array) -> None:
        """These rows have no previous action or reward."""
        self.action[rows] = self.reward[rows] = 0

    def decorrelate(self, most_steps: int, seed: int) -> None:
        """Leaves each world between 1 and `most_steps` random steps past a reset."""
        rows = self.rows
        actions = copy.deepcopy(rows.envs.action_space)
        actions.seed(seed)
        starts = actions.np_random.integers(most_steps, size=rows.worlds)
        starts = starts.repeat(rows.rows_per_world)
        for now in range(most_steps):
            # All must step together, so those that are to take fewer steps start again.
            if now and (late := starts == now).any():
                self._observe(rows.reset(None, {"reset_mask": late})[0])
                self._trajectories.restart(late)
            self.forget(self._advance(self.spaces.action.from_env(actions.sample()), None).done)
        self.finished = []

    def example(self, agent: Any) -> Any:
        """One row's transition, which shows the shapes and dtypes. No env moves."""
        action, agent_info = map(to_arrays, agent.step(*self.inputs()))
        flags = np.zeros(self.rows.count, bool)
        blank = Step([], self.reward, ~flags, flags, flags, [], {}, {})
        batch = self._transitions(action, agent_info, blank)
        return map_arrays(lambda array: np.array(array[0]), batch)

    def _transitions(self, action: Any, agent_info: Any, step: Step) -> Any:
        """In the order of `TrajInfo.step`'s parameters."""
        return named(
            observation=self.observation,
            action=action,
            reward=step.rewards.astype(np.float32),
            done=step.dones,
            agent_info=agent_info,
            env_info=self.infos.of_batch(step.infos, step.final_infos, step.timeouts, step.ended),
        )

    def _advance(self, action: Any, agent_info: Any) -> Any:
        step = self.rows.read(self.rows.envs.step(self.spaces.action.for_env(action)))
        transitions = self._transitions(action, agent_info, step)
        self.finished += self._trajectories.add(step, transitions)
        self._observe(step.observations)
        self.action, self.reward = action, transitions.reward
        return transitions

    def _observe(self, arrays: list[Array]) -> None:
        self.observation = self.spaces.observation.arrange(iter(arrays))
