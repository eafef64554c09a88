"""Methods run in the kernel once they are called often."""

import contextlib
import enum
import gc
import json
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.parity import assert_same
from vecgpu.compiler import compile_env
from vecgpu.compiler.env import methods as compiler_methods
from vecgpu.core.lookup import Lookup
from vecgpu.errors import CompileError
from vecgpu.kernel import methods

COUNT = 5
RULES = {"slack": 0}


class Mood(enum.Enum):
    IDLE = 0
    BUSY = 1


class Span(NamedTuple):
    low: int
    high: float


class Shelves(gym.Env):
    observation_space = gym.spaces.Box(0, 99, (4,), np.int64)
    action_space = gym.spaces.Discrete(4)

    def __init__(self):
        self.limits = np.array([1, 2, 3, 4])
        self.word = "low"
        self.asked = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.load = self.np_random.integers(0, 3, 4)
        self.history = []
        self.turn = 0
        return self.load.copy(), {}

    def step(self, action):
        self.load[action] += 1
        self.history.append(int(action))
        self.turn += 1
        return self.load.copy(), 0.0, self.turn >= 6, False, {}

    def action_masks(self):
        return self.load < self.limits + RULES["slack"]

    def summary(self, scale=1, *, half=False):
        mood = Mood.BUSY if self.turn % 2 else Mood.IDLE
        return {
            "flags": [bool(x > 1) for x in self.load],
            "mixed": (self.turn * scale, self.load[0], np.float32(0.5) if half else None),
            "either": self.turn / 2 if self.turn % 2 else self.turn,
            "grid": np.outer(self.load, np.arange(10, dtype=np.int16)),
            "recent": [(action, action > 1) for action in self.history],
            "moves": [action if action else np.float32(0) for action in self.history],
            "ints": list(self.history),
            "named": Span(self.turn, 2.5),
            "labels": (mood, self.word),
        }

    @property
    def total(self):
        return int(self.load.sum())

    def free(self):
        return np.flatnonzero(self.load < 2)

    def own(self):
        return self.load

    def share(self):
        return 6 // (3 - self.turn)

    def counts(self):
        self.asked += 1
        self.load[1] += 1
        return 6 // (3 - self.turn)

    def keeps(self):
        self.mask = self.load < 3
        return self.mask

    def bumps(self):
        either = self.load if self.turn % 2 else self.limits
        either[2] += 1

    def keeps_a_part(self):
        self.mask = self.load < 3
        return [self.mask]

    def replaces(self):
        old, self.load = self.load, self.load + 1
        return old

    def shares(self):
        RULES["slack"] = 0

    def draws(self):
        return self.np_random.random()

    def prints(self):
        print(self.turn)

    def view(self):
        return self.load[:2]

    def nested(self):
        return {"load": self.load}

    def constant(self):
        return self.limits

    def twice(self):
        row = self.load + 1
        return row, row

    def itself(self):
        return self

    def unordered(self):
        return set(self.history)


class Inverted(gym.Wrapper):
    def action_masks(self):
        return ~self.env.get_wrapper_attr("action_masks")()


@pytest.fixture(autouse=True)
def at_the_first_call(monkeypatch):
    monkeypatch.setattr(methods, "FEWEST_CALLS", 0)
    monkeypatch.setattr(methods, "FEWEST_COPIES", 0)


class Pair:
    """vecgpu's env and Gymnasium's, which are given the same calls."""

    def __init__(self, factory=Shelves, **keywords):
        self.ours = vecgpu.make_vec(factory, COUNT, **keywords)
        self.theirs = gym.vector.SyncVectorEnv([factory] * COUNT)
        self.both = self.ours, self.theirs
        self._rng = np.random.default_rng(0)
        assert_same(*(envs.reset(seed=0) for envs in self.both))

    def step(self):
        actions = self._rng.integers(4, size=COUNT)
        assert_same(*(envs.step(actions) for envs in self.both))

    def call(self, name, *args, in_kernel=True, **kwargs):
        assert_identical(*(envs.call(name, *args, **kwargs) for envs in self.both))
        assert bool(self.ours._engine.router.envs) != in_kernel


