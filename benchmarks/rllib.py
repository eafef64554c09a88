"""RLlib's PPO on 256 CartPoles: vecgpu's batch beside RLlib's own "sync" mode."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from comparison import print_heading, print_row, timed

COPIES = 256

# PPO's defaults make 30 passes in minibatches of 128, so that learning takes most of the time.
LEARNERS = {
    "training, 6 epochs": {"num_epochs": 6, "minibatch_size": 512},
    "training, defaults": {},
}


def sampler(algorithm: Any) -> Callable[[], float]:
    def run() -> int:
        steps = sum(map(len, algorithm.env_runner.sample()))
        algorithm.env_runner.get_metrics()  # it keeps every episode until asked
        return steps

    return timed(run)


def trainer(algorithm: Any) -> Callable[[], float]:
    return timed(lambda: algorithm.train()["env_runners"]["num_env_steps_sampled"])


def compare(batch: int, turns: int) -> None:
    from ray.rllib.algorithms.ppo import PPOConfig
    from vecgpu.adapters.rllib import configure

    print_heading("sync")
    rows = [("sampling", sampler, {}), *((name, trainer, x) for name, x in LEARNERS.items())]
    for name, turn_of, learner in rows:
        config = PPOConfig().debugging(seed=0).env_runners(num_env_runners=0)
        config.training(train_batch_size_per_learner=batch, **learner)
        ours = configure(config.copy(), "CartPole-v1", COPIES).build_algo()
        config.environment("CartPole-v1").env_runners(num_envs_per_env_runner=COPIES)
        theirs = config.build_algo()
        print_row(name, [turn_of(ours), turn_of(theirs)], turns)
        ours.stop()
        theirs.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32 * COPIES, help="steps in each turn")
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()

    sys.path.insert(0, str(Path(__file__).parent.parent))
    from tests.local_ray import local_ray

    with tempfile.TemporaryDirectory() as home, local_ray(Path(home)):
        compare(**vars(arguments))
