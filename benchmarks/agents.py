"""simple_spread beside mpe2, VMAS and JaxMARL, and how Tag's time grows with its agents.

With --twins: kernels of mpe2's own classes beside the built-in ones, and beside plain mpe2.
"""

import argparse
import importlib
import time
from collections.abc import Callable
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

from gymnasium import spaces
from peers import peer_stepper

import vecgpu
from vecgpu.cli.timing import best_times, stepper
from vecgpu.envs.mpe import SCENARIOS

SPREAD = "mpe/simple_spread_v4"
PEERS = {"VMAS": "simple_spread", "JaxMARL": "MPE_simple_spread_v3"}
WORLDS = 4096
TAG_SIZES = [(1024, 10), (64, 100), (8, 300), (8, 1000), (32, 1000)]


def on_device(envs: Any) -> Callable[[Any], Any]:
    if isinstance(envs.device, str):
        return lambda actions: actions
    import torch

    return lambda actions: torch.as_tensor(actions, device=envs.device)


def by_agent_stepper(envs: Any) -> Callable[[], float]:
    """Steps with a dict by agent, as the peers do."""
    joint = spaces.Dict({agent: envs.action_space(agent) for agent in envs.possible_agents})
    calls = {name: getattr(envs, name) for name in ("reset", "step", "synchronize")}
    convert = on_device(envs)
    return stepper(
        SimpleNamespace(action_space=joint, **calls),
        lambda actions: {agent: convert(batch) for agent, batch in actions.items()},
    )


def spread(peers: str | None, device: str | None, turns: int) -> None:
    with ExitStack() as stack:
        ours = stack.enter_context(vecgpu.make_parallel_vec(SPREAD, WORLDS, device=device))
        mpe2 = stack.enter_context(vecgpu.make_parallel_vec(SPREAD, 16, "sync"))
        sides = {"vecgpu": (WORLDS, by_agent_stepper(ours)), "mpe2": (16, by_agent_stepper(mpe2))}
        for name, id in PEERS.items() if peers else ():
            sides[name] = WORLDS, stack.enter_context(peer_stepper(peers, name, id, WORLDS))
        times = best_times([turn for _, turn in sides.values()], turns)
    rates = {name: sides[name][0] / seconds for name, seconds in zip(sides, times, strict=True)}
    print("simple_spread: world steps per second, resets included. The peers run on the CPU.")
    for name, rate in rates.items():
        print(
            f"{name:<10}{sides[name][0]:>7,} worlds{rate:>14,.0f}{rates['vecgpu'] / rate:>10,.1f}x"
        )
    if peers:
        ratio = rates["vecgpu"] / max(rates[name] for name in PEERS)
        print(f"{ratio:.1f}x the faster peer")


def plain_stepper(env: Any) -> Callable[[], float]:
    actions = [{a: env.action_space(a).sample() for a in env.possible_agents} for _ in range(25)]

    def episode() -> float:
        started = time.perf_counter()
        env.reset()
        for action in actions:
            env.step(action)
        return (time.perf_counter() - started) / len(actions)

    return episode


def twins(names: list[str], worlds: int, device: str | None, turns: int) -> None:
    print(f"{worlds:,} worlds. Seconds to make them, then ns a world's step, resets included.")
    columns = "own", "twin", "own", "twin", "own / twin", "plain / own"
    print(" " * 28 + "".join(f"{column:>12}" for column in columns))
    for name in names:
        factory = importlib.import_module(f"mpe2.{name}").parallel_env
        with ExitStack() as stack:
            starts, steppers = [], []
            for id in (factory, f"mpe/{name}"):
                started = time.perf_counter()
                envs = stack.enter_context(vecgpu.make_parallel_vec(id, worlds, device=device))
                starts.append(time.perf_counter() - started)
                assert envs.vectorization_mode == "kernel"
                steppers.append(by_agent_stepper(envs))
            own, twin, plain = best_times([*steppers, plain_stepper(factory())], turns)
        figures = *starts, own / worlds * 1e9, twin / worlds * 1e9, own / twin, plain * worlds / own
        print(f"{name:<28}" + "".join(f"{x:>12,.1f}" for x in figures), flush=True)


def tag(sizes: list[tuple[int, int]], device: str | None, turns: int) -> None:
    steppers = []
    for worlds, agents in sizes:
        # Episodes are short, so that nearly all runners are in and the work stays the same.
        teams = {"num_taggers": agents // 5, "num_runners": agents - agents // 5, "max_cycles": 16}
        envs = vecgpu.make_parallel_vec("vecgpu/Tag-v0", worlds, device=device, **teams)
        steppers.append(stepper(envs.as_vector_env(), on_device(envs)))
    print(f"\nTag{'worlds':>9}{'agents':>8}{'ms a step':>12}{'ns / (worlds x agents^2)':>28}")
    for (worlds, agents), seconds in zip(sizes, best_times(steppers, turns), strict=True):
        per_pair = seconds / (worlds * agents**2)
        print(f"{worlds:>12,}{agents:>8,}{seconds * 1e3:>12.2f}{per_pair * 1e9:>28.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter with vmas and jaxmarl")
    parser.add_argument("--device", help='such as "cuda": torch tensors there, not NumPy')
    parser.add_argument("--quick", action="store_true", help="one turn, and small worlds only")
    parser.add_argument("--twins", action="store_true", help="mpe2's classes; takes minutes")
    args = parser.parse_args()
    turns = 1 if args.quick else 8
    if args.twins:
        names = [id.removeprefix("mpe/").replace("-", "_") for id in SCENARIOS]
        twins(names[:1] if args.quick else names, 64 if args.quick else WORLDS, args.device, turns)
        return
    spread(args.peers, args.device, turns)
    tag(TAG_SIZES[:2] if args.quick else TAG_SIZES, args.device, turns)


if __name__ == "__main__":
    main()
