"""The SB3 and rlpyt examples learn, and their benchmarks run."""

import importlib.util

import pytest

from tests.scripts import run

pytestmark = pytest.mark.slow

needs_rlpyt = pytest.mark.skipif(not importlib.util.find_spec("rlpyt"), reason="needs rlpyt")


def returns(script, *args):
    lines = run(script, *args).splitlines()
    return [float(line.split()[-1]) for line in lines if ", return " in line]


def test_sb3_ppo_balances_cartpole():
    assert returns("examples/sb3_ppo.py")[0] > 400


def test_sb3_ppo_beats_a_random_policy_on_simple_spread():
    untrained, trained = returns("examples/sb3_spread.py")
    assert trained > untrained + 5


def test_maskable_ppo_beats_random_play_at_tic_tac_toe():
    untrained, trained = returns("examples/sb3_tictactoe.py")
    assert abs(untrained) < 0.1 and trained > 0.7


def test_each_side_of_simple_tag_learns_against_a_fixed_one():
    chasers_before, chasers, runner_before, runner = returns("examples/sb3_tag.py")
    assert chasers > 2 * chasers_before and runner > runner_before + 5


@needs_rlpyt
@pytest.mark.parametrize("algorithm", ["dqn", "c51", "ppo"])
def test_rlpyt_learns_cartpole(algorithm):
    # A random policy gets 22.
    assert returns("examples/rlpyt_cartpole.py", algorithm, "--steps", "20480")[0] > 120


@pytest.mark.parametrize("script", ["sb3.py", pytest.param("rlpyt_sampler.py", marks=needs_rlpyt)])
def test_the_benchmark_times_sampling_and_then_training(script):
    _, first, *others = run(f"benchmarks/{script}", "--steps", "4", "--turns", "1").splitlines()
    assert float(first.split()[-1].removesuffix("x")) > 0
    assert others and all(row.startswith("training") for row in others)
