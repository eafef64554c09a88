"""The process pool and the "sync" mode beside Gymnasium's, with 64 Python envs."""

import argparse
import time
from typing import Any

import gymnasium
import numpy as np
import psutil

import vecgpu
from vecgpu.cli.timing import best_times, stepper

COPIES = 64
WORK_SECONDS = 100e-6


class Screen(gymnasium.Env):
    """Uses 100 µs of CPU time for each step, and shows 84 x 84 x 4 bytes."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.frame = self.np_random.integers(256, size=(84, 84, 4), dtype=np.uint8)
        return self.frame, {}

    def step(self, action: Any) -> Any:
        until = time.thread_time() + WORK_SECONDS
        while time.thread_time() < until:
            pass
        return self.frame.copy(), 1.0, False, False, {}


class Idle(gymnasium.Env):
    """Does no work, so that only the handling of its results counts."""

    observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, observation: Any, info: dict[str, Any]) -> None:
        self.observation, self.info = observation, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.observation, self.info

    def step(self, action: Any) -> Any:
        return self.observation, 0.0, False, False, self.info


RICH = {"path": [1, 2, 3], "word": "left", "parts": {"gain": 1.0, "at": (1, 2)}, "raw": np.ones(3)}
gymnasium.register("Screen-v0", Screen, max_episode_steps=500)
for name, observation, info in [
    ("RichInfo-v0", np.zeros(4, np.float32), RICH),
    ("LongList-v0", np.zeros(4, np.float32), {"history": [0] * 500}),
    ("ListObs-v0", [0.0, 1.0, 0.0, 1.0], {}),
]:
    arguments = {"observation": observation, "info": info}
    gymnasium.register(name, Idle, disable_env_checker=True, kwargs=arguments)

CASES = [
    ("Screen-v0", "async", "sync"),
    ("CartPole-v1", "async", "sync"),
    ("CartPole-v1", "async", "async"),
    ("Screen-v0", "sync", "sync"),
    ("CartPole-v1", "sync", "sync"),
    ("RichInfo-v0", "sync", "sync"),
    ("LongList-v0", "sync", "sync"),
    ("ListObs-v0", "sync", "sync"),
]


def speeds() -> None:
    print(f"{'steps per second':<18}{'vecgpu':>16}{'Gymnasium':>16}{'ratio':>8}")
    for env_id, our_mode, their_mode in CASES:
        ours = vecgpu.make_vec(env_id, COPIES, our_mode)
        theirs = gymnasium.make_vec(env_id, COPIES, their_mode)
        our_time, their_time = best_times([stepper(ours), stepper(theirs)], turns=15)
        ours.close()
        theirs.close()
        ratio = their_time / our_time
        print(
            f"{env_id:<18}{COPIES / our_time:>10,.0f} {our_mode:<5}"
            f"{COPIES / their_time:>10,.0f} {their_mode:<5}{ratio:>7.2f}x",
            flush=True,
        )


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children()]


def megabytes() -> float:
    """Proportional set size, which counts shared pages once."""
    return sum(process.memory_full_info().pss for process in family()) / 1e6


def costs() -> None:
    before, started = megabytes(), time.perf_counter()
    with vecgpu.make_vec("Screen-v0", COPIES, "async") as envs:
        envs.reset(seed=0)
        seconds = time.perf_counter() - started
        stepper(envs)()
        added = megabytes() - before
        workers = family()[1:]
        busy = -sum(sum(worker.cpu_times()[:2]) for worker in workers)
        time.sleep(3)
        busy += sum(sum(worker.cpu_times()[:2]) for worker in workers)
    print(f"Start-up and reset: {seconds:.2f} s")
    print(f"Added memory: {added:.0f} MB")
    print(f"Idle workers: {busy / 3:.1%} of a core")


def leaks(steps: int) -> None:
    def usage() -> tuple[float, int]:
        return megabytes(), sum(process.num_fds() for process in family())

    wrappers = [gymnasium.wrappers.RecordEpisodeStatistics]
    with vecgpu.make_vec("CartPole-v1", 2, "async", wrappers=wrappers) as envs:
        envs.reset(seed=0)
        actions = np.array([0, 1])
        for step in range(steps + 10_000):
            if step == 10_000:
                before = usage()
            envs.step(actions)
        memory, descriptors = np.subtract(usage(), before)
    print(f"After {steps:,} calls of step: {memory:+.2f} MB, {descriptors:+.0f} descriptors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leak-steps", type=int, default=1_000_000)
    args = parser.parse_args()
    costs()
    speeds()
    leaks(args.leak_steps)
