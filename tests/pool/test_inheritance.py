"""What the caller has set in modules, classes and plain objects, as the workers see it."""

import functools
import importlib
import sys
import threading
import types
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import frozen_lake

import vecgpu
from tests.pool import knobs, late_knobs, tuned
from tests.pool.envs import Moody, Scripted, acts
from tests.pool.tuned import Tuned
from tests.systems import posix_only
from vecgpu.pool.reach import is_installed

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def tune(monkeypatch):
    def tune(value):
        for owner, name in [
            (tuned, "LEVEL"),
            (tuned.Base, "size"),
            (Tuned, "bonus"),
            (tuned.Body, "density"),
            (knobs, "GRAVITY"),
            (knobs.TUNING, "gain"),
            (late_knobs, "FRICTION"),
        ]:
            monkeypatch.setattr(owner, name, value, raising=False)
        monkeypatch.setitem(Tuned.limits, "top", value)
        monkeypatch.setitem(knobs.WIND, "speed", value)
        monkeypatch.setitem(knobs.WIND, "gusts", [value])

    return tune


@pytest.mark.parametrize("route", ["class", "argument", "id", "id in a factory", "computed id"])
def test_what_was_set_before_make_vec(make_pool, tune, monkeypatch, route):
    spec = gym.envs.registration.EnvSpec("Tuned-v0", "tests.pool.tuned:Tuned")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    tune(2)
    monkeypatch.setattr(knobs, "TERRAIN", knobs.TERRAIN * 3)
    monkeypatch.delattr(Tuned, "spare")
    monkeypatch.setattr(Tuned, "girth", 5)
    monkeypatch.setattr(knobs, "drag", lambda: 4)
    score = Tuned.score
    monkeypatch.setattr(Tuned, "score", functools.wraps(score)(lambda self: score(self) + 4))
    factories = {
        "id in a factory": lambda: gym.make("Tuned-v0"),
        "computed id": lambda version=0: gym.make(f"Tuned-v{version}"),
    }
    id = {"id": spec.id, **factories}.get(route, Tuned)
    envs = make_pool(id, 2, **({"wind": knobs.WIND} if route == "argument" else {}))
    assert envs.call("readings") == (Tuned().readings(),) * 2


def test_an_unused_id_that_workers_cannot_import_does_no_harm(make_pool, monkeypatch):
    module = types.ModuleType("only_in_the_caller")
    exec("class Other:\n    step = reset = lambda self: None", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for name, entry_point in {"Other-v0": module.Other, "Tuned-v0": Tuned}.items():
        monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, entry_point))
    envs = make_pool(lambda version=0: gym.make(f"Tuned-v{version}"), 2)
    assert envs.call("readings") == (Tuned().readings(),) * 2


@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_what_is_set_later(make_pool, tune, start_method):
    envs, own = make_pool(Tuned, 2, start_method=start_method), Tuned()
    envs.reset()
    for value in (2, 3):
        tune(value)
        assert envs.step([0, 0])[1].tolist() == [own.step(0)[1]] * 2
        assert envs.call("readings") == (own.readings(),) * 2
    knobs.WIND["gusts"][0] = 9
    assert envs.call("readings") == (own.readings(),) * 2


def test_a_replacement_and_its_neighbour_agree(make_async, tune):
    class Env(Moody):
        gear = property(lambda self: knobs.GRAVITY + knobs.WIND["speed"])

    envs = make_async(Env, 2)
    envs.reset()
    with pytest.raises(vecgpu.WorkerError):
        envs.step(acts("kill", ""))
    for value in (2, 3):
        tune(value)
        envs.reset()
        assert envs.step([0, 0])[1].tolist() == [2 * value] * 2


def test_the_variables_of_an_installed_env(make_async, monkeypatch):
    monkeypatch.setitem(frozen_lake.MAPS, "tiny", ["SF", "FG"])
    assert make_async("FrozenLake-v1", 2, map_name="tiny").single_observation_space.n == 4


def test_what_an_env_keeps_for_its_process_is_left_to_it(make_async, monkeypatch):
    monkeypatch.setattr(tuned, "VISITS", [])
    own = tuned.Connected()
    own.visit()
    envs = make_async(tuned.Connected, 2)
    own.visit()
    own.visit()
    assert envs.call("visit") == ((2, True),) * 2


def test_a_hook_that_is_set_later(make_async, monkeypatch):
    envs = make_async(tuned.Logging, 2)
    monkeypatch.setattr(knobs, "SINK", lambda: None)
    assert envs.call("has_sink") == (True, True)


