"""Pickled vector envs outlast a release: they name nothing that may move, and old ones load."""

import pickle
import pickletools
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pygame
import pytest

import vecgpu
from tests.parity import assert_same
from tests.pool.test_old_style import FourValues, Plain
from tests.snapshots.test_contents import Engine, Juggler
from vecgpu.envs import mpe

pytestmark = pytest.mark.gymnasium_version

# By case, a pickle of `(envs, envs.info_struct())` from `under_way`. Never write it again.
STORED = Path(__file__).with_name("envs-version-1.pickle")
# Public modules, and the one that is frozen for this purpose.
LASTING = {"vecgpu", "vecgpu.unpickling"}
LASTING |= {f"vecgpu.envs.{name}" for name in ("mpe", "tag", "multi_cartpole")}


class Painter(Juggler):
    def __init__(self):
        super().__init__()
        self.canvas, self.engine = pygame.Surface((2, 2), depth=32), Engine()

    def step(self, action):
        self.engine.turns += 1
        red = self.canvas.get_at((0, 0)).r + action
        self.canvas.fill((red, 0, 0))
        return np.array([float(red)]), 0.0, False, False, {"turns": self.engine.turns}


def single(id, mode="sync", **keywords):
    return lambda: vecgpu.make_vec(id, 2, mode, max_episode_steps=5, **keywords)


def worlds(id, mode="sync"):
    return lambda: vecgpu.make_parallel_vec(id, 2, mode, max_episode_steps=5).as_vector_env(True)


CASES = {
    "a kernel": single("CartPole-v1", "kernel", precision="exact"),
    "a wrapper": single("CartPole-v1", wrappers=[gym.wrappers.NormalizeReward]),
    "a surface and an EzPickle": single(Painter),
    "an old-style object": single(Plain),
    "an old-style class": single(FourValues),
    "a kernel with agents": worlds("mpe/simple_v3", "kernel"),
    **{id: worlds(id) for id in ("vecgpu/Tag-v0", "vecgpu/MultiCartPole-v0")},
    **{f"mpe.{name}": worlds(getattr(mpe, name)) for name in mpe.__all__},
}


def play(envs, steps):
    return [envs.step(np.arange(step, step + envs.num_envs) % 2) for step in range(steps)]


def under_way(name):
    envs = CASES[name]()
    envs.reset(seed=0)
    play(envs, 3)
    return envs


def modules_in(pickled):
    """Those of vecgpu's that it names, in the pickles within it too."""
    for _, value, _ in pickletools.genops(pickled):
        if isinstance(value, str) and re.fullmatch(r"vecgpu(\.\w+)*", value):
            yield value
        elif isinstance(value, bytes) and value.startswith(b"\x80\x04\x95"):
            yield from modules_in(value)


@pytest.mark.parametrize("name", CASES)
def test_an_env_that_version_1_pickled_goes_on_and_a_new_pickle_will_last(name):
    envs = under_way(name)
    assert {"vecgpu"} <= set(modules_in(pickle.dumps((envs, envs.info_struct())))) <= LASTING
    stored, struct = pickle.loads(pickle.loads(STORED.read_bytes())[name])
    assert struct._fields == envs.info_struct()._fields
    assert_same(play(stored, 8), play(envs, 8), tolerance=1e-6)
