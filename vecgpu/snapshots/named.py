"""A kernel's state as plain values by name, and the way from there into a Python env."""

from __future__ import annotations

import copy
import enum
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium import wrappers

from vecgpu.factory.env_factory import Env
from vecgpu.factory.layers import built_in_layers, layers, users_env
from vecgpu.introspect import owned
from vecgpu.introspect.objects import equal
from vecgpu.introspect.pcg64 import set_generator
from vecgpu.introspect.plain import MISSING
from vecgpu.snapshots.header import FIX, check_identity, check_same, limit_as_made

_ATOMS = (bool, int, float, str, bytes, type(None), range, np.number, np.bool_, enum.Enum)
_CONTAINERS = (tuple, list, deque, set, frozenset, dict, OrderedDict)

# PCG64's 128-bit words, high half first; a half-used draw, with bit 32 set; `np_random_seed`.
GENERATOR_PARTS: dict[str, Any] = {
    "state": slice(0, 2),
    "increment": slice(2, 4),
    "spare": 4,
    "seed": 5,
}


def is_plain_data(value: Any, is_shared: Callable[[Any], bool]) -> bool:
    if isinstance(value, _ATOMS):
        return True
    if type(value) is np.ndarray:
        return not value.dtype.hasobject and not is_shared(value)
    if type(value) not in _CONTAINERS or is_shared(value):
        return False
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    return all(is_plain_data(part, is_shared) for part in parts)


def stored(common: dict[str, Any], own: dict[str, list[Any]]) -> dict[str, Any]:
    """`common` has the values that all copies have, and `own` a value for each."""
    return {
        "common": {name: copy.deepcopy(x) for name, x in common.items() if x is not MISSING},
        "attributes": {n: [None if x is MISSING else x for x in xs] for n, xs in own.items()},
        "unset": {
            name: indices
            for name, values in own.items()
            if (indices := [at for at, value in enumerate(values) if value is MISSING])
        },
        "absent": [name for name, value in common.items() if value is MISSING],
    }


class Named:
    """The values of a stored snapshot, checked, with `MISSING` for an attribute that is unset."""

    def __init__(self, snapshot: Mapping[str, Any]) -> None:
        count, self.identity = snapshot["num_envs"], snapshot["env"]
        self.common = {**snapshot["common"], **dict.fromkeys(snapshot["absent"], MISSING)}
        self.own = {name: list(values) for name, values in snapshot["attributes"].items()}
        for name, indices in snapshot["unset"].items():
            for index in indices:
                self.own[name][index] = MISSING
        self.names = {*self.common, *self.own}
        self.is_running: bool = snapshot["is_running"]
        self.elapsed = np.asarray(snapshot["elapsed"], np.int64)
        for name, values in {**self.own, "elapsed": self.elapsed.tolist()}.items():
            check_same(f"number of values for {name}", len(values), count)
        self.entropy: int = snapshot["generators"]["entropy"]
        self.generators = np.zeros((count, 6), np.uint64)
        for name, part in GENERATOR_PARTS.items():
            self.generators[:, part] = snapshot["generators"][name]

    def load(self, envs: Mapping[int, Env], undo: ExitStack) -> None:
        """Make each env the snapshot's copy at its index. Closing `undo` takes that back."""
        for env in envs.values():
            check_identity(self.identity, env)
        # Names start at the env within a world.
        envs = {i: users_env(x) if hasattr(x, "pettingzoo_layers") else x for i, x in envs.items()}
        for path in set(map(owned.path_of, self.own)):
            holders = [owned.locate(env, path) for env in envs.values()]
            if len(set(map(id, holders))) < len(holders):
                raise ValueError(
                    f"In the snapshot each copy has its own `{path}`, and here it has not. {FIX}"
                )
        for index, env in envs.items():
            self._put(env, index, undo)

    def _put(self, env: Env, index: int, undo: ExitStack) -> None:
        values = self.common | {name: values[index] for name, values in self.own.items()}
        for layer in layers(env):
            undo.callback(setattr, layer, "__dict__", dict(vars(layer)))
        for name in sorted(values):  # an object comes before its fields
            if not equal(old := owned.get(env, name), values[name]):
                undo.callback(owned.put, env, name, old)
                owned.put(env, name, copy.deepcopy(values[name]))
        set_generator(env.unwrapped, self.generators[index].tolist(), self.entropy + index)
        for layer in built_in_layers(env):
            if isinstance(layer, wrappers.TimeLimit):
                vars(layer)["_elapsed_steps"] = int(self.elapsed[index])
                layer._max_episode_steps = limit_as_made(layer)
            elif isinstance(layer, wrappers.OrderEnforcing):
                layer._has_reset = self.is_running
