"""`MultiAgentEnv`: a PettingZoo `ParallelEnv` written in phases, so that it also compiles."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils import seeding
from pettingzoo import ParallelEnv

from vecgpu.core.actions import ActionReader
from vecgpu.core.arrays import one_number
from vecgpu.core.batch import Leaf, Mask, flatten, leaves_of, nest, per_copy
from vecgpu.core.limits import checked_count
from vecgpu.pool.recorder import conformed

Spaces = Mapping[Any, gymnasium.Space[Any]]
ByAgent = dict[Any, Any]

_STEP_PHASES = ("act", "react", "step_world", "terminated", "rejoins", "observe", "reward", "info")


class MultiAgentEnv(ParallelEnv):  # type: ignore[misc]
    """One world of agents. Override its phases, and leave `reset` and `step` alone.

    `reset` runs `reset_world`, then `observe` and `info`. `step` runs `act`, `react`,
    `step_world`, `terminated` or `rejoins`, and then `observe`, `reward` and `info`. A phase is
    over for all agents before the next begins. There, `agent` is an index into `possible_agents`.

    On a GPU the agents of one phase run at once. So an agent should write only its own rows of
    arrays, and not read what others write in that phase. Draws belong in the world's phases.
    """

    metadata: dict[str, Any] = {"render_modes": []}  # noqa: RUF012
    np_random = gymnasium.Env.np_random
    np_random_seed = gymnasium.Env.np_random_seed
    _np_random: np.random.Generator | None = None
    _np_random_seed: int | None = None
    # This class's private names begin with `_vg_`, which leaves the usual ones to subclasses.
    # This one is a batch's `max_episode_steps`.
    _vg_step_limit: int | None = None

    def __init__(
        self,
        observation_spaces: Spaces,
        action_spaces: Spaces,
        max_cycles: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        """The spaces are dicts by agent name. After `max_cycles` steps, everyone is truncated."""
        _check_spaces(observation_spaces, action_spaces)
        if callable(getattr(type(self), "truncated", None)):
            raise TypeError(
                f"{type(self).__name__}.truncated would never be called: it is not a phase. Pass "
                "max_cycles to truncate everyone, or let `terminated` take one agent out."
            )
        if render_mode is not None and render_mode not in self.metadata.get("render_modes", ()):
            raise ValueError(
                f"render_mode must be None or one of {self.metadata.get('render_modes', [])}, "
                f"not {render_mode!r}"
            )
        self.possible_agents = list(observation_spaces)
        self.observation_spaces = dict(observation_spaces)
        self.action_spaces = dict(action_spaces)
        is_endless = max_cycles in (None, np.inf)
        self.max_cycles = None if is_endless else checked_count("max_cycles", max_cycles)
        self.render_mode = render_mode
        self._vg_alive = np.zeros(len(self.possible_agents), bool)
        self._vg_cycles = 0

    # The phases

    def reset_world(self, options: dict[str, Any] | None) -> None:
        """Set up a new episode, in which every agent is in. Draw from `self.np_random`."""
        raise NotImplementedError("A MultiAgentEnv must define reset_world(self, options)")

    def act(self, agent: int, action: Any) -> None:
        """Apply the action of an agent that is in."""
        raise NotImplementedError("A MultiAgentEnv must define act(self, agent, action)")

    def react(self, agent: int) -> None:
        """A second phase for each agent that is in, which sees what all of them did in `act`."""

    def step_world(self) -> None:
        """Whatever belongs to no one agent: totals, draws, and conflicts between agents."""

    def terminated(self, agent: int) -> bool:
        """Whether an agent that is in goes out with this step."""
        return False

    def rejoins(self, agent: int) -> bool:
        """Whether an agent that went out at an earlier step comes back with this one."""
        return False

    def observe(self, agent: int) -> Any:
        """The agent's observation. It is cast to the dtypes of the agent's space."""
        raise NotImplementedError("A MultiAgentEnv must define observe(self, agent)")

    def reward(self, agent: int) -> float:
        raise NotImplementedError("A MultiAgentEnv must define reward(self, agent)")

    def info(self, agent: int) -> dict[str, Any]:
        return {}

    # What the phases may read

    @property
    def alive(self) -> Mask:
        """Who is in, by index. It changes once `terminated` and `rejoins` have run for all."""
        return self._vg_alive

    @property
    def cycles(self) -> int:
        """The number of steps in this episode, counting the one under way."""
        return self._vg_cycles

    # PettingZoo's API. `vecgpu.agents.phases` compiles the same sequence.

    @property
    def agents(self) -> list[Any]:
        return [self.possible_agents[agent] for agent in np.flatnonzero(self._vg_alive)]

    @property
    def num_agents(self) -> int:
        return int(np.count_nonzero(self._vg_alive))

    def observation_space(self, agent: Hashable) -> gymnasium.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: Hashable) -> gymnasium.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            whole = int(seed) if isinstance(seed, np.integer) else seed
            self._np_random, self._np_random_seed = seeding.np_random(whole)
        self._vg_set_alive(np.ones(len(self.possible_agents), bool))
        self._vg_cycles = 0
        self.reset_world(options)
        for name in _STEP_PHASES:
            if not callable(getattr(self, name)):
                raise TypeError(
                    f"`self.{name}` hides the phase of that name. Rename the attribute."
                )
        observations, _, infos = self._vg_report(self._vg_alive, with_rewards=False)
        return observations, infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        acting = self._vg_alive
        if not acting.any():
            if self._vg_cycles and not actions:  # SuperSuit's black_death ends an episode so
                return {}, {}, {}, {}, {}
            raise ResetNeeded("No agent is in. Call reset() to start an episode.")
        checked = self._vg_checked(actions)
        self._vg_cycles += 1
        for agent in self._vg_in_order("act", acting):
            self.act(agent, checked[agent])
        for agent in self._vg_in_order("react", acting):
            self.react(agent)
        self.step_world()

        is_time_up = self._vg_is_time_up()
        terminated, shown = np.zeros_like(acting), acting.copy()
        for agent in self._vg_in_order("terminated", np.ones_like(acting)):
            if acting[agent]:
                terminated[agent] = bool(self.terminated(agent))
            elif not is_time_up:
                shown[agent] = bool(self.rejoins(agent))
        self._vg_set_alive(shown & ~terminated)
        observations, rewards, infos = self._vg_report(shown, with_rewards=True)
        if is_time_up:
            self._vg_set_alive(np.zeros_like(acting))
        terminations = {self.possible_agents[a]: bool(terminated[a]) for a in np.flatnonzero(shown)}
        return observations, rewards, terminations, dict.fromkeys(terminations, is_time_up), infos

    def _vg_is_time_up(self) -> bool:
        if self._vg_step_limit is not None and self._vg_cycles >= self._vg_step_limit:
            return True
        return self.max_cycles is not None and self._vg_cycles >= self.max_cycles

    def _vg_in_order(self, phase: str, chosen: Mask) -> Iterable[int]:
        """`vecgpu.check` tries other orders."""
        agents: list[int] = np.flatnonzero(chosen).tolist()
        return agents

    def _vg_set_alive(self, alive: Mask) -> None:
        alive.flags.writeable = False
        self._vg_alive = alive

    def _vg_checked(self, actions: ByAgent) -> dict[int, Any]:
        """Each acting agent's action, in the dtypes of its space."""
        if not isinstance(actions, Mapping):
            raise ValueError(f"actions must be a dict by agent, not {type(actions).__name__}")
        checked = {}
        for agent in np.flatnonzero(self._vg_alive).tolist():
            name = self.possible_agents[agent]
            if name not in actions:
                raise ValueError(f"actions has none for {name!r}, who is in")
            space = self.action_spaces[name]
            parts = flatten(space, actions[name], f"actions[{name!r}]")
            batch = nest(space, ([part] for part in parts))
            try:
                leaves = ActionReader(space, 1).read(batch, lambda: np.zeros(1, bool))
            except ValueError:
                raise ValueError(
                    f"actions[{name!r}] is {actions[name]!r}, not in {space}"
                ) from None
            (checked[agent],) = per_copy(space, leaves, 1)
        return checked

    def _vg_report(self, shown: Mask, with_rewards: bool) -> tuple[ByAgent, ByAgent, ByAgent]:
        observations, rewards, infos = {}, {}, {}
        for agent in self._vg_in_order("observe", shown):
            name = self.possible_agents[agent]
            space = self.observation_spaces[name]
            root = f"the observation of {name!r}"
            parts = zip(leaves_of(space), flatten(space, self.observe(agent), root), strict=True)
            observations[name] = nest(space, (_cast(*pair, root) for pair in parts))
            if with_rewards:
                rewards[name] = float(one_number(self.reward(agent), f"reward of {name!r}"))
            infos[name] = self.info(agent)
        return observations, rewards, infos


def _check_spaces(observation_spaces: Spaces, action_spaces: Spaces) -> None:
    for spaces in (observation_spaces, action_spaces):
        is_dict = isinstance(spaces, Mapping) and not isinstance(spaces, gymnasium.Space)
        if not (
            is_dict and spaces and all(isinstance(x, gymnasium.Space) for x in spaces.values())
        ):
            raise TypeError(
                "observation_spaces and action_spaces must be dicts from each agent's name to its "
                f"space, such as dict.fromkeys(names, space), not {spaces!r:.200}"
            )
    if odd := observation_spaces.keys() ^ action_spaces.keys():
        raise ValueError(f"Only one of observation_spaces and action_spaces has {odd}")


def _cast(leaf: Leaf, value: Any, root: str) -> Any:
    if not leaf.is_numeric:
        return value
    cast = conformed(leaf, value, name=root).astype(leaf.dtype)
    return cast[()] if isinstance(leaf.space, gymnasium.spaces.Discrete) else cast
