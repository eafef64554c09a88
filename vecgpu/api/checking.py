"""`check`: a kernel against the plain Python env."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import gymnasium

from vecgpu.api.make import make_vec
from vecgpu.api.options import keywords_for_env
from vecgpu.errors import CompileError
from vecgpu.factory.env_factory import MAKE_KEYWORDS, env_factory_for
from vecgpu.vector.vec_env import VecEnv

if TYPE_CHECKING:
    from vecgpu.kernel.engine import KernelEngine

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


def maker_for(id: Any, **kwargs: Any) -> Callable[..., Any]:
    """`make_parallel_vec` for a PettingZoo env, otherwise `make_vec`. It may call a factory."""
    # Imported here, so that `import vecgpu` stays quick.
    import pettingzoo
    from pettingzoo.env_registry.exceptions import NamespaceNotFound, PettingZooRegistryError

    from vecgpu.api.make_parallel import make_parallel_vec, world_factory_for

    first = id[0] if isinstance(id, list | tuple) and id else id
    if isinstance(first, str):
        with suppress(gymnasium.error.Error):
            env_factory_for(first, {})
            return make_vec
        # A misspelt name within one of PettingZoo's namespaces gets PettingZoo's error.
        with suppress(NamespaceNotFound if "/" in first else PettingZooRegistryError):
            world_factory_for(first, {})
            return make_parallel_vec
    elif callable(first) and not isinstance(first, type):
        theirs = keywords_for_env(kwargs)
        first = first(**{name: x for name, x in theirs.items() if name not in MAKE_KEYWORDS})
        getattr(first, "close", lambda: None)()
    kinds = pettingzoo.EnvSpec, pettingzoo.ParallelEnv, pettingzoo.AECEnv
    is_pettingzoos = issubclass(first if isinstance(first, type) else type(first), kinds)
    return make_parallel_vec if is_pettingzoos else make_vec


def check(id: Any, **kwargs: Any) -> Report:
    """Compile an env, and step the kernel beside Python with the same seeds and random actions.

    Takes what `make_vec` or `make_parallel_vec` takes. The report shows why the env does not
    compile or the first difference, and lists what the kernel drops or does in another way. A
    `MultiAgentEnv` also fails if its results depend on the order of its agents.
    """
    # Imported here, so that workers start without the compiler.
    from vecgpu.kernel.host.streams import rewinding_all_of
    from vecgpu.kernel.host.trace_cache import afresh

    # Constructors may draw from the caller's generators.
    factories = id if isinstance(id, list | tuple) else [id]
    with rewinding_all_of(*factories, *kwargs.values()), afresh():
        return _check(id, kwargs)


def _check(id: Any, kwargs: dict[str, Any]) -> Report:
    from vecgpu.agents.kernel_engine import JointEngine, trial_size
    from vecgpu.compiler.values.survey import listing_every_line
    from vecgpu.kernel.compare import COPIES

    count = len(id) if isinstance(id, list | tuple) else COPIES
    if kwargs.get("vectorization_mode", "kernel") != "kernel":
        raise ValueError("check compares a kernel with Python, so it takes no vectorization_mode")
    make = maker_for(id, **kwargs)
    try:
        with listing_every_line():
            envs = make(id, **{"num_envs": count, **kwargs, "vectorization_mode": "kernel"})
    except CompileError as error:
        return Report(False, str(error))
    with envs:
        engine = kernel_engine_of(envs)
        program = engine.recompiler.kernel.program
        difference = engine.recompiler.compare(
            program, engine.settings, STEPS, time_limit=STEPS // 2
        )
        problem = difference and f"differs from Python {difference}"
        copies, steps = COPIES, STEPS
        if isinstance(engine, JointEngine):
            copies, steps = trial_size(len(envs.possible_agents), STEPS)
            problem = problem or engine.order_dependence(steps)
    name = type(program.env.unwrapped).__name__
    verdict = (
        problem
        or f"matches Python for {steps} steps of {copies} cop{'y' if copies == 1 else 'ies'}"
    )
    notes = [f"  {note}" for note in program.notes]
    return Report(not problem, "\n".join([f"{name} compiles, and {verdict}.", *notes]))


def kernel_engine_of(envs: Any) -> KernelEngine:
    """The engine behind a `VecEnv` or a `ParallelVecEnv` in "kernel" mode."""
    engine = envs._engine if isinstance(envs, VecEnv) else envs._engine.joint
    return cast("KernelEngine", engine)
