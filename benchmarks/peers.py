"""vecgpu beside gymnax and EnvPool, which want a venv of their own, and the README's chart."""

import argparse
import contextlib
import subprocess
from pathlib import Path

import gymnasium

import vecgpu
from vecgpu.cli.timing import best_times, rate, stepper, times

TURNS = 5
SIZES = (16, 256, 4096, 65536)
PEERS = ("gymnax", "gymnax, scanned", "EnvPool")
# Each env, and the name that gymnax has for it.
ENVS = [
    ("Pendulum-v1", "Pendulum-v1"),
    ("Acrobot-v1", "Acrobot-v1"),
    ("MountainCar-v0", "MountainCar-v0"),
    ("MountainCarContinuous-v0", "MountainCarContinuous-v0"),
    ("FrozenLake-v1", "FrozenLake-misc"),
]


@contextlib.contextmanager
def peer_stepper(python, peer, env_id, num_envs):
    command = [python, str(Path(__file__).with_name("peer.py")), peer, env_id, str(num_envs)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, **pipes) as process:

        def turn():
            print(file=process.stdin)
            return float(process.stdout.readline())

        turn()
        yield turn


def speeds(python, env_id, gymnax_id, num_envs, others=()):
    """Steps a second, for vecgpu and each peer, with the sides taking turns."""
    with contextlib.ExitStack() as stack:
        sides = {"vecgpu": stepper(vecgpu.make_vec(env_id, num_envs)), **dict(others)}
        for peer in PEERS:
            name = env_id if peer == "EnvPool" else gymnax_id
            sides[peer] = stack.enter_context(peer_stepper(python, peer, name, num_envs))
        seconds = best_times(list(sides.values()), TURNS)
    found = {name: num_envs / taken for name, taken in zip(sides, seconds, strict=True)}
    listed = ", ".join(f"{name} {rate(speed)}" for name, speed in found.items())
    print(f"{env_id}, {num_envs:,} copies: {listed}", flush=True)
    return found


def draw(rows, path):
    from matplotlib import pyplot, ticker

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "vecgpu"}
    figure, axes = pyplot.subplots(figsize=(7.5, 3.2), layout="constrained")
    for name in rows[0]:
        width = 3 if name == "vecgpu" else 1.25
        axes.loglog(SIZES, [row[name] for row in rows], "o-", linewidth=width, label=name)
    axes.set(xlabel="Copies", ylabel="Steps a second", title="CartPole on two CPU cores")
    axes.set_xticks(SIZES, [f"{size:,}" for size in SIZES])
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda speed, _: rate(speed)))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has gymnax and envpool")
    parser.add_argument("--chart", help="a file to draw the CartPole figures in, with Matplotlib")
    parser.add_argument("--only", nargs="+", metavar="ID", help="these envs, and not CartPole")
    args = parser.parse_args()
    rows = []
    for size in () if args.only else SIZES:
        numpy = [("Gymnasium (NumPy)", stepper(gymnasium.make_vec("CartPole-v1", size)))]
        rows.append(speeds(args.python, "CartPole-v1", "CartPole-v1", size, numpy))
    if args.chart and rows:
        draw(rows, args.chart)
    for env_id, gymnax_id in ENVS:
        if args.only and env_id not in args.only:
            continue
        found = speeds(args.python, env_id, gymnax_id, 4096)
        ratio = found["vecgpu"] / max(found[peer] for peer in PEERS)
        print(f"  {times(ratio)} the fastest peer")


if __name__ == "__main__":
    main()
