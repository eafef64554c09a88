"""Moves copies between a machine's columns and plain Python instances."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import wrappers

from vecgpu.compiler import layout
from vecgpu.compiler.values import MISSING
from vecgpu.kernel.copies import refusal, time_limits_in
from vecgpu.kernel.machine import Machine
from vecgpu.kernel.objects import layers, mutables_in
from vecgpu.kernel.source import ELAPSED, GENERATORS
from vecgpu.kernel.store import HostRows, Selection
from vecgpu.recipe import Env

Instances = Mapping[int, Env]

_LOW = 2**64 - 1
_HAS_SPARE = 1 << 32
# In a generator's seed word: the seed is not one that a kernel can hold, so the instance has it.
_SEED_IN_INSTANCE = _LOW


def attribute_names(machine: Machine) -> list[str]:
    """The state that is the env's own. The rest holds watched values."""
    return [name for name in machine.program.slots if name.isidentifier()]


def read_values(machine: Machine, name: str, copies: Selection) -> list[Any]:
    slot = machine.program.slots[name]
    count = machine.settings.num_envs if isinstance(copies, slice) else len(copies)
    rows = machine.store.read(set(layout.columns(slot)), copies)
    return [layout.unpack(slot, rows, row) for row in range(count)]


def packed(machine: Machine, name: str, values: Sequence[Any]) -> HostRows:
    slot = machine.program.slots[name]
    rows = machine.store.blank(layout.columns(slot), len(values))
    for row, value in enumerate(values):
        layout.pack(slot, value, rows, row)
    return rows


def gather(machine: Machine, instances: Instances, has_reset: bool = True) -> None:
    """Bring instances up to date with their copies."""
    indices, envs = list(instances), list(instances.values())
    for name in attribute_names(machine):
        for env, value in zip(envs, read_values(machine, name, indices), strict=True):
            if value is MISSING:
                vars(env.unwrapped).pop(name, None)
            else:
                vars(env.unwrapped)[name] = value
    gather_generators(machine, instances)
    for env, (elapsed,) in zip(
        envs, machine.store.read([ELAPSED], indices)[ELAPSED].tolist(), strict=True
    ):
        for layer in layers(env) if has_reset else ():
            if isinstance(layer, wrappers.TimeLimit):
                layer._elapsed_steps = elapsed
            elif isinstance(layer, wrappers.OrderEnforcing):
                layer._has_reset = True


def gather_generators(machine: Machine, instances: Instances) -> None:
    rows = machine.store.read([GENERATORS], list(instances))[GENERATORS]
    for (index, env), words in zip(instances.items(), rows.tolist(), strict=True):
        _set_generator(env.unwrapped, words, machine.entropy + index)


def protect_links(machine: Machine, envs: Iterable[Env]) -> None:
    """Gathering gives each attribute its own array. Where the real env might have had one array
    under two names, writing to it would go wrong, so that raises instead."""
    for env in envs:
        freeze(*(vars(env.unwrapped).get(name) for name in machine.program.linked))


def freeze(*values: Any) -> None:
    for thing in mutables_in(*values):
        if isinstance(thing, np.ndarray):
            thing.flags.writeable = False


def rows_of(machine: Machine, envs: Sequence[Env], names: Iterable[str]) -> HostRows:
    rows: HostRows = {}
    for name in names:
        rows |= packed(machine, name, [vars(env.unwrapped).get(name, MISSING) for env in envs])
    return rows


def episode_rows(envs: Sequence[Env]) -> HostRows:
    """Generators and step counts."""
    generators = [env.unwrapped._np_random for env in envs]
    used = [id(generator.bit_generator) for generator in generators if generator is not None]
    if len(set(used)) < len(used):
        raise refusal(
            envs[0].unwrapped, "Several copies share one `np_random`", "Give each its own"
        )
    rows: HostRows = {
        GENERATORS: np.array([_generator_words(env.unwrapped) for env in envs], np.uint64)
    }
    if time_limits_in(envs[0]):
        rows[ELAPSED] = np.array([[time_limits_in(env)[0]._elapsed_steps or 0] for env in envs])
    return rows


def _generator_words(env: Env) -> list[int]:
    if env._np_random is None:
        return [0] * GENERATORS.size
    if type(getattr(env._np_random, "bit_generator", None)) is not np.random.PCG64:
        raise refusal(env, "Kernels have only Gymnasium's own generator, PCG64")
    state = env._np_random.bit_generator.state
    words = [*divmod(state["state"]["state"], 2**64), *divmod(state["state"]["inc"], 2**64)]
    seed = env._np_random_seed
    spare = state["uinteger"] | _HAS_SPARE if state["has_uint32"] else 0
    return [*words, spare, seed if seed is not None and 0 <= seed < _LOW else _SEED_IN_INSTANCE]


def _set_generator(env: Env, words: list[int], entropy: int) -> None:
    state_high, state_low, step_high, step_low, spare, seed = words
    bits = np.random.PCG64(entropy)
    if step_low:
        bits.state = {
            "bit_generator": "PCG64",
            "state": {"state": state_high << 64 | state_low, "inc": step_high << 64 | step_low},
            "has_uint32": int(spare != 0),
            "uinteger": spare % _HAS_SPARE,
        }
    env._np_random = np.random.Generator(bits)
    if seed != _SEED_IN_INSTANCE:
        env._np_random_seed = seed if step_low else entropy
