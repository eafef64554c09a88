"""The "sync" engine: a plain loop over Python envs in this process."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_differing_spaces

from vecgpu.batch import Batch, Fields, Mask, per_copy
from vecgpu.engine import Engine, Settings, check_none_ended
from vecgpu.errors import blame_copy
from vecgpu.pool.recorder import Recorder, batch_over, one_number
from vecgpu.recipe import Env, Recipe
from vecgpu.seeds import Seeds, seed_of, selected

_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})


class SyncEngine(Engine):
    mode = "sync"

    def __init__(self, recipe: Recipe, settings: Settings) -> None:
        count = settings.num_envs
        self._envs = recipe.all_instances(count)
        single, batched = observation_spaces(self._envs, settings.observation_mode)
        super().__init__(settings, single, self._envs[0].action_space, self._envs[0])
        self.batched_observation_space = batched

        self._ended = np.zeros(count, bool)
        self._current = Recorder(single, count)
        self._is_same_step = settings.autoreset_mode is AutoresetMode.SAME_STEP
        self._final = Recorder(single, count if self._is_same_step else 0)
        self._batch = batch_over(self._current, self._final, settings)

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        self.is_ready = False
        indices = selected(mask, len(self._envs))
        self._current.infos.clear()
        reset_each(self._current, [(index, self._envs[index]) for index in indices], seeds, options)
        self._ended[indices] = False
        self.is_ready = True
        return self._batch.without_final()

    def step(self, actions: Any) -> Batch:
        if self.settings.autoreset_mode is AutoresetMode.DISABLED:
            check_none_ended(self._ended)
        leaves = self.actions.checked(self.actions.shaped(actions), lambda: self._ended)
        self.is_ready = False
        batch = self._batch
        self._current.infos.clear()
        if batch.final:
            self._final.clear()
        outcomes = self._step_each(per_copy(self.action_space, leaves, len(self._envs)))
        batch.rewards[:], batch.terminations[:], batch.truncations[:] = zip(*outcomes, strict=True)
        ended = batch.final.mask if batch.final else self._ended
        np.logical_or(batch.terminations, batch.truncations, out=ended)
        self.is_ready = True
        return batch

    def _step_each(self, actions: Iterable[Any]) -> list[tuple[Any, Any, Any]]:
        record, is_same_step = self._current.record, self._is_same_step
        outcomes: list[tuple[Any, Any, Any]] = []
        try:
            for env, action, has_ended in zip(
                self._envs, actions, self._ended.tolist(), strict=True
            ):
                index = len(outcomes)
                if has_ended:
                    record(index, *_reset(env))
                    outcomes.append((0.0, False, False))
                    continue
                observation, reward, terminated, truncated, info = env.step(action)
                if not _PLAIN_NUMBERS.issuperset((type(reward), type(terminated), type(truncated))):
                    reward = float(one_number(reward, "reward"))
                    terminated = terminated is not None and one_number(
                        terminated, "terminated flag"
                    )
                    truncated = truncated is not None and one_number(truncated, "truncated flag")
                if is_same_step and (terminated or truncated):
                    self._final.record(index, observation, info)
                    observation, info = _reset(env)
                record(index, observation, info)
                outcomes.append((reward, terminated, truncated))
        except Exception as error:
            blame_copy(error, len(outcomes))
            raise
        return outcomes

    def info_fields(self) -> Fields:
        return {**self._final.infos.fields, **self._batch.info}

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return call_each(enumerate(self._envs), name, args, kwargs)

    def set_attr(self, name: str, values: list[Any]) -> None:
        for_each(
            enumerate(self._envs), lambda index, env: env.set_wrapper_attr(name, values[index])
        )

    def close(self) -> None:
        failures = []
        for env in self._envs:
            try:
                env.close()
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]


def for_each(envs: Iterable[tuple[int, Env]], action: Callable[[int, Env], Any]) -> tuple[Any, ...]:
    results = []
    for index, env in envs:
        try:
            results.append(action(index, env))
        except Exception as error:
            blame_copy(error, index)
            raise
    return tuple(results)


def call_each(
    envs: Iterable[tuple[int, Env]], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    def call(index: int, env: Env) -> Any:
        found = env.get_wrapper_attr(name)
        return found(*args, **kwargs) if callable(found) else found

    return for_each(envs, call)


def reset_each(
    recorder: Recorder,
    envs: Iterable[tuple[int, Env]],
    seeds: Seeds,
    options: dict[str, Any] | None,
) -> None:
    def reset(index: int, env: Env) -> None:
        recorder.record(index, *_reset(env, seed=seed_of(seeds, index), options=options))

    for_each(envs, reset)


def _reset(env: Env, **kwargs: Any) -> tuple[Any, Any]:
    result = env.reset(**kwargs)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"reset must return (observation, info), not {type(result).__name__}")
    return result[0], result[1]


def observation_spaces(envs: list[Env], mode: Any) -> tuple[Space[Any], Space[Any] | None]:
    """The single space, and the batched one unless it is just the single one repeated."""
    single, batched = envs[0].observation_space, None
    if isinstance(mode, tuple) and len(mode) == 2 and all(isinstance(x, Space) for x in mode):
        batched, single = mode
    elif mode == "different":
        batched = batch_differing_spaces([env.observation_space for env in envs])
    elif mode != "same":
        raise ValueError(
            'observation_mode must be "same", "different" or (batched space, single space), '
            f"not {mode!r}"
        )
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise ValueError(
            "Several copies are one env object. A factory must return a new env each time."
        )
    for index, env in enumerate(envs):
        space = env.observation_space
        if not (space == single if batched is None else is_space_dtype_shape_equiv(space, single)):
            raise RuntimeError(
                f"Copy {index} observes {space}, not {single}. If only the bounds differ, pass "
                'vector_kwargs={"observation_mode": "different"}.'
            )
        if env.action_space != envs[0].action_space:
            raise RuntimeError(
                f"Copy {index} acts in {env.action_space}, not {envs[0].action_space}"
            )
    return single, batched
