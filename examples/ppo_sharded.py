"""ppo.py with its envs shared among processes, one for each GPU or core:

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/ppo_sharded.py
"""

import argparse
import os
import sys
import time
from typing import Any

import torch
from ppo import (
    LEARNING_RATE,
    NUM_ENVS,
    ROLLOUT_STEPS,
    TARGET_RETURN,
    collect,
    evaluate,
    learn,
    network,
)
from torch import distributed, nn

import vecgpu


def shard(total: int, seed: int, rank: int, ranks: int, **keywords: Any) -> tuple[Any, Any]:
    """This rank's part of `total` copies, and their first observations."""
    first, end = total * rank // ranks, total * (rank + 1) // ranks
    envs = vecgpu.make_vec("CartPole-v1", end - first, **keywords)
    # Copy i adds i to the seed, so `seed + rank` would give ranks all streams but one in common.
    return envs, envs.reset(seed=seed + first)[0]


def average_gradients(optimizer: torch.optim.Adam, *_: Any) -> None:
    gradients = [parameter.grad for parameter in optimizer.param_groups[0]["params"]]
    total = nn.utils.parameters_to_vector(gradients)
    distributed.all_reduce(total)
    nn.utils.vector_to_parameters(total / distributed.get_world_size(), gradients)


def say(line: str) -> None:
    # `print` writes the newline separately, and another rank's line can come between.
    sys.stdout.write(f"{line}\n")


def train(device: str, seed: int, max_updates: int, init_method: str) -> float:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    envs, observations = shard(
        NUM_ENVS, seed, rank, ranks, device=device, autoreset_mode="SameStep"
    )
    test_envs, _ = shard(256, seed + NUM_ENVS, rank, ranks, device=device)

    torch.manual_seed(seed)  # the same first weights in every rank
    actor = network(observations.shape[1], int(envs.single_action_space.n)).to(envs.device)
    critic = network(observations.shape[1], 1).to(envs.device)
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], LEARNING_RATE)
    optimizer.register_step_pre_hook(average_gradients)
    torch.manual_seed(seed + 1 + rank)  # but actions of its own

    backend = "nccl" if device == "cuda" else "gloo"
    distributed.init_process_group(backend, init_method, rank=rank, world_size=ranks)
    started, mean_return = time.perf_counter(), 0.0
    for update in range(1, max_updates + 1):
        observations, rollout = collect(envs, observations, actor, critic)
        learn(rollout, actor, critic, optimizer)
        total = torch.tensor(evaluate(test_envs, actor), device=envs.device)
        distributed.all_reduce(total)
        mean_return = total.item() / ranks
        steps, seconds = update * ROLLOUT_STEPS * NUM_ENVS, time.perf_counter() - started
        if rank == 0:
            say(f"{steps:>9,} steps {seconds:6.1f} s   mean return {mean_return:5.1f}")
        if mean_return >= TARGET_RETURN:
            break
    weights = sum(parameter.sum().item() for parameter in actor.parameters())
    say(f"Rank {rank} had {envs.num_envs} copies. Its weights sum to {weights}")
    distributed.destroy_process_group()
    return mean_return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-updates", type=int, default=100)
    parser.add_argument("--init-method", default="env://", help="how the ranks find each other")
    if train(**vars(parser.parse_args())) < TARGET_RETURN:
        sys.exit(f"The mean return did not reach {TARGET_RETURN}.")
