"""The examples for many agents run, and the benchmark does."""

import pytest

from tests.scripts import run


@pytest.mark.slow
def test_one_policy_for_all_agents_clearly_beats_a_random_one():
    mode, baseline, *_, last = run("examples/ppo_agents.py").splitlines()
    assert "in kernel mode" in mode
    random, trained = (float(line.split()[-1]) for line in (baseline, last))
    # It stops as soon as it has gained 6, and both figures are rounded.
    assert -28.5 < random < -26 and trained - random > 5.8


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
