"""Building kernels: the cache on disk, and the machine's compiler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import vecgpu
from tests.kept_kernels import cache_for_one_run
from tests.kernel.envs import Base
from tests.parity import assert_kernel_matches
from tests.systems import posix_only
from vecgpu.kernel import recompile
from vecgpu.kernel.backend import build, cache

SCRIPT = """
import vecgpu
envs = vecgpu.make_vec("MountainCar-v0", 20, "kernel")
envs.reset(seed=0)
print(envs.step([2] * 20)[0].tolist())
"""


def start(cache):
    environment = {**os.environ, "VECGPU_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return output


@pytest.mark.slow
def test_processes_share_one_cache_and_repair_it(tmp_path):
    outputs = {finish(process) for process in [start(tmp_path) for _ in range(3)]}
    assert len(outputs) == 1
    assert not list(tmp_path.glob("partial*"))
    for damage in (
        lambda data: data[: len(data) // 2],
        lambda data: data[:999] + b"?" + data[1000:],
    ):
        for entry in tmp_path.iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        assert finish(start(tmp_path)) in outputs


@pytest.fixture
def builds(monkeypatch):
    """A list that grows each time the C++ compiler builds a kernel."""
    calls, original = [], build._compile
    monkeypatch.setattr(build, "_compile", lambda *args: calls.append(1) or original(*args))
    return calls


def test_a_cached_kernel_is_not_built_again(tmp_path, monkeypatch, builds):
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path))
    vecgpu.make_vec(Base, 3, "kernel")
    vecgpu.make_vec(Base, 500, "kernel", autoreset_mode="SameStep", max_episode_steps=4)
    assert len(builds) == 1
    vecgpu.make_vec(Base, 3, "kernel", precision="exact")
    assert len(builds) == 2


def test_a_library_that_is_loaded_can_be_added_again_and_trimmed(tmp_path, monkeypatch):
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path))
    envs = vecgpu.make_vec(Base, 3, "kernel")
    path = Path(envs._engine.recompiler.kernel._library._name)
    assert cache.add(path.name.partition("-")[0], path.read_bytes()) == path
    assert not list(tmp_path.glob("partial*"))
    cache.trim("", most_entries=0)
    assert envs.reset(seed=0)[0].shape == (3, 1)


def test_a_cache_that_cannot_be_written_still_works(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert_kernel_matches(Base)


def test_nothing_is_written_into_the_installation(tmp_path, monkeypatch):
    def files():
        found = os.walk(vecgpu.__path__[0])
        return {name for folder, _, names in found if "__pycache__" not in folder for name in names}

    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path / "a folder; with $(odd) 'name'"))
    before = files()
    assert_kernel_matches(Base)
    assert files() == before


@pytest.mark.parametrize("variable", ["PATH", "CXX"])
def test_without_a_compiler_the_default_mode_warns_and_runs_sync(variable, tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setenv(variable, str(tmp_path / "nothing"))
    with pytest.warns(vecgpu.FallbackWarning, match=r"C\+\+ compiler.*Install") as caught:
        assert vecgpu.make_vec("CartPole-v1", 4).vectorization_mode == "sync"
    assert len(caught) == 1
    with pytest.raises(vecgpu.CompileError, match=r"C\+\+ compiler"):
        vecgpu.make_vec("CartPole-v1", 4, "kernel")


def test_a_cache_that_cannot_hold_a_kernel_is_named_with_the_way_out(monkeypatch):
    def full(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("vecgpu.kernel.backend.cache.find", lambda key: None)
    monkeypatch.setattr("vecgpu.kernel.backend.cache.add", full)
    with pytest.raises(vecgpu.CompileError, match=r"No space left.*Set VECGPU_CACHE_DIR"):
        vecgpu.make_vec("CartPole-v1", 3, "kernel")


@pytest.fixture
def comparisons(monkeypatch):
    """A list that grows each time a kernel is compared with Python."""
    calls, original = [], recompile.first_difference
    monkeypatch.setattr(recompile, "first_difference", lambda *x: calls.append(1) or original(*x))
    return calls


def test_a_cached_kernel_is_not_compared_with_python_again(tmp_path, monkeypatch, comparisons):
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        vecgpu.make_vec(Base, 3, "kernel")
    assert len(comparisons) == 1


def test_each_run_of_the_tests_compares_the_kernels_that_it_keeps(tmp_path, builds, comparisons):
    for _ in range(3):
        with cache_for_one_run(kept=tmp_path):
            vecgpu.make_vec(Base, 3, "kernel")
    assert (len(builds), len(comparisons)) == (1, 3)


@posix_only
def test_only_its_owner_can_read_an_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path))
    assert cache.add("key", b"a trace").stat().st_mode & 0o777 == 0o600
