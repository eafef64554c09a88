"""MiniGrid, unchanged and with default settings: compiling, speed against sync, and training."""

import os
import sys
import tempfile
import time

import gymnasium
from minigrid.wrappers import ImgObsWrapper

import vecgpu
from vecgpu.cli.timing import best_times, rate, stepper, times

COPIES = 1024
NAMES = "Empty-5x5", "Empty-8x8", "DoorKey-5x5", "DoorKey-8x8", "FourRooms", "LavaCrossingS9N1"
TRAINED = "MiniGrid-DoorKey-5x5-v0"
EPISODES = 100
SEEDS = 6


def speed(name):
    with tempfile.TemporaryDirectory() as os.environ["VECGPU_CACHE_DIR"]:
        started = time.perf_counter()
        ours = vecgpu.make_vec(f"MiniGrid-{name}-v0", COPIES, wrappers=[ImgObsWrapper])
        compiling = time.perf_counter() - started
        theirs = gymnasium.make_vec(f"MiniGrid-{name}-v0", COPIES, "sync", wrappers=[ImgObsWrapper])
        seconds = best_times([stepper(ours), stepper(theirs)], turns=4)
    print(
        f"{name:<18}{ours.vectorization_mode:>7}{compiling:>7.1f} s{rate(COPIES / seconds[0]):>10}"
        f"{rate(COPIES / seconds[1]):>10}{times(seconds[1] / seconds[0]):>9}",
        flush=True,
    )


def goals_reached(policy):
    """In Gymnasium. Only the step that reaches the goal has a reward."""
    env, goals = ImgObsWrapper(gymnasium.make(TRAINED)), 0
    for seed in range(EPISODES):
        observation, _ = env.reset(seed=seed)
        has_ended = False
        while not has_ended:
            observation, reward, *ends, _ = env.step(policy(observation))
            has_ended = any(ends)
        goals += reward > 0
    return goals


def training():
    print(f"\n{TRAINED}: steps of training, and goals reached in {EPISODES} episodes, by seed")
    for target in (0.95, None):
        options = {"wrappers": [ImgObsWrapper], "target": target, "progress": False}
        policies = (vecgpu.train(TRAINED, seed=seed, **options) for seed in range(SEEDS))
        found = (f"{rate(x.history['steps'][-1])}: {goals_reached(x)}" for x in policies)
        print(f"target={target}:", ", ".join(found), flush=True)


def main():
    chosen = sys.argv[1:] or [*NAMES, "training"]
    print(f"{'env':<18}{'mode':>7}{'compile':>9}{'vecgpu':>10}{'sync':>10}{'ratio':>9}")
    for name in chosen:
        training() if name == "training" else speed(name)


if __name__ == "__main__":
    main()
