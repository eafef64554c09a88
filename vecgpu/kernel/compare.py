"""Runs a kernel beside the plain Python env, and finds the first difference."""

from __future__ import annotations

import contextlib
import copy
import io
import logging
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import TimeLimit

from vecgpu.compiler.diagnostics import EndlessLoop, OutOfCapacity
from vecgpu.compiler.env.interface import OPTIONS
from vecgpu.compiler.library.third_party import surfaces
from vecgpu.compiler.objects.clock_and_entropy import NEXT_SEED, ClockAndEntropy
from vecgpu.compiler.values.kinds import Handle, Snapshot
from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import Batch, Field, Final, leaves_of, nest, path_name
from vecgpu.core.info import holds_objects
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.introspect.objects import has_finalizer, held_by
from vecgpu.introspect.plain import Dropped
from vecgpu.kernel.backend.cpu import CpuKernel, Stopped
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel
from vecgpu.kernel.backend.method_calls import run_method
from vecgpu.kernel.host import arenas, links, transfer
from vecgpu.kernel.host.copies import time_limit_of
from vecgpu.kernel.host.info_objects import start_as_objects, with_objects
from vecgpu.kernel.host.portable import Directory
from vecgpu.kernel.host.streams import OwnStream, first_stream, rewinding
from vecgpu.pool.sync import SyncEngine

# Enough to fill the lanes, and some left over to run alone.
COPIES = 19
_NANOSECONDS_PER_CALL = 125_000_000

Call = Callable[[], Batch]


class Difference(Exception):
    """Ends a comparison. Its message says where the two sides part."""


def first_difference(
    kernel: LoadedKernel, envs: list[Env], steps: int, time_limit: int
) -> str | None:
    """`kernel` is a throw-away one, whose copies start as `envs` do."""
    program = kernel.program
    shared = [*program.subject.shared.values(), *program.shared_rngs.values()]
    with quietly(), rewinding(shared, bool(program.global_generators)):
        try:
            _Comparison(kernel, envs, time_limit).run(steps)
        except Difference as difference:
            return str(difference)
        finally:
            _disarm(held_by(envs, program.subject.is_shared))
    return None


def _disarm(things: Iterable[Any]) -> None:
    """No constructor ran for a clone, so no `__del__` may. It might close what they share."""
    for thing in list(things):
        if isinstance(thing, gymnasium.Env) and has_finalizer(thing):
            with contextlib.suppress(TypeError):  # it has slots
                thing.__class__ = gymnasium.Env


class _Gate(gymnasium.Wrapper[Any, Any, Any, Any]):
    """While it is shut, no call reaches the env."""

    is_shut = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return (self._blank(), {}) if self.is_shut else self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        return (self._blank(), 0.0, False, False, {}) if self.is_shut else self.env.step(action)

    def _blank(self) -> Any:
        space = self.observation_space
        return nest(space, (np.zeros(leaf.shape, leaf.dtype) for leaf in leaves_of(space)))


