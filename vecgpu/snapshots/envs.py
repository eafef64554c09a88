"""Loads a snapshot of either form into env objects, wherever they run."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from vecgpu.recipe import Env
from vecgpu.snapshots.header import check_identity, check_same
from vecgpu.snapshots.pickled import Outsiders, put_fields, unpickled


def load_into(
    envs: Mapping[int, Env], snapshot: Mapping[str, Any], outsiders: Outsiders, undo: ExitStack
) -> None:
    """Closing `undo` puts the envs back as they were."""
    if "pickles" in snapshot:
        check_same("number of pickles", len(snapshot["pickles"]), snapshot["num_envs"])
        for index, env in envs.items():
            undo.callback(put_fields(env, unpickled(env, snapshot["pickles"][index], outsiders)))
        return
    # Imported here, so that workers start without the compiler.
    from vecgpu.snapshots.named import Named

    named = Named(snapshot)
    for env in envs.values():
        check_identity(snapshot["env"], env)
    named.check_holders(list(envs.values()))
    for index, env in envs.items():
        undo.callback(named.put(env, index))
