"""rlpyt's DQN, C51 or PPO on CartPole. rlpyt must be on PYTHONPATH: see docs/how-to/rlpyt.md."""

import argparse
import time
from statistics import mean

from rlpyt.algos.pg.ppo import PPO
from rlpyt.runners.minibatch_rl import MinibatchRlEval
from vecgpu.adapters.rlpyt import Sampler
from vecgpu.adapters.rlpyt.agents import CatDqnAgent, CategoricalPgAgent, DqnAgent
from vecgpu.adapters.rlpyt.algos import DQN, CategoricalDQN

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("algorithm", choices=["dqn", "c51", "ppo"])
parser.add_argument("--steps", type=int, default=40_960)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

q_learning = {
    "batch_size": 128,
    "replay_size": 50_000,
    "min_steps_learn": 1000,
    "eps_steps": 15_000,
    "n_step_return": 10,
    "target_update_interval": 25,
    "double_dqn": True,
}
if args.algorithm == "dqn":
    algo = DQN(learning_rate=1e-3, delta_clip=None, **q_learning)
    agent, batch_T = DqnAgent(), 4
elif args.algorithm == "c51":
    # A reward of 1 a step, discounted by 0.99, adds up to 100 at most.
    algo = CategoricalDQN(V_min=0, V_max=100, learning_rate=3e-3, **q_learning)
    agent, batch_T = CatDqnAgent(), 4
else:
    algo = PPO(
        learning_rate=5e-3, gae_lambda=0.95, ratio_clip=0.2, epochs=8, normalize_advantage=True
    )
    agent, batch_T = CategoricalPgAgent(), 32


class Runner(MinibatchRlEval):
    """Keeps the latest evaluation's mean return, which rlpyt only logs."""

    def log_diagnostics(self, itr, episodes, *args):
        self.score = mean(episode.Return for episode in episodes)
        super().log_diagnostics(itr, episodes, *args)


started = time.perf_counter()
sampler = Sampler("CartPole-v1", batch_T, batch_B=32, eval_n_envs=32, eval_max_steps=32 * 1000)
runner = Runner(algo, agent, sampler, args.steps, args.seed, log_interval_steps=10_240)
runner.train()
print(f"{args.steps:,} steps in {time.perf_counter() - started:.1f} s, return {runner.score:.1f}")
