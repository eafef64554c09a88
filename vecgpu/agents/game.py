"""A PettingZoo `AECEnv` as one Gymnasium env, whose step is one move. Kernels compile it too."""

from __future__ import annotations

from typing import Any

from vecgpu.agents.seats import action_of, blank_stacks, show
from vecgpu.agents.world import World, by_index, flag_of, info_of, reward_of


class Game(World):
    """`alive` marks the agent whose turn it is. Only it, and those that leave, are observed."""

    takes_turns = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.env.reset(seed=seed, options=options)
        self._start(self._listed())
        (_, _, _, _, alive, *stacks), info = self._next_turn([0.0] * len(self._is_in), False)
        if not any(alive):
            raise ValueError("Every agent is done after reset, so the game can never take a step")
        return self._first(alive, stacks), info

    def step(self, action: Any) -> Any:
        env, seats = self.env, self._seating.seats
        paid, is_time_up = [0.0] * len(seats), False
        if not action[-1][0]:  # the world is not paused
            given = {seat.name: action_of(seat.acted, action, True) for seat in seats}
            env.step(given[env.agent_selection])
            rewards = env.rewards
            paid, is_time_up = [reward_of(rewards, seat.name) for seat in seats], self._counted()
        seen, info = self._next_turn(paid, is_time_up)
        return seen, 0.0, not any(self._is_in), False, info

    def _next_turn(self, paid: list[float], is_time_up: bool) -> tuple[Any, dict[int, Any]]:
        """Takes the steps of agents that are done, as a loop over `agent_iter` would."""
        env, seats, before = self.env, self._seating.seats, self._is_in
        count, stacks = len(seats), blank_stacks(self._seating)
        infos: list[dict[Any, Any]] = [{} for _ in seats]
        terminated, truncated, shown = [False] * count, [False] * count, [False] * count
        alive, dead_steps = [False] * count, 0
        while env.agents:
            agent = env.agent_selection
            is_terminated = flag_of(env.terminations, agent)
            is_truncated = flag_of(env.truncations, agent)
            is_done = is_terminated or is_truncated
            observation = env.observe(agent)
            for seat in seats:
                at = seat.number
                if seat.name == agent and not shown[at] and (before[at] or not is_done):
                    show(stacks, seat, observation)
                    infos[at] = info_of(env.infos, seat.name)
                    terminated[at], truncated[at], shown[at] = is_terminated, is_truncated, True
                    alive[at] = not (is_done or is_time_up)
            if not is_done or dead_steps == count:
                break
            self._dead_step(paid)
            dead_steps += 1

        listed, ended, stays = self._listed(), [], []
        for seat, was_in, is_listed in zip(seats, before, listed, strict=False):
            at, name = seat.number, seat.name
            if not shown[at]:  # its own step may be due only when its turn comes
                terminated[at] = flag_of(env.terminations, name) if is_listed else True
                truncated[at] = is_listed and flag_of(env.truncations, name)
            is_in = is_listed and not (terminated[at] or truncated[at] or is_time_up)
            if was_in and is_listed and not (is_in or shown[at]):
                show(stacks, seat, env.observe(name))
                infos[at] = info_of(env.infos, name)
            terminated[at] = was_in and terminated[at]
            truncated[at] = was_in and (truncated[at] or is_time_up)
            ended.append(was_in and not is_in)
            stays.append(is_in)
        if any(stays) and not any(alive):
            raise ValueError(
                "The game goes on, but `agent_selection` is not an agent that can move. For one "
                "that is done, `step` must call `self._was_dead_step(action)`."
            )
        self._is_in = tuple(stays)
        return (paid, terminated, truncated, ended, alive, *stacks), by_index(infos)

    def _dead_step(self, paid: list[float]) -> None:
        """It may pay those who are left. A reward that it has not accumulated is an old one."""
        env = self.env
        before = dict(getattr(env, "_cumulative_rewards", {}))
        env.step(None)
        rewards = env.rewards
        for seat in self._seating.seats:
            name = seat.name
            if (
                rewards.get(name)
                and name in before
                and env._cumulative_rewards[name] != before[name]
            ):
                paid[seat.number] += reward_of(rewards, name)
