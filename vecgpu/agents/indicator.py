"""Appends to each row's observation which agent it belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecgpu.agents.engine import AgentEngine
from vecgpu.core.batch import AnyArray

KEY = "agent_indicator"


class Indicator:
    """A Box grows along its last axis, as in SuperSuit. A Dict or Tuple gets one more part."""

    def __init__(self, engine: AgentEngine) -> None:
        self._engine = engine
        self._count = count = len(engine.agent_table)
        self._given = given = engine.observation_space
        self._buffers: dict[str, AnyArray] = {}
        marks: AnyArray = np.eye(count, dtype=np.float32)
        self.space: Space[Any]
        if isinstance(given, spaces.Dict) and KEY not in given.spaces:
            self.space = spaces.Dict([*given.spaces.items(), (KEY, spaces.Box(0, 1, (count,)))])
        elif isinstance(given, spaces.Tuple):
            self.space = spaces.Tuple([*given.spaces, spaces.Box(0, 1, (count,))])
        elif isinstance(given, spaces.Discrete):
            self.space = spaces.Discrete(given.n * count, start=given.start * count)
            marks = np.arange(count)
        elif isinstance(given, spaces.Box):
            self.space, marks = _longer_box(given, marks)
        else:
            raise TypeError(
                f"agent_indicator needs a Box, a Discrete, a Tuple or a Dict without the key "
                f'"{KEY}", and the agents observe {given}'
            )
        with engine.active():
            self._marks = engine.as_array(marks)

    def marked(self, leaves: Sequence[AnyArray], role: str) -> list[AnyArray]:
        """With copy=False, each `role` has its own buffer."""
        engine, given = self._engine, self._given
        is_part = isinstance(given, spaces.Dict | spaces.Tuple)
        shape: tuple[int, ...] = (engine.settings.num_envs, self._count)
        shape += (self._count,) if is_part else self.space.shape or ()
        with engine.active():
            if role not in self._buffers or (engine.settings.copy and engine.is_on_device):
                new = np.zeros_like(self._marks, shape=(shape[0] * shape[1], *shape[2:]))
                self._buffers[role] = new
            rows = self._buffers[role]
            by_agent = rows.reshape(shape)
            if is_part:
                by_agent[...] = self._marks
                return [*leaves, rows]
            if isinstance(given, spaces.Discrete):
                np.multiply(leaves[0], np.int64(self._count), out=rows)
                by_agent += self._marks
            else:
                by_agent[..., -self._count :] = self._marks
                own = rows[..., : -self._count]
                own[...] = leaves[0].reshape(own.shape)
            return [rows]


def _longer_box(box: spaces.Box, one_hot: AnyArray) -> tuple[spaces.Box, AnyArray]:
    """A picture, which has two axes or more, gets planes. Its marks are as bright as it can be."""
    count = len(one_hot)
    shape = (*box.shape, 1) if len(box.shape) in (0, 2) else box.shape
    is_bounded = box.bounded_above.all() and box.high.max(initial=0) > 0
    on = box.high.max() if is_bounded else 1
    extra = np.ones((*shape[:-1], count), box.dtype)
    low = np.concatenate([box.low.reshape(shape), np.zeros_like(extra)], axis=-1)
    high = np.concatenate([box.high.reshape(shape), np.full_like(extra, on)], axis=-1)
    marks = np.where(one_hot, on, 0).astype(box.dtype).reshape(count, *[1] * len(shape[:-1]), count)
    dtype: Any = box.dtype
    return spaces.Box(low, high, dtype=dtype), marks
