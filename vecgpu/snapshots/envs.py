"""Loads a snapshot of pickles or of named values into env objects, wherever they run."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from vecgpu.factory.env_factory import Env
from vecgpu.factory.layers import skip_first_checks
from vecgpu.snapshots.header import check_same, named_layers
from vecgpu.snapshots.named import Named
from vecgpu.snapshots.pickled import Pickles


def load_into(
    envs: Mapping[int, Env], snapshot: Mapping[str, Any], pickles: Pickles, undo: ExitStack
) -> list[Any]:
    """Returns the new objects that several envs share. Closing `undo` takes it all back."""
    common = []
    if "pickles" in snapshot:
        check_same("number of pickles", len(snapshot["pickles"]), snapshot["num_envs"])
        common = pickles.load(envs, snapshot["pickles"], undo)
    else:
        Named(snapshot).load(envs, undo)
        pickles.shared.restore({}, {}, undo)
    for env in envs.values() if snapshot.get("engine") == "kernel" else ():
        if hasattr(env, "follow_env"):
            undo.callback(setattr, env, "__dict__", dict(vars(env)))
            env.follow_env()
    for env in envs.values() if snapshot["is_running"] else ():
        skip_first_checks(named_layers(env).values())
    return common
