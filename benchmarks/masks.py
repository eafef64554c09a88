"""Action masks on 64 copies of a job shop: beside Gymnasium's sync mode, and in MaskablePPO."""

import argparse
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from comparison import print_heading, print_row, timed

import vecgpu

COPIES = 64


class JobShop(gym.Env):
    """Start a job's next operation, or wait for a machine. The reward is minus the time."""

    def __init__(self, jobs=10, machines=5):
        self.jobs, self.machines = jobs, machines
        self.action_space = gym.spaces.Discrete(jobs + 1)
        self.observation_space = gym.spaces.Box(0, 1, (jobs, 3), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.durations = self.np_random.integers(1, 10, (self.jobs, self.machines))
        self.routes = np.zeros((self.jobs, self.machines), int)
        for job in range(self.jobs):
            self.routes[job] = self.np_random.permutation(self.machines)
        self.progress = np.zeros(self.jobs, int)
        self.job_free_at = np.zeros(self.jobs, int)
        self.machine_free_at = np.zeros(self.machines, int)
        self.time = 0
        return self._observe(), {}

    def action_masks(self):
        mask = np.zeros(self.jobs + 1, bool)
        for job in range(self.jobs):
            if self.progress[job] < self.machines and self.job_free_at[job] <= self.time:
                machine = self.routes[job, self.progress[job]]
                mask[job] = self.machine_free_at[machine] <= self.time
        mask[self.jobs] = (self.machine_free_at > self.time).any()
        return mask

    def step(self, action):
        before = self.time
        if action == self.jobs:
            ends = [end for end in self.machine_free_at if end > self.time]
            self.time = int(min(ends))
        else:
            operation = self.progress[action]
            end = self.time + self.durations[action, operation]
            self.machine_free_at[self.routes[action, operation]] = end
            self.job_free_at[action] = end
            self.progress[action] += 1
        done = bool((self.progress == self.machines).all())
        if done:
            self.time = int(self.job_free_at.max())
        return self._observe(), float(before - self.time), done, False, {}

    def _observe(self):
        observation = np.zeros((self.jobs, 3), np.float32)
        for job in range(self.jobs):
            observation[job, 0] = self.progress[job] / self.machines
            observation[job, 1] = max(self.job_free_at[job] - self.time, 0) / 10
            if self.progress[job] < self.machines:
                observation[job, 2] = self.durations[job, self.progress[job]] / 10
        return observation


def masked_steps(envs: Any, steps: int) -> Callable[[], float]:
    rng = np.random.default_rng(0)
    envs.reset(seed=0)

    def run() -> int:
        for _ in range(steps):
            masks = np.stack(envs.call("action_masks"))
            envs.step((rng.random(masks.shape) * masks).argmax(1))
        return steps * COPIES

    run()
    return timed(run)


def maskable_ppo(make: Callable[..., Any], steps: int, **settings: Any) -> Callable[[], float]:
    from sb3_contrib import MaskablePPO

    envs = make(JobShop, COPIES)
    model = MaskablePPO("MlpPolicy", envs, n_steps=steps, seed=0, device="cpu", **settings)

    def run() -> int:
        model.learn(steps * COPIES, reset_num_timesteps=False)
        return steps * COPIES

    run()
    return timed(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=64, help="of each copy, in each turn")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--no-training", action="store_true")
    args = parser.parse_args()

    print_heading("sync")
    both = vecgpu.make_vec(JobShop, COPIES), gym.vector.SyncVectorEnv([JobShop] * COPIES)
    print_row("masks and a step", [masked_steps(x, args.steps) for x in both], args.turns)
    if args.no_training:
        return

    from stable_baselines3.common import env_util
    from vecgpu.adapters.sb3 import make_vec_env

    print_heading("Dummy")
    rows = {"training, 4 epochs": {"n_epochs": 4, "batch_size": 1024}, "training, defaults": {}}
    for row, settings in rows.items():
        makers = make_vec_env, env_util.make_vec_env
        print_row(row, [maskable_ppo(x, args.steps, **settings) for x in makers], args.turns)


if __name__ == "__main__":
    main()
