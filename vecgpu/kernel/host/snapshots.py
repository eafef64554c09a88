"""A kernel's state to and from a snapshot's plain values, without an instance for each copy."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from vecgpu.factory.env_factory import Env
from vecgpu.factory.layers import BUILT_IN_WRAPPERS
from vecgpu.introspect import owned
from vecgpu.introspect.objects import equal
from vecgpu.introspect.pcg64 import has_spawned, words_of
from vecgpu.introspect.plain import MISSING
from vecgpu.introspect.records import fields_of
from vecgpu.introspect.rngs import is_global
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel
from vecgpu.kernel.backend.source import ELAPSED, GENERATORS
from vecgpu.kernel.host.constants import Constants
from vecgpu.kernel.host.copies import Copies, time_limits_in
from vecgpu.kernel.host.links import Instance
from vecgpu.snapshots.header import limit_as_made
from vecgpu.snapshots.named import GENERATOR_PARTS, Named, is_plain_data, stored
from vecgpu.snapshots.pickled import can_pickle


def read_named(kernel: LoadedKernel, copies: Copies, as_made: Constants) -> dict[str, Any] | None:
    """The state by name. None if it has objects, which only a pickle of each copy can keep."""

    def is_plain(value: Any) -> bool:
        return value is MISSING or is_plain_data(value, copies.is_shared)

    if any(map(_has_attributes_on_top, copies.distinct)) or _has_new_limit(copies):
        return None
    # Plain values say neither which of them are one object, nor how often a generator has spawned.
    generators = (env.unwrapped._np_random for env in copies.own.values())
    if kernel.program.linked or any(has_spawned(x) for x in generators if x):
        return None
    if not all(map(is_global, kernel.program.shared_rngs.values())):  # pickles keep their states
        return None
    names = kernel.store.attributes
    own = {name: kernel.store.read_values(name) for name in names}
    if not all(is_plain(value) for values in own.values() for value in values):
        return None
    first, common = copies.distinct[0], {}
    constants = kernel.program.constants
    objects = [name for name in constants if not is_plain(owned.get(first, name))]
    if not _come_with_any_new_env(set(objects) - own.keys(), kernel, copies, as_made):
        return None
    if _has_unread_objects(_field_names(copies) - {*constants, *own}, copies, is_plain):
        return None
    for name in sorted({*constants, *_field_names(copies)} - own.keys()):
        value = owned.get(first, name)
        if not is_plain(value) or name in ("_np_random", "_np_random_seed"):
            continue
        if name in constants or not copies.differs(name, ()):
            common[name] = value
        else:  # the kernel never reads it, so only the instances have it
            values = [owned.get(copies.own.get(i, first), name) for i in range(copies.num_envs)]
            own |= {name: copy.deepcopy(values)}
    rows = kernel.store.read([ELAPSED, GENERATORS])
    parts = {name: rows[GENERATORS][:, part].copy() for name, part in GENERATOR_PARTS.items()}
    return stored(common, own) | {
        "elapsed": rows[ELAPSED][:, 0],
        "generators": parts | {"entropy": kernel.entropy},
    }


def write_named(kernel: LoadedKernel, copies: Copies, named: Named, as_made: Constants) -> bool:
    """Says whether the values fit without recompiling. If not, nothing is written."""
    names, count = kernel.store.attributes, copies.num_envs
    state = {name: named.own.get(name, [named.common.get(name, MISSING)]) for name in names}
    types = kernel.program.types.copy()
    if _has_new_limit(copies):
        return False
    if named.own.keys() - names or {*state, *as_made.changed(copies.distinct)} - named.names:
        return False
    if any(types.admit(name, values, named.is_running, False) for name, values in state.items()):
        return False
    for name in named.common.keys() - names:
        envs = copies.distinct[: 1 if name in kernel.program.constants else count]
        if not all(equal(named.common[name], owned.get(env, name)) for env in envs):
            return False
    rows = {ELAPSED: named.elapsed[:, None], GENERATORS: named.generators}
    if named.entropy != kernel.entropy:  # which seeds the copies that have never drawn
        for index in np.flatnonzero(~named.generators.any(axis=1)).tolist():
            seed = named.entropy + index
            named.generators[index] = [*words_of(np.random.default_rng(seed)), seed]
    try:
        for name, values in state.items():
            rows |= kernel.store.packed(name, values)
    except OverflowError:
        return False
    kernel.store.write(rows)
    return True


def _come_with_any_new_env(
    names: set[str], kernel: LoadedKernel, copies: Copies, as_made: Constants
) -> bool:
    """Whether these attributes, which are no plain values, can be left out of a snapshot."""
    if names and not names <= as_made.unchanged(copies.distinct):
        return False
    first = copies.distinct[0]
    # An owned object's fields have names of their own.
    named = Instance(kernel.program, first).owned_objects
    return copies.is_known_deterministic or all(
        copies.is_shared(value) or id(value) in named or isinstance(value, gymnasium.Space)
        for value in (owned.get(first, name) for name in names)
    )


def _has_unread_objects(names: set[str], copies: Copies, is_plain: Callable[[Any], bool]) -> bool:
    """Whether copies differ in objects that only Python code reads. A window cannot be kept."""
    found = {name: owned.get(copies.distinct[0], name) for name in names - {"_np_random"}}
    objects = {name: value for name, value in found.items() if not is_plain(value)}
    return any(copies.differs(name, ()) for name in objects) and can_pickle(
        [value for value in objects.values() if not copies.is_shared(value)]
    )


def _has_new_limit(copies: Copies) -> bool:
    limits = time_limits_in(copies.distinct[0])
    return any(layer._max_episode_steps != limit_as_made(layer) for layer in limits)


def _has_attributes_on_top(env: Env) -> bool:
    """`set_attr` puts a new name on the outermost wrapper, where a built-in one has no path."""
    usual = ("_", "checked_", "close_called")
    is_built_in = type(env) in BUILT_IN_WRAPPERS
    return is_built_in and any(name != "env" and not name.startswith(usual) for name in vars(env))


def _field_names(copies: Copies) -> set[str]:
    layers = (pair for env in copies.distinct for pair in owned.roots(env).items())
    return {owned.name_of(path, name) for path, layer in layers for name in fields_of(layer)}
