"""Kernels beside Gymnasium, through the public API and with default settings."""

import argparse
import json
import platform
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium

import vecgpu
from vecgpu.cli.timing import best_times, stepper

MILLION = 1_000_000


class Case(NamedTuple):
    env_id: str
    num_envs: int
    gymnasium_mode: str


HEADLINE = [
    Case("CartPole-v1", 16, "vector_entry_point"),
    Case("CartPole-v1", 4096, "vector_entry_point"),
    Case("Pendulum-v1", 4096, "sync"),
]
OTHERS = [
    Case("Acrobot-v1", 4096, "sync"),
    Case("MountainCar-v0", 4096, "sync"),
    Case("MountainCarContinuous-v0", 4096, "sync"),
    Case("CartPole-v1", 256, "vector_entry_point"),
    Case("CartPole-v1", 65536, "vector_entry_point"),
    Case("CartPole-v1", 2**20, "vector_entry_point"),
]


def compare(case: Case, device: str | None, turns: int) -> None:
    ours = vecgpu.make_vec(case.env_id, case.num_envs, device=device)
    theirs = gymnasium.make_vec(case.env_id, case.num_envs, case.gymnasium_mode)
    if device is None:
        our_turn = stepper(ours)
    else:
        import torch

        our_turn = stepper(ours, lambda action: torch.as_tensor(action, device=ours.device))
    our_time, their_time = best_times([our_turn, stepper(theirs)], turns)
    ratio = their_time / our_time
    baseline = "sync" if case.gymnasium_mode == "sync" else "NumPy"
    print(
        f"{case.env_id:<25}{case.num_envs:>10,}{case.num_envs / our_time / 1e6:>10.1f} M"
        f"{case.num_envs / their_time / 1e6:>10.3f} M {baseline:<6}{ratio:>8.1f}x",
        flush=True,
    )


def start_up() -> None:
    """In a fresh process, so that only the cache on disk helps."""
    script = str(Path(__file__).with_name("start_up.py"))
    probe = [sys.executable, script, "CartPole-v1", "--copies", str(MILLION), "--probe"]
    runs = [subprocess.run(probe, capture_output=True, check=True).stdout for _ in range(3)]
    results = [json.loads(run) for run in runs]
    seconds, size = (min(result[key] for result in results) for key in ("seconds", "bytes"))
    print(f"\nA cached make_vec and reset of {MILLION:,} CartPoles:")
    print(f"  {seconds:.2f} s")
    print(f"  {size:.0f} bytes a copy at the peak")


def hardware(device: str | None) -> str:
    if device and "cuda" in str(vecgpu.make_vec("CartPole-v1", device=device).device):
        import torch

        return str(torch.cuda.get_device_name())
    return f"{platform.machine()} CPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the headline rows only")
    parser.add_argument("--device", help='such as "cuda": torch tensors there, not NumPy')
    args = parser.parse_args()
    print(f"Steps per second on {hardware(args.device)}, gymnasium {gymnasium.__version__}")
    print(f"{'env':<25}{'copies':>10}{'vecgpu':>12}{'Gymnasium':>12}{'':7}{'ratio':>9}")
    for case in HEADLINE if args.quick else HEADLINE + OTHERS:
        compare(case, args.device, turns=3 if args.quick else 10)
    if not args.quick and args.device is None:
        start_up()


if __name__ == "__main__":
    main()
