"""One row of a trainer's benchmark: vecgpu's steps per second beside the trainer's own."""

import time
from collections.abc import Callable

from vecgpu.cli.timing import best_times


def timed(run: Callable[[], int]) -> Callable[[], float]:
    """`run` returns its number of steps; the result returns seconds per step."""

    def turn() -> float:
        started = time.perf_counter()
        steps = run()
        return (time.perf_counter() - started) / steps

    return turn


def print_heading(theirs: str) -> None:
    print(f"{'steps per second':<20}{'vecgpu':>10}{theirs:>10}{'ratio':>8}")


def print_row(name: str, sides: list[Callable[[], float]], turns: int) -> None:
    ours, theirs = best_times(sides, turns)
    print(f"{name:<20}{1 / ours:>10,.0f}{1 / theirs:>10,.0f}{theirs / ours:>7.2f}x", flush=True)
