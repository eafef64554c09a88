"""`Policy`: what `train` returns."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space

from vecgpu.core.arrays import is_cupy, is_tensor, require, require_cupy, to_numpy
from vecgpu.core.batch import AnyArray, flatten, leaves_of
from vecgpu.core.devices import on_gpu
from vecgpu.training import policy_file
from vecgpu.training.agents.sides import Roster
from vecgpu.training.model import Model, Weights

if TYPE_CHECKING:
    import torch


class Policy:
    """A trained policy. `vecgpu.train` and `Policy.load` make one; the constructor is not public.

    `history` has an array for each of "steps", "seconds", "returns", "lengths" and the losses.
    """

    observation_space: Any
    action_space: Any

    def __init__(self, model: Model, weights: Weights, history: policy_file.History) -> None:
        self._model = model
        self._weights = {name: np.array(to_numpy(x), order="C") for name, x in weights.items()}
        self.observation_space, self.action_space = model.inputs.space, model.outputs.space
        self.history = history

    def __call__(
        self, observations: Any, masks: Any = None, *, rng: np.random.Generator | None = None
    ) -> Any:
        """The likeliest legal actions for a batch of observations, or for one.

        With `rng`, the actions are drawn, as they were in training. Tensors give tensors, and CuPy
        arrays give CuPy arrays.
        """
        model, outputs = self._model, self._model.outputs
        call = model.read(np, to_numpy, observations, masks)
        model.check(np, call)
        scores = self._outputs(call.leaves)
        if rng is not None and outputs.is_gaussian:
            scores = rng.normal(scores, np.exp(self._weights["log_std"]))
        elif rng is not None:
            scores = rng.gumbel(scores)
        samples = outputs.likeliest(np, scores, call.masks)
        actions = outputs.actions(np, samples, outputs.scaling).astype(outputs.dtype)
        actions = actions[0] if call.is_single else actions
        given = flatten(self.observation_space, observations, "observations")[0]
        if is_tensor(given):
            return require("torch", "").as_tensor(actions, device=given.device)
        if is_cupy(given):
            with on_gpu(given.device.id):
                return require_cupy().asarray(actions)
        return actions

    def _outputs(self, leaves: list[AnyArray]) -> AnyArray:
        model, weights = self._model, self._weights
        if model.inputs.raw:
            return to_numpy(self._module.outputs(leaves))
        parts = model.inputs.encoded(np, leaves, model.inputs.codes)
        x = (np.concatenate(parts, 1, dtype=np.float32) - weights["mean"]) * weights["scale"]
        x = x.clip(-model.input_limit, model.input_limit)
        for at in range(0, 2 * len(model.hidden) + 1, 2):
            x = (np.tanh(x) if at else x) @ weights[f"actor.{at}.weight"].T
            x += weights[f"actor.{at}.bias"]
        return x

    @cached_property
    def _module(self) -> Any:
        return self.to_torch().requires_grad_(False)

    def to_torch(self) -> torch.nn.Module:
        """A new module of plain layers, with the normalisation inside, that is called alike."""
        torch = require("torch", 'Install vecgpu\'s "torch" extra')
        from vecgpu.training.modules import PolicyModule

        with torch.random.fork_rng([]):
            module = PolicyModule(self._model)
        try:
            module.load_state_dict({name: torch.tensor(x) for name, x in self._weights.items()})
        except RuntimeError as error:
            raise ValueError(f"network is not like the one that was trained. {error}") from None
        return module

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which holds no pickle."""
        policy_file.save(Path(path), [(self._model, self._weights)], None, self.history)

    @staticmethod
    def load(path: str | os.PathLike[str], network: torch.nn.Module | None = None) -> Policy:
        """From a file or a run's folder. If `train` had a `network`, give one of the same class."""
        parts, roster, history = policy_file.load(Path(path), network)
        policies = [Policy(*part, history) for part in parts]
        for policy in policies if network is not None else ():
            policy._module = policy.to_torch().requires_grad_(False)
        return TeamPolicy(roster, policies, history) if roster else policies[0]

    def __getitem__(self, agent: Any) -> Policy:
        """The policy of one of many agents. One that was trained for one agent plays any."""
        return self

    __iter__ = None  # or `__getitem__` would make it endless

    def _check_spaces(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        def essence(space: Space[Any]) -> dict[Any, Any]:
            """A network does not depend on the bounds or the dtype of what it sees."""
            return {
                leaf.path: (leaf.shape, np.asarray(leaf.discrete_bounds()).tolist())
                for leaf in leaves_of(space)
            }

        for name, ours, theirs, essential in (
            ("observation", self.observation_space, observation_space, essence),
            ("action", self.action_space, action_space, policy_file.described),
        ):
            if essential(ours) != essential(theirs):
                raise ValueError(
                    f"The policy was made for the {name} space {ours}, and this env has {theirs}. "
                    "Give the env, the arguments and the wrappers that it was trained with."
                )

    def _purpose(self) -> str:
        return str(self.action_space)

    def __repr__(self) -> str:
        steps, returns = self.history["steps"], self.history["returns"]
        trained = (
            f"{steps[-1]:,} steps, mean return {returns[-1]:.4g}" if len(steps) else "untrained"
        )
        return f"<Policy for {self._purpose()}: {trained}>"


class TeamPolicy(Policy):
    """A policy for many agents. Its arguments, its actions and its spaces are dicts by agent."""

    def __init__(self, roster: Roster, parts: list[Policy], history: policy_file.History) -> None:
        self._roster, self._parts, self.history = roster, parts, history
        self.observation_space = {x: self[x].observation_space for x in roster.by_name}
        self.action_space = {x: self[x].action_space for x in roster.by_name}

    def __call__(
        self, observations: Any, masks: Any = None, *, rng: np.random.Generator | None = None
    ) -> Any:
        """Actions for the agents in `observations`. `masks` can be the env's infos."""
        calls = self._roster.calls(observations, masks)
        return {agent: self._parts[at](*arguments, rng=rng) for agent, at, *arguments in calls}

    def __getitem__(self, agent: Any) -> Policy:
        return self._parts[self._roster[agent]]

    def to_torch(self) -> torch.nn.Module:
        modules = [part.to_torch() for part in self._parts]
        from vecgpu.training.modules import TeamModule

        return TeamModule(self._roster, modules)

    def save(self, path: str | os.PathLike[str]) -> None:
        parts = [(part._model, part._weights) for part in self._parts]
        policy_file.save(Path(path), parts, self._roster, self.history)

    def _purpose(self) -> str:
        return str(self._roster)