@posix_only
def test_a_setting_that_cannot_be_sent_is_an_error(make_async, monkeypatch):
    monkeypatch.setattr(knobs, "SINK", threading.Lock())
    with pytest.raises(TypeError, match=r'knobs\.SINK.*cannot be pickled.*"fork"'):
        make_async(tuned.Logging, 2)
    assert make_async(tuned.Logging, 2, start_method="fork").call("has_sink") == (True, True)


def test_plain_objects_are_followed(make_pool):
    class Plain:
        def __init__(self, **fields):
            for name, value in fields.items():
                setattr(self, name, value)

    class Slotted:
        __slots__ = ("gain", "spare")

    @dataclass(slots=True)
    class Record:
        gain: int = 1

    slotted, record = Slotted(), Record()
    slotted.gain = 1
    config = Plain(gain=1, inner=Plain(gain=1), slotted=slotted, tags=set(), rows=[1])

    class Env(Scripted):
        def __init__(self, config):
            super().__init__()
            self.config, self.inner = config, config.inner

        def readings(self):
            config = self.config
            gains = [x.gain for x in (config, self.inner, config.slotted, record)]
            return gains, config.tags, config.rows, hasattr(config.slotted, "spare")

    envs, own = make_pool(Env, 2, config=config), Env(config)
    for change in [
        *(lambda x=x: setattr(x, "gain", 2) for x in (config, config.inner, slotted, record)),
        lambda: config.tags.add("icy"),
        lambda: setattr(config, "rows", [5]),
        lambda: config.rows.append(6),
        lambda: setattr(config, "gain", len),
        lambda: setattr(config, "gain", Slotted),
        lambda: setattr(slotted, "spare", 0),
        lambda: delattr(slotted, "spare"),
    ]:
        change()
        assert envs.call("readings") == (own.readings(),) * 2


@pytest.mark.filterwarnings("error")
def test_a_trainer_whose_method_is_the_factory(make_async):
    class Trainer:
        def __init__(self, make):
            self.gain = 1
            self.envs = make(self.make_env, 2)

        def make_env(self):
            return gym.wrappers.TransformReward(
                Scripted(reward=1, info={}), lambda r: r * self.gain
            )

    trainer = Trainer(make_async)
    trainer.envs.reset()
    trainer.gain = 3
    assert trainer.envs.step([0, 0])[1].tolist() == [3, 3]


def test_a_step_pickles_nothing_to_learn_that_no_variable_has_changed(make_async, monkeypatch):
    envs = make_async(Tuned, 2)
    envs.reset()
    monkeypatch.setattr("vecgpu.pool.mirror.mark_of", lambda _: pytest.fail("It pickled"))
    assert envs.step([0, 0])[1].tolist() == [3, 3]


def test_numpy_errors_are_raised_as_the_caller_asked(make_async):
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        make_async(Scripted, 1).apply(lambda env: np.float64(1) / 0)


def test_workers_have_the_callers_arguments_and_one_order_for_sets(make_async):
    first, second = make_async(Scripted, 2).apply(lambda env: (sys.argv, list(set("abcdefghij"))))
    assert first == second
    assert first[0] == sys.argv


def test_worlds_see_the_same(tune):
    from pettingzoo import ParallelEnv

    class World(ParallelEnv):
        possible_agents = agents = ("a",)
        metadata = {}

        def observation_space(self, agent):
            return gym.spaces.Box(0, 9, (2,), np.float64)

        def action_space(self, agent):
            return gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return {"a": np.array([knobs.GRAVITY, knobs.RNG.random()])}, {"a": {}}

    tune(2)
    with vecgpu.make_parallel_vec(World, 2, "async", num_workers=2) as envs:
        seen = envs.reset()[0]["a"]
    assert seen[:, 0].tolist() == [2, 2]
    assert seen[0, 1] != seen[1, 1]


@pytest.mark.parametrize("name", ["logging", "unicodedata", "select", "_ctypes"])
def test_pythons_own_modules_are_not_taken_for_the_users(name, monkeypatch):
    module = importlib.import_module(name)
    if hasattr(module, "__file__"):  # on Windows, Python 3.10 imports from "lib", not "Lib"
        monkeypatch.setattr(module, "__file__", module.__file__.replace("\\Lib\\", "\\lib\\"))
    assert is_installed(name)
