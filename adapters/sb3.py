"""vecgpu's envs as Stable-Baselines3 `VecEnv`s."""

from __future__ import annotations

import copy
import operator
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import (
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
)

from vecgpu.core.lookup import Lookup

from . import _masks
from . import _sb3_each_copy as each
from ._host import Array, joined_infos, split_infos
from ._rows import Rows, Step, TrainerLeaf, make_for_rows
from ._sb3_monitor import BatchMonitor
from ._sb3_spaces import ObservationLayout
from ._side import Side

__all__ = ["SB3VecEnv", "make_vec_env"]

_TIMEOUT = "TimeLimit.truncated"
_MONITOR_METHODS = {name for name in vars(BatchMonitor) if name.startswith("get_")}


def make_vec_env(
    env_id: Any,
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: str | os.PathLike[str] | None = None,
    wrapper_class: Callable[..., gymnasium.Env[Any, Any]] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    vec_env_cls: type[VecEnv] | None = None,
    vec_env_kwargs: dict[str, Any] | None = None,
    monitor_kwargs: dict[str, Any] | None = None,
    wrapper_kwargs: dict[str, Any] | None = None,
    *,
    side: Any = None,
    opponent: Any = None,
    **keywords: Any,
) -> SB3VecEnv:
    """SB3's `make_vec_env`, on vecgpu. Other keywords are `vecgpu.make_vec`'s.

    `vec_env_cls=SubprocVecEnv` means `vectorization_mode="async"`. All copies share one monitor
    file. With many agents, `n_envs` counts worlds, and each agent of each is an env to SB3.
    `side` and `opponent` are `SB3VecEnv`'s.
    """
    if vec_env_cls not in (None, DummyVecEnv, SubprocVecEnv):
        raise TypeError(
            f"vec_env_cls must be DummyVecEnv or SubprocVecEnv, not {vec_env_cls!r}. "
            "Choose an engine with vectorization_mode."
        )
    if vec_env_cls is SubprocVecEnv:
        keywords.setdefault("vectorization_mode", "async")
    if wrapper_class is not None:
        outer = partial(wrapper_class, **(wrapper_kwargs or {}))
        keywords["wrappers"] = [*(keywords.get("wrappers") or ()), each.tallied, outer]
    make = partial(make_for_rows, env_id, n_envs, **keywords, **(vec_env_kwargs or {}))
    envs, env_kwargs = None, env_kwargs or {}
    if isinstance(env_id, str) and "render_mode" not in keywords | env_kwargs:
        # SB3's default, which not every env takes. Any other fault comes again below.
        with suppress(TypeError, ValueError):
            envs = make(env_kwargs={"render_mode": "rgb_array", **env_kwargs})
    envs = envs or make(env_kwargs=env_kwargs)

    filename = None if monitor_dir is None else os.path.join(monitor_dir, str(start_index))
    try:
        adapted = SB3VecEnv(envs, side, opponent, filename=filename, **(monitor_kwargs or {}))
    except BaseException:
        envs.close()
        raise
    if seed is not None:
        adapted.action_space.seed(int(seed) + start_index)
    adapted.seed(seed)
    return adapted


