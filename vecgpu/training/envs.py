"""The vector env that `train` and `evaluate` step, and the random state around it."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from vecgpu.api.make import make_vec
from vecgpu.api.options import check_unambiguous
from vecgpu.errors import HasAgentsError
from vecgpu.factory.env_factory import EnvFactory, env_factory_for
from vecgpu.training.masks import with_masks_in_info
from vecgpu.vector.vec_env import VecEnv

if TYPE_CHECKING:
    from vecgpu.agents.parallel_vec_env import ParallelVecEnv

_CHOSEN_HERE = ("autoreset_mode", "copy", "output", "info_space", "vector_kwargs")


def factory_for(id: Any, keywords: dict[str, Any], ours: set[str]) -> EnvFactory:
    """Checks the keywords. `ours` are those that the caller's own parameters have taken."""
    for name in keywords.keys() & _CHOSEN_HERE:
        raise TypeError(f"Leave out `{name}`: train and evaluate choose how they step the env")
    try:
        factory = env_factory_for(id, {})
    except HasAgentsError:
        # Imported here, so that training one agent starts without PettingZoo.
        from vecgpu.api.make_parallel import world_factory_for

        factory = world_factory_for(id, {})
    check_unambiguous(ours.difference(keywords.get("env_kwargs") or ()), factory)
    return factory


def make_envs(
    id: Any, factory: EnvFactory, count: int, keywords: dict[str, Any]
) -> VecEnv | ParallelVecEnv:
    keywords = keywords | {"copy": False, "autoreset_mode": "NextStep"}
    is_batched = factory.is_array_env or not factory.creators
    wrappers = keywords.get("wrappers") or []
    if not is_batched and keywords.get("vectorization_mode") != "vector_entry_point":
        # `make_vec` says what is wrong with one wrapper in place of a list.
        wrappers = wrappers if callable(wrappers) else [*wrappers, with_masks_in_info]
    for_one: dict[str, Any] = keywords | {"wrappers": wrappers}
    # What a factory returns shows only when it is called.
    with suppress(HasAgentsError):
        return make_vec(id, count, **for_one)
    from vecgpu.api.make_parallel import make_parallel_vec

    return make_parallel_vec(id, count, **keywords)


def check_one_agent(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise TypeError(
                f"`{name}` is for many agents, and this env has one. If it is the env's own "
                f'argument, pass env_kwargs={{"{name}": ...}}.'
            )


def global_rng_states() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def set_global_rng_states(states: tuple[Any, Any]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])


@contextmanager
def seeded_globally(rng: np.random.Generator) -> Iterator[None]:
    """Many envs draw from the global generators. The caller gets them back as they were."""
    states = global_rng_states()
    try:
        random.seed(int(rng.integers(2**32)))
        np.random.seed(rng.integers(2**32))
        yield
    finally:
        set_global_rng_states(states)
