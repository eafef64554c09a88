"""The examples for many agents run, and the benchmark does."""

from tests.test_examples import run


def test_one_policy_for_all_agents_clearly_beats_a_random_one():
    mode, baseline, *_, last = run("examples/ppo_agents.py").splitlines()
    assert "in kernel mode" in mode
    assert float(baseline.split()[-1]) < -26 < -21 < float(last.split()[-1])


def test_the_custom_env_passes_its_check_and_runs():
    report, result = run("examples/foragers.py").splitlines()
    assert "matches Python" in report
    assert 10 < float(result.split()[-2]) < 100


def test_the_benchmark_prints_both_tables():
    text = run("benchmarks/agents.py", "--quick")
    assert "mpe2" in text
    assert "Grows no faster" in text
