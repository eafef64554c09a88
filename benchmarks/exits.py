"""Envs that need Python now and then, with default settings, against Gymnasium's sync mode."""

import contextlib
import io
import math
import warnings
from functools import partial

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from scipy import special

import vecgpu
from vecgpu.cli.timing import best_times, stepper, times

COPIES, TURNS, WARM_UP_STEPS = 1024, 10, 3000


class Printing(CartPoleEnv):
    def step(self, action):
        if self.np_random.random() < 1 / 500:
            print(f"the pole is at {math.degrees(self.state[2]):.1f} degrees")
        return super().step(action)


class Calling(CartPoleEnv):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        if self.np_random.random() < 1 / 500:
            reward *= float(special.erfcx(seen[0]))
        return seen, reward, *rest


class ResetInPython(CartPoleEnv):
    def reset(self, *, seed=None, options=None):
        _, info = super().reset(seed=seed, options=options)
        self.state[0] *= special.erfcx(self.state[1])
        return np.array(self.state, np.float32), info


class MostlyInPython(CartPoleEnv):
    """Only the run shows that every step needs Python."""

    def step(self, action):
        seen, reward, *rest = super().step(action)
        if abs(seen[0]) < 100:
            reward *= float(special.erfcx(seen[0]))
        return seen, reward, *rest


class AlwaysInPython(CartPoleEnv):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward * float(special.erfcx(seen[0])), *rest


def main():
    warnings.simplefilter("ignore", vecgpu.FallbackWarning)
    print(f"{COPIES:,} copies{'mode':>16}{'a step':>12}{'sync':>12}{'ratio':>8}")
    for env in (Printing, Calling, ResetInPython, MostlyInPython, AlwaysInPython):
        ours = vecgpu.make_vec(env, COPIES, max_episode_steps=500)
        make = partial(gymnasium.wrappers.TimeLimit, max_episode_steps=500)
        theirs = gymnasium.vector.SyncVectorEnv([lambda: make(env())] * COPIES)  # noqa: B023
        with contextlib.redirect_stdout(io.StringIO()):
            # A copy's first exit makes its Python instance.
            ours.reset(seed=0)
            for _ in range(WARM_UP_STEPS if env in (Printing, Calling) else 0):
                ours.step(ours.action_space.sample())
            mine, other = best_times([stepper(ours), stepper(theirs)], TURNS)
        speeds = f"{mine * 1e6:>9.0f} us{other * 1e6:>9.0f} us{times(other / mine):>8}"
        print(f"{env.__name__:<20}{ours.vectorization_mode:>8}{speeds}", flush=True)


if __name__ == "__main__":
    main()
