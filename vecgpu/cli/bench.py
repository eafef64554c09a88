"""`vecgpu bench`: a table of speeds beside Gymnasium's."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from vecgpu.api.make import make_vec
from vecgpu.api.options import keywords_for_env
from vecgpu.cli.target import Target
from vecgpu.cli.timing import best_times, rate, stepper, times
from vecgpu.errors import FallbackWarning
from vecgpu.kernel.compare import quietly

SIZES = (16, 256, 4096, 65536)
TURNS = 5
# A loop over Python envs is no faster for each copy beyond this, and takes long to set up.
MOST_IN_A_LOOP = 256
LOOPS = ("sync", "async", "ray")
HEADER = f"{'copies':>10}{'vecgpu':>10}  {'mode':<8}{'Gymnasium':>10}  {'mode':<8}{'ratio':>8}"


def run(target: Target, chosen_sizes: Sequence[int] | None, device: str | None) -> int:
    sizes, asked = chosen_sizes or SIZES, target.keywords.get("vectorization_mode")
    for at, count in enumerate(sizes):
        _show_progress(f"Timing {count:,} copies ({at + 1} of {len(sizes)})")
        with warnings.catch_warnings():
            if at:
                warnings.simplefilter("ignore", FallbackWarning)  # once is enough
            envs = target.make_for_timing(count, asked, **({"device": device} if device else {}))
        with envs, quietly():
            turn = stepper(envs, _converter(envs))
            baseline, baseline_count, baseline_mode = _baseline(target, count)
            with closing(baseline):
                seconds = best_times([turn, stepper(baseline)], TURNS)
        ours, theirs = count / seconds[0], baseline_count / seconds[1]
        mode = envs.vectorization_mode.replace("vector_entry_point", "vector")
        _show_progress("")
        if not at:  # only now, so that no warning or error parts it from the rows
            print(HEADER)
        print(
            f"{count:>10,}{rate(ours):>10}  {mode:<8}{rate(theirs):>10}  {baseline_mode:<8}"
            f"{times(ours / theirs):>8}",
            flush=True,
        )
        if mode in LOOPS and count >= MOST_IN_A_LOOP and not chosen_sizes:
            break
    print(f"Steps a second on {envs.device}, with random actions and resets.")
    return 0


def _baseline(target: Target, count: int) -> tuple[Any, int, str]:
    """Gymnasium's vector env, or a loop where it has none; its number of copies and its mode."""
    if target.maker is make_vec:
        # vecgpu has run the env by now, so an error is Gymnasium's, as for an old-style env.
        with suppress(Exception), ExitStack() as on_failure:
            envs, mode = _gymnasium_envs(target, count)
            on_failure.callback(envs.close)
            envs.reset(seed=0)
            envs.step(envs.action_space.sample())
            on_failure.pop_all()
            return envs, envs.num_envs, mode
    in_loop = min(count, MOST_IN_A_LOOP)
    return target.make_for_timing(in_loop, "sync", device=None), in_loop, "a loop"


def _gymnasium_envs(target: Target, count: int) -> tuple[Any, str]:
    is_id = isinstance(target.id, str)
    spec = target.id if is_id else EnvSpec("Env", partial(target.id), disable_env_checker=True)
    has_own = is_id and gymnasium.envs.registration._find_spec(target.id).vector_entry_point
    count, mode = (count, "vector") if has_own else (min(count, MOST_IN_A_LOOP), "sync")
    return gymnasium.make_vec(spec, count, **keywords_for_env(target.keywords)), mode


def _converter(envs: Any) -> Any:
    """A policy's actions are where its observations are."""
    if isinstance(envs.device, str):
        return lambda actions: actions
    torch = sys.modules["torch"]
    return partial(torch.utils._pytree.tree_map, partial(torch.as_tensor, device=envs.device))


def _show_progress(text: str) -> None:
    """On one line of a terminal; in a log, on a line each."""
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
    elif text:
        print(text, file=sys.stderr, flush=True)
