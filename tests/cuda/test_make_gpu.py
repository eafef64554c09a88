"""`make gpu`, with scripts in the place of Python and compute-sanitizer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PARTS = ["-m pytest", "--error-exitcode", "benchmarks/run.py", "train.py gpu", "gpu.py"]


@pytest.mark.skipif(not all(map(shutil.which, ("make", "timeout"))), reason="needs GNU's tools")
@pytest.mark.parametrize(
    ("failing", "ran"),
    [("nothing", PARTS), ("-m pytest", PARTS), ("run.py", PARTS), ("import cupy, torch", [])],
)
def test_it_fails_if_a_part_does_and_logs_the_others(tmp_path, failing, ran):
    for name in ("python", "compute-sanitizer"):
        script = tmp_path / name
        script.write_text(
            f'#!/bin/sh\necho "ran $*" >&2\ncase "$*" in *"{failing}"*) exit 1; esac\n'
        )
        script.chmod(0o755)
    command = ["make", "--silent", "gpu", f"PYTHON={tmp_path}/python"]
    shutil.copy(ROOT / "Makefile", tmp_path)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True)
    log = (tmp_path / "build" / "gpu.log").read_text()
    assert (done.returncode == 0) == (failing == "nothing")
    assert [part for part in PARTS if part in log] == ran


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_tests_that_it_names_exist():
    command = ["make", "--dry-run", "gpu-test", "gpu-sanitize"]
    words = subprocess.check_output(command, cwd=ROOT, text=True).split()
    paths = [ROOT / word for word in words if word.startswith("tests/")]
    assert paths and [path for path in paths if not path.exists()] == []


def test_a_traceback_is_printed_before_the_run_is_killed(tmp_path):
    tests = tmp_path / "test_two.py"
    tests.write_text(
        "import os\ndef test_a(): raise KeyError('the cause')\ndef test_b(): os._exit(9)\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.cuda.at_once", tests]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 9 and "KeyError: 'the cause'" in done.stdout
