"""Prints the time and the peak memory per copy that `make_vec` plus `reset` take."""

import json
import resource
import sys
import time

import vecgpu


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main(num_envs: int) -> None:
    before, started = peak_bytes(), time.perf_counter()
    envs = vecgpu.make_vec("CartPole-v1", num_envs)
    envs.reset(seed=0)
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "bytes": (peak_bytes() - before) / num_envs}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
