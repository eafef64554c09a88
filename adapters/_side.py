"""One side of each world as a vector env of its own, while a fixed opponent plays the others."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from vecgpu.core.batch import flatten, leaves_of, nest, per_copy

from . import _masks
from ._host import Array, joined_infos, map_leaves, split_infos, to_host
from ._opponents import ByAgent, RandomPlay, opponent_for
from ._rows import FINAL_KEYS, check_same_step

# Opponents' moves in a row, after which a seat is taken never to get a turn.
_MOST_REPLIES = 20_000
_OF_THE_WORLDS = {
    *("autoreset_mode", "vectorization_mode", "device", "metadata", "render_mode", "state_arrays"),
    *("close", "synchronize"),
}


class Side:
    """It has those members of a flat view that the adapter uses, and gives NumPy results.

    Where agents act at once, a world has a row for each agent of the side. In a game of turns it
    has one row, and the worlds take the side's seats in rotation. A step then lasts until that
    seat's next turn, which may be in a later game.
    """

    spec = None
    takes_turns = False

    def __init__(self, worlds: Any, side: Any, opponent: Any) -> None:
        if not hasattr(worlds, "as_vector_env"):
            raise TypeError(
                f"side and opponent need what make_parallel_vec returns, unwrapped, not {worlds!r}."
                " To normalise, use SB3's VecNormalize. An env's own arguments of those names go "
                "in env_kwargs."
            )
        check_same_step(worlds)
        self.worlds, self.unwrapped = worlds, self
        self._side = agents = _agents_of(side, worlds)
        self._has_turns = worlds.takes_turns
        self._per_world = 1 if self._has_turns else len(agents)
        self.possible_agents = agents[: self._per_world]
        self.num_envs = worlds.num_envs * self._per_world
        self.single_observation_space = _common(worlds.single_observation_space, agents)
        self.single_action_space = _common(worlds.single_action_space, agents)

        # The agent at place j of the side has every row from j on, in steps of the side's size.
        rows = np.arange(self.num_envs)
        self._places = [
            (agent, own, own // self._per_world)
            for at, agent in enumerate(agents)
            if len(own := rows[at :: len(agents)])
        ]
        # For each agent, the worlds in which the opponent plays it.
        self._theirs = {agent: np.ones(worlds.num_envs, bool) for agent in worlds.possible_agents}
        for agent, _, indices in self._places:
            self._theirs[agent][indices] = False
        played = [agent for agent, theirs in self._theirs.items() if theirs.any()]
        self._opponent = opponent_for(opponent, worlds, played)
        self._mask_method = _masks.MaskMethod.of(worlds)
        # Rewards that no step has handed out yet.
        self._owed = np.zeros(self.num_envs)
        self._is_ready = False

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_THE_WORLDS:
            raise AttributeError(f"One side of a multi-agent env has no attribute {name!r}")
        return getattr(self.worlds, name)

    @property
    def alive(self) -> Array:
        return self._gathered(self._alive)

    def reset(self, *, seed: Sequence[Any], options: dict[str, Any] | None = None) -> Any:
        seeds, mask = list(seed[:: self._per_world]), (options or {}).get("reset_mask")
        if mask is not None:
            options = {**(options or {}), "reset_mask": mask[:: self._per_world]}
        self._is_ready = False
        self._take(self.worlds.reset(seed=seeds, options=options))
        if isinstance(self._opponent, RandomPlay) and seeds[0] is not None:
            self._opponent.seed(seeds[0])
        self._owed[slice(None) if mask is None else mask] = 0
        self._await_turns(_Outcome(np.zeros(self.num_envs, bool)))
        return self._observed(), self._reported()

    def step(self, actions: Array) -> Any:
        if not self._is_ready:
            raise ResetNeeded("Call reset() before step(), and after an env or opponent has raised")
        if len(actions) != self.num_envs:
            raise ValueError(f"Expected {self.num_envs} actions, not {len(actions)}")
        moves = {} if self._has_turns else self._replies()
        for agent, rows, indices in self._places:
            moves[agent] = self._spread(agent, np.asarray(actions)[rows], indices)
        outcome = _Outcome(np.ones(self.num_envs, bool))
        self._move(moves, outcome)
        self._await_turns(outcome)
        goes_on = outcome.is_open
        outcome.rewards[goes_on], self._owed[goes_on] = self._owed[goes_on], 0
        finals = {"final_obs": outcome.observations, "final_info": joined_infos(outcome.infos)}
        return self._observed(), outcome.rewards, *outcome.flags, self._reported() | finals

    def apply(self, function: Callable[[Any], Any], rows: Any = None) -> Any:
        rows = range(self.num_envs) if rows is None else rows
        return self.worlds.apply(function, [row // self._per_world for row in rows])

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        return self._repeated(self.worlds.call(name, *args, **kwargs))

    def get_attr(self, name: str) -> list[Any]:
        return self._repeated(self.worlds.get_attr(name))

    def set_attr(self, name: str, values: list[Any]) -> None:
        self.worlds.set_attr(name, values[:: self._per_world])

    def render(self) -> list[Any]:
        return self._repeated(self.worlds.render())

    @property
    def envs(self) -> list[Any]:
        return self._repeated(self.worlds.envs)

    def _repeated(self, by_world: Any) -> list[Any]:
        return [value for value in by_world for _ in range(self._per_world)]

    def _take(self, results: tuple[Any, ...]) -> list[ByAgent]:
        """Keeps what the worlds show now, and returns a step's rewards and flags."""
        results, self._alive = to_host((results, self.worlds.alive))
        self._observations, *outcomes, self._infos = results
        return list(outcomes)

    def _await_turns(self, outcome: _Outcome) -> None:
        """The opponent moves in the worlds where it is its turn, while the others wait."""
        self._is_ready = False
        for _ in range(_MOST_REPLIES):
            if not self._has_turns or (waiting := self.alive).all():
                self._is_ready = True
                return
            self._move(self._replies(), outcome, paused=waiting)
        row = int(np.argmin(waiting))
        raise RuntimeError(
            f"{self._side[row % len(self._side)]!r} has had no turn in {_MOST_REPLIES:,} moves of "
            f"world {row}. Choose a side that takes part, or an opponent that lets it."
        )

    def _move(self, moves: ByAgent, outcome: _Outcome, **pause: Array) -> None:
        for agent in self._theirs.keys() - moves.keys():
            moves[agent] = self._blank(agent)
        rewards, *flags = map(self._gathered, self._take(self.worlds.step(moves, **pause)))
        self._owed += rewards
        ended = flags[0] | flags[1]
        # A game that ends before the seat has moved in it is no episode, and its reward is dropped.
        if (closing := ended & outcome.is_open).any():
            outcome.is_open &= ~closing
            outcome.rewards[closing] = self._owed[closing]
            for kept, flag in zip(outcome.flags, flags, strict=True):
                kept |= flag & closing
            for agent, rows, indices in self._places:
                self._keep_finals(agent, rows[closing[rows]], indices[closing[rows]], outcome)
        self._owed[ended] = 0

    def _keep_finals(self, agent: Any, rows: Array, indices: Array, outcome: _Outcome) -> None:
        if not len(rows):
            return
        space, count, infos = (
            self.single_observation_space,
            self.worlds.num_envs,
            self._infos[agent],
        )
        lasts = infos["final_obs"]
        if not (isinstance(lasts, np.ndarray) and lasts.dtype.hasobject):
            lasts = list(per_copy(space, flatten(space, lasts, "final_obs"), count))
        finals = split_infos(infos.get("final_info", {}), count)
        for row, index in zip(rows.tolist(), indices.tolist(), strict=True):
            outcome.observations[row], outcome.infos[row] = lasts[index], finals[index]

    def _replies(self) -> ByAgent:
        """The opponent sees only the worlds in which an agent of its own acts."""
        acting = {
            agent: indices
            for agent, theirs in self._theirs.items()
            if len(indices := np.flatnonzero(theirs & self._alive[agent]))
        }
        if not acting:
            return {}
        seen = {x: map_leaves(itemgetter(acting[x]), self._observations[x]) for x in acting}
        masks = {x: own for x in acting if (own := self._legal(x, acting[x])) is not None}
        given = to_host(self._opponent(seen, masks or None))
        if not isinstance(given, Mapping) or not given.keys() >= acting.keys():
            raise TypeError(f"The opponent must return a dict with actions for {list(acting)}")
        return {agent: self._spread(agent, given[agent], acting[agent]) for agent in acting}

    def _legal(self, agent: Any, indices: Array) -> Array | None:
        space = self.worlds.single_action_space(agent)
        masks = _masks.reported(self._observations[agent], self._infos[agent], indices)
        if masks is None and self._mask_method:
            masks = self._mask_method([agent] * len(indices), indices, space)
        is_masked = masks is not None and _masks.choice_sizes(space)
        return _masks.as_flags(masks, space) if is_masked else None

    def _spread(self, agent: Any, actions: Any, indices: Array) -> Any:
        """A batch for every world, from the actions in some. The others' are ignored."""
        space, batches = self.worlds.single_action_space(agent), []
        for part in map(np.asarray, flatten(space, actions, f"The actions of {agent!r}")):
            if part.shape[:1] != indices.shape:
                raise ValueError(
                    f"{agent!r} acts in {len(indices)} worlds, and its actions have the shape "
                    f"{part.shape}"
                )
            batches.append(np.zeros((self.worlds.num_envs, *part.shape[1:]), part.dtype))
            batches[-1][indices] = part
        return nest(space, iter(batches))

    def _blank(self, agent: Any) -> Any:
        space, count = self.worlds.single_action_space(agent), self.worlds.num_envs
        return nest(space, (np.zeros((count, *x.shape), x.dtype) for x in leaves_of(space)))

    def _gathered(self, by_agent: ByAgent) -> Array:
        like = by_agent[self._side[0]]
        gathered = np.empty((self.num_envs, *like.shape[1:]), like.dtype)
        for agent, rows, indices in self._places:
            gathered[rows] = by_agent[agent][indices]
        return gathered

    def _observed(self) -> Any:
        space = self.single_observation_space
        each = (flatten(space, self._observations[agent], "") for agent in self._side)
        by_leaf = (dict(zip(self._side, x, strict=True)) for x in zip(*each, strict=True))
        return nest(space, map(self._gathered, by_leaf))

    def _reported(self) -> dict[Any, Any]:
        """The rows' infos. Masks that a method gives are among them."""
        infos: list[dict[Any, Any]] = [{} for _ in range(self.num_envs)]
        for agent, rows, indices in self._places:
            if given := {k: x for k, x in self._infos[agent].items() if k not in FINAL_KEYS}:
                by_world = split_infos(given, self.worlds.num_envs)
                for row, index in zip(rows.tolist(), indices.tolist(), strict=True):
                    infos[row] = by_world[index]
            if self._mask_method and (acts := self._alive[agent][indices]).any():
                masks = self._legal(agent, indices[acts])
                for row, mask in zip(rows[acts], () if masks is None else masks, strict=False):
                    infos[row][_masks.KEY] = mask
        return joined_infos(infos)