class _Comparison:
    def __init__(self, kernel: LoadedKernel, envs: list[Env], time_limit: int) -> None:
        self._kernel = kernel
        self._envs = dict(enumerate(TimeLimit(env, time_limit) for env in envs))
        kernel.set_time_limit(time_limit_of(self._envs[0]))
        self._streams = [OwnStream(env, kernel.program) for env in self._envs.values()]
        self._exited = np.zeros(len(envs), bool)
        self._gates = [_Gate(env) for env in self._streams]
        self._calls = 0
        transfer.restart_fresh_seeds(kernel, 0)
        space = kernel.program.env.observation_space
        settings = replace(kernel.settings, observation_mode=(space, space))
        self._python = SyncEngine(EnvFactory(None, (), {}, built=[*self._gates]), settings)
        start_as_objects(kernel.program.info, self._python._batch)
        self._when = ""
        self._has_drifted = self._has_exited = False

        precision = kernel.settings.precision
        is_rough = kernel.program.inexact or kernel.device.is_cuda
        self._tolerance = 1e-5 if is_rough else 0.0 if precision == "exact" else 1e-9
        if precision == "float32":
            self._tolerance = 1e-3

    def run(self, steps: int) -> None:
        kernel, python = self._kernel, self._python
        actions = batch_space(copy.deepcopy(python.action_space), len(self._envs))
        actions.seed(0)
        is_running = python.is_ready = kernel.program.resets_in_python
        if is_running:
            transfer.gather(kernel, self._envs)
        for step in range(steps):
            if is_running:
                self._when, action = f"at step {step}", actions.sample()
                calls = partial(kernel.step, action), partial(python.step, action)
            else:
                seed, options = step * len(self._envs), self._options()
                self._when, stream = f"at reset(seed={seed})", first_stream(kernel.program, seed)
                reset = partial(kernel.reset, seed, None, bool(options), stream)
                calls = reset, partial(python.reset, seed, None, options)
            is_running = self._both(*calls, is_step=is_running)

    def _options(self) -> Any:
        if OPTIONS not in self._kernel.program.slots:
            return None
        return self._kernel.store.read_values(OPTIONS, [0])[0] or None

    def _both(self, in_kernel: Call, in_python: Call, is_step: bool) -> bool:
        """Make one call on each side. Says whether they can go on without a reset."""
        self._agree_on_clock_and_entropy()
        ours = self._attempt(partial(self._without_exits, in_kernel, is_step))
        if isinstance(ours, EndlessLoop):
            return False  # Python would never come back
        theirs = self._attempt(in_python)
        if isinstance(ours, Exception) or isinstance(theirs, Exception):
            self._compare_faults(ours, theirs)
            transfer.gather(self._kernel, self._envs)
            return False
        self._has_drifted = False
        if self._exited.any():
            self._python.set_ended(self._kernel.ended())
        self._compare_outputs("", ours, theirs)
        for name in ("rewards", "terminations", "truncations") if is_step else ():
            self._compare_rows(name, getattr(ours, name), getattr(theirs, name))
        if ours.final and theirs.final and not self._has_exited:
            self._compare_outputs("final ", ours.final, theirs.final)
        self._compare_state()
        if self._has_drifted:
            # Rounding grows in an unstable system, so each step is judged from the same state.
            transfer.gather(self._kernel, self._envs)
        if not self._exited.any():
            self._compare_methods()
        return True

    def _without_exits(self, call: Call, is_step: bool) -> Batch:
        """Code that is left to Python may do anything, so those copies sit the call out."""
        kernel = cast(CpuKernel, self._kernel)
        self._exited[:] = False
        with rewinding(kernel.program.shared_rngs.values(), with_globals=False):
            try:
                batch = call()
            except Stopped:
                if site := kernel.full_container():
                    raise site.exception(0, 0) from None
                self._exited[[index for index, _ in kernel.stops()]] = self._has_exited = True
                kernel.set_ended(kernel.ended() | (self._exited & (not is_step)))
                batch = kernel.batch if is_step else kernel.batch.without_final()
        for gate, has_exited in zip(self._gates, self._exited, strict=True):
            gate.is_shut = has_exited
        return batch

    def _agree_on_clock_and_entropy(self) -> None:
        """Both sides read one made-up clock, and take the same seeds for fresh entropy."""
        self._calls += 1
        kernel, now = self._kernel, self._calls * _NANOSECONDS_PER_CALL
        kernel.read_clocks(now)
        has_seeds = NEXT_SEED in kernel.program.slots
        seeds = kernel.store.read_values(NEXT_SEED) if has_seeds else None
        for index, stream in enumerate(self._streams):
            stream.clock_and_entropy = ClockAndEntropy(now, seeds[index] if seeds else 0)

    def _attempt(self, call: Call) -> Batch | Exception:
        try:
            batch = call()
            self._kernel.synchronize()
            return with_objects(batch)
        except OutOfCapacity:
            raise
        except Exception as error:
            return error

    def _compare_faults(self, ours: Batch | Exception, theirs: Batch | Exception) -> None:
        if isinstance(ours, Exception) and isinstance(theirs, Exception):
            return  # on CUDA the first to fault need not be the same copy
        sides = [
            f"raises {type(x).__name__}: {x}" if isinstance(x, Exception) else "goes on"
            for x in (ours, theirs)
        ]
        raise Difference(f"{self._when}, the kernel {sides[0]}\nbut Python {sides[1]}")

    def _compare_outputs(self, prefix: str, ours: Batch | Final, theirs: Batch | Final) -> None:
        leaves = leaves_of(self._python.observation_space)
        for leaf, *rows in zip(leaves, ours.observations, theirs.observations, strict=True):
            self._compare_rows(leaf.name(prefix + "observation"), *rows)
        absent = Field(np.zeros(len(self._envs), bool))
        for path in ours.info | theirs.info:
            name = path_name(prefix + "info", path)
            our, their = ours.info.get(path, absent), theirs.info.get(path, absent)
            self._compare_rows(f"the presence of {name}", our.mask, their.mask)
            if our.values is not None and their is not absent:
                self._compare_rows(name, our.values, their.values)

    def _compare_rows(self, name: str, ours: Any, theirs: Any) -> None:
        is_objects = holds_objects(ours)
        ours = ours if is_objects else to_numpy(ours)
        if is_objects or not np.array_equal(ours, theirs):
            for index in np.flatnonzero(~self._exited).tolist():
                self._compare(name, index, ours[index], theirs[index], typed=is_objects)

    def _compare_methods(self) -> None:
        kernel = self._kernel
        for position, method in enumerate(kernel.program.methods):
            name = f"the result of `{method.lookup.name}`"
            results = run_method(kernel, position, list(self._envs), kernel.store.read_values)
            for index, ours in enumerate(results or ()):
                try:
                    theirs = method.lookup(self._envs[index].env)
                except Exception as error:
                    theirs = error
                if isinstance(theirs, Exception) or not isinstance(method.result, str):
                    self._compare(name, index, ours, theirs, typed=True)
            if method.written:
                self._compare_state()

    def _compare_state(self) -> None:
        directories = [links.Instance(self._kernel.program, env) for env in self._envs.values()]
        pairings = list(map(arenas.Pairing, arenas.read(self._kernel)))
        for name in self._kernel.store.attributes:
            for index, ours in enumerate(self._kernel.store.read_values(name)):
                if not isinstance(ours, Dropped):
                    # The value itself: a string that the kernel made need not fit its columns.
                    theirs, self._pairing = Directory.get(directories[index], name), pairings[index]
                    self._compare(f"self.{name}", index, ours, theirs, typed=True)
                    for pair in self._pairing.new_pairs():
                        self._compare(f"an object in self.{name}", index, *pair, typed=True)

    def _compare(self, name: str, index: int, ours: Any, theirs: Any, typed: bool) -> None:
        if not self._is_close(ours, theirs, typed):
            raise Difference(
                f"{self._when}, {name} of copy {index} is {ours!r} in the kernel "
                f"but {theirs!r} in Python"
            )

    def _is_close(self, ours: Any, theirs: Any, typed: bool) -> bool:
        if isinstance(ours, Handle):
            return self._pairing.pairs(ours, theirs)
        if surfaces.is_surface(ours):
            ours = surfaces.stand_in(ours)
        our_type, their_type = ((type(x), getattr(x, "dtype", None)) for x in (ours, theirs))
        if typed and our_type != their_type:
            return False
        if isinstance(ours, Snapshot):
            fields = (dict(sorted(side.fields.items())) for side in (ours, theirs))
            return ours.cls is theirs.cls and self._is_close(next(fields), next(fields), typed)
        if isinstance(ours, Mapping):
            return list(ours) == list(theirs) and all(
                self._is_close(ours[k], theirs[k], typed) for k in ours
            )
        if isinstance(ours, list | tuple | deque):
            return len(ours) == len(theirs) and all(
                map(self._is_close, ours, theirs, [typed] * len(ours))
            )
        if not isinstance(ours, int | float | np.generic | np.ndarray):
            return ours is theirs or bool(ours == theirs)
        a, b = np.asarray(ours), np.asarray(theirs)
        if a.shape != b.shape or a.dtype.kind != "f":
            return np.array_equal(a, b)
        if np.array_equal(a, b, equal_nan=True):
            return True
        self._has_drifted = True
        tolerance = self._tolerance and max(self._tolerance, 8 * float(np.finfo(a.dtype).eps))
        return np.allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence prints, logs and warnings, which a kernel does not give either."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with (
            warnings.catch_warnings(),
            np.errstate(all="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
