"""The examples and the benchmark run, and the example learns."""

import pytest

from tests.scripts import run

pytestmark = pytest.mark.slow


def test_ppo_trains_cartpole_on_a_kernel():
    lines = run("examples/ppo.py").splitlines()
    assert "in kernel mode" in lines[0]
    first, last = (float(line.split()[-1]) for line in (lines[1], lines[-1]))
    assert first < 100
    assert last >= 475


def test_catch_is_learnt_and_filmed(tmp_path):
    score, _ = run("examples/catch.py", tmp_path).splitlines()
    assert float(score.split()[2]) > 8
    assert {"catch.gif", "curve.png"} <= {path.name for path in tmp_path.glob("*/*")}


def test_the_trainers_benchmark_runs():
    output = run("benchmarks/train.py", "speed", "memory", "--turns=1", "--steps=2e4")
    assert output.count("SB3, one thread") == 2 and "MiB at each tenth" in output


def test_the_benchmark_prints_a_ratio_for_each_headline_row():
    rows = run("benchmarks/run.py", "--quick").splitlines()[2:]
    assert [row.split()[0] for row in rows] == ["CartPole-v1", "CartPole-v1", "Pendulum-v1"]


def test_the_autograd_env_descends_faster_with_a_higher_rate():
    losses = [float(line.split()[-1]) for line in run("examples/autograd_env.py").splitlines()]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 1e-3 < 1 < losses[0]


def test_atari_finishes_episodes_in_the_pool():
    shapes, episodes = run("examples/atari.py").splitlines()
    assert "(8, 4, 84, 84) uint8" in shapes
    assert int(episodes.split()[0]) >= 8
