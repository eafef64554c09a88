"""The examples for many agents run, and the benchmark does."""

import pytest

from tests.scripts import run


@pytest.mark.slow
def test_self_play_beats_random_play():
    wins = run("examples/self_play.py").splitlines()[-1].split()[1]
    assert float(wins.rstrip("%,")) > 80


@pytest.mark.slow
def test_the_custom_env_passes_its_check_and_runs():
    *_, report, result = run("examples/foragers.py").splitlines()
    assert "matches Python" in report
    assert 10 < float(result.split()[-2]) < 100


@pytest.mark.slow
def test_the_benchmark_prints_both_tables():
    text = run("benchmarks/agents.py", "--quick")
    assert "mpe2" in text
    tag_rows = text.partition("ns / (worlds x agents^2)\n")[2].splitlines()
    assert tag_rows and all(float(row.split()[-1]) > 0 for row in tag_rows)
