"""A random env's whole life in the default mode: it is called, shared, changed and closed.

Each side gets its own module, so that what one does to a global or a config cannot help the other.
"""

import copy
import random
import sys
import traceback
import warnings
from collections import deque

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.fuzz.batches import built_together
from tests.fuzz.judge import Verdict, assert_same_state, env_class, essence, random_actions
from tests.fuzz.programs import source_for
from tests.parity import assert_same

COPIES, TIME_LIMIT, EVENTS = 5, 6, 8
# Past the comparison that ends a first compile, and past several saves of the state.
LATE = 150

_LIFE = """
CONFIG = {{"gain": 1.0, "goal": np.zeros(2), "uses": 0, "rng": np.random.default_rng(1)}}
BONUS, CLOSED = 0.0, []
class Program(Env):
    def __init__(self, config):
        super().__init__()
        self.config, self.age, self.home = config, 0, np.zeros(2)
    def reset(self, *, seed=None, options=None):
        self.goal = {goal}
        return super().reset(seed=seed)
    def step(self, action):
        self.age += 1
        seen, reward, *rest = super().step(action)
        bonus = self.config["gain"] * self.goal[0] + BONUS + getattr(self, "tip", 0.0)
        if self.age == {age}:
            {surprise}
        return seen, float(reward) + bonus + self.fee(), *rest
    def fee(self, rate=0.0):
        return rate
    def poke(self, name, change):
        change(getattr(self, name, None))
    def close(self):
        CLOSED.append(copy.deepcopy(self))
Env = Program
"""
_GOALS = ('self.config["goal"]', "self.home", "self.home if self.age % 2 else np.ones(2)")
_SURPRISES = (
    *["pass"] * 6,
    'bonus += self.config["rng"].random()',
    'self.config["uses"] += 1',
    "bonus += self.age * 2**62 % 7",
    "assert self.np_random.random() < 0.5",
)


def verdict_for(seed):
    rng = random.Random(seed)
    life = _LIFE.format(
        goal=rng.choice(_GOALS), age=rng.choice([2, LATE, LATE]), surprise=rng.choice(_SURPRISES)
    )
    source, verdict, story = source_for(seed) + life, Verdict("equal"), []
    # Unlike `quietly`, this leaves NumPy's error settings to the story.
    with built_together(False), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            _compare(source, rng, verdict, story)
        except Exception:
            verdict.outcome, verdict.detail = "finding", f"{story}\n{traceback.format_exc(-4)}"
    return verdict


def _compare(source, rng, verdict, story):
    mode = rng.choice([AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
    ours, theirs = sides = [_Side(source, mode, is_ours) for is_ours in (True, False)]

    def both(method, *args):
        results = [side.attempt(method, copy.deepcopy(args)) for side in sides]
        assert_same(*results, where=f"{method} after {verdict.calls} calls in the kernel")
        for mine, other in zip(ours.held, theirs.held, strict=True):
            assert essence(mine) == essence(other), f"held: {mine} but {other} in Python"
        verdict.calls += ours.envs.vectorization_mode == "kernel"
        has_raised = isinstance(results[0], str)
        verdict.faults += has_raised
        return not has_raised

    actions, is_running = np.random.default_rng(0), both("reset", 0)
    gaps = rng.choices(range(4), k=EVENTS)
    gaps[rng.choice([0, 0, 1, 4])] = LATE - 3
    for gap in gaps:
        for _ in range(gap):
            method = ("step", random_actions(actions, COPIES)) if is_running else ("reset", None)
            is_running = both(*method)
        names = sorted(x for x in vars(theirs.envs.envs[0].unwrapped) if x not in ("config", "tip"))
        event = rng.choice(_Side.EVENTS), rng.choice(names), rng.randrange(1, COPIES)
        if is_running or event[0] != "reset_some":
            story.append((gap, *event))
            is_running &= both(*event) or event[0] != "reset_some"
    if is_running:
        both("step", random_actions(actions, COPIES))
    both("close")
    for mine, other in zip(ours.module.CLOSED, theirs.module.CLOSED, strict=True):
        assert_same_state(mine, other, "at close")


class _Side:
    EVENTS = (
        *(
            "hold",
            "hold",
            "write",
            "change_held",
            "drop",
            "drop",
            "poke",
            "poke",
            "give",
            "give_configs",
        ),
        *("change_config", "move_goal", "change_global", "add_tip", "edit", "be_strict"),
        *("reset_some", "spawn"),
    )

    def __init__(self, source, mode, is_ours):
        env = env_class(f"{source}# {is_ours}\n")
        self.module, self.held, self.strictness = sys.modules[env.__module__], [], "ignore"
        config = self.module.CONFIG
        if is_ours:
            settings = {"precision": "exact", "max_episode_steps": TIME_LIMIT}
            self.envs = vecgpu.make_vec(env, COPIES, autoreset_mode=mode, config=config, **settings)
        else:
            factories = [lambda: gym.wrappers.TimeLimit(env(config), TIME_LIMIT)] * COPIES
            self.envs = gym.vector.SyncVectorEnv(factories, autoreset_mode=mode)

    def attempt(self, method, args):
        """The result, or the name of the error's class."""
        with np.errstate(all="ignore", divide=self.strictness):
            try:
                return getattr(self, method)(*args)
            except Exception as error:
                return type(error).__name__

    def reset(self, seed):
        return self.envs.reset(seed=seed)

    def step(self, actions):
        return self.envs.step(actions)

    def close(self):
        self.envs.close()

    def hold(self, name, index):
        self.held.append(self.envs.get_attr(name)[index])

    def write(self, name, index):
        _change(self.envs.get_attr(name)[index])

    def change_held(self, name, index):
        for thing in self.held:
            _change(thing)

    def drop(self, name, index):
        self.held.clear()
        self.strictness = "ignore"

    def poke(self, name, index):
        self.envs.call("poke", name, _change)

    def give(self, name, index):
        values = [copy.deepcopy(x) for x in self.envs.get_attr(name)][::-1]
        self.envs.set_attr(name, values)
        self.held += values[index:][: index % 2]

    def give_configs(self, name, index):
        configs = [copy.deepcopy(self.module.CONFIG) for _ in range(COPIES)]
        self.envs.set_attr("config", configs)
        self.held.append(configs[index])

    def change_config(self, name, index):
        self.module.CONFIG["gain"] += index

    def move_goal(self, name, index):
        self.module.CONFIG["goal"][0] += index

    def change_global(self, name, index):
        self.module.BONUS += index
        self.module.TABLE[1] -= 1

    def add_tip(self, name, index):
        self.module.Env.tip = float(index)

    def edit(self, name, index):
        self.module.Env.fee.__defaults__ = (float(index),)

    def be_strict(self, name, index):
        self.strictness = "raise"

    def reset_some(self, name, index):
        return self.envs.reset(options={"reset_mask": np.arange(COPIES) < index})

    def spawn(self, name, index):
        return [rng.spawn(1)[0].random() for rng in self.envs.get_attr("np_random")]


def _change(thing):
    """In place, and without a new type."""
    if isinstance(thing, np.ndarray):
        thing[...] = np.roll(thing, 1) if thing.dtype == bool else thing // 2 + 1
    elif isinstance(thing, list | deque):
        thing.reverse()
    elif isinstance(thing, dict) and "gain" in thing:
        thing["gain"] += 1
    elif isinstance(thing, np.random.Generator):
        thing.random()
    elif hasattr(thing, "push"):
        thing.push(1.0)
