"""Random envs that move objects between grids, lists and names, against plain Python.

`python -m tests.fuzz.references 0 100` prints a line for each seed, and fails on a difference.
"""

import random
import sys
import textwrap
import warnings

import gymnasium as gym

import vecgpu
from tests.compiler.test_references import state_of
from tests.fuzz.judge import env_class
from tests.optimisation import mostly_unoptimised
from tests.parity import assert_same
from vecgpu.compiler.values.heap import HEAP

NAMES = "grid", "left", "right", "held", "by_key"
TEMPLATE = """\
import copy
import os

import gymnasium as gym
import numpy as np


class Thing:
    size = 1

    def __init__(self, n):
        self.n, self.link, self.bag = n, None, []
        self.at = {pair}

    def worth(self):
        return self.n * self.size + int(self.at[0]) + sum(item.n for item in self.bag)

    def poke(self, n):
        self.n = (self.n + n) % 50


class Rock(Thing):
    size = 3

    def poke(self, n):
        self.link = None


class Ball(Thing):
    def __init__(self, n, colour):
        super().__init__(n)
        self.colour = colour

    def worth(self):
        return super().worth() + (self.colour == "red")


class Env(gym.Env):
    action_space = gym.spaces.Discrete(4)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def pick(self, count):
        return int(self.np_random.integers(count))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grid = {grid}
        self.left, self.right, self.held, self.by_key = [Thing(1)], [], None, {{}}
        x, total = None, 0
{reset}
        return np.zeros(3), {{}}

    def step(self, action):
        x, total = None, 0
{step}
        total += sum(thing.worth() for thing in self.left + self.right)
        filled = sum(thing.n + 1 for thing in {cells} if thing)
        return np.array([total, filled, self.held in self.left], float), 0.0, False, False, {{}}
"""
GRIDS = [
    ("[None] * 18", "self.grid[self.pick(18)]", "self.grid"),
    ("[None] * 4", "self.grid[self.pick(4)]", "self.grid"),
    (
        "[[None] * 6 for _ in range(3)]",
        "self.grid[self.pick(3)][self.pick(6)]",
        "self.grid[0] + self.grid[2]",
    ),
]
PAIRS = "[n, 0]", "np.array([n, 0])"
NEW = (
    "Thing(self.pick(9))",
    "Rock(2)",
    'Ball(self.pick(5), "red" if self.pick(2) else "blue")',
    "(Rock if self.pick(2) else Thing)(4)",
)
STATEMENTS = (
    *("x = {new}", "x = {cell}", "x = self.held", "x = x.link if x else {new}"),
    *(
        "x = {list}[self.pick(len({list}))] if {list} else None",
        "x = {list}.pop() if {list} else x",
    ),
    *(
        "{cell} = x",
        "{cell} = {new}",
        "{cell} = None",
        "self.held = x",
        "self.held, x = x, self.held",
    ),
    *("{list}.append({new})", "if x:\n    {list}.insert(0, x)", "{list}.reverse()"),
    "if x in {list}:\n    {list}.remove(x)\n    {other}.append(x)",
    "{list} = [y for y in {list} if y.n % 3 and y is not x]",
    "{list} = {other}[-3:]",
    "{list}.sort(key=lambda y: y.worth())",
    "for y in {list}:\n    y.poke(1)",
    "for _ in range(self.pick(3)):\n    y = {new}\n    y.link, x = x, y",
    "x = max({list}, key=lambda y: y.n, default=None)",
    "x = next((y for y in {list} if isinstance(y, Ball)), x)",
    "if x:\n    x.poke(self.pick(7))",
    "if x:\n    x.link = {cell}",
    "if x:\n    x.note = {{0: 0.5, 1: 'a', 2: (1, 2)}}[self.pick(3)]",
    "if x:\n    x.at[0] += 1",
    "if x:\n    x.at = x.at.copy()",
    "if x:\n    x.bag += [{new}]",
    "if isinstance(x, Ball):\n    x.colour = 'green'",
    "if x and self.held:\n    total += x.worth() * (x is self.held) + (x.link == self.held)",
    "total += hasattr(x, 'note') + (type(x) is Rock) + {list}.count(x)",
    "if x:\n    self.by_key[self.pick(3)] = x",
    "x = self.by_key.get(self.pick(3), x)",
    "total += len(set({list}))",
    *("if x:\n    x.bag.append({new})", "if x and x.bag:\n    x = x.bag.pop(0)"),
    "if x:\n    x.bag = [y for y in x.bag + {list} if y.n % 2][:5]",
    "if x and self.held and x in self.held.bag:\n    self.held.bag.remove(x)",
    "total += int(sum(at[0] for at in [y.at for y in {list}]))",
)
# These may need Python, and must still give its results.
HARD_STATEMENTS = (
    "if self.pick(12) == 0:\n    total += os.getpid() > 0",
    "if self.pick(12) == 0:\n    os.getpid()\n    self.seen = x",
    "if self.pick(12) == 0:\n    os.getpid()\n    total += getattr(vars(self).get('seen'), 'n', 0)",
    "if x and self.pick(9) == 0:\n    x = copy.copy(x)",
    "if x and self.held and self.pick(9) == 0:\n    x.at = self.held.at",
    "if x and self.pick(9) == 0:\n    at = x.at\n    x.at = at.copy()\n    at[0] = 5",
    "if x and self.pick(9) == 0:\n    os.getpid()\n    x.at[0] += 3",
    "ats = [y.at for y in {list}]\nif x:\n    x.at[0] += 1\ntotal += int(sum(at[0] for at in ats))",
    "if x and self.held and self.pick(9) == 0:\n    x.bag = self.held.bag",
    "if x and self.held:\n    at = x.at\n    self.held.at[0] += 2\n    total += int(at[0])",
)


