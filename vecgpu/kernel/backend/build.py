"""C++ text to a loaded library, with the machine's own compiler."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib import resources
from pathlib import Path

from vecgpu.errors import RUN_AS_PYTHON, CompileError
from vecgpu.kernel.backend import cache

FLAGS = (
    *("-std=c++17", "-O2", "-ftree-vectorize", "-w", "-fno-exceptions", "-fno-rtti"),
    "-fno-threadsafe-statics",  # with those two, nothing needs C++'s own library
    *("-shared", "-fPIC", "-fvisibility=hidden"),
    # Every 64-bit Arm has NEON and fused multiply-adds, which is all that kernels use.
    *(["-march=native"] if platform.machine().lower() in ("x86_64", "amd64") else []),
    # Python rounds after every operation, and calls `pow` even for a square.
    *("-ffp-contract=off", "-fno-builtin", "-fno-math-errno", "-fno-trapping-math"),
)
# Beyond this, about 15,000 operations, -O2 would take minutes.
LONGEST_FULLY_OPTIMISED = 1 << 20
_ZIGS = ("zig", "ziglang", "python-zig")
# Where Zig is installed with vecgpu. Given a target, it uses its own headers and seeks no SDK.
_ZIG_TARGETS = {"win32": "native-windows-gnu", "darwin": "native-macos"}


class NoCompiler(CompileError):
    pass


@functools.cache
def header(name: str) -> str:
    return resources.files("vecgpu.kernel").joinpath("runtime", name).read_text("utf-8")


def load_library(text: str, extra_flags: tuple[str, ...] = ()) -> ctypes.CDLL:
    """Build it, unless the cache has it. `extra_flags` override `FLAGS`."""
    command = find_compiler()
    extra_flags += system_flags(sys.platform, any(Path(x).stem in _ZIGS for x in command))
    flags = (*FLAGS, *extra_flags)
    key = cache.key_for(text, _fingerprint(command), *flags)
    if len(text) > LONGEST_FULLY_OPTIMISED:
        flags = (*FLAGS, "-O1", "-fno-tree-vectorize", *extra_flags)
    try:
        return ctypes.CDLL(str(cache.find(key) or cache.add(key, _compile(command, flags, text))))
    except TimeoutError:  # from the caller's own alarm
        raise
    except OSError as error:  # a full disk, or one that is mounted `noexec`
        raise CompileError(
            f"The kernel cannot be stored in {cache.directory()} and loaded from there: {error}. "
            f"Set VECGPU_CACHE_DIR to another folder, or {RUN_AS_PYTHON}."
        ) from error


def find_compiler() -> tuple[str, ...]:
    chosen = _chosen_compiler()
    if chosen and (path := shutil.which(chosen[0])):
        return (path, *chosen[1:])
    if chosen:
        raise _no_compiler(f"CXX names {chosen[0]}, which is missing")
    found: list[tuple[str, ...]] = [(x,) for x in map(shutil.which, ("c++", "g++", "clang++")) if x]
    if (zig := importlib.util.find_spec("ziglang")) and zig.origin:
        path = str(Path(zig.origin).with_name("zig.exe" if sys.platform == "win32" else "zig"))
        if sys.platform in _ZIG_TARGETS:
            # On macOS `c++` may be only an offer to install it, and on Windows any old one.
            return path, "cc", "-target", _ZIG_TARGETS[sys.platform]
        found.append((path, "cc"))
    if not found:
        raise _no_compiler("none is on PATH")
    return found[0]


def _chosen_compiler() -> list[str]:
    text = os.environ.get("CXX", "")
    if shutil.which(text):  # one path, which may have spaces
        words = [text]
    else:
        try:
            words = shlex.split(text.replace("\\", "/") if os.sep == "\\" else text)
        except ValueError as error:
            raise _no_compiler(f"CXX is not a command ({error})") from None
    # Conda sets it to Microsoft's compiler, which has no vector types.
    return [] if words and Path(words[0]).stem.lower() in ("cl", "clang-cl") else words


def system_flags(system: str, is_zig: bool) -> tuple[str, ...]:
    """For a value of `sys.platform`. They follow the source, as libraries have to."""
    flags: tuple[str, ...] = ("-pthread", "-lm")
    if system == "win32":
        # Only Python's own C library. MinGW's rounds otherwise, and takes Zig minutes to build.
        flags = ("-nostdlib", "-lucrtbase", "-lkernel32")
        if is_zig:
            flags += ("-rtlib=compiler-rt", "-Wl,--no-entry")
        else:  # GCC does not align its stack for AVX here
            flags += ("-lgcc", "-Wl,--entry=0", "-mno-avx")
    if is_zig:
        flags += ("-g0", "-fomit-frame-pointer", "-fno-stack-protector", "-fno-sanitize=undefined")
    return flags


def _no_compiler(cause: str) -> NoCompiler:
    return NoCompiler(
        f"Kernels for the CPU need a C++ compiler, and {cause}. "
        "Install one with `pip install ziglang`, or set CXX to g++ or clang++, "
        f"or {RUN_AS_PYTHON}."
    )


@functools.cache
def _fingerprint(command: tuple[str, ...]) -> str:
    """The compiler's predefined macros name its version and this CPU's model and features."""
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            run = _run([*command, *FLAGS, "-dM", "-E", "-x", "c++", "-"], "", folder)
    except TimeoutError:  # from the caller's own alarm
        raise
    except OSError as error:  # made for another machine, or a script without its interpreter
        raise _no_compiler(f"{command[0]} does not start: {error.strerror}") from None
    if run.returncode:
        said = run.stderr.strip()[-300:] or f"its exit status is {run.returncode}"
        raise _no_compiler(f"{command[0]} does not work: {said}")
    return "\n".join([*command, *sorted(run.stdout.splitlines())])


def _compile(command: tuple[str, ...], flags: tuple[str, ...], text: str) -> bytes:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = Path(folder, "kernel.so")
        run = _run([*command, "-x", "c++", "-", *flags, "-o", str(library)], text, folder)
        if run.returncode:
            raise CompileError(
                f"{command[0]} rejected the generated code. Try another compiler with CXX, "
                f"or {RUN_AS_PYTHON}.\n{run.stderr[:4000]}"
            )
        return library.read_bytes()


def _run(command: list[str], text: str, folder: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"ZIG_LOCAL_CACHE_DIR": folder},  # or it would keep every kernel's parts
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        check=False,
    )
