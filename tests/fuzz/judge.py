"""Runs a program as a kernel and as plain Python, and says how that went."""

import enum
import hashlib
import linecache
import re
import sys
import traceback
import types
from collections import deque
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.compiler.oracle import builtin_base
from tests.fuzz.batches import built_together
from tests.parity import assert_same
from vecgpu.introspect.plain import Dropped
from vecgpu.kernel.compare import COPIES, quietly
from vecgpu.kernel.host import transfer

CALLS, TIME_LIMIT = 12, 6

# Where the docs say that a kernel stops, though Python goes on.
_STOPS = re.compile(r"\bkernel|holds ints only up to")
_BUGS = ("The compiler failed", "does not match", "rejected the generated code")


@dataclass
class Verdict:
    outcome: str  # "equal", "refused" or "finding"
    detail: str = ""
    has_lanes: bool = False
    # The calls whose results were compared, and those in which both sides raised.
    calls: int = 0
    faults: int = 0
    # The calls of single copies that were left to Python.
    exits: int = 0


def verdicts(sources, is_optimised=False):
    with quietly(), built_together(is_optimised):
        duels = [_Duel(source) for source in sources]
        for duel in duels:
            duel.attempt(duel.compile)
        for duel in duels:
            duel.attempt(duel.run)
    return [duel.verdict for duel in duels]


def env_class(source):
    """Loaded the way that a notebook loads a cell."""
    name = "program_" + hashlib.sha256(source.encode()).hexdigest()[:12]
    module = sys.modules[name] = types.ModuleType(name)
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), vars(module))
    return module.Env


def random_actions(rng, count):
    # Some floats are round, so that ties and zeros occur.
    floats = rng.uniform(-3, 3, (count, 2)).astype(np.float32)
    floats = np.where(rng.random(floats.shape) < 0.3, floats.round() + 0, floats)
    return rng.integers([0, -3], [12, 6], (count, 2)), floats


class _Duel:
    def __init__(self, source):
        self.env = env_class(source)
        self.mode = (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP)[source.count("x") % 2]
        self.verdict = Verdict("equal")

    def attempt(self, stage):
        verdict = self.verdict
        if verdict.outcome != "equal":
            return
        try:
            stage()
        except vecgpu.CompileError as error:
            verdict.outcome = "finding" if any(x in str(error) for x in _BUGS) else "refused"
            verdict.detail = str(error)
            if verdict.outcome == "finding" and error.__cause__:
                verdict.detail += "\n" + "".join(
                    traceback.format_exception(error.__cause__, limit=-4)
                )
        except AssertionError as error:
            verdict.outcome, verdict.detail = "finding", str(error) or traceback.format_exc(-4)
        except Exception:
            verdict.outcome, verdict.detail = "finding", traceback.format_exc(-4)

    def compile(self):
        options = {"precision": "exact", "max_episode_steps": TIME_LIMIT}
        self.ours = vecgpu.make_vec(self.env, COPIES, "kernel", autoreset_mode=self.mode, **options)
        self.verdict.has_lanes = "env_step_lanes" in self.kernel.source.own_text

    @property
    def kernel(self):
        return self.ours._engine.recompiler.kernel

    def run(self):
        factories = [lambda: gym.wrappers.TimeLimit(self.env(), TIME_LIMIT)] * COPIES
        theirs = gym.vector.SyncVectorEnv(factories, autoreset_mode=self.mode)
        mirrors = {index: self.env() for index in range(COPIES)}
        rng, is_running = np.random.default_rng(0), False
        for call in range(CALLS):
            if is_running:
                method, arguments = "step", {"actions": random_actions(rng, COPIES)}
            else:
                method, arguments = "reset", {"seed": call * COPIES}
            results = [_result(getattr(side, method), arguments) for side in (self.ours, theirs)]
            is_running = not any(isinstance(result, Exception) for result in results)
            if is_running:
                assert_same(*results, where=f"call {call}")
                transfer.gather(self.kernel, mirrors)
                for index, mirror in mirrors.items():
                    assert_same_state(
                        mirror, theirs.envs[index].unwrapped, f"call {call}, copy {index}"
                    )
                self.verdict.calls += 1
            else:
                self.compare_faults(*results)
                # What a call that raised leaves behind is not specified.
                transfer.gather(self.kernel, dict(enumerate(theirs.envs)))

    def compare_faults(self, ours, theirs):
        if isinstance(ours, vecgpu.CompileError):
            raise ours
        if isinstance(ours, Exception) and _STOPS.search(
            reason := str(ours).partition(" (in copy")[0]
        ):
            self.verdict.detail = reason
            return
        sides = [f"raises {x!r}" if isinstance(x, Exception) else "goes on" for x in (ours, theirs)]
        line = (
            getattr(theirs, "__traceback__", None) and traceback.format_tb(theirs.__traceback__)[-1]
        )
        message = f"the kernel {sides[0]}\nbut Python {sides[1]}\n{line or ''}"
        assert isinstance(ours, Exception), message
        assert builtin_base(type(ours)) is builtin_base(type(theirs)), message
        self.verdict.faults += 1


def _result(method, arguments):
    try:
        return method(**arguments)
    except Exception as error:
        return error


def assert_same_state(ours, theirs, where):
    ours, theirs = vars(ours), vars(theirs)
    for name in sorted(ours.keys() | theirs.keys()):
        mine, other = ours.get(name, "unset"), theirs.get(name, "unset")
        if not isinstance(mine, Dropped) and essence(mine) != essence(other):
            raise AssertionError(f"{where}: self.{name} is {mine!r} but {other!r} in Python")


def essence(value):
    """Equal for values of the same types and numbers. NaNs are all alike, and so are zeros."""
    kind = type(value)
    kind = kind.__name__ if kind.__module__.startswith("program_") else kind
    if kind is np.ndarray:
        numbers = np.where(value == value, value + 0, np.nan) if value.dtype.kind == "f" else value
        return value.dtype, value.shape, numbers.tobytes()
    if value is None or isinstance(value, int | float | str | np.generic | enum.Enum):
        return kind, getattr(value, "name", value) if value == value else "nan"
    if isinstance(value, list | tuple | deque):
        return kind, getattr(value, "maxlen", None), *map(essence, value)
    if isinstance(value, set):
        return kind, frozenset(map(essence, value))
    if isinstance(value, dict):
        return kind, *map(essence, value.items())
    if kind is np.random.Generator:
        state = value.bit_generator.state
        return state["state"], state["has_uint32"] and state["uinteger"]
    return kind, essence(vars(value))
