"""An `ArrayEnv`'s snapshot. docs/reference/array-env.md gives the stored format."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vecgpu.array_env.dynamics import NO_LIMIT, Dynamics
from vecgpu.array_env.episodes import Episodes
from vecgpu.core.batch import AnyArray
from vecgpu.snapshots.header import check_same, checked_like

# These say where an env runs and how it is shown, which a snapshot leaves as they are.
_NOT_PARAMETERS = {"library", "device", "num_envs", "render_mode"}


def take(dynamics: Dynamics, episodes: Episodes, is_running: bool) -> dict[str, Any]:
    read, arrays = dynamics.work.read, _arrays(dynamics, episodes, is_running)
    with dynamics.active():
        observations = list(map(read, episodes.observations("snapshot"))) if is_running else []
    return {
        "is_running": is_running,
        "ended": ~read(episodes.is_running),
        "observations": observations,
        "env": _identity(dynamics),
        "assigned": {key: copy.deepcopy(getattr(dynamics.env, key)) for key in dynamics.originals},
        "arrays": {name: read(array) for name, array in arrays.items()},
        "seeds": dynamics.streams.seeds.tolist(),
    }


def checked(
    dynamics: Dynamics, episodes: Episodes, snapshot: Mapping[str, Any]
) -> Callable[[], None]:
    """A function that loads the snapshot, which fits."""
    for name, own in _identity(dynamics).items():
        check_same(name, snapshot["env"].get(name), own)
    seeds = np.array(snapshot["seeds"], object)
    (ended,) = checked_like("ended", [snapshot["ended"]], [episodes.is_running])
    checked_like("seeds", [seeds], [ended])
    if snapshot["is_running"] and not dynamics.state:
        with dynamics.active():
            dynamics.reset(None)  # to learn the state's layout; it changes nothing else
    arrays, saved = _arrays(dynamics, episodes, snapshot["is_running"]), snapshot["arrays"]
    check_same("list of arrays", sorted(saved), sorted(arrays))
    for name, own in arrays.items():
        found = np.asarray(saved[name])
        check_same(name, f"{found.dtype}{list(found.shape)}", f"{own.dtype}{list(own.shape)}")
    assigned = copy.deepcopy(snapshot["assigned"])
    originals = {name: getattr(dynamics.env, name, None) for name in assigned} | dynamics.originals

    def load() -> None:
        for name, own in arrays.items():
            dynamics.work.write(own, saved[name])
        dynamics.work.write(episodes.is_running, ~ended)
        dynamics.streams.seeds[:] = seeds
        for name, value in (originals | assigned).items():
            setattr(dynamics.env, name, value)
        dynamics.originals = {name: originals[name] for name in assigned}

    return load


def _identity(dynamics: Dynamics) -> dict[str, Any]:
    """Parameters are compared and not loaded, as `__init__` may have derived arrays from them."""
    env, limit = dynamics.env, dynamics.time_limit
    return {
        "class": type(env).__qualname__,
        "possible_agents": None if env.possible_agents is None else list(env.possible_agents),
        "max_episode_steps": None if limit == NO_LIMIT else limit,
        "parameters": {k: x for k, x in dynamics.parameters.items() if k not in _NOT_PARAMETERS},
    }


def _arrays(dynamics: Dynamics, episodes: Episodes, has_state: bool) -> dict[str, AnyArray]:
    state = {f"state.{name}": array for name, array in dynamics.state.items()}
    return episodes.counters | (state if has_state else {})
