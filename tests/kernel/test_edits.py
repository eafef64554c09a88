"""Code that is edited mid-run, and names that appear mid-run."""

import builtins
import functools
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from tests.kernel.envs import Base, pair, step_both
from vecgpu.introspect import guards


def followed(factory, *edits):
    """Each edit changes what Python does, and the kernel does the same from the next step on."""
    ours, theirs = pair(factory, 3)

    def moved():
        before = theirs.get_attr("x")[0]
        step_both(ours, theirs, 1)
        return round(theirs.get_attr("x")[0] - before, 9)

    last = moved()
    for edit in edits:
        edit()
        assert last != (last := moved())
    assert ours.vectorization_mode == "kernel"


def setting(holder, name, value):
    return functools.partial(setattr, holder, name, value)


def test_names_that_were_absent(monkeypatch):
    module, config = ModuleType("settings"), SimpleNamespace()

    class Parent(Base):
        pass

    class Env(Parent):
        def push(self, action):
            found = getattr(self, "a", 0.0) + getattr(module, "b", 0.0) + getattr(config, "c", 0.0)
            return found + hasattr(Env, "d") + abs(-0.5)

    followed(
        Env,
        setting(Parent, "a", 1.0),
        setting(module, "b", 1.0),
        setting(config, "c", 1.0),
        setting(Parent, "d", None),
        lambda: monkeypatch.setitem(globals(), "abs", float),
        lambda: delattr(Parent, "a"),
    )


def test_functions_edited_in_place():
    def gain(first=1.0, *, second=0.0):
        return first + second

    def other(first, *, second):
        return first - second

    class Env(Base):
        def push(self, action):
            return gain()

    followed(
        Env,
        setting(gain, "__defaults__", (2.0,)),
        setting(gain, "__defaults__", (3.0,)),
        lambda: gain.__kwdefaults__.update(second=1.0),
        setting(gain, "__kwdefaults__", {"second": 2.0}),
        setting(gain, "__code__", other.__code__),
    )


def test_members_of_helpers_and_wrappers():
    class Motor:
        def __init__(self):
            self.trim = 0.0

        @property
        def power(self):
            return 1.0

        @classmethod
        def spare(cls):
            return 0.0

    class Env(Base):
        def __init__(self):
            self.motor = Motor()

        def push(self, action):
            motor = self.motor
            return (motor.power + motor.spare() + motor.trim) * (1 + action) if motor else 0.0

    class Passing(gym.Wrapper):
        pass

    def two(self):
        return 2.0

    def three(self):
        return 3.0

    followed(
        lambda: Passing(Env()),
        setting(Motor.power.fget, "__code__", two.__code__),
        setting(Motor, "power", property(three)),
        setting(Motor, "spare", classmethod(two)),
        setting(Motor, "trim", property(two)),
        setting(Passing, "step", lambda self, action: self.env.step(1)),
        setting(Motor, "__bool__", lambda self: False),
    )


def test_objects_of_the_callers_and_library_functions(monkeypatch):
    class Rule:
        def gain(self):
            return 1.0

    class Other:
        def gain(self):
            return 2.0

    @dataclass
    class Move:
        size: float = 0.0

    rule, config = Rule(), {"shape": np.floor, "sizes": []}
    monkeypatch.setattr(builtins, "BOOST", 0.0, raising=False)

    class Env(Base):
        def push(self, action):
            shaped = config["shape"](0.5) + len(config["sizes"])
            return rule.gain() + shaped + Move().size + BOOST  # noqa: F821

    followed(
        Env,
        setting(rule, "__class__", Other),
        setting(rule, "gain", lambda: 3.0),
        lambda: config.update(shape=np.ceil),
        *[lambda: config["sizes"].append(0)] * 2,
        setting(Move.__init__, "__defaults__", (1.0,)),
        setting(builtins, "BOOST", 1.0),
    )


def test_watching_a_defaultdict_adds_no_key():
    config = defaultdict(float, gain=1.0)

    class Env(Base):
        def push(self, action):
            return config.get("gain", 0.0)

    followed(Env, config.clear)
    assert not config


def test_a_class_is_tested_by_its_version_until_the_change_is_taken_in():
    class Parent:
        pass

    class Child(Parent):
        pass

    members = guards.members_of(Child, None)
    checks = guards.GuardList([guards.CodeGuard(guards.members_of, Child, None, members, "", ())])
    assert checks._split()[1] == []
    Parent.new = 1
    for _ in range(2):
        assert not checks.look_unchanged()
        assert checks.changed()
    del Parent.new
    assert checks.look_unchanged()


NOTEBOOK = """
import os, pathlib, sys
from IPython.core.interactiveshell import InteractiveShell

source = '''
import gymnasium as gym

class Purse:
    def __init__(self):
        self.coins = 0.0

    def pay(self):
        self.coins += GAIN
        return self.coins

class Env(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.purse = Purse()

    def reset(self, *, seed=None, options=None):
        self.latest = self.purse
        return 0, {}

    def step(self, action):
        return 0, self.latest.pay(), False, False, {}
'''
file = pathlib.Path("edited.py")
file.write_text(source.replace("GAIN", "1.0"))
sys.path.insert(0, "")
shell = InteractiveShell.instance()

def cell(text):
    shell.run_cell(text).raise_error()

cell("%load_ext autoreload")
cell("%autoreload 2" + sys.argv[1])
cell("import gymnasium, vecgpu, edited")
cell("both = vecgpu.make_vec(edited.Env, 3), gymnasium.vector.SyncVectorEnv([edited.Env] * 3)")
cell("assert both[0].vectorization_mode == 'kernel'")
cell("for envs in both: envs.reset(seed=0), envs.step([0, 0, 0])")
for later, (gain, paid) in enumerate([("10.0", 11), ("100.0", 111)], start=1):
    file.write_text(source.replace("GAIN", gain))
    os.utime(file, (file.stat().st_mtime + 2 * later,) * 2)
    cell(f"for envs in both: assert envs.step([0, 0, 0])[1].tolist() == [{paid}] * 3")
"""


@pytest.mark.parametrize("flags", ["", " --full"], ids=["changed functions", "whole module"])
def test_autoreload(flags, tmp_path, monkeypatch):
    ipython = pytest.importorskip("IPython")
    if flags and ipython.version_info < (9,):
        pytest.skip("it always reloads the whole module")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    command = [sys.executable, "-c", NOTEBOOK, flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
