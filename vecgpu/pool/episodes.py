"""The loop over Python envs, with its three autoreset modes. Every Python engine runs this one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector.utils import batch_differing_spaces

from vecgpu.core.arrays import Placement, one_number
from vecgpu.core.batch import AnyArray, Batch, Mask, per_copy
from vecgpu.core.seeds import Seeds, seed_of
from vecgpu.errors import blame_copy
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.factory.layers import users_env
from vecgpu.factory.legacy import reset_result, step_result, translate_for_wrappers
from vecgpu.pool.recorder import Recorder
from vecgpu.snapshots.envs import load_into
from vecgpu.snapshots.pickled import Pickles
from vecgpu.snapshots.shared import Shared

_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})


class Episodes:
    """Fills `batch`, whose first row is copy `first`.

    Tensors that are on the GPU of `placement` already are left there, in `batch.gpu_rows`.
    """

    def __init__(
        self,
        factory: EnvFactory,
        envs: list[Env],
        observation_space: Space[Any],
        batch: Batch,
        first: int = 0,
        placement: Placement | None = None,
    ) -> None:
        for env in envs:
            translate_for_wrappers(env)
        self._factory, self._envs = factory, envs
        self.shared = factory.once(Shared)
        self._action_space: Any = envs[0].action_space if envs else None
        self._batch = batch
        self._first = first
        self._placement = placement
        self._ended = [False] * len(batch.rewards)
        self._current = Recorder(observation_space, batch, placement)
        self._final = batch.final and Recorder(observation_space, batch, placement, batch.final)
        self._has_finals = False

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> None:
        """`seeds` and `mask` are the whole vector env's."""
        self._current.infos.clear()
        chosen = [(i, env) for i, env in self._indexed() if mask is None or mask[i]]
        with self.shared:
            reset_each(self._current, chosen, seeds, options, self._first)
        for index, _ in chosen:
            self._ended[index - self._first] = False

    def step(self, actions: list[AnyArray]) -> None:
        batch = self._batch
        self._current.infos.clear()
        if self._final and self._has_finals:
            self._final.clear()
            self._has_finals = False
        if batch.gpu_rows:
            batch.gpu_rows.pop(id(batch.rewards), None)
        batch.terminations.fill(False)
        batch.truncations.fill(False)
        with self.shared:
            each = per_copy(self._action_space, actions, len(self._envs))
            batch.rewards[:] = self._step_each(enumerate(zip(self._envs, each, strict=True)))

    def clear_rows(self, rows: list[int]) -> None:
        """Before `step_one` and `reset_one`, which are for envs that come and go."""
        self._batch.terminations.fill(False)
        self._batch.truncations.fill(False)
        self._current.infos.clear()
        if self._final:
            self._final.clear(rows)

    def step_one(self, row: int, env: Env, action: Any, has_ended: bool) -> bool:
        """Says whether the copy then awaits a reset."""
        self._ended[row] = has_ended
        (self._batch.rewards[row],) = self._step_each([(row, (env, action))])
        return self._ended[row]

    def reset_one(self, row: int, env: Env, seeds: Seeds, options: Any) -> None:
        reset_each(self._current, [(row, env)], seeds, options)

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        with self.shared:
            return call_each(self._indexed(), name, args, kwargs)

    def apply(self, function: Callable[[int, Any], Any], indices: list[int]) -> tuple[Any, ...]:
        """`indices` may include other copies than these."""
        own = filter(range(self._first, self._first + len(self._envs)).__contains__, indices)
        with self.shared:
            return for_each(((index, self._envs[index - self._first]) for index in own), function)

    def set_attr(self, name: str, values: list[Any]) -> None:
        """`values` are these copies' own."""
        for_each(
            self._indexed(), lambda i, env: env.set_wrapper_attr(name, values[i - self._first])
        )
        self.shared.give(name, values)

    def pickles(self) -> list[Any]:
        return Pickles(self._factory).dump(dict(self._indexed()))

    def load(self, snapshot: Mapping[str, Any], is_trial: bool) -> None:
        """A trial only shows whether it can be loaded."""
        with ExitStack() as undo:
            load_into(dict(self._indexed()), snapshot, Pickles(self._factory), undo)
            if is_trial:
                return
            undo.pop_all()
        self.resume(snapshot["ended"], snapshot["observations"])

    def resume(self, ended: Mask, observations: Iterable[AnyArray]) -> None:
        """Go on from a step that was made elsewhere. The arrays are the whole vector env's."""
        rows = slice(self._first, self._first + len(self._envs))
        self._ended = list(map(bool, ended[rows]))
        self._batch.gpu_rows.clear()
        for own, saved in zip(self._batch.observations, observations, strict=True):
            own[...] = saved[rows]

    def _indexed(self) -> Iterable[tuple[int, Env]]:
        return enumerate(self._envs, self._first)

    def _step_each(self, calls: Iterable[tuple[int, tuple[Env, Any]]]) -> list[Any]:
        """The rewards. A cheap env takes a few microseconds, so the usual case makes no calls."""
        record, ended, ndarray = self._current.record, self._ended, np.ndarray
        rows, shape, dtypes = self._current.usual_observation
        write, record_info = self._current.write, self._current.infos.record
        rewards: list[Any] = []
        row = 0
        try:
            for row, (env, action) in calls:
                if ended[row]:
                    record(row, *reset_result(env.reset(), env))
                    ended[row] = False
                    rewards.append(0.0)
                    continue
                result: Any = env.step(action)
                if type(result) is not tuple or len(result) != 5:
                    result = step_result(result)
                seen, reward, terminated, truncated, info = result
                rewards.append(reward if type(reward) is float else self._plain_reward(row, reward))
                if terminated is not False or truncated is not False:
                    seen, info = self._conclude(
                        row, env, as_flag(terminated), as_flag(truncated), seen, info
                    )
                if type(seen) is ndarray and seen.shape == shape and seen.dtype in dtypes:
                    rows[row] = seen
                elif not write(row, seen):
                    record(row, seen, None)
                if info if type(info) is dict else info is not None:
                    record_info(row, info)
        except (Exception, SystemExit) as error:
            blame_copy(error, self._first + row)
            raise
        return rewards

    def _conclude(
        self, row: int, env: Env, terminated: bool, truncated: bool, *last: Any
    ) -> tuple[Any, ...]:
        """Note the end of an episode, if it is one. Returns the observation and info to show."""
        if not (terminated or truncated):
            return last
        self._batch.terminations[row], self._batch.truncations[row] = terminated, truncated
        if not self._final:
            self._ended[row] = True
            return last
        self._has_finals = True
        self._final.record(row, *last)
        return reset_result(env.reset(), env)

    def _plain_reward(self, row: int, reward: Any) -> Any:
        if type(reward) in _PLAIN_NUMBERS:
            return reward
        if not (self._placement and self._placement.holds(reward)) or np.prod(reward.shape) != 1:
            try:
                return float(one_number(reward, "reward"))
            except ValueError as error:
                raise ValueError(
                    f"{error}. With one for each agent, use make_parallel_vec."
                ) from None
        rewards = self._batch.gpu_rows.setdefault(id(self._batch.rewards), {})
        rewards[row] = self._placement.snapshot(reward).reshape(())
        return 0.0


def as_flag(value: Any) -> bool:
    if type(value) in _PLAIN_NUMBERS:
        return bool(value)
    return value is not None and bool(one_number(value, "terminated or truncated flag"))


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
    first: int = 0,
) -> None:
    def reset(index: int, env: Env) -> None:
        result = env.reset(seed=seed_of(seeds, index), options=options)
        recorder.record(index - first, *reset_result(result, env))

    for_each(envs, reset)


def close_each(envs: Iterable[Env]) -> None:
    """Close them all, and then raise the first failure."""
    failures = []
    for env in envs:
        try:
            env.close()
        except Exception as error:
            failures.append(error)
    if failures:
        raise failures[0]


def check_distinct(envs: Sequence[Env]) -> None:
    if len({id(users_env(env)) for env in envs}) < len(envs):
        raise ValueError(
            "Several copies are one env object. A factory must return a new env each time."
        )


def observation_spaces(envs: Sequence[Any], mode: Any) -> tuple[Space[Any], Space[Any] | None]:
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
