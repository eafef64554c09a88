"""A PettingZoo env as one Gymnasium env, which the pool runs and the compiler compiles.

So `reset` and `step` keep to the Python that kernels take, and do little.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium

from vecgpu.agents.agent_table import AgentTable
from vecgpu.agents.multi_agent_env import MultiAgentEnv
from vecgpu.agents.seats import (
    Seating,
    WorldSpace,
    action_of,
    action_space_of,
    blank_stacks,
    observation_space_of,
    seating_of,
    show,
)
from vecgpu.core.arrays import one_number
from vecgpu.pool.episodes import as_flag

_RESULTS = ("observations", "rewards", "terminations", "truncations", "infos")
# Among more agents than this, a set finds one sooner than a list does.
_MANY = 32


class World(gymnasium.Env[Any, Any]):
    """Its observation holds every agent's reward, flags, `alive` and observation, as arrays.

    Its own episode ends when nobody is in. Its info has each agent's under that one's index.
    """

    takes_turns = False
    agent_table: AgentTable
    observation_space: WorldSpace
    action_space: WorldSpace
    _seating: Seating

    def __init__(self, env: Any, limit: int | None, reward_dtype: Any, like: World | None) -> None:
        # A kernel names state by the shortest path to it, and so from here.
        self._vg_env = getattr(env, "unwrapped", env)
        self.env = env
        self.agent_table = table = AgentTable.of(env, like.agent_table if like else None)
        if type(like) is type(self) and like and table is like.agent_table:
            self.observation_space, self.action_space = like.observation_space, like.action_space
            self._seating = like._seating
        else:
            self.observation_space = observation_space_of(table, reward_dtype)
            self.action_space = action_space_of(table, can_pause=self.takes_turns)
            self._seating = seating_of(table)
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(self.raw, "render_mode", None)
        self._limit = None if limit == -1 else limit
        if isinstance(env, MultiAgentEnv):
            env._vg_step_limit = self._limit  # it lets nobody come back on the last step
        self._elapsed = 0
        self._is_in = (False,) * len(table)

    @property
    def raw(self) -> Any:
        return self._vg_env

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        observations, infos = _dicts("reset", result, ("observations", "infos"))
        self._start(self._listed())
        stacks = blank_stacks(self._seating)
        for seat in self._seating.seats:
            if self._is_in[seat.number]:
                _check_seen(seat.name, observations)
                show(stacks, seat, observations[seat.name])
        return self._first(list(self._is_in), stacks), self._by_index(infos, self._is_in)

    def step(self, action: Any) -> Any:
        env, seats, before = self.env, self._seating.seats, self._is_in
        given = {seat.name: action_of(seat.acted, action, before[seat.number]) for seat in seats}
        result = env.step({agent: given[agent] for agent in env.agents})
        observations, rewards, terminations, truncations, infos = _dicts("step", result, _RESULTS)
        listed, is_time_up, count = self._listed(), self._counted(), len(seats)
        stacks, paid, alive = blank_stacks(self._seating), [0.0] * count, [False] * count
        terminated, truncated, ended = [False] * count, [False] * count, [False] * count
        has_info = False
        for seat in seats:
            name, at = seat.name, seat.number
            is_terminated, is_truncated = terminations.get(name), truncations.get(name)
            if is_terminated is not False or is_truncated is not False:
                is_terminated, is_truncated = as_flag(is_terminated), as_flag(is_truncated)
            # An env may go on listing an agent that is done. To come back, it must be seen.
            if listed[at] and not (is_terminated or is_truncated or is_time_up):
                alive[at] = before[at] or name in observations
            elif before[at]:
                terminated[at] = bool(is_terminated or not (listed[at] or is_truncated))
                truncated[at], ended[at] = bool(is_truncated or is_time_up), True
            if before[at] or alive[at]:
                if name in observations:
                    show(stacks, seat, observations[name])
                elif alive[at]:
                    _check_seen(name, observations)
                reward = rewards.get(name, 0.0)
                paid[at] = float(reward) if type(reward) is float else reward_of(rewards, name)
                has_info = has_info or bool(infos.get(name))
        self._is_in = tuple(alive)
        info = self._by_index(infos, before) if has_info else {}
        seen = (paid, terminated, truncated, ended, alive, *stacks)
        return seen, 0.0, True not in alive, False, info

    def _by_index(self, infos: Mapping[Any, Any], before: tuple[bool, ...]) -> dict[int, Any]:
        pairs = zip(self._seating.seats, before, self._is_in, strict=True)
        return by_index([info_of(infos, x.name) if was or now else {} for x, was, now in pairs])

    def _vg_state(self) -> Any:
        return self.env.state()

    def _start(self, is_in: list[bool]) -> None:
        if not any(is_in):
            raise ValueError("`agents` is empty after reset, so the episode can never take a step")
        self._elapsed, self._is_in = 0, tuple(is_in)

    def _first(self, alive: list[bool], stacks: list[Any]) -> tuple[Any, ...]:
        unset = [False] * len(alive)
        return ([0.0] * len(alive), unset, unset, unset, alive, *stacks)

    def _counted(self) -> bool:
        """Counts a step, and says whether it is the last that the time limit allows."""
        self._elapsed += 1
        return self._elapsed == self._limit

    def _listed(self) -> list[bool]:
        agents, seats = self.env.agents, self._seating.seats
        agents = set(agents) if len(seats) > _MANY else agents
        listed = [seat.name in agents for seat in seats]
        if sum(listed) != len(agents):
            names = [seat.name for seat in seats]
            for agent in agents:
                if agent not in names:
                    raise ValueError(f"`agents` has {agent!r}, which is not in `possible_agents`")
        return listed

    def close(self) -> None:
        self.env.close()

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(
            next((x for x in self.pettingzoo_layers if hasattr(x, name)), self.env), name
        )

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """PettingZoo's wrappers pass reads on, but not writes, and its converters copy some."""
        layers = self.pettingzoo_layers
        holders = [layer for layer in layers if name in getattr(layer, "__dict__", ())]
        holders = [layer for layer in holders if vars(layer)[name] is vars(holders[0])[name]]
        for holder in holders or [x for x in layers if hasattr(x, name)][-1:] or layers[-1:]:
            setattr(holder, name, value)
        return True

    @property
    def pettingzoo_layers(self) -> list[Any]:
        """From the outermost wrapper to the env."""
        layers, layer = [], self.env
        while layer is not None and layer is not self.raw:
            layers.append(layer)
            own = getattr(layer, "__dict__", {})
            layer = own.get("env", own.get("aec_env"))
        return [*layers, self.raw]

    # For snapshots

    @property
    def pettingzoo_time_limits(self) -> list[int]:
        return [] if self._limit is None else [self._limit]

    @property
    def stored_fields(self) -> dict[str, Any]:
        alive = {x.name for x, is_in in zip(self._seating.seats, self._is_in, strict=True) if is_in}
        return {"env": self.env, "_limit": self._limit, "_elapsed": self._elapsed, "_alive": alive}

    @stored_fields.setter
    def stored_fields(self, fields: dict[str, Any]) -> None:
        self._limit, self._elapsed = fields["_limit"], fields["_elapsed"]
        self._is_in = tuple(seat.name in fields["_alive"] for seat in self._seating.seats)

    def follow_env(self) -> None:
        """After a kernel's snapshot, which has the `MultiAgentEnv` and no world around it."""
        self.env._vg_set_alive(self.env.alive)
        self._elapsed, self._is_in = self.env.cycles, tuple(self._listed())


