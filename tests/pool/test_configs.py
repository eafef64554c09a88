"""Config objects that the caller changes while workers hold copies of them."""

import threading
import warnings
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import pytest

import vecgpu
from tests.pool.envs import Moody, Scripted, acts


@dataclass
class Settings:
    gain: float = 1.0
    offsets: list = field(default_factory=lambda: [0.0])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_changes_reach_every_copy_by_any_route(make, start_method):
    settings, table, config = Settings(), np.zeros(2), {"inner": {"bonus": 0}}

    class Env(Scripted):
        def __init__(self, config):
            super().__init__()
            self.inner, self.config = config["inner"], config

        def step(self, action):
            late = self.config.get("late", [0])[0]
            pay = settings.gain + settings.offsets[0] + table[1] + self.inner["bonus"] + late
            return (0, 0), pay, False, False, {}

    envs = make(Env, 3, config=config, start_method=start_method)
    envs.reset()
    changes = [
        lambda: None,
        lambda: setattr(settings, "gain", 2.0),
        lambda: settings.offsets.insert(0, 1.0),
        lambda: table.fill(1),
        lambda: config.update(late=[1]),
        lambda: config["inner"].update(bonus=1),
        lambda: config["late"].insert(0, 2),
    ]
    for pay, change in enumerate(changes, 1):
        change()
        assert envs.step([0] * 3)[1].tolist() == [pay] * 3


def test_a_replaced_worker_and_its_neighbour_both_get_a_change(make_async):
    config = {"gear": 1}

    class Env(Moody):
        gear = property(lambda self: config["gear"])

    envs = make_async(Env, 2)
    envs.reset()
    with pytest.raises(vecgpu.WorkerError):
        envs.step(acts("kill", ""))
    config["gear"] = 5
    envs.reset()
    assert envs.step([0, 0])[1].tolist() == [5, 5]


class Tally(Scripted):
    """Counts its steps in its own config."""

    def __init__(self, config):
        super().__init__()
        self.config = config
        config["steps"] = 0

    def step(self, action):
        self.config["steps"] += 1
        return (0, 0), self.config["steps"] * self.config.get("gain", 1), False, False, {}


@pytest.mark.parametrize("extra", [None, lambda: 0, np.zeros(9999)], ids=["plain", "code", "large"])
def test_a_change_arrives_and_spares_what_the_env_wrote(make, extra):
    config = {"gain": 2, "extra": extra}
    envs = make(Tally, 1, config=config)
    envs.reset()
    assert envs.step([0])[1] == 2
    config["gain"] = 10
    assert envs.step([0])[1] == 20
    del config["gain"]
    assert envs.step([0])[1] == 3


def test_what_cannot_be_sent_warns_once_and_holds_nothing_else_back(make_async):
    config = {"history": []}
    envs = make_async(Tally, 1, config=config)
    envs.reset()
    config.update(lock=threading.Lock(), gain=2)
    with pytest.warns(UserWarning, match="cannot be pickled"):
        assert envs.step([0])[1] == 2
    config["history"].extend(range(99_999))
    with pytest.warns(UserWarning, match="too large"):
        envs.step([0])
    config["history"].append(0)
    config["gain"] = 3
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert envs.step([0])[1] == 9


def test_a_class_that_travels_back_and_forth_stays_as_it_is(make_pool):
    config = {"gain": 1}

    class Env(Scripted):
        def gain(self):
            return config["gain"]

    envs = make_pool(Env, 2)
    assert type(envs.get_attr("unwrapped")[0]) is Env
    envs.set_attr("twin", Env())
    config["gain"] = 2
    assert (Env().gain(), envs.call("gain")) == (2, (2, 2))


def test_a_change_deep_within_a_small_member_arrives(make_async):
    config = {"recent": deque([[1]]), "flags": [0] * 1500}
    envs = make_async(Tally, 1, config=config)
    for change in [
        lambda: config["recent"].append([2]),
        lambda: config["recent"][0].append(3),
        lambda: config["flags"].append(1),
        lambda: config.update(late=({"rows": np.zeros(1)},)),
        lambda: config["late"][0]["rows"].fill(4),
    ]:
        change()
        (theirs,) = envs.get_attr("config")
        assert repr([theirs[key] for key in config]) == repr(list(config.values()))


@pytest.mark.parametrize("kind", [list, lambda numbers: dict(enumerate(numbers))])
def test_every_change_to_a_long_table_of_numbers_arrives(make_async, kind):
    table = kind([0] * 500)

    class Env(Scripted):
        last = property(lambda self: repr(table[499]))

    envs = make_async(Env, 1)
    for value in [False, 0.0, -0.0, np.float64(-0.0), 7, Settings(), Settings(gain=2.0), [1], 8]:
        table[499] = value
        assert envs.get_attr("last") == (repr(value),)
