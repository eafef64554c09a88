"""The `vecgpu` command, as a user runs it."""

import os
import re
import subprocess
import sys

import gymnasium
import pytest

from tests.scripts import ROOT
from tests.systems import posix_only
from vecgpu.cli import main, timing
from vecgpu.kernel.backend import build

ENVS = """
import builtins
import time

import gymnasium as gym
import numpy as np


class Slide(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, speed=1.0, is_fast=False):
        assert isinstance(abs(speed), float) and isinstance(is_fast, bool)
        self.speed = speed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.random()
        return np.array([self.x], np.float32), {}

    def step(self, action):
        self.x += self.speed * (action - 0.5)  # */ #error \\
        return np.array([self.x], np.float32), 1.0, bool(abs(self.x) > 3), False, {}


class Stuck(Slide):
    def step(self, action):
        time.sleep(0)
        result = super().step(action)
        open(__file__).close()
        return result


class Brittle(Slide):
    def step(self, action):
        assert self.np_random.random() > 2e-5, "worn out"
        return super().step(action)


class Old(Slide):
    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


def fail(error):
    raise getattr(builtins, error)


gym.register("CliSlide-v0", Slide)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my envs")
    (folder / "cli_envs.py").write_text(ENVS)
    yield folder
    gymnasium.registry.pop("CliSlide-v0", None)  # or later tests' workers would be sent it


@pytest.fixture
def vecgpu(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(timing, "TURN_SECONDS", 0.001)

    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(
    "env",
    ["cli_envs:Slide", "cli_envs.py:Slide", "cli_envs:CliSlide-v0", "./cli_envs.py:CliSlide-v0"],
)
def test_check_compares_an_env_with_python_and_times_both(vecgpu, env):
    status, output, _ = vecgpu("check", env, "speed=0.5", "is_fast=false", "precision=exact")
    assert status == 0
    assert "Slide compiles, and matches Python" in output
    assert re.search(r"4,096 copies it takes .* steps a second, [\d,.]+x Python's", output)


def test_check_says_what_a_rare_assert_raised_in_place_of_the_speed(vecgpu):
    status, output, _ = vecgpu("check", "cli_envs:Brittle")
    assert (status, "matches Python" in output) == (0, True)
    assert re.search(r"could not be timed.*\nAssertionError: .*worn out", output)


@pytest.mark.slow
def test_check_takes_many_agents(vecgpu):
    status, output, _ = vecgpu("check", "vecgpu/MultiCartPole-v0")
    assert (status, "matches Python" in output, "steps a second" in output) == (0, True, True)


def test_check_lists_every_line_that_stops_an_env(vecgpu):
    status, output, _ = vecgpu("check", "cli_envs:Stuck")
    assert status == 1
    assert "time.sleep(0)" in output and "open(__file__).close()" in output
    assert "steps a second" not in output


def test_source_shows_each_python_line_above_its_code(vecgpu):
    status, output, _ = vecgpu("source", "cli_envs:Slide")
    assert status == 0
    line = ENVS.splitlines().index("        self.x = self.np_random.random()") + 1
    assert re.search(rf"// cli_envs.py:{line}: self.x = .*\n.*generator\(b, i\)", output)
    assert "#define" not in output


def test_the_whole_source_compiles_whatever_the_python_lines_hold(vecgpu):
    text = vecgpu("source", "cli_envs:Slide", "--whole")[1]
    assert "#error" in text and "\\\n" not in re.search(r".*#error.*\n", text)[0]
    assert build.load_library(text).vg_step
    assert "__global__" in vecgpu("source", "cli_envs:Slide", "--whole", "--cuda")[1]


def test_source_says_why_there_is_none(vecgpu):
    status, output, errors = vecgpu("source", "cli_envs:Stuck")
    assert (status, output, "time.sleep(0)" in errors) == (1, "", True)


@pytest.mark.parametrize(
    ("arguments", "modes"),
    [
        ((), ["kernel", "vector"]),
        (("cli_envs:Slide", "speed=2.0", "--device", "cpu"), ["kernel", "sync"]),
        (("CartPole-v1", "vectorization_mode=sync"), ["sync", "vector"]),
        (("cli_envs:Old", "--device", "cpu", "vectorization_mode=sync"), ["sync", "loop"]),
    ],
)
def test_bench_prints_a_row_for_each_size_and_its_progress(vecgpu, arguments, modes):
    status, output, errors = vecgpu("bench", *arguments, "--num-envs", "2,40")
    rows = output.splitlines()[1:-1]
    assert status == 0
    assert [row.split()[0] for row in rows] == ["2", "40"]
    assert all(re.findall("[a-z]{4,}", row) == modes and row.endswith("x") for row in rows)
    assert "40 copies (2 of 2)" in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("check", "CartPol-v1"), "CartPole"),
        (("check", "cli_envs.py"), "cli_envs.py:MyEnv"),
        (("check", "cli_envs:Slid"), "Its envs: Slide, Stuck"),
        (("source", "nowhere.py:Env"), "no file nowhere.py"),
        (("source", "nowhere:Env"), "no module `nowhere`"),
        (("check", "CartPole-v1", "speed"), "NAME=VALUE"),
        (("bench", "--num_envs", "4"), "unrecognized arguments: --num_envs"),
        (("doctor", "speed=1"), "unrecognized arguments: speed=1"),
        (("bench", "--num-envs", "0"), "as in 16,4096"),
        (("bench", "CartPole-v1", "num_envs=5"), "--num-envs"),
        (("bench", "CartPole-v1", "autoreset_mode=Disabled"), "needs autoreset"),
        (("bench", "--device", "abacus"), "device must be"),
        (("check", "CartPole-v1", "precision=high"), "precision must be"),
        (("check", "CartPole-v1", "gravity=1"), "'gravity'. Give the env's arguments"),
        (("source", "vecgpu/Tag-v0", "gravity=1"), "'gravity'. Give the env's arguments"),
        (("source", "CartPole-v1", "vectorization_mode=sync"), "chooses it itself"),
        (("bench", "tests.array_env.envs:Race"), "batched already"),
    ],
)
def test_a_wrong_command_gets_a_message_and_no_traceback(vecgpu, arguments, message):
    status, output, errors = vecgpu(*arguments)
    assert (status, output, message in errors) == (2, "", True)


def test_ctrl_c_gets_no_traceback(vecgpu):
    assert vecgpu("source", "cli_envs:fail", "error=KeyboardInterrupt") == (130, "", "\n")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_leaves_gets_no_traceback(unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "vecgpu", "doctor"]
    run = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (run.returncode, run.stderr) == (141, b"")


def test_source_prints_whatever_the_outputs_encoding(tmp_path, monkeypatch):
    env = "class Tilt(Base):\n    def push(self, action):\n        return action / 2  # \u03b8\n"
    (tmp_path / "tilt.py").write_text(f"from tests.kernel.envs import Base\n{env}", "utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "vecgpu", "source", f"{tmp_path / 'tilt.py'}:Tilt"]
    assert rb"# \u03b8" in subprocess.check_output(command, cwd=ROOT)


def test_an_envs_own_broken_pipe_keeps_its_traceback(vecgpu):
    with pytest.raises(BrokenPipeError):
        vecgpu("source", "cli_envs:fail", "error=BrokenPipeError")


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize("env", ["cli_envs:Slide", "cli_envs:CliSlide-v0"])
def test_a_fault_within_the_constructor_keeps_its_traceback(vecgpu, env):
    with pytest.raises(TypeError, match="abs"):
        vecgpu("source", env, "speed=high")


@posix_only
def test_doctor_measures_a_cache_whose_files_come_and_go(vecgpu, tmp_path, monkeypatch):
    (tmp_path / "listed, and then renamed").symlink_to("nothing")
    (tmp_path / "entry").write_bytes(bytes(1 << 19))
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CXX", "nothing")
    assert f"{tmp_path}, 0.5 MiB" in vecgpu("doctor")[1]


def test_doctor_says_that_the_cache_cannot_be_written(vecgpu, monkeypatch):
    monkeypatch.setenv("VECGPU_CACHE_DIR", "cli_envs.py/cache")
    monkeypatch.setenv("CXX", "nothing")
    assert f"cli_envs.py{os.sep}cache cannot be written" in vecgpu("doctor")[1]


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [
        ("nothing", "CXX is nothing. Correct it"),
        ('"g++', "CXX is not a command"),
        (f'"{sys.executable}" -c exit(1)', "its exit status is 1"),
        ("./orphan.exe", "orphan.exe does not start"),
    ],
)
def test_doctor_says_what_is_wrong_with_cxx(vecgpu, folder, compiler, cause, monkeypatch):
    (folder / "orphan.exe").write_text("#!/no/such/shell\n")
    (folder / "orphan.exe").chmod(0o755)
    monkeypatch.setenv("CXX", compiler)
    status, output, _ = vecgpu("doctor")
    assert (status, cause in output) == (1, True)


def test_doctor_names_what_it_found():
    command = [sys.executable, "-m", "vecgpu", "doctor"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = dict(re.split(" {2,}", line, maxsplit=1) for line in output.splitlines())
    assert found["CPU kernel"] == "works"
    assert found["Compiler"].startswith(build.find_compiler()[0])
    assert {"Cache", "GPU", "CuPy"} <= found.keys()


@posix_only
def test_doctor_says_how_to_get_what_is_missing(vecgpu, tmp_path, monkeypatch):
    smi = tmp_path / "nvidia-smi"
    smi.write_text('#!/bin/sh\n[ "$1" ] && echo "A card, 8 MiB" || echo "CUDA Version: 12.4"\n')
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CXX", "nothing")
    monkeypatch.setattr("vecgpu.cli.doctor._version", lambda package: None)
    status, output, _ = vecgpu("doctor")
    assert status == 1
    for advice in ("pip install ziglang", "A card", "cupy-cuda12x[ctk]", "pip install torch"):
        assert advice in output
