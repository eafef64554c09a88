"""`FrameStackObservation`."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.utils import create_zero_array

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, flatten, leaves_of, nest
from vecgpu.device.workspace import across
from vecgpu.wrappers.observations import ObservationWrapper

# A thread moves one element of one row through all its frames, so the stack shifts in place.
_PUSH = (
    "push_frame",
    "S value, T padding, bool repeats, bool is_new, bool starts, bool is_shown, int64 depth, "
    "int64 width",
    "raw T frames, raw T out",
    """
    long long at = i / width * depth * width + i % width;
    for (long long k = 0; k < depth; ++k, at += width) {
      const bool is_value = k == depth - 1 || (starts && repeats);
      if (is_new) frames[at] = is_value ? (T)value : starts ? padding : frames[at + width];
      out[at] = is_shown ? frames[at] : (T)0;
    }
    """,
)


class FrameStackObservation(ObservationWrapper):
    """Gives each copy's last `stack_size` observations, oldest first, on a new second axis.

    `padding_type` says what stands before an episode's first: "reset" for that observation
    again, "zero", or an observation of your own.
    """

    def __init__(self, env: VectorEnv, stack_size: int, *, padding_type: Any = "reset") -> None:
        super().__init__(env, follows_episodes=True)
        frame_bytes = sum(np.empty(leaf.shape, leaf.dtype).nbytes for leaf in self._leaves)
        # The frames, the output, and the stacked space's two bounds.
        each = 2 * frame_bytes * (self.num_envs + 1)
        self.stack_size = self._checked_size("stack_size", stack_size, each)
        self.single_observation_space = batch_space(self._inner_space, self.stack_size)
        self._repeats = isinstance(padding_type, str) and padding_type == "reset"
        self._frames, self._paddings = [], []
        stacked = leaves_of(self.single_observation_space)
        # Batching a Dict sorts its keys.
        places = {leaf.path: at for at, leaf in enumerate(self._leaves)}
        self._sources = [places[leaf.path] for leaf in stacked]
        paddings = self._read_padding(padding_type)
        for leaf, source in zip(stacked, self._sources, strict=True):
            self._frames.append(self._work.keep(np.zeros((self.num_envs, *leaf.shape), leaf.dtype)))
            self._paddings.append(self._work.keep(np.asarray(paddings[source], leaf.dtype)))
            self._arrays[leaf.name("frames")] = self._frames[-1]

    def _read_padding(self, padding: Any) -> list[Any]:
        space = self._inner_space
        if isinstance(padding, str):
            if padding in ("reset", "zero"):
                return flatten(space, create_zero_array(space), "padding_type")
        else:
            values = list(map(to_numpy, flatten(space, padding, "padding_type")))
            # A float64 array is a fair way to write a float32 observation.
            cast = (
                value.astype(leaf.dtype) if leaf.dtype.kind == "f" else value.tolist()
                for value, leaf in zip(values, self._leaves, strict=True)
            )
            if nest(space, cast) in space:
                return values
        raise ValueError(
            f'padding_type must be "reset", "zero" or an observation in {space}, not {padding!r}'
        )

    def _transform(self, leaves: list[AnyArray], final: AnyArray | None) -> list[AnyArray]:
        rows, work = self._rows, self._work
        flags: Any = (rows.is_new, rows.starts) if final is None else (final, False)
        flags += (self._shown(final),)
        push = self._push_on_gpu if work.gpu else self._push_on_host
        outs = []
        for k, (source, frames) in enumerate(zip(self._sources, self._frames, strict=True)):
            outs.append(work.output((k, final is None), frames.shape, frames.dtype))
            push(leaves[source], self._paddings[k], flags, frames, outs[-1])
        return outs

    def _push_on_gpu(self, values: Any, padding: Any, flags: Any, frames: Any, out: Any) -> None:
        flags = [across(flag, values) for flag in flags]
        sizes = self.stack_size, values.size // self.num_envs
        self._work.kernel(*_PUSH)(values, padding, self._repeats, *flags, *sizes, frames, out)

    def _push_on_host(self, values: Any, padding: Any, flags: Any, frames: Any, out: Any) -> None:
        is_new, starts, is_shown = flags
        moving = slice(None) if np.count_nonzero(is_new) == len(is_new) else np.flatnonzero(is_new)
        if not isinstance(moving, slice):
            out[...] = frames
        out[moving, :-1] = frames[moving, 1:]
        out[moving, -1] = values[moving]
        if np.count_nonzero(starts):
            out[starts, :-1] = values[starts, None] if self._repeats else padding
        frames[moving] = out[moving]
        if is_shown is not True:
            out[~is_shown] = 0
