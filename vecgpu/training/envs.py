"""The vector env that `train` and `evaluate` step, and the random state around it."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from vecgpu.api.make import make_vec
from vecgpu.api.options import check_unambiguous
from vecgpu.errors import HasAgentsError
from vecgpu.factory.env_factory import EnvFactory, env_factory_for
from vecgpu.training.masks import with_masks_in_info
from vecgpu.vector.vec_env import VecEnv

_CHOSEN_HERE = ("autoreset_mode", "copy", "output", "info_space", "vector_kwargs")


@contextmanager
def _for_one_agent() -> Iterator[None]:
    try:
        yield
    except HasAgentsError:
        raise HasAgentsError(
            "This is a multi-agent env, and train and evaluate take envs with one agent. "
            "Step it with make_parallel_vec, in your own loop or through an adapter."
        ) from None


@_for_one_agent()
def factory_for(id: Any, keywords: dict[str, Any], ours: set[str]) -> EnvFactory:
    """Checks the keywords. `ours` are those that the caller's own parameters have taken."""
    for name in keywords.keys() & _CHOSEN_HERE:
        raise TypeError(f"Leave out `{name}`: train and evaluate choose how they step the env")
    factory = env_factory_for(id, {})
    check_unambiguous(ours.difference(keywords.get("env_kwargs") or ()), factory)
    return factory


@_for_one_agent()
def make_envs(id: Any, factory: EnvFactory, count: int, keywords: dict[str, Any]) -> VecEnv:
    is_batched = factory.is_array_env or not factory.creators
    wrappers = keywords.get("wrappers") or []
    if not is_batched and keywords.get("vectorization_mode") != "vector_entry_point":
        # `make_vec` says what is wrong with one wrapper in place of a list.
        wrappers = wrappers if callable(wrappers) else [*wrappers, with_masks_in_info]
    keywords = keywords | {"wrappers": wrappers}
    return make_vec(id, count, copy=False, autoreset_mode="NextStep", **keywords)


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
