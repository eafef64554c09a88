"""CartPole on a GPU: against the card's copy bandwidth, against JAX, and at small batches."""

import os

import torch
from jax_cartpole import jax_stepper
from options import BYTES_PER_STEP, TURNS, cartpole, speed_up
from timing import best_times, stepper, verdict

LARGE = (2**22, 2**24)


def steps(num_envs, **keywords):
    envs = cartpole(num_envs, device="cuda", **keywords)
    return stepper(envs, lambda actions: torch.as_tensor(actions, device="cuda"))


def timed(work, rounds):
    def turn():
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(rounds):
            work()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / rounds

    return turn


def replays(num_envs):
    envs = cartpole(num_envs, device="cuda", copy=False)
    actions = torch.randint(2, (num_envs,), device="cuda")
    envs.reset(seed=0)
    envs.step(actions)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        envs.step(actions)
    return timed(lambda: (envs, graph.replay()), 1000)


def main():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    print(torch.cuda.get_device_name())
    source, target = (torch.ones(2**28, device="cuda") for _ in range(2))
    copy = timed(lambda: target.copy_(source), 10)
    for count in LARGE:
        ours = steps(count, copy=False)
        per_step, per_copy = best_times([ours, copy], TURNS)
        bandwidth = 2 * source.nbytes / per_copy
        share = count * BYTES_PER_STEP / per_step / bandwidth
        print(
            f"{count:,} copies: {count / per_step / 1e9:.1f} G steps a second, {share:.0%} of "
            f"{bandwidth / 1e9:.0f} GB/s (70%: {verdict(share >= 0.7)})"
        )
        speed_up(f"{count:,} copies, against JAX in float32", ours, jax_stepper(count), 2)
    plain, replayed = best_times([steps(256, copy=False), replays(256)], TURNS)
    print(f"256 copies: {plain * 1e6:.1f} us a step (10 us: {verdict(plain <= 1e-5)})")
    print(f"256 copies, in a CUDA graph: {replayed * 1e6:.1f} us a step")


if __name__ == "__main__":
    main()
