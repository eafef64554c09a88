"""Where builds of NumPy and pygame differ, as on Arm, a kernel follows the installed one."""

from fractions import Fraction

import gymnasium as gym
import numpy as np
import pytest
from pygame import Vector2

import vecgpu
from tests.compiler.toy import Toy, assert_matches, refusal
from tests.parity import run_side_by_side
from vecgpu.compiler.library.third_party import pygame
from vecgpu.compiler.numeric import measured

pytestmark = pytest.mark.optimised


def sums_of_products(rng):
    located = rng.normal(1, 3), rng.laplace(1, 3), rng.logistic(1, 3), rng.gumbel(1, 3)
    return np.array([rng.uniform(-1, 2), *located, rng.gamma(0.7), rng.gamma(3)])


class Draws(Toy):
    def start(self):
        self.legacy = np.random.RandomState(self.np_random.integers(99))

    def play(self, a):
        drawn = sums_of_products(self.np_random)
        between = np.interp(drawn[0], [-1, 0.3, 2], [0.1, 5, -3])
        return {"own": drawn, "legacy": sums_of_products(self.legacy), "between": between}


def test_multiplications_and_additions_are_fused_where_numpys_are():
    assert_matches(Draws)


class Zeros(Toy):
    def play(self, a):
        x, y = (a % 2 - 0.5) * 0.0, (a // 3 - 0.5) * 0.0
        chosen = np.maximum(x, y), np.minimum(x, y), np.maximum(x, 0), np.minimum(0, x)
        return {"signs": np.signbit([*chosen, np.array([x, y]).max(), np.clip(x, 0, None)])}


def test_a_tie_between_zeros_is_broken_as_numpy_does():
    assert_matches(Zeros)


class Unsigned(Toy):
    def play(self, a):
        row = np.full(19, a - 2.5)
        return {"row": row.astype(np.uint8), "one": np.float32(a - 2.5).astype(np.uint16)}


@pytest.mark.filterwarnings("ignore")
def test_a_negative_float_becomes_the_unsigned_integer_that_numpy_makes_of_it():
    with vecgpu.make_vec(Unsigned, 19) as ours:
        assert ours.vectorization_mode == "kernel"
        run_side_by_side(ours, gym.vector.SyncVectorEnv([Unsigned] * 19), 5)


class Uniform(Toy):
    def play(self, a):
        return {"x": self.np_random.uniform(-1, 2)}


def test_a_draw_is_rounded_once_for_a_numpy_that_fuses(monkeypatch):
    monkeypatch.setattr(measured, "numpy_fuses", lambda: True)
    with vecgpu.make_vec(Uniform, 19, "kernel") as envs:
        envs.reset(seed=0)
        ours = envs.step(np.zeros(19, int))[-1]["x"].tolist()
    units = [np.random.default_rng(seed).random() for seed in range(19)]
    assert ours == [float(3 * Fraction(x) - 1) for x in units] != [3 * x - 1 for x in units]


@pytest.mark.parametrize(
    ("result", "fused"), [(0, "neither"), (2**-60, "first"), (-(2**-60), "second"), (1, None)]
)
def test_a_result_shows_which_product_was_fused(result, fused):
    x = 1 + 2**-30
    assert measured.fused_in([(result, x, x, -x, x)]) == fused


def test_vectors_that_round_in_an_unknown_way_are_left_to_python(monkeypatch):
    class Length(Toy):
        def play(self, a):
            return {"x": Vector2(a, 1).length()}  # here

    monkeypatch.setattr(pygame, "fused_in", lambda sums: None)
    assert "this build of pygame" in refusal(Length)
