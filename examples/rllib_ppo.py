"""RLlib's PPO on CartPole. The call of `configure` takes the place of `.environment(...)`."""

import argparse
import math
import time

from ray.rllib.algorithms.ppo import PPOConfig
from vecgpu.adapters.rllib import configure

BATCH = 4096


def train(steps: int, seed: int, env_runners: int) -> None:
    iterations = math.ceil(steps / BATCH)
    config = (
        PPOConfig()
        .debugging(seed=seed)
        .env_runners(num_env_runners=env_runners)
        .rl_module(model_config={"fcnet_hiddens": [64, 64]})
        .training(train_batch_size_per_learner=BATCH, minibatch_size=512, num_epochs=6)
        .training(lr=2e-3, lambda_=0.95, vf_clip_param=float("inf"), use_kl_loss=False)
        .evaluation(evaluation_interval=iterations, evaluation_duration=10)
    )
    algorithm = configure(config, "CartPole-v1", num_envs=64).build_algo()

    started = time.perf_counter()
    for _ in range(iterations):
        results = algorithm.train()
    algorithm.stop()
    seconds = time.perf_counter() - started
    mean_return = results["evaluation"]["env_runners"]["episode_return_mean"]
    print(f"{iterations * BATCH:,} steps in {seconds:.1f} s, mean return {mean_return:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--env-runners", type=int, default=0)
    train(**vars(parser.parse_args()))
