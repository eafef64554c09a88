"""Plays an agent in a batch of envs, and sums up its episodes for rlpyt's runners to log."""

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


class TrajInfo(dict[str, Any]):
    """Its keys are also attributes."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(fields)
        self.__dict__ = self


class Totals:
    """What rlpyt's own `TrajInfo` counts, for all rows at once."""

    def __init__(self, count: int, discount: float) -> None:
        self._discount = discount
        self._lengths, self._rewarded = np.zeros((2, count), np.int64)
        self._returns, self._discounted = np.zeros((2, count))
        self._weights = np.ones(count)

    def restart(self, rows: Array) -> None:
        for total in (self._lengths, self._rewarded, self._returns, self._discounted):
            total[rows] = 0
        self._weights[rows] = 1

    def add(self, step: Step, transitions: Any) -> list[Any]:
        self._lengths += step.acted
        self._rewarded += step.rewards != 0
        self._returns += step.rewards
        self._discounted += self._weights * step.rewards
        self._weights[step.acted] *= self._discount
        totals = (self._lengths, self._returns, self._rewarded, self._discounted)
        finished = [
            TrajInfo(Length=length, Return=total, NonzeroRewards=count, DiscountedReturn=value)
            for length, total, count, value in zip(
                *(total[step.ended].tolist() for total in totals), strict=True
            )
        ]
        self.restart(step.ended)
        return finished


class OnePerRow:
    """An instance of the user's `TrajInfoCls` for each row, stepped one by one."""

    def __init__(self, count: int, cls: Any, observation_space: Any) -> None:
        self._cls, self._observation_space = cls, observation_space
        self._running = [cls() for _ in range(count)]

    def restart(self, rows: Array) -> None:
        for row in np.flatnonzero(rows):
            self._running[row] = self._cls()

    def add(self, step: Step, transitions: Any) -> list[Any]:
        for row in np.flatnonzero(step.acted).tolist():
            self._running[row].step(*transitions[row])
        if not step.ended.any():
            return []
        finals = self._observation_space.arrange(iter(step.final_observations))
        ended = enumerate(np.flatnonzero(step.ended))
        finished = [self._running[row].terminate(finals[place]) for place, row in ended]
        self.restart(step.ended)
        return finished
