"""Kernels build with every compiler that users have, and for Arm."""

import importlib.util
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.kernel.test_large_batches import Noisy
from tests.parity import assert_kernel_matches, run_side_by_side
from vecgpu.kernel.backend import build, source

pytestmark = pytest.mark.optimised

IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
ENVS = ["MountainCarContinuous-v0", "CartPole-v1", Noisy]

needs_zig = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")


def make(env):
    return vecgpu.make_vec(env, 35, "kernel", max_episode_steps=20)


@pytest.mark.slow
@pytest.mark.parametrize("env", ENVS)
@pytest.mark.parametrize("compiler", ["g++ -mno-avx2", "clang++"])
def test_the_portable_vector_code_gives_the_same_results(compiler, env, monkeypatch):
    if not shutil.which(compiler.split()[0]) or "-march=native" not in build.FLAGS:
        pytest.skip(f"needs {compiler} on x86-64")
    usual = make(env)
    monkeypatch.setenv("CXX", compiler)
    run_side_by_side(make(env), usual, 50)


@pytest.mark.parametrize("compiler", ["g++", "g++ -mno-avx2"])
def test_a_rounding_to_float32_is_kept_when_it_is_widened_again(compiler, monkeypatch):
    class Rounded(Noisy):
        observation_space = gym.spaces.Box(-9, 9, (8,), np.float64)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.step(None)[0], {}

        def step(self, action):
            return self.np_random.random(8).astype("f4").astype("f8"), 0.0, False, False, {}

    if "-march=native" in build.FLAGS and shutil.which("g++"):
        monkeypatch.setenv("CXX", compiler)
    assert_kernel_matches(Rounded, steps=5)


@pytest.mark.skipif(not IS_ARM, reason="reads Arm's machine code")
def test_on_arm_a_step_uses_neon(monkeypatch):
    def vector_divisions():
        text = make("CartPole-v1")._engine.recompiler.kernel.source.text
        built = Path(build.load_library(text)._name).read_bytes()
        words = np.frombuffer(built, "<u4", len(built) // 4)
        return np.count_nonzero(words & 0xFFE0FC00 == 0x6E60FC00)  # fdiv v.2d, v.2d, v.2d

    in_lanes = vector_divisions()
    monkeypatch.setattr(source, "_in_lanes", lambda plan: None)
    # CartPole's step divides four times, and a pack of float64 is two registers.
    assert in_lanes >= vector_divisions() + 4 * 2


@pytest.mark.slow
@needs_zig
def test_the_compiler_extra_serves_a_machine_that_has_none(tmp_path, monkeypatch):
    usual = make("CartPole-v1")
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "ziglang" in build.find_compiler()[0]
    run_side_by_side(make("CartPole-v1"), usual, 50)


@pytest.mark.slow
@needs_zig
@pytest.mark.parametrize("target", ["aarch64-linux-gnu", "aarch64-macos"])
def test_kernels_compile_for_arm(target, tmp_path):
    flags = [flag for flag in build.FLAGS if "native" not in flag]
    source, built = tmp_path / "kernel.cpp", tmp_path / "kernel.o"
    source.write_text(make(Noisy)._engine.recompiler.kernel.source.text)
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", target]
    subprocess.run([*zig, *flags, "-c", source, "-o", built], check=True)
    assert b"vg_step" in built.read_bytes()
