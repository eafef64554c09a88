"""sb3-contrib's MaskablePPO learns tic-tac-toe, in both seats, against random legal play."""

import time

import numpy as np
from pettingzoo.classic import tictactoe_v3
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from vecgpu.adapters.sb3 import make_vec_env

WORLDS = 128
STEPS = 40_960  # the learner's own moves


def score(model, deterministic):
    envs = make_vec_env(tictactoe_v3.env, WORLDS, seed=1000, opponent="random")
    returns, _ = evaluate_policy(model, envs, 1000, deterministic, return_episode_rewards=True)
    wins, losses = np.mean(np.equal(returns, 1)), np.mean(np.equal(returns, -1))
    return f"wins {wins:.0%}, loses {losses:.0%}, return {wins - losses:.2f}"


started = time.perf_counter()
envs = make_vec_env(tictactoe_v3.env, WORLDS, opponent="random")
settings = {"n_steps": 16, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-3}
model = MaskablePPO("MultiInputPolicy", envs, seed=0, device="cpu", **settings)
print(f"untrained, {score(model, deterministic=False)}")
result = score(model.learn(STEPS), deterministic=True)
print(f"{STEPS:,} steps in {time.perf_counter() - started:.1f} s, {result}")
