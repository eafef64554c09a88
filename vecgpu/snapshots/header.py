"""What every snapshot says about the env that it came from, and the check against another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from vecgpu.core.batch import AnyArray, leaves_of
from vecgpu.core.engine import Engine
from vecgpu.factory.layers import BUILT_IN_WRAPPERS, by_name, layers, users_env

VERSION = 1

FIX = "Make the env as it was made when the snapshot was taken."


def header_of(engine: Engine) -> dict[str, Any]:
    def layout(space: gymnasium.Space[Any]) -> list[str]:
        return [f"{x.name('')} {x.dtype}{list(x.shape)}".strip() for x in leaves_of(space)]

    return {
        "version": VERSION,
        "num_envs": engine.settings.num_envs,
        "autoreset_mode": engine.settings.autoreset_mode.value,
        "observation_space": layout(engine.observation_space),
        "action_space": layout(engine.action_space),
    }


def check_header(engine: Engine, snapshot: Any) -> None:
    if not isinstance(snapshot, Mapping) or "version" not in snapshot:
        raise ValueError("This is not a snapshot: load what state_dict() gave")
    if "wrapper" in snapshot:
        raise ValueError(f"The snapshot has {snapshot['wrapper']} around this env. {FIX}")
    if snapshot["version"] != VERSION:
        raise ValueError(
            f"The snapshot has version {snapshot['version']!r}, and this vecgpu reads version "
            f"{VERSION}. A later one needs a later vecgpu."
        )
    for name, value in header_of(engine).items():
        check_same(name, snapshot.get(name), value)
    for name in {"is_running", "ended", "observations"} - snapshot.keys():
        raise ValueError(f"The snapshot is incomplete: it has no {name!r}")


def check_same(name: str, saved: Any, own: Any) -> None:
    if saved != own:
        raise ValueError(f"The snapshot's {name} is {saved}, and this env's is {own}. {FIX}")


def named_layers(env: Any) -> dict[str, Any]:
    """A multi-agent world has PettingZoo's layers within it."""
    return by_name([*layers(env), *getattr(env, "pettingzoo_layers", ())])


def limit_as_made(layer: wrappers.TimeLimit[Any, Any]) -> int:
    """One that `set_attr` has changed since is a part of the snapshot."""
    limit: int = getattr(layer, "_saved_kwargs", {}).get(
        "max_episode_steps", layer._max_episode_steps
    )
    return limit


def identity_of(env: Any) -> dict[str, Any]:
    """Modules are left out of wrappers' names, since libraries move them."""
    innermost, *around = named_layers(env).values()
    cls = type(getattr(innermost, "old", users_env(env)))
    limits = [limit_as_made(x) for x in around if isinstance(x, wrappers.TimeLimit)]
    limits += getattr(env, "pettingzoo_time_limits", ())
    return {
        "class": cls.__qualname__,
        "module": cls.__module__,
        "wrappers": [type(x).__name__ for x in around if type(x) not in BUILT_IN_WRAPPERS],
        "max_episode_steps": min(limits, default=None),
    }


def check_identity(saved: Mapping[str, Any], env: Any) -> None:
    identity = identity_of(env)
    if hasattr(env, "pettingzoo_time_limits"):
        saved, identity = _as_in_a_kernel(saved), _as_in_a_kernel(identity)
    for name, own in identity.items():
        # A script's class is in another module once the script is imported.
        if name != "module" or "__main__" not in (own, saved[name]):
            check_same(name, saved[name], own)


def _as_in_a_kernel(identity: Mapping[str, Any]) -> dict[str, Any]:
    """There a world has no `World` around it, and its class has only the last part of its name."""
    around = [name for name in identity["wrappers"] if name != "World"]
    return {**identity, "class": identity["class"].rpartition(".")[2], "wrappers": around}


def checked_like(name: str, saved: Sequence[Any], arrays: Sequence[AnyArray]) -> list[AnyArray]:
    """Saved values as NumPy arrays, if they have the shapes of these."""
    found = [np.asarray(value) for value in saved]
    check_same(f"shape of {name}", [x.shape for x in found], [x.shape for x in arrays])
    return found
