"""Prints the time and the peak memory per copy that `make_vec` plus `reset` take."""

import json
import sys
import time
from pathlib import Path

import vecgpu


def peak_bytes() -> int:
    # Not `ru_maxrss`, which starts from the size of the parent process.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def main(num_envs: int) -> None:
    before, started = peak_bytes(), time.perf_counter()
    envs = vecgpu.make_vec("CartPole-v1", num_envs)
    envs.reset(seed=0)
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "bytes": (peak_bytes() - before) / num_envs}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