def _check_seen(agent: Any, observations: Mapping[Any, Any]) -> None:
    if agent not in observations:
        raise ValueError(f"{agent!r} is in `agents`, but has no observation")


def _dicts(method: str, result: Any, names: tuple[str, ...]) -> list[Mapping[Any, Any]]:
    is_whole = isinstance(result, (tuple, list)) and len(result) == len(names)
    parts: list[Any] = [*result] if is_whole else [None]
    if is_whole and parts[-1] is None:
        parts[-1] = {}
    for part in parts:
        if type(part) is not dict and not isinstance(part, Mapping):
            raise TypeError(f"{method} must return ({', '.join(names)}), each a dict by agent")
    return parts


def flag_of(flags: Mapping[Any, Any], agent: Any) -> bool:
    flag = flags.get(agent, False)
    return flag if type(flag) is bool else as_flag(flag)


def reward_of(rewards: Mapping[Any, Any], agent: Any) -> float:
    value = rewards.get(agent, 0.0)
    is_plain = isinstance(value, (float, int))
    return float(value if is_plain else one_number(value, f"reward of {agent!r}"))


def info_of(infos: Mapping[Any, Any], agent: Any) -> dict[Any, Any]:
    info = infos.get(agent, {})
    if type(info) is dict or isinstance(info, Mapping):
        return dict(info)
    if info:
        raise TypeError(f"The info of {agent!r} must be a dict, not {type(info).__name__}")
    return {}


def by_index(infos: list[dict[Any, Any]]) -> dict[int, Any]:
    """All agents have a key or none has, which gives a kernel two layouts and not one a subset."""
    return dict(enumerate(infos)) if any(infos) else {}
