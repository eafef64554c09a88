"""Networks for vector, Discrete and Dict observations, with any leading dimensions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

__all__ = ["Encoder"]


class Encoder(nn.Module):
    """An observation as `size` floats: its parts side by side, with choices one-hot."""

    def __init__(self, observation_space: Any) -> None:
        super().__init__()
        self._parts = [(part.shape, part.choices) for part in _leaves(observation_space)]
        self.size = sum(sum(choices or [math.prod(shape)]) for shape, choices in self._parts)

    def forward(self, observation: Any) -> Tensor:
        features = []
        for values, (shape, choices) in zip(_leaves(observation), self._parts, strict=True):
            flat = values.reshape(*values.shape[: values.dim() - len(shape)], math.prod(shape))
            if choices:
                pairs = zip(flat.long().unbind(-1), choices, strict=True)
                features += [nn.functional.one_hot(x, count).float() for x, count in pairs]
            else:
                features.append(flat.float())
        return features[0] if len(features) == 1 else torch.cat(features, -1)


class DqnModel(nn.Module):
    def __init__(
        self, observation_space: Any, action_size: int, hidden_sizes: Sequence[int] = (128, 128)
    ) -> None:
        super().__init__()
        self.q = _mlp(observation_space, hidden_sizes, action_size, nn.ReLU)

    def forward(self, observation: Any, prev_action: Any, prev_reward: Any) -> Any:
        return self.q(observation)


class CatDqnModel(nn.Module):
    def __init__(
        self,
        observation_space: Any,
        action_size: int,
        n_atoms: int = 51,
        hidden_sizes: Sequence[int] = (128, 128),
    ) -> None:
        super().__init__()
        self._n_atoms = n_atoms
        self.logits = _mlp(observation_space, hidden_sizes, action_size * n_atoms, nn.ReLU)

    def forward(self, observation: Any, prev_action: Any, prev_reward: Any) -> Any:
        return self.logits(observation).unflatten(-1, (-1, self._n_atoms)).softmax(-1)


class CategoricalPgModel(nn.Module):
    def __init__(
        self, observation_space: Any, action_size: int, hidden_sizes: Sequence[int] = (64, 64)
    ) -> None:
        super().__init__()
        self.logits = _mlp(observation_space, hidden_sizes, action_size, nn.Tanh)
        self.value = _mlp(observation_space, hidden_sizes, 1, nn.Tanh)

    def forward(self, observation: Any, prev_action: Any, prev_reward: Any) -> Any:
        return self.logits(observation).softmax(-1), self.value(observation).squeeze(-1)


class GaussianPgModel(nn.Module):
    def __init__(
        self, observation_space: Any, action_size: int, hidden_sizes: Sequence[int] = (64, 64)
    ) -> None:
        super().__init__()
        self.mean = _mlp(observation_space, hidden_sizes, action_size, nn.Tanh)
        self.log_std = nn.Parameter(torch.zeros(action_size))
        self.value = _mlp(observation_space, hidden_sizes, 1, nn.Tanh)

    def forward(self, observation: Any, prev_action: Any, prev_reward: Any) -> Any:
        mean = self.mean(observation)
        return mean, self.log_std.repeat(*mean.shape[:-1], 1), self.value(observation).squeeze(-1)


def _mlp(
    space: Any, hidden_sizes: Sequence[int], outputs: int, activation: type[nn.Module]
) -> nn.Sequential:
    encoder = Encoder(space)
    layers: list[nn.Module] = [encoder]
    for before, after in itertools.pairwise([encoder.size, *hidden_sizes, outputs]):
        layers += [nn.Linear(before, after), activation()]
    return nn.Sequential(*layers[:-1])


def _leaves(nest: Any) -> list[Any]:
    """Of a space, or of a value in it."""
    parts = nest if isinstance(nest, tuple) else getattr(nest, "spaces", None)
    return [nest] if parts is None else [leaf for part in parts for leaf in _leaves(part)]
