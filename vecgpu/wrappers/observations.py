"""Observation wrappers, which treat `final_obs` as they treat an observation."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.utils import create_zero_array

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, Leaf, flatten, leaves_of, nest, per_copy
from vecgpu.device.workspace import Setting, across, masked
from vecgpu.vector.vec_env import StepResult
from vecgpu.wrappers.moments import Moments, checked_epsilon
from vecgpu.wrappers.wrapper import Wrapper, has_agents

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


class ObservationWrapper(Wrapper):
    def __init__(self, env: VectorEnv, follows_episodes: bool) -> None:
        super().__init__(env, follows_episodes)
        self._inner_space = env.single_observation_space
        self._leaves = leaves_of(self._inner_space)
        for leaf in self._leaves:
            if not leaf.is_numeric:
                raise TypeError(
                    f"{self._name} needs numbers, and {leaf.name('observation')} is {leaf.space}"
                )

    @abstractmethod
    def _transform(self, leaves: list[AnyArray], final: AnyArray | None) -> list[AnyArray]:
        """`final` marks the rows that are real if these are final observations. Others are zero."""

    def _after_reset(self, observations: Any, infos: Any) -> tuple[Any, dict[str, Any]]:
        return self._dense(observations, None), infos

    def _after_step(self, result: StepResult) -> StepResult:
        observations, rewards, terminations, truncations, infos = result
        self._check_infos(infos)
        if "final_obs" in infos:
            transform = self._dense if self._has_dense_infos else self._sparse
            final = transform(infos["final_obs"], self._take(infos["_final_obs"]))
            infos = {**infos, "final_obs": final}
        return self._dense(observations, None), rewards, terminations, truncations, infos

    def _shown(self, final: AnyArray | None) -> Any:
        """The rows that have an observation, or a final one. True stands for all."""
        return (self._rows.is_shown if self._has_agents else True) if final is None else final

    def _dense(self, observations: Any, final: AnyArray | None) -> Any:
        leaves = [self._take(x) for x in flatten(self._inner_space, observations, "observations")]
        for leaf, array in zip(self._leaves, leaves, strict=True):
            if array.shape[1:] != leaf.shape:
                raise ValueError(
                    f"{leaf.name('observation')} has shape {array.shape[1:]}, and its space says "
                    f"{leaf.shape}. A wrapper that changes the shape must change the space."
                )
        return nest(self.single_observation_space, map(self._give, self._transform(leaves, final)))

    def _sparse(self, observations: Any, final: AnyArray) -> Any:
        """As Gymnasium gives them: an object array, with None for the copies that go on."""
        ended = np.flatnonzero(final)
        leaves = [np.zeros((self.num_envs, *leaf.shape), leaf.dtype) for leaf in self._leaves]
        rows = [flatten(self._inner_space, value, "final_obs") for value in observations[ended]]
        for leaf, values in zip(leaves, zip(*rows, strict=True), strict=False):
            leaf[ended] = values
        results = [leaf[ended] for leaf in self._transform(leaves, final)]
        found = np.full(self.num_envs, None, object)
        each = per_copy(self.single_observation_space, results, len(ended))
        for index, value in zip(ended, each, strict=True):
            found[index] = value
        return found


class NormalizeObservation(ObservationWrapper):
    """Gives float32 observations with a running mean of 0 and variance of 1.

    Every real observation counts once, final ones included.
    """

    epsilon = Setting()
    _epsilon: AnyArray

    def __init__(self, env: VectorEnv, epsilon: float = 1e-8) -> None:
        super().__init__(env, follows_episodes=True)
        self.epsilon = checked_epsilon(epsilon)
        shape = self._inner_space.shape
        if shape is None:
            raise TypeError(
                f"NormalizeObservation needs one array, not {self._inner_space}. "
                "Wrap the env in FlattenObservation first."
            )
        self.single_observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self._moments: Moments = Moments(self._work, "observations", shape)
        self._arrays |= self._moments.arrays

    def _transform(self, leaves: list[AnyArray], final: AnyArray | None) -> list[AnyArray]:
        (values,), moments, work = leaves, self._moments, self._work
        moments.update(values, self._rows.is_new if final is None else final)
        is_shown = across(self._shown(final), values)
        out = work.output(final is None, values.shape, np.float32)
        inputs = values, is_shown, moments.mean, moments.var, self._epsilon
        return [work.run(_normalize, *inputs, out=out)]


def _normalize(values: Any, is_shown: Any, mean: Any, var: Any, epsilon: Any) -> Any:
    return masked(is_shown, (values - mean) / np.sqrt(var + epsilon))


class FlattenObservation(ObservationWrapper):
    """Gives each observation as one vector, as `gymnasium.spaces.flatten` does."""

    def __init__(self, env: VectorEnv) -> None:
        # An agent that is out keeps its zeros, which a one-hot vector would not.
        super().__init__(env, follows_episodes=has_agents(env))
        self.single_observation_space = spaces.flatten_space(self._inner_space)
        self._columns = [self._one_hot_columns(leaf) for leaf in self._leaves]

    def _one_hot_columns(self, leaf: Leaf) -> tuple[AnyArray, AnyArray] | None:
        """For each column, the element that it is about and the value that it stands for."""
        if not isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            return None
        low, high = (bound.ravel().tolist() for bound in leaf.discrete_bounds() or ())
        values = [np.arange(first, last + 1) for first, last in zip(low, high, strict=True)]
        elements = np.repeat(np.arange(len(values)), list(map(len, values)))
        return self._work.keep(elements), self._work.keep(np.concatenate(values))

    def _transform(self, leaves: list[AnyArray], final: AnyArray | None) -> list[AnyArray]:
        work, count, space = self._work, self.num_envs, self.single_observation_space
        out = work.output(final is None, (count, *(space.shape or ())), space.dtype)
        is_shown = across(self._shown(final), out)
        start = 0
        for leaf, columns in zip(leaves, self._columns, strict=True):
            values = leaf.reshape(count, -1)
            width = len(columns[0]) if columns else values.shape[1]
            part, start = out[:, start : start + width], start + width
            if not columns:
                work.run(masked, is_shown, values, out=part)
                continue
            if values.shape[1] > 1:
                values = values.take(columns[0], 1, work.buffer("spread", part.shape, leaf.dtype))
            work.run(_one_hot, is_shown, values, columns[1], out=part)
        return [out]


def _one_hot(is_shown: Any, values: Any, meanings: Any) -> Any:
    return is_shown & (values == meanings)


class FrameStackObservation(ObservationWrapper):
    """Gives each copy's last `stack_size` observations, oldest first, on a new second axis.

    `padding_type` says what stands before an episode's first: "reset" for that observation
    again, "zero", or an observation of your own.
    """

    def __init__(self, env: VectorEnv, stack_size: int, *, padding_type: Any = "reset") -> None:
        super().__init__(env, follows_episodes=True)
        self._refuse_turns("Stack each world's frames with SuperSuit, or use SB3's VecFrameStack.")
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
