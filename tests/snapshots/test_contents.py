"""What a snapshot holds, and that it passes between engines and releases."""

import copy
import itertools
import os
import pickle
import sys
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.utils import EzPickle

import vecgpu
from tests.kernel.envs import Base
from tests.parity import assert_same

SHARED = {"gain": 1.0}


def play(envs, steps=30):
    space = copy.deepcopy(envs.action_space)
    space.seed(0)
    return [envs.step(space.sample())[:4] for _ in range(steps)]


def running(env, mode, **keywords):
    keywords = {"max_episode_steps": 7, "precision": "exact", **keywords}
    envs = vecgpu.make_vec(env, 3, mode, **keywords)
    envs.reset(seed=1)
    play(envs, 7)
    return envs


@dataclass
class Ball:
    height: float


class Juggler(gym.Env):
    observation_space = gym.spaces.Box(-99, 99, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config=None):
        self.config, self.shared = config or {"lift": 1.0}, SHARED

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball = Ball(self.np_random.random())
        return np.array([self.ball.height]), {}

    def step(self, action):
        self.ball.height += action * self.config["lift"] - self.np_random.random()
        return np.array([self.ball.height]), self.shared["gain"], False, False, {}


@pytest.mark.slow_with("async")
@pytest.mark.parametrize(
    "modes", list(itertools.product(["kernel", "sync", "async"], repeat=2)), ids="-".join
)
@pytest.mark.parametrize(
    ("env", "wrappers"), [("CartPole-v1", [gym.wrappers.TimeAwareObservation]), (Juggler, [])]
)
def test_a_snapshot_passes_from_any_engine_to_any_other(env, wrappers, modes):
    with running(env, modes[0], wrappers=wrappers) as source:
        target = vecgpu.make_vec(
            env, 3, modes[1], wrappers=wrappers, max_episode_steps=7, precision="exact"
        )
        with target:
            target.load_state_dict(source.state_dict())
            assert_same(play(target), play(source))


@pytest.mark.parametrize("mode", ["kernel", "sync"])
@pytest.mark.parametrize("gravity", [3.0, [3.0, 5.0, 7.0]])
def test_what_was_set_comes_back_and_what_was_set_later_goes(mode, gravity):
    plain, changed = running("Pendulum-v1", mode), running("Pendulum-v1", mode)
    changed.set_attr("g", gravity)
    snapshots = plain.state_dict(), changed.state_dict()
    expected = play(plain), play(changed)
    changed.load_state_dict(snapshots[0])
    plain.load_state_dict(snapshots[1])
    assert_same((play(changed), play(plain)), expected)
    changed.set_attr("label", ["a", "b", "c"])
    plain.load_state_dict(changed.state_dict())
    assert plain.get_attr("label") == ("a", "b", "c")


def test_a_kernels_snapshot_has_plain_values_by_name():
    envs = running("CartPole-v1", "kernel")
    snapshot = envs.state_dict()
    assert_same(snapshot["attributes"]["state"], list(envs.state_arrays["state"]))
    assert snapshot["common"]["gravity"] == 9.8
    assert b"vecgpu" not in pickle.dumps(snapshot)


def test_copies_that_have_not_drawn_yet_draw_alike_later():
    class Late(Juggler):
        def reset(self, *, seed=None, options=None):
            return np.zeros(1), {}

        def step(self, action):
            return np.array([self.np_random.random()]), 0.0, False, False, {}

    envs = vecgpu.make_vec(Late, 3, "kernel")
    envs.reset()
    assert_same(play(copy.deepcopy(envs)), play(envs))


@pytest.mark.parametrize("mode", ["kernel", "sync", "async"])
def test_the_callers_config_stays_the_callers(mode):
    config = {"lift": 1.0}
    with running(Juggler, mode, config=config) as envs:
        snapshot = envs.state_dict()
        envs.load_state_dict(snapshot)
        config["lift"] = 50.0
        envs.step([0] * 3)
        assert envs.step([1] * 3)[0].min() > 40


def test_a_global_stays_shared(monkeypatch):
    envs = running(Juggler, "sync")
    envs.load_state_dict(envs.state_dict())
    monkeypatch.setitem(SHARED, "gain", 4.0)
    assert play(envs, 2)[1][1].tolist() == [4] * 3


class Engine(EzPickle):
    def __init__(self):
        EzPickle.__init__(self)
        self.turns = 0


