"""A policy as torch layers."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from vecgpu.core.arrays import is_tensor, to_numpy
from vecgpu.core.batch import Leaf, nest
from vecgpu.training.agents.sides import Roster
from vecgpu.training.model import Model
from vecgpu.training.spaces import image_axes, is_bounded

_CHANNELS, _SMALLEST_SIDE, _IMAGE_FEATURES = (16, 32, 64), 7, 256


def perceptron(widths: Sequence[int]) -> nn.Sequential:
    layers = [x for pair in itertools.pairwise(widths) for x in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


class ImageEncoder(nn.Module):
    """Halves an image until it is small. Axes other than its height and width are channels."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        axes, box = image_axes(leaf), leaf.space
        assert axes and isinstance(box, spaces.Box)
        self.axes = tuple(at + 1 for at in axes)
        height, width = leaf.shape[axes[0]], leaf.shape[axes[1]]
        low, high = (box.low.min(), box.high.max()) if is_bounded(box).all() else (0, 1)
        self.low, self.range = float(low), float(high) - float(low) or 1.0
        self.layers, channels = nn.Sequential(), box.low.size // (height * width)
        self.shape = channels, height, width
        for count in itertools.chain(_CHANNELS, itertools.repeat(_CHANNELS[-1])):
            if min(height, width) <= _SMALLEST_SIDE:
                break
            self.layers.extend([nn.Conv2d(channels, count, 4, stride=2, padding=1), nn.ReLU()])
            channels, height, width = count, height // 2, width // 2
        last = nn.Linear(channels * height * width, _IMAGE_FEATURES)
        self.layers.extend([nn.Flatten(), last, nn.ReLU()])
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.orthogonal_(layer.weight, 2**0.5)
                layer.get_parameter("bias").detach().zero_()

    def forward(self, images: Tensor) -> Tensor:
        images = images.movedim(self.axes, (-2, -1)).reshape(-1, *self.shape)
        features: Tensor = self.layers((images - self.low) / self.range)
        return features


class PolicyModule(nn.Module):
    """Raw observations in, greedy and valid actions out."""

    mean: Tensor
    scale: Tensor
    codes: Tensor
    scaling: Tensor

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        inputs, outputs = model.inputs, model.outputs
        self.register_buffer("mean", torch.zeros(inputs.width))
        self.register_buffer("scale", torch.ones(inputs.width))
        self.register_buffer("codes", torch.tensor(inputs.codes), persistent=False)
        self.register_buffer("scaling", torch.tensor(outputs.scaling), persistent=False)
        raw = [inputs.leaves[at] for at in inputs.raw]
        self.network = None if model.network is None else copy.deepcopy(model.network).cpu()
        self.images = nn.ModuleList(map(ImageEncoder, raw) if self.network is None else [])
        # PPO compares probabilities from different batches, so dropout and the like stay off.
        self.eval()
        blanks = [torch.tensor(np.zeros((2, *leaf.shape), leaf.dtype)) for leaf in raw]
        with torch.no_grad():
            self.width = self.embed(torch.zeros(2, inputs.width), blanks).shape[1]
        self.actor = perceptron([self.width, *model.hidden, outputs.width])
        self.log_std = nn.Parameter(torch.zeros(outputs.width)) if outputs.is_gaussian else None

    def embed(self, features: Tensor, raw: Sequence[Tensor]) -> Tensor:
        """What the actor and the critic both start from."""
        floats = self.mean.dtype
        if self.network is None:
            limit = min(self.model.input_limit, torch.finfo(floats).max)
            normalised = ((features - self.mean) * self.scale).clamp(-limit, limit)
            images = [encode(x.to(floats)) for encode, x in zip(self.images, raw, strict=True)]
            return torch.cat([normalised, *images], 1) if images else normalised
        inputs = self.model.inputs
        leaves = (
            x.to(floats) if isinstance(leaf.space, spaces.Box | spaces.MultiBinary) else x.long()
            for leaf, x in zip(inputs.leaves, raw, strict=True)
        )
        found = self.network(nest(inputs.space, leaves))
        if not isinstance(found, Tensor) or found.ndim != 2 or len(found) != len(features):
            raise ValueError(
                "network must return a tensor of the shape (batch, features), and for a batch of "
                f"{len(features)} it gave {getattr(found, 'shape', type(found))}"
            )
        return torch.cat([features, found], 1) if features.shape[1] else found

    def outputs(self, leaves: Sequence[Any]) -> Tensor:
        """The logits, or the Gaussian's means."""
        inputs, leaves = self.model.inputs, list(map(self._tensor, leaves))
        parts = [part.to(self.mean.dtype) for part in inputs.encoded(torch, leaves, self.codes)]
        features = torch.cat([self.mean.new_zeros(leaves[0].shape[0], 0), *parts], 1)
        outputs: Tensor = self.actor(self.embed(features, [leaves[at] for at in inputs.raw]))
        return outputs

    def forward(self, observations: Any, masks: Any = None) -> Tensor:
        model, outputs = self.model, self.model.outputs
        call = model.read(torch, self._tensor, observations, masks)
        if not torch.compiler.is_compiling():
            model.check(torch, call)
        samples = outputs.likeliest(torch, self.outputs(call.leaves), call.masks)
        actions: Tensor = outputs.actions(torch, samples, self.scaling)
        return (actions[0] if call.is_single else actions).to(getattr(torch, outputs.dtype.name))

    def _tensor(self, value: Any) -> Tensor:
        tensor: Tensor = value if is_tensor(value) else torch.from_numpy(to_numpy(value).copy())
        return tensor.to(self.mean.device)


class TeamModule(nn.Module):
    """Observations by agent in, actions by agent out."""

    def __init__(self, roster: Roster, parts: Sequence[nn.Module]) -> None:
        super().__init__()
        self.roster, self.parts = roster, nn.ModuleList(parts)
        self.eval()

    def forward(self, observations: Any, masks: Any = None) -> dict[Any, Tensor]:
        calls = self.roster.calls(observations, masks)
        return {agent: self.parts[at](*arguments) for agent, at, *arguments in calls}
