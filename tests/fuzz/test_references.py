"""A few of the envs that `python -m tests.fuzz.references` writes."""

import pytest

from tests.fuzz.references import outcome_of


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 4, 5])
def test_random_envs_that_move_objects_are_kernels_and_equal_python(seed):
    assert outcome_of(seed) == "kernel"
