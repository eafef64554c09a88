"""vecgpu.train beside SB3 and JAX: its speed, the time to a solved task, its seeds and memory."""

import argparse
import ctypes
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np

import vecgpu
from vecgpu.cli.timing import best_times, rate
from vecgpu.kernel.backend.build import header, load_library

Turn = Callable[[], float]

TASKS = {"CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -200}
# Multiply-adds in a forward pass of both networks. A backward pass has twice as many, less the
# first layers' inputs. A step takes four epochs of both, and one forward pass to act.
FORWARD = 2 * (4 * 64 + 64 * 64) + 64 * 3
MULTIPLY_ADDS = FORWARD + 4 * (3 * FORWARD - 2 * 4 * 64)
FMA_LOOP = (
    header("system.h")
    + Path(vecgpu.__file__).parent.joinpath("training/runtime/network.h").read_text()
    + """
VG_EXPORT double multiply_adds(float x, int rounds) {
  vg::Vector sums[12];
  for (int at = 0; at < 12; ++at) sums[at] = vg::broadcast(x + at);
  for (int round = 0; round < rounds; ++round) {
    VG_UNROLL for (int at = 0; at < 12; ++at) sums[at] = sums[at] * x + x;
  }
  for (int at = 0; at < 12; ++at) asm volatile("" : : "m"(sums[at]));
  return 12.0 * vg::kLanes * rounds;
}
"""
)
OUR_PROCESS = "import vecgpu; vecgpu.train('CartPole-v1', seed={seed}, progress=False)"
# It stops as ours does, when the latest episodes of training have a mean of 475; ten are enough.
SB3_PROCESS = """
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
model = PPO("MlpPolicy", "CartPole-v1", seed={seed}, stats_window_size=10)
is_unsolved = lambda *_: sum(x["r"] for x in model.ep_info_buffer) < 4750
model.learn(10**6, callback=ConvertCallback(is_unsolved))
"""


def our_turn(copies: int, steps: int, **keywords: object) -> Turn:
    sizes = {"num_envs": copies, "rollout_steps": steps, "progress": False, "seed": 0}

    def turn() -> float:
        count = max(131_072, 12 * copies * steps)
        history = vecgpu.train("CartPole-v1", count, **sizes, **keywords).history
        # The first updates warm up, and on a GPU capture their graphs.
        return np.ptp(history["seconds"][2:]) / np.ptp(history["steps"][2:])

    return turn


def sb3_turn(copies: int, steps: int) -> Turn:
    import torch
    from comparison import timed
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    envs, rows = make_vec_env("CartPole-v1", copies), copies * steps
    model = PPO("MlpPolicy", envs, n_steps=steps, n_epochs=4, batch_size=rows // 4, device="cpu")
    return timed(lambda: model.learn(8192, reset_num_timesteps=False) and 8192)


def jax_turn(python: str, copies: int, steps: int, backend: str = "cpu") -> Turn:
    """XLA takes a thread for each core that it may use."""
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] * (backend == "cpu")
    script = Path(__file__).with_name("jax_ppo.py")
    command = [*one_core, python, script, str(copies), str(steps)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def turn() -> float:
        print(file=process.stdin, flush=True)
        seconds, _, found = process.stdout.readline().split()
        if found != backend:
            raise RuntimeError(f"JAX ran on the {found}, so a comparison would mean nothing")
        return float(seconds)

    turn()
    return turn


def fma_turn() -> Turn:
    """The time that a step's multiply-adds take at the core's full rate."""
    loop = load_library(FMA_LOOP, ("-ffp-contract=fast",)).multiply_adds
    loop.restype = ctypes.c_double

    def turn() -> float:
        started = time.perf_counter()
        count = loop(ctypes.c_float(0.5), 100_000_000)
        return (time.perf_counter() - started) / count * MULTIPLY_ADDS

    return turn


def print_speeds(title: str, sides: dict[str, Turn], turns: int) -> None:
    best = best_times(list(sides.values()), turns)
    print(f"\n{title:<36}{'steps a second':>16}{'against the first':>20}")
    for name, seconds in zip(sides, best, strict=True):
        print(f"  {name:<34}{rate(1 / seconds):>16}{best[0] / seconds:>19.3f}x", flush=True)


def speed(args: argparse.Namespace) -> None:
    for copies, steps in ((256, 32), (8, 128)):
        sides = {"vecgpu, one thread": our_turn(copies, steps, num_workers=1)}
        sides["vecgpu, two threads"] = our_turn(copies, steps, num_workers=2)
        sides["SB3, one thread"] = sb3_turn(copies, steps)
        if args.jax:
            sides["jitted JAX, one core"] = jax_turn(args.jax, copies, steps)
        sides["multiply-adds alone, one core"] = fma_turn()
        print_speeds(f"{copies} copies by {steps} steps", sides, args.turns)


def gpu(args: argparse.Namespace) -> None:
    import torch

    sides = {"vecgpu": our_turn(4096, 32, device="cuda")}
    sides["vecgpu, without graphs"] = our_turn(4096, 32, device="cuda", cuda_graphs=False)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    sides["jitted JAX"] = jax_turn(args.jax or sys.executable, 4096, 32, "gpu")
    print_speeds(f"4,096 by 32, {torch.cuda.get_device_name()}", sides, 3)


def process(args: argparse.Namespace) -> None:
    def seconds_for(code: str, cache: str) -> float:
        started = time.perf_counter()
        env = os.environ | {"VECGPU_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", code], env=env, check=True)
        return time.perf_counter() - started

    runs = []
    for seed in range(3):
        with tempfile.TemporaryDirectory() as cache:
            codes = OUR_PROCESS, OUR_PROCESS, SB3_PROCESS
            runs.append([seconds_for(code.format(seed=seed), cache) for code in codes])
    cold, warm, theirs = np.median(runs, 0)
    print(f"\nA whole process, to a solved CartPole. SB3's defaults take {theirs:.1f} s.")
    for name, seconds in (("A cold cache", cold), ("A warm cache", warm)):
        print(f"  {name}: {seconds:.2f} s, {theirs / seconds:.1f}x as soon", flush=True)


def played(policy: vecgpu.Policy, id: str, episodes: int = 100) -> float:
    """The mean return in Gymnasium's own sync mode."""
    envs = gymnasium.make_vec(id, episodes, "sync")
    observations, _ = envs.reset(seed=secrets.randbits(30))
    returns, is_playing = np.zeros(episodes), np.ones(episodes, bool)
    while is_playing.any():
        observations, rewards, terminated, truncated, _ = envs.step(policy(observations))
        returns += rewards * is_playing
        is_playing &= ~(terminated | truncated)
    return returns.mean()


def seeds(args: argparse.Namespace) -> None:
    print(f"\n{args.seeds} fresh seeds, to the target or a million steps. Scores are Gymnasium's.")
    for id, target in TASKS.items():
        for name, limit in (("stopping at the target", target), ("going on", None)):
            policies = [
                vecgpu.train(id, 1e6, target=limit, progress=False) for _ in range(args.seeds)
            ]
            ends = [{name: x[-1] for name, x in one.history.items()} for one in policies]
            solved = sum(np.nanmax(one.history["returns"]) >= target for one in policies)
            scores = sorted(played(policy, id) for policy in policies)
            seconds = statistics.median(end["seconds"] for end in ends)
            steps = statistics.median(end["steps"] for end in ends)
            print(
                f"  {id} ({target}), {name}: {solved} reached it; medians of {rate(steps)} steps "
                f"and {seconds:.2f} s; scores {statistics.median(scores):.0f}, the worst "
                f"{scores[0]:.0f}, and {sum(x >= target for x in scores)} at the target",
                flush=True,
            )


def memory(args: argparse.Namespace) -> None:
    import psutil

    sizes, own = {}, psutil.Process()

    def note(update: object) -> None:
        tenth = int(update.steps // (args.steps / 10))
        if tenth not in sizes:
            sizes[tenth] = own.memory_info().rss / 2**20

    policy = vecgpu.train("CartPole-v1", args.steps, callback=note, progress=False)
    print(
        f"\nMiB at each tenth of {args.steps:,.0f} steps, in {policy.history['seconds'][-1]:.0f} s:"
    )
    print(" ", *(f"{size:.1f}" for size in sizes.values()))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, process, seeds, memory, gpu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--jax", metavar="PYTHON", help="an interpreter that has JAX")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--steps", type=float, default=1e8, help="for `memory`")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
