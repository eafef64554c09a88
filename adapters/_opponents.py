"""Fixed opponents. Each is called as a `vecgpu.Policy` is: batches by agent, and their masks."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

import vecgpu
from vecgpu.core.batch import flatten, nest

from ._host import Array
from ._masks import choice_sizes
from ._rows import TrainerLeaf
from ._sb3_spaces import ObservationLayout

ByAgent = dict[Any, Any]
Opponent = Callable[[ByAgent, ByAgent | None], ByAgent]


def opponent_for(given: Any, worlds: Any, agents: list[Any]) -> Opponent:
    """`agents` are those that it has to play."""
    if isinstance(given, str) and given == "random":
        return RandomPlay(worlds)
    if isinstance(given, BaseAlgorithm | BasePolicy):
        return _Model(given, worlds, agents)
    if isinstance(given, vecgpu.Policy):  # one that was trained for one agent plays any
        parts = {agent: given[agent] for agent in agents}
        return lambda seen, masks: {x: parts[x](seen[x], (masks or {}).get(x)) for x in seen}
    if not callable(given):
        raise TypeError(
            'opponent must be "random", an SB3 model, a vecgpu.Policy or a function of '
            f"(observations, masks), not {given!r}"
        )
    opponent: Opponent = given
    return opponent


class RandomPlay:
    """Every legal action is as likely as any other."""

    def __init__(self, worlds: Any) -> None:
        self._worlds = worlds
        self.seed(None)

    def seed(self, seed: int | None) -> None:
        # Not the stream of the world that has the same seed.
        self._rng = np.random.default_rng(seed).spawn(1)[0]
        self._batched: ByAgent = {}

    def __call__(self, observations: ByAgent, masks: ByAgent | None) -> ByAgent:
        actions = {}
        for agent, batch in observations.items():
            count = len(flatten(self._worlds.single_observation_space(agent), batch, "")[0])
            space = self._worlds.single_action_space(agent)
            if masks and agent in masks:
                actions[agent] = self._legal(space, masks[agent])
                continue
            if agent not in self._batched:
                self._batched[agent] = batch_space(copy.deepcopy(space), self._worlds.num_envs)
                self._batched[agent].seed(int(self._rng.integers(2**31)))
            drawn = flatten(space, self._batched[agent].sample(), "")
            actions[agent] = nest(space, (part[:count] for part in drawn))
        return actions

    def _legal(self, space: Any, masks: Array) -> Any:
        scores = masks + self._rng.random(masks.shape)
        parts = np.split(scores, np.cumsum(choice_sizes(space))[:-1], axis=1)
        chosen = np.stack([part.argmax(axis=1) for part in parts], axis=1)
        return chosen.reshape(-1, *space.shape) + getattr(space, "start", 0)


class _Model:
    """It sees what it would see as the learner, and draws its actions as in training."""

    def __init__(self, model: Any, worlds: Any, agents: list[Any]) -> None:
        if hasattr(getattr(model, "policy", model), "lstm_actor"):
            raise TypeError("A recurrent model cannot be the opponent, as nothing keeps its state")
        self._model = model
        self._normaliser = getattr(model, "get_vec_normalize_env", lambda: None)()
        self._takes_masks = "action_masks" in inspect.signature(model.predict).parameters
        self._layouts = {x: ObservationLayout(worlds.single_observation_space(x)) for x in agents}
        self._actions = {x: TrainerLeaf((), worlds.single_action_space(x)) for x in agents}
        for agent in agents:
            if model.action_space != self._actions[agent].space:
                raise ValueError(
                    f"The opponent acts in {model.action_space}, and has to play {agent!r}, "
                    f"who acts in {self._actions[agent].space}"
                )

    def __call__(self, observations: ByAgent, masks: ByAgent | None) -> ByAgent:
        actions = {}
        for agent, batch in observations.items():
            layout = self._layouts[agent]
            seen = layout.batched([leaf.read(batch) for leaf in layout.leaves])
            seen = self._normaliser.normalize_obs(seen) if self._normaliser else seen
            legal = {"action_masks": masks.get(agent)} if masks and self._takes_masks else {}
            actions[agent] = self._actions[agent].for_env(self._model.predict(seen, **legal)[0])
        return actions
