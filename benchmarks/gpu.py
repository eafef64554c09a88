"""CartPole on a GPU: against the card's copy bandwidth, against JAX, and at small batches."""

import argparse
import os
import time

import torch
from jax_cartpole import jax_stepper
from options import BYTES_PER_STEP, TURNS, cartpole, speed_up

from vecgpu.cli.timing import best_times, stepper

SMALL = 256


def steps(num_envs):
    envs = cartpole(num_envs, device="cuda", copy=False)
    return stepper(envs, lambda actions: torch.as_tensor(actions, device="cuda"))


def timed(work, wait, rounds):
    def turn():
        wait()
        started = time.perf_counter()
        for _ in range(rounds):
            work()
        wait()
        return (time.perf_counter() - started) / rounds

    return turn


def replays(num_envs):
    """A small policy and a step, in one graph."""
    envs = cartpole(num_envs, device="cuda", copy=False)
    observations, _ = envs.reset(seed=0)

    def play():
        envs.step((observations[:, 2] > 0).long())

    play()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        play()
    return timed(graph.replay, envs.synchronize, 1000)


def large_batch(count):
    # As much traffic as four steps have, so that neither side fits in the cache.
    source, target = (torch.ones(count * BYTES_PER_STEP // 2, device="cuda") for _ in range(2))
    ours, copies = steps(count), timed(lambda: target.copy_(source), torch.cuda.synchronize, 50)
    per_step, per_copy = best_times([ours, copies], TURNS)
    bandwidth = 2 * source.nbytes / per_copy
    share = count * BYTES_PER_STEP / per_step / bandwidth
    print(
        f"{count:,} copies: {count / per_step / 1e9:.1f} G steps a second, {share:.0%} of "
        f"{bandwidth / 1e9:.0f} GB/s",
        flush=True,
    )
    speed_up(f"{count:,} copies, against JAX in float32", ours, jax_stepper(count))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[2**22, 2**24], help="large batches")
    sizes = parser.parse_args().sizes
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    print(torch.cuda.get_device_name())
    plain, replayed = best_times([steps(SMALL), replays(SMALL)], TURNS)
    print(f"{SMALL} copies: {plain * 1e6:.1f} us a step")
    print(f"{SMALL} copies, with a policy in a CUDA graph: {replayed * 1e6:.1f} us", flush=True)
    for count in sizes:
        large_batch(count)


if __name__ == "__main__":
    main()
