"""Stable-Baselines3's PPO on simple_tag, one side at a time.

The chasers learn against a random runner. The runner then learns against those chasers.
"""

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from vecgpu.adapters.sb3 import make_vec_env

ENV = "mpe/simple_tag_v4"
SETTINGS = {"n_steps": 25, "batch_size": 480, "n_epochs": 4, "gamma": 0.9, "learning_rate": 2e-3}


def train(side, opponent, worlds, steps):
    def score(deterministic):
        envs = make_vec_env(ENV, 200, seed=1000, side=side, opponent=opponent)
        return evaluate_policy(model, envs, envs.num_envs, deterministic=deterministic)[0]

    envs = make_vec_env(ENV, worlds, side=side, opponent=opponent)
    envs = VecNormalize(envs, norm_obs=False, gamma=SETTINGS["gamma"])
    model = PPO("MlpPolicy", envs, seed=0, device="cpu", **SETTINGS)
    print(f"{side}: untrained, return {score(deterministic=False):.1f}")
    model.learn(steps)
    print(f"{side}: {steps:,} steps, return {score(deterministic=True):.1f}")
    return model


chasers = train("adversary", "random", worlds=64, steps=144_000)
train("agent", chasers, worlds=96, steps=96_000)
