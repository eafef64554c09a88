"""For most of mpe2's ids, a kernel runs a twin from `vecgpu.envs.mpe`, which starts sooner.

This module finds the twin, and turns a snapshot of either class into one of the other.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from vecgpu.agents.world_factory import WorldFactory
from vecgpu.agents.worlds import as_loaded, as_stored
from vecgpu.core.arrays import require
from vecgpu.core.engine import Settings
from vecgpu.envs.mpe import MPE2_DEFAULTS, SCENARIOS
from vecgpu.kernel.backend.rows import ALIVE
from vecgpu.pool.sync import SyncEngine
from vecgpu.snapshots.header import FIX

# Both classes have these, with one meaning.
_PARAMETERS = ("max_cycles", "local_ratio")
# These change as an episode runs. Any other number must be as the constructor made it.
_STATE = ("steps", "original_cam_range", "index", "_vg_cycles", "_np_random_seed", "first_extent")


def compilable(factory: WorldFactory) -> list[WorldFactory]:
    """The factories to try for a kernel. mpe2's own class is too large with many agents."""
    if factory.id not in SCENARIOS or _beyond_twin(factory):
        return [factory]
    return [_twin(factory)] if factory.is_by_id else [factory, _twin(factory)]


def _beyond_twin(factory: WorldFactory) -> list[str]:
    """The arguments that only mpe2's own class takes."""
    given = factory.kwargs
    names = [name for name, x in MPE2_DEFAULTS.items() if given.get(name, x) != x]
    names += ["render_mode"] * (given.get("render_mode") == "human")
    return names + ["wrappers"] * bool(factory.wrappers)


def _twin(factory: WorldFactory) -> WorldFactory:
    kwargs = {name: x for name, x in factory.kwargs.items() if name not in MPE2_DEFAULTS}
    return replace(
        factory, factories=[SCENARIOS[str(factory.id)]], kwargs=kwargs, built=[], id=None
    )


def translated(
    factory: WorldFactory, settings: Settings, snapshot: Mapping[str, Any], to_mpe2: bool
) -> Mapping[str, Any]:
    """A snapshot for the other class, made by copying state between Python worlds of each."""
    if factory.id not in SCENARIOS:
        return snapshot
    require("mpe2", "Install it to load a snapshot of its envs")
    for name in _beyond_twin(factory):
        raise ValueError(f"The snapshot is of a built-in kernel, which has no `{name}`. {FIX}")
    factories = [_twin(factory), replace(factory, built=[])]
    with ExitStack() as stack:
        for each in factories:
            stack.callback(each.close)
        source, target = (SyncEngine(x, settings) for x in factories[:: 1 if to_mpe2 else -1])
        olds: list[Any] = source.instances()
        news: list[Any] = target.instances()
        as_made = _constants(olds[0].raw)
        source.load_state_dict(snapshot := as_loaded(snapshot))
        move: Callable[[Any, Any, Any], None] = _to_mpe2 if to_mpe2 else _from_mpe2
        worlds = zip(olds, news, strict=True)
        for (old, new), alive in zip(worlds, snapshot["observations"][ALIVE], strict=True):
            _check_constants(_constants(old.raw), as_made)
            for name in vars(old.raw).keys() & vars(new.raw).keys() & {*_PARAMETERS}:
                setattr(new.raw, name, getattr(old.raw, name))
            if snapshot["is_running"]:
                new.reset()
                move(old.raw, new.raw, alive)
                new.stored_fields = old.stored_fields
                new.raw.np_random = old.raw.np_random
        pickles = target.state_dict()["pickles"]
        return as_stored({**snapshot, "engine": "Python", "pickles": pickles})


def _to_mpe2(own: Any, env: Any, alive: Any) -> None:
    world = env.world
    # Its reset derives colours and references from the goals that it draws.
    goals = iter(np.ravel(getattr(own, "goals", getattr(own, "goal", ()))))
    draws = SimpleNamespace(integers=lambda count: next(goals), uniform=env.np_random.uniform)
    env.scenario.reset_world(world, draws)
    for at, agent in enumerate(world.agents):
        agent.state.p_pos, agent.state.p_vel = own.positions[at].copy(), own.velocities[at].copy()
        if own.num_words:
            agent.state.c = own.speech[at].copy()
    for landmark, place in zip(world.landmarks, own.landmarks, strict=True):
        landmark.state.p_pos = place.copy()
    env.steps = own.cycles
    env.original_cam_range = getattr(own, "first_extent", env.original_cam_range)


def _from_mpe2(env: Any, own: Any, alive: Any) -> None:
    agents, landmarks = env.world.agents, env.world.landmarks
    own.positions[:] = [agent.state.p_pos for agent in agents]
    own.velocities[:] = [agent.state.p_vel for agent in agents]
    own.landmarks[:] = [landmark.state.p_pos for landmark in landmarks]
    if own.num_words:
        own.speech[:] = [agent.state.c for agent in agents]
    named = (vars(agent).values() for agent in agents)
    goals = [
        landmarks.index(x) for values in named for x in values if any(x is y for y in landmarks)
    ]
    if hasattr(own, "goals"):
        own.goals[:] = goals
    if hasattr(own, "goal"):
        own.goal = np.int64(goals[0])
    if hasattr(own, "first_extent"):
        own.first_extent = float(env.original_cam_range)
    own._vg_cycles = env.steps
    own._vg_set_alive(np.array(alive, bool))


def _constants(env: Any) -> dict[tuple[int, str], Any]:
    world = getattr(env, "world", None)
    holders = [env, *([env.scenario, world, *world.entities] if world else [])]
    return {
        (at, name): np.ravel(value).tolist()
        for at, holder in enumerate(holders)
        for name, value in vars(holder).items()
        if name not in (*_PARAMETERS, *_STATE)
        and (
            isinstance(value, int | float | None)
            or name in ("radii", "accelerations", "top_speeds")
        )
    }


def _check_constants(found: Mapping[Any, Any], as_made: Mapping[Any, Any]) -> None:
    for key in as_made.keys() & found.keys():
        if found[key] != as_made[key]:
            raise ValueError(
                f"The snapshot's `{key[1]}` is {found[key]}, not {as_made[key]}, and that cannot "
                f"pass between a kernel and mpe2. {FIX}"
            )
