"""What the wrappers share: a `VecEnv`'s members, where results live, and saved values."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from vecgpu.core.arrays import Placement, is_tensor, to_numpy, zero_copy
from vecgpu.core.batch import AnyArray
from vecgpu.core.limits import checked_count
from vecgpu.core.machine import host_memory
from vecgpu.core.seeds import split_options
from vecgpu.device.workspace import Workspace
from vecgpu.vector.vec_env import StepResult, VecEnv
from vecgpu.wrappers import stored
from vecgpu.wrappers.moments import Moments, Statistics
from vecgpu.wrappers.row_flags import RowFlags, TurnFlags


class Wrapper(VectorWrapper):
    """Members that it lacks, such as `device` and `get_attr`, are those of the env inside.

    It never writes to the env's results, which a masked reset may show again. A subclass fills in
    `_before_step`, `_after_step` and `_after_reset`. One that `follows_episodes` gets `_rows`.
    """

    env: Any
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _moments: Moments | None = None

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Keeps the arguments, for pickles."""
        wrapper = super().__new__(cls)
        wrapper._arguments = args, kwargs
        return wrapper

    def __init__(self, env: VectorEnv, follows_episodes: bool = False) -> None:
        if not isinstance(env, VectorEnv):
            fit = "envs.as_vector_env()" if hasattr(env, "as_vector_env") else "make_vec(...)"
            raise TypeError(
                f"{self._name} wraps a vector env, not {type(env).__name__}. "
                f"Write {self._name}({fit})."
            )
        super().__init__(env)
        placement, copy, self._has_dense_infos = Placement(), True, False
        if isinstance(base := env.unwrapped, VecEnv):
            placement, copy = base._engine.settings.placement, base._engine.settings.copy
            self._has_dense_infos = base._infos.is_dense
        self._placement = placement if placement.is_on_gpu else Placement(placement.output)
        self._work = Workspace(self._placement, copy)
        # From the workspace's arrays to the caller's type. `_take` goes the other way.
        self._give = zero_copy(placement.output, placement.is_on_gpu)
        self._follows_episodes = follows_episodes
        self._has_agents = has_agents(env)
        self._takes_turns = getattr(base, "takes_turns", False)
        self._has_reset = False
        # What a snapshot holds, and what must be the same where it is loaded.
        self._arrays: dict[str, AnyArray] = {}
        self._settings: dict[str, Any] = {}
        if follows_episodes:
            mode = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
            arguments = self._work, self.num_envs, mode is AutoresetMode.SAME_STEP
            agents = len(getattr(base, "possible_agents", ()))
            self._rows = (
                TurnFlags(*arguments, agents) if self._takes_turns else RowFlags(*arguments)
            )
            self._arrays |= {"alive": self._rows.alive, "is_shown": self._rows.is_shown}

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name != "env":
            for layer in self._layers():
                if layer is not self and _has_own(layer, name):
                    return getattr(layer, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    # Built on first use, as a `VecEnv`'s are.
    @cached_property
    def observation_space(self) -> Space[Any]:  # type: ignore[override]
        own = self._single_observation_space
        return self.env.observation_space if own is None else batch_space(own, self.num_envs)

    @cached_property
    def action_space(self) -> Space[Any]:  # type: ignore[override]
        own = self._single_action_space
        return self.env.action_space if own is None else batch_space(own, self.num_envs)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        mask, _ = split_options(options, self.num_envs)
        is_whole = mask is None or mask.all()
        if not is_whole:
            self._need_reset()
        # Gymnasium's vector envs take the mask out of the dict that they are given.
        given = options if mask is None else {**(options or {}), "reset_mask": mask}
        result = self.env.reset(seed=seed, options=given)
        with self._work.active():
            if self._follows_episodes:
                self._rows.reset(None if is_whole else self._work.upload(mask), self._alive())
            self._has_reset = True
            return self._after_reset(*result)

    def step(self, actions: Any, paused: Any = None) -> StepResult:
        pause = {} if paused is None else {"paused": paused}
        return self._stepped(self.env.step(self._before_step(actions), **pause), paused)

    def step_async(self, actions: Any) -> None:
        self.env.step_async(self._before_step(actions))

    def step_wait(self, timeout: float | None = None) -> StepResult:
        return self._stepped(self.env.step_wait(timeout))

    @property
    def update_running_mean(self) -> bool:
        """Set it to false to freeze the statistics of this wrapper and of those inside it."""
        return not next(iter(self._all_moments().values())).is_frozen

    @update_running_mean.setter
    def update_running_mean(self, updates: bool) -> None:
        for moments in self._all_moments().values():
            moments.is_frozen = not updates
        for layer in self._layers():  # Gymnasium's
            if not isinstance(layer, Wrapper) and _has_own(layer, "update_running_mean"):
                layer.update_running_mean = updates

    @property
    def obs_rms(self) -> Statistics:
        return self._statistics_of("observations", "NormalizeObservation")

    @property
    def return_rms(self) -> Statistics:
        return self._statistics_of("returns", "NormalizeReward")

    def statistics(self) -> dict[str, Any]:
        """The statistics of this wrapper and of those inside it, as named NumPy values."""
        return stored.statistics_of(self._all_moments())

    def save_statistics(self, path: str | os.PathLike[str]) -> None:
        statistics = self.statistics()
        with open(path, "wb") as file:  # given a name, NumPy would add ".npz" to it
            np.savez(file, **statistics)

    def load_statistics(self, source: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        """Take what `statistics` or `save_statistics` gave, on any device and number of copies."""
        saved = stored.read_file(source) if isinstance(source, str | os.PathLike) else source
        stored.load_statistics(self._all_moments(), saved)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of this wrapper and of everything inside it."""
        inside = self._snapshotted().state_dict()
        own = {"version": stored.VERSION, "wrapper": self._name, "values": self._values()}
        return {**own, "env": inside}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        stored.check_version(state, "state_dict()")
        if state.get("wrapper") != self._name:
            raise ValueError(
                f"The snapshot has {state.get('wrapper', 'no wrapper')} where this env has "
                f"{self._name}. Wrap the env as it was wrapped when the snapshot was taken."
            )
        layouts = self._arrays | {"has_reset": np.True_}
        values = stored.checked_values(state.get("values", {}), layouts, self._settings)
        self._snapshotted().load_state_dict(state.get("env", {}))
        self._restore(values)

    def __reduce__(self) -> tuple[Any, ...]:
        args, kwargs = self._arguments
        is_frozen = bool(self._moments and self._moments.is_frozen)
        return partial(type(self), **kwargs), (self.env, *args), (self._values(), is_frozen)

    def __setstate__(self, state: tuple[Any, bool]) -> None:
        self._restore(state[0])
        if self._moments:
            self._moments.is_frozen = state[1]

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        """Gymnasium 1.2 would close the env, which may outlive its wrapper."""

    def _before_step(self, actions: Any) -> Any:
        self._need_reset()
        return actions

    def _after_reset(self, observations: Any, infos: Any) -> tuple[Any, dict[str, Any]]:
        return observations, infos

    def _after_step(self, result: StepResult) -> StepResult:
        return result

    def _stepped(self, result: StepResult, paused: Any = None) -> StepResult:
        with self._work.active():
            if self._follows_episodes:
                self._rows.step(self._take(result[2]), self._take(result[3]), self._alive(), paused)
            return self._after_step(result)

    def _take(self, value: Any) -> AnyArray:
        """One of the env's results, as an array of the workspace."""
        gpu, output = self._work.gpu, self._placement.output
        if output == "numpy" and isinstance(value, np.ndarray):
            return value
        if gpu and gpu.holds(value):
            return gpu.take(value)
        if not gpu and output == "torch" and is_tensor(value):
            return to_numpy(value)
        raise TypeError(
            f"{self._name} needs the env's own {output} results, and got "
            f"{type(value).__name__}. Put wrappers that convert results outside it."
        )

    def _checked_size(self, name: str, size: Any, bytes_each: int) -> int:
        count, most = checked_count(name, size), host_memory() // max(bytes_each, 1)
        if count > most:
            raise MemoryError(f"{name} is {count:,}, and this machine's memory holds {most:,}")
        return count

    def _refuse_turns(self, fix: str) -> None:
        if self._takes_turns:
            raise ValueError(
                f"{self._name} takes each step for a transition. In a game of turns, one runs from "
                f"an agent's move to its next turn. {fix}"
            )

    def _check_infos(self, infos: Any) -> None:
        if not isinstance(infos, dict):
            raise TypeError(f"{self._name} needs infos as a dict. Put DictInfoToList outside it.")

    def _alive(self) -> AnyArray | None:
        return self._take(self.env.unwrapped.alive) if self._has_agents else None

    def _need_reset(self) -> None:
        if self._follows_episodes and not self._has_reset:
            raise ResetNeeded(
                f"{self._name} has not seen these episodes start. Call reset() on the wrapped env, "
                "without a reset_mask."
            )

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _layers(self) -> Iterator[Any]:
        layer: Any = self
        while isinstance(layer, VectorWrapper):
            yield layer
            layer = layer.env
        yield layer

    def _values(self) -> dict[str, Any]:
        arrays = {name: self._work.read(array) for name, array in self._arrays.items()}
        return arrays | self._settings | {"has_reset": self._has_reset}

    def _restore(self, values: Mapping[str, Any]) -> None:
        for name, array in self._arrays.items():
            self._work.write(array, values[name])
        self._has_reset = bool(values["has_reset"])

    def _snapshotted(self) -> Any:
        if not isinstance(self.env, Wrapper | VecEnv):
            raise TypeError(f"{type(self.env).__name__} has no snapshots, so this env has none")
        return self.env

    def _all_moments(self) -> dict[str, Moments]:
        found: dict[str, Moments] = {}
        for layer in self._layers():
            if isinstance(layer, Wrapper) and layer._moments:
                name = layer._moments.name
                while name in found:
                    name = f"inner_{name}"
                found[name] = layer._moments
        if not found:
            raise AttributeError("This env has no NormalizeObservation or NormalizeReward")
        return found

    def _statistics_of(self, name: str, wrapper: str) -> Statistics:
        if name not in self._all_moments():
            raise AttributeError(f"This env has no {wrapper}")
        return self._all_moments()[name].read()


def has_agents(env: Any) -> bool:
    """Whether the rows are the agents of `as_vector_env()`."""
    return hasattr(type(getattr(env, "unwrapped", None)), "alive")


def _has_own(layer: Any, name: str) -> bool:
    return name in vars(layer) or hasattr(type(layer), name)
