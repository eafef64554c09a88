"""`check`: a kernel against the plain Python env."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from vecgpu.errors import CompileError
from vecgpu.make import make_vec

STEPS = 600


@dataclass(frozen=True)
class Report:
    """`ok` says whether the env compiles and matches Python. `str` gives the details."""

    ok: bool
    _text: str

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __bool__(self) -> bool:
        return self.ok


def check(id: Any, **kwargs: Any) -> Report:
    """Compile an env, and step the kernel beside Python with the same seeds and random actions.

    Takes what `make_vec` takes. The report shows why the env does not compile or the first
    difference, and lists what the kernel drops or does in another way.
    """
    # Imported here, so that workers start without the compiler.
    from vecgpu.kernel.compare import COPIES
    from vecgpu.kernel.engine import KernelEngine

    count = len(id) if isinstance(id, list | tuple) else COPIES
    if kwargs.get("vectorization_mode", "kernel") != "kernel":
        raise ValueError("check compares a kernel with Python, so it takes no vectorization_mode")
    try:
        envs = make_vec(id, **{"num_envs": count, **kwargs, "vectorization_mode": "kernel"})
    except CompileError as error:
        return Report(False, str(error))
    with envs:
        engine = envs._engine
        assert isinstance(engine, KernelEngine)
        program = engine.upkeep.machine.program
        difference = engine.upkeep.compare(program, engine.settings, STEPS, time_limit=STEPS // 2)
    name = type(program.outside.env).__name__
    verdict = (
        f"differs from Python {difference}"
        if difference
        else f"matches Python for {STEPS} steps of {COPIES} copies"
    )
    notes = [f"  {note}" for note in program.outside.notes]
    return Report(not difference, "\n".join([f"{name} compiles, and {verdict}.", *notes]))
