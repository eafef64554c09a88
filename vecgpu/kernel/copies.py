"""The Python instances behind a kernel's copies.

If the constructor is known to be deterministic, one instance stands for all, and a copy gets its
own only when Python code has to run on it. Otherwise each copy is constructed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import gymnasium
from gymnasium import wrappers

from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.program import location_of
from vecgpu.compiler.values import MISSING
from vecgpu.errors import CompileError
from vecgpu.kernel.machine import NO_TIME_LIMIT
from vecgpu.kernel.objects import (
    attributes_of,
    clone_env,
    equal,
    layers,
    mutables_in,
    owner_of_memory,
)
from vecgpu.kernel.reach import Reach
from vecgpu.legacy import OldStyleEnv
from vecgpu.recipe import Env, Recipe, load

# What these do, the kernel's episode logic does.
_BUILT_IN_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


class Copies:
    def __init__(self, recipe: Recipe, num_envs: int) -> None:
        self.num_envs = num_envs
        self.shared: dict[int, Any] = {}
        # Stands for every copy that is not in `own`.
        self.template: Env | None = None
        self.own: dict[int, Env] = {}
        self._spare: list[Env] = []

        if recipe.spec is not None and recipe.spec.entry_point is None:
            raise CompileError(
                f"{recipe.spec.id} has only a vector entry point, and no env to compile. "
                'Pass vectorization_mode="vector_entry_point" to run that.'
            )
        first = recipe.instances(1)[0]
        check_compilable(first)
        if len(recipe.factories) <= 1 and num_envs > 2 and _is_deterministic(recipe):
            self.template, *self._spare = recipe.instances(2)
        else:
            self.own = dict(enumerate(recipe.all_instances(num_envs)))
        for env in recipe.built:
            check_compilable(env)
            if type(env.unwrapped) is not type(first.unwrapped):
                raise refusal(first.unwrapped, "The copies are of different classes")
        self.shared = _reach(recipe).objects
        held = [{id(x): x for x in _memory_in(env.unwrapped)} for env in recipe.built[:2]]
        if len(held) == 2:
            self.shared |= {key: held[0][key] for key in held[0].keys() & held[1].keys()}

    @property
    def distinct(self) -> list[Env]:
        return [*([self.template] if self.template is not None else []), *self.own.values()]

    @property
    def env(self) -> Env:
        first = self.template if self.template is not None else self.own[0]
        return first.unwrapped

    def instance(self, index: int) -> Env:
        """A copy's own instance. Its state is out of date until it is gathered."""
        if index not in self.own:
            assert self.template is not None
            self.own[index] = clone_env(self.template, self.shared)
            if len(self.own) == self.num_envs:
                self._spare.append(self.template)
                self.template = None
        return self.own[index]

    def sample(self, count: int) -> list[Env]:
        """Throw-away clones of some copies."""
        distinct = self.distinct
        step = max(1, len(distinct) // count)
        return [clone_env(distinct[at * step % len(distinct)], self.shared) for at in range(count)]

    def share(self, things: Iterable[Any]) -> None:
        """Note objects that the caller has handed in, and may change later."""
        for thing in mutables_in(*things):
            self.shared |= {id(x): x for x in (thing, owner_of_memory(thing))}

    def values(self, name: str) -> list[Any]:
        return [vars(env.unwrapped).get(name, MISSING) for env in self.distinct]

    def differs(self, name: str) -> bool:
        first, *others = self.values(name)
        return not all(other is first or equal(first, other) for other in others)

    def is_shared(self, thing: object) -> bool:
        return id(thing) in self.shared or id(owner_of_memory(thing)) in self.shared

    def has_alias(self, name: str) -> bool:
        return any(name in self.aliased_names(env, [name]) for env in self.distinct)

    def aliased_names(self, env: Env, names: Iterable[str]) -> set[str]:
        fields = vars(env.unwrapped)
        held = {
            name: [id(owner_of_memory(x)) for x in mutables_in(fields.get(name))] for name in names
        }
        if not any(held.values()):
            return set()
        references = Counter(map(id, _memory_in(env.unwrapped)))
        return {
            n
            for n, keys in held.items()
            if any(references[k] > 1 or k in self.shared for k in keys)
        }

    def time_limit(self) -> int:
        limits = set(map(time_limit_of, self.distinct))
        if len(limits) > 1:
            raise refusal(self.env, "The copies have different time limits")
        return limits.pop()

    def close(self) -> None:
        for env in [*self.distinct, *self._spare]:
            env.close()


def time_limits_in(env: Env) -> list[wrappers.TimeLimit[Any, Any]]:
    return [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]


def time_limit_of(env: Env) -> int:
    return min((layer._max_episode_steps for layer in time_limits_in(env)), default=NO_TIME_LIMIT)


def refusal(env: Env, reason: str, fix: str = "", function: Any = None) -> CompileError:
    where = location_of(function or type(env).__init__) or location_of(type(env).step)
    return CompileError(Refusal(reason, fix, where).explain(type(env.unwrapped).__name__))


def check_compilable(env: Env) -> None:
    if isinstance(env.unwrapped, OldStyleEnv):
        reason = "Kernels need Gymnasium's API, with `reset(seed, options)` and a five-value `step`"
        old = type(env.unwrapped.old)
        raise CompileError(Refusal(reason, stack=location_of(old.step)).explain(old.__name__))
    if env.render_mode == "human":
        reason = 'With render_mode="human" it draws a window at every step'
        raise refusal(
            env.unwrapped,
            reason,
            'Use render_mode="rgb_array" and call `render`',
            type(env.unwrapped).render,
        )
    for layer in layers(env)[:-1]:
        if type(layer) not in _BUILT_IN_WRAPPERS:
            reason = f"Kernels do not include wrappers such as `{type(layer).__name__}`"
            raise refusal(layer, reason, "Wrap the vector env instead")


def _memory_in(env: Env) -> list[Any]:
    return [owner_of_memory(thing) for thing in mutables_in(*attributes_of(env).values())]


def _reach(recipe: Recipe) -> Reach:
    reach = Reach()
    reach.add(type(env.unwrapped) for env in recipe.built)
    # What a factory hands to `gymnasium.make` is in the spec of the env that it returned.
    spec = recipe.built[0].unwrapped.spec
    made = [load(spec.entry_point)] if spec and spec.entry_point else []
    roots = [*recipe.creators, *made, *recipe.kwargs.values(), *recipe.wrappers]
    reach.add(roots, allowed=[gymnasium.make, *_BUILT_IN_WRAPPERS])
    return reach


def _is_deterministic(recipe: Recipe) -> bool:
    reach = _reach(recipe)
    if not reach.is_understood:
        return False
    before = reach.snapshot()
    first, second = (env.unwrapped for env in recipe.instances(2))
    fields = [attributes_of(env) for env in (first, second)]
    return (
        reach.is_unchanged(before)
        and first is not second
        and type(first) is type(second)
        and equal(fields[0], fields[1])
    )
