"""Domain randomisation and curricula: new values need no new kernel."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

import vecgpu
from tests.compiler.toy import Toy
from tests.parity import assert_same, run_side_by_side
from vecgpu.kernel.parameters import FEWEST_COPIES_FOR_OPTIONS


def test_a_parameter_for_each_copy(compilations):
    factories = [partial(PendulumEnv, g=g) for g in (1.0, 5.0, 10.0)]
    ours, theirs = (
        vecgpu.make_vec(factories, precision="exact"),
        gym.vector.SyncVectorEnv(factories),
    )
    for at in range(4):
        run_side_by_side(ours, theirs, 3)
        for envs in (ours, theirs):
            envs.set_attr("g", [2.0 + at, 3.0, 4.0])
            envs.set_attr("m", [1.0, 1.5, 2.0 + at])
    assert len(compilations) == 2  # `g` differed from the start, and `m` only later


class Goals(Toy):
    def __init__(self):
        self.gain, self.goal, self.kept = 1.0, np.zeros(2), None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        options = options or {}
        self.gain = options.get("gain", self.gain)
        if "goal" in options:
            self.goal = np.array(options["goal"], float)
        if "kept" in options:
            self.kept = options["kept"]
        return 0, {"start": self.np_random.uniform(0, options.get("spread", 1.0))}

    def play(self, a):
        return {"x": self.goal * self.gain + (0 if self.kept is None else self.kept[0])}


def both(count):
    return vecgpu.make_vec(Goals, count, "kernel"), gym.vector.SyncVectorEnv([Goals] * count)


def reset_and_step(ours, theirs, options, between=lambda: None):
    assert_same(*(envs.reset(seed=1, options=dict(options)) for envs in (ours, theirs)))
    between()
    assert_same(*(envs.step(np.zeros(ours.num_envs, int)) for envs in (ours, theirs)))


@pytest.mark.parametrize("count", [3, FEWEST_COPIES_FOR_OPTIONS])
def test_new_numbers_in_options(count, compilations):
    ours, theirs = both(count)
    for at in range(4):
        mask = {"reset_mask": np.arange(count) % 2 == 0} if at == 2 else {}
        reset_and_step(ours, theirs, {"gain": at + 0.5, "goal": [at, 2], "spread": 3.0, **mask})
        if not at:
            first = len(compilations)
    reset_and_step(ours, theirs, {})
    assert len(compilations) == first <= 2
    if count > 3:
        assert ours._engine._copies.own.keys() == {0}  # no Python ran


def test_options_that_the_env_keeps_stay_live():
    ours, theirs = both(FEWEST_COPIES_FOR_OPTIONS)
    kept = [1.0]
    reset_and_step(ours, theirs, {"kept": kept}, between=lambda: kept.__setitem__(0, 5.0))
