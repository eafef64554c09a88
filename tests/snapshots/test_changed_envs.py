"""Snapshots of envs that are no longer as their constructor made them, and loading into such."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.kernel.envs import Base
from tests.parity import assert_same
from tests.snapshots.test_contents import play, running


class Pair(NamedTuple):
    gain: float


@dataclass
class Motor:
    gain: float
    turns: int = 0


def once(x):
    return x


def twice(x):
    return 2 * x


class Tuned(Base):
    def __init__(self):
        self.array, self.pair, self.table = np.ones(2), Pair(1.0), {"gain": 1.0}
        self.motor, self.function = Motor(1.0), once

    def push(self, action):
        gain = self.array[action] * self.pair.gain * self.table["gain"] * self.motor.gain
        return self.function(gain)


CHANGES = {
    "array": np.array([2.0, 3.0]),
    "pair": [Pair(2.0)] * 3,
    "table": {"gain": 2.0},
    "motor": Motor(2.0),
    "function": twice,
    "_max_episode_steps": 3,
}


@pytest.mark.parametrize("name", CHANGES)
def test_what_all_copies_were_given_is_in_the_snapshot(name):
    envs, python = running(Tuned, None), running(Tuned, "sync")
    envs.set_attr(name, CHANGES[name])
    twin = copy.deepcopy(envs)
    python.load_state_dict(envs.state_dict())
    expected = play(envs)
    assert_same((play(twin), play(python)), (expected, expected))


@pytest.mark.parametrize("name", CHANGES)
def test_what_they_were_given_later_goes_and_is_left_as_it_was(name):
    envs, given = running(Tuned, None), copy.deepcopy(CHANGES[name])
    snapshot, expected = envs.state_dict(), play(envs)
    envs.set_attr(name, given)
    envs.load_state_dict(snapshot)
    assert_same(play(envs), expected)
    assert repr(given) == repr(CHANGES[name])


def test_the_fields_of_several_objects_are_not_loaded_into_one():
    class Turning(Tuned):
        def push(self, action):
            self.motor.turns += int(action)
            return float(self.motor.turns)

    python, shared = running(Turning, "sync"), Motor(1.0, turns=-1)
    python.set_attr("motor", shared)
    with pytest.raises(ValueError, match="its own `motor`"):
        python.load_state_dict(running(Turning, None).state_dict())
    assert shared.turns == -1


def test_a_frame_that_a_single_copy_drew_is_kept():
    pandas = pytest.importorskip("pandas")

    class Market(Base):
        def __init__(self):
            self.prices = pandas.Series(np.random.rand(2))

        def push(self, action):
            return self.prices.iloc[action]

    envs = vecgpu.make_vec(Market, 1, "kernel")
    envs.reset(seed=0)
    assert_same(play(copy.deepcopy(envs)), play(envs))


def test_a_scripts_configs_are_told_apart_once_its_classes_have_been_pickled():
    gains = [2.0]

    @dataclass
    class Gear:  # pickled by value, as a script's class is
        ratio: float = 1.0

    class Env(Base):
        def __init__(self):
            self.gear, self.gains = Gear(), gains

        def push(self, action):
            return self.gains[0] * self.gear.ratio

    envs = running(Env, "sync")
    snapshot, expected = envs.state_dict(), play(envs)
    envs.load_state_dict(snapshot)
    assert envs.get_attr("gains")[0] is gains
    assert_same(play(envs), expected)


@pytest.mark.parametrize("wrappers", [[], [gym.wrappers.TimeAwareObservation]])
@pytest.mark.parametrize("mode", [None, "sync"])
def test_gymnasiums_checker_need_not_have_seen_the_reset(mode, wrappers):
    keywords = {"wrappers": wrappers, "precision": "exact"}
    source = vecgpu.make_vec("CartPole-v1", 3, mode, **keywords)
    fresh = vecgpu.make_vec("CartPole-v1", 3, "sync", **keywords)
    source.reset(seed=0)
    fresh.load_state_dict(source.state_dict())
    assert_same(source.call("step", 1), fresh.call("step", 1))
    assert_same(play(fresh), play(source))
