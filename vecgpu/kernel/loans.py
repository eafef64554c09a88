"""What `get_attr` and `call` hand out may be part of an env, and the caller may change it.

A loan is a function to run before the vector env is next used. It takes in such changes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from vecgpu.kernel import transfer
from vecgpu.kernel.clones import clone
from vecgpu.kernel.copies import Copies
from vecgpu.kernel.objects import equal, held_by, mutables_in
from vecgpu.kernel.upkeep import Upkeep
from vecgpu.layers import layers
from vecgpu.recipe import Env

Loan = Callable[[], None]


def of_values(values: list[Any], write_back: Callable[[], None]) -> Loan | None:
    """For state that was read from the kernel. Its arrays are read-only, unlike its lists."""
    if not any(isinstance(value, list | dict | set | deque) for value in values):
        return None
    before = clone(values, {})
    return lambda: None if equal(before, values) else write_back()


def of_instances(
    results: Sequence[Any], instances: transfer.Instances, copies: Copies, upkeep: Upkeep
) -> Loan | None:
    """For the results of Python code that ran on up-to-date instances."""
    envs = list(instances.values())
    if not any(_leads_into(x, env, copies) for x, env in zip(results, envs, strict=True)):
        return None
    names = transfer.attribute_names(upkeep.machine)

    def state() -> list[Any]:
        values = [list(map(transfer.directory(upkeep.machine, env).get, names)) for env in envs]
        return [values, [*transfer.episode_rows(envs).values()], copies.time_limit()]

    before = clone(state(), dict(copies.shared))

    def settle() -> None:
        try:
            if upkeep.has_changed_constants(envs) or not equal(before, state()):
                upkeep.scatter(instances)
        except BaseException:
            upkeep.restore_constants(envs)
            raise

    return settle


def _leads_into(result: Any, env: Env, copies: Copies) -> bool:
    if any(result is layer for layer in layers(env)):
        return True
    lent = {id(x) for x in mutables_in(result) if not copies.is_shared(x)}
    if isinstance(result, np.ndarray) and result.base is not None:
        lent.add(id(result.base))
    lent |= {id(result)} if isinstance(result, gymnasium.Env) else set()
    return bool(lent) and not lent.isdisjoint(map(id, held_by([env], ends=copies.shared)))
