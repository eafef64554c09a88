"""Second generators, clocks and objects in infos: on the stand-in, a GPU, and through NVRTC."""

import time

import numpy as np
from gymnasium import wrappers

from tests.compiler.toy import Toy
from tests.conformance.engines import on_host
from tests.cuda.test_nvrtc import compiled


class Noisy(Toy):
    def __init__(self):
        self.rng = np.random.default_rng(3)

    def step(self, action):
        info = {"word": "yes" if action else None, "now": time.monotonic()}
        return 0, self.rng.random(), True, False, info


def test_a_wrapped_env_with_a_generator_of_its_own(engine):
    envs = engine.make(Noisy, num_envs=2, wrappers=[wrappers.RecordEpisodeStatistics])
    envs.reset(seed=0)
    before = time.monotonic()
    info = envs.step(np.array([0, 1]))[-1]
    assert list(info["word"]) == [None, "yes"]
    assert list(on_host(info["episode"]["r"])) == [np.random.default_rng(3).random()] * 2
    assert before <= on_host(info["now"])[0] <= time.monotonic()


def test_nvrtc_compiles_it():
    assert compiled(Noisy, "float64", "sm_90")[0].startswith(b"\x7fELF")
