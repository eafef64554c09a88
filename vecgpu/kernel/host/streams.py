"""Random numbers in the Python that runs beside a kernel.

An env that uses global generators draws as its kernel does, and a run that is made only to be
compared or checked leaves the caller's generators as they were.
"""

from __future__ import annotations

import random
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import CellType
from typing import Any, cast

import gymnasium
import numpy as np

from vecgpu.compiler import Program
from vecgpu.compiler.objects.clock_and_entropy import ClockAndEntropy
from vecgpu.compiler.values import registry
from vecgpu.core.seeds import Seeds
from vecgpu.factory.env_factory import Env
from vecgpu.introspect import rngs
from vecgpu.introspect.contents import assign
from vecgpu.introspect.guards import Guard
from vecgpu.introspect.owned import locate
from vecgpu.introspect.reach import Reach
from vecgpu.introspect.records import field_of, set_field


def first_stream(program: Program, seeds: Seeds) -> int | None:
    """Where the streams of unseeded copies restart; None if the env uses no global generator.

    It comes from the generator that the env uses, so that seeding that one still repeats a run.
    """
    generators = program.global_generators
    if not generators:
        return None
    if isinstance(seeds, int) or (isinstance(seeds, list) and None not in seeds):
        return 0
    if "numpy.random" in generators:
        return int(np.random.randint(2**62, dtype=np.int64))
    return random.getrandbits(62) if "random" in generators else secrets.randbits(62)


class _OwnGenerator:
    """A reset may replace the env's generator while this is patched in."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env.np_random, name)


def _put(binding: Guard, value: Any) -> Any:
    """Returns what the holder itself had. That is `MISSING` for a member that it inherits."""
    holder, key = binding.holder, cast(str, binding.key)
    if binding.get is not getattr:
        old, holder[key] = holder[key], value
    elif isinstance(holder, CellType):
        old, holder.cell_contents = holder.cell_contents, value
    else:
        old = field_of(holder, key)
        (assign if isinstance(holder, type) else set_field)(holder, key, value)
    return old


class OwnStream(gymnasium.Wrapper[Any, Any, Any, Any]):
    """`fallback_seed` restarts the stream if a reset brings no seed."""

    def __init__(self, env: Env, program: Program, fallback_seed: int | None = None) -> None:
        super().__init__(env)
        self._bindings = list(program.random_bindings.values())
        self._has_opted_in = program.has_opted_in
        self._uses_globals = bool(program.global_generators)
        self._fallback_seed = fallback_seed
        self._seeded_spaces = program.seeded_spaces
        # Answers for clocks and entropy. Without it the real ones do.
        self.clock_and_entropy: ClockAndEntropy | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._uses_globals:
            gymnasium.Env.reset(self.unwrapped, seed=self._fallback_seed if seed is None else seed)
        with self._patched():
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        with self._patched():
            return self.env.step(action)

    @contextmanager
    def _patched(self) -> Iterator[None]:
        with ExitStack() as undo:
            for binding in self._bindings:
                undo.callback(_put, binding, _put(binding, self._substitute(binding)))
            yield

    def _substitute(self, binding: Guard) -> Any:
        if isinstance(binding.value, np.random.Generator):
            return _OwnGenerator(self.unwrapped)
        draw = registry.global_draw(binding.value)
        if draw is None or not self._has_opted_in:
            made_up = id(binding.value) in registry.CLOCKS_AND_ENTROPY and self.clock_and_entropy
            return made_up.standing_in_for(binding.value) if made_up else binding.value

        def call(*args: Any, **kwargs: Any) -> Any:
            if args and any(args[0] is locate(self.env, path) for path in self._seeded_spaces):
                return binding.value(*args, **kwargs)
            return draw.substitute(self.unwrapped.np_random, *args, **kwargs)

        if isinstance(binding.value, type):  # NumPy itself passes `RandomState` to `isinstance`
            return type(draw.name, (), {"__new__": lambda _, *args, **more: call(*args, **more)})
        return call


@contextmanager
def rewinding(things: Iterable[Any], with_globals: bool) -> Iterator[None]:
    """Afterwards, put back the state of the generators and spaces among `things`."""
    everyones = map(rngs.global_rng, ("random", "numpy")) if with_globals else ()
    with ExitStack() as undo:
        for thing in (*everyones, *things):
            if isinstance(thing, gymnasium.Space):
                undo.callback(setattr, thing, "_np_random", thing._np_random)
                thing = thing._np_random
            if rngs.has_state(thing):
                undo.callback(rngs.set_state, thing, rngs.state_of(thing))
        yield


@contextmanager
def rewinding_all_of(*roots: Any) -> Iterator[None]:
    """`rewinding` for the global generators, and all that an env's class or arguments reach."""
    reach = Reach(roots)
    reach.add(roots, allowed=[gymnasium.make])
    with rewinding(reach.objects.values(), with_globals=True):
        yield
