"""A few of the envs that `python -m tests.fuzz.names` writes."""

import pytest

from tests.fuzz.names import outcome_of


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 5, 8])
def test_random_envs_with_lists_of_names_are_kernels_and_equal_python(seed):
    assert outcome_of(seed) == "kernel"
