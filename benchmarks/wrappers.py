"""vecgpu's wrappers beside Gymnasium's vector wrappers, both around the same kernel."""

import argparse

import gymnasium

import vecgpu
from vecgpu.cli.timing import best_times, stepper

STACKS = [
    ["RecordEpisodeStatistics"],
    ["NormalizeObservation"],
    ["NormalizeReward"],
    ["ClipAction"],
    ["FlattenObservation"],
    ["RecordEpisodeStatistics", "ClipAction", "NormalizeObservation", "NormalizeReward"],
]


def wrapped(module, names, num_envs):
    envs = vecgpu.make_vec("Pendulum-v1", num_envs)
    for name in names:
        envs = getattr(module, name)(envs)
    return envs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-envs", type=int, nargs="+", default=[16, 4096])
    parser.add_argument("--turns", type=int, default=7)
    arguments = parser.parse_args()
    print(f"{'copies':>8}{'vecgpu':>12}{'Gymnasium':>12}{'ratio':>9}  wrappers")
    for num_envs in arguments.num_envs:
        for names in STACKS:
            modules = vecgpu.wrappers, gymnasium.wrappers.vector
            steppers = [stepper(wrapped(module, names, num_envs)) for module in modules]
            ours, theirs = best_times(steppers, arguments.turns)
            times = f"{ours * 1e6:>9.0f} us{theirs * 1e6:>9.0f} us{theirs / ours:>8.1f}x"
            print(f"{num_envs:>8}{times}  {', '.join(names)}", flush=True)


if __name__ == "__main__":
    main()
