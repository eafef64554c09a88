"""Gymnasium's tabular envs and Blackjack, unchanged, against its sync mode."""

import os
import tempfile
import time

import gymnasium
from timing import best_times, stepper, verdict

import vecgpu
from vecgpu.cli.timing import rate, times

COPIES = 4096
# Sync mode is as quick for each copy with few, and thousands of Taxis take minutes to make.
SYNC_COPIES = 256
TURNS = 5
TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
IDS = [
    *("FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1"),
    *(TAXI, "Blackjack-v1"),
]


def main() -> None:
    print(f"| Env | First compile | Steps/s, {COPIES:,} copies | Against sync | 100x, 10 s |")
    print("|---|---|---|---|---|")
    for name in IDS:
        started = time.perf_counter()
        with vecgpu.make_vec(name, COPIES) as ours:
            compiling = time.perf_counter() - started
            theirs = gymnasium.make_vec(name, SYNC_COPIES, "sync")
            our_time, their_time = best_times([stepper(ours), stepper(theirs)], TURNS)
        speed = COPIES / our_time
        gain = speed / (SYNC_COPIES / their_time)
        is_met = verdict(gain >= 100 and compiling < 10)
        print(f"| {name} | {compiling:.1f} s | {rate(speed)} | {times(gain)} | {is_met} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["VECGPU_CACHE_DIR"]:
        main()
