"""Which lines of a kernel's env run in Python, and what share of the time they take."""

from __future__ import annotations

import copy
import textwrap
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from vecgpu.compiler.diagnostics import SEE_FUNCTIONS, FaultSite
from vecgpu.compiler.tracing.captures import OPT_IN
from vecgpu.errors import FallbackWarning
from vecgpu.introspect.code import Location
from vecgpu.kernel.compare import quietly
from vecgpu.kernel.engine import KernelEngine
from vecgpu.kernel.exits import Tally

MOST_SECONDS = 3


@dataclass
class Measurement:
    copies: int
    steps: int = 0
    seconds: float = 0.0
    # By the user's line and the reason, since one line may be compiled in several places.
    lines: dict[tuple[Location | None, str], Tally] = field(
        default_factory=lambda: defaultdict(Tally)
    )
    # Why the run left the kernel, if it did.
    warning: str = ""
    # The first that the env raised.
    error: str = ""

    def add_step(self, seconds: float, tallies: dict[FaultSite, Tally], is_timed: bool) -> None:
        self.steps += 1
        self.seconds += is_timed * seconds
        for site, tally in tallies.items():
            if tally.calls:  # a call that has raised is not counted
                total = self.lines[_line_of(site)]
                total.calls += tally.calls
                total.seconds += is_timed * tally.seconds

    def __str__(self) -> str:
        ranked = sorted(self.lines.items(), key=lambda item: -item[1].seconds)
        return "\n".join(self._entry(*key, tally) for key, tally in ranked)

    def _entry(self, place: Location | None, reason: str, tally: Tally) -> str:
        share = tally.seconds / self.seconds if self.seconds else 0.0
        calls = f"{tally.calls:,} call{'s' * (tally.calls != 1)}"
        cost = f"{share:.1%} of the time, in {calls}" if tally.calls else "Not reached"
        said = textwrap.indent(f"{cost}. {reason}.", "    ")
        return f"{place}\n{said}" if place else said


def measure(engine: KernelEngine, steps: int) -> Measurement:
    """A short run with random actions."""
    found = Measurement(engine.settings.num_envs)
    if engine.is_on_device:  # a GPU leaves nothing to Python
        return found
    space = batch_space(copy.deepcopy(engine.action_space), found.copies)
    space.seed(0)
    deadline = perf_counter() + MOST_SECONDS
    with quietly(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FallbackWarning)
        while found.steps < steps and perf_counter() < deadline and engine.mode == "kernel":
            actions, kernel, started = space.sample(), engine.recompiler.kernel, perf_counter()
            engine.exits.tally.clear()
            try:
                _step(engine, actions, seed=found.steps * found.copies)
            except Exception as error:  # random actions may well be illegal
                found.error = found.error or f"{type(error).__name__}: {error}"
            seconds = perf_counter() - started
            # Compiling again happens only at the start of a long run.
            is_timed = engine.recompiler.kernel is kernel
            deadline += 0 if is_timed else seconds
            found.add_step(seconds, engine.exits.tally, is_timed)
    if engine.mode == "kernel":
        for site in engine.recompiler.kernel.program.exits:
            found.lines.setdefault(_line_of(site), Tally())
    else:
        found.warning = fallback_in(caught)
    return found


def _step(engine: KernelEngine, actions: Any, seed: int) -> None:
    if not engine.is_ready:
        engine.reset(seed, None, None)
    engine.step(actions)
    is_manual = engine.settings.autoreset_mode is AutoresetMode.DISABLED
    if is_manual and (ended := engine.recompiler.kernel.ended()).any():
        engine.reset(None, ended, None)


def fallback_in(caught: list[warnings.WarningMessage]) -> str:
    """The reason that the last `FallbackWarning` gave."""
    said = [str(x.message) for x in caught if x.category is FallbackWarning]
    return said[-1].partition(" mode. ")[2] if said else ""


def _line_of(site: FaultSite) -> tuple[Location | None, str]:
    told = site.at_users_line()
    reason = told.reason[:1].upper() + told.reason[1:]
    if told.fix == OPT_IN:
        reason = f"Compiling it needs an opt-in: {told.reason.removeprefix('In a kernel, ')}"
    elif told.fix not in ("", SEE_FUNCTIONS):
        reason += f". {told.fix}"
    return (told.stack[-1] if told.stack else None), reason
