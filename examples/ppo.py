"""PPO on CartPole, with the envs, the policy and the rollouts all on one device."""

import argparse
import sys
import time

import torch
from torch import nn

import vecgpu

NUM_ENVS = 512
ROLLOUT_STEPS = 32
EPOCHS = 4
MINIBATCHES = 8
LEARNING_RATE = 2e-3
GAMMA = 0.99
GAE_LAMBDA = 0.95
CLIP = 0.2
TARGET_RETURN = 475


def network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


def sample(actor: nn.Module, observations: torch.Tensor) -> torch.Tensor:
    # Gumbel's trick: `Categorical` would check its logits, and so wait for the GPU.
    logits = actor(observations)
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(-1)


def log_probability(
    actor: nn.Module, observations: torch.Tensor, actions: torch.Tensor
) -> torch.Tensor:
    return actor(observations).log_softmax(-1).gather(-1, actions[..., None])[..., 0]


@torch.no_grad()
def collect(
    envs: vecgpu.VecEnv, observations: torch.Tensor, actor: nn.Module, critic: nn.Module
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """The next observations, and a flat rollout with its advantages and value targets."""
    steps = []
    for _ in range(ROLLOUT_STEPS):
        actions = sample(actor, observations)
        following, rewards, terminated, truncated, infos = envs.step(actions)
        ended = terminated | truncated
        # A truncated episode would have gone on, so its last observation still has a value.
        reached = torch.where(ended[:, None], infos["final_obs"], following)
        steps.append((observations, actions, rewards, reached, terminated, ended))
        observations = following
    seen, actions, rewards, reached, terminated, ended = map(torch.stack, zip(*steps, strict=True))

    values = critic(seen)[..., 0]
    targets = (1 - GAMMA) * rewards + GAMMA * critic(reached)[..., 0] * ~terminated
    advantages = targets - values
    for step in reversed(range(ROLLOUT_STEPS - 1)):
        advantages[step] += GAMMA * GAE_LAMBDA * advantages[step + 1] * ~ended[step]
    normalised = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    rollout = seen, actions, log_probability(actor, seen, actions), normalised, values + advantages
    return observations, [part.flatten(0, 1) for part in rollout]


def learn(
    rollout: list[torch.Tensor], actor: nn.Module, critic: nn.Module, optimizer: torch.optim.Adam
) -> None:
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(rollout[0]), device=rollout[0].device).chunk(MINIBATCHES):
            seen, actions, old_log_probability, advantages, targets = (x[rows] for x in rollout)
            ratio = (log_probability(actor, seen, actions) - old_log_probability).exp()
            gain = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
            loss = (critic(seen)[:, 0] - targets).square().mean() - gain.mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


@torch.no_grad()
def evaluate(envs: vecgpu.VecEnv, actor: nn.Module) -> float:
    """The mean return of one whole episode in each copy."""
    observations, _ = envs.reset()
    returns = torch.zeros(envs.num_envs, device=envs.device)
    running = torch.ones_like(returns, dtype=torch.bool)
    for _ in range(envs.spec.max_episode_steps):
        observations, rewards, terminated, truncated, _ = envs.step(sample(actor, observations))
        returns += rewards * running
        running &= ~(terminated | truncated)
    return returns.mean().item()


def train(device: str, seed: int, max_updates: int) -> float:
    torch.manual_seed(seed)
    envs = vecgpu.make_vec("CartPole-v1", NUM_ENVS, device=device, autoreset_mode="SameStep")
    test_envs = vecgpu.make_vec("CartPole-v1", 256, device=device)
    test_envs.reset(seed=seed + NUM_ENVS)
    observations, _ = envs.reset(seed=seed)
    print(
        f"Training on {envs.num_envs} CartPoles in {envs.vectorization_mode} mode on {envs.device}"
    )

    actor = network(observations.shape[1], int(envs.single_action_space.n)).to(envs.device)
    critic = network(observations.shape[1], 1).to(envs.device)
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], LEARNING_RATE)
    started, mean_return = time.perf_counter(), 0.0
    for update in range(1, max_updates + 1):
        observations, rollout = collect(envs, observations, actor, critic)
        learn(rollout, actor, critic, optimizer)
        mean_return = evaluate(test_envs, actor)
        steps, seconds = update * ROLLOUT_STEPS * NUM_ENVS, time.perf_counter() - started
        print(f"{steps:>9,} steps {seconds:6.1f} s   mean return {mean_return:5.1f}", flush=True)
        if mean_return >= TARGET_RETURN:
            break
    return mean_return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-updates", type=int, default=100)
    if train(**vars(parser.parse_args())) < TARGET_RETURN:
        sys.exit(f"The mean return did not reach {TARGET_RETURN}.")
