"""The learner for CUDA, images, wide networks, the user's own module and several processes.

Nothing in `act`, `estimate_values` or `update` waits for the device, so CUDA graphs can hold them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vecgpu.training.model import Weights, first_weights
from vecgpu.training.modules import PolicyModule, perceptron
from vecgpu.training.ranks import Ranks
from vecgpu.training.rollout import Rollout
from vecgpu.training.settings import ADAM_BETAS, ADAM_EPSILON, LOSSES, MOST_LOG_RATIO

# Unlike -inf, this times a probability of zero is zero.
_ILLEGAL = -1e30


class TorchLearner:
    def __init__(self, rollout: Rollout, rng: np.random.Generator, ranks: Ranks) -> None:
        self._rollout, self._settings, self._ranks = rollout, rollout.settings, ranks
        self._outputs, hidden, device = rollout.outputs, rollout.settings.hidden, rollout.device
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(int(rng.spawn(1)[0].integers(2**62)))
            self._policy = policy = PolicyModule(rollout.model)
            self._critic = perceptron([policy.width, *hidden, 1])
        layers = nn.ModuleDict({"actor": policy.actor, "critic": self._critic})
        weights = first_weights(rng, policy.width, hidden, self._outputs.width)
        with torch.no_grad():
            for name, parameter in layers.named_parameters():
                parameter[...] = torch.as_tensor(weights.get(name, 0.0))
        self._all = nn.ModuleDict({"policy": policy, "critic": self._critic})
        self._all.load_state_dict(ranks.of_first(self._all.state_dict()))
        for module in self._all.to(device).modules():
            if isinstance(module, nn.RNNBase):  # cuDNN has no gradients for it in `eval` mode
                module.train().dropout = 0.0
        policy.mean, policy.scale = torch.as_tensor(rollout.mean), torch.as_tensor(rollout.scale)
        self._generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))

        self.parameters = {
            name.removeprefix("policy."): parameter
            for name, parameter in self._all.named_parameters()
            if parameter.requires_grad
        }
        parameters = list(self.parameters.values())
        # All gradients are views of one tensor, which is clipped and sent whole.
        self._gradient = torch.zeros(sum(x.numel() for x in parameters), device=device)
        parts = torch.split(self._gradient, [x.numel() for x in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.data = parameter.data.contiguous()
            parameter.grad = part.view_as(parameter)
        # A graph would keep a float as it was at the capture.
        self._rate = torch.tensor(self._settings.learning_rate, dtype=torch.float32, device=device)
        self._optimizer = torch.optim.Adam(
            parameters,
            self._rate,
            ADAM_BETAS,
            ADAM_EPSILON,
            fused=True,
            capturable=self._gradient.is_cuda,
        )

    def _rows(self, name: str) -> Tensor:
        """One of the rollout's arrays, in its own memory, with steps and copies as one axis."""
        return torch.as_tensor(getattr(self._rollout, name)).flatten(0, 1)

    def _embedded(self, rows: slice | Tensor) -> Tensor:
        raw = [torch.as_tensor(x).flatten(0, 1)[rows] for x in self._rollout.raw]
        return self._policy.embed(self._rows("features")[rows], raw)

    def _wanted(self, is_left_out: Tensor, most: int, least: int = 1) -> Tensor:
        """The places that are wanted. For a graph, others follow them, up to the `most`."""
        count = most if self._rollout.is_captured else max(int((~is_left_out).sum()), least)
        return is_left_out.byte().argsort(stable=True)[:count]

    def _step_rows(self, step: int) -> slice | Tensor:
        rollout, start = self._rollout, step * self._settings.num_envs
        rows = slice(start, start + self._settings.num_envs)
        if not rollout.has_agents:
            return rows
        return start + self._wanted(self._rows("idle")[rows], rollout.most_moves)

    def _minibatches(self, order: Tensor) -> list[Tensor]:
        rollout, settings = self._rollout, self._settings
        if not rollout.has_agents:
            return [order[a:b] for a, b in itertools.pairwise(settings.minibatch_starts)]
        first, count = rollout.first, settings.minibatches
        most = first * settings.num_envs + (settings.rollout_steps - first) * rollout.most_moves
        rows = order[self._wanted(self._rows("unused")[order], most, count)]
        return [rows[at::count] for at in range(count)]

    def set_learning_rate(self, rate: float) -> None:
        self._rate.fill_(rate)

    def shuffle(self) -> None:
        noise = torch.as_tensor(self._rollout.noise)
        if self._outputs.is_gaussian:
            noise.normal_(generator=self._generator)
        else:  # the greatest sum of a logit and Gumbel noise is a draw from the softmax
            noise.exponential_(generator=self._generator).add_(1e-30).log_().neg_()
        for order in torch.as_tensor(self._rollout.order):
            order[...] = torch.randperm(len(order), generator=self._generator, device=order.device)

    @torch.no_grad()
    def act(self, step: int) -> None:
        rows, log_std = self._step_rows(step), self._policy.log_std
        outputs, noise = self._actor(self._embedded(rows), rows), self._rows("noise")[rows]
        noisy = outputs + (noise if log_std is None else log_std.exp() * noise)
        self._rows("samples")[rows] = self._outputs.likeliest(torch, noisy, None).view(
            len(noisy), -1
        )
        self._rows("log_probabilities")[rows] = self._judged(outputs, rows)[0]

    @torch.no_grad()
    def estimate_values(self) -> None:
        values, size = self._rows("values"), self._settings.rows // self._settings.minibatches
        parts: Sequence[slice | Tensor] = [slice(x, x + size) for x in range(0, len(values), size)]
        if self._rollout.has_agents:
            unread = torch.as_tensor(self._rollout.unread()).flatten()
            parts = torch.split(self._wanted(unread, len(values)), size)
        for rows in parts:
            values[rows] = self._critic(self._embedded(rows))[:, 0]

    def _actor(self, embedded: Tensor, rows: slice | Tensor) -> Tensor:
        outputs: Tensor = self._policy.actor(embedded)
        is_masked = self._rollout.mask_source
        return outputs.where(self._rows("masks")[rows], _ILLEGAL) if is_masked else outputs

    def _judged(self, outputs: Tensor, rows: slice | Tensor) -> tuple[Tensor, Tensor]:
        """The samples' log probabilities, which for a Gaussian lack the constant, and entropies."""
        samples, log_std = self._rows("samples")[rows], self._policy.log_std
        if log_std is not None:
            z = (samples - outputs) / log_std.exp()
            entropy = (log_std + math.log(2 * math.pi * math.e) / 2).sum().expand(len(z))
            return -(z * z / 2 + log_std).sum(1), entropy
        choices = [part.log_softmax(1) for part in self._outputs.by_choice(outputs)]
        chosen = [part.gather(1, samples[:, at, None]) for at, part in enumerate(choices)]
        logs = torch.cat(choices, 1)
        return torch.cat(chosen, 1).sum(1), -(logs.exp() * logs).sum(1)

    def _losses(self, rows: Tensor) -> Tensor:
        """The `LOSSES`, as means over the rows that are learnt from."""
        embedded, clip = self._embedded(rows), self._settings.clip_range
        log_probability, entropy = self._judged(self._actor(embedded, rows), rows)
        change = log_probability - self._rows("log_probabilities")[rows]
        log_ratio = change.clamp(max=MOST_LOG_RATIO)
        ratio, advantage = log_ratio.exp(), self._rows("advantages")[rows]
        clipped = ratio.clamp(1 - clip, 1 + clip)
        policy_loss = -torch.min(ratio * advantage, clipped * advantage)
        value_loss = (self._critic(embedded)[:, 0] - self._rows("targets")[rows]).square() / 2
        by_row = [policy_loss, value_loss, entropy, ratio - 1 - log_ratio, clipped != ratio]
        is_step = ~self._rows("unused")[rows]
        return (torch.stack(by_row) * is_step).sum(1) / is_step.sum().clamp(min=1)

    @torch.enable_grad()
    def update(self) -> Tensor:
        settings, gradient = self._settings, self._gradient
        total = gradient.new_zeros(len(LOSSES))
        for order in torch.as_tensor(self._rollout.order):
            for rows in self._minibatches(order):
                policy_loss, value_loss, entropy, _, _ = losses = self._losses(rows)
                loss = policy_loss + settings.vf_coef * value_loss - settings.ent_coef * entropy
                gradient.zero_()
                loss.backward()
                self._ranks.total(gradient).div_(self._ranks.count)
                gradient *= (settings.max_grad_norm / (gradient.norm() + 1e-6)).clamp(max=1)
                self._optimizer.step()
                total += losses.detach()
        self._ranks.total(total)
        return total / (settings.epochs * settings.minibatches * self._ranks.count)

    def weights(self) -> Weights:
        return {name: x.clone() for name, x in self._policy.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        """On the host, so that a run can go on with another GPU."""
        adam = self._optimizer.state_dict()
        adam["state"] = {at: _on_host(state) for at, state in adam["state"].items()}
        adam["param_groups"][0]["lr"] = float(self._rate)
        return {
            "modules": _on_host(self._all.state_dict()),
            "optimizer": adam,
            "rng": self._generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._all.load_state_dict(state["modules"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._optimizer.param_groups[0]["lr"] = self._rate
        self._generator.set_state(state["rng"])

    def close(self) -> None:
        """It has no threads of its own."""


def _on_host(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cpu() for name, tensor in tensors.items()}
