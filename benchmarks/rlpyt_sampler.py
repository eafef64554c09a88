"""rlpyt's PPO on 256 CartPoles: vecgpu's `Sampler` beside rlpyt's own `SerialSampler`."""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import gymnasium
from comparison import print_heading, print_row, timed
from rlpyt.algos.pg.ppo import PPO
from rlpyt.envs.base import EnvInfo
from rlpyt.samplers.serial.sampler import SerialSampler
from rlpyt.utils.logging import logger
from vecgpu.adapters.rlpyt import RlpytEnv, Sampler
from vecgpu.adapters.rlpyt.agents import CategoricalPgAgent

COPIES = 256


class BareCartPole:
    """The least that `SerialSampler` needs, so that it is charged for no adapter."""

    spaces = RlpytEnv("CartPole-v1").spaces
    observation_space, action_space = spaces

    def __init__(self) -> None:
        self._env = gymnasium.make("CartPole-v1")

    def reset(self) -> Any:
        return self._env.reset()[0]

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, _ = self._env.step(action)
        return observation, reward, terminated or truncated, EnvInfo()


def turn_of(sampler: Any, learns: bool, turns: int) -> Callable[[], float]:
    agent, algo, iterations = CategoricalPgAgent(), PPO(), itertools.count()
    sampler.initialize(agent, seed=0, bootstrap_value=True)
    algo.initialize(agent, turns, sampler.batch_spec, sampler.mid_batch_reset)

    def run() -> int:
        samples, _ = sampler.obtain_samples(iteration := next(iterations))
        if learns:
            agent.train_mode(iteration)
            algo.optimize_agent(iteration, samples)
        return sampler.batch_size

    return timed(run)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=32, help="of each copy, in each turn")
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()

    logger.disable()
    print_heading("Serial")
    for row, learns in (("sampling", False), ("training, defaults", True)):
        ours = Sampler("CartPole-v1", args.steps, COPIES)
        theirs = SerialSampler(BareCartPole, {}, args.steps, COPIES, max_decorrelation_steps=0)
        sides = [turn_of(sampler, learns, args.turns) for sampler in (ours, theirs)]
        print_row(row, sides, args.turns)
