"""Helpers whose class is defined anew for every copy."""

import itertools

import gymnasium as gym
import pytest

import vecgpu
from tests.kernel.envs import Base, pair, step_both
from tests.parity import run_side_by_side


def gear_class(ratio):
    class Gear:
        def __init__(self):
            super().__init__()
            self.turns = 0

        def turn(self, action):
            self.turns += ratio * int(action)
            return float(self.turns)

    return Gear


class Geared(Base):
    def __init__(self, ratio=2):
        self.kind = gear_class(ratio)
        self.gear = self.kind()

    def push(self, action):
        return self.gear.turn(action) * isinstance(self.gear, self.kind)


class Unlike(Geared):
    ratios = itertools.cycle([1, 2, 3])

    def __init__(self):
        super().__init__(next(self.ratios))


class Listed(Geared):
    def __init__(self):
        super().__init__()
        self.kinds = [self.kind]

    def push(self, action):
        return self.gear.turn(action) * isinstance(self.gear, self.kinds[0])


def test_equal_ones_compile():
    ours, theirs = pair(Geared)
    step_both(ours, theirs)
    assert ours.vectorization_mode == "kernel" and not ours._engine.recompiler.kernel.program.exits


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")
@pytest.mark.parametrize("env", [Unlike, Listed])
def test_those_that_could_be_told_apart_keep_their_own(env):
    ours = vecgpu.make_vec(env, 6)
    run_side_by_side(ours, gym.vector.SyncVectorEnv([env] * 6), 5)
    assert len({type(gear) for gear in ours.get_attr("gear")}) >= 3
