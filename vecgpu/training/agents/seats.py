"""Agents' results as rows, and who plays which agent: the policy, or an opponent that is fixed."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, Mask, flatten, nest
from vecgpu.training import masks
from vecgpu.training.agents.sides import by_spaces, named, sides_of
from vecgpu.training.policy import Policy, TeamPolicy
from vecgpu.training.spaces import Outputs

if TYPE_CHECKING:
    from vecgpu.agents.parallel_vec_env import ParallelVecEnv

ByAgent = Mapping[Any, Any]
RANDOM = "random"
# None plays at random.
Strategy = Policy | None


class Seats:
    """Some agents with the same spaces, in every world. A row is `member * worlds + world`."""

    def __init__(self, envs: ParallelVecEnv, agents: Sequence[Any], xp: ModuleType) -> None:
        self.agents, self.worlds, self._xp = agents, envs.num_envs, xp
        self.space = envs.single_observation_space(agents[0])
        self.outputs = Outputs(envs.single_action_space(agents[0]))

    def rows(self, by_agent: ByAgent) -> AnyArray:
        return self._xp.concatenate([by_agent[agent] for agent in self.agents])

    def leaves(self, observations: ByAgent) -> list[AnyArray]:
        own = (flatten(self.space, observations[agent], "observations") for agent in self.agents)
        return [self._xp.concatenate(parts) for parts in zip(*own, strict=True)]

    def infos(self, infos: ByAgent, alive: ByAgent) -> dict[str, AnyArray]:
        """Only their masks, if any of these agents has one."""
        if self.outputs.is_gaussian or not any(masks.KEY in infos[x] for x in self.agents):
            return {}
        of_step = partial(masks.of_step, self._xp, "info", self.outputs, None)
        return {masks.KEY: self.rows({x: of_step(infos[x], ~alive[x]) for x in self.agents})}

    def by_agent(self, rows: AnyArray) -> dict[Any, AnyArray]:
        return dict(zip(self.agents, rows.reshape(-1, self.worlds, *rows.shape[1:]), strict=True))


class Player(Seats):
    """Chooses, in NumPy, the actions of the rows that `plays` marks. It does not learn."""

    def __init__(
        self,
        envs: ParallelVecEnv,
        agents: Sequence[Any],
        xp: ModuleType,
        policy: Strategy,
        plays: ByAgent,
        draws: bool,
    ) -> None:
        super().__init__(envs, agents, xp)
        if policy:
            policy._check_spaces(self.space, self.outputs.space)
        self._policy, self._draws = policy, draws
        self._plays = np.concatenate([plays[agent] for agent in agents])
        self.actions = np.zeros((len(self._plays), *self.outputs.shape), self.outputs.dtype)

    def choose(
        self,
        observations: ByAgent,
        infos: ByAgent,
        alive: ByAgent,
        rng: np.random.Generator,
        worlds: Mask | None = None,
    ) -> None:
        """Their next actions, in every world or in those that a mask marks."""
        moves = self._plays & to_numpy(self.rows(alive))
        moves &= True if worlds is None else np.tile(worlds, len(self.agents))
        if not (count := int(moves.sum())):
            return
        outputs, given = self.outputs, self.infos(infos, alive)
        seen = nest(self.space, (to_numpy(x)[moves] for x in self.leaves(observations)))
        flags = to_numpy(given[masks.KEY])[moves] if given else None
        if masks.is_observed(self.space) and not outputs.is_gaussian:
            flags = masks.as_flags(np, seen[masks.KEY], count, outputs)
        if flags is not None and not (is_legal := outputs.has_legal_action(np, flags)).all():
            member, world = divmod(np.flatnonzero(moves)[is_legal.argmin()], self.worlds)
            raise ValueError(
                f"In copy {world}, the action mask of {self.agents[member]!r} is missing or allows "
                "no action, though that agent acts next. Correct the env."
            )
        if self._policy:
            self.actions[moves] = self._policy(seen, flags, rng=rng if self._draws else None)
        else:
            self.actions[moves] = outputs.at_random(rng, count, flags)

    def add_to(self, actions: dict[Any, AnyArray], device: Any) -> None:
        xp, flags = self._xp, self._plays.reshape(-1, *[1] * len(self.outputs.shape))
        own, plays = (self.by_agent(xp.asarray(x, device=device)) for x in (self.actions, flags))
        for x in self.agents:
            actions[x] = xp.where(plays[x], own[x], actions[x]) if x in actions else own[x]


class Cast:
    """The agents of the policy and of `opponent`. If both can play all, sides go in turn."""

    def __init__(self, envs: ParallelVecEnv, opponent: Any, policy: Strategy = None) -> None:
        self._envs, agents = envs, envs.possible_agents
        self.sides = sides_of(agents)
        self.opponents: dict[Any, Strategy] = {}
        if isinstance(opponent, Mapping):
            for name, given in opponent.items():
                own = named(name, self.sides, "opponent")
                self.opponents |= dict.fromkeys(own, strategy_of(given, "Each opponent"))
        elif opponent is not None:
            other = strategy_of(opponent, "opponent")
            left = [x for x in agents if not _can_play(policy, x)]
            left = left or [x for x in agents if _can_play(other, x)] or agents
            self.opponents = dict.fromkeys(left, other)
        self._rotates = len(self.opponents) == len(agents)
        self.own = [x for x in agents if self._rotates or x not in self.opponents]
        self.own_sides = list(dict.fromkeys(self.sides[x] for x in self.own))
        for strategy, agent in [
            *((policy, x) for x in self.own),
            *map(reversed, self.opponents.items()),
        ]:
            if not _can_play(strategy, agent):
                raise ValueError(
                    f"{strategy} does not play {agent!r}. Give the env that it was trained on, or "
                    f'say who does, as in opponent={{"{self.sides[agent]}": "random"}}.'
                )
        if self._rotates and (isinstance(opponent, Mapping) or len(self.own_sides) == 1):
            raise ValueError(
                "opponent leaves no agent for the policy. Name only some of the agents, as in "
                f'opponent={{{agents[-1]!r}: "random"}}.'
            )

    def plays(self, first: int = 0) -> dict[Any, Mask]:
        """For each agent, the worlds in which the policy has it. They are numbered from `first`."""
        turns = (first + np.arange(self._envs.num_envs)) % len(self.own_sides)
        if self._rotates:
            return {x: turns == self.own_sides.index(side) for x, side in self.sides.items()}
        return {x: np.full(len(turns), x not in self.opponents) for x in self.sides}

    def players(
        self, strategies: Mapping[Any, Strategy], plays: ByAgent, xp: ModuleType, draws: bool
    ) -> list[Player]:
        by_part: dict[Strategy, list[Any]] = {}
        for agent, strategy in strategies.items():
            by_part.setdefault(strategy and strategy[agent], []).append(agent)
        return [
            Player(self._envs, members, xp, part, plays, draws)
            for part, agents in by_part.items()
            for members in by_spaces(self._envs, agents)
        ]

    def opposing(self, plays: ByAgent, xp: ModuleType, draws: bool) -> list[Player]:
        return self.players(self.opponents, {x: ~own for x, own in plays.items()}, xp, draws)


def strategy_of(given: Any, name: str) -> Strategy:
    if isinstance(given, Policy):
        return given
    if not isinstance(given, str | os.PathLike):
        raise TypeError(
            f'{name} must be a Policy, the path of a saved one or "random", not {given!r}'
        )
    return None if given == RANDOM else Policy.load(given)


def _can_play(strategy: Strategy, agent: Any) -> bool:
    return not isinstance(strategy, TeamPolicy) or agent in strategy._roster
