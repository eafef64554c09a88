"""Stable-Baselines3's PPO on CartPole. The only line that knows of vecgpu is the import."""

import time

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from vecgpu.adapters.sb3 import make_vec_env

STEPS = 40_960

started = time.perf_counter()
envs = make_vec_env("CartPole-v1", n_envs=64)
model = PPO(
    "MlpPolicy", envs, n_steps=32, batch_size=256, learning_rate=1e-3, seed=0, device="cpu"
).learn(STEPS)
score, _ = evaluate_policy(model, make_vec_env("CartPole-v1", 32, seed=1000), n_eval_episodes=32)
print(f"{STEPS:,} steps in {time.perf_counter() - started:.1f} s, return {score:.1f}")
