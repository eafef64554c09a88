"""What compiles by default because Python can take the rare call that it does not cover."""

from collections import deque

import gymnasium as gym
import numpy as np

import vecgpu
from tests.compiler.toy import Toy, refusal
from tests.parity import run_side_by_side

WIDTH = 10


class Unbounded(Toy):
    def start(self):
        self.t, self.window = 0, deque(maxlen=WIDTH)

    def play(self, a):
        global WIDTH
        self.t += 1
        rng = self.np_random
        self.window.append(rng.random())
        keys = rng.integers(0, 40_000 if a else 12, 20)
        arrivals = rng.integers(0, 4, size=rng.poisson(3))
        return {
            "padded": np.concatenate([np.zeros(WIDTH - len(self.window)), np.array(self.window)])[
                a
            ],
            "ones": np.ones(self.t * 20).sum(),
            "work": np.bincount(arrivals, arrivals / 2, minlength=4)[1:].sum() / 1,
            "kinds": len(np.bincount(arrivals)),
            "order": np.argsort(keys) if self.t % 8 == 0 else np.arange(20),
            "nearest": np.argsort(keys[:3] + rng.random(3))[0],
        }


def test_sizes_without_a_bound_and_argsort_compile():
    with vecgpu.make_vec(Unbounded, 19) as envs:
        run_side_by_side(envs, gym.vector.SyncVectorEnv([Unbounded] * 19), 40)
        assert envs.vectorization_mode == "kernel"
        assert not envs._engine.recompiler.kernel.program.exits


def test_a_metaclass_that_tests_the_value_is_left_to_python():
    class ByValue(type):
        def __instancecheck__(cls, value):
            return value > 4

    class Large(metaclass=ByValue):
        pass

    class Env(Toy):
        def play(self, a):
            return {"is_large": isinstance(a, (str, float | Large))}  # here

    assert "__instancecheck__" in refusal(Env)
