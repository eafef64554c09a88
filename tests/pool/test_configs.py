"""Config objects that the caller changes while workers hold copies of them."""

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
