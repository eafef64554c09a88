"""The "vector_entry_point" engine: the env's own vector class, behind vecgpu's API."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, Batch, Mask, flatten, leaves_of, nest, per_copy
from vecgpu.core.engine import Settings
from vecgpu.core.limits import check_host_memory
from vecgpu.core.seeds import Seeds
from vecgpu.factory.env_factory import EnvFactory, load
from vecgpu.pool.buffers import new_batch
from vecgpu.pool.host_engine import HostEngine
from vecgpu.pool.recorder import Recorder, conformed

# Less than any env needs: an observation, a reward, two flags and the spaces' bounds.
_LEAST_BYTES_PER_COPY = 64


def obstacle_to_entry_point(factory: EnvFactory, settings: Settings) -> str | None:
    if factory.spec is None or factory.spec.vector_entry_point is None:
        return "the env has no vector entry point"
    if factory.wrappers or factory.spec.additional_wrappers:
        return "wrappers need single envs"
    if settings.observation_mode != "same":
        return "observation_mode needs single envs"
    if factory.kwargs.get("max_episode_steps") == -1:
        return "max_episode_steps=-1 means something else to it"
    metadata = getattr(load(factory.spec.vector_entry_point), "metadata", None)
    if not isinstance(metadata, dict) or not metadata:
        return None
    return _obstacle_in(metadata, factory, settings)


def _obstacle_in(metadata: dict[str, Any], factory: EnvFactory, settings: Settings) -> str | None:
    own_mode = AutoresetMode(metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    if own_mode is not settings.autoreset_mode:
        return f'it needs autoreset_mode="{own_mode.value}", not "{settings.autoreset_mode.value}"'
    render_mode = factory.kwargs.get("render_mode")
    if render_mode and render_mode not in metadata.get("render_modes", [render_mode]):
        return f'it has no render mode "{render_mode}"'
    return None


class NoSpacesError(TypeError):
    """`envs` runs as it is, but nothing tells how to lay out its results."""

    def __init__(self, envs: Any) -> None:
        super().__init__(
            f"{type(envs).__name__} has no single_observation_space and single_action_space, "
            "which `device`, `output` and `info_space` need. Set both in its constructor."
        )
        self.envs = envs


class EntryPointEngine(HostEngine):
    mode = "vector_entry_point"

    def __init__(self, factory: EnvFactory, settings: Settings) -> None:
        count = settings.num_envs
        _refuse(obstacle_to_entry_point(factory, settings))
        check_host_memory(count, _LEAST_BYTES_PER_COPY)
        assert factory.spec is not None
        kwargs, limit = factory.split_kwargs()
        if limit := limit or factory.spec.max_episode_steps:
            kwargs["max_episode_steps"] = limit
        self._envs = envs = load(factory.spec.vector_entry_point)(num_envs=count, **kwargs)
        _refuse(_obstacle_in(envs.metadata, factory, settings))
        observed, acted = (
            getattr(envs, f"single_{x}_space", None) for x in ("observation", "action")
        )
        if observed is None or acted is None:
            raise NoSpacesError(envs)
        super().__init__(settings, observed, acted, envs)
        self.batched_observation_space = getattr(envs, "observation_space", None)

        self._has_parts = isinstance(observed, spaces.Dict | spaces.Tuple)
        self._use(new_batch(self.observation_space, settings))
        self._current = Recorder(observed, self._batch)
        if self._batch.final:
            self._final = Recorder(observed, self._batch, final=self._batch.final)

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        if mask is not None and not mask.all():
            if self.settings.autoreset_mode is not AutoresetMode.DISABLED:
                _refuse("it may ignore a reset_mask and reset every copy")
            options = {**(options or {}), "reset_mask": mask}
        return self._reset_by(
            lambda: self._record(*self._envs.reset(seed=seeds, options=options)), mask
        )

    def _begin_step(self, actions: list[AnyArray]) -> None:
        for leaf, rows in zip(self.actions.leaves, actions, strict=True):
            if leaf.is_numeric and self._ended.any():
                # It may check even the actions that it ignores.
                rows[self._ended] = (leaf.discrete_bounds() or (0,))[0]
        observations, *outcomes, infos = self._envs.step(nest(self.action_space, iter(actions)))
        batch, infos = self._batch, dict(infos)
        batch.rewards[:], batch.terminations[:], batch.truncations[:] = map(to_numpy, outcomes)
        if batch.final:
            self._record_final(batch.terminations | batch.truncations, infos)
        self._record(observations, infos)

    def _record(self, observations: Any, infos: dict[str, Any]) -> None:
        values = flatten(self.observation_space, observations, "The observation")
        leaves = leaves_of(self.observation_space)
        for leaf, rows, value in zip(leaves, self._current.observations, values, strict=True):
            if leaf.is_numeric:
                rows[...] = conformed(leaf, value, (len(rows),))
            else:
                rows[:] = np.fromiter(value, object)
        self._current.infos.clear()
        self._current.infos.record_batch(infos)

    def _record_final(self, ended: Mask, infos: dict[str, Any]) -> None:
        self._final.clear()
        observations, final_infos = infos.pop("final_obs", None), infos.pop("final_info", {})
        infos.pop("_final_obs", None)
        infos.pop("_final_info", None)
        if observations is None and ended.any():
            raise ValueError(
                f"{type(self._envs).__name__} ended an episode with same-step autoreset, "
                'but did not report infos["final_obs"]'
            )
        # Gymnasium's own give an object array. Others give a batch, shaped like the observation.
        if isinstance(observations, dict | tuple) and self._has_parts:
            leaves = flatten(self.observation_space, observations, 'infos["final_obs"]')
            observations = list(per_copy(self.observation_space, leaves, len(ended)))
        for index in np.flatnonzero(ended).tolist():
            self._final.record(index, observations[index], None)
        self._final.infos.record_batch(final_infos)

    def render(self) -> Any:
        return self._envs.render()

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if name in ("np_random", "np_random_seed"):
            return (getattr(self._envs, name),) * self.settings.num_envs
        return tuple(self._method("call")(name, *args, **kwargs))

    def set_attr(self, name: str, values: list[Any]) -> None:
        self._method("set_attr")(name, values)

    def _method(self, name: str) -> Any:
        if not hasattr(self._envs, name):
            raise AttributeError(
                f"{type(self._envs).__name__} has no `{name}`, as it has no separate copies. "
                'Use vectorization_mode="sync" or "kernel".'
            )
        return getattr(self._envs, name)

    def close(self) -> None:
        self._envs.close()


def _refuse(obstacle: str | None) -> None:
    if obstacle:
        raise ValueError(
            f'The "vector_entry_point" mode cannot do this: {obstacle}. '
            'Use vectorization_mode="sync" or "kernel".'
        )