def source_for(seed):
    rng = random.Random(seed)
    grid, cell, cells = rng.choice(GRIDS)
    choices = STATEMENTS + HARD_STATEMENTS * (seed % 3 == 0)

    def block(count):
        lines = []
        for _ in range(count):
            one, other = rng.sample(["self.left", "self.right"], 2)
            text = rng.choice(choices).format(new=rng.choice(NEW), cell=cell, list=one, other=other)
            is_guarded = rng.random() < 0.4
            lines.append(
                f"if self.pick(3):\n{textwrap.indent(text, '    ')}" if is_guarded else text
            )
        return textwrap.indent("\n".join(lines), " " * 8)

    parts = {"reset": block(rng.randint(1, 4)), "step": block(rng.randint(5, 12))}
    return TEMPLATE.format(grid=grid, cells=cells, pair=rng.choice(PAIRS), **parts)


def has_identities(envs):
    """Objects that are never changed or compared stay values, and two rows then give two."""
    return (
        envs.vectorization_mode != "kernel" or HEAP in envs._engine.recompiler.kernel.program.slots
    )


@mostly_unoptimised()
def outcome_of(seed):
    """Raises on a difference. Otherwise it says how much of the env was compiled."""
    cls = env_class(source_for(seed))
    theirs = gym.vector.SyncVectorEnv([lambda: gym.wrappers.TimeLimit(cls(), 14)] * 4)
    theirs.action_space.seed(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with vecgpu.make_vec(cls, 4, max_episode_steps=14) as ours:
            assert_same(ours.reset(seed=seed), theirs.reset(seed=seed))
            for step in range(70):
                actions = theirs.action_space.sample()
                assert_same(ours.step(actions), theirs.step(actions), where=f"step {step}")
                if step % 23 == 22:
                    states = (state_of(x, NAMES, has_identities(ours)) for x in (ours, theirs))
                    assert next(states) == next(states), f"step {step}"
            reasons = " ".join(str(warning.message) for warning in caught)
            assert "does not match" not in reasons, reasons
            assert "compiler failed" not in reasons, reasons
            if ours.vectorization_mode != "kernel":
                return "python: " + " ".join(reasons.split())
            exits = ours._engine.recompiler.kernel.program.exits
            return "exits: " + exits[0].message if exits else "kernel"


def main():
    findings = 0
    for seed in range(*map(int, sys.argv[1:])):
        try:
            print(seed, outcome_of(seed), flush=True)
        except Exception as error:
            print(seed, f"finding: {error!r:.400}", flush=True)
            findings += 1
    return findings > 0


if __name__ == "__main__":
    raise SystemExit(main())