class Tangled(Juggler):
    def __init__(self):
        self.whole = np.zeros(4)
        self.part, self.engine = self.whole[1:3], Engine()
        self.read = lambda: self.whole.sum() + self.engine.turns

    def step(self, action):
        self.part += action
        self.engine.turns += 1
        return np.array([self.read()]), 0.0, False, False, {}


def test_views_closures_and_objects_that_pickle_as_their_arguments_stay_whole():
    envs = running(Tangled, "sync")
    assert_same(play(copy.deepcopy(envs)), play(envs))


def test_an_envs_slots_are_kept():
    class Slotted(Juggler):
        __slots__ = ("ball",)

    envs = running(Slotted, "sync")
    assert_same(play(copy.deepcopy(envs)), play(envs))


def as_from_another_python(envs, monkeypatch):
    """With bytecode that this one could not run."""
    with monkeypatch.context() as patch:
        patch.setattr(sys.implementation, "cache_tag", "cpython-399")
        patch.setattr("marshal.dumps", lambda code: b"")
        return envs.state_dict()


@pytest.mark.parametrize(
    "wrapper",
    [
        lambda env: gym.wrappers.RescaleObservation(env, -1.0, 1.0),
        lambda env: gym.wrappers.ClipReward(gym.wrappers.FlattenObservation(env), 0.0, 0.5),
        lambda env: gym.wrappers.TransformReward(
            gym.wrappers.TransformReward(env, lambda x: x + 1), lambda x: 3 * x
        ),
        partial(gym.wrappers.TransformReward, func=lambda x: 2 * x),
    ],
)
def test_functions_that_the_env_makes_again_pass_to_another_python(wrapper, monkeypatch):
    class Gear:
        def __init__(self):
            self.turns = 0

    class Geared(Tangled):
        def __init__(self):
            super().__init__()
            self.engine = Gear()

    source, target = (running(Geared, "sync", wrappers=[wrapper]) for _ in range(2))
    play(source, 2)
    target.load_state_dict(as_from_another_python(source, monkeypatch))
    assert_same(play(target), play(source))


def test_another_pythons_bytecode_is_refused(monkeypatch):
    envs = running(Tangled, "sync")
    envs.set_attr("read", lambda: 0.0)
    with pytest.raises(ValueError, match="as cpython-399 bytecode"):
        envs.load_state_dict(as_from_another_python(envs, monkeypatch))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_an_attribute_that_cannot_be_pickled_is_named(mode):
    class Locked(Juggler):
        def __init__(self):
            super().__init__()
            self.simulator = threading.Lock()

    with running(Locked, mode) as envs:
        with pytest.raises(TypeError, match="`simulator` of Locked"):
            envs.state_dict()
        assert play(envs)


def test_a_damaged_pickle_changes_no_worker():
    with running(Juggler, "async", num_workers=2) as envs:
        snapshot = envs.state_dict()
        play(envs, 2)
        twin = copy.deepcopy(envs)
        snapshot["pickles"][2] = snapshot["pickles"][2][:-9]
        with twin, pytest.raises(ValueError, match="damaged"):
            try:
                envs.load_state_dict(snapshot)
            finally:
                assert_same(play(envs), play(twin))


def test_a_snapshot_replaces_a_dead_worker():
    with running(Juggler, "async", num_workers=2) as envs:
        snapshot, expected = envs.state_dict(), play(envs)
        psutil.Process(envs.apply(lambda env: os.getpid(), 0)[0]).kill()
        with pytest.raises(vecgpu.WorkerError):
            play(envs)
        envs.load_state_dict(snapshot)
        assert_same(play(envs), expected)


def test_envs_that_exist_already_are_not_shared_with_a_copy():
    factories = [lambda env=env: env for env in (Base(), Base())]
    envs = vecgpu.make_vec(factories, vectorization_mode="sync")
    with pytest.raises(TypeError, match="exist already"):
        copy.deepcopy(envs)


@pytest.mark.parametrize("mode", ["kernel", "sync"])
@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("version-*.pickle")))
def test_every_stored_version_still_loads(path, mode):
    envs = vecgpu.make_vec("CartPole-v1", 3, mode, max_episode_steps=7, precision="exact")
    envs.load_state_dict(pickle.loads(path.read_bytes()))
    assert_same(play(envs), play(running("CartPole-v1", "sync")))
