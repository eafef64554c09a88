"""State with a second name: on the stand-in, a GPU, and through NVRTC."""

import numpy as np

from tests.compiler.toy import Toy
from tests.cuda.test_nvrtc import compiled


class Walks(Toy):
    def start(self):
        self.position = np.zeros((2, 2))
        self.row = self.position[0]

    def play(self, a):
        self.row = self.position[a % 2]
        for _ in range(a):
            self.position = self.position + 0

    def is_linked(self):
        return np.shares_memory(self.row, self.position)


def test_each_copy_has_its_own_links(engine):
    envs = engine.make(Walks, num_envs=3)
    envs.reset(seed=0)
    envs.step(np.array([0, 3, 0]))
    assert envs.call("is_linked") == (True, False, True)


def test_nvrtc_compiles_it():
    assert compiled(Walks, "float64", "sm_90")[0].startswith(b"\x7fELF")
