"""`spawn` needs a generator's seed and its count of children, and a kernel has neither."""

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.kernel.envs import Base, pair, step_both
from tests.parity import assert_same
from vecgpu.introspect.pcg64 import seed_for

pytestmark = pytest.mark.gymnasium_version


class Spawns(Base):
    def __init__(self):
        self.dice = gym.spaces.Discrete(6)
        self.lasting = np.random.default_rng(2**100).spawn(2)[1]

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.noise = np.random.default_rng(seed + 100)
            self.dice.seed(seed)
        return super().reset(seed=seed)

    def push(self, action):
        return self.noise.random() + self.lasting.random() + self.dice.sample()

    def children(self):
        parents = self.np_random, self.noise, self.lasting, self.dice.np_random
        return self.np_random_seed, [parent.spawn(1)[0].random() for parent in parents]


def test_children_are_pythons_across_calls_and_resets():
    ours, theirs = pair(Spawns, 3)
    for seed in (None, 0, 0, None, 2**62, 2**70, None, 5):
        for _ in range(2):
            assert ours.call("children") == theirs.call("children")
            step_both(ours, theirs)
        assert_same(ours.reset(seed=seed), theirs.reset(seed=seed))
    assert ours.vectorization_mode == "kernel"


def test_unseeded_copies_have_different_children():
    envs = vecgpu.make_vec(Base, 5)
    envs.reset()
    assert len({parent.spawn(1)[0].random() for parent in envs.get_attr("np_random")}) == 5


def test_any_seed_of_a_kernel_is_recovered():
    for seed in (
        0,
        1,
        2**32,
        2**64 - 1,
        *np.random.default_rng(0).integers(2**63, size=50).tolist(),
    ):
        assert seed_for(np.random.PCG64(seed).state["state"]["inc"]) == seed
