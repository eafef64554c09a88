"""`vecgpu check` and `vecgpu source`."""

from __future__ import annotations

import math
import traceback

from vecgpu.api import checking
from vecgpu.cli.target import Target
from vecgpu.cli.timing import best_times, rate, stepper, times
from vecgpu.core.batch import leaves_of
from vecgpu.kernel.backend.source import generate
from vecgpu.kernel.compare import quietly

# A Python env's speed hardly depends on the number of copies, and a kernel's does.
PYTHON_COPIES = 8
MOST_COPIES = 4096
MOST_OBSERVED = 16 << 20


def check(target: Target) -> int:
    with target.make_for_timing(PYTHON_COPIES, "sync") as python:
        report = checking.check(target.id, **target.keywords)
        print(report, flush=True)
        if not report.ok:
            return 1
        observed = sum(math.prod(leaf.shape) for leaf in leaves_of(python.single_observation_space))
        fitting = MOST_OBSERVED * PYTHON_COPIES // max(1, observed * python.num_envs)
        count = max(PYTHON_COPIES, min(MOST_COPIES, fitting))
        mode = None if report._is_kernel_by_default else "kernel"
        try:
            with quietly(), target.make_for_timing(count, mode) as kernel:
                seconds = best_times([stepper(kernel), stepper(python)], turns=3)
        except Exception as error:  # so many steps reach what the comparison did not
            said = "".join(traceback.format_exception_only(error)).strip()
            print(f"\nIt could not be timed, as a longer run with random actions raised:\n{said}")
            return 0
    ours, theirs = count / seconds[0], PYTHON_COPIES / seconds[1]
    how = ' in "kernel" mode' if mode else ""
    print(
        f"\nWith {count:,} copies{how} it takes {rate(ours)} steps a second, "
        f"{times(ours / theirs)} Python's {rate(theirs)}."
    )
    return 0


def source(target: Target, cuda: bool, is_whole: bool) -> int:
    with target.make(1, "kernel") as envs:
        kernel = checking.kernel_engine_of(envs).recompiler.kernel
    generated = generate(kernel.program, kernel.settings.precision, cuda, is_annotated=True)
    for column, name in generated.names.items():
        print(f"// {name}: {column.dtype}{list(column.shape)}, {column.key!a}")
    print(generated.text if is_whole else generated.own_text)
    return 0
