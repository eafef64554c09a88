"""`check`: a kernel against the plain Python env."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import gymnasium

from vecgpu.api.make import make_vec
from vecgpu.api.options import keywords_for_env
from vecgpu.errors import HasAgentsError
from vecgpu.factory.env_factory import env_factory_for
from vecgpu.vector.vec_env import VecEnv

if TYPE_CHECKING:
    from vecgpu.kernel.engine import KernelEngine

STEPS = 600


@dataclass(frozen=True)
class Report:
    """`ok` says whether the env can run as a kernel and matches Python. `str` gives the details."""

    ok: bool
    _text: str
    _is_kernel_by_default: bool

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __bool__(self) -> bool:
        return self.ok


def maker_for(id: Any, **kwargs: Any) -> Callable[..., Any]:
    """`make_parallel_vec` for an env with many agents, otherwise `make_vec`. It may build one."""
    # Imported here, so that `import vecgpu` stays quick.
    import pettingzoo
    from pettingzoo.env_registry.exceptions import NamespaceNotFound, PettingZooRegistryError

    from vecgpu.api.make_parallel import make_parallel_vec, world_factory_for

    def by_an_instance() -> Callable[..., Any]:
        factory = env_factory_for(id, keywords_for_env(kwargs))
        factory.wrappers = kwargs.get("wrappers") or ()
        try:
            factory.instances(0 if factory.is_array_env else 1)
        except Exception as error:  # any other comes again from `make_vec`
            return make_parallel_vec if isinstance(error, HasAgentsError) else make_vec
        factory.close()
        return make_vec

    first = id[0] if isinstance(id, list | tuple) and id else id
    if isinstance(first, str):
        with suppress(gymnasium.error.Error):
            return by_an_instance()
        # A misspelt name within one of PettingZoo's namespaces gets PettingZoo's error.
        with suppress(NamespaceNotFound if "/" in first else PettingZooRegistryError):
            world_factory_for(first, {})
            return make_parallel_vec
        return make_vec
    kinds = pettingzoo.EnvSpec, pettingzoo.ParallelEnv, pettingzoo.AECEnv
    is_pettingzoos = issubclass(first if isinstance(first, type) else type(first), kinds)
    return make_parallel_vec if is_pettingzoos else by_an_instance()


def check(id: Any, **kwargs: Any) -> Report:
    """Say how `make_vec` will run an env, and step its kernel beside Python with random actions.

    Takes what `make_vec` or `make_parallel_vec` takes. The report lists each line that runs in
    Python with its share of the time, the first difference, and what "kernel" mode would change.
    A `MultiAgentEnv` also fails if its results depend on the order of its agents.
    """
    # Imported here, so that workers start without the compiler.
    from vecgpu.api.findings import report_on
    from vecgpu.kernel.host.streams import rewinding_all_of
    from vecgpu.kernel.host.trace_cache import afresh

    mode = kwargs.pop("vectorization_mode", None)
    if mode not in (None, "kernel"):
        raise ValueError(f"check compares a kernel with Python, so its mode cannot be {mode!r}")
    # Constructors, and the lines that run in Python, may draw from the caller's generators.
    factories = id if isinstance(id, list | tuple) else [id]
    with rewinding_all_of(*factories, *kwargs.values()), afresh():
        make = partial(maker_for(id, **kwargs), id, **kwargs)
        count = len(id) if isinstance(id, list | tuple) else kwargs.get("num_envs")
        return Report(*report_on(make, count, mode, STEPS))


def kernel_engine_of(envs: Any) -> KernelEngine:
    """The engine behind a `VecEnv` or a `ParallelVecEnv` in "kernel" mode."""
    engine = envs._engine if isinstance(envs, VecEnv) else envs._engine.joint
    return cast("KernelEngine", engine)
