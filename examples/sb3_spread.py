"""Stable-Baselines3's PPO on simple_spread: three agents share one policy."""

import time

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from vecgpu.adapters.sb3 import make_vec_env

ENV = "mpe/simple_spread_v4"  # to SB3, each agent of each world is an env
STEPS = 144_000  # counted over all agents


def score(model, deterministic):
    envs = make_vec_env(ENV, 100, seed=1000)
    return evaluate_policy(model, envs, envs.num_envs, deterministic=deterministic)[0]


started = time.perf_counter()
envs = VecNormalize(make_vec_env(ENV, 64), norm_obs=False, gamma=0.9)
settings = {"n_steps": 25, "batch_size": 480, "n_epochs": 4, "gamma": 0.9, "learning_rate": 2e-3}
model = PPO("MlpPolicy", envs, seed=0, device="cpu", **settings)
print(f"untrained, return {score(model, deterministic=False):.1f}")
result = score(model.learn(STEPS), deterministic=True)
print(f"{STEPS:,} steps in {time.perf_counter() - started:.1f} s, return {result:.1f}")
