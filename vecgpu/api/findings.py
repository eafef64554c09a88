"""What `check` finds out about an env, by default and in "kernel" mode, and its text."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from typing import Any

from vecgpu.agents.kernels import JointEngine, WorldsKernel, trial_size
from vecgpu.api.checking import kernel_engine_of
from vecgpu.api.python_share import Measurement, fallback_in, measure
from vecgpu.compiler.tracing.captures import OPT_IN
from vecgpu.compiler.values.survey import listing_every_line
from vecgpu.errors import RUN_AS_PYTHON, CompileError, FallbackWarning
from vecgpu.factory.layers import users_env
from vecgpu.kernel.compare import COPIES
from vecgpu.kernel.engine import KernelEngine

# With fewer, a step's fixed cost would hide the share of the lines that run in Python.
MEASURED_COPIES = 64
_KERNEL_MODE = 'With vectorization_mode="kernel"'

# `make_vec` or `make_parallel_vec`, with the env and its arguments.
Make = Callable[..., Any]


@dataclass
class Finding:
    """What one mode does with an env."""

    mode: str
    name: str = "The env"
    # Why it is not a kernel, or does not stay one.
    problems: list[str] = field(default_factory=list)
    # How the comparison with Python went, if there was a kernel to compare.
    verdict: str = ""
    differs: bool = False
    notes: list[str] = field(default_factory=list)
    run: Measurement | None = None

    @property
    def is_kernel(self) -> bool:
        return self.mode == "kernel"

    def comparison(self) -> str:
        return _listed(f"{self.name} compiles, and {self.verdict}.", self.notes)


def report_on(
    make: Make, count: int | None, mode: str | None, steps: int
) -> tuple[bool, str, bool]:
    """Whether the env passes, the text, and whether the default mode gives a kernel."""
    if mode == "kernel":
        strict = _in_kernel_mode(make, count or COPIES, steps)
        text = strict.comparison() if strict.is_kernel else "\n\n".join(strict.problems)
        return strict.is_kernel and not strict.differs, text, False
    default = _by_default(make, count or MEASURED_COPIES, steps)
    strict = _in_kernel_mode(make, count or COPIES, steps, default)
    parts = [*_about_default(default), *_about_kernel_mode(strict, default)]
    is_ok = (default.is_kernel or strict.is_kernel) and not (default.differs or strict.differs)
    return is_ok, "\n\n".join(parts), default.is_kernel


def _by_default(make: Make, count: int, steps: int) -> Finding:
    with warnings.catch_warnings(record=True) as caught, listing_every_line():
        warnings.simplefilter("always", FallbackWarning)
        envs = make(num_envs=count)
    with closing(envs):
        # An env without spaces comes as Gymnasium's own vector env.
        found = Finding(getattr(envs, "vectorization_mode", "vector_entry_point"))
        if not found.is_kernel:
            found.problems = fallback_in(caught).split("\n\n")
            return found
        engine = kernel_engine_of(envs)
        with listing_every_line():
            found.run = measure(engine, steps)
        found.mode, found.name = engine.mode, _name_in(engine)
        if found.is_kernel:
            _compare(found, envs, steps)
        else:
            found.problems = found.run.warning.split("\n\n")
    return found


def _in_kernel_mode(make: Make, count: int, steps: int, default: Finding | None = None) -> Finding:
    # Looking for more lines is slow, and only of use if the default mode has not listed them.
    is_listed = default and (default.run or any(OPT_IN not in x for x in default.problems))
    try:
        with nullcontext() if is_listed else listing_every_line():
            envs = make(num_envs=count, vectorization_mode="kernel")
    except CompileError as error:
        return Finding("none", problems=str(error).split("\n\n"))
    with envs:
        found = Finding("kernel")
        _compare(found, envs, steps, default)
    return found


def _compare(found: Finding, envs: Any, steps: int, earlier: Finding | None = None) -> None:
    engine = kernel_engine_of(envs)
    program = engine.recompiler.kernel.program
    found.name, found.notes = _name_in(engine), list(program.notes)
    is_all_compiled = earlier and earlier.run and earlier.verdict and not earlier.run.lines
    if earlier and is_all_compiled and earlier.notes == found.notes:  # it is the same code
        found.verdict, found.differs = earlier.verdict, earlier.differs
        return
    difference = engine.recompiler.compare(program, engine.settings, steps, time_limit=steps // 2)
    problem, copies = difference and f"differs from Python {difference}", COPIES
    if isinstance(engine, WorldsKernel):
        copies, steps = trial_size(len(envs.possible_agents), steps)
    if isinstance(engine, JointEngine):
        problem = problem or engine.order_dependence(steps)
    found.differs = bool(problem)
    found.verdict = problem or f"matches Python for {steps} steps of {_copies(copies)}"


def _about_default(found: Finding) -> list[str]:
    run, count = found.run, len(found.run.lines) if found.run else 0
    if not found.is_kernel:
        when = "after starting as a kernel, " if run and count else ""
        parts = [f'By default, {when}this env runs as Python, in "{found.mode}" mode.']
        parts += map(_without_way_out, found.problems)
    elif count:
        lines = "1 line that runs" if count == 1 else f"{count} lines that run"
        parts = [f"By default, this env runs as a kernel, with {lines} in Python."]
    else:
        parts = ["By default, this env runs as a kernel."]
    if run and count:
        parts.append(f"In {run.steps} steps of {_copies(run.copies)} with random actions:\n{run}")
    if run and run.error:
        parts.append(f"Random actions made the env raise, and it was reset:\n  {run.error}")
    if found.verdict:
        parts.append(found.comparison())
    return parts


def _about_kernel_mode(strict: Finding, default: Finding) -> list[str]:
    if not strict.is_kernel:
        told = [*default.problems, str(default.run or "")]
        new = [x for x in strict.problems if not _is_in(x, told)]
        verdict = "does not compile" + ("" if default.is_kernel else " either")
        return [f"{_KERNEL_MODE}, it {verdict}{':' if new else '.'}", *map(_without_way_out, new)]
    changes = [note for note in strict.notes if note not in default.notes]
    if strict.verdict != default.verdict:
        return [_listed(f"{_KERNEL_MODE}, {strict.name} compiles, and {strict.verdict}.", changes)]
    if default.run and default.run.lines:
        return [
            _listed(f"{_KERNEL_MODE}, no line runs in Python, and a fault is an error.", changes)
        ]
    return [_listed(f"{_KERNEL_MODE}, it changes in these ways:", changes)] if changes else []


def _is_in(problem: str, texts: list[str]) -> bool:
    """Whether its line has been named already."""
    places = [line for line in problem.splitlines() if line.startswith('  File "')]
    return any((f"{places[-1]}\n" if places else problem) in text for text in texts)


def _without_way_out(problem: str) -> str:
    """The report has just said that Python runs it."""
    return problem.replace(f", or {RUN_AS_PYTHON}", "").replace(f" P{RUN_AS_PYTHON[1:]}.", "")


def _listed(heading: str, items: list[str]) -> str:
    return "\n".join([heading, *(f"  {item}" for item in items)])


def _name_in(engine: KernelEngine) -> str:
    return type(users_env(engine.recompiler.kernel.program.env)).__name__


def _copies(count: int) -> str:
    return "1 copy" if count == 1 else f"{count:,} copies"
