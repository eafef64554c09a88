"""`vecgpu doctor`: what this machine has, and how to get what it lacks."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
import subprocess
from contextlib import suppress

from vecgpu.api.make import make_vec
from vecgpu.core.machine import host_memory, usable_cores
from vecgpu.kernel.backend import cache
from vecgpu.kernel.backend.build import NoCompiler, find_compiler


def run() -> int:
    """Fails if kernels cannot run on the CPU, or on a GPU that is there."""
    gpus, cuda = _gpus()
    _say("Python", f"{platform.python_version()} on {platform.system()}, {platform.machine()}")
    _say("Packages", ", ".join(filter(None, map(_version, ("vecgpu", "gymnasium", "numpy")))))
    _say("Cores", str(usable_cores()))
    _say("Memory", f"{host_memory() / 2**30:,.1f} GiB")
    _say("Compiler", _compiler())
    _say("Cache", _cache())
    _say("torch", _version("torch") or "missing. For tensors: pip install torch")
    _say("GPU", gpus or "none. For CUDA kernels, `nvidia-smi` must list an NVIDIA GPU.")
    _say("CuPy", _cupy(cuda))
    works = [_try_kernel(device) for device in (("cpu", "cuda") if gpus else ("cpu",))]
    return 0 if all(works) else 1


def _say(name: str, text: str) -> None:
    print(f"{name:<13}{text}", flush=True)


def _version(package: str) -> str | None:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return None


def _output(*command: str) -> str:
    """What a command prints, or nothing if it fails."""
    try:
        run = subprocess.run(command, capture_output=True, errors="replace", check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return ""
    return run.stdout.strip()


def _compiler() -> str:
    try:
        command = find_compiler()
    except NoCompiler:
        if chosen := os.environ.get("CXX", "").strip():
            return f"missing: CXX is {chosen}. Correct it, or unset it."
        return "missing. Install g++ or clang++, or: pip install ziglang"
    version = _output(*command, "--version").partition("\n")[0]
    return f"{' '.join(command)}: {version or 'it does not run'}"


def _cache() -> str:
    if cache.directory() != (wanted := cache.wanted_directory()):
        return f"{wanted} cannot be written, so every run compiles anew. VECGPU_CACHE_DIR moves it."
    size = 0
    for path in cache.directory().iterdir():
        with suppress(FileNotFoundError):  # another process has just renamed it
            size += path.stat().st_size
    return f"{cache.directory()}, {size / 2**20:.1f} MiB. VECGPU_CACHE_DIR moves it."


def _gpus() -> tuple[str, str | None]:
    """Their names, and the major version of CUDA that their driver supports."""
    names = _output("nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader")
    cuda = re.search(r"CUDA Version: *(\d+)", _output("nvidia-smi"))
    return "; ".join(names.splitlines()), cuda and cuda[1]


def _cupy(cuda: str | None) -> str:
    found = list(filter(None, map(_version, ("cupy", "cupy-cuda12x", "cupy-cuda13x"))))
    if len(found) > 1:
        return (
            f"{' and '.join(found)}, which overwrite each other. Uninstall both, and install one."
        )
    if found or not cuda:
        return found[0] if found else "missing, and needed only for a GPU"
    if int(cuda) < 12:
        return f"missing. It needs a driver for CUDA 12 or later, and this one is for {cuda}."
    return f'missing. For this driver: pip install "cupy-cuda{min(int(cuda), 13)}x[ctk]"'


def _try_kernel(device: str) -> bool:
    name = f"{device.upper()} kernel"
    try:
        with make_vec("CartPole-v1", 64, "kernel", device=device, output="numpy") as envs:
            envs.reset(seed=0)
            envs.step(envs.action_space.sample())
    except Exception as error:
        _say(name, f"fails. {error}")
        return False
    _say(name, "works")
    return True
