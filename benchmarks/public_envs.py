"""Other people's envs, unchanged: time to compile from a cold cache, and speed against sync."""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium

import vecgpu
from vecgpu.cli.timing import best_times, rate, stepper, times
from vecgpu.kernel.compare import quietly

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.kernel.test_public_envs import loaded

COPIES = 4096
# Gymnasium's loop is no faster for each copy with more, and Taxi takes minutes to make 4,096 times.
SYNC_COPIES = 256


def envs():
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
    toys = "FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1"
    for name in (*toys, taxi, "Blackjack-v1"):
        yield name, name, partial(gymnasium.make, name)
    for file, name, *arguments in [
        ("bit_flipping_env", "BitFlippingEnv"),
        ("identity_env", "IdentityEnv", 3),
        ("identity_env", "IdentityEnvBox"),
        ("identity_env", "IdentityEnvMultiDiscrete", 2),
        ("identity_env", "IdentityEnvMultiBinary", 2),
        ("identity_env", "FakeImageEnv"),
        ("multi_input_envs", "SimpleMultiObsEnv"),
    ]:
        make = partial(loaded("stable_baselines3", f"common/envs/{file}.py", name), *arguments)
        yield name, make, make
    for file, name, *arguments in [
        ("simple_corridor", "SimpleCorridor"),
        ("stateless_cartpole", "StatelessCartPole"),
        ("repeat_initial_obs_env", "RepeatInitialObsEnv"),
        ("windy_maze_env", "WindyMazeEnv", {}),
    ]:
        make = partial(loaded("ray", f"rllib/examples/envs/classes/{file}.py", name), *arguments)
        yield name, make, make


def main():
    print(f"{'env':<26}{'compile':>9}{'vecgpu':>10}{'sync':>10}{'ratio':>9}")
    for name, env, make in envs():
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        with tempfile.TemporaryDirectory() as os.environ["VECGPU_CACHE_DIR"], quietly():
            started = time.perf_counter()
            ours = vecgpu.make_vec(env, COPIES, "kernel")
            compiling = time.perf_counter() - started
            theirs = gymnasium.vector.SyncVectorEnv([make] * SYNC_COPIES)
            seconds = best_times([stepper(ours), stepper(theirs)], turns=4)
        speeds = COPIES / seconds[0], SYNC_COPIES / seconds[1]
        ratio = speeds[0] / speeds[1]
        print(
            f"{name:<26}{compiling:>7.1f} s{rate(speeds[0]):>10}{rate(speeds[1]):>10}"
            f"{times(ratio):>9}",
            flush=True,
        )


if __name__ == "__main__":
    main()