class _Outcome:
    """What has come of the actions of one step, row by row."""

    def __init__(self, is_open: Array) -> None:
        count = len(is_open)
        # The episode in which the row acted goes on.
        self.is_open = is_open
        self.rewards = np.zeros(count)
        self.flags = np.zeros(count, bool), np.zeros(count, bool)
        # The last ones, where it has ended.
        self.observations = np.full(count, None, object)
        self.infos: list[dict[Any, Any]] = [{}] * count


def _agents_of(side: Any, worlds: Any) -> list[Any]:
    """A name that is no agent's stands for those that have it before a number."""
    agents = list(worlds.possible_agents)
    if side is None:
        if worlds.takes_turns:
            return agents
        raise ValueError(f"Say with `side` which of {agents} learn. The opponent plays the others.")
    chosen = []
    for name in [side] if side in agents or not isinstance(side, list | tuple | set) else side:
        named = [name] if name in agents else [x for x in agents if _group_of(x) == name]
        if not named:
            raise ValueError(f"side has {name!r}, and the agents are {agents}")
        chosen += named
    if not chosen:
        raise ValueError(f"side is empty, and needs some of {agents}")
    return [agent for agent in agents if agent in chosen]


def _group_of(agent: Any) -> str:
    return re.sub(r"[\W_]*\d+$", "", str(agent))


def _common(space_of: Callable[[Any], Any], agents: list[Any]) -> Any:
    first = space_of(agents[0])
    for agent in agents:
        if space_of(agent) != first:
            raise ValueError(
                f"One policy cannot play both {agents[0]!r}, with {first}, and {agent!r}, with "
                f"{space_of(agent)}. Choose a side whose agents have the same spaces."
            )
    return first