def assert_identical(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert_identical(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_identical(*pair)
    elif isinstance(theirs, np.ndarray):
        assert_same(ours, theirs)
        assert ours.flags.owndata
    else:
        assert ours == theirs


def test_results_are_pythons_in_value_and_type():
    pair = Pair()
    for _ in range(9):
        pair.call("summary", 2.0, half=True)
        pair.call("total")
        pair.call("free")
        pair.step()
    pair.call("summary", 2, half=True)


def test_only_a_method_that_is_called_often_is_compiled(monkeypatch, compilations):
    monkeypatch.setattr(methods, "FEWEST_CALLS", 3)
    monkeypatch.setattr(methods, "FEWEST_COPIES", 4 * COUNT)
    pair = Pair()
    for call in range(1, 7):
        pair.call("action_masks", in_kernel=call >= 4)
        pair.step()
    assert [len(request.methods) for request in compilations if request.methods] == [1]


@pytest.mark.parametrize("has_opted_in", [False, True])
def test_a_method_with_other_effects_or_second_names_is_left_to_python(has_opted_in):
    recompiler = Pair().ours._engine.recompiler
    program = recompiler.kernel.program

    def compiles(name):
        request = recompiler._request(program.types, {}, program)
        request.has_opted_in, request.methods = has_opted_in, (Lookup(name, "either"),)
        with contextlib.suppress(CompileError):
            return bool(compile_env(request).methods)

    names = [name for name in vars(Shelves) if not name.startswith("_")] + ["misspelt"]
    # With the opt-in, the history that `summary` reads is a log, and is dropped.
    expected = {"action_masks", "total", "free", "own", "share", "counts", "keeps", "bumps"}
    expected |= set() if has_opted_in else {"summary"}
    assert set(filter(compiles, names)) == expected


def test_a_method_may_write_and_a_fault_takes_that_back():
    pair = Pair()
    for turn in range(6):
        pair.call("keeps")
        pair.call("bumps")
        if turn == 3:
            for envs in pair.both:
                with pytest.raises(ZeroDivisionError):
                    envs.call("counts")
        else:
            pair.call("counts")
        pair.step()
    assert pair.ours.get_attr("asked") == pair.theirs.get_attr("asked") == (6, 5, 5, 5, 5)
    assert_identical(*(envs.get_attr("mask") for envs in pair.both))


@pytest.mark.parametrize(("name", "compiled"), [("total", "free"), ("bumps", "keeps_quiet")])
def test_a_method_whose_kernel_differs_from_python_is_not_used(monkeypatch, name, compiled):
    class Env(Shelves):
        def keeps_quiet(self):
            self.load[3] += 1

    answer = compiler_methods._answer
    monkeypatch.setattr(
        compiler_methods, "_answer", lambda trace, x: answer(trace, x._replace(name=compiled))
    )
    pair = Pair(Env)
    pair.call(name, in_kernel=False)
    pair.step()


def test_a_failed_attempt_is_not_taken_for_the_caller_holding_the_env(monkeypatch):
    monkeypatch.setattr(methods, "FEWEST_CALLS", 4)
    pair = Pair()
    gc.disable()
    try:
        for _ in range(12):
            pair.call("draws", in_kernel=False)
            pair.step()
            assert pair.ours.vectorization_mode == "kernel"
    finally:
        gc.enable()


def test_calls_with_no_step_between_them_leave_the_run_in_the_kernel(monkeypatch):
    monkeypatch.setattr(methods, "FEWEST_CALLS", 3)
    pair = Pair(lambda: gym.wrappers.TimeLimit(Shelves(), 4))
    for call in range(1, 5):
        pair.call("action_masks", in_kernel=call >= 3)
    pair.step()
    assert pair.ours.vectorization_mode == "kernel"


def test_an_error_comes_from_python_and_the_run_goes_on():
    pair = Pair()
    for turn in range(5):
        if turn == 3:
            with pytest.raises(ZeroDivisionError, match="in copy 0") as raised:
                pair.ours.call("share")
            assert raised.traceback[-1].name == "share"
            del raised
            gc.collect()
        else:
            pair.call("share")
        pair.step()
    assert pair.ours.vectorization_mode == "kernel"


def test_the_states_own_array_stays_live():
    pair = Pair()
    for envs in pair.both:
        envs.call("own")[1][:] = 7
    assert not pair.ours._engine.router.envs
    pair.step()
    assert pair.ours.vectorization_mode == "kernel"
    held = [envs.call("own") for envs in pair.both]
    assert pair.ours.call("own")[0] is held[0][0]
    pair.step()
    assert_same(*held)


@pytest.mark.slow
def test_what_only_the_method_reads_is_followed(monkeypatch):
    pair = Pair()
    pair.call("action_masks")
    monkeypatch.setitem(RULES, "slack", 1)
    pair.call("action_masks")
    pair.ours.apply(lambda env: env.unwrapped.limits.fill(0), [3])
    pair.theirs.envs[3].limits.fill(0)
    pair.call("action_masks")
    monkeypatch.setattr(Shelves, "action_masks", Shelves.draws)
    pair.call("action_masks", in_kernel=False)
    pair.step()
    assert pair.ours.vectorization_mode == "kernel"


def test_an_attribute_that_the_caller_kept_stays_live():
    pair = Pair()
    held = [envs.get_attr("limits")[2] for envs in pair.both]
    pair.step()
    pair.call("action_masks", in_kernel=False)
    pair.step()
    for limits in held:
        limits[:] = 0
    pair.call("action_masks", in_kernel=False)
    del held, limits
    pair.call("action_masks")


def test_a_method_is_found_through_wrappers():
    pair = Pair(lambda: gym.wrappers.TimeLimit(Inverted(gym.Wrapper(Shelves())), 4))
    for _ in range(6):
        pair.call("action_masks")
        pair.step()
    pair.ours.apply(lambda env: setattr(env, "action_masks", 3), [1])
    pair.theirs.envs[1].action_masks = 3
    pair.step()
    pair.call("action_masks", in_kernel=False)


def test_before_a_reset_python_answers():
    with pytest.raises(AttributeError, match="load"):
        vecgpu.make_vec(Shelves, COUNT).call("action_masks")


def test_a_snapshot_opens_in_an_env_without_the_method():
    pair = Pair()
    pair.call("action_masks")
    pair.step()
    snapshot, pair.ours = pair.ours.state_dict(), vecgpu.make_vec(Shelves, COUNT)
    pair.ours.load_state_dict(snapshot)
    pair.both = pair.ours, pair.theirs
    pair.step()
    pair.call("action_masks")


def test_a_method_sees_what_a_step_in_python_has_changed():
    class Restocked(Shelves):
        def step(self, action):
            if self.turn == 2 and action < 2:
                self.limits += int(json.loads("1"))
            return super().step(action)

        def restocks(self):
            self.load[0] += 1  # which the replay before an exit must not lose

    pair = Pair(Restocked)
    for _ in range(18):
        pair.call("action_masks")
        pair.call("restocks")
        pair.step()
    assert len({limits[0] for limits in pair.theirs.get_attr("limits")}) > 1
