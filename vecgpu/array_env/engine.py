"""The "array" engine, which runs an `ArrayEnv`."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

from vecgpu.agents.agent_table import AgentTable
from vecgpu.agents.engine import AgentEngine
from vecgpu.array_env.dynamics import NO_LIMIT, Dynamics
from vecgpu.array_env.episodes import Episodes
from vecgpu.array_env.intake import Intake
from vecgpu.core.arrays import to_numbers, to_numpy
from vecgpu.core.batch import AnyArray, Batch, Fields, Mask, flatten
from vecgpu.core.engine import Engine, Settings, check_none_ended
from vecgpu.core.seeds import Seeds
from vecgpu.errors import HasAgentsError
from vecgpu.factory.env_factory import EnvFactory
from vecgpu.snapshots.header import check_same, checked_like

# These say where an env runs and how it is shown, which a snapshot leaves as they are.
_NOT_PARAMETERS = {"library", "device", "num_envs", "render_mode"}


class ArrayEngine(Engine):
    mode = "array"

    def __init__(self, factory: EnvFactory, settings: Settings, mode: str | None) -> None:
        self._dynamics = dynamics = Dynamics(factory, settings, mode)
        self._describe(settings, dynamics.env)
        self._work = dynamics.work
        self.is_on_device = self._work.gpu is not None
        self._must_run = settings.autoreset_mode is AutoresetMode.DISABLED
        self._intake = Intake(self._work, self.action_space, dynamics.lead, self._must_run)
        self._episodes = Episodes(dynamics, settings)
        # The values that `set_attr` has replaced on the env object.
        self._originals: dict[str, Any] = {}

    def _describe(self, settings: Settings, env: Any) -> None:
        if env.possible_agents is not None:
            raise HasAgentsError(
                f"{self._dynamics.name} has possible_agents. Use make_parallel_vec."
            )
        super().__init__(settings, env.observation_space, env.action_space, env)

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        self.synchronize()
        self.is_ready = False
        with self.active():
            self._dynamics.streams.seed(seeds, mask)
            batch = self._episodes.reset(mask, options)
        self.is_ready = True
        return batch

    def step(self, actions: Any) -> Batch:
        if self._intake.has_fault:
            self.synchronize()
        episodes = self._episodes
        with self.active():
            self._work.refuse_capture("a replay would not run the Python of an ArrayEnv")
            if self._must_run and not self.is_on_device:
                check_none_ended(~episodes.is_running)
            arrays = self._read_actions(actions)
            self.is_ready = False
            batch = episodes.step(arrays)
        self.is_ready = True
        return batch

    def _read_actions(self, actions: Any) -> list[AnyArray]:
        gpu, reader = self._work.gpu, self.actions
        values = flatten(reader.space, actions, "actions")
        if gpu and all(map(gpu.holds, values)):
            with gpu.borrowing(values):
                return self._take_in(reader.shaped(actions, gpu.take))
        arrays = reader.read(actions, lambda: ~self._work.read(self._episodes.alive))
        return self._take_in(list(map(self._work.upload, arrays)) if gpu else arrays)

    def _take_in(self, arrays: list[AnyArray]) -> list[AnyArray]:
        return self._intake.read(arrays, self._episodes.alive, self._episodes.is_running)

    def active(self) -> AbstractContextManager[Any]:
        return self._dynamics.active()

    def synchronize(self) -> None:
        if self._work.gpu:
            self._work.gpu.synchronize()
        if self._intake.has_fault:
            self.is_ready = False
            raise self._intake.take_fault()

    def info_fields(self) -> Fields:
        return self._episodes.known_infos

    def state_arrays(self) -> dict[str, AnyArray]:
        return dict(self._dynamics.state)

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """A name in the state gives each copy's row. Anything else is the one env object's."""
        self.synchronize()
        dynamics = self._dynamics
        if name in dynamics.state:
            return tuple(self._work.read(dynamics.state[name]))
        if name == "np_random_seed":
            return tuple(dynamics.streams.seeds)
        if name == "render":
            return self._frames()
        value = getattr(dynamics.env, name)
        with self.active():
            return (value(*args, **kwargs) if callable(value) else value,) * self.settings.num_envs

    def set_attr(self, name: str, values: list[Any]) -> None:
        self.synchronize()
        dynamics = self._dynamics
        if name in dynamics.state:
            self._set_state(name, to_numbers(values))
            return
        if not hasattr(dynamics.env, name):
            raise AttributeError(
                f"{dynamics.name} has no `{name}`, and its state has {list(dynamics.state)}"
                + ("" if dynamics.state else " before the first reset")
            )
        if not all(x is values[0] or data_equivalence(x, values[0], exact=True) for x in values):
            raise ValueError(
                f"`{name}` belongs to all the copies of {dynamics.name}, and was given different "
                "values. Keep it in the state, or set it to one array with a row for each copy."
            )
        self._originals.setdefault(name, getattr(dynamics.env, name))
        setattr(dynamics.env, name, values[0])

    def state_dict(self) -> dict[str, Any]:
        """docs/reference/array-env.md gives the stored format."""
        dynamics, episodes, read = self._dynamics, self._episodes, self._work.read
        with self.active():
            seen = list(map(read, episodes.observations("snapshot"))) if self.is_ready else []
        return {
            "is_running": self.is_ready,
            "ended": ~read(episodes.is_running),
            "observations": seen,
            "env": self._identity(),
            "assigned": {x: copy.deepcopy(getattr(dynamics.env, x)) for x in self._originals},
            "arrays": {name: read(x) for name, x in episodes.saved_arrays(self.is_ready).items()},
            "seeds": dynamics.streams.seeds.tolist(),
        }

    def load_state_dict(self, snapshot: Mapping[str, Any]) -> None:
        dynamics, episodes, env = self._dynamics, self._episodes, self._dynamics.env
        for name, own in self._identity().items():
            check_same(name, snapshot["env"].get(name), own)
        seeds = np.array(snapshot["seeds"], object)
        (ended,) = checked_like("ended", [snapshot["ended"]], [episodes.is_running])
        checked_like("seeds", [seeds], [ended])
        if snapshot["is_running"] and not dynamics.state:
            with self.active():
                dynamics.reset(None)  # to learn the state's layout; it changes nothing else
        arrays, saved = episodes.saved_arrays(snapshot["is_running"]), snapshot["arrays"]
        check_same("list of arrays", sorted(saved), sorted(arrays))
        for name, own in arrays.items():
            found = np.asarray(saved[name])
            check_same(name, f"{found.dtype}{list(found.shape)}", f"{own.dtype}{list(own.shape)}")
        assigned = copy.deepcopy(snapshot["assigned"])
        originals = {name: getattr(env, name, None) for name in assigned} | self._originals

        # The snapshot fits, and only from here on does anything change.
        with suppress(ValueError, ResetNeeded):  # a fault in the episodes that are being dropped
            self.synchronize()
        for name, own in arrays.items():
            self._work.write(own, saved[name])
        self._work.write(episodes.is_running, ~ended)
        dynamics.streams.seeds[:] = seeds
        for name, value in (originals | assigned).items():
            setattr(env, name, value)
        self._originals = {name: originals[name] for name in assigned}
        self.is_ready = snapshot["is_running"]

    def close(self) -> None:
        try:
            self.synchronize()
        finally:
            self._dynamics.env.close()

    def _identity(self) -> dict[str, Any]:
        """Parameters are compared and not loaded: `__init__` may have derived arrays from them."""
        env, limit = self._dynamics.env, self._dynamics.time_limit
        parameters = self._dynamics.parameters
        return {
            "class": type(env).__qualname__,
            "possible_agents": None if env.possible_agents is None else list(env.possible_agents),
            "max_episode_steps": None if limit == NO_LIMIT else limit,
            "parameters": {k: x for k, x in parameters.items() if k not in _NOT_PARAMETERS},
        }

    def _set_state(self, name: str, values: AnyArray) -> None:
        own = self._dynamics.state[name]
        fits = values.shape == own.shape and values.dtype.kind in "biuf"
        with np.errstate(invalid="ignore"):
            if not fits or (own.dtype.kind != "f" and (values.astype(own.dtype) != values).any()):
                raise ValueError(
                    f"Each copy's `{name}` is {own.dtype} of shape {own.shape[1:]}, and cannot "
                    f"hold these values, which are {values.dtype} of shape {values.shape[1:]}"
                )
        self._work.write(own, values)

    def _frames(self) -> tuple[Any, ...]:
        count, dynamics = self.settings.num_envs, self._dynamics
        if self.render_mode is None or not dynamics.state:
            return (None,) * count
        with self.active():
            frames = dynamics.call("render")
            frames = np.array(to_numpy(frames)) if hasattr(frames, "shape") else frames
        if frames is not None and len(frames) != count:
            raise ValueError(f"{dynamics.name}.render gave {len(frames)} frames for {count} copies")
        return (None,) * count if frames is None else tuple(frames)


class ArrayWorlds(ArrayEngine, AgentEngine):
    """For an `ArrayEnv` with an agent axis."""

    snapshot_format = "array"

    def _describe(self, settings: Settings, env: Any) -> None:
        agents = env.possible_agents
        if agents is None:
            raise TypeError(f"{self._dynamics.name} has no possible_agents. Use make_vec.")
        spaces = ([space] * len(agents) for space in (env.observation_space, env.action_space))
        AgentEngine.__init__(self, settings, AgentTable(agents, *spaces), env)

    def alive(self) -> AnyArray:
        alive = self._episodes.alive
        with self.active():
            rows = self._work.output("alive", (alive.size,), bool)
            rows[...] = alive.reshape(-1)
        return rows

    def as_array(self, value: Any) -> AnyArray:
        gpu = self._work.gpu
        if gpu and gpu.holds(value):
            with gpu.borrowing([value]):
                return gpu.take(value).copy()
        array = to_numbers(value)
        return self._work.upload(array) if gpu and array.dtype.kind in "biuf" else array

    def global_state(self) -> AnyArray:
        with self.active():
            return self._dynamics.global_state()

    def _read_actions(self, actions: list[AnyArray]) -> list[AnyArray]:
        if not self.is_on_device:
            actions = self.agent_actions.checked(actions, self._episodes.alive.ravel)
        return self._take_in(actions)
