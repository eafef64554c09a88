"""Envs that lean on NumPy compile unchanged, and equal Python."""

import pytest

from tests.compiler import numpy_envs
from tests.parity import assert_kernel_matches

ENVS = "Inventory Trading TicTacToe ConnectFour Game2048 PointMass Bandit Pixels"
# They use BLAS, or NumPy's own logarithm.
INEXACT = ("Game2048", "PointMass")


@pytest.mark.parametrize("name", ENVS.split())
def test_compiles_unchanged_and_equals_python(name):
    tolerance = 1e-6 if name in INEXACT else 0.0
    assert_kernel_matches(getattr(numpy_envs, name), steps=60, tolerance=tolerance)
