"""An env that calls `backward()` inside `step`, in the process pool.

The agent picks the learning rate for each step of a small regression. Forked workers would hang
here, since this process has used torch already. vecgpu's start afresh, and need no main guard.
"""

from typing import Any

import gymnasium
import numpy as np
import torch

import vecgpu


class ChooseLearningRate(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (8,))
    action_space = gymnasium.spaces.Box(0, 1, ())

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.inputs = torch.tensor(self.np_random.normal(size=(64, 8)), dtype=torch.float32)
        self.targets = self.inputs.sum(1)
        self.weights = torch.zeros(8, requires_grad=True)
        return self.weights, {}

    def step(self, action: Any) -> Any:
        loss = self.loss()
        loss.backward()
        self.weights = (self.weights - float(action) * self.weights.grad).detach().requires_grad_()
        # Tensors may be returned as they are, even if they need gradients.
        return self.weights, loss - self.loss(), False, False, {"loss": self.loss()}

    def loss(self) -> torch.Tensor:
        return (self.inputs @ self.weights - self.targets).square().mean()


rates = torch.logspace(-3, -0.5, 6)
with vecgpu.make_vec(ChooseLearningRate, len(rates), "async", device="cpu") as envs:
    envs.reset(seed=0)
    for _ in range(30):
        *_, infos = envs.step(rates)
for rate, loss in zip(rates, infos["loss"], strict=True):
    print(f"learning rate {rate:.3f}: loss {loss:.6f}")
