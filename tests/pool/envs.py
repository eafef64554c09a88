"""Envs for the Python engines' tests. Workers import this, so it leaves torch out."""

import copy
import ctypes
import faulthandler
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

IS_WINDOWS = sys.platform == "win32"
BOX = spaces.Box(0, 1, (2,))


class Word(gym.Space):
    """A space that Gymnasium knows nothing about."""

    def sample(self, mask=None):
        return "ab"[self.np_random.integers(2)]

    def __eq__(self, other):
        return isinstance(other, Word)


class Mirror(gym.Env):
    def __init__(self, space):
        self.observation_space, self.action_space = copy.deepcopy(space), space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(99)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return action, 1, bool(self.np_random.random() < 0.3), False, {}


class Scripted(gym.Env):
    """Returns what it is told to."""

    action_space = spaces.Discrete(2)

    def __init__(self, observation=(0, 0), reward=0, ends=False, info=None, space=BOX):
        self.observation_space = space
        self.result = observation, reward, ends, False, info

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.result


class Reuser(Scripted):
    def __init__(self):
        super().__init__(space=spaces.Sequence(spaces.Discrete(9), stack=True))
        self.cells, self.info = np.zeros(1, int), {"list": [], "nested": {}}

    def reset(self, *, seed=None, options=None):
        return self.fill(0), self.info

    def step(self, action):
        return self.fill(1), 0, action, False, self.info

    def fill(self, value):
        self.cells[:] = self.info["list"][:] = [value]
        self.info["nested"]["value"] = value
        return self.cells


class NeedsTwoArguments(Exception):
    def __init__(self, code, text):
        super().__init__(f"{text} with code {code}")


class Moody(gym.Env):
    """Observes its process id. Each action is a way to misbehave."""

    ACTS = ("behave", "raise", "unpicklable", "odd class", "exit", "kill", "segfault", "hang")
    ACTS += ("hang in C", "orphan", "dawdle", "unpicklable info")
    observation_space = spaces.Box(0, 2**40, (), np.int64)
    action_space = spaces.Discrete(len(ACTS))
    gear = 1

    def __init__(self, marks=None):
        self.marks = marks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return os.getpid(), {"draw": np.random.rand()}

    def step(self, action):
        act, info = self.ACTS[action], {}
        if act != "behave":
            self.mark(act)
        if act == "raise":
            raise LookupError("no such level")
        if act == "unpicklable":
            error = OSError("the simulator is locked")
            error.lock = threading.Lock()
            raise error
        if act == "odd class":
            raise NeedsTwoArguments(7, "jammed")
        if act == "exit":
            sys.exit(3)
        if act == "orphan" and (self.start_helper() if IS_WINDOWS else os.fork()) == 0:
            time.sleep(600)
        if act == "segfault" and IS_WINDOWS:
            faulthandler._raise_exception(0xC0000005)
        if act in ("kill", "orphan", "segfault"):
            os.kill(os.getpid(), signal.SIGSEGV if act == "segfault" else 9)
        if act in ("hang", "dawdle"):
            time.sleep(600 if act == "hang" else 0.5)
        if act == "hang in C":  # holding the GIL
            ctypes.PyDLL("kernel32").Sleep(600_000) if IS_WINDOWS else ctypes.PyDLL(None).sleep(600)
        if act == "unpicklable info":
            info["lock"] = threading.Lock()
        return os.getpid(), float(self.gear), False, False, info

    def close(self):
        self.mark(f"closed {os.getpid()} {id(self)}")

    def start_helper(self):
        return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid

    def mark(self, name):
        if self.marks:
            Path(self.marks, name).touch()

    def surroundings(self):
        return set(sys.modules), dict(os.environ)


def acts(*names):
    return [Moody.ACTS.index(name or "behave") for name in names]


class Reporter(Scripted):
    """Reports the next of its infos at each step."""

    def __init__(self, infos):
        super().__init__()
        self.infos = iter(infos)

    def step(self, action):
        return np.zeros(2, np.float32), 0.0, bool(action), False, next(self.infos)


class Tagged(gym.Wrapper):
    def reset(self, **kwargs):
        return self.env.reset(**kwargs)[0], {"pid": os.getpid()}


class Diarist(Scripted):
    """Nothing reaches its file before it is closed."""

    def __init__(self, folder):
        super().__init__()
        self.path, self.entries = Path(folder, f"diary {os.getpid()}"), []

    def step(self, action):
        self.entries.append("step ")
        return self.result

    def close(self):
        with self.path.open("a") as file:
            file.write("".join([*self.entries, "close "]))
