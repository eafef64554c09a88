"""Finds a phase of a `MultiAgentEnv` whose result depends on the order of its agents."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from vecgpu.compiler.env.program import location_of
from vecgpu.core.batch import Mask
from vecgpu.factory.env_factory import Env
from vecgpu.kernel.backend import rows

# Each phase, by the first of its methods.
PHASES = {
    "act": "`act`",
    "react": "`react`",
    "terminated": "`terminated` and `rejoins`",
    "observe": "`observe`, `reward` and `info`",
}


def order_dependence(new_env: Callable[[], Env], steps: int) -> str | None:
    """Steps a joint env beside another whose agents are shuffled, and explains a difference."""
    culprits = list(PHASES)
    found = _first_difference(new_env(), new_env(), steps, culprits)
    if found is None:
        return None
    for name in PHASES:
        if alone := _first_difference(new_env(), new_env(), steps, [name]):
            culprits, found = [name], alone
            break
    where = location_of(getattr(type(new_env().unwrapped), culprits[0]))
    lines = [
        f"depends on the order of its agents in {', '.join(PHASES[name] for name in culprits)}",
        *map(str, where),
        f"With them shuffled, {found}. In one phase, let an agent write only its own rows, and "
        "read nothing that others write. Draw numbers and settle conflicts in `step_world`",
    ]
    return "\n".join(lines)


def _first_difference(plain: Env, shuffled: Env, steps: int, phases: list[str]) -> str | None:
    world: Any = plain.unwrapped
    shuffler = np.random.default_rng(0)

    def in_order(phase: str, chosen: Mask) -> list[int]:
        agents = np.flatnonzero(chosen)
        if phase in phases:
            # Reversing swaps every pair.
            agents = agents[::-1] if world.cycles % 2 else shuffler.permutation(agents)
        return list(map(int, agents))

    vars(shuffled.unwrapped)["_vg_in_order"] = in_order
    actions, is_running = copy.deepcopy(plain.action_space), False
    actions.seed(0)

    def attempt(env: Env, step: int, action: Any) -> Any:
        try:
            return env.step(action) if is_running else env.reset(seed=step)
        except Exception:
            return None

    for step in range(steps):
        action = actions.sample()
        results = [attempt(env, step, action) for env in (plain, shuffled)]
        if results.count(None) == 1:
            return f"only one order raises at step {step}"
        for name, one, other in _named(world, shuffled.unwrapped, *results) if results[0] else ():
            if not _is_close(one, other):
                return f"{name} differs at step {step}"
        is_running = results[0] is not None and world.alive.any()
    return None


def _named(one: Env, other: Env, *results: Any) -> Iterable[tuple[str, Any, Any]]:
    for name in sorted(vars(one).keys() & vars(other).keys()):
        if isinstance(vars(one)[name], np.ndarray | np.generic | int | float):
            yield f"`self.{name}`", vars(one)[name], vars(other)[name]
    names = {rows.REWARDS: "a reward", **dict.fromkeys(range(1, rows.OBSERVED), "who is in")}
    for at, pair in enumerate(zip(results[0][0], results[1][0], strict=True)):
        yield names.get(at, "an observation"), *pair
    yield "an info", results[0][-1], results[1][-1]


def _is_close(one: Any, other: Any) -> bool:
    """A sum may round differently in another order."""
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(_is_close(one[key], other[key]) for key in one)
    return np.shape(one) == np.shape(other) and np.allclose(one, other, 1e-6, 1e-9, equal_nan=True)
