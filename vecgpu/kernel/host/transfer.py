"""Moves copies between a kernel's columns and plain Python instances."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from gymnasium import wrappers

from vecgpu.compiler.env import layout
from vecgpu.compiler.ir import Memory
from vecgpu.compiler.objects import clock_and_entropy
from vecgpu.compiler.tracing.captures import GENERATOR_TYPES
from vecgpu.compiler.values.heap import HEAP
from vecgpu.compiler.values.sparse import Universe
from vecgpu.factory.env_factory import Env
from vecgpu.factory.layers import built_in_layers, layers, skip_first_checks
from vecgpu.introspect import twisters
from vecgpu.introspect.objects import owner_of_memory
from vecgpu.introspect.pcg64 import (
    NO_STREAM,
    SEED_IN_INSTANCE,
    has_spawned,
    is_pcg64,
    move_on,
    set_generator,
    words_of,
)
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel
from vecgpu.kernel.backend.source import ELAPSED, GENERATORS
from vecgpu.kernel.backend.store import HostRows
from vecgpu.kernel.host import arenas, links, portable
from vecgpu.kernel.host.copies import time_limits_in, unsupported

Instances = Mapping[int, Env]


def payloads(kernel: LoadedKernel) -> dict[str, Memory]:
    """The columns that hold all of an attribute's numbers, or all of one of its parts'."""
    slots = kernel.program.slots
    return dict(x for name in kernel.store.attributes for x in _payloads(name, slots[name]))


def _payloads(name: str, slot: layout.Slot) -> Iterator[tuple[str, Memory]]:
    cases = [case for case in slot.cases if case.signature.family != "constant"]
    if slot.payload:
        yield name, slot.payload
    elif len(cases) == 1 and cases[0].signature.family == "tuple":
        for at, part in enumerate(cases[0].parts):
            yield from _payloads(f"{name}[{at}]", part)
    elif len(cases) == 1 and cases[0].signature.family == "list":
        yield from _payloads(name, cases[0].parts[0])
    elif len(cases) == 1 and cases[0].signature.family in ("instance", "dict"):
        family, detail = cases[0].signature
        # The fullest layout, if that is the only one: an object may start without any fields.
        layouts = [entries for entries in cases[0].parts[0].cases if entries.parts]
        if len(layouts) == 1 and detail not in GENERATOR_TYPES:
            keys, parts = layouts[0].signature.detail, layouts[0].parts
            if isinstance(keys, Universe):  # its values follow its flags and ranks
                keys, parts = keys.keys, parts[2:]
            for key, part in zip(keys, parts, strict=True):
                yield from _payloads(name + (f"[{key!r}]" if family == "dict" else f".{key}"), part)


def gather(kernel: LoadedKernel, instances: Instances, has_reset: bool = True) -> None:
    """Bring instances up to date with their copies."""
    indices, envs = list(instances), list(instances.values())
    program = kernel.program
    links.find_paths(program)
    generators = kernel.store.read([GENERATORS], indices)[GENERATORS].tolist()
    for index, env, words in zip(indices, envs, generators, strict=True):
        put_generator(kernel, index, env, words)
    identities: list[layout.Identities] = [{} for _ in envs]
    state = {x: kernel.store.read_values(x, indices, identities) for x in kernel.store.attributes}
    unwritten, kept = program.read_only - program.linked, program.never_rebound - program.linked
    for row, (env, objects) in enumerate(zip(envs, arenas.read(kernel, indices), strict=True)):
        linker = links.Relinker(kernel, env, identities[row], objects)
        for name, values in state.items():
            if name not in unwritten or not linker.holds(name, values[row]):
                linker.put(name, values[row], name in kept)
    if not has_reset:
        return
    counts = kernel.store.read([ELAPSED], indices)[ELAPSED].tolist()
    for env, (elapsed,) in zip(envs, counts, strict=True):
        skip_first_checks(layers(env))
        for layer in built_in_layers(env):
            if isinstance(layer, wrappers.TimeLimit):
                layer._elapsed_steps = elapsed
            elif isinstance(layer, wrappers.OrderEnforcing):
                layer._has_reset = True


def put_generator(kernel: LoadedKernel, index: int, env: Env, words: list[int]) -> None:
    own, old = env.unwrapped, env.unwrapped._np_random
    is_own = old is not None and not kernel.program.subject.is_shared(old)
    if is_own and move_on(own, words):
        return
    set_generator(own, words, kernel.entropy + index)
    if is_own and portable.overwrite(old, own._np_random):
        own._np_random = old


def restart_fresh_seeds(kernel: LoadedKernel, first: int) -> None:
    """Give each copy a range of its own for the seeds that Python would take from the system."""
    if clock_and_entropy.NEXT_SEED in kernel.program.slots:
        starts = np.random.default_rng(first).integers(2**62, size=kernel.settings.num_envs)
        kernel.store.write_values(clock_and_entropy.NEXT_SEED, starts.tolist())


def rows_of(
    kernel: LoadedKernel, envs: Sequence[Env], names: Iterable[str], is_template: bool = False
) -> HostRows:
    """The instances' state under these names. The rows of a template serve its clones too."""
    program, names = kernel.program, list(names)
    links.find_paths(program)
    instances = [links.Instance(program, env) for env in envs]
    state = {x: [own.get(x) for own in instances] for x in names if x in program.linked}
    rows: HostRows = {}
    # The copies may hold one object of the caller's, but it has the same number for all.
    identities: layout.Identities = {}
    for own in instances if state else ():
        identities |= own.identities(is_template)
    if HEAP in program.slots and (HEAP in names or set(names) >= set(kernel.store.attributes)):
        names = [name for name in names if name != HEAP]
        state |= {x: [own.get(x) for own in instances] for x in names if x not in state}
        rows |= arenas.packed(kernel, [own.referents.values() for own in instances])
    for name in names:
        values = state.get(name) or [own.get(name) for own in instances]
        rows |= kernel.store.packed(name, values, identities)
    return rows


def episode_rows(envs: Sequence[Env]) -> HostRows:
    """Generators and step counts."""
    words = [generator_words(env.unwrapped) for env in envs]
    used = [id(owner_of_memory(x)) for env in envs if (x := env.unwrapped._np_random) is not None]
    if len(set(used)) < len(used):
        raise unsupported(
            envs[0].unwrapped, "Several copies share one `np_random`", "Give each its own"
        )
    rows: HostRows = {GENERATORS: np.array(words, np.uint64)}
    if time_limits_in(envs[0]):
        rows[ELAPSED] = np.array([[time_limits_in(env)[0]._elapsed_steps or 0] for env in envs])
    return rows


def generator_words(env: Env) -> list[int]:
    if env._np_random is None:
        return [0] * GENERATORS.size
    is_in_state = twisters.is_twister(env._np_random)
    if not (is_in_state or is_pcg64(env._np_random)):
        raise unsupported(env, "Kernels have only Gymnasium's own generator, PCG64")
    seed = env._np_random_seed
    # Seeding in the kernel overwrites the mark, and so starts the count of children again.
    if seed is None or not -1 <= seed < 2**63 or has_spawned(env._np_random):
        seed = SEED_IN_INSTANCE
    return [*(NO_STREAM if is_in_state else words_of(env._np_random)), seed % 2**64]
