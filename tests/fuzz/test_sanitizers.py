"""Kernels stay within their buffers, and do nothing that C++ leaves undefined."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz import sanitizers

pytestmark = [
    pytest.mark.skipif(not sanitizers.runtime(), reason="needs g++ with its sanitizers"),
    pytest.mark.slow,
]


def sanitized(*arguments):
    command = [sys.executable, "-m", sanitizers.__name__, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_random_envs_are_clean():
    run = sanitized("tests.fuzz", "100", "103")
    assert run.returncode == 0 and '"equal"' in run.stdout, run.stdout + run.stderr


def test_exits_are_clean_and_so_is_a_nan_in_a_flagged_lane():
    run = sanitized("tests.fuzz", "6193", "6194", "--exits")
    assert run.returncode == 0 and '"equal"' in run.stdout, run.stdout + run.stderr


def test_threads_are_clean():
    run = sanitized("tests.fuzz.stock_envs", "threads")
    assert (run.returncode, run.stdout) == (0, "threads\n"), run.stderr


def test_an_access_just_past_a_column_is_caught():
    assert "heap-buffer-overflow" in sanitized("tests.fuzz.overrun").stderr
