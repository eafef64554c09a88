"""Envs that draw from `np.random`, `random` or a `RandomState`, against Gymnasium's sync mode."""

import random

import gymnasium
import numpy as np

import vecgpu
from vecgpu.cli.timing import best_times, stepper

TURNS = 10
COPIES = 1024
TIME_LIMIT = 200


class Drift(gymnasium.Env):
    """A point that is pushed along a line until it leaves it."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.x, self.speed = self.start(seed)
        return np.array([self.x, self.speed], np.float32), {}

    def step(self, action):
        self.speed = 0.9 * self.speed + 0.01 * (action - 1) + self.wind()
        self.x += self.speed
        seen = np.array([self.x, self.speed], np.float32)
        return seen, -abs(self.x), bool(abs(self.x) > 2), False, {}

    def start(self, seed):
        return np.random.uniform(-1, 1), random.choice([-0.1, 0.1])

    def wind(self):
        return 0.001


class Gusts(Drift):
    def wind(self):
        return np.random.normal(0, 0.01) if random.random() < 0.8 else 0.0


class OwnGusts(Drift):
    def start(self, seed):
        self.rng = np.random.RandomState(seed)
        return self.rng.uniform(-1, 1), 0.0

    def wind(self):
        return self.rng.normal(0, 0.01)


ROWS = {
    "Global generators in reset alone": Drift,
    "Global generators at every step": Gusts,
    "An own RandomState at every step": OwnGusts,
}


def main():
    print(f"{f'{COPIES:,} copies':<40}{'a step':>11}{'over sync':>11}")
    for name, env in ROWS.items():
        ours = vecgpu.make_vec(env, COPIES, max_episode_steps=TIME_LIMIT)
        theirs = gymnasium.vector.SyncVectorEnv(
            [lambda env=env: gymnasium.wrappers.TimeLimit(env(), TIME_LIMIT)] * COPIES
        )
        our_time, their_time = best_times([stepper(ours), stepper(theirs)], TURNS)
        assert ours.vectorization_mode == "kernel"
        print(f"{name:<40}{our_time * 1e6:>8.1f} us{their_time / our_time:>10.0f}x", flush=True)


if __name__ == "__main__":
    main()
