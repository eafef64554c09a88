"""What SB3 and rlpyt both need of a vector env: same-step episodes, on the host, a row each."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import vecgpu
from vecgpu.core.batch import Path, leaves_of
from vecgpu.errors import HasAgentsError

from ._host import Array, to_host

FINAL_KEYS = {"final_obs", "_final_obs", "final_info", "_final_info"}


def make_for_rows(id: Any, count: int, **keywords: Any) -> Any:
    """`count` copies or worlds of any env, with the defaults that suit `Rows`."""
    on_host = {} if keywords.get("device") is None else {"output": "numpy"}
    keywords = {"autoreset_mode": "SameStep", **on_host, **keywords}
    with suppress(HasAgentsError):
        return vecgpu.make_vec(id, count, **keywords)
    return vecgpu.make_parallel_vec(id, count, **keywords)


def check_same_step(envs: Any) -> None:
    if (mode := envs.autoreset_mode) is not AutoresetMode.SAME_STEP:
        raise ValueError(
            f'This trainer would learn from wrong transitions with "{mode.value}" autoreset. '
            'Make the env with autoreset_mode="SameStep".'
        )


class TrainerLeaf:
    """A numeric part of a space, with choices counted from zero, as trainers assume."""

    def __init__(self, path: Path, space: Any) -> None:
        self.path = path
        self.space: Any = space
        self._start = space.start if np.any(getattr(space, "start", 0)) else None
        if self._start is not None and isinstance(space, spaces.Discrete):
            self.space = spaces.Discrete(space.n)
        elif self._start is not None:
            self.space = spaces.MultiDiscrete(space.nvec)

    def read(self, nest: Any) -> Array:
        """This part of one of the env's values, or of a batch of them."""
        for key in self.path:
            nest = nest[key]
        return self._from_zero(nest)

    def read_each(self, nests: Any) -> Array:
        """This part of each of several values, as a batch."""
        for key in self.path:
            nests = [nest[key] for nest in nests]
        return self._from_zero(list(nests))

    def for_env(self, values: Any) -> Any:
        return values if self._start is None else np.add(values, self._start)

    def _from_zero(self, values: Any) -> Array:
        array = np.asarray(values, self.space.dtype)
        return array if self._start is None else np.asarray(array - self._start)


def trainer_leaves(space: spaces.Space[Any], role: str) -> list[TrainerLeaf]:
    """`role`, such as "observation", is for the error."""
    leaves = leaves_of(space)
    for leaf in leaves:
        if not leaf.is_numeric:
            raise TypeError(
                f"Trainers need numbers of a fixed shape, and the {leaf.name(role)} is "
                f"{leaf.space}. Drop or encode it with a wrapper, such as "
                "gymnasium.wrappers.FilterObservation."
            )
    return [TrainerLeaf(leaf.path, leaf.space) for leaf in leaves]


class Step(NamedTuple):
    """Observations are one array for each leaf. `infos` are batched, as the env gave them."""

    observations: list[Array]
    rewards: Array
    # The row's agent was in its world, so that this is a real transition.
    acted: Array
    # A real episode ended, and whether only because it was cut short.
    ended: Array
    timeouts: Array
    # The last observations of the rows that ended, in their order.
    final_observations: list[Array]
    final_infos: dict[Any, Any]
    infos: dict[Any, Any]

    @property
    def dones(self) -> Array:
        """Neither trainer can skip a row. So each step that an agent sits out is an episode of
        its own, with no observation and no reward, and no value flows across it."""
        dones: Array = self.ended | ~self.acted
        return dones


class Rows:
    """Resets a vector env and reads its results. A row is a copy, or one agent of a world."""

    def __init__(self, envs: Any) -> None:
        if getattr(getattr(envs, "unwrapped", envs), "takes_turns", False):
            raise ValueError(
                "In a game of turns, this trainer would learn from the ignored actions of those "
                'who wait. Give the SB3 adapter an opponent, such as opponent="random", or use '
                "vecgpu.train or the RLlib adapter, which play every seat."
            )
        envs = envs.as_vector_env() if hasattr(envs, "as_vector_env") else envs
        if not hasattr(getattr(envs, "unwrapped", None), "vectorization_mode"):
            raise TypeError(
                f"Expected what vecgpu.make_vec or make_parallel_vec returns, not {envs!r}"
            )
        check_same_step(envs.unwrapped)
        self.envs: Any = envs
        self.count = envs.num_envs
        self.leaves = trainer_leaves(envs.single_observation_space, "observation")
        self.rows_per_world = len(getattr(envs.unwrapped, "possible_agents", [None]))
        self.worlds = self.count // self.rows_per_world
        self.has_agents = hasattr(envs.unwrapped, "possible_agents")
        self.alive = np.ones(self.count, bool)
        # The latest observations and infos, as the env gave them.
        self.shown: tuple[Any, Any] | None = None

    def reset(self, seed: Any, options: Any = None) -> tuple[list[Array], dict[Any, Any]]:
        observations, infos = self._fetched(self.envs.reset(seed=seed, options=options))
        if not isinstance(infos, dict):
            raise TypeError("The adapter needs infos as a dict. Leave out DictInfoToList.")
        return self._observed(observations), infos

    def read(self, results: tuple[Any, ...]) -> Step:
        """Takes what the env's `step` returned."""
        acted = self.alive
        observations, rewards, terminations, truncations, infos = self._fetched(results)
        ended = terminations | truncations
        if self.has_agents:
            ended &= acted
            rewards[~acted] = 0
        return Step(
            self._observed(observations),
            rewards,
            acted,
            ended,
            ended & ~terminations,
            self._finals(infos.get("final_obs"), ended),
            infos.get("final_info", {}),
            {key: value for key, value in infos.items() if key not in FINAL_KEYS},
        )

    def _fetched(self, results: tuple[Any, ...]) -> Any:
        base = self.envs.unwrapped
        results, self.alive = to_host((results, base.alive if self.has_agents else self.alive))
        self.shown = results[0], results[-1]
        if str(base.device).startswith("cuda"):
            base.synchronize()  # a copy that has faulted there gave no real results
        return results

    def _observed(self, observations: Any) -> list[Array]:
        arrays = [leaf.read(observations) for leaf in self.leaves]
        for array in arrays if self.has_agents else ():
            array[~self.alive] = 0
        return arrays

    def _finals(self, finals: Any, ended: Array) -> list[Array]:
        if not ended.any():
            return []
        if isinstance(finals, np.ndarray) and finals.dtype.hasobject:
            return [leaf.read_each(finals[ended]) for leaf in self.leaves]
        return [leaf.read(finals)[ended] for leaf in self.leaves]
