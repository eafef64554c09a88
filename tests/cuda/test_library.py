"""Distributions, sorting and arrays of run-time shape, on CUDA."""

import pytest

from tests.conformance.engines import oracle
from tests.cuda.statistics import Statistics
from tests.cuda.test_nvrtc import compiled
from tests.parity import run_side_by_side


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_nvrtc_compiles_the_library(precision):
    assert compiled(Statistics, precision, "sm_90")[0].startswith(b"\x7fELF")


def test_the_library_equals_numpy_up_to_rounding(engine):
    run_side_by_side(engine.make(Statistics), oracle(Statistics), 10, tolerance=1e-6)