class SB3VecEnv(VecEnv):
    """A vector env with same-step autoreset, as SB3 wants it. Each agent of a world is one env.

    It records episodes as `Monitor` does, and takes that class's `filename`, `info_keywords`,
    `allow_early_resets` and `override_existing`. `vector_env` is the env underneath.

    Args:
        side: The agents that learn: a name, a list of names, or "adversary" for "adversary_0" and
            its like. In a game of turns, each world is one env, and the worlds take these seats
            in rotation; by default, every seat.
        opponent: What plays the others: "random", an SB3 model, a `vecgpu.Policy`, or a function
            from `{agent: observations}` and `{agent: masks}` or None to `{agent: actions}`.
    """

    def __init__(
        self, envs: Any, side: Any = None, opponent: Any = None, **monitor_kwargs: Any
    ) -> None:
        has_side = side is not None or opponent is not None
        self._rows = rows = Rows(Side(envs, side, opponent) if has_side else envs)
        self.vector_env = envs if has_side else rows.envs
        self._batch = envs = rows.envs
        self._layout = ObservationLayout(envs.single_observation_space)
        self._action = TrainerLeaf((), copy.deepcopy(envs.single_action_space))
        self._base = envs.unwrapped
        # An array env has one env object for all copies, and a vector entry point shows none.
        self._is_array_env = self._base.vectorization_mode == "array"
        self._is_opaque = self._base.vectorization_mode == "vector_entry_point"
        self._pending: Callable[[], Any] | None = None
        super().__init__(rows.count, self._layout.space, self._action.space)
        self.metadata = dict(envs.metadata)
        self._monitor = BatchMonitor(rows.count, envs.spec and envs.spec.id, **monitor_kwargs)
        self._monitor.defers_to_env = self._are_wrapped_in([Monitor, each.EpisodeTally], [0])[0]

    @property
    def envs(self) -> list[Any]:
        """The env objects, in "sync" mode, as on `DummyVecEnv`."""
        return list(self._base.envs)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """At the next reset, world i gets `seed + i`, however many agents it has."""
        first = super().seed(None if seed is None else operator.index(seed))[0]
        assert first is not None
        self._seeds = [first + row // self._rows.rows_per_world for row in range(self.num_envs)]
        return self._seeds

    def set_options(self, options: list[dict[Any, Any]] | dict[Any, Any] | None = None) -> None:
        if options is not None and not isinstance(options, dict) and len(options) != self.num_envs:
            raise ValueError(
                f"set_options needs one dict, or one for each of the {self.num_envs} envs, "
                f"not {len(options)}"
            )
        super().set_options(options)

    def reset(self) -> VecEnvObs:
        self._monitor.reset()
        if self._pending:
            self._finish_step()
        for options, mask in self._rows_by_options():
            observations, infos = self._reset_some(options, mask)
            triples = zip(mask, split_infos(infos, self.num_envs), self.reset_infos, strict=True)
            self.reset_infos = [new if is_reset else old for is_reset, new, old in triples]
        if self._rows.shown and not mask.all():  # the last of several resets had only its own infos
            self._rows.shown = self._rows.shown[0], joined_infos(self.reset_infos)
        self._reset_seeds()
        self._reset_options()
        first: VecEnvObs = self._layout.batched(observations)
        return first

    def step_async(self, actions: Array) -> None:
        actions = self._action.for_env(actions)
        if hasattr(self._batch, "step_async"):  # Gymnasium's vector wrappers lack it
            self._batch.step_async(actions)
            self._pending = self._batch.step_wait
        else:
            self._pending = partial(self._batch.step, actions)

    def step_wait(self) -> VecEnvStepReturn:
        step = self._rows.read(self._finish_step())
        infos = self._infos(step)
        self._monitor.record(step, infos)
        rewards = step.rewards.astype(np.float32, copy=False)
        return self._layout.batched(step.observations), rewards, step.dones, infos

    def close(self) -> None:
        self._monitor.close()
        self.vector_env.close()

    def get_images(self) -> Sequence[Array | None]:
        if self.render_mode == "rgb_array":
            return list(self._batch.render())
        warnings.warn(f'Images need render_mode="rgb_array", not {self.render_mode}', stacklevel=2)
        return [None] * self.num_envs

    def has_attr(self, attr_name: str) -> bool:
        if attr_name == _masks.METHOD and self._builds_masks:
            return True
        return attr_name in _MONITOR_METHODS or self._envs_have(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        rows = self._chosen(indices)
        if attr_name in ("render_mode", "metadata"):
            return [getattr(self.vector_env, attr_name)] * len(rows)
        if self._is_array_env:
            values = self._array_attribute(attr_name)
            return [values[row] for row in rows]
        return list(self._base.apply(Lookup(attr_name, "get"), None if indices is None else rows))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        rows, per_world = self._chosen(indices), self._rows.rows_per_world
        if indices is None:
            self._base.set_attr(attr_name, [value] * self.num_envs)
        elif self._is_array_env:
            worlds = {row // per_world for row in rows}
            old = enumerate(self._array_attribute(attr_name))
            values = [value if row // per_world in worlds else x for row, x in old]
            self._base.set_attr(attr_name, values)
        else:
            self._on_each(each.set_attribute, rows, name=attr_name, value=value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        rows = self._chosen(indices)
        if method_name in _MONITOR_METHODS:
            return [getattr(self._monitor, method_name)(row) for row in rows]
        if method_name == _masks.METHOD and not (args or kwargs) and self._builds_masks:
            return list(self._action_masks()[rows])
        if self._is_array_env:
            results = self._base.call(method_name, *args, **kwargs)
            return [results[row] for row in rows]
        lookup = Lookup(method_name, "call", args, tuple(kwargs.items()))
        return list(self._base.apply(lookup, None if indices is None else rows))

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        rows = self._chosen(indices)
        if wrapper_class is Monitor:
            return [True] * len(rows)
        return self._are_wrapped_in([wrapper_class], rows)

    def _envs_have(self, name: str) -> bool:
        if self._is_array_env:
            return super().has_attr(name)
        return not self._is_opaque and all(self._base.apply(Lookup(name, "has")))

    def _reports_masks(self) -> bool:
        """Only a reset shows the infos, and sb3-contrib's `evaluate_policy` asks before any."""
        if self._rows.shown is None:
            self._rows.reset(self._seeds, self._options[0] or None)
        assert self._rows.shown is not None
        is_reported = _masks.reported(*self._rows.shown, np.arange(0)) is not None
        return is_reported and bool(_masks.choice_sizes(self.action_space))

    @cached_property
    def _mask_method(self) -> _masks.MaskMethod | None:
        return _masks.MaskMethod.of(self._base) if self._rows.has_agents else None

    @cached_property
    def _builds_masks(self) -> bool:
        """The method of an env with one agent is called as any other is."""
        is_plain = not self._mask_method and self._envs_have(_masks.METHOD)
        return not is_plain and bool(self._mask_method or self._reports_masks())

    def _action_masks(self) -> Array:
        """A row whose agent is out may do anything."""
        rows, space = self._rows, self.action_space
        if rows.shown is None:
            raise ResetNeeded("Call reset() before asking for action masks")
        (acting,) = rows.alive.nonzero()
        masks = _masks.reported(*rows.shown, acting)
        if masks is None and self._mask_method:
            agents = self._base.possible_agents
            masks = self._mask_method([agents[x % len(agents)] for x in acting], acting, space)
        flags = np.ones((self.num_envs, sum(_masks.choice_sizes(space))), bool)
        if masks is not None:
            flags[acting] = _masks.as_flags(masks, space)
        return flags

    def _are_wrapped_in(self, wrappers: list[type], rows: list[int]) -> list[bool]:
        if self._is_array_env or self._is_opaque:
            return [False] * len(rows)
        # By name, since a worker would import a class's module, and with SB3's comes torch.
        names = {(cls.__module__, cls.__qualname__) for cls in wrappers}
        return self._on_each(each.is_wrapped, rows, names=names)

    def _on_each(self, function: Callable[..., Any], rows: Any, **keywords: Any) -> list[Any]:
        return list(self._base.apply(partial(function, **keywords), rows))

    def _array_attribute(self, name: str) -> list[Any]:
        """A name in the state has a value for each copy. Any other is the one env object's."""
        if name in self._base.state_arrays:
            return list(self._base.get_attr(name))
        return list(self._base.call("__getattribute__", name))  # `get_attr` would call a method

    def _chosen(self, indices: Any) -> list[int]:
        every = range(self.num_envs)
        if indices is None:
            return list(every)
        return [every[index] for index in (indices if np.iterable(indices) else [indices])]

    def _finish_step(self) -> Any:
        finish, self._pending = self._pending, None
        if finish is None:
            raise gymnasium.error.NoAsyncCallError("Call step_async() before step_wait()", "step")
        return finish()

    def _rows_by_options(self) -> list[tuple[Any, Array]]:
        """A reset takes one dict of options, so rows that were given different ones take turns."""
        per_world = self._rows.rows_per_world
        groups: dict[int, tuple[Any, Array]] = {}
        for first in range(0, self.num_envs, per_world):
            options = self._options[first] or None
            if id(options) not in groups:
                groups[id(options)] = options, np.zeros(self.num_envs, bool)
            groups[id(options)][1][first : first + per_world] = True
        return list(groups.values())

    def _reset_some(self, options: Any, mask: Array) -> tuple[list[Array], dict[Any, Any]]:
        if not mask.all():
            with suppress(ResetNeeded):  # the first reset must be of all; the others' turns follow
                return self._rows.reset(self._seeds, {**(options or {}), "reset_mask": mask})
        return self._rows.reset(self._seeds, options)

    def _infos(self, step: Step) -> list[dict[str, Any]]:
        """Row by row. One that ended gets its last info, and `reset_infos` its next first."""
        count = self.num_envs
        given = split_infos(step.infos, count) if step.infos else None
        infos: list[dict[str, Any]] = (
            [{**own, _TIMEOUT: False} for own in given]
            if given
            else [{_TIMEOUT: False} for _ in range(count)]
        )
        if ended := step.ended.nonzero()[0].tolist():
            finals = split_infos(step.final_infos, count) if step.final_infos else None
            lasts = self._layout.row_by_row(step.final_observations)
            timeouts = step.timeouts[step.ended].tolist()
            for row, last, is_timeout in zip(ended, lasts, timeouts, strict=True):
                first = self.reset_infos[row] = given[row] if given else {}
                info = infos[row] = finals[row] if finals else {}
                info[_TIMEOUT], info["terminal_observation"] = is_timeout, last
                if "episode" in first:
                    self._monitor.adopt(row, first, info)
        if absent := (~step.acted).nonzero()[0].tolist():
            blanks = self._layout.row_by_row([np.zeros_like(x[absent]) for x in step.observations])
            for row, blank in zip(absent, blanks, strict=True):
                self.reset_infos[row] = given[row] if given else {}
                infos[row] = {_TIMEOUT: False, "terminal_observation": blank, "absent": True}
        return infos
