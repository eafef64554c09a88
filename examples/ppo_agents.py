"""PPO with one policy for all agents of simple_spread. Nothing leaves the device.

The flat view has a row for each agent, so the networks and the update are those of ppo.py.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

import torch
from ppo import LEARNING_RATE, learn, log_probability, network, sample
from torch import nn

import vecgpu

ENV = "mpe/simple_spread_v4"
NUM_WORLDS = 128
EPISODE_STEPS = 25
GAMMA = 0.9
GAE_LAMBDA = 0.8
# A random policy's return is about -27, give or take 0.3 over the test worlds.
TARGET_GAIN = 6


@torch.no_grad()
def collect(envs: vecgpu.VecEnv, actor: nn.Module, critic: nn.Module) -> list[torch.Tensor]:
    """One episode in each world, as a flat rollout with its advantages and value targets."""
    observations, steps = envs.reset()[0], []
    for _ in range(EPISODE_STEPS):
        actions = sample(actor, observations)
        following, rewards, *_ = envs.step(actions)
        steps.append((observations, actions, rewards))
        observations = following
    seen, actions, rewards = map(torch.stack, zip(*steps, strict=True))

    # Most of a reward is how the world happens to stand. Its change is what an agent earned.
    gains = rewards.diff(dim=0, prepend=rewards[:1])
    values = critic(torch.cat([seen, observations[None]]))[..., 0]
    advantages = gains + GAMMA * values[1:] - values[:-1]
    for step in reversed(range(EPISODE_STEPS - 1)):
        advantages[step] += GAMMA * GAE_LAMBDA * advantages[step + 1]
    normalised = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    targets = values[:-1] + advantages
    rollout = seen, actions, log_probability(actor, seen, actions), normalised, targets
    return [part.flatten(0, 1) for part in rollout]


@torch.no_grad()
def evaluate(envs: vecgpu.VecEnv, policy: Callable[[torch.Tensor], torch.Tensor]) -> float:
    """An agent's mean return over one episode, from the same starts every time."""
    observations, _ = envs.reset(seed=1_000_000)
    returns = torch.zeros(envs.num_envs, device=envs.device)
    for _ in range(EPISODE_STEPS):
        observations, rewards, *_ = envs.step(policy(observations))
        returns += rewards
    return returns.mean().item()


def train(device: str, seed: int, max_updates: int) -> float:
    """Returns the gain over a random policy."""
    torch.manual_seed(seed)
    envs = vecgpu.make_parallel_vec(ENV, NUM_WORLDS, device=device).as_vector_env()
    test_envs = vecgpu.make_parallel_vec(ENV, 1024, device=device).as_vector_env()
    print(f"Training on {NUM_WORLDS} worlds in {envs.vectorization_mode} mode on {envs.device}")

    choices = int(envs.single_action_space.n)
    baseline = evaluate(test_envs, lambda x: torch.randint(choices, (len(x),), device=x.device))
    print(f"   random policy   mean return {baseline:5.1f}")

    observations, _ = envs.reset(seed=seed)
    actor = network(observations.shape[1], choices).to(envs.device)
    critic = network(observations.shape[1], 1).to(envs.device)
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], LEARNING_RATE)
    mean_return = baseline
    for update in range(1, max_updates + 1):
        learn(collect(envs, actor, critic), actor, critic, optimizer)
        if update % 5 == 0:
            mean_return = evaluate(test_envs, partial(sample, actor))
            steps = update * EPISODE_STEPS * NUM_WORLDS
            print(f"{steps:>10,} steps   mean return {mean_return:5.1f}", flush=True)
            if mean_return - baseline >= TARGET_GAIN:
                break
    return mean_return - baseline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-updates", type=int, default=300)
    if train(**vars(parser.parse_args())) < TARGET_GAIN:
        sys.exit(f"The policy did not beat a random one by {TARGET_GAIN}.")
