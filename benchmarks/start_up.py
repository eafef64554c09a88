"""How long `make_vec` takes: with an empty cache, and again in a new process with the same one.

    python benchmarks/start_up.py [ID ...] [--copies 1024]

An env that ends up in another mode than "kernel" has fallen back, and so its second time is that of
falling back again. Python's start and the imports before `make_vec` are not counted.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import gymnasium

import vecgpu

STOCK = ("classic_control", "toy_text")
WORLDS = ("mpe/simple_spread_v4", "mpe/simple_tag_v4")
MINIGRID = ("Empty-8x8", "DoorKey-5x5", "FourRooms", "LavaCrossingS9N1")
# Without `ImgObsWrapper` its observations have text in them, so it falls back.
UNWRAPPED = "unwrapped:"
COLD_TARGET, WARM_TARGET = 10, 1


def default_ids() -> list[str]:
    specs = gymnasium.registry.values()
    stock = {x.name: x.id for x in specs if any(f".{y}." in str(x.entry_point) for y in STOCK)}
    grids = [f"MiniGrid-{name}-v0" for name in MINIGRID if importlib.util.find_spec("minigrid")]
    return [*stock.values(), *WORLDS, *grids, *(UNWRAPPED + x for x in grids[1:2])]


def peak_bytes() -> int:
    # Not `ru_maxrss`, which starts from the size of the parent process.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def probe(id: str, copies: int) -> dict[str, Any]:
    """For this process. `seconds` and `bytes`, the peak for each copy, include a first reset."""
    make: Any = vecgpu.make_parallel_vec if id.startswith("mpe/") else vecgpu.make_vec
    kwargs = {}
    if "MiniGrid" in id:
        wrappers = importlib.import_module("minigrid.wrappers")
        kwargs = {} if id.startswith(UNWRAPPED) else {"wrappers": [wrappers.ImgObsWrapper]}
    warnings.simplefilter("ignore")
    before, started = peak_bytes(), time.perf_counter()
    envs = make(id.removeprefix(UNWRAPPED), copies, **kwargs)
    made = time.perf_counter() - started
    envs.reset(seed=0)
    seconds, size = time.perf_counter() - started, (peak_bytes() - before) / copies
    return {"mode": envs.vectorization_mode, "make": made, "seconds": seconds, "bytes": size}


def cold_and_warm(id: str, copies: int) -> list[dict[str, Any]]:
    command = [sys.executable, __file__, id, "--copies", str(copies), "--probe"]
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"VECGPU_CACHE_DIR": cache, "VECGPU_PROGRESS": "0"}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        outputs = [subprocess.check_output(command, env=env) for _ in range(2)]
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", default=default_ids())
    parser.add_argument("--copies", type=int, default=1024)
    parser.add_argument("--probe", action="store_true", help="measure once, here, and print JSON")
    arguments = parser.parse_args()
    if arguments.probe:
        print(json.dumps(probe(arguments.ids[0], arguments.copies)))
        return
    print("| Env | Mode | Cold | Again | Again, with a reset |\n|---|---|---|---|---|")
    quick_cold = quick_warm = 0
    for id in arguments.ids:
        cold, warm = cold_and_warm(id, arguments.copies)
        times = " | ".join(f"{x:.2f} s" for x in (cold["make"], warm["make"], warm["seconds"]))
        print(f"| {id} | {warm['mode']} | {times} |", flush=True)
        quick_cold += cold["make"] <= COLD_TARGET
        quick_warm += warm["make"] <= WARM_TARGET
    print(
        f"\nOf {len(arguments.ids)} envs, {quick_cold} take at most {COLD_TARGET} s cold, "
        f"and {quick_warm} at most {WARM_TARGET} s again."
    )


if __name__ == "__main__":
    main()
