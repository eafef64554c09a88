"""The compiler reads source, and only source that says what the loaded code does."""

import importlib.util
import subprocess
import sys

import pytest

import vecgpu

SOURCE = """\
import gymnasium as gym

class Counter(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(99)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        return self.count, 0.0, False, False, {}
"""


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Counter


def first_count(env):
    with vecgpu.make_vec(env, 2, "kernel") as envs:
        envs.reset()
        return envs.step([0, 0])[0][0]


def test_missing_source_is_refused():
    names = {}
    exec(SOURCE, names)
    with pytest.raises(vecgpu.CompileError, match=r"source of `Counter\.reset` is not available"):
        first_count(names["Counter"])


def test_edited_source_is_refused_until_it_is_imported_again(tmp_path):
    path = tmp_path / "counter.py"
    path.write_text(SOURCE)
    env = imported(path)
    path.write_text(SOURCE.replace("+= 1", "+= 22"))
    with pytest.raises(vecgpu.CompileError, match=r"`Counter\.step` was edited after"):
        first_count(env)
    assert first_count(imported(path)) == 22


def test_an_edit_elsewhere_in_the_file_does_no_harm(tmp_path):
    path = tmp_path / "counter.py"
    path.write_text(SOURCE)
    env = imported(path)
    path.write_text(SOURCE + "\nLATER = 1\n")
    assert first_count(env) == 1


def test_notebook_cells_compile_and_can_be_run_again(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    use = "e = vecgpu.make_vec(Counter, 2, 'kernel'); e.reset(); print(e.step([0, 0])[0][0])"
    edited = "%env UNUSED=1\n" + SOURCE.replace("+= 1", "+= 22")
    script = f"""
from IPython.core.interactiveshell import InteractiveShell
for cell in {["import vecgpu", SOURCE, use, edited, use]!r}:
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert [line for line in run.stdout.splitlines() if line.isdigit()] == ["1", "22"], run.stdout
