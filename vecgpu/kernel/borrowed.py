"""After `self.goal = self.home`, Python has one object with two names, and a kernel has two.

A change in place to the first then goes unseen under the second until the env assigns it again.
The kernel cannot tell which copies are affected, so that is a warning.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from vecgpu.compiler import residents
from vecgpu.compiler.program import Program
from vecgpu.compiler.records import is_record
from vecgpu.compiler.watches import Watch
from vecgpu.kernel.clones import clone
from vecgpu.kernel.objects import equal, mutables_in
from vecgpu.recipe import Env


def check_watches(program: Program, changed: Iterable[Watch]) -> None:
    for watch in changed:
        if id(watch.holder) in program.borrowed:
            _warn(watch.description)


@contextmanager
def checking_constants(program: Program, env: Env) -> Iterator[None]:
    """Around Python code that runs on an instance."""
    constants = program.outside.constants if program.borrowed else {}
    held = {
        name: residents.get(env, name)
        for name, value in constants.items()
        if any(id(part) in program.borrowed for part in mutables_in(value))
        and not any(map(is_record, mutables_in(value)))  # whose fields have names of their own
    }
    before = clone(held, {})
    yield
    for name, value in held.items():
        if not equal(before[name], value):
            _warn(f"`self.{name}`")


def _warn(changed: str) -> None:
    warnings.warn(
        f"There was a change in place to {changed}, and the env keeps it under a second name. In "
        "a kernel, that name has the old value until the env assigns it again. Read it under its "
        'first name, or pass vectorization_mode="sync".',
        stacklevel=2,
    )
