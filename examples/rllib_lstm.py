"""RLlib's PPO with an LSTM, which two agents share, on multi-agent CartPole."""

import argparse
import math
import time

from ray.rllib.algorithms.ppo import PPOConfig
from vecgpu.adapters.rllib import configure

BATCH = 2048
MODEL = {"fcnet_hiddens": [64], "use_lstm": True, "lstm_cell_size": 32, "max_seq_len": 8}


def train(steps: int, seed: int, env_runners: int) -> None:
    iterations = math.ceil(steps / BATCH)
    config = (
        PPOConfig()
        .debugging(seed=seed)
        .env_runners(num_env_runners=env_runners)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
        .rl_module(model_config=MODEL | {"vf_share_layers": False})
        .training(train_batch_size_per_learner=BATCH, minibatch_size=512, num_epochs=6)
        .training(lr=3e-3, lambda_=0.95, vf_clip_param=float("inf"), use_kl_loss=False)
        .evaluation(evaluation_interval=iterations, evaluation_duration=5)
    )
    algorithm = configure(config, "vecgpu/MultiCartPole-v0", num_envs=32, num_agents=2).build_algo()

    started = time.perf_counter()
    for _ in range(iterations):
        results = algorithm.train()
    algorithm.stop()
    seconds = time.perf_counter() - started
    each = results["evaluation"]["env_runners"]["episode_return_mean"] / 2
    print(f"{iterations * BATCH:,} steps in {seconds:.1f} s, mean return of an agent {each:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--env-runners", type=int, default=0)
    train(**vars(parser.parse_args()))
