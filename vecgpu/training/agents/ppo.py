"""PPO's loop for many agents: each group learns from its own rollout of the same worlds."""

from __future__ import annotations

import math
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from vecgpu.core.arrays import to_numpy
from vecgpu.core.batch import AnyArray, Mask, nest
from vecgpu.training.agents.rollout import AgentRollout
from vecgpu.training.agents.seats import RANDOM, ByAgent, Cast, Seats
from vecgpu.training.agents.sides import Roster, groups_of
from vecgpu.training.history import BY_SIDE, Row
from vecgpu.training.model import Model, Weights
from vecgpu.training.policy import Policy, TeamPolicy
from vecgpu.training.policy_file import History
from vecgpu.training.ppo import PPO, Learner
from vecgpu.training.ranks import Ranks
from vecgpu.training.rollout import Rollout
from vecgpu.training.settings import Hyperparameters
from vecgpu.training.spaces import Inputs
from vecgpu.training.target import Target

if TYPE_CHECKING:
    from vecgpu.agents.parallel_vec_env import ParallelVecEnv

# A mark this large puts each side in its own part of the first tanh. With 1, the network is nearly
# linear in it, and a side that should do the opposite of the others gets stuck with their habit.
_MARK = 8.0


class Group(Seats):
    """Agents that share a network. If they are on several sides, it is told which."""

    def __init__(
        self, envs: ParallelVecEnv, agents: Sequence[Any], xp: ModuleType, cast: Cast
    ) -> None:
        super().__init__(envs, agents, xp)
        self.sides: dict[str, list[str]] = {}
        for agent in agents:
            self.sides.setdefault(cast.sides[agent], []).append(str(agent))
        marked = self.sides if len(self.sides) > 1 else ()
        marks = [[cast.sides[agent] == side for side in marked] for agent in agents]
        self.marks = _MARK * np.array(marks, np.float32).repeat(self.worlds, 0)

    def info_keys(self, infos: ByAgent, alive: ByAgent) -> dict[str, None]:
        """From a reset. Agents that do not act at once may have no info yet, so others' count."""
        asked = self.agents if self.rows(alive).any() else infos
        return {key: None for agent in asked for key in infos[agent]}


