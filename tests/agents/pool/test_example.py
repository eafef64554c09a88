import pytest

from tests.scripts import run

pytestmark = pytest.mark.slow


def test_the_supersuit_example_finishes_episodes_in_the_pool():
    shapes, rows, *returns = run("examples/supersuit_pool.py").splitlines()
    assert "'adversary_0': (8, 48)" in shapes and "'agent_0': (8, 42)" in shapes
    assert rows == "32 rows of 52 numbers"
    assert [line.split()[1] for line in returns] == ["32"] * 4
