"""What the benchmarks share."""

from vecgpu.cli.timing import ACTION_BATCHES, TURN_SECONDS, best_times, stepper

__all__ = ["ACTION_BATCHES", "TURN_SECONDS", "best_times", "stepper", "verdict"]


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