class AgentPPO(PPO):
    envs: ParallelVecEnv

    def __init__(
        self,
        envs: ParallelVecEnv,
        first: tuple[ByAgent, ByAgent],
        settings: Hyperparameters,
        xp: ModuleType,
        network: Any,
        groups: Any,
        opponent: Any,
        learner_for: Callable[[Rollout], Learner],
        rng: np.random.Generator,
        ranks: Ranks,
    ) -> None:
        """`first` is what the first reset gave."""
        self._cast = cast = Cast(envs, opponent)
        plays, device = cast.plays(ranks.rank * envs.num_envs), envs.device
        if not all(plays[agent].any() for agent in cast.own):
            raise ValueError(
                f"To play each of {len(cast.own_sides)} sides against the opponent takes as many "
                "worlds. Raise num_envs."
            )
        self._players, self._rng = cast.opposing(plays, xp, draws=True), rng.spawn(1)[0]
        self._groups = [Group(envs, x, xp, cast) for x in groups_of(envs, cast.own, groups)]
        rollouts = []
        for group in self._groups:
            marks, keys = group.marks.shape[1], group.info_keys(first[1], envs.alive)
            model = Model.of(group.space, group.outputs.space, settings, network, keys, marks)
            rollout = AgentRollout(xp, device, settings, model, group.agents, envs.takes_turns)
            rollout.features[..., model.inputs.width - marks :] = xp.asarray(
                group.marks, device=device
            )
            rollouts.append(rollout)
        super().__init__(envs, settings, rollouts, list(map(learner_for, rollouts)), ranks)

        plays = {agent: xp.asarray(x, device=device) for agent, x in plays.items()}
        self._plays = [group.rows(plays) for group in self._groups]
        self._shares = xp.asarray(xp.concatenate(self._plays), dtype=xp.float64)
        self._shares = self._shares.reshape(-1, envs.num_envs)
        sides_by_row = [cast.sides[agent] for group in self._groups for agent in group.agents]
        self._members = {BY_SIDE + side: np.array(sides_by_row) == side for side in cast.own_sides}
        self.columns += tuple(self._members)
        self._has_warned = False

    def _collect(self) -> None:
        parts = list(zip(self._groups, self.rollouts, self.learners, self._plays, strict=True))
        for rollout in self.rollouts:
            rollout.begin()
        first = self.rollouts[0].first
        for step in range(first, first + self.settings.rollout_steps):
            actions: dict[Any, AnyArray] = {}
            for group, rollout, learner, _ in parts:
                learner.act(step)
                actions |= group.by_agent(rollout.actions(step))
            for player in self._players:
                player.add_to(actions, self.envs.device)
            observations, rewards, terminated, truncated, infos = self.envs.step(actions)
            shown = self._observe(step + 1, observations, infos)
            for (group, rollout, _, plays), (seen, info) in zip(parts, shown, strict=True):
                flags = group.rows(terminated) & plays, group.rows(truncated) & plays
                rollout.record(step, seen, group.rows(rewards), *flags, info)

    def _observe(
        self, step: int, observations: ByAgent, infos: ByAgent, worlds: Mask | None = None
    ) -> list[tuple[Any, Any]]:
        """Note who acts next, let the opponents choose, and give each group its rows."""
        alive, shown = self.envs.alive, []
        is_over = ~self.xp.stack(list(alive.values())).any(0)
        for group, rollout, plays in zip(self._groups, self.rollouts, self._plays, strict=True):
            rollout.idle[step] = ~(group.rows(alive) & plays)
            rollout.over[step].reshape(-1, group.worlds)[...] = is_over
            seen = nest(group.space, iter(group.leaves(observations)))
            shown.append((seen, group.infos(infos, alive)))
        for player in self._players:
            player.choose(observations, infos, alive, self._rng, worlds)
        return shown

    def _restart(self, results: tuple[Any, Any], mask: Mask) -> list[tuple[Any, Any]]:
        return self._observe(self.rollouts[0].first, *results, mask)

    def _further_figures(self, target: Target) -> Row:
        returns, lengths = self._latest()
        totals = [(x * self._shares).sum(0).sum(1) for x in (returns, lengths.clip(0, 1)[:, None])]
        totals, counts = to_numpy(self._ranks.total(self.xp.stack(totals)))
        if math.isfinite(target.value) and not self._has_warned:
            self._warn_of_zero_sum(to_numpy(returns * self._shares))
        return {
            name: float(totals[own].sum() / counts[own].sum()) if counts[own].any() else math.nan
            for name, own in self._members.items()
        }

    def _warn_of_zero_sum(self, returns: AnyArray) -> None:
        is_decided = returns.any(1)
        if 2 * is_decided.sum() > is_decided.size and not returns.sum(1).any():
            self._has_warned = True
            warnings.warn(
                "The agents' returns add up to 0, so their mean says nothing of their skill, and "
                "`target` has no use. Give `steps` or `seconds`, or an `opponent` to play.",
                stacklevel=1,
            )

    def policy(self, history: History) -> Policy:
        parts, policies = [], []
        for group, rollout, weights in zip(self._groups, self.rollouts, self.weights, strict=True):
            inputs = Inputs(group.space, rollout.model.network is not None)
            model = replace(rollout.model, inputs=inputs, is_for_agent=True)
            for at, part in enumerate(group.sides.items()):
                marks = slice(inputs.width, rollout.inputs.width)
                policies.append(Policy(model, _for_side(weights, marks, at), history))
                parts.append(part)
        return TeamPolicy(Roster(parts), policies, history)

    def identity(self) -> dict[str, Any]:
        found = super().identity()
        if name := self.envs.metadata.get("name"):  # PettingZoo's factories are all called `env`
            found["env"] = name
        found["grouping"] = [list(map(str, group.agents)) for group in self._groups]
        found["opponent"] = {
            str(agent): zlib.crc32(
                b"".join(x.tobytes() for _, x in sorted(own[agent]._weights.items()))
            )
            if own
            else RANDOM
            for agent, own in self._cast.opponents.items()
        }
        return found

    def state_dict(self) -> dict[str, Any]:
        replies = [player.actions for player in self._players]
        return super().state_dict() | {"opponents": (replies, self._rng.bit_generator.state)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        replies, self._rng.bit_generator.state = state["opponents"]
        for player, actions in zip(self._players, replies, strict=True):
            player.actions[...] = actions


def _for_side(weights: Weights, marks: slice, side: int) -> Weights:
    """One side's marks never change, so they go into the first layer's bias."""
    own = {name: to_numpy(x) for name, x in weights.items()}
    if marks.stop > marks.start:
        shift = _MARK * own["actor.0.weight"][:, marks.start + side]
        own["actor.0.bias"] = own["actor.0.bias"] + shift
        for name in ("mean", "scale", "actor.0.weight"):
            own[name] = np.delete(own[name], marks, -1)
    return own
