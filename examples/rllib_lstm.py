"""RLlib's PPO on four CartPole agents, with two policies and a recurrent module of our own."""

import argparse
import math
import time

import numpy as np
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn
from vecgpu.adapters.rllib import configure

BATCH = 1024
POLICY_OF = {"agent_0": "left", "agent_1": "left", "agent_2": "right", "agent_3": "right"}


class Recurrent(TorchRLModule, ValueFunctionAPI):
    """An LSTM chooses the actions. RLlib keeps its state for each agent of each world.

    Observations are [sequences, time, features], and states are [sequences, width].
    """

    def setup(self):
        features, width = self.observation_space.shape[0], self.model_config["width"]
        self.encoder = nn.Sequential(nn.Linear(features, width), nn.Tanh())
        self.memory = nn.LSTM(width, width, batch_first=True)
        self.actor = nn.Linear(width, int(self.action_space.n))
        self.critic = nn.Sequential(nn.Linear(features, 64), nn.Tanh(), nn.Linear(64, 1))

    def get_initial_state(self):
        return {name: np.zeros(self.memory.hidden_size, np.float32) for name in ("hidden", "cell")}

    def _forward(self, batch, **kwargs):
        state = batch[Columns.STATE_IN]
        before = state["hidden"][None], state["cell"][None]  # torch wants an axis for the layers
        outputs, (hidden, cell) = self.memory(self.encoder(batch[Columns.OBS]), before)
        return {
            Columns.ACTION_DIST_INPUTS: self.actor(outputs),
            Columns.STATE_OUT: {"hidden": hidden[0], "cell": cell[0]},
        }

    def compute_values(self, batch, embeddings=None):
        return 10 * self.critic(batch[Columns.OBS])[..., 0]  # values reach 100


def train(steps: int, seed: int, env_runners: int) -> None:
    iterations = math.ceil(steps / BATCH)
    module = RLModuleSpec(Recurrent, model_config={"width": 32, "max_seq_len": 8})
    config = (
        PPOConfig()
        .debugging(seed=seed)
        .env_runners(num_env_runners=env_runners)
        .multi_agent(
            policies=set(POLICY_OF.values()),
            policy_mapping_fn=lambda agent, *_, **__: POLICY_OF[agent],
        )
        .rl_module(rl_module_spec=module)
        .training(train_batch_size_per_learner=BATCH, minibatch_size=512, num_epochs=6)
        .training(
            lr=2e-3, lambda_=0.95, grad_clip=0.5, vf_clip_param=float("inf"), use_kl_loss=False
        )
        .evaluation(evaluation_interval=iterations, evaluation_duration=5)
    )
    algorithm = configure(config, "vecgpu/MultiCartPole-v0", num_envs=16, num_agents=4).build_algo()

    started = time.perf_counter()
    for _ in range(iterations):
        results = algorithm.train()
    algorithm.stop()
    print(f"{iterations * BATCH:,} steps in {time.perf_counter() - started:.1f} s")
    returns = results["evaluation"]["env_runners"]["agent_episode_returns_mean"]
    for agent, policy in POLICY_OF.items():
        print(f"{agent} ({policy}): mean return {returns[agent]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--env-runners", type=int, default=0)
    train(**vars(parser.parse_args()))
