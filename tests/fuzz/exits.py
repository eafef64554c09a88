"""Random envs in the default mode, with code that only Python can run put in at random places.

Each side gets its own module and its own output, so that the order of their effects is compared.
"""

import ast
import contextlib
import io
import random
import sys
import traceback
import warnings

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.fuzz import programs
from tests.fuzz.batches import built_together
from tests.fuzz.judge import Verdict, assert_same_state, env_class, random_actions
from tests.parity import assert_same
from vecgpu.kernel.compare import COPIES

CALLS, TIME_LIMIT = 16, 6

_HEADER = "import random, statistics\nLOG, SHARED = [], {'level': 0}\n"
_EXITS = (
    "print(self.tick)",
    "LOG.append(self.tick)",
    "LOG.append(self.np_random.random())",
    "self.luck = statistics.fmean([self.luck, self.tick])",
    "self.luck += statistics.fmean([np.random.random(), random.random()])",
    "self.luck += self.tick * 2**62 % 7",
    "self.seen = statistics.NormalDist(self.tick).mean",
)
# These make a new kernel, or every copy wait for its turn.
_RARER = (
    "SHARED['level'] += 1",
    "self.luck += np.random.random()",
    "self.luck += random.randint(0, 9)",
    "raise KeyError(self.tick)",
)
_AROUND = """
class Program(Env):
    def __init__(self):
        self.tick, self.luck = 0, 0.0
        super().__init__()
    def step(self, action):
        self.tick += 1 + int(action[0][0])
        {writes}
        seen, reward, *rest = super().step(action)
        return seen, float(reward) + self.luck + SHARED['level'], *rest
Env = Program
"""


def source_for(seed):
    rng, tree = random.Random(seed), ast.parse(programs.source_for(seed))
    methods = {x.name: x for x in tree.body[-1].body if isinstance(x, ast.FunctionDef)}
    blocks = [
        block
        for name, method in methods.items()
        for node in ast.walk(method)
        for block in (getattr(node, "body", None), getattr(node, "orelse", None))
        if name != "__init__" and isinstance(block, list) and block
    ]
    for block in [methods["step"].body, *rng.choices(blocks, k=rng.randint(1, 3))]:
        effect, period = rng.choice(_RARER if rng.random() < 0.1 else _EXITS), rng.randint(5, 13)
        line = f"if self.tick % {period} == {rng.randrange(1, period)}: {effect}"
        block.insert(rng.randrange(len(block)), ast.parse(line).body[0])
    if rng.random() < 0.1:
        # Before the seed, a draw would differ even between two runs of Python.
        reset = methods["reset"].body
        seeded = next(at for at, x in enumerate(reset, 1) if "super()" in ast.unparse(x))
        reset.insert(seeded, ast.parse(rng.choice(_EXITS[:4])).body[0])
    # What only exits write is a constant at first, and costs a second kernel.
    writes = "pass" if rng.random() < 0.15 else "self.luck = self.luck / 2"
    return _HEADER + ast.unparse(tree) + _AROUND.format(writes=writes)


def verdicts(seeds, is_optimised=False):
    with built_together(is_optimised), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        duels = [_Duel(seed) for seed in seeds]
        for stage in (_Duel.make, _Duel.run):
            for duel in duels:
                duel.attempt(stage)
    return [duel.verdict for duel in duels]


class _Duel:
    def __init__(self, seed):
        self.seed, self.verdict = seed, Verdict("equal")
        self.mode = list(AutoresetMode)[seed % 3]
        source = source_for(seed)
        self.classes = [env_class(f"{source}# {side}\n") for side in ("ours", "theirs")]

    def attempt(self, stage):
        try:
            if self.verdict.outcome == "equal":
                stage(self)
        except Exception:
            self.verdict.outcome, self.verdict.detail = "finding", traceback.format_exc(-5)

    def make(self):
        options = {"precision": "exact", "max_episode_steps": TIME_LIMIT}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", vecgpu.FallbackWarning)
            self.ours = vecgpu.make_vec(
                self.classes[0], COPIES, autoreset_mode=self.mode, **options
            )
        if self.ours.vectorization_mode != "kernel":
            reason = str(caught[-1].message)
            assert "The compiler failed" not in reason and "Compiling failed" not in reason, reason
            self.verdict.outcome, self.verdict.detail = "refused", reason

    def run(self):
        factories = [lambda: gym.wrappers.TimeLimit(self.classes[1](), TIME_LIMIT)] * COPIES
        theirs = gym.vector.SyncVectorEnv(factories, autoreset_mode=self.mode)
        rng, verdict, call = np.random.default_rng(self.seed), self.verdict, {"seed": 0}
        for count in range(CALLS):
            sides = zip((self.ours, theirs), self.classes, strict=True)
            mine, other = (_effects(envs, env, call, count) for envs, env in sides)
            assert_same(mine, other, where=f"call {count}")
            has_raised = isinstance(other[0], str)
            verdict.faults += has_raised
            verdict.calls += self.ours.vectorization_mode == "kernel"
            if has_raised or count == CALLS - 1 or rng.random() < 0.05:
                self.compare_state(theirs, f"call {count}")
            ended = other[0][2] | other[0][3] if "actions" in call and not has_raised else False
            if has_raised:
                call = {"seed": count * COPIES}
            elif self.mode is AutoresetMode.DISABLED and np.any(ended):
                call = {"options": {"reset_mask": ended}}
            else:
                call = {"actions": random_actions(rng, COPIES)}
        verdict.exits = sum(x.calls for x in self.ours._engine.exits.tally.values())

    def compare_state(self, theirs, where):
        others = iter(theirs.envs)
        self.ours.apply(lambda env: assert_same_state(env.unwrapped, next(others).unwrapped, where))


def _effects(envs, env, call, seed):
    """The result or the error, and all that the call has done besides."""
    module, text = sys.modules[env.__module__], io.StringIO()
    np.random.seed(seed)
    random.seed(seed)
    arguments = {key: dict(x) if key == "options" else x for key, x in call.items()}
    with contextlib.redirect_stdout(text):
        try:
            result = (envs.step if "actions" in call else envs.reset)(**arguments)
        except Exception as error:
            result = type(error).__name__
    draws = np.random.random(), random.random()
    return result, text.getvalue(), list(module.LOG), module.SHARED["level"], draws
