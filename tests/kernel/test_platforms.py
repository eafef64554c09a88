"""Kernels build with every compiler that users have, and for every system."""

import importlib.util
import math
import platform
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.compiler import cases
from tests.compiler.oracle import assert_rows_match
from tests.kernel.test_large_batches import Noisy
from tests.parity import assert_kernel_matches, run_side_by_side
from tests.training.helpers import ppo_of
from vecgpu.kernel.backend import build, cpu, source
from vecgpu.training import simd_learner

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
def test_zigs_kernels_call_pythons_own_c_library(tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_rows_match(cases.SMALL["math"])


class Decays(Noisy):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, math.exp(-reward) * math.sin(reward), *rest


@pytest.mark.slow
@needs_zig
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize(
    ("system", "target", "imported"),
    # How each format lists a function that the library does not have itself.
    [("win32", "windows-gnu", b"\0\0%s\0"), ("darwin", "macos", b"@_%s\0")],
    ids=["windows", "macos"],
)
def test_kernels_and_learners_build_for_other_systems(machine, system, target, imported):
    texts = {
        b"exp": make(Decays)._engine.recompiler.kernel.source.text,
        b"expf": simd_learner._source(ppo_of("CartPole-v1").rollouts[0]),
    }
    zig = sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-{target}"
    flags = [flag for flag in build.FLAGS if "native" not in flag]
    flags += ["-mcpu=x86_64_v3"] if machine == "x86_64" else []
    for function, text in texts.items():
        built = build._compile(zig, (*flags, *build.system_flags(system, is_zig=True)), text)
        assert imported % function in built
        assert (b"ucrtbase.dll" in built) == (system == "win32")


@pytest.mark.slow
@needs_zig
def test_kernels_build_for_arm_linux():
    zig = sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu"
    flags = *(x for x in build.FLAGS if "native" not in x), *build.system_flags("linux", True)
    text = make(Noisy)._engine.recompiler.kernel.source.text
    assert b"vg_step" in build._compile(zig, flags, text)


@needs_zig
@pytest.mark.parametrize("system", ["win32", "darwin"])
def test_on_windows_and_macos_zig_is_used_unless_cxx_names_another(system, tmp_path, monkeypatch):
    other = tmp_path / "a folder" / "g++.exe"
    other.parent.mkdir()
    shutil.copy(sys.executable, other)
    monkeypatch.setattr(build, "sys", SimpleNamespace(platform=system))
    monkeypatch.setenv("PATH", str(other.parent))
    for ignored in ("", "cl.exe"):
        monkeypatch.setenv("CXX", ignored)
        assert Path(build.find_compiler()[0]).name == ("zig.exe" if system == "win32" else "zig")
    for chosen, flags in ((str(other), []), (f'"{other}" -O1', ["-O1"])):
        monkeypatch.setenv("CXX", chosen)
        path, *rest = build.find_compiler()
        assert (Path(path), rest) == (other, flags)


@pytest.mark.skipif(sys.platform != "linux", reason="CuPy's stand-in needs Linux")
def test_cuda_needs_no_cpp_compiler(stand_in, monkeypatch):
    # The stand-in builds with one, where CuPy has NVRTC.
    for module in (cpu, simd_learner):
        monkeypatch.setattr(module, "load_library", lambda *_: pytest.fail("It has asked for one"))
    with vecgpu.make_vec("CartPole-v1", 19, device="cuda", output="numpy") as envs:
        envs.reset(seed=0)
        envs.set_attr("gravity", 5.0)
        assert envs.step(np.zeros(19, int))[1].sum() == 19
        assert envs.vectorization_mode == "kernel"
