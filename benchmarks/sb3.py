"""Stable-Baselines3's PPO on 256 CartPoles: vecgpu beside SB3's own `DummyVecEnv`."""

import argparse
from collections.abc import Callable
from typing import Any

from comparison import print_heading, print_row, timed
from stable_baselines3 import PPO
from stable_baselines3.common import env_util
from vecgpu.adapters.sb3 import make_vec_env

COPIES = 256

# PPO's defaults make 10 passes in minibatches of 64, so that learning takes most of the time.
ROWS = {
    "rollout": {},
    "training, 4 epochs": {"n_epochs": 4, "batch_size": 1024},
    "training, defaults": {},
}


def turn_of(make: Callable[..., Any], row: str, steps: int) -> Callable[[], float]:
    envs = make("CartPole-v1", COPIES)
    model = PPO("MlpPolicy", envs, n_steps=steps, seed=0, device="cpu", **ROWS[row])
    if row == "rollout":
        model.train = lambda: None

    def run() -> int:
        model.learn(steps * COPIES, reset_num_timesteps=False)
        return steps * COPIES

    return timed(run)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=32, help="of each copy, in each turn")
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()

    print_heading("Dummy")
    for row in ROWS:
        sides = [turn_of(make, row, args.steps) for make in (make_vec_env, env_util.make_vec_env)]
        print_row(row, sides, args.turns)
